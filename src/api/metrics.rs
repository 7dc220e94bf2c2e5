//! `/metrics`: the process's own counts, and gauges made from the chains' and the actors' state.

use std::time::{Duration, UNIX_EPOCH};

use actix_web::{HttpResponse, web};
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::{Api, ApiError};
use crate::{
    VERSION,
    actors::ActorReport,
    clock,
    domain::{chain::blocks::Block, obstacle_kind::ObstacleKind},
    metrics::{Labels, METRICS, labels},
    store::{
        DbError,
        read::status::{self, ChainStatus},
        schema,
        work::{self, OpenObstacles},
    },
};

/// A scrape must still be answered when the database does not respond.
const DATABASE_PATIENCE: Duration = Duration::from_secs(3);

pub async fn scrape(api: web::Data<Api>) -> Result<HttpResponse, ApiError> {
    let mut registry = Registry::default();
    METRICS.register(&mut registry);
    let read = async {
        Ok::<_, DbError>((status::chains(&api.db, &api.state.chain_ids()).await?, work::open_obstacles(&api.db).await?))
    };
    let stored = tokio::time::timeout(DATABASE_PATIENCE, read).await.ok().and_then(Result::ok);
    let up = [(Labels::new(), stored.is_some())];
    Series { registry: &mut registry, rows: &up }.gauge(
        "cow_indexer_database_up",
        "Whether the database answered this scrape",
        |up| (*up).into(),
    );
    Series { registry: &mut registry, rows: &[(Labels::new(), api.state.budget.used() as u64)] }.gauge(
        "cow_indexer_answer_bytes_in_flight",
        "Answers that are made and not yet read",
        |bytes| *bytes,
    );
    let build = [(labels(&[("version", VERSION), ("stored_format", &schema::version().to_string())]), ())];
    Series { registry: &mut registry, rows: &build }.gauge(
        "cow_indexer_build_info",
        "1, with the version and the stored format as labels",
        |()| 1,
    );
    let started_at = api.state.started_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let (chains, obstacles) = stored.unwrap_or_default();
    obstacle_series(&mut registry, &chains, &obstacles);
    chain_series(&mut registry, chains, started_at);
    actor_series(&mut registry, api.state.actors.reports());

    let mut body = String::new();
    encode(&mut body, &registry).map_err(|_| ApiError::Internal)?;
    Ok(HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(plain_text(&body)))
}

/// Converts the encoder's OpenMetrics to Prometheus's text format, which declares a counter with its `_total` suffix.
fn plain_text(open_metrics: &str) -> String {
    let counters: Vec<_> =
        open_metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter")).collect();
    let line = |line: &str| match line.split(' ').nth(2).filter(|name| line.starts_with('#') && counters.contains(name))
    {
        Some(name) => line.replacen(name, &format!("{name}_total"), 1) + "\n",
        None => line.replacen("{} ", " ", 1) + "\n",
    };
    open_metrics.lines().filter(|line| *line != "# EOF").map(line).collect()
}

struct Series<'a, T> {
    registry: &'a mut Registry,
    rows: &'a [(Labels, T)],
}

impl<T> Series<'_, T> {
    fn gauge(&mut self, name: &str, help: &str, value: impl Fn(&T) -> u64) -> &mut Self {
        let family = Family::<Labels, Gauge>::default();
        self.rows.iter().for_each(|(labels, row)| _ = family.get_or_create(labels).set(value(row).cast_signed()));
        self.registry.register(name, help, family);
        self
    }

    fn counter(&mut self, name: &str, help: &str, value: impl Fn(&T) -> f64) -> &mut Self {
        let family = Family::<Labels, Counter<f64>>::default();
        self.rows.iter().for_each(|(labels, row)| _ = family.get_or_create(labels).inc_by(value(row)));
        self.registry.register(name, help, family);
        self
    }
}

