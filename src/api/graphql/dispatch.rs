//! Reads what each commit has changed, once for the whole process, and wakes only the subscriptions that it may concern.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::{Notify, watch};

use super::plan::Condition;
use crate::{
    api::schema::{Column, TABLES, Table},
    domain::ids::{BlockNumber, ChainId, Timestamp},
    store::{Db, DbError, Sql},
};

/// The fields by which a change is routed to subscriptions, the most selective first.
pub const ROUTING_FIELDS: [&str; 11] = [
    "orderUid",
    "eventId",
    "conditionalOrderGeneratorId",
    "hash",
    "txHash",
    "owner",
    "resolvedOwner",
    "funder",
    "address",
    "sellToken",
    "buyToken",
];
/// After more changes than this, every subscription to the table is woken.
const MOST_CHANGES: usize = 5_000;
/// A filter with more values than this is woken by every change of its table.
const MOST_WAKE_KEYS: usize = 200;
const RETRY: Duration = Duration::from_millis(500);

/// A position in a chain's sequence of commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct Commit {
    pub revision: u64,
    pub stamp: BlockNumber,
}

#[derive(Deserialize)]
pub struct Newest {
    pub chain_id: ChainId,
    /// Events and deletions up to this stamp have been pruned from the change log.
    pub forgotten_stamp: Option<BlockNumber>,
    /// The chain was dropped from the configuration.
    pub retired: bool,
    pub head_time: Option<Timestamp>,
    #[serde(flatten)]
    pub commit: Commit,
}

impl Newest {
    pub async fn of_each_chain(db: &Db) -> Result<Vec<Self>, DbError> {
        let query = "select chain_id, forgotten_stamp, retired, (head).timestamp as head_time, stamp, revision from chain_state";
        db.rows(query, &[]).await
    }
}

/// A range of commits that may concern a subscription. Any earlier commit that concerned it was in an earlier range.
#[derive(Clone, Copy)]
pub struct CommitRange {
    pub after: Commit,
    pub up_to: Commit,
}

#[derive(Default)]
struct Mailbox {
    ranges: Mutex<BTreeMap<ChainId, CommitRange>>,
    has_ranges: Notify,
}

/// A column and a value that wake a subscription. `None` wakes it for every row.
type WakeKey = Option<(&'static str, String)>;
type Subscribers = HashMap<WakeKey, HashMap<usize, Arc<Mailbox>>>;

/// The registered subscriptions, by table.
#[derive(Clone, Default)]
pub struct Dispatcher(Arc<Mutex<HashMap<&'static str, Subscribers>>>);

/// Keeps a subscription registered with the dispatcher until it is dropped.
pub struct Registration {
    dispatcher: Dispatcher,
    table: &'static str,
    wake_keys: Vec<WakeKey>,
    mailbox: Arc<Mailbox>,
}

/// Finds column values of which every row that meets the conditions must have one. `None` if the filter names none.
fn wake_keys(conditions: &[Condition<'static>]) -> Option<Vec<(&'static Column, String)>> {
    let of_one = |condition: &Condition<'static>| match condition {
        Condition::Compare(column, operator, value) if ["", "_in"].contains(&operator.suffix) => {
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let routed = values.iter().filter_map(|value| Some((*column, value.as_str()?.to_owned())));
            ROUTING_FIELDS.contains(&column.field).then(|| routed.collect())
        }
        Condition::All(members) => wake_keys(members),
        Condition::Any(members) => {
            let each = members.iter().map(|member| wake_keys(std::slice::from_ref(member)));
            each.collect::<Option<Vec<_>>>().map(|each| each.concat())
        }
        _ => None,
    };
    let rank = |(column, _): &(&Column, _)| ROUTING_FIELDS.iter().position(|field| *field == column.field);
    let usable = conditions
        .iter()
        .filter_map(of_one)
        .filter(|wake_keys: &Vec<_>| (1..=MOST_WAKE_KEYS).contains(&wake_keys.len()));
    usable.min_by_key(|wake_keys| wake_keys.iter().map(rank).max())
}

/// A `from … where` clause that gives the deleted rows of `table` as `t`, from their entries `d` in the change log.
pub fn withdrawn(table: &Table) -> Option<String> {
    let kinds = table.withdrawals.filter(|kinds| !kinds.is_empty())?;
    let kinds = Vec::from_iter(kinds.iter().map(|kind| format!("'{}'", <&str>::from(kind)))).join(", ");
    let defaults = match table.sql {
        // The log has only the generator's own columns, so fill in the view's. The id begins with the creation time,
        // and a deleted generator has no parts.
        "programmatic_order" => "json_populate_record(null::programmatic_order, json_build_object(
             'creation_date', left(d.withdrawn ->> 'event_id', 10), 'part_orders_count', 0))"
            .into(),
        name => format!("null::{name}"),
    };
    Some(format!("change_log d, json_populate_record({defaults}, d.withdrawn) t where d.kind in ({kinds})"))
}

