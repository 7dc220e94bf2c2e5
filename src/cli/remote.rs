//! The commands that talk to a running indexer.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, bail};
use reqwest::{Method, Response};
use serde_json::Value;
use url::Url;

use super::{args::Action, terminal::say};
use crate::{
    config::{SecretUrl, Settings},
    net,
};

struct Remote {
    base: SecretUrl,
    client: reqwest::Client,
}

impl Remote {
    fn new(settings: &Settings, url: Option<Url>) -> anyhow::Result<Self> {
        let host = match settings.host.as_str() {
            "0.0.0.0" => "127.0.0.1".into(),
            "::" | "[::]" => "[::1]".into(),
            host if host.contains(':') && !host.starts_with('[') => format!("[{host}]"),
            host => host.to_owned(),
        };
        let base = SecretUrl::new(url.map_or_else(|| format!("http://{host}:{}", settings.port).parse(), Ok)?);
        Ok(Self { client: net::client([&base])?, base })
    }

    async fn send(&self, method: Method, path: &str, token: Option<&str>) -> anyhow::Result<Response> {
        let request =
            self.client.request(method, self.base.join(path).expose().clone()).timeout(Duration::from_secs(30));
        let response = token.into_iter().fold(request, |request, token| request.bearer_auth(token)).send().await;
        let origin = self.base.expose().origin().ascii_serialization();
        response.map_err(|_| {
            anyhow::anyhow!("no indexer answers at {origin}: start one, or set HOST and PORT, or pass --url")
        })
    }
}

pub async fn steer(settings: &Settings, url: Option<Url>, action: Action, name: &str) -> anyhow::Result<()> {
    let token = settings
        .admin_token
        .as_ref()
        .context("ADMIN_TOKEN is not set: give it the value that the running indexer has")?;
    let response = Remote::new(settings, url)?
        .send(Method::POST, &format!("admin/chains/{name}/{action}"), Some(token.expose()))
        .await?;
    if !response.status().is_success() {
        bail!("the indexer answered {}: {}", response.status(), response.text().await?);
    }
    let answer: Value = response.json().await?;
    say(format!("{} is {}", text(&answer["chain"]), text(&answer["result"])));
    Ok(())
}

pub async fn status(settings: &Settings, url: Option<Url>, check: bool) -> anyhow::Result<ExitCode> {
    let remote = Remote::new(settings, url)?;
    let json =
        async |path| anyhow::Ok(remote.send(Method::GET, path, None).await?.json::<Value>().await.unwrap_or_default());
    let (heads, progress, actors) =
        (json("status").await?, json("api/sync-progress").await?, json("api/actors").await?);
    let readiness = remote.send(Method::GET, "readyz", None).await?;
    let ready = readiness.status().is_success();
    say(if ready { "ready".into() } else { format!("not ready\n{}", readiness.text().await?) });

    say(format!("\n{:<12}{:>12}{:>10}", "CHAIN", "BLOCK", "INDEXED"));
    for (name, chain) in heads.as_object().into_iter().flatten() {
        say(format!(
            "{name:<12}{:>12}{:>9}%",
            text(&chain["block"]["number"]),
            text(&progress[name]["historicalBlocksFetchedPct"])
        ));
    }
    let row = |[chain, name, state, restarts, handled, waiting, error]: [String; 7]| {
        say(format!("{chain:<12}{name:<26}{state:<12}{restarts:>8}{handled:>10}{waiting:>9}  {error}"));
    };
    say("");
    row(["CHAIN", "ACTOR", "STATE", "RESTARTS", "HANDLED", "WAITING", "LAST ERROR"].map(Into::into));
    for actor in actors.as_array().into_iter().flatten() {
        row(["chain", "name", "state", "restarts", "messagesHandled", "workWaiting", "lastError"]
            .map(|key| text(&actor[key])));
    }
    Ok(if check && !ready { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
