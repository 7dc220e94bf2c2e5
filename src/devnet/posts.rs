//! The orderbook's route for posting orders. Like the real orderbook, it checks each order against the contracts at the
//! head.

use std::{
    collections::{HashMap, VecDeque},
    time::Instant,
};

use alloy::{
    primitives::{Address, B256, Bytes},
    sol_types::{SolCall, SolValue},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Chain, Order, TWAP_HANDLER,
    chain::World,
    ledger::{CallResult, Ledger},
    program::STOP_LOSS_HANDLER,
};
use crate::domain::{
    chain::contracts::{COMPOSABLE_COW, OrderData, Payload, getTradeableOrderWithSignatureCall},
    ids::Amount,
    order::{Domain, OrderKind},
};

/// Only this many recent posts are kept, so that a demo that runs for long does not keep growing.
const POSTS_REMEMBERED: usize = 5_000;
/// The real orderbook refuses an order that expires sooner than this.
const LEAST_SECONDS_LEFT: u32 = 60;

/// An order that was sent to the orderbook over HTTP.
#[derive(Clone, Debug)]
pub struct Post {
    /// When the request arrived.
    pub at: Instant,
    /// The order's UID, as lower-case hex.
    pub uid: String,
    /// The last second in which the order can trade.
    pub valid_to: u32,
    /// The HTTP status of the response.
    pub status: u16,
}

#[derive(Default)]
pub struct Posts {
    received: VecDeque<Post>,
    /// The owners whose posts must fail, each with the HTTP status and the `errorType` to respond with.
    errors: HashMap<Address, (u16, &'static str)>,
    pub holds_answers: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewOrder {
    sell_token: Address,
    buy_token: Address,
    receiver: Address,
    sell_amount: Amount,
    buy_amount: Amount,
    valid_to: u32,
    app_data: B256,
    fee_amount: Amount,
    kind: OrderKind,
    partially_fillable: bool,
    signature: Bytes,
    from: Address,
}

/// Methods that observe and control the orders that are posted over HTTP.
impl Chain {
    /// Returns the posts that arrived since the last call, oldest first.
    pub fn take_posts(&self) -> Vec<Post> {
        self.world.lock().posts.received.drain(..).collect()
    }

    /// Makes every later post of the owner fail with this HTTP status and `errorType`.
    pub fn fail_posts(&self, owner: Address, status: u16, error_type: &'static str) {
        self.world.lock().posts.errors.insert(owner, (status, error_type));
    }

    /// Ends [`Self::fail_posts`] for all owners.
    pub fn stop_failing_posts(&self) {
        self.world.lock().posts.errors.clear();
    }

    /// While `holds` is true, the orderbook processes each post as usual but does not send the response.
    pub fn hold_answers_to_posts(&self, holds: bool) {
        self.world.lock().posts.holds_answers = holds;
    }

    /// Whether the orderbook has the order.
    pub fn is_listed(&self, order: &Order) -> bool {
        self.world.lock().book.has(order)
    }

    /// Checks a posted order, and lists it if it is valid. Returns the response's status and body.
    pub(super) fn receive_post(&self, new: NewOrder) -> (u16, Value) {
        let World { ledger, book, posts, .. } = &mut *self.world.lock();
        let data = OrderData {
            sellToken: new.sell_token,
            buyToken: new.buy_token,
            receiver: new.receiver,
            sellAmount: new.sell_amount.0,
            buyAmount: new.buy_amount.0,
            validTo: new.valid_to,
            appData: new.app_data,
            feeAmount: new.fee_amount.0,
            kind: new.kind.hash(),
            partiallyFillable: new.partially_fillable,
            ..OrderData::plain()
        };
        let (now, payload) = (ledger.head().time, verified_payload(ledger, new.from, &data, &new.signature));
        let order = Order::new(Domain::of(ledger.chain), new.from, data, now, payload.map(|payload| payload.params));
        let error = match posts.errors.get(&order.owner) {
            _ if book.down => Some((503, "InternalServerError")),
            Some(scripted) => Some(*scripted),
            None if new.valid_to < now + LEAST_SECONDS_LEFT => Some((400, "InsufficientValidTo")),
            None if order.signer.is_none() => Some((400, "InvalidEip1271Signature")),
            None => book.has(&order).then_some((400, "DuplicatedOrder")),
        };
        let (status, body) = match error {
            Some((status, name)) => (status, json!({ "errorType": name, "description": "the devnet says no" })),
            None => {
                book.entry(&order, now);
                (201, json!(order.uid))
            }
        };
        if posts.received.len() == POSTS_REMEMBERED {
            posts.received.pop_front();
        }
        posts.received.push_back(Post { at: Instant::now(), uid: order.uid(), valid_to: new.valid_to, status });
        (status, body)
    }
}

/// Builds the signature that a poll returns, in a CoWShed's format. It is empty except for TWAPs and stop-losses,
/// because the backup poster posts no other type.
pub fn signature(order: &OrderData, poll: &getTradeableOrderWithSignatureCall) -> Bytes {
    if ![TWAP_HANDLER, STOP_LOSS_HANDLER].contains(&poll.params.handler) {
        return Bytes::new();
    }
    let payload =
        Payload { proof: poll.proof.clone(), params: poll.params.clone(), offchainInput: poll.offchainInput.clone() };
    (order.clone(), payload).abi_encode_params().into()
}

/// Decodes the signature's payload, which names a generator. Returns `None` unless polling that generator at the head
/// gives the same order and signature.
fn verified_payload(ledger: &Ledger, owner: Address, order: &OrderData, signature: &[u8]) -> Option<Payload> {
    let (_, payload) = <(OrderData, Payload)>::abi_decode_params(signature).ok()?;
    let Payload { proof, params, offchainInput: input } = payload.clone();
    let poll = getTradeableOrderWithSignatureCall { owner, params, offchainInput: input, proof };
    let CallResult::Returned(answer) = ledger.call(COMPOSABLE_COW, &poll.abi_encode(), ledger.head()) else {
        return None;
    };
    let answer = getTradeableOrderWithSignatureCall::abi_decode_returns(&answer).ok()?;
    (answer.order == *order && answer.signature[..] == *signature).then_some(payload)
}
