//! A webhook as its operator sees it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{FOLLOWED_CHAINS, IS_RETRACTED, MATCHES_FILTER, RETRACTS_A_SENT_EVENT, WebhookId};
use crate::{
    config::SecretUrl,
    domain::{
        ids::{ChainId, WallTime},
        ledger::ChangeKind,
    },
    store::{DbError, Sql},
};

/// A backlog is counted within this many entries of each chain's change log.
const LONGEST_COUNT: u64 = 100_000;

/// A webhook's settings, and how its deliveries are going. Times are Unix seconds.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WebhookStatus {
    #[schema(value_type = String)]
    pub id: WebhookId,
    /// The scheme, host and port. The rest can be a secret, and is shown as `/…`.
    pub url: String,
    pub active: bool,
    /// Whether it gets an event only once its block is final.
    pub finalized: bool,
    /// Null if it follows every chain.
    #[schema(value_type = Option<Vec<u32>>)]
    pub chain_ids: Option<Vec<ChainId>>,
    /// Null if it takes every kind.
    #[schema(value_type = Option<Vec<String>>)]
    pub kinds: Option<Vec<ChangeKind>>,
    /// Null if it takes every owner.
    pub owner_count: Option<u64>,
    /// The events that it has yet to get.
    pub backlog: u64,
    #[schema(value_type = Option<u64>)]
    pub last_success_at: Option<WallTime>,
    pub last_error: Option<String>,
    #[schema(value_type = Option<u64>)]
    pub last_error_at: Option<WallTime>,
    /// True if there was an error, and no event is failing now.
    pub last_error_is_over: bool,
    /// The events that are failing now, at most one for each chain.
    pub failures: Vec<FailingEvent>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailingEvent {
    #[schema(value_type = u32)]
    pub chain_id: ChainId,
    pub sequence: String,
    pub kind: Option<String>,
    pub attempts: u32,
    pub error: String,
    /// The start of the response's body, if it had one.
    pub response: Option<String>,
    /// Null while the webhook is off, or if the next try is due at once.
    #[schema(value_type = Option<u64>)]
    pub next_try_at: Option<WallTime>,
}

/// Counts the events of the webhook `w` that `domain::delivery::decide` will not pass over.
fn backlog() -> String {
    format!(
        "(select count(*) from (select c.chain_id, coalesce(p.sequence, 0) as position from {FOLLOWED_CHAINS}) f, lateral (
              select chain_id, sequence, kind, owner, resolved_owner, retracts, claim from change_log
              where chain_id = f.chain_id and sequence > f.position order by sequence limit {LONGEST_COUNT}
          ) e where e.claim is not null and ({RETRACTS_A_SENT_EVENT} or {MATCHES_FILTER}
                    and not (w.finalized_only and (e.kind = 'retracted' or {IS_RETRACTED}))))"
    )
}

pub async fn list(sql: &impl Sql, only: Option<&WebhookId>) -> Result<Vec<WebhookStatus>, DbError> {
    let query = format!(
        r#"select id, url, is_active as active, finalized_only as finalized, chain_ids as "chainIds", kinds,
                  case when has_owners then (select count(*) from webhook_owner where webhook_id = w.id) end as "ownerCount",
                  {backlog} as backlog,
                  (select max(last_success_at) from webhook_position where webhook_id = w.id) as "lastSuccessAt",
                  last_error as "lastError", last_error_at as "lastErrorAt",
                  last_error is not null and not exists (
                      select from webhook_position where webhook_id = w.id and failing_sequence is not null
                  ) as "lastErrorIsOver",
                  array(
                      select json_build_object(
                          'chainId', chain_id, 'sequence', failing_sequence::text, 'attempts', attempts,
                          'kind', (select kind from change_log where chain_id = p.chain_id and sequence = p.failing_sequence),
                          'error', error, 'response', response, 'nextTryAt', case when is_active then next_try_at end)
                      from webhook_position p where webhook_id = w.id and failing_sequence is not null order by chain_id
                  ) as failures
           from webhook w where coalesce(id = $1, true) order by id"#,
        backlog = backlog()
    );
    let mut webhooks: Vec<WebhookStatus> = sql.rows(&query, &[&only]).await?;
    webhooks.iter_mut().for_each(|webhook| webhook.url = without_secrets(&webhook.url));
    Ok(webhooks)
}

fn without_secrets(url: &str) -> String {
    let Ok(url) = url::Url::parse(url) else { return String::new() };
    let rest = if url.path() == "/" && url.query().is_none() { "/" } else { "/…" };
    SecretUrl::new(url).host() + rest
}

/// The backlog of all active webhooks together.
pub async fn total_backlog(sql: &impl Sql) -> Result<u64, DbError> {
    let query = format!("select coalesce(sum({}), 0)::bigint from webhook w where is_active", backlog());
    Ok(sql.column(&query, &[]).await?.pop().unwrap_or_default())
}
