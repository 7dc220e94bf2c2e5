//! How far each chain has got, read from the database so that every process can tell.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::{
    domain::{
        chain::blocks::Block,
        ids::{ChainId, WallTime},
        ledger::ChainRecord,
        scheduling::forecast::Backlog,
    },
    store::{
        DbError, Sql,
        binary::{from_columns, params, select, select_column},
        chain::{CHAINS, ChainView},
    },
};

const SHORTEST_SILENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct ChainStatus {
    pub chain_id: ChainId,
    pub name: String,
    pub paused: bool,
    pub reorgs: u64,
    pub indexed_at: Option<WallTime>,
    heard_at_ms: u64,
    pub view: ChainView,
}

from_columns!(ChainStatus {
    chain_id name paused reorgs indexed_at heard_at_ms
    + view = |row| ChainRecord::from_columns(row)?.into(),
});

impl ChainStatus {
    /// The number of blocks that are indexed, and the number to index in all.
    pub fn progress(&self) -> (u64, u64) {
        self.view.head.map_or((0, 0), |head| self.view.coverage.progress(head.number))
    }

    pub fn heard_since(&self, time: SystemTime) -> bool {
        UNIX_EPOCH + Duration::from_millis(self.heard_at_ms) >= time
    }

    /// Whether new blocks are overdue, as when the chain's leader has died. This shows long before the limit on lag is
    /// reached.
    pub fn is_silent(&self, now: SystemTime, block_time: Option<Duration>) -> bool {
        !self.heard_since(now - SHORTEST_SILENCE.max(5 * block_time.unwrap_or_default()))
    }

    pub fn is_indexed(&self) -> bool {
        self.view.indexed_head().is_some()
    }
}

/// The chains in `only`, or if that is empty all that are not retired, by id.
pub async fn chains(sql: &impl Sql, only: &[ChainId]) -> Result<Vec<ChainStatus>, DbError> {
    let query = format!("{CHAINS} where chain_id = any($1) or cardinality($1) = 0 and not retired order by chain_id");
    select(sql, &query, params![only]).await
}

/// Counts the work from history that still awaits its first result. Each count stops at [`Waiting::MANY`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Waiting {
    pub owners: u64,
    pub schedules: u64,
    pub orders: u64,
    pub checks: u64,
    pub polls: u64,
    pub trade_scans: u64,
    pub flash_loans: u64,
}

from_columns!(Waiting { owners schedules orders checks polls trade_scans flash_loans });

impl Waiting {
    pub const MANY: u64 = 1_000;

    pub fn describe(&self) -> Option<String> {
        let counts = [
            (self.owners, "generators lack their owner's history"),
            (self.schedules, "generators have parts still to be written"),
            (self.orders, "orders await the orderbook's first answer"),
            (self.checks, "generators await their first cancellation check"),
            (self.polls, "generators await their first poll"),
            (self.trade_scans, "generators await their owner's past trades"),
            (self.flash_loans, "flash-loan orders await enrichment"),
        ];
        let line = |(count, what): &(u64, &str)| {
            format!("{count}{} {what}", if *count >= Self::MANY { " or more" } else { "" })
        };
        let lines: Vec<_> = counts.iter().filter(|(count, _)| *count > 0).map(line).collect();
        (!lines.is_empty()).then(|| lines.join(", "))
    }
}

/// The rows behind each count of [`Waiting`], and what each row adds to it. `$2` and `$3` are the number and the time of
/// history's last block.
const WAITING_ROWS: [(&str, &str, &str); 7] = [
    (
        "orders",
        "unasked_count",
        "generator_state where chain_id = $1 and unasked_count > 0 and block_timestamp + 0 <= $3",
    ),
    ("owners", "1", "generator_state where chain_id = $1 and wants_history"),
    ("schedules", "1", "generator_state where chain_id = $1 and parts_to_sweep is not null and block_number + 0 <= $2"),
    ("checks", "1", "generator_state where chain_id = $1 and watch = 'first' and block_number + 0 <= $2"),
    ("trade_scans", "1", "generator_state where chain_id = $1 and unscanned is distinct from null"),
    ("flash_loans", "1", "flash_loan_job where chain_id = $1 and from_history"),
    // Generators at a limit are left out. They are polled slowly, so a flood of them could delay readiness.
    (
        "polls",
        "1",
        "generator_state s where chain_id = $1 and polled and watch in ('first', 'often') and block_number + 0 <= $2 and exists (
             select from conditional_order_generator where chain_id = $1 and event_id = s.event_id and order_status = 'Active'
             and next_check_block is null and limit_hit is null offset 0)",
    ),
];

pub async fn waiting(sql: &impl Sql, chain: &ChainStatus) -> Result<Waiting, DbError> {
    let counts = WAITING_ROWS.map(|(name, weight, rows)| {
        let many = Waiting::MANY;
        let some_rows = format!("(select {weight} as weight from {rows} limit {many}) some_rows");
        format!("(select least(coalesce(sum(weight), 0), {many})::bigint from {some_rows}) as {name}")
    });
    let (query, end) = (format!("select {}", counts.join(", ")), chain.view.history_end());
    Ok(select(sql, &query, params![chain.chain_id, end.number, end.timestamp]).await?.pop().unwrap_or_default())
}

/// Whether any count of [`waiting`] is above zero. This stops at the first row that it finds.
pub async fn has_waiting_work(sql: &impl Sql, chain: ChainId, history_end: Block) -> Result<bool, DbError> {
    let query =
        format!("select {}", WAITING_ROWS.map(|(_, _, rows)| format!("exists (select from {rows})")).join(" or "));
    Ok(select_column::<bool>(sql, &query, params![chain, history_end.number, history_end.timestamp]).await? == [true])
}

/// How many parts and flash-loan orders still await the orderbook's first response, and how many have had it. The
/// second count is skipped once none are waiting.
pub async fn order_backlog(sql: &impl Sql, chain: ChainId) -> Result<Backlog, DbError> {
    let count =
        async |query| Ok::<u64, DbError>(select_column(sql, query, params![chain]).await?.pop().unwrap_or_default());
    let unasked = "select (select coalesce(sum(unasked_count), 0)::bigint from generator_state where chain_id = $1 and unasked_count > 0)
                        + (select count(*) from flash_loan_job where chain_id = $1 and from_history)";
    let known = "select (select coalesce(sum(order_count), 0)::bigint from generator_state where chain_id = $1)
                      + (select count(*) from flash_loan_order where chain_id = $1)";
    let left = count(unasked).await?;
    Ok(Backlog { done: if left > 0 { count(known).await?.saturating_sub(left) } else { 0 }, left })
}
