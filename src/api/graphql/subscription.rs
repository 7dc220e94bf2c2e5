//! A subscription is a cursor for each chain. Notifications only say when to move it.

use std::collections::{BTreeMap, VecDeque};

use async_graphql::{Request, Response, Value};
use serde::Deserialize;
use serde_json::Value as Json;
use tokio::sync::watch;

use super::{
    error::Failure,
    parse::{Document, Operation, integer, parameter},
    render::{Renderer, too_large},
    sql::{Fields, Planner, Rows, Shape, Slots, Statement, bounded, type_name},
};
use crate::{
    api::limits,
    domain::ids::{BlockNumber, ChainId},
    store::{Db, DbError, Param, Sql, tables::TABLES},
};

const CHANGES_AT_ONCE: u64 = 50;
const CHANGE_BYTES: usize = limits::ANSWER_BYTES / CHANGES_AT_ONCE as usize;
/// The parameters before the filter's: the chain, the three parts of the cursor, and the last revision to read.
const CURSOR_PARAMS: usize = 5;

/// Changes come in the order of these.
#[derive(Clone, Deserialize)]
struct Cursor {
    stamp: BlockNumber,
    revision: u64,
    #[serde(default)]
    key: String,
}

#[derive(Deserialize)]
struct Newest {
    chain_id: ChainId,
    /// The change log no longer has the withdrawals up to this stamp.
    forgotten_stamp: Option<BlockNumber>,
    #[serde(flatten)]
    commit: Cursor,
}

impl Newest {
    async fn of_each_chain(db: &Db) -> Result<Vec<Self>, DbError> {
        db.rows("select chain_id, forgotten_stamp, stamp, revision from chain_state", &[]).await
    }

    /// From 0, a reader holds no rows that it could have missed the withdrawal of.
    fn can_resume_from(&self, since: BlockNumber) -> Result<(), Failure> {
        match self.forgotten_stamp.filter(|forgotten| since > BlockNumber(0) && since <= *forgotten) {
            None => Ok(()),
            Some(forgotten) => Err(Failure::bad_request(format!(
                "the change log of chain {} no longer reaches back to {since}, only to just after {forgotten}: \
                 drop the rows that you hold, and subscribe with a \"since\" of 0",
                self.chain_id
            ))),
        }
    }

    fn just_after(&self) -> Cursor {
        Cursor { revision: self.commit.revision + 1, ..self.commit.clone() }
    }
}

pub struct Subscription {
    db: Db,
    commits: watch::Receiver<()>,
    sql: String,
    statement: Statement,
    root: Fields,
    since: BlockNumber,
    cursors: BTreeMap<ChainId, Cursor>,
    fetched: VecDeque<Option<String>>,
}

impl Subscription {
    pub async fn open(
        db: Db,
        mut commits: watch::Receiver<()>,
        request: &Request,
        document: &Document,
    ) -> Result<Self, Failure> {
        let mut planner =
            Planner { operation: Operation::new(document, &request.variables)?, statement: Statement::default() };
        let root = planner.operation.root()?;
        let one_table = if let [field] = &root[..] {
            TABLES
                .iter()
                .find(|table| table.plural == field.name)
                .and_then(|table| Some((table, table.withdrawal?, field)))
        } else {
            None
        };
        let (table, withdrawal, field) =
            one_table.ok_or_else(|| Failure::invalid("a subscription selects exactly one field"))?;
        for _ in 0..CURSOR_PARAMS {
            planner.statement.bind(Json::Null)?;
        }

        // Live rows and withdrawn ones go by the same aliases, so one list of slots serves both.
        let (mut slots, mut fields) = (Slots::default(), Fields::new());
        for part in planner.operation.inside(field)? {
            let shape = match part.name {
                "item" => Shape::Inline(planner.fields(
                    &part,
                    Rows { table, alias: "t", count: CHANGES_AT_ONCE },
                    &mut slots,
                )?),
                "deleted" => Shape::Slot(slots.add("c.deleted".into())),
                "updatedAtBlock" => Shape::Slot(slots.add("c.stamp::text".into())),
                _ => Shape::Constant(type_name(&format!("{}Change", table.name))),
            };
            fields.push((part.key.into(), shape));
        }
        let mut filter = planner.operation.argument(field, "where")?.unwrap_or_default();
        // A filter on the stamp says where to start. A withdrawn row still has its old stamp, so it must not be applied.
        let from_filter =
            if let Value::Object(keys) = &mut filter { keys.shift_remove("updatedAtBlock_gte") } else { None };
        let since = planner.operation.argument(field, "since")?.or(from_filter).filter(|since| *since != Value::Null);
        let since =
            since.zip(table.column("updatedAtBlock")).map(|(since, column)| parameter(column, &since)).transpose()?;
        let since = since.map(|since| {
            since
                .to_string()
                .trim_matches('"')
                .parse()
                .map_err(|_| Failure::invalid("\"since\" must be a block number"))
        });
        let since: Option<BlockNumber> = since.transpose()?;
        let only_chain = if let Value::Object(keys) = &filter { keys.get("chainId").and_then(integer) } else { None };
        let conditions: String = planner
            .statement
            .filter(table, "t", &filter)?
            .iter()
            .map(|condition| format!(" and {condition}"))
            .collect();

        let (name, key_columns) = (table.sql, Vec::from_iter(table.key_columns().skip(1).map(|column| &column.sql)));
        let key = Vec::from_iter(key_columns.iter().map(|column| format!("t.{column}::text"))).join(" || ':' || ");
        let key = format!("({key}) collate \"C\"");
        let same_key: String = key_columns.iter().map(|column| format!(" and {column} = t.{column}")).collect();
        let next = |source: &str| {
            format!(
                "{source}.chain_id = $1 and ({source}.updated_at_block, {source}.revision) >= ($2, $3) and {source}.revision <= $5
                 and ({source}.updated_at_block, {source}.revision, {key}) > ($2, $3, $4) {conditions}
                 order by 1, 2, 3 limit {CHANGES_AT_ONCE}"
            )
        };
        let sql = format!(
            "select c.stamp, c.revision, c.key, {} as change from (
                 (select t.updated_at_block as stamp, t.revision, {key} as key, false as deleted, t as content from {name} t where {})
                 union all
                 (select d.updated_at_block, d.revision, {key}, true, t from change_log d, json_populate_record(null::{name}, d.withdrawn) t
                  where d.withdrawn is not null and d.kind = '{withdrawal}'
                    and not exists (select from {name} where chain_id = $1{same_key}) and {})
                 order by 1, 2, 3 limit {CHANGES_AT_ONCE}
             ) c, lateral (select (c.content).*) t",
            bounded(&slots.sql(), CHANGE_BYTES),
            next("t"),
            next("d"),
        );

