//! The `status` command: how a running indexer and its chains are doing.

use std::{process::ExitCode, time::Duration};

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    args::Status,
    remote::{Remote, items, text},
    terminal::say,
    webhook,
};
use crate::{clock, config::Settings};

/// An actor counts as being in trouble for this long after an error.
const ERROR_MEMORY: Duration = Duration::from_secs(60);

pub async fn run(settings: &Settings, options: Status) -> anyhow::Result<ExitCode> {
    let remote = Remote::new(settings, options.url)?;
    // While the database is down only `api/actors` answers, so ignore the others' errors. `/readyz` then says why.
    let json =
        async |path| anyhow::Ok(remote.send(Method::GET, path, None).await?.json::<Value>().await.unwrap_or_default());
    let (chains, progress, actors) =
        (json("api/chains").await?, json("api/sync-progress").await?, json("api/actors").await?);
    let readiness = remote.send(Method::GET, "readyz", None).await?;
    let is_ready = readiness.status().is_success();
    let reasons = readiness.text().await?;
    let webhooks = remote.admin(Method::GET, "webhooks", None).await.unwrap_or_default();

    if options.json {
        let reasons = Vec::from_iter(reasons.lines());
        say(json!({ "ready": is_ready, "reasons": reasons, "chains": items(&chains), "actors": items(&actors) }));
    } else {
        print_chains(items(&chains), &progress);
        say(if is_ready { "\nready".into() } else { format!("\nnot ready\n{reasons}") });
        print_actors(items(&actors), options.actors);
        if !items(&webhooks).is_empty() {
            say("");
            webhook::print(webhooks.clone())?;
        }
    }
    Ok(if options.check && !is_ready { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn print_chains(chains: &[Value], progress: &Value) {
    say(format!("{:<12}{:>12}{:>10}{:>11}  {:<13}LEFT", "CHAIN", "BLOCK", "INDEXED", "CALLS/MIN", "HEALTH"));
    for chain in chains {
        let [name, block, health, left] = ["name", "block", "health", "progressText"].map(|key| text(&chain[key]));
        let percent = text(&progress[&name]["historicalBlocksFetchedPct"]);
        let calls = text(&chain["rpcCallsPerMinute"]);
        say(format!("{name:<12}{block:>12}{percent:>9}%{calls:>11}  {health:<13}{left}"));
    }
}

fn print_actors(actors: &[Value], shows_all: bool) {
    let shown = Vec::from_iter(actors.iter().filter(|actor| shows_all || is_in_trouble(actor)));
    if shown.is_empty() {
        return;
    }
    let row = |[chain, name, state, restarts, handled, waiting, error]: [String; 7]| {
        say(format!("{chain:<12}{name:<26}{state:<12}{restarts:>8}{handled:>10}{waiting:>9}  {error}"));
    };
    say("");
    row(["CHAIN", "ACTOR", "STATE", "RESTARTS", "HANDLED", "WAITING", "LAST ERROR"].map(Into::into));
    for actor in shown {
        row(["chain", "name", "state", "restarts", "messagesHandled", "workWaiting", "lastError"]
            .map(|key| text(&actor[key])));
    }
}

fn is_in_trouble(actor: &Value) -> bool {
    let is_recent = |time: u64| clock::now().0.saturating_sub(time) < ERROR_MEMORY.as_secs();
    let (error_at, progress_at) = (actor["lastErrorAt"].as_u64(), actor["lastProgress"].as_u64());
    actor["state"] == "restarting" || error_at.is_some_and(is_recent) || error_at > progress_at
}
