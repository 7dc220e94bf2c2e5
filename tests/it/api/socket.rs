//! A client of the `graphql-transport-ws` protocol.

use std::time::{Duration, Instant};

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::{net::TcpStream, time::timeout_at};
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream, connect_async_with_config,
    tungstenite::{ClientRequestBuilder, Error, Message, protocol::WebSocketConfig},
};

use crate::harness::{Indexer, block_on};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Socket {
    stream: WebSocketStream<MaybeTlsStream<TcpStream>>,
    operations: usize,
}

impl Socket {
    /// Fails with the status and the body of a refusal.
    pub fn connect(api: &Indexer, protocol: &str) -> Result<Self, String> {
        let url = format!("ws://127.0.0.1:{}/graphql", api.port).parse().unwrap();
        let request = ClientRequestBuilder::new(url).with_sub_protocol(protocol);
        // The buffer is zeroed before each read, which an unoptimised build does slowly.
        let config = WebSocketConfig::default().read_buffer_size(4_096);
        match block_on(connect_async_with_config(request, Some(config), true)) {
            Ok((stream, _)) => Ok(Self { stream, operations: 0 }),
            Err(Error::Http(refusal)) => {
                let body = String::from_utf8_lossy(refusal.body().as_deref().unwrap_or_default());
                Err(format!("{} {body}", refusal.status().as_u16()))
            }
            Err(error) => Err(error.to_string()),
        }
    }

    #[track_caller]
    pub fn open(api: &Indexer) -> Self {
        let mut socket = Self::connect(api, "graphql-transport-ws").unwrap();
        socket.send(json!({ "type": "connection_init" }));
        assert_eq!(socket.receive().unwrap()["type"], "connection_ack");
        socket
    }

    /// A server that hangs up in the middle shows in what is received next.
    pub fn send(&mut self, message: impl ToString) {
        let _ = block_on(self.stream.send(Message::text(message.to_string())));
    }

    /// Operations are numbered from 1.
    pub fn subscribe(&mut self, query: &str) {
        self.operations += 1;
        self.send(json!({ "type": "subscribe", "id": self.operations.to_string(), "payload": { "query": query } }));
    }

    /// The next message, or the code and the reason that the server gave for closing.
    #[track_caller]
    pub fn receive(&mut self) -> Result<Value, String> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match block_on(async { timeout_at(deadline.into(), self.stream.next()).await }).expect("nothing came") {
                Some(Ok(Message::Text(text))) => return Ok(serde_json::from_str(&text).unwrap()),
                Some(Ok(Message::Ping(_))) => {}
                Some(Ok(Message::Close(Some(frame)))) => return Err(format!("{} {}", frame.code, frame.reason)),
                other => return Err(format!("it ended without a reason: {other:?}")),
            }
        }
    }

    /// The next result of any operation.
    #[track_caller]
    pub fn result(&mut self) -> Value {
        loop {
            let mut message = self.receive().unwrap();
            match message["type"].as_str() {
                Some("complete") => {}
                Some("error") => return json!({ "errors": message["payload"] }),
                _ => return message["payload"].take(),
            }
        }
    }

    /// The one field of the next result.
    #[track_caller]
    pub fn change(&mut self) -> Value {
        let result = self.result();
        result["data"].as_object().and_then(|data| data.values().next()).unwrap_or_else(|| panic!("{result}")).clone()
    }

    /// The changes up to and including the first that is `last`.
    #[track_caller]
    pub fn changes_until(&mut self, last: impl Fn(&Value) -> bool) -> Vec<Value> {
        let mut changes = Vec::new();
        while !changes.last().is_some_and(&last) {
            changes.push(self.change());
        }
        changes
    }
}
