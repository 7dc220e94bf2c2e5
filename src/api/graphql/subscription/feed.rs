//! The statement that reads a subscription's changes: rows by their revision, and withdrawals from the change log.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use alloy::primitives::{B256, keccak256};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::OnceCell;

use super::{
    matching::MOST_REMEMBERED,
    plan::{CHANGES_AT_ONCE, ChangePart, Plan},
};
use crate::{
    api::{
        Api,
        graphql::{
            dispatch::{Commit, withdrawn},
            error::Failure,
            plan::Condition,
            sql::{Fields, Shape, Slots, Statement, bounded, type_name},
        },
        limits,
        load::{MemoryPermit, Weight},
        schema::{Column, Kind, Table},
    },
    domain::ids::{BlockNumber, ChainId},
    store::{Param, Sql},
};

const CHANGE_BYTES: usize = limits::ANSWER_BYTES / CHANGES_AT_ONCE as usize;
/// A read from more commits back than this may be slow, so it must not use the connections of live subscribers.
const LIVE_REVISIONS: u64 = 20;
/// The parameters that `read` supplies: the limit on bytes, the chain, the cursor's three fields, the last revision and
/// the limit on changes.
const GIVEN_PARAMS: usize = 7;

/// A position among a chain's changes, which are sorted by these fields.
#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Cursor {
    stamp: BlockNumber,
    pub revision: u64,
    pub key: String,
}

impl Cursor {
    pub fn at(stamp: BlockNumber) -> Self {
        Self { stamp, ..Self::default() }
    }

    pub fn after(commit: Commit) -> Self {
        Self { revision: commit.revision + 1, ..Self::at(commit.stamp) }
    }
}

#[derive(Deserialize)]
pub struct Change {
    #[serde(flatten)]
    pub cursor: Cursor,
    pub deleted: bool,
    /// Whether the row meets the watched conditions. A deleted row is judged as it last was.
    pub meets_filter: bool,
    /// The selected values. `None` if they are too large.
    pub json: Option<String>,
}

pub struct Page {
    pub changes: Vec<Change>,
    /// If the page is full, the cursor of its last change, since more may follow.
    pub last_of_full: Option<Cursor>,
    _permit: MemoryPermit,
}

type FetchKey = (B256, ChainId, Cursor, Commit);
type Fetch = OnceCell<Result<Arc<Page>, Failure>>;

/// The pages that are being fetched, so that identical subscriptions share one statement.
#[derive(Default)]
pub struct Fetches(Mutex<HashMap<FetchKey, Weak<Fetch>>>);

pub struct Feed {
    sql: String,
    statement: Statement,
    /// A hash of the statement and its values, which identifies identical subscriptions.
    digest: B256,
}

