//! Webhooks: their settings, the queue of events that each has on each chain, and their status.

pub mod queue;
pub mod settings;
pub mod status;

use serde::{Deserialize, Serialize};

/// Whether the event `e` has a kind and an owner that the webhook `w` asks for.
const MATCHES_FILTER: &str = "((w.kinds is null or e.kind = any(w.kinds)) and (not w.has_owners or exists (
    select from webhook_owner where webhook_id = w.id and owner in (e.owner, e.resolved_owner) offset 0)))";
/// Whether the event `e` takes back one that the webhook `w` was sent.
const RETRACTS_A_SENT_EVENT: &str = "(e.retracts is not null and exists (
    select from webhook_sent s where (s.webhook_id, s.chain_id, s.sequence) = (w.id, e.chain_id, e.retracts) offset 0))";
/// Whether a later event takes back the event `e`.
const IS_RETRACTED: &str =
    "exists (select from change_log r where r.chain_id = e.chain_id and r.retracts = e.sequence offset 0)";
/// Each chain `c` that the webhook `w` follows, with its position `p` there.
const FOLLOWED_CHAINS: &str =
    "chain_state c left join webhook_position p on (p.webhook_id, p.chain_id) = (w.id, c.chain_id)
     where (w.chain_ids is null or c.chain_id = any(w.chain_ids))";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Display)]
pub struct WebhookId(pub String);
