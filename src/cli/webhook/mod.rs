//! Manages the webhooks of a running indexer.

mod args;
mod listing;

use std::io::{self, IsTerminal};

use anyhow::{Context, anyhow, bail, ensure};
pub use args::WebhookAction;
pub use listing::print;
use reqwest::Method;
use serde_json::{Value, json};
use url::Url;

use super::{
    remote::{Remote, text},
    terminal::{read_yes, say},
};
use crate::config::{Settings, find_chain};

pub async fn run(settings: &Settings, url: Option<Url>, action: WebhookAction) -> anyhow::Result<()> {
    let remote = Remote::new(settings, url)?;
    let chain_id = |name: String| find_chain(&settings.chains, &name).map(|chain| chain.id).map_err(|why| anyhow!(why));
    let post = async |path: String, body: Value| remote.admin(Method::POST, &path, Some(&body)).await;
    match action {
        WebhookAction::Add { receiver, owners, chains, kinds, finalized, restrict } => {
            let chains = chains.into_iter().map(chain_id).collect::<anyhow::Result<Vec<_>>>()?;
            let body = json!({
                "url": receiver,
                "owners": (!owners.is_empty()).then(|| addresses(owners)).transpose()?,
                "chainIds": (!chains.is_empty()).then_some(chains),
                "kinds": (!kinds.is_empty()).then_some(kinds),
                "finalized": finalized,
                "restrict": restrict,
            });
            print_secret(&post("webhooks".into(), body).await?);
        }
        WebhookAction::List { json } => {
            let webhooks = remote.admin(Method::GET, "webhooks", None).await?;
            if json { say(format!("{webhooks:#}")) } else { print(webhooks)? }
        }
        WebhookAction::Edit {
            id,
            receiver,
            kinds,
            all_kinds,
            add,
            remove,
            restrict,
            all_owners,
            finalized,
            active,
        } => {
            let mut body = json!({
                "url": receiver,
                "addOwners": addresses(add)?,
                "removeOwners": addresses(remove)?,
                "restrict": (restrict || all_owners).then_some(restrict),
                "finalized": finalized,
                "active": active,
            });
            if all_kinds || !kinds.is_empty() {
                body["kinds"] = json!((!all_kinds).then_some(kinds));
            }
            print(json!([remote.admin(Method::PATCH, &format!("webhooks/{id}"), Some(&body)).await?]))?;
        }
        WebhookAction::Test { id } => {
            let result = post(format!("webhooks/{id}/test"), json!({})).await?;
            let response = result["response"].as_str().map(|response| format!(": {response}")).unwrap_or_default();
            ensure!(result["delivered"] == true, "the test event failed: {}{response}", text(&result["error"]));
            say(format!("the test event was accepted with {}", result["status"]));
        }
        WebhookAction::Replay { id, from_sequence, from_time, chain } => {
            let chain = chain.map(chain_id).transpose()?;
            let body = json!({ "chainId": chain, "fromSequence": from_sequence, "fromTime": from_time });
            print(json!([post(format!("webhooks/{id}/replay"), body).await?]))?;
        }
        WebhookAction::Skip { id, sequence, chain } => {
            let body = json!({ "chainId": chain.map(chain_id).transpose()?, "sequence": sequence });
            let skipped = post(format!("webhooks/{id}/skip"), body).await?;
            say(format!("event {} of chain {} is skipped", text(&skipped["sequence"]), skipped["chainId"]));
        }
        WebhookAction::RotateSecret { id, overlap } => {
            let body = json!({ "overlapSeconds": overlap.map(|overlap| overlap.as_secs()) });
            print_secret(&post(format!("webhooks/{id}/rotate-secret"), body).await?);
        }
        WebhookAction::Delete { id, yes } => {
            let path = format!("webhooks/{id}");
            if !yes {
                confirm_deletion(&remote.admin(Method::GET, &path, None).await?)?;
            }
            remote.admin(Method::DELETE, &path, None).await?;
            say(format!("{id} is deleted"));
        }
    }
    Ok(())
}

fn print_secret(answer: &Value) {
    say(format!("id      {}\nsecret  {}", text(&answer["id"]), text(&answer["secret"])));
}

fn confirm_deletion(webhook: &Value) -> anyhow::Result<()> {
    if webhook["backlog"] == 0 {
        return Ok(());
    }
    let warning =
        format!("{} has a backlog of {}, which would never be delivered", text(&webhook["id"]), webhook["backlog"]);
    ensure!(io::stdin().is_terminal(), "{warning}: add --yes to delete it all the same");
    eprint!("{warning}.\nDelete it? [y/N] ");
    if !read_yes()? {
        bail!("nothing was changed");
    }
    Ok(())
}

/// Replaces each `@FILE` with the addresses in that file.
fn addresses(arguments: Vec<String>) -> anyhow::Result<Vec<String>> {
    let mut all = Vec::new();
    for argument in arguments {
        let Some(path) = argument.strip_prefix('@') else {
            all.push(argument);
            continue;
        };
        let content = std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
        // A spreadsheet's export has a byte order mark, commas and quotes.
        let words = content.split(|c: char| c.is_whitespace() || "\u{feff},\"".contains(c));
        all.extend(words.filter(|word| !word.is_empty()).map(String::from));
    }
    Ok(all)
}