impl Feed {
    /// Builds the statement. Also returns the shape by which to render a change.
    pub fn new(Plan { key: root_key, table, parts, conditions, watched, .. }: Plan) -> (Self, Fields) {
        // Live and deleted rows use the same aliases, so one list of slots serves both.
        let (mut statement, mut slots) = (Statement::new(GIVEN_PARAMS, true), Slots::default());
        let shape = |(key, part)| match part {
            ChangePart::Item(fields) => (key, Shape::Inline(statement.select_all(fields, "t", &mut slots))),
            ChangePart::Deleted => (key, Shape::Slot(slots.add("c.deleted".into()))),
            ChangePart::Matches => (key, Shape::Slot(slots.add("c.meets_filter and not c.deleted".into()))),
            ChangePart::Stamp => (key, Shape::Slot(slots.add("c.stamp::text".into()))),
            ChangePart::TypeName => (key, Shape::Constant(type_name(&format!("{}Change", table.name)))),
        };
        let fields = parts.into_iter().map(shape).collect();
        let (conditions, watched) = (and_each(&mut statement, conditions), and_each(&mut statement, watched));

        let (name, key) = (table.sql, key_text(table));
        let next = |source: &str, deleted: bool, rows: String| {
            format!(
                "(select {source}.updated_at_block as stamp, {source}.revision, {key} as key, {deleted} as deleted,
                         (true {watched}) is true as meets_filter, t as content
                  from {rows} and {source}.chain_id = $2 and ({source}.updated_at_block, {source}.revision) >= ($3, $4)
                  and {source}.revision <= $6 and ({source}.updated_at_block, {source}.revision, {key}) > ($3, $4, $5) {conditions}
                  order by 1, 2, 3 limit $7)"
            )
        };
        let same_key =
            String::from_iter(table.key_columns().skip(1).map(|column| format!(" and {0} = t.{0}", column.sql)));
        let gone = withdrawn(table)
            .map(|rows| format!("{rows} and not exists (select from {name} where chain_id = $2{same_key})"));
        let gone = gone.map(|rows| format!("union all {} order by 1, 2, 3 limit $7", next("d", true, rows)));
        let sql = format!(
            "select c.stamp, c.revision, c.key, c.deleted, c.meets_filter, {} as json
             from ({} {}) c, lateral (select (c.content).*) t",
            bounded(&statement.row_value(&slots), CHANGE_BYTES),
            next("t", false, format!("{name} t where true")),
            gone.unwrap_or_default(),
        );
        let digest = keccak256(format!("{sql}{:?}", statement.values()));
        (Self { sql, statement, digest }, vec![(root_key, Shape::Inline(fields))])
    }

    pub async fn fetch(&self, api: &Api, chain: ChainId, from: &Cursor, up_to: Commit) -> Result<Arc<Page>, Failure> {
        let fetch = {
            let mut fetches = api.state.fetches.0.lock();
            if fetches.len() == fetches.capacity() {
                fetches.retain(|_, fetch| fetch.strong_count() > 0);
            }
            let known = fetches.entry((self.digest, chain, from.clone(), up_to)).or_default();
            let fetch = known.upgrade().unwrap_or_default();
            *known = Arc::downgrade(&fetch);
            fetch
        };
        let read = async || match self.read(api, chain, from, up_to, CHANGES_AT_ONCE).await {
            Err(Failure::TooLarge) => self.read(api, chain, from, up_to, 1).await,
            page => page,
        };
        fetch.get_or_init(read).await.clone()
    }

    async fn read(
        &self,
        api: &Api,
        chain: ChainId,
        from: &Cursor,
        up_to: Commit,
        limit: u64,
    ) -> Result<Arc<Page>, Failure> {
        let mut permit = api.state.budget.reserve_spare(1)?;
        let given: [&dyn Param; GIVEN_PARAMS] =
            [&limits::LIGHT_ANSWER_BYTES, &chain, &from.stamp, &from.revision, &from.key, &up_to.revision, &limit];
        let params = self.statement.params(&given);
        let rows: Vec<Change> = if up_to.revision.saturating_sub(from.revision) <= LIVE_REVISIONS {
            api.feed_db.rows(&self.sql, &params).await?
        } else {
            api.state.query_slots.run(Weight::Unknown, || api.db.rows(&self.sql, &params)).await??
        };
        permit.resize(rows.iter().filter_map(|row| row.json.as_ref()).map(String::len).sum())?;
        let last_of_full = rows.last().filter(|_| rows.len() as u64 == limit).map(|row| row.cursor.clone());
        Ok(Arc::new(Page { changes: rows, last_of_full, _permit: permit }))
    }
}

/// The keys of the rows that the client may hold: those that meet the filter now, and those that changed after
/// `cursors` and so may have met it then. It fetches one more than a subscription remembers, to show that there are too
/// many.
pub async fn keys_that_may_be_held(
    api: &Api,
    plan: &Plan,
    cursors: &BTreeMap<ChainId, Cursor>,
) -> Result<Vec<(ChainId, String)>, Failure> {
    let mut statement = Statement::new(0, false);
    let (fixed, watched) =
        (and_each(&mut statement, plan.conditions.clone()), and_each(&mut statement, plan.watched.clone()));
    let (key, table, limit) = (key_text(plan.table), plan.table.sql, MOST_REMEMBERED + 1);
    let changed = cursors.iter().map(|(chain, Cursor { stamp, revision, .. })| {
        format!(" and t.chain_id = {chain} and (t.updated_at_block, t.revision) >= ({stamp}, {revision})")
    });
    let select = |condition| {
        format!(
            "(select json_build_array(t.chain_id, {key})::text from {table} t where true {fixed} {condition} limit {limit})"
        )
    };
    let sql = Vec::from_iter(changed.chain([watched]).map(select)).join(" union ");
    let params = statement.params(&[]);
    Ok(api.state.query_slots.run(Weight::Unknown, || api.db.json(&sql, &params)).await??)
}

/// The conditions on the row `t`, each after an `and`.
fn and_each(statement: &mut Statement, conditions: Vec<Condition<'_>>) -> String {
    statement.conditions("t", conditions).iter().map(|condition| format!(" and {condition}")).collect()
}

/// The primary key of the row `t` within its chain, as one text that sorts as the key does.
fn key_text(table: &Table) -> String {
    let sortable = |column: &Column| match column.kind {
        Kind::Int | Kind::BigInt => format!("lpad(t.{}::text, 78, '0')", column.sql),
        _ => format!("t.{}::text", column.sql),
    };
    format!("({}) collate \"C\"", Vec::from_iter(table.key_columns().skip(1).map(sortable)).join(" || ':' || "))
}
