//! One chain's orderbook. Its statuses follow the ledger, by the ledger's clock.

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

const REQUESTS_REMEMBERED: usize = 2_000;

/// What the orderbook says of a posted order, beyond what the chain shows.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its `executedFee` once something is sold. It is 7 at first.
    pub fee: u64,
    /// Reported as filled, though the chain has no such trade.
    pub phantom_fill: bool,
    /// Cancelled through the orderbook's API.
    pub cancelled: bool,
    /// Listed only in its owner's history.
    pub absent_from_by_uids: bool,
    /// Signed in the forwarder's format, not the Safe's.
    pub forwarder_signature: bool,
    /// The quote from the moment of posting. It has none at first, as if no solver could price it.
    pub quote: Option<Quote>,
    order: Order,
    posted_at: u32,
}

/// A quote, in the tokens' smallest units.
#[derive(Clone, Copy, Debug)]
pub struct Quote {
    /// It includes the fee for a sell order, and does not for a buy order.
    pub sell_amount: u128,
    /// What `sell_amount` would buy if there were no fee.
    pub buy_amount: u128,
    /// The network fee, in the sell token.
    pub fee_amount: u128,
}

/// A request that reached the orderbook.
#[derive(Clone, Debug)]
pub struct BookRequest {
    /// When it arrived.
    pub at: Instant,
    /// What it asked `by_uids` about. Empty for a page of an owner's history.
    pub uids: Vec<String>,
}

/// Changes the entries of a reply.
type Tamper = Box<dyn Fn(&mut Vec<Value>) + Send>;

#[derive(Default)]
pub struct Book {
    pub down: bool,
    pub tamper: Option<Tamper>,
    pub requests: VecDeque<BookRequest>,
    /// The hashes whose documents a script has set. `None` for one that nobody uploaded.
    pub documents: HashMap<B256, Option<Value>>,
    entries: HashMap<OrderUid, Entry>,
    /// Oldest first.
    by_owner: HashMap<Address, Vec<OrderUid>>,
}

impl Book {
    pub fn has(&self, order: &Order) -> bool {
        self.entries.contains_key(&order.uid)
    }

    /// Posts the order, unless it is there already.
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

    /// `None` while it is down.
    pub fn by_uids(&mut self, ledger: &Ledger, uids: &[OrderUid]) -> Option<Value> {
        self.receive(uids)?;
        let listed = uids.iter().filter_map(|uid| self.entries.get(uid)).filter(|entry| !entry.absent_from_by_uids);
        Some(self.reply(listed.map(|entry| json!({ "order": entry.render_with_quote(ledger) })).collect()))
    }

    /// `None` while it is down.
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
    /// Only `by_uids` gives the quote.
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
