//! The orderbook's JSON.

use std::borrow::Cow;

use alloy::primitives::Address;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::domain::{
    ids::{Amount, OrderUid},
    listing::{Intent, Listing, OrderStatus, Progress, Signer},
    order::OrderKind,
    signature::signed_params,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Order<'a> {
    uid: OrderUid,
    status: OrderStatus,
    kind: OrderKind,
    receiver: Option<Address>,
    sell_amount: Amount,
    buy_amount: Amount,
    fee_amount: Amount,
    executed_sell_amount: Option<Amount>,
    executed_buy_amount: Option<Amount>,
    executed_fee: Option<Amount>,
    #[serde(borrow)]
    creation_date: Cow<'a, str>,
    #[serde(borrow, default)]
    signing_scheme: Cow<'a, str>,
    #[serde(borrow, default)]
    signature: Cow<'a, str>,
}

/// One member of a `by_uids` answer.
#[derive(Deserialize)]
pub struct Entry<'a> {
    #[serde(borrow)]
    pub order: Option<&'a RawValue>,
    #[serde(borrow)]
    pub error: Option<&'a RawValue>,
}

/// Orders are read one by one, so that one with a status we have never heard of spoils no others.
pub fn listing(order: &RawValue) -> Option<Listing> {
    let order: Order<'_> = serde_json::from_str(order.get()).ok()?;
    let signature = (order.signing_scheme == "eip1271").then(|| alloy::hex::decode(&*order.signature).ok()).flatten();
    let params = signature.and_then(|signature| signed_params(&signature));
    Some(Listing {
        uid: order.uid,
        progress: Progress {
            status: order.status,
            executed_sell_amount: order.executed_sell_amount,
            executed_buy_amount: order.executed_buy_amount,
            executed_fee: order.executed_fee,
        },
        intent: Intent {
            kind: order.kind,
            receiver: order.receiver,
            sell_amount: order.sell_amount,
            buy_amount: order.buy_amount,
        },
        fee_amount: order.fee_amount,
        created_at: humantime::parse_rfc3339_weak(&order.creation_date).ok()?.into(),
        signer: params.map(|params| Signer { handler: params.handler, hash: params.hash() }),
    })
}

pub fn uid(entry: &RawValue) -> Option<OrderUid> {
    #[derive(Deserialize)]
    struct Named {
        uid: OrderUid,
    }
    serde_json::from_str::<Named>(entry.get()).ok().map(|named| named.uid)
}
