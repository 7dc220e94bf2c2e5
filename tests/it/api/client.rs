//! Requests and checks that several of these tests need.

use std::{process::Command, thread};

use reqwest::{Method, RequestBuilder, header::HeaderMap};
use serde_json::{Value, json};

use crate::harness::{Indexer, block_on};

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

#[track_caller]
pub fn send(request: RequestBuilder) -> Reply {
    let response = block_on(async { request.send().await }).unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Reply { status, headers, body: block_on(response.text()).unwrap() }
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!((self.status, self.header("content-type")), (status, "application/json"), "{:.500}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }
}

#[track_caller]
pub fn get_json(api: &Indexer, path: &str) -> Value {
    send(api.request(Method::GET, path)).json(200)
}

/// The whole answer, errors and all.
#[track_caller]
pub fn ask(api: &Indexer, query: &str, variables: Value) -> Value {
    send(api.request(Method::POST, "/graphql").json(&json!({ "query": query, "variables": variables }))).json(200)
}

#[track_caller]
pub fn assert_refused(answer: &Value, words: &str) {
    let message = answer["errors"][0]["message"].as_str().unwrap_or_default();
    assert!(answer["data"].is_null() && message.contains(words), "no {words:?} in {:.500}", answer.to_string());
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("not a list: {value}"))
}

/// One field of each object in a list.
#[track_caller]
pub fn each(objects: &Value, field: &str) -> Value {
    list(objects).iter().map(|object| object[field].clone()).collect()
}

/// The value of the series whose line starts like this.
pub fn metric(api: &Indexer, series: &str) -> Option<f64> {
    api.get("/metrics").1.lines().find(|line| line.starts_with(series))?.rsplit(' ').next()?.parse().ok()
}

/// The usual 1,024 open files would run out first, at our end of the connections.
pub fn allow_many_connections() {
    let _ = Command::new("prlimit").args(["--nofile=8192:", "--pid", &std::process::id().to_string()]).status();
}

/// Opens this many hundreds of connections, several at a time.
pub fn hundreds_of<T: Send>(hundreds: usize, open: impl Fn() -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let threads: Vec<_> = (0..hundreds).map(|_| scope.spawn(|| Vec::from_iter((0..100).map(|_| open())))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}
