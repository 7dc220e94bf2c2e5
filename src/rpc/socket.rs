//! A `newHeads` subscription, used only to know when to ask. Nothing that it says is believed.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use tokio::{sync::Notify, time::timeout};
use tokio_tungstenite::tungstenite::{Message, protocol::WebSocketConfig};

use crate::config::{ChainConfig, SecretUrl};

const MAX_MESSAGE_BYTES: usize = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs for ever, and takes the next URL whenever a socket closes or goes silent.
pub async fn wake_on_heads(config: &ChainConfig, wake: &Notify) {
    let silence = (config.block_time * 4).clamp(Duration::from_secs(10), Duration::from_secs(60));
    let mut failures = 0;
    for url in config.ws_urls.iter().cycle() {
        if let Err(error) = listen(url, silence, wake, &mut failures).await {
            let error = url.scrub(&error.to_string());
            tracing::info!(chain = config.name, error, "the socket is down, so heads are polled for");
        }
        tokio::time::sleep(Duration::from_secs(1 << failures.min(6))).await;
        failures += 1;
    }
    std::future::pending().await
}

async fn listen(url: &SecretUrl, silence: Duration, wake: &Notify, failures: &mut u32) -> anyhow::Result<()> {
    let limits = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE_BYTES)).read_buffer_size(16 << 10);
    let connect = tokio_tungstenite::connect_async_with_config(url.expose().as_str(), Some(limits), true);
    let (mut socket, _) = timeout(CONNECT_TIMEOUT, connect).await??;
    let subscribe = json!({ "jsonrpc": "2.0", "id": 1, "method": "eth_subscribe", "params": ["newHeads"] });
    socket.send(Message::text(subscribe.to_string())).await?;
    loop {
        // Pings do not count: a server can answer them for days without sending a head.
        let next_head = async {
            while let Some(message) = socket.next().await {
                if message?.to_text().is_ok_and(|text| text.contains("eth_subscription")) {
                    return Ok(());
                }
            }
            anyhow::bail!("it was closed")
        };
        timeout(silence, next_head).await.map_err(|_| anyhow::anyhow!("it went silent"))??;
        *failures = 0;
        wake.notify_one();
    }
}
