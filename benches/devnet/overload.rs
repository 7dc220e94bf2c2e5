//! Overloads the API with many large requests. Measures the memory that this takes, and how long an ordinary query has
//! to wait meanwhile.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use cow_indexer::devnet::{Program, Twap, UNKNOWN_HANDLER, account};
use reqwest::{Method, RequestBuilder};
use serde_json::json;
use tokio::task::JoinSet;

use crate::{
    Scale,
    harness::{Indexer, block_on},
    scene::{Scene, query_uncached},
    socket::Socket,
    times::Times,
    usage,
};

const LARGE_GENERATORS: usize = 10;
/// How often a response repeats each large input. At full size that makes 28 MiB, just under the limit of 32 MiB.
const COPIES: usize = 14;
/// The most aliases that a GraphQL query may have. A response with this many copies is too large to be sent.
const MOST_COPIES: usize = 60;
const SAMPLING: Duration = Duration::from_millis(50);

struct Size {
    input_bytes: usize,
    /// The number of one owner's orders. At full size, their `by-owner` response is about 28 MiB too.
    orders: u32,
    readers: usize,
    load_time: Duration,
}

/// A way to overload the API. The clients never read their responses, so the server has to hold them.
enum Load {
    /// Sends this number of identical HTTP requests at once.
    Requests(usize, Box<dyn Fn(&Indexer) -> RequestBuilder>),
    /// Opens three WebSockets, and sends this query 20 times on each.
    Sockets(String),
}

pub fn run(scale: Scale) {
    let size = scale.pick(
        Size { input_bytes: 105_000, orders: 40_000, readers: 100, load_time: Duration::from_secs(6) },
        Size { input_bytes: 100, orders: 20, readers: 2, load_time: Duration::from_millis(100) },
    );
    let scene = Scene::new();
    for _ in 0..LARGE_GENERATORS {
        scene.chain.create(account("mallory"), Program::Raw(UNKNOWN_HANDLER, vec![7; size.input_bytes].into()));
    }
    scene.chain.remove(&scene.chain.create(account("whale"), Twap::new(size.orders, 600)));
    scene.chain.create(account("alice"), Twap::new(10, 600));

    // Start a new indexer for each load, because a process's peak memory never goes down.
    for (name, load) in loads(size.readers) {
        let indexer = scene.launch().ready();
        scene.db.shows("select count(*) from discrete_order where status = 'cancelled'", &[&size.orders.to_string()]);
        let _mining = scene.chain.mine_every(Duration::from_secs(1));
        let (mut requests, mut sockets) = (JoinSet::new(), Vec::new());
        match load {
            Load::Requests(count, request) => block_on(async {
                for _ in 0..count {
                    // Turn compression off. A compressed response would fit in the kernel's socket buffers, and the
                    // server would not have to hold it.
                    requests.spawn(request(&indexer).header("accept-encoding", "identity").send());
                }
            }),
            Load::Sockets(query) => {
                sockets.resize_with(3, || Socket::open(&indexer));
                sockets.iter_mut().for_each(|socket| (0..20).for_each(|_| socket.subscribe(&query)));
            }
        }
        let figures = watch(&scene, &indexer, size.load_time);

        let mut statuses = BTreeMap::<_, usize>::new();
        while let Some(answer) = requests.try_join_next() {
            *statuses.entry(answer.unwrap().map_or("no answer".into(), |it| it.status().to_string())).or_default() += 1;
        }
        statuses.extend((!requests.is_empty()).then(|| ("waiting".into(), requests.len())));
        println!(
            "{name:<22}{figures}{}",
            String::from_iter(statuses.iter().map(|(it, count)| format!("; {count} × {it}")))
        );
        drop(indexer);
        // Postgres keeps running the statements of a client that has gone. End them, so that they do not affect the
        // next load's figures.
        scene.db.rows(
            "select pg_terminate_backend(pid, 5000) from pg_stat_activity
             where backend_type = 'client backend' and state = 'active' and pid <> pg_backend_pid()",
        );
    }
}

fn loads(readers: usize) -> [(&'static str, Load); 6] {
    let owner = account("mallory");
    let inputs = |copies| {
        let fields = String::from_iter((0..copies).map(|index| format!("a{index}: staticInput ")));
        format!("{{ conditionalOrderGenerators(where: {{ owner: \"{owner:#x}\" }}) {{ items {{ {fields} }} }} }}")
    };
    let graphql = |count, query: String| {
        Load::Requests(
            count,
            Box::new(move |api| api.request(Method::POST, "/graphql").json(&json!({ "query": query }))),
        )
    };
    let sql = |count, path: &'static str, column: &str, copies: usize| {
        let sql = format!(
            "select {column} from conditional_order_generator g, (select 1 from discrete_order limit {copies}) copies
             where g.owner = '{owner:#x}'"
        );
        let envelope = json!({ "json": { "sql": sql } }).to_string();
        Load::Requests(count, Box::new(move |api| api.request(Method::GET, path).query(&[("sql", &envelope)])))
    };
    let by_owner = format!("/api/orders/by-owner/{}", account("whale"));
    [
        ("stalled GraphQL", graphql(readers, inputs(COPIES))),
        ("stalled /sql/live", sql(readers, "/sql/live", "g.static_input", COPIES)),
        ("stalled by-owner", Load::Requests(readers, Box::new(move |api| api.request(Method::GET, &by_owner)))),
        ("stalled sockets", Load::Sockets(inputs(COPIES))),
        ("oversized answers", graphql(8, inputs(MOST_COPIES))),
        ("a huge /sql value", sql(1, "/sql/db", "string_agg(g.static_input, '')", 400)),
    ]
}

/// Repeats an ordinary query for `time`. Returns a line with the peak memory, the slowest response and the number of
/// refusals.
fn watch(scene: &Scene, indexer: &Indexer, time: Duration) -> String {
    let query = format!(
        "{{ programmaticOrders(where: {{ chainId: 100, resolvedOwner: \"{:#x}\" }}, limit: 100)
            {{ totalCount items {{ eventId status decodedParams additionalData }} }} }}",
        account("alice")
    );
    let (started, mut postgres) = (Instant::now(), 0);
    let ask = || {
        let (mut times, mut refused) = (Vec::new(), 0);
        while times.is_empty() || started.elapsed() < time {
            let sent = Instant::now();
            refused += usize::from(query_uncached(indexer, &query).is_err());
            times.push(sent.elapsed());
            thread::sleep(SAMPLING);
        }
        (Times::of(times).slowest, refused)
    };
    let (slowest, refused) = thread::scope(|scope| {
        let client = scope.spawn(ask);
        while !client.is_finished() {
            postgres = usage::memory_of_postgres(scene).max(postgres);
            thread::sleep(SAMPLING);
        }
        client.join().unwrap()
    });
    let process = usage::peak_memory_of_indexer();
    format!("{process:>7} MB, Postgres {postgres} MB, ordinary queries {slowest:.1?} at most and {refused} refused")
}
