//! Manages the webhooks of a running indexer.

use anyhow::{Context, anyhow};
use reqwest::Method;
use serde_json::{Value, json};
use url::Url;

use super::{
    args::WebhookAction,
    remote::{Remote, text},
    terminal::say,
};
use crate::{
    clock,
    config::{SecretUrl, Settings, find_chain},
    domain::ids::WallTime,
};

pub async fn run(settings: &Settings, url: Option<Url>, action: WebhookAction) -> anyhow::Result<()> {
    let remote = Remote::new(settings, url)?;
    match action {
        WebhookAction::Add { receiver, owners, chains, kinds } => {
            let id =
                |name: &String| find_chain(&settings.chains, name).map(|chain| chain.id).map_err(|why| anyhow!(why));
            let chains = chains.iter().map(id).collect::<anyhow::Result<Vec<_>>>()?;
            let body = json!({
                "url": receiver,
                "owners": (!owners.is_empty()).then(|| addresses(owners)).transpose()?,
                "chainIds": (!chains.is_empty()).then_some(chains),
                "kinds": (!kinds.is_empty()).then_some(kinds),
            });
            let added = remote.admin(Method::POST, "webhooks", Some(&body)).await?;
            say(format!("id      {}\nsecret  {}", text(&added["id"]), text(&added["secret"])));
        }
        WebhookAction::List => {
            print(remote.admin(Method::GET, "webhooks", None).await?.as_array().map_or(&[], Vec::as_slice))
        }
        WebhookAction::Edit { id, add, remove, active } => {
            let body = json!({ "addOwners": addresses(add)?, "removeOwners": addresses(remove)?, "active": active });
            print(&[remote.admin(Method::PATCH, &format!("webhooks/{id}"), Some(&body)).await?]);
        }
        WebhookAction::Delete { id } => {
            remote.admin(Method::DELETE, &format!("webhooks/{id}"), None).await?;
            say(format!("{id} is deleted"));
        }
    }
    Ok(())
}

fn addresses(arguments: Vec<String>) -> anyhow::Result<Vec<String>> {
    let mut all = Vec::new();
    for argument in arguments {
        let Some(path) = argument.strip_prefix('@') else {
            all.push(argument);
            continue;
        };
        let lines = std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
        all.extend(lines.trim_start_matches('\u{feff}').split_whitespace().map(String::from));
    }
    Ok(all)
}

/// Of a URL it shows only the host, since this often ends up in a log.
pub fn print(webhooks: &[Value]) {
    let row = |[id, active, owners, backlog, host, error]: [String; 6]| {
        say(format!("{id:<21}{active:<8}{owners:>8}{backlog:>9}  {host:<32}  {error}"));
    };
    row(["WEBHOOK", "ACTIVE", "OWNERS", "BACKLOG", "RECEIVER", "LAST ERROR"].map(Into::into));
    for webhook in webhooks {
        let [id, active, backlog, url, error] =
            ["id", "active", "backlog", "url", "lastError"].map(|key| text(&webhook[key]));
        let owners = webhook["ownerCount"].as_u64().map_or("all".into(), |count| count.to_string());
        let age = |time| humantime::format_duration(clock::now().since(WallTime(time)));
        let error = webhook["lastErrorAt"].as_u64().map_or(error.clone(), |time| format!("{} ago: {error}", age(time)));
        row([
            id,
            active,
            owners,
            backlog,
            url.parse().map(|url| SecretUrl::new(url).host()).unwrap_or_default(),
            error,
        ]);
    }
}
