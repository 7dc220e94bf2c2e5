//! The timeline, and its delivery to webhooks.

mod delivery;
mod faults;
mod filters;
mod management;
mod notifier;
pub mod receiver;
mod recovery;
mod retention;
mod timeline;

use cow_indexer::devnet::Generator;

use crate::harness::{Database, Launch, Stage, eventually, rows};

/// The receivers listen on the loopback address.
fn launch(stage: &Stage) -> Launch {
    stage.launch().env("WEBHOOKS_ALLOW_PRIVATE", "true")
}

/// Waits until it is stored.
#[track_caller]
fn id_of(db: &Database, generator: &Generator) -> String {
    eventually(|| db.try_rows(&rows::generator(generator, "event_id"))?.pop().ok_or("it is not stored".into()))
}
