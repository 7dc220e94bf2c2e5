//! The rules of the backup poster, which posts orders that no watch-tower has posted.
//!
//! A post cannot be withdrawn, so wherever a rule lacks an answer, the order is not posted.

pub mod eligibility;
pub mod offer;
pub mod plan;
pub mod reaction;
pub mod timing;

use alloy::primitives::Address;
use reaction::Outcome;

use super::ids::{BlockNumber, EventId, OrderUid, Timestamp};

/// An order whose window is open, and that the orderbook is not known to have.
#[derive(Clone, Debug, Default)]
pub struct Unposted {
    pub order_uid: OrderUid,
    /// The first second in which it could be posted, if time alone decides that.
    pub available_at: Timestamp,
    pub event_id: EventId,
    /// The time of the block that created its generator.
    pub created_at: Timestamp,
    /// The user behind the account that holds it. Budgets are counted by user.
    pub resolved_owner: Address,
    pub handler: Address,
    pub is_merkle_leaf: bool,
    /// An order of its generator has been filled. That shows a real user, because dust orders never fill.
    pub has_traded: bool,
    /// The orderbook's last verdict on an order of its generator was a refusal, and a recent one.
    pub was_refused: bool,
    pub last_attempt: Option<Attempt>,
}

/// One attempt to post an order.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    /// Its place among the order's attempts, from 1.
    pub attempt: u32,
    pub timestamp: Timestamp,
    pub outcome: Outcome,
}

/// An attempt at which the orderbook judged the order: it took it, had it already, or refused it.
#[derive(Clone, Debug)]
pub struct OrderbookVerdict {
    pub order_uid: OrderUid,
    pub timestamp: Timestamp,
    pub block_number: BlockNumber,
    pub outcome: Outcome,
    pub http_status: Option<u32>,
    pub error_type: Option<String>,
}
