//! The id and the body of a request to a receiver.

use serde_json::{Value, json};

use crate::{
    domain::{format::iso_time, ids::Timestamp},
    domain::{
        format::{Pair, TokenLabel},
        ids::WallTime,
        wording::event_text,
    },
    store::webhooks::{WebhookId, queue::QueuedEvent},
};

pub struct Message {
    /// The `webhook-id`. It is the same for every attempt at one event, and is never used for another.
    pub id: String,
    pub body: String,
}

impl Message {
    /// The message for an event, with the same field names as GraphQL.
    pub fn of_event(webhook: &WebhookId, QueuedEvent { event, sell_token, buy_token, .. }: &QueuedEvent) -> Self {
        let token = |label: &TokenLabel| json!({ "address": label.address, "symbol": label.symbol, "decimals": label.decimals });
        let data = json!({
            "chainId": event.chain_id,
            "sequence": event.sequence.to_string(),
            "kind": event.kind,
            "key": event.key,
            "conditionalOrderGeneratorId": event.conditional_order_generator_id,
            "orderUid": event.order_uid,
            "owner": event.owner,
            "resolvedOwner": event.resolved_owner,
            "txHash": event.tx_hash,
            "blockNumber": event.block_number.to_string(),
            "timestamp": event.timestamp.to_string(),
            "data": event.data,
            "retracts": event.retracts.map(|sequence| sequence.to_string()),
            "tokens": { "sell": sell_token.as_ref().map(token), "buy": buy_token.as_ref().map(token) },
            "text": event_text(event.kind, &event.data, &Pair { sell: sell_token.clone(), buy: buy_token.clone() }),
        });
        let id = format!("{webhook}_{}_{}", event.chain_id, event.sequence);
        Self { id, body: body(event.kind.into(), event.timestamp.0, data) }
    }

    pub fn test(webhook: &WebhookId, now: WallTime) -> Self {
        let data = json!({ "kind": "test", "text": "This is a test. Nothing has happened to any order." });
        Self { id: format!("{webhook}_test_{:016x}", fastrand::u64(..)), body: body("test", now.0, data) }
    }
}

fn body(kind: &str, unix_seconds: u64, data: Value) -> String {
    json!({ "type": kind, "timestamp": iso_time(Timestamp(unix_seconds)), "data": data }).to_string()
}
