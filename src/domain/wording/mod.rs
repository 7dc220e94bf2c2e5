//! Plain English sentences about orders and events. The explorer, webhooks and the command line all show these.

mod event;
mod order;
mod plan;
mod posting;
mod reasons;

pub use event::{PartRun, event_text, run_text};
pub use order::{Ending, Exchange, OpenObstacle, OrderFacts, Progress, Trigger, flash_loan_text, order_text};
pub use plan::plan_text;
pub use posting::{PostingFacts, posting_text};
pub use reasons::{Hindrance, why_unfilled};