        commits.mark_changed();
        let mut start = Newest::of_each_chain(&db).await?;
        if let Some(since) = since {
            let mut followed =
                start.drain(..).filter(|newest| only_chain.is_none_or(|id| id == i64::from(newest.chain_id.0)));
            followed.try_for_each(|newest| newest.can_resume_from(since))?;
        }
        Ok(Self {
            cursors: start.iter().map(|newest| (newest.chain_id, newest.just_after())).collect(),
            root: vec![(field.key.into(), Shape::Inline(fields))],
            statement: planner.statement,
            since: since.unwrap_or_default(),
            fetched: VecDeque::new(),
            db,
            commits,
            sql,
        })
    }

    /// Waits for the next change. It outlasts a database that is away.
    pub async fn next(&mut self) -> Result<Response, Failure> {
        loop {
            if let Some(change) = self.fetched.pop_front() {
                let mut renderer = Renderer::default();
                renderer.row(&self.root, &change.ok_or_else(too_large)?)?;
                let mut response = Response::new(serde_json::from_str::<Value>(&renderer.json)?);
                response.errors = renderer.errors;
                return Ok(response);
            }
            self.commits.changed().await.map_err(|_| Failure::bad_request("the server is shutting down"))?;
            match self.fetch().await {
                Ok(false) => {}
                Ok(true) => self.commits.mark_changed(),
                Err(DbError::Unavailable(_)) => {
                    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                    self.commits.mark_changed();
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// True if a chain has more.
    async fn fetch(&mut self) -> Result<bool, DbError> {
        #[derive(Deserialize)]
        struct Row {
            #[serde(flatten)]
            cursor: Cursor,
            change: Option<String>,
        }
        let mut more = false;
        for newest in Newest::of_each_chain(&self.db).await? {
            let cursor = self.cursors.entry(newest.chain_id).or_insert(Cursor {
                stamp: self.since,
                revision: 0,
                key: String::new(),
            });
            if cursor.revision > newest.commit.revision {
                continue;
            }
            let position: [&dyn Param; CURSOR_PARAMS] =
                [&newest.chain_id, &cursor.stamp, &cursor.revision, &cursor.key, &newest.commit.revision];
            let params = [&position, &self.statement.params()[CURSOR_PARAMS..]].concat();
            let rows: Vec<Row> = self.db.rows(&self.sql, &params).await?;
            let last_of_full =
                rows.last().filter(|_| rows.len() as u64 == CHANGES_AT_ONCE).map(|row| row.cursor.clone());
            more |= last_of_full.is_some();
            *cursor =
                last_of_full.unwrap_or(Cursor { stamp: cursor.stamp.max(newest.commit.stamp), ..newest.just_after() });
            self.fetched.extend(rows.into_iter().map(|row| row.change));
        }
        Ok(more)
    }
}
