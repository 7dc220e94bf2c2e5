//! What is still to be found out about a part. The rules that schedule it are in `scheduling::jobs`.

use serde::{Deserialize, Serialize};

use crate::domain::ids::{BlockNumber, OrderUid, Timestamp, WallTime};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Job {
    pub order_uid: OrderUid,
    pub queue: Option<Queue>,
    /// When to ask next. It is set in the queues whose orders are asked about by UID.
    pub due_at: Option<WallTime>,
    /// In the queues that an owner's history answers, a response counts only if it was requested at or after this time.
    pub counts_from: Option<Timestamp>,
    /// When to derive the part again, because its window opens or closes.
    pub wake_at: Option<Timestamp>,
    /// If set, the wake-up also waits until trades are indexed from this block on.
    pub wake_from: Option<BlockNumber>,
    /// When the orderbook last answered.
    pub looked_at: Option<WallTime>,
    /// When the part's status or amounts last changed, or else when it opened.
    pub changed_at: Option<WallTime>,
    /// The first answer since that change.
    pub first_looked_at: Option<WallTime>,
    /// A copy from the part, so that handlers need not load the part.
    pub book_fetched_at: Option<WallTime>,
    /// Also a copy from the part.
    pub creation_date: Timestamp,
}

/// Why a job waits for the orderbook, which decides the handler that takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Queue {
    /// The order is not listed yet.
    Confirm,
    /// The order is from history, and was never asked about.
    First,
    /// The order is listed and open.
    Track,
    /// The response is final, and not trusted yet.
    Verify,
    /// The response lacks a trade that we have, so a cached copy of it will not do.
    Behind,
    /// The order was posted or filled, and `by_uids` lacks it: search its owner's orders.
    Search,
    /// The order seems never to have been posted: search its owner's orders when there is nothing else to do.
    LastLook,
    /// The order is finished but for its details: ask by UID when there is nothing else to do.
    Details,
}
