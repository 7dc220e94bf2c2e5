//! One chain's orderbook. An order's status is computed from the chain's trades and the time of its head.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant, UNIX_EPOCH},
};

use alloy::{
    primitives::{Address, B256, Bytes},
    sol_types::{SolCall, SolValue},
};
use serde_json::{Value, json};

use super::{ledger::Ledger, program::Order};
use crate::domain::{
    chain::contracts::{Payload, safeSignatureCall},
    ids::OrderUid,
    order::{OrderKind, TYPE_HASH},
};

/// Only this many recent requests are kept, so that a demo that runs for long does not keep growing.
const REQUESTS_REMEMBERED: usize = 2_000;

/// A posted order. A script can set the public fields to change what the orderbook reports about it.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The `executedFee` to report once the order has traded. The default is 7.
    pub fee: u64,
    /// Reports the order as filled, although the chain has no such trade.
    pub phantom_fill: bool,
    /// Reports the order as cancelled, as if that was done through the orderbook's API.
    pub cancelled: bool,
    /// Leaves the order out of `by_uids` responses. It is still listed among its owner's orders.
    pub absent_from_by_uids: bool,
    /// Encodes the signature as `(order, payload)`, as a CoWShed does. The default is a Safe's format.
    pub forwarder_signature: bool,
    /// The quote from the moment of posting. The default is `None`, as if no solver could price the order.
    pub quote: Option<Quote>,
    order: Order,
    posted_at: u32,
}

/// A quote, in the tokens' smallest units.
#[derive(Clone, Copy, Debug)]
pub struct Quote {
    /// The amount to sell. It includes the fee for a sell order, but not for a buy order.
    pub sell_amount: u128,
    /// What `sell_amount` would buy if there were no fee.
    pub buy_amount: u128,
    /// The network fee, in the sell token.
    pub fee_amount: u128,
}

/// A request that reached the orderbook.
#[derive(Clone, Debug)]
pub struct BookRequest {
    /// When the request arrived.
    pub at: Instant,
    /// The UIDs in a `by_uids` request. It is empty in a request for a page of an owner's orders.
    pub uids: Vec<String>,
}

/// A script's function that changes the orders in a response before it is sent.
type Tamper = Box<dyn Fn(&mut Vec<Value>) + Send>;

#[derive(Default)]
pub struct Book {
    pub down: bool,
    pub tamper: Option<Tamper>,
    pub requests: VecDeque<BookRequest>,
    /// The app data documents that a script has set, by hash. `None` means that nobody uploaded the document.
    pub documents: HashMap<B256, Option<Value>>,
    entries: HashMap<OrderUid, Entry>,
    /// Each owner's orders, oldest first.
    by_owner: HashMap<Address, Vec<OrderUid>>,
}

impl Book {
    pub fn has(&self, order: &Order) -> bool {
        self.entries.contains_key(&order.uid)
    }

    /// Returns the order's entry. If the order is new, it is first posted at `time`.
    pub fn entry(&mut self, order: &Order, time: u32) -> &mut Entry {
        self.entries.entry(order.uid).or_insert_with(|| {
            self.by_owner.entry(order.owner).or_default().push(order.uid);
            Entry {
                fee: 7,
                phantom_fill: false,
                cancelled: false,
                absent_from_by_uids: false,
                forwarder_signature: false,
                quote: None,
                order: order.clone(),
                posted_at: time,
            }
        })
    }

    /// Builds the response to `by_uids`. Returns `None` while the orderbook is down.
    pub fn by_uids(&mut self, ledger: &Ledger, uids: &[OrderUid]) -> Option<Value> {
        self.receive(uids)?;
        let listed = uids.iter().filter_map(|uid| self.entries.get(uid)).filter(|entry| !entry.absent_from_by_uids);
        Some(self.reply(listed.map(|entry| json!({ "order": entry.render_with_quote(ledger) })).collect()))
    }

    /// Builds a page of the owner's orders, newest first. Returns `None` while the orderbook is down.
    pub fn account(&mut self, ledger: &Ledger, owner: Address, offset: usize, limit: usize) -> Option<Value> {
        self.receive(&[])?;
        let page = self.by_owner.get(&owner).into_iter().flatten().rev().skip(offset).take(limit);
        Some(self.reply(page.map(|uid| self.entries[uid].render(ledger)).collect()))
    }

    fn reply(&self, mut entries: Vec<Value>) -> Value {
        self.tamper.iter().for_each(|tamper| tamper(&mut entries));
        entries.into()
    }

    fn receive(&mut self, uids: &[OrderUid]) -> Option<()> {
        if self.requests.len() == REQUESTS_REMEMBERED {
            self.requests.pop_front();
        }
        self.requests
            .push_back(BookRequest { at: Instant::now(), uids: uids.iter().map(ToString::to_string).collect() });
        (!self.down).then_some(())
    }
}

impl Entry {
    /// Renders the order for `by_uids`, which is the only route that includes the quote.
    fn render_with_quote(&self, ledger: &Ledger) -> Value {
        let mut order = self.render(ledger);
        if let Some(quote) = self.quote {
            order["quote"] = json!({
                "sellAmount": quote.sell_amount.to_string(),
                "buyAmount": quote.buy_amount.to_string(),
                "feeAmount": quote.fee_amount.to_string(),
            });
        }
        order
    }

    fn render(&self, ledger: &Ledger) -> Value {
        let (Order { uid, owner, data, .. }, head) = (&self.order, ledger.head());
        let mut settled = ledger.settled.at(uid, head.number).copied().unwrap_or_default();
        if self.phantom_fill {
            (settled.sold, settled.bought) = (data.sellAmount, data.buyAmount);
        }
        let has_bought_all = data.order_kind() == OrderKind::Buy && settled.bought >= data.buyAmount;
        let status = if settled.sold >= data.sellAmount || has_bought_all {
            "fulfilled"
        } else if self.cancelled || settled.invalidated {
            "cancelled"
        } else if data.validTo < head.time {
            "expired"
        } else {
            "open"
        };
        let posted_at = UNIX_EPOCH + Duration::from_secs(self.posted_at.into());
        json!({
            "uid": uid,
            "owner": owner,
            "status": status,
            "kind": data.order_kind(),
            "receiver": data.receiver,
            "sellToken": data.sellToken,
            "buyToken": data.buyToken,
            "sellAmount": data.sellAmount.to_string(),
            "buyAmount": data.buyAmount.to_string(),
            "feeAmount": data.feeAmount.to_string(),
            "validTo": data.validTo,
            "executedSellAmount": settled.sold.to_string(),
            "executedBuyAmount": settled.bought.to_string(),
            "executedFee": if settled.sold.is_zero() { 0 } else { self.fee }.to_string(),
            "executedFeeToken": data.sellToken,
            "fullAppData": r#"{"appCode":"Devnet Swap","version":"1.3.0"}"#,
            "creationDate": humantime::format_rfc3339_micros(posted_at).to_string(),
            "signingScheme": "eip1271",
            "signature": self.signature(),
        })
    }

    fn signature(&self) -> Bytes {
        let Some(params) = self.order.signer.clone() else { return Bytes::new() };
        let payload = Payload { proof: Vec::new(), params, offchainInput: Bytes::new() };
        if self.forwarder_signature {
            return (self.order.data.clone(), payload).abi_encode_params().into();
        }
        let call = safeSignatureCall {
            domainSeparator: B256::ZERO,
            typeHash: *TYPE_HASH,
            encodeData: self.order.data.abi_encode().into(),
            payload: payload.abi_encode().into(),
        };
        call.abi_encode().into()
    }
}
