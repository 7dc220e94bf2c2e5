//! Measures the time from mining a block to the delivery of its event. It does so first for a webhook with one owner,
//! and then with many owners and a second receiver that hangs.

use std::{
    thread,
    time::{Duration, Instant},
};

use cow_indexer::devnet::{Twap, account};
use reqwest::Method;
use serde_json::json;

use crate::{
    Scale,
    harness::wait_until,
    receiver::{Manner, Receiver, manage, register},
    scene::Scene,
    times::Times,
    usage,
};

const TIMEOUT: Duration = Duration::from_secs(30);

pub fn run(scale: Scale) {
    let (owners, blocks) = scale.pick((100_000, 41), (10, 1));
    let (scene, alice) = (Scene::new(), account("alice"));
    let indexer = scene.launch().env("WEBHOOKS_ALLOW_PRIVATE", "true").ready();
    let [prompt, hung] = [Manner::Answers(200), Manner::Hangs].map(Receiver::start);
    let webhook = register(&indexer, &prompt.url, json!({ "owners": [alice], "kinds": ["created"] }));

    let deliver = |_| {
        // Pause first, because on a real chain the indexer is idle when a block arrives.
        thread::sleep(Duration::from_millis(100));
        let (before, started) = (prompt.attempt_count(), Instant::now());
        scene.chain.create(alice, Twap::new(2, 600));
        while prompt.attempt_count() == before {
            assert!(started.elapsed() < TIMEOUT, "nothing was delivered");
            thread::sleep(Duration::from_micros(500));
        }
        started.elapsed()
    };
    let measure = |name: &str| {
        let times = Times::of((0..blocks).map(deliver));
        println!("{name:<22}{times}, with the indexer at {} MB", usage::memory_of_indexer());
    };
    // Leave the first delivery out of the figures, because the sender connects only once a webhook exists.
    deliver(0);
    measure("alone");

    let others = Vec::from_iter((1..owners).map(|number| account(&number.to_string())));
    let (status, answer) =
        manage(&indexer, Method::PATCH, &format!("/{}", webhook.id), &json!({ "addOwners": others }));
    assert_eq!(status, 200, "{answer}");
    register(&indexer, &hung.url, json!({}));
    measure(&format!("{owners} owners, 1 hung"));
    wait_until("the one that hangs was tried", || hung.attempt_count() > 0);
    indexer.stop();
}
