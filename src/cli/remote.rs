//! The commands that talk to a running indexer.

use std::time::Duration;

use anyhow::{Context, bail};
use reqwest::{Error, Method, RequestBuilder, Response};
use serde_json::{Value, json};
use url::Url;

use super::{args::Action, terminal::say};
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

    /// A client for somebody else's server, which must not get our `ADMIN_TOKEN`. The URL may end in `/graphql`.
    pub fn without_token(mut url: Url) -> anyhow::Result<Self> {
        let path = url.path().trim_end_matches('/').trim_end_matches("/graphql").to_owned();
        url.set_path(&path);
        let base = SecretUrl::new(url);
        Ok(Self { client: net::client([&base])?, base, token: None })
    }

    pub fn origin(&self) -> String {
        self.base.expose().origin().ascii_serialization()
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let patience = Duration::from_secs(if path.starts_with("admin") { 120 } else { 40 });
        let request = self.client.request(method, self.base.join(path).expose().clone()).timeout(patience);
        self.token.iter().fold(request, |request, token| request.bearer_auth(token.expose()))
    }

    async fn response_to(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let no_answer =
            || format!("no indexer answers at {}: start one, or set HOST and PORT, or pass --url", self.origin());
        // Drop reqwest's error, because it quotes the URL, which can hold a key.
        request.send().await.ok().with_context(no_answer)
    }

    pub async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> anyhow::Result<Response> {
        self.response_to(body.into_iter().fold(self.request(method, path), |request, body| request.json(body))).await
    }

    pub async fn get(&self, path: &str, query: &[(&str, &str)]) -> anyhow::Result<Value> {
        json_of(self.response_to(self.request(Method::GET, path).query(query)).await?).await
    }

    /// Runs a query, and returns its `data`.
    pub async fn graphql(&self, query: &str, variables: Value) -> anyhow::Result<Value> {
        let body = json!({ "query": query, "variables": variables });
        let mut answer = json_of(self.send(Method::POST, "graphql", Some(&body)).await?).await?;
        match answer.pointer("/errors/0/message") {
            Some(error) => bail!("the indexer refused a query: {error}"),
            None => Ok(answer.get_mut("data").map(Value::take).unwrap_or_default()),
        }
    }

    pub async fn admin(&self, method: Method, path: &str, body: Option<&Value>) -> anyhow::Result<Value> {
        self.token.as_ref().context("ADMIN_TOKEN is not set: give it the value that the running indexer has")?;
        json_of(self.send(method, &format!("admin/{path}"), body).await?).await
    }
}

async fn json_of(response: Response) -> anyhow::Result<Value> {
    if !response.status().is_success() {
        bail!("the indexer answered {}: {}", response.status(), response.text().await.map_err(Error::without_url)?);
    }
    Ok(response.json().await.map_err(Error::without_url)?)
}

pub async fn command_chain(settings: &Settings, url: Option<Url>, action: Action, name: &str) -> anyhow::Result<()> {
    let answer = Remote::new(settings, url)?.admin(Method::POST, &format!("chains/{name}/{action}"), None).await?;
    say(format!("{} is {}", text(&answer["chain"]), text(&answer["result"])));
    Ok(())
}

pub async fn reload(settings: &Settings, url: Option<Url>) -> anyhow::Result<()> {
    let report = Remote::new(settings, url)?.admin(Method::POST, "reload", None).await?;
    say("The settings are reloaded.");
    for (outcome, changes) in report.as_object().into_iter().flatten() {
        items(changes).iter().for_each(|change| say(format!("  {outcome}: {}", text(change))));
    }
    Ok(())
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
