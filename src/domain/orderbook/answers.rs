//! The orderbook's responses, in the form in which handlers report them to the ledger.

use alloy::primitives::{Address, B256};

use super::{
    listing::{Details, Intent, Progress},
    quote::QuoteAnswer,
    trust::{Cached, Trust},
};
use crate::domain::{
    ids::{OrderUid, Timestamp, WallTime},
    order::Terms,
};

/// A listed order whose signature names a generator of its owner.
#[derive(Clone, Debug)]
pub struct SignedOrder {
    pub terms: Terms,
    pub hash: B256,
    pub created_at: Timestamp,
    pub created_at_is_estimate: bool,
    /// The sell token and the buy token. An old cached copy lacks them.
    pub tokens: Option<[Address; 2]>,
}

/// The orderbook's response for one UID.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    pub order_uid: OrderUid,
    /// `None` if the orderbook does not have the order.
    pub progress: Option<Progress>,
    pub details: Option<Details>,
    pub quote: QuoteAnswer,
    pub trusted: bool,
    pub route: AnswerSource,
    /// The chain's time when the request was sent.
    pub asked_at: Timestamp,
    /// When this response was requested from the orderbook. For a cached one, that is earlier than `asked_at`.
    pub fetched_at: WallTime,
}

impl Answer {
    pub fn from_row(&(row, trust): &(Cached, Trust), route: AnswerSource, asked_at: Timestamp) -> Self {
        Self {
            order_uid: row.uid,
            progress: Some(row.progress),
            details: row.details,
            quote: row.quote,
            trusted: trust == Trust::Trusted,
            route,
            asked_at,
            fetched_at: row.fetched_at,
        }
    }

    pub fn empty(order_uid: OrderUid, route: AnswerSource, asked_at: Timestamp) -> Self {
        Self {
            order_uid,
            progress: None,
            details: None,
            quote: QuoteAnswer::Unknown,
            trusted: false,
            route,
            asked_at,
            fetched_at: WallTime::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnswerSource {
    ByUids,
    Account,
    /// Served from the cache. Unless it is trusted, the orderbook must still be asked.
    Cache,
    /// The orderbook has the order but could not return it. This only postpones the next request.
    Unrenderable,
}

#[derive(Clone, Copy, Debug)]
pub struct Enrichment {
    pub order_uid: OrderUid,
    /// `None` when the answer lacked the order.
    pub intent: Option<Intent>,
    /// Whether the answer uses up an attempt.
    pub lacking: bool,
    pub trusted: bool,
    /// When to ask again.
    pub due_at: WallTime,
}
