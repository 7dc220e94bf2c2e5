//! The commands that talk to a running indexer.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, bail};
use reqwest::{Method, Response};
use serde_json::Value;
use url::Url;

use super::{args::Action, terminal::say, webhook};
use crate::{
    config::{Secret, SecretUrl, Settings},
    net,
};

pub struct Remote {
    token: Option<Secret>,
    base: SecretUrl,
    client: reqwest::Client,
}

impl Remote {
    pub fn new(settings: &Settings, url: Option<Url>) -> anyhow::Result<Self> {
        let host = match settings.host.as_str() {
            "0.0.0.0" => "127.0.0.1".into(),
            "::" | "[::]" => "[::1]".into(),
            host if host.contains(':') && !host.starts_with('[') => format!("[{host}]"),
            host => host.to_owned(),
        };
        let base = SecretUrl::new(url.map_or_else(|| format!("http://{host}:{}", settings.port).parse(), Ok)?);
        Ok(Self { client: net::client([&base])?, base, token: settings.admin_token.clone() })
    }

    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> anyhow::Result<Response> {
        let request =
            self.client.request(method, self.base.join(path).expose().clone()).timeout(Duration::from_secs(120));
        let request = self.token.iter().fold(request, |request, token| request.bearer_auth(token.expose()));
        let request = if path.starts_with("admin") { request } else { request.timeout(Duration::from_secs(30)) };
        let response = body.into_iter().fold(request, |request, body| request.json(body)).send().await;
        let origin = self.base.expose().origin().ascii_serialization();
        response.map_err(|_| {
            anyhow::anyhow!("no indexer answers at {origin}: start one, or set HOST and PORT, or pass --url")
        })
    }

    pub async fn admin(&self, method: Method, path: &str, body: Option<&Value>) -> anyhow::Result<Value> {
        self.token.as_ref().context("ADMIN_TOKEN is not set: give it the value that the running indexer has")?;
        let response = self.send(method, &format!("admin/{path}"), body).await?;
        if !response.status().is_success() {
            bail!("the indexer answered {}: {}", response.status(), response.text().await?);
        }
        Ok(response.json().await?)
    }
}

pub async fn steer(settings: &Settings, url: Option<Url>, action: Action, name: &str) -> anyhow::Result<()> {
    let answer = Remote::new(settings, url)?.admin(Method::POST, &format!("chains/{name}/{action}"), None).await?;
    say(format!("{} is {}", text(&answer["chain"]), text(&answer["result"])));
    Ok(())
}

pub async fn status(settings: &Settings, url: Option<Url>, check: bool) -> anyhow::Result<ExitCode> {
    let remote = Remote::new(settings, url)?;
    let json =
        async |path| anyhow::Ok(remote.send(Method::GET, path, None).await?.json::<Value>().await.unwrap_or_default());
    let (chains, progress, actors) =
        (json("api/chains").await?, json("api/sync-progress").await?, json("api/actors").await?);
    let readiness = remote.send(Method::GET, "readyz", None).await?;
    let ready = readiness.status().is_success();
    say(if ready { "ready".into() } else { format!("not ready\n{}", readiness.text().await?) });

    say(format!("\n{:<12}{:>12}{:>10}  {:<13}LEFT", "CHAIN", "BLOCK", "INDEXED", "HEALTH"));
    for chain in chains.as_array().into_iter().flatten() {
        let [name, block, health, left] = ["name", "block", "health", "progressText"].map(|key| text(&chain[key]));
        let percent = text(&progress[&name]["historicalBlocksFetchedPct"]);
        say(format!("{name:<12}{block:>12}{percent:>9}%  {health:<13}{left}"));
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
    if let Ok(Value::Array(webhooks)) = remote.admin(Method::GET, "webhooks", None).await
        && !webhooks.is_empty()
    {
        say("");
        webhook::print(&webhooks);
    }
    Ok(if check && !ready { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

pub fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