fn chain_series(registry: &mut Registry, chains: Vec<ChainStatus>, started_at: u64) {
    let row = |chain: ChainStatus| Some((labels(&[("chain", &chain.name)]), (chain.view.head?, chain)));
    let rows: Vec<(Labels, (Block, ChainStatus))> = chains.into_iter().filter_map(row).collect();
    Series { registry, rows: &rows }
        .gauge("cow_indexer_head_block", "The newest committed block", |(head, _)| head.number.0)
        .gauge("cow_indexer_lag_seconds", "The age of the newest committed block", |(head, _)| {
            clock::age_of(*head).as_secs()
        })
        .gauge("cow_indexer_paused", "Whether an operator has paused the chain", |(_, chain)| chain.paused.into())
        .counter("cow_indexer_reorgs", "Reorgs that were unwound", |(_, chain)| chain.reorgs as f64)
        .gauge("ponder_sync_block", "The newest committed block", |(head, _)| head.number.0)
        .gauge("ponder_sync_block_timestamp", "The time of the newest committed block", |(head, _)| head.timestamp.0)
        .gauge("ponder_sync_is_realtime", "Whether all of history is indexed", |(_, chain)| chain.is_indexed().into())
        .gauge("ponder_indexing_timestamp", "The time of the newest committed block", |(head, _)| head.timestamp.0)
        .gauge("ponder_historical_total_blocks", "Blocks from the first to the head", |(_, chain)| chain.progress().1)
        .gauge("ponder_historical_completed_blocks", "Blocks that are indexed", |(_, chain)| chain.progress().0)
        .gauge("ponder_historical_cached_blocks", "Always 0: blocks from earlier runs count as completed", |_| 0)
        .gauge("ponder_historical_start_timestamp_seconds", "When this process started", |_| started_at)
        .gauge("ponder_historical_end_timestamp_seconds", "When history was last completed, or 0", |(_, chain)| {
            chain.indexed_at.unwrap_or_default().0
        })
        .counter("ponder_realtime_reorg", "Reorgs that were unwound", |(_, chain)| chain.reorgs as f64);
}

/// A kind with no open obstacle is reported as 0 and not left out, so that a rise from zero can be measured.
fn obstacle_series(registry: &mut Registry, chains: &[ChainStatus], open: &[OpenObstacles]) {
    let row = |chain: &ChainStatus, kind: ObstacleKind| {
        let found = open.iter().find(|open| (open.chain_id, open.kind) == (chain.chain_id, kind));
        (labels(&[("chain", &chain.name), ("kind", kind.into())]), found.map_or(0, |open| open.count))
    };
    let rows: Vec<_> = chains.iter().flat_map(|chain| ObstacleKind::ALL.iter().map(|kind| row(chain, *kind))).collect();
    Series { registry, rows: &rows }
        .gauge("cow_indexer_open_obstacles", "Obstacles that hold now, by kind", |count| *count);
}

fn actor_series(registry: &mut Registry, actors: Vec<ActorReport>) {
    let of =
        |actor: &ActorReport| labels(&[("actor", actor.name), ("chain", actor.chain.as_deref().unwrap_or_default())]);
    let states: Vec<_> =
        actors.iter().map(|actor| ([of(actor), labels(&[("state", actor.state.into())])].concat(), ())).collect();
    Series { registry, rows: &states }.gauge("cow_indexer_actor_state", "1, with the actor's state as a label", |()| 1);
    let rows: Vec<_> = actors.into_iter().map(|actor| (of(&actor), actor)).collect();
    Series { registry, rows: &rows }
        .counter("cow_indexer_actor_restarts", "How often the actor was rebuilt", |actor| actor.restarts as f64)
        .counter("cow_indexer_actor_messages", "Messages, turns or steps that the actor has finished", |actor| {
            actor.messages_handled as f64
        })
        .counter("cow_indexer_actor_handling_seconds", "The time that those took", |actor| actor.handling_seconds)
        .gauge("cow_indexer_actor_work_waiting", "Messages that are queued or in hand", |actor| actor.work_waiting)
        .gauge("cow_indexer_actor_last_progress_seconds", "When the actor last finished something, or 0", |actor| {
            actor.last_progress.unwrap_or_default().0
        })
        .gauge("cow_indexer_actor_last_error_seconds", "When the actor last met an error, or 0", |actor| {
            actor.last_error_at.unwrap_or_default().0
        });
}
