//! What the orderbook says of an order.

use alloy::primitives::{Address, B256};
use serde::{Deserialize, Serialize};

use super::quote::QuoteAnswer;
use crate::domain::{
    ids::{Amount, OrderUid, Timestamp, WallTime},
    order::{OrderKind, Terms},
};

/// The most UIDs that the orderbook accepts in one `by_uids` request.
pub const UIDS_PER_REQUEST: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OrderStatus {
    #[serde(alias = "presignaturePending", alias = "unfilled")]
    Open,
    Fulfilled,
    Expired,
    Cancelled,
}

impl OrderStatus {
    pub fn is_terminal(self) -> bool {
        self != Self::Open
    }
}

/// The part of an answer that changes over time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub status: OrderStatus,
    pub executed_sell_amount: Option<Amount>,
    pub executed_buy_amount: Option<Amount>,
    pub executed_fee: Option<Amount>,
}

impl Progress {
    /// Whether this is the newer of two responses, going by when each was requested. Within one second, a final status
    /// wins.
    pub fn supersedes(&self, asked_at: WallTime, other: &Self, other_asked_at: WallTime) -> bool {
        (asked_at, self.status.is_terminal()) >= (other_asked_at, other.status.is_terminal())
    }
}

/// What a flash-loan order's `Trade` event leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intent {
    pub kind: OrderKind,
    pub receiver: Option<Address>,
    pub sell_amount: Amount,
    pub buy_amount: Amount,
}

/// An app's name. It has a fixed size so that the types which hold it can be `Copy`.
pub type AppCode = arrayvec::ArrayString<64>;

/// The fields that only summaries need. Responses that were cached by the reference or an earlier release lack them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Details {
    pub fee_token: Option<Address>,
    /// Empty if the order names no app.
    pub app_code: AppCode,
    /// A contract that the order has its solver call before the trade.
    pub pre_hook: Option<Address>,
}

/// The generator that an order's signature names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signer {
    pub handler: Address,
    pub hash: B256,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listing {
    pub uid: OrderUid,
    pub progress: Progress,
    pub intent: Intent,
    pub fee_amount: Amount,
    pub created_at: Timestamp,
    /// The orderbook gave no readable date, so `created_at` is only the latest that it can be.
    pub created_at_is_estimate: bool,
    pub signer: Option<Signer>,
    /// The sell token and the buy token.
    pub tokens: Option<[Address; 2]>,
    pub details: Details,
    pub quote: QuoteAnswer,
}

impl Listing {
    pub fn terms(&self) -> Terms {
        Terms {
            order_uid: self.uid,
            sell_amount: self.intent.sell_amount,
            buy_amount: self.intent.buy_amount,
            fee_amount: self.fee_amount,
            kind: Some(self.intent.kind),
        }
    }
}
