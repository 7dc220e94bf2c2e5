//! The block handlers, and the actor that ticks any one of them.

mod asking;
mod authorisation_calls;
mod cancellation_watcher;
mod details;
mod discovery_poller;
mod flash_loans;
mod obstacles;
mod orders;
mod owner_backfill;
mod owner_history;
mod poster;
mod removal_finder;
mod token_reader;
mod turn;
mod visits;
mod worker;

pub use cancellation_watcher::CancellationWatcher;
pub use details::OrderDetailsBackfiller;
pub use discovery_poller::OrderDiscoveryPoller;
pub use flash_loans::{FlashLoanOrderBackfiller, FlashLoanOrderEnricher};
pub use obstacles::{ObstacleProber, ObstacleWatcher};
pub use orders::{CandidateConfirmer, OrderStatusTracker};
pub use owner_backfill::OwnerBackfill;
pub use poster::{BackupPoster, record_posting_mode};
pub use removal_finder::RemovalFinder;
pub use token_reader::TokenReader;
pub use turn::BlockHandler;
pub use worker::{Tick, Worker};
