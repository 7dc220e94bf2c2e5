//! A `newHeads` subscription.

use std::time::Duration;

use alloy::rpc::json_rpc::{Id, Request, Response, ResponsePayload};
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::{net::TcpStream, time::timeout};
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream,
    tungstenite::{Message, protocol::WebSocketConfig},
};

use super::wire::{Header, Quantity};
use crate::{
    config::{ChainConfig, SecretUrl},
    domain::ids::ChainId,
};

const MAX_MESSAGE_BYTES: usize = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs for ever, and takes the next URL whenever a socket closes or goes silent. `announce` gets each new head, or
/// `None` for one that cannot be read.
pub async fn follow_heads(config: &ChainConfig, announce: impl Fn(Option<Header>)) {
    let silence = (config.block_interval() * 4).clamp(Duration::from_secs(10), Duration::from_secs(60));
    let mut failures = 0;
    for url in config.ws_urls.iter().cycle() {
        if let Err(error) = listen(url, silence, &announce, &mut failures).await {
            let error = url.scrub(&error.to_string());
            tracing::info!(chain = config.name, error, "the socket is down, so heads are polled for");
        }
        tokio::time::sleep(Duration::from_secs(1 << failures.min(6))).await;
        failures += 1;
    }
    std::future::pending().await
}

#[derive(serde::Deserialize)]
struct Notification {
    params: NotificationParams,
}

#[derive(serde::Deserialize)]
struct NotificationParams {
    result: Header,
}

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

async fn connect(url: &SecretUrl) -> anyhow::Result<Socket> {
    let limits = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE_BYTES)).read_buffer_size(16 << 10);
    let connect = tokio_tungstenite::connect_async_with_config(url.expose().as_str(), Some(limits), true);
    Ok(timeout(CONNECT_TIMEOUT, connect).await??.0)
}

async fn send(socket: &mut Socket, id: u64, method: &'static str, params: Value) -> anyhow::Result<()> {
    let request = serde_json::to_string(&Request::new(method, Id::Number(id), params))?;
    Ok(socket.send(Message::text(request)).await?)
}

/// Fails if the socket says that it is on another chain, or refuses the subscription.
pub(in crate::rpc) async fn check(url: &SecretUrl, chain: ChainId) -> anyhow::Result<()> {
    let mut socket = connect(url).await?;
    send(&mut socket, 2, "eth_chainId", json!([])).await?;
    send(&mut socket, 1, "eth_subscribe", json!(["newHeads"])).await?;
    while let Some(message) = socket.next().await {
        let Ok(Response { id, payload }) = serde_json::from_slice::<Response<Value>>(&message?.into_data()) else {
            continue;
        };
        match (id, payload) {
            (Id::Number(1), ResponsePayload::Success(_)) => return Ok(()),
            (Id::Number(2), ResponsePayload::Success(found)) => {
                let found = serde_json::from_value::<Quantity>(found)?.0;
                anyhow::ensure!(found == u64::from(chain.0), "it is on chain {found}, not {chain}");
            }
            (Id::Number(1), ResponsePayload::Failure(error)) => anyhow::bail!("it refused: {}", error.message),
            _ => {}
        }
    }
    anyhow::bail!("it was closed")
}

async fn listen(
    url: &SecretUrl,
    silence: Duration,
    announce: impl Fn(Option<Header>),
    failures: &mut u32,
) -> anyhow::Result<()> {
    let mut socket = connect(url).await?;
    send(&mut socket, 1, "eth_subscribe", json!(["newHeads"])).await?;
    loop {
        // Pings do not count: a server can answer them for days without sending a head.
        let next_head = async {
            while let Some(message) = socket.next().await {
                if let Ok(text) = message?.to_text()
                    && text.contains("eth_subscription")
                {
                    return Ok(serde_json::from_str::<Notification>(text).ok().map(|message| message.params.result));
                }
            }
            anyhow::bail!("it was closed")
        };
        let header = timeout(silence, next_head).await.map_err(|_| anyhow::anyhow!("it went silent"))??;
        *failures = 0;
        announce(header);
    }
}
