//! Adds to flash-loan orders what only the orderbook knows.

use std::time::Duration;

use super::{
    asking::fetch,
    turn::{BlockHandler, Next, Turn, all},
};
use crate::{
    actors::{cache::Lookup, retry::RetryReason},
    clock,
    domain::{
        chain::blocks::Source,
        facts::Facts,
        orderbook::{answers::Enrichment, listing::UIDS_PER_REQUEST, trust::Trust},
    },
    net::Lane,
    store::work::{self, Unenriched},
};

/// The wait before a response that is not trusted yet is fetched again.
const SOFT_ANSWER_WAIT: Duration = Duration::from_secs(60);
/// Each response that lacks the order adds this much to the wait before the next request.
const WAIT_PER_ATTEMPT: Duration = Duration::from_secs(2);

/// Works through the orders from history.
#[derive(Default)]
pub struct FlashLoanOrderBackfiller;

impl BlockHandler for FlashLoanOrderBackfiller {
    const NAME: &'static str = "FlashLoanOrderBackfiller";

    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason> {
        enrich(turn, true).await
    }
}

/// Enriches new orders, and those that must be asked about again.
#[derive(Default)]
pub struct FlashLoanOrderEnricher;

impl BlockHandler for FlashLoanOrderEnricher {
    const NAME: &'static str = "FlashLoanOrderEnricher";

    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason> {
        enrich(turn, false).await
    }
}

async fn enrich(turn: &Turn, from_history: bool) -> Result<Next, RetryReason> {
    let context = &turn.context;
    let room = turn.room(context.config.caps.flash_loans, UIDS_PER_REQUEST);
    let mut orders = work::unenriched(&context.db, turn.chain, from_history, clock::now(), room).await?;
    if orders.is_empty() {
        return Ok(Next::Rest(work::next_enrichment(&context.db, turn.chain, from_history).await?));
    }
    // While history is still being scanned, more orders will come, so send only full requests.
    if from_history && !turn.view.has_history_of(|source| matches!(source, Source::AdapterFactory(_))) {
        orders.truncate(orders.len() - orders.len() % UIDS_PER_REQUEST.min(room));
        if orders.is_empty() {
            return Ok(Next::Wait);
        }
    }
    let lane = if from_history { Lane::Bulk } else { Lane::Live };

    // Use cached rows that are not trusted yet too, so that there is something to show if the request below fails.
    let rows = context.cache(Lookup(orders.iter().map(|order| order.order_uid).collect())).await?;
    let usable = rows.values().filter(|(row, trust)| row.intent.is_some() && *trust != Trust::Miss);
    let enrichments: Vec<_> = usable
        .map(|(row, trust)| Enrichment {
            order_uid: row.uid,
            intent: row.intent,
            lacking: false,
            trusted: *trust == Trust::Trusted,
            due_at: clock::now(),
        })
        .collect();
    orders.retain(|order| !enrichments.iter().any(|served| served.trusted && served.order_uid == order.order_uid));
    turn.report(lane, Facts { enrichments, ..Facts::default() }).await?;

    all(orders.chunks(UIDS_PER_REQUEST).map(|batch| ask(turn, lane, batch))).await?;
    Ok(Next::Again)
}

async fn ask(turn: &Turn, lane: Lane, orders: &[Unenriched]) -> Result<(), RetryReason> {
    let fetched = fetch(turn, lane, &orders.iter().map(|order| order.order_uid).collect::<Vec<_>>()).await?;
    let enrichment = |&Unenriched { order_uid, enrichment_attempts }: &Unenriched| {
        let row = fetched.rows.get(&order_uid);
        let lacking = row.is_none() && !fetched.unrenderable.contains(&order_uid);
        Enrichment {
            order_uid,
            intent: row.and_then(|(row, _)| row.intent),
            lacking,
            trusted: row.is_some_and(|(_, trust)| *trust == Trust::Trusted),
            due_at: clock::now().plus(if lacking {
                WAIT_PER_ATTEMPT * (enrichment_attempts + 1)
            } else {
                SOFT_ANSWER_WAIT
            }),
        }
    };
    turn.report(lane, Facts { enrichments: orders.iter().map(enrichment).collect(), ..Facts::default() }).await
}
