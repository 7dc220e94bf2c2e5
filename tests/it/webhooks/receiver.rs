//! A webhook's receiver, which keeps every request.

use std::{collections::HashSet, sync::Arc, time::Instant};

use parking_lot::Mutex;
use reqwest::{
    Method,
    header::{HeaderMap, HeaderName},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::harness::{ADMIN_TOKEN, Indexer, block_on, eventually};

/// The secret part of every receiver's URL.
pub const URL_KEY: &str = "receiver-key-7d20c4e1";

#[derive(Clone, Copy)]
pub enum Manner {
    Answers(u16),
    FailsEveryThird,
    /// With a 429 whose body quotes the URL, and this many seconds in `Retry-After`.
    AsksToWait(u32),
    Hangs,
}

#[derive(Clone)]
pub struct Attempt {
    pub headers: HeaderMap,
    pub body: String,
    pub came_at: Instant,
    is_accepted: bool,
}

impl Attempt {
    pub fn id(&self) -> &str {
        self.headers["webhook-id"].to_str().unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

struct Desk {
    manner: Manner,
    attempts: Vec<Attempt>,
}

/// It listens until it is dropped.
pub struct Receiver {
    pub url: String,
    desk: Arc<Mutex<Desk>>,
    _server: JoinSet<()>,
}

pub struct Webhook {
    pub id: String,
    pub secret: String,
}

/// The status and the body of an answer of `/admin/webhooks`.
#[track_caller]
pub fn manage(api: &Indexer, method: Method, path: &str, body: &Value) -> (u16, String) {
    let request = api.request(method, &format!("/admin/webhooks{path}")).bearer_auth(ADMIN_TOKEN);
    let request = if body.is_null() { request } else { request.json(body) };
    let response = block_on(async { request.send().await }).unwrap();
    (response.status().as_u16(), block_on(response.text()).unwrap())
}

/// `filter` is the rest of the request's body.
#[track_caller]
pub fn register(api: &Indexer, url: &str, mut filter: Value) -> Webhook {
    filter["url"] = json!(url);
    let (status, body) = manage(api, Method::POST, "", &filter);
    assert_eq!(status, 200, "{body}");
    let answer: Value = serde_json::from_str(&body).unwrap();
    let [id, secret] = ["id", "secret"].map(|key| answer[key].as_str().unwrap().to_owned());
    Webhook { id, secret }
}

impl Webhook {
    /// Waits until what its operator sees of it is as `holds` wants.
    #[track_caller]
    pub fn shows(&self, api: &Indexer, holds: impl Fn(&Value) -> bool) {
        eventually(|| {
            let (status, body) = manage(api, Method::GET, &format!("/{}", self.id), &Value::Null);
            (status == 200 && holds(&serde_json::from_str(&body).unwrap())).then_some(()).ok_or(body)
        });
    }
}

impl Receiver {
    pub fn start(manner: Manner) -> Self {
        let desk = Arc::new(Mutex::new(Desk { manner, attempts: Vec::new() }));
        block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}/hook/{URL_KEY}", listener.local_addr().unwrap());
            let (mut server, shared) = (JoinSet::new(), desk.clone());
            server.spawn(async move {
                let mut connections = JoinSet::new();
                while let Ok((stream, _)) = listener.accept().await {
                    connections.spawn(serve(BufReader::new(stream), shared.clone()));
                }
            });
            Self { url, desk, _server: server }
        })
    }

    pub fn behave(&self, manner: Manner) {
        self.desk.lock().manner = manner;
    }

    pub fn attempt_count(&self) -> usize {
        self.desk.lock().attempts.len()
    }

    pub fn attempts(&self) -> Vec<Attempt> {
        self.desk.lock().attempts.clone()
    }

    /// Those that it has accepted, in the order of arrival, with repeats dropped by their `webhook-id`.
    pub fn events(&self) -> Vec<Value> {
        let (attempts, mut seen) = (self.attempts(), HashSet::new());
        let fresh = attempts.iter().filter(|attempt| attempt.is_accepted && seen.insert(attempt.id().to_owned()));
        fresh.map(|attempt| attempt.json()["data"].take()).collect()
    }

    /// Waits for an event of this kind and generator.
    #[track_caller]
    pub fn gets(&self, kind: &str, generator_id: &str) -> Value {
        eventually(|| {
            let events = self.events();
            let is_it = |event: &&Value| event["kind"] == kind && event["conditionalOrderGeneratorId"] == generator_id;
            events.iter().find(is_it).cloned().ok_or_else(|| format!("no {kind} of {generator_id} in {events:?}"))
        })
    }
}

/// Ends when the sender hangs up. A request that is cut short does not count.
async fn serve(mut stream: BufReader<TcpStream>, desk: Arc<Mutex<Desk>>) -> Option<()> {
    loop {
        let (headers, body) = read_request(&mut stream).await?;
        let response = {
            let mut desk = desk.lock();
            let empty = |status| format!("HTTP/1.1 {status} \r\ncontent-length: 0\r\n\r\n");
            let response = match desk.manner {
                Manner::Answers(status) => empty(status),
                Manner::FailsEveryThird => empty(if desk.attempts.len() % 3 == 2 { 500 } else { 200 }),
                Manner::AsksToWait(seconds) => {
                    let text = format!("too many for /hook/{URL_KEY}");
                    format!("HTTP/1.1 429 \r\nretry-after: {seconds}\r\ncontent-length: {}\r\n\r\n{text}", text.len())
                }
                Manner::Hangs => String::new(),
            };
            desk.attempts.push(Attempt { headers, body, came_at: Instant::now(), is_accepted: response == empty(200) });
            response
        };
        stream.write_all(response.as_bytes()).await.ok()?;
    }
}

async fn read_request(stream: &mut BufReader<TcpStream>) -> Option<(HeaderMap, String)> {
    let (mut lines, mut headers) = ((&mut *stream).lines(), HeaderMap::new());
    let _request_line = lines.next_line().await.ok()??;
    while let Some((name, value)) = lines.next_line().await.ok()??.split_once(':') {
        headers.append(name.parse::<HeaderName>().ok()?, value.trim().parse().ok()?);
    }
    let length: usize = headers.get("content-length")?.to_str().ok()?.parse().ok()?;
    let mut body = vec![0; length];
    stream.read_exact(&mut body).await.ok()?;
    Some((headers, String::from_utf8(body).ok()?))
}
