//! Measures how soon a subscriber gets a change, and how many SQL statements that takes. It compares few subscriptions
//! with many.

use std::{
    collections::HashSet,
    fs, thread,
    time::{Duration, Instant},
};

use cow_indexer::devnet::{Start, Twap, account};
use url::Url;

use crate::{
    Scale,
    harness::{Indexer, wait_until},
    scene::Scene,
    socket::Socket,
    times::Times,
};

/// The most subscriptions that the server allows on one WebSocket.
const PER_SOCKET: usize = 20;
/// How many TWAPs are created in one block.
const PER_BLOCK: usize = 100;
const DAY: u32 = 86_400;

pub fn run(scale: Scale) {
    let (few, many, fills) = scale.pick((50, 5_000, 21), (4, 25, 1));
    let scene = Scene::new();
    let chain = &scene.chain;
    // Only the first few TWAPs start now, because only those are filled. The rest start in 20 days, so that they give
    // the indexer no work during the measurement.
    let later = Start::At(chain.now() + 20 * DAY);
    let create = |number: usize| {
        let start = if number < few { Start::AtCreation } else { later };
        chain.create(account(&number.to_string()), Twap { start, ..Twap::new(2, DAY) })
    };
    let mut twaps = Vec::new();
    for first in (0..many).step_by(PER_BLOCK) {
        chain.in_one_block(|| twaps.extend((first..many).take(PER_BLOCK).map(create)));
    }
    let (indexer, server) = (scene.launch().ready(), logged_server(&scene));
    let ids = scene.db.rows("select event_id from conditional_order_generator order by event_id");
    assert_eq!(ids.len(), many);

    let (mut sockets, mut unfilled) = (Vec::new(), twaps.iter().enumerate());
    for (subscribed, count) in [(0, few), (few, many)] {
        subscribe(&server, &mut sockets, &ids[..count], subscribed);
        let mut fill = || {
            let ((number, twap), started) = (unfilled.next().unwrap(), Instant::now());
            chain.fill(&twap.part(0));
            sockets[number / PER_SOCKET].changes_until(|change| {
                let item = &change["item"];
                item["eventId"] == ids[number] && item["additionalData"]["executedSellAmount"] == "1000"
            });
            let took = started.elapsed();
            wait_for_quiet(&scene);
            took
        };
        // Leave the first fill out of the figures, because it opens connections and prepares statements.
        fill();
        let before = statements(&scene);
        let times = Times::of((0..fills).map(|_| fill()));
        let each = (statements(&scene) - before) as f64 / f64::from(fills);
        println!("{:<22}{times}, {each:.1} statements for each fill", format!("{count} subscriptions"));
    }
    drop(sockets);
    server.stop();
    indexer.stop();
}

/// Starts `cow-indexer serve` with a database role whose statements Postgres logs. The process that indexes uses
/// another role, so its statements are not counted.
fn logged_server(scene: &Scene) -> Indexer {
    let mut url = Url::parse(&scene.db.url).unwrap();
    url.set_username("logged").unwrap();
    scene.db.rows(&format!("create role logged login superuser password '{}'", url.password().unwrap()));
    scene.db.rows("alter role logged set log_statement = 'all'");
    scene.launch().env("DATABASE_URL", url.as_str()).args(&["serve"]).start()
}

fn statements(scene: &Scene) -> usize {
    let log = fs::read_to_string(scene.postgres_file("postgres.log")).unwrap();
    log.matches(":  execute ").count() + log.matches(":  statement: ").count()
}

/// Waits until the server stops running statements. All the work for one change is then counted, and none of it delays
/// the next change.
fn wait_for_quiet(scene: &Scene) {
    let logged = || scene.postgres_file("postgres.log").metadata().unwrap().len();
    wait_until("the server is quiet", || {
        let before = logged();
        thread::sleep(Duration::from_millis(100));
        logged() == before
    });
}

/// Subscribes to each generator in `ids`, except for the first `subscribed`. The protocol does not acknowledge a
/// subscription, so we ask for the current row with `since: "0"` and wait for that.
fn subscribe(server: &Indexer, sockets: &mut Vec<Socket>, ids: &[String], subscribed: usize) {
    sockets.resize_with(ids.len().div_ceil(PER_SOCKET), || Socket::open(server));
    for (place, (socket, ids)) in sockets.iter_mut().zip(ids.chunks(PER_SOCKET)).enumerate() {
        let new = ids.iter().skip(subscribed.saturating_sub(place * PER_SOCKET));
        let mut awaited = HashSet::<_>::from_iter(new.map(String::as_str));
        for id in &awaited {
            socket.subscribe(&format!(
                "subscription {{ conditionalOrderGenerators(where: {{ chainId: 100, eventId: \"{id}\" }}, since: \"0\")
                                 {{ item {{ eventId additionalData }} }} }}"
            ));
        }
        while !awaited.is_empty() {
            awaited.remove(socket.change()["item"]["eventId"].as_str().unwrap());
        }
    }
}
