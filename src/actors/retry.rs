//! Why an actor's work failed, and how long it waits before it tries again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use crate::{orderbook::OrderbookError, rpc::RpcError, store::DbError};

/// The longest wait between two attempts of a chain's actors. With longer waits, their failures would not be
/// recognised as one lasting fault.
pub const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// Waits that double from `first` to `longest`, without end.
pub fn backoff(first: Duration, longest: Duration) -> impl Iterator<Item = Duration> {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times().build()
}

/// Why a piece of work failed. It is always safe to try the work again.
#[derive(Debug, thiserror::Error)]
pub enum RetryReason {
    /// The work began in an earlier epoch. Start again at once, from the newest view.
    #[error("the work was overtaken by a reorg, a restart or a change of leader")]
    Stale,
    #[error(transparent)]
    Database(#[from] DbError),
    #[error(transparent)]
    Rpc(#[from] RpcError),
    #[error(transparent)]
    Orderbook(#[from] OrderbookError),
    #[error(transparent)]
    Rebuilding(#[from] Rebuilding),
}

/// The actor that was asked died before it answered.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0} was being rebuilt")]
pub struct Rebuilding(pub(super) &'static str);
