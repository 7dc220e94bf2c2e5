//! One of the two servers, asked through the GraphQL schema that both have.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use reqwest::{Method, header::RETRY_AFTER};
use serde_json::{Value, json};

use crate::cli::remote::Remote;

const ATTEMPTS: u32 = 6;
const LONGEST_WAIT_SECONDS: u64 = 120;

pub struct Server {
    remote: Remote,
    /// Whether to pause after each request for as long as it took, so that the server is busy at most half of the time.
    is_throttled: bool,
    /// Whether it is the TypeScript indexer, and not a cow-indexer.
    pub is_reference: bool,
}

pub struct Chain {
    pub id: u64,
    pub name: String,
    pub head_number: u64,
    pub head_time: u64,
}

impl Server {
    pub async fn open(remote: Remote, is_throttled: bool) -> anyhow::Result<Self> {
        let mut server = Self { remote, is_throttled, is_reference: false };
        server.is_reference = server.ask(r#"{ __type(name: "trade") { name } }"#, json!({})).await?["__type"].is_null();
        let readiness = server.remote.send(Method::GET, "ready", None).await?;
        let origin = server.remote.origin();
        ensure!(readiness.status() != 503, "{origin} has not finished indexing: compare once its /readyz answers 200");
        Ok(server)
    }

    pub async fn chains(&self) -> anyhow::Result<Vec<Chain>> {
        let status = self.ask("{ _meta { status } }", json!({})).await?;
        let chain = |(name, chain): (&String, &Value)| {
            Some(Chain {
                id: chain["id"].as_u64()?,
                name: name.clone(),
                head_number: chain["block"]["number"].as_u64()?,
                head_time: chain["block"]["timestamp"].as_u64()?,
            })
        };
        Ok(status["_meta"]["status"].as_object().into_iter().flatten().filter_map(chain).collect())
    }

    /// Runs a query, and returns its `data`. After a 429 or a server error it retries, and honours `Retry-After`.
    pub async fn ask(&self, query: &str, variables: Value) -> anyhow::Result<Value> {
        let (body, origin, mut attempt) = (json!({ "query": query, "variables": variables }), self.remote.origin(), 0);
        loop {
            let started = Instant::now();
            let response = self.remote.send(Method::POST, "graphql", Some(&body)).await?;
            let status = response.status();
            attempt += 1;
            if (status == 429 || status.is_server_error()) && attempt < ATTEMPTS {
                let asked = response.headers().get(RETRY_AFTER).and_then(|wait| wait.to_str().ok()?.parse().ok());
                tokio::time::sleep(Duration::from_secs(asked.unwrap_or(1 << attempt).min(LONGEST_WAIT_SECONDS))).await;
                continue;
            }
            let not_graphql = || format!("{origin} answered {status} at /graphql, and not with GraphQL: check the URL");
            let mut answer: Value = response.json().await.ok().filter(Value::is_object).with_context(not_graphql)?;
            if let Some(error) = answer.pointer("/errors/0/message") {
                bail!("{origin} refused a query: {:.300}", error.to_string());
            }
            if self.is_throttled {
                tokio::time::sleep(started.elapsed()).await;
            }
            return Some(answer["data"].take()).filter(Value::is_object).with_context(not_graphql);
        }
    }
}
