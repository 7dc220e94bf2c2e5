//! The bodies of the requests that manage webhooks, and the checks of their values.

use actix_web::{Result, error::ErrorBadRequest, web};
use alloy::primitives::Address;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::json;
use utoipa::ToSchema;

use crate::{
    api::{Api, ApiError, schema::EVENT_KIND},
    domain::{
        ids::{ChainId, Timestamp},
        ledger::ChangeKind,
    },
    store::webhooks::settings::{Edit, EditError, MOST_OWNERS, NewWebhook, ReplayFrom},
    webhook,
};

/// The limit on a request's body, which is enough for the longest list of owners.
const BODY_BYTES: usize = 64 << 20;

/// Reads a JSON body. An empty one counts as `{}`.
pub async fn read<T: DeserializeOwned>(body: web::Payload) -> Result<T> {
    let too_large =
        |_| ErrorBadRequest(format!("over the limit on the body's size, which is {} MiB", BODY_BYTES >> 20));
    let body = body.to_bytes_limited(BODY_BYTES).await.map_err(too_large)??;
    serde_json::from_slice(if body.is_empty() { b"{}" } else { &body })
        .map_err(|error| ErrorBadRequest(format!("the body cannot be read: {error:.300}")))
}

/// A filter that is left out lets everything through.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AddWebhook {
    /// Where each event is posted to.
    url: String,
    /// An event must have one of these as its `owner` or `resolvedOwner`.
    owners: Option<Vec<String>>,
    #[schema(value_type = Option<Vec<u32>>)]
    chain_ids: Option<Vec<ChainId>>,
    kinds: Option<Vec<String>>,
    /// Send an event only once its block is final.
    #[serde(default)]
    finalized: bool,
    /// Confirms that the webhook starts with no owners, and so gets nothing until some are added.
    #[serde(default)]
    restrict: bool,
}

impl AddWebhook {
    pub async fn check(self, api: &Api) -> Result<NewWebhook> {
        let Self { url, owners, chain_ids, kinds, finalized, restrict } = self;
        if chain_ids.as_ref().is_some_and(Vec::is_empty) {
            return Err(empty("chainIds"));
        }
        let settings = api.state.settings();
        if let Some(id) = chain_ids.iter().flatten().find(|id| settings.chains.iter().all(|chain| chain.id != **id)) {
            return Err(ErrorBadRequest(format!("the chainIds hold {id}, which is no known chain")));
        }
        if owners.as_ref().is_some_and(Vec::is_empty) && !restrict {
            return Err(ErrorBadRequest(
                "the owners are empty, so nothing would be sent. Leave them out to get every owner's events. \
                 To start with none and add them later, add --restrict, or \"restrict\": true on the route",
            ));
        }
        Ok(NewWebhook {
            kinds: kinds.as_deref().map(check_kinds).transpose()?,
            owners: owners.or(restrict.then(Vec::new)).as_deref().map(check_owners).transpose()?,
            url: check_url(api, &url).await?,
            id: webhook::new_id().map_err(|_| ApiError::Internal)?,
            secret: webhook::new_secret().map_err(|_| ApiError::Internal)?,
            chain_ids,
            finalized_only: finalized,
        })
    }
}

/// What is left out stays as it is.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct EditWebhook {
    url: Option<String>,
    /// Replaces the kinds. Null asks for all.
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<Vec<String>>)]
    kinds: Option<Option<Vec<String>>>,
    add_owners: Vec<String>,
    remove_owners: Vec<String>,
    /// True limits a webhook that takes every owner to its list. False drops the list, so that it takes every owner.
    restrict: Option<bool>,
    finalized: Option<bool>,
    /// True goes on from where it stopped, and tries a failing event again at once.
    active: Option<bool>,
}

/// Tells a null from a key that is left out.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

impl EditWebhook {
    pub async fn check(self, api: &Api) -> Result<Edit> {
        Ok(Edit {
            kinds: self.kinds.map(|kinds| kinds.as_deref().map(check_kinds).transpose()).transpose()?,
            add_owners: check_owners(&self.add_owners)?,
            remove_owners: check_owners(&self.remove_owners)?,
            url: match self.url {
                Some(url) => Some(check_url(api, &url).await?),
                None => None,
            },
            is_active: self.active,
            finalized_only: self.finalized,
            has_owners: self.restrict,
        })
    }
}