impl Dispatcher {
    pub fn register(&self, table: &'static Table, conditions: &[Condition<'static>]) -> Registration {
        let by_column = |(column, value): (&'static Column, _)| Some((column.sql.as_str(), value));
        let wake_keys =
            wake_keys(conditions).map_or(vec![None], |wake_keys| wake_keys.into_iter().map(by_column).collect());
        let (mailbox, mut tables) = (Arc::<Mailbox>::default(), self.0.lock());
        for wake_key in &wake_keys {
            let subscribers = tables.entry(table.sql).or_default().entry(wake_key.clone()).or_default();
            subscribers.insert(Arc::as_ptr(&mailbox).addr(), mailbox.clone());
        }
        Registration { dispatcher: self.clone(), table: table.sql, wake_keys, mailbox }
    }

    /// Dispatches every commit, and never returns. It tracks commits even without subscribers, or the first commit
    /// after they arrived would wake them all.
    pub async fn run(&self, db: &Db, mut commits: watch::Receiver<()>) {
        let mut dispatched = BTreeMap::new();
        while commits.changed().await.is_ok() {
            if let Err(error) = self.dispatch(db, &mut dispatched).await {
                tracing::debug!(%error, "subscribers have to wait");
                tokio::time::sleep(RETRY).await;
                commits.mark_changed();
            }
        }
    }

    async fn dispatch(&self, db: &Db, dispatched: &mut BTreeMap<ChainId, Commit>) -> Result<(), DbError> {
        for Newest { chain_id, commit: up_to, .. } in Newest::of_each_chain(db).await? {
            let after = dispatched.get(&chain_id).copied().filter(|after| *after <= up_to);
            for table in TABLES.iter().filter(|_| after != Some(up_to)) {
                if self.0.lock().get(table.sql).is_none_or(HashMap::is_empty) {
                    continue;
                }
                let changed = match after {
                    Some(after) => changed_routes(db, table, chain_id, CommitRange { after, up_to }).await?,
                    None => None,
                };
                self.wake(table, changed, chain_id, CommitRange { after: after.unwrap_or_default(), up_to });
            }
            dispatched.insert(chain_id, up_to);
        }
        Ok(())
    }

    /// Wakes the table's subscriptions that have one of `wake_keys`, or all of them if that is `None`.
    fn wake(&self, table: &Table, wake_keys: Option<Vec<WakeKey>>, chain: ChainId, range: CommitRange) {
        let tables = self.0.lock();
        let Some(subscribers) = tables.get(table.sql) else { return };
        let concerned: Vec<_> = match wake_keys {
            Some(wake_keys) => wake_keys.iter().filter_map(|wake_key| subscribers.get(wake_key)).collect(),
            None => subscribers.values().collect(),
        };
        for mailbox in concerned.into_iter().flat_map(HashMap::values) {
            mailbox.ranges.lock().entry(chain).or_insert(range).up_to = range.up_to;
            mailbox.has_ranges.notify_one();
        }
    }
}

/// The wake keys of the rows that changed in `range`. `None` if there are too many to list.
async fn changed_routes(
    db: &Db,
    table: &'static Table,
    chain: ChainId,
    range: CommitRange,
) -> Result<Option<Vec<WakeKey>>, DbError> {
    let columns = Vec::from_iter(ROUTING_FIELDS.iter().filter_map(|field| Some(table.column(field)?.sql.as_str())));
    let values = Vec::from_iter(columns.iter().map(|column| format!("t.{column}"))).join(", ");
    let changed = |rows: String, source: &str| {
        format!(
            "(select json_build_array({values})::text from {rows} and {source}.chain_id = $1
              and ({source}.updated_at_block, {source}.revision) > ($2, $3) and {source}.revision <= $4
              order by {source}.updated_at_block, {source}.revision limit {MOST_CHANGES})"
        )
    };
    let live = changed(format!("{} t where true", table.sql), "t");
    let query =
        Vec::from_iter([live].into_iter().chain(withdrawn(table).map(|rows| changed(rows, "d")))).join(" union all ");
    let rows: Vec<Vec<Option<String>>> =
        db.json(&query, &[&chain, &range.after.stamp, &range.after.revision, &range.up_to.revision]).await?;
    if rows.len() >= MOST_CHANGES {
        return Ok(None);
    }
    let every_row = (!rows.is_empty()).then_some(None);
    let wake_keys = rows
        .into_iter()
        .flat_map(|row| columns.iter().zip(row))
        .filter_map(|(column, value)| Some(Some((*column, value?))));
    Ok(Some(Vec::from_iter(wake_keys.chain(every_row).collect::<std::collections::HashSet<_>>())))
}

impl Registration {
    /// Takes the ranges that have arrived since the last call.
    pub fn take_ranges(&self) -> BTreeMap<ChainId, CommitRange> {
        std::mem::take(&mut self.mailbox.ranges.lock())
    }

    pub async fn woken(&self) {
        self.mailbox.has_ranges.notified().await;
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut tables = self.dispatcher.0.lock();
        let Some(subscribers) = tables.get_mut(self.table) else { return };
        for wake_key in &self.wake_keys {
            subscribers.get_mut(wake_key).map(|mailboxes| mailboxes.remove(&Arc::as_ptr(&self.mailbox).addr()));
            if subscribers.get(wake_key).is_some_and(HashMap::is_empty) {
                subscribers.remove(wake_key);
            }
        }
    }
}