/// Give either `fromSequence` or `fromTime`.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ReplayEvents {
    /// Needed with `fromSequence` if the webhook follows several chains.
    #[schema(value_type = Option<u32>)]
    pub chain_id: Option<ChainId>,
    /// The first event to send again.
    from_sequence: Option<NumberOrText>,
    /// Unix seconds, or a time such as `2026-01-31T12:00:00Z`. It starts at the first event from then on.
    from_time: Option<NumberOrText>,
}

impl ReplayEvents {
    pub fn start(&self) -> Result<ReplayFrom> {
        match (&self.from_sequence, &self.from_time) {
            (Some(sequence), None) => sequence.as_sequence().map(ReplayFrom::Sequence),
            (None, Some(time)) => time.as_time().map(ReplayFrom::Time),
            _ => Err(ErrorBadRequest("give either fromSequence or fromTime")),
        }
    }
}

/// Both can be left out while only one event is failing.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SkipEvent {
    #[schema(value_type = Option<u32>)]
    pub chain_id: Option<ChainId>,
    /// Nothing is skipped unless this is the failing event.
    pub sequence: Option<NumberOrText>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RotateSecret {
    /// How long requests are signed with the old secret too. A day unless given.
    pub overlap_seconds: Option<u32>,
}

#[derive(Deserialize, ToSchema, derive_more::Display)]
#[serde(untagged, expecting = "expected a whole number or a string")]
pub enum NumberOrText {
    Number(u64),
    Text(String),
}

impl NumberOrText {
    fn as_number(&self) -> Option<u64> {
        self.to_string().trim().parse::<i64>().ok()?.try_into().ok()
    }

    pub fn as_sequence(&self) -> Result<u64> {
        self.as_number().ok_or_else(|| ErrorBadRequest(format!("\"{:.100}\" is not a sequence", self.to_string())))
    }

    /// Refuse a time in milliseconds, which would lie far in the future and replay nothing.
    fn as_time(&self) -> Result<Timestamp> {
        let text = self.to_string();
        let time = self.as_number().map(Timestamp).or(humantime::parse_rfc3339_weak(text.trim()).ok().map(Into::into));
        time.filter(|time| *time < Timestamp::NEVER).ok_or_else(|| {
            ErrorBadRequest(format!("\"{text:.100}\" is neither Unix seconds nor a UTC time like 2026-01-31T12:00:00Z"))
        })
    }
}

fn empty(name: &str) -> actix_web::Error {
    ErrorBadRequest(format!("the {name} are empty, so nothing would be sent: give null to get all"))
}

async fn check_url(api: &Api, text: &str) -> Result<String> {
    let allows_private = api.state.first_settings.webhooks_allow_private;
    let refuse = |why| ErrorBadRequest(format!("the url is refused: {why}"));
    let url = webhook::check_url(text.trim(), allows_private).map_err(refuse)?;
    if !allows_private {
        webhook::check_host(&url).await.map_err(refuse)?;
    }
    Ok(url.into())
}

fn check_owners(texts: &[String]) -> Result<Vec<Address>> {
    if texts.len() > MOST_OWNERS {
        return Err(ApiError::from(EditError::OverLimit("a webhook's owners", MOST_OWNERS as u64)).into());
    }
    let address = |text: &String| {
        text.trim()
            .parse()
            .map_err(|_| ErrorBadRequest(format!("the owner \"{text:.100}\" is not 0x and 40 hex digits")))
    };
    let mut owners = texts.iter().map(address).collect::<Result<Vec<Address>>>()?;
    // Postgres writes rows several times as fast when they come in the order of their index.
    owners.sort_unstable();
    Ok(owners)
}

fn check_kinds(texts: &[String]) -> Result<Vec<ChangeKind>> {
    let labels = Vec::from_iter((EVENT_KIND.labels)().into_iter().map(|(label, _)| label));
    let kind = |text: &String| {
        let label = labels.iter().find(|label| **label == text.trim());
        label
            .and_then(|label| serde_json::from_value(json!(label)).ok())
            .ok_or_else(|| ErrorBadRequest(format!("the kind \"{text:.100}\" is none of {}", labels.join(", "))))
    };
    if texts.is_empty() { Err(empty("kinds")) } else { texts.iter().map(kind).collect() }
}
