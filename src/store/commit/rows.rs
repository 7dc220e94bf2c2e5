//! Reads and writes of many rows of one table, each a single statement that takes arrays.

use super::Postgres;
use crate::{
    domain::{chain::blocks::BlockSet, ids::ChainId},
    store::{
        DbError, Sql,
        binary::{Encode, FromColumns, ToColumns, params, select},
        db::Tx,
    },
};

/// Runs the query `rows` once for each `key`, whose columns are the array parameters from `$2` on.
///
/// `offset 0` keeps the planner from turning the index lookups into a join, whose plan would depend on statistics that
/// are out of date during a backfill.
pub fn for_each_key(key: &[(&str, &str)], rows: &str) -> String {
    let arrays = key.iter().zip(2..).map(|((_, kind), place)| format!("${place}::{kind}[]"));
    let (arrays, names) =
        (Vec::from_iter(arrays).join(", "), Vec::from_iter(key.iter().map(|(name, _)| *name)).join(", "));
    format!("select found.* from unnest({arrays}) as key({names}), lateral ({rows} offset 0) found")
}

/// Selects the rows whose `column` has one of the values in the second parameter.
pub fn by_key(table: &str, column: &str) -> String {
    for_each_key(&[("value", "text")], &format!("select * from {table} where chain_id = $1 and {column} = key.value"))
}

/// Selects the rows of the block ranges in the second parameter, up to the limit in the third.
pub fn in_blocks(table: &str) -> String {
    format!(
        "select found.* from unnest($2::block_span[]) span, lateral (
             select * from {table} where chain_id = $1 and block_number between span.first and span.last offset 0) found
         limit $3"
    )
}

/// Caps a limit. The ledger asks for all rows with `usize::MAX`, which a `bigint` cannot hold.
pub fn sql_limit(limit: usize) -> usize {
    limit.min(i64::MAX as usize)
}

impl<'a> Postgres<'a> {
    pub(super) fn table(&self, name: &'a str, key: &'a [&'a str]) -> Table<'a> {
        Table { sql: self.tx, chain: self.chain, name, key }
    }

    /// `query` is made by [`by_key`].
    pub(super) async fn select_by_key<R: FromColumns>(
        &self,
        query: &str,
        keys: &[impl Encode],
    ) -> Result<Vec<R>, DbError> {
        select(self.tx, query, params![self.chain, keys]).await
    }

    /// `query` is made by [`in_blocks`].
    pub(super) async fn select_in_blocks<R: FromColumns>(
        &self,
        query: &str,
        blocks: &BlockSet,
        limit: usize,
    ) -> Result<Vec<R>, DbError> {
        select(self.tx, query, params![self.chain, Vec::from_iter(blocks.ranges()), sql_limit(limit)]).await
    }
}

pub trait Row: ToColumns + Encode {}

impl<T: ToColumns + Encode> Row for T {}

pub struct Table<'a> {
    sql: &'a Tx,
    chain: ChainId,
    name: &'a str,
    /// The columns that follow `chain_id` in its primary key.
    key: &'a [&'a str],
}

impl Table<'_> {
    /// Inserts, updates and deletes rows. Each edit is a record as it was and as it is to be.
    pub async fn save<'r, R: Row + PartialEq + 'r>(
        &self,
        edits: impl IntoIterator<Item = (Option<&'r R>, Option<&'r R>)>,
    ) -> Result<(), DbError> {
        let (mut new, mut changed, mut gone) = (Vec::new(), Vec::new(), Vec::new());
        for edit in edits {
            match edit {
                (None, after) => new.extend(after),
                (before, None) => gone.extend(before),
                (before, after) => changed.extend(after.filter(|_| before != after)),
            }
        }
        self.delete(&gone).await?;
        self.update(&changed).await?;
        self.insert(&new, "").await
    }

    pub async fn insert<R: Row>(&self, rows: &[&R], on_conflict: &str) -> Result<(), DbError> {
        self.run(rows, || {
            let (name, columns) = (self.name, R::columns().join(", "));
            format!(
                "insert into {name} (chain_id, {columns}) select $1, {columns} from unnest($2::{name}[]) {on_conflict}"
            )
        })
        .await
    }

    pub async fn update<R: Row>(&self, rows: &[&R]) -> Result<(), DbError> {
        self.run(rows, || {
            let changing = R::columns().into_iter().filter(|column| !self.key.contains(column));
            let set = Vec::from_iter(changing.map(|column| format!("{column} = new.{column}"))).join(", ");
            format!("update {0} t set {set} from unnest($2::{0}[]) new where t.ctid = {1}", self.name, self.place())
        })
        .await
    }

    pub async fn delete<R: Row>(&self, rows: &[&R]) -> Result<(), DbError> {
        self.run(rows, || {
            format!(
                "delete from {0} where ctid = any(array(select {1} from unnest($2::{0}[]) new))",
                self.name,
                self.place()
            )
        })
        .await
    }

    /// A subquery for the `ctid` of the row with `new`'s key. It is one lookup in the primary key whatever the
    /// statistics say, and the chain's lock keeps the row from moving.
    fn place(&self) -> String {
        let same: String = self.key.iter().map(|column| format!(" and {column} = new.{column}")).collect();
        format!("(select ctid from {} where chain_id = $1{same})", self.name)
    }

    async fn run<R: Row>(&self, rows: &[&R], statement: impl FnOnce() -> String) -> Result<(), DbError> {
        if !rows.is_empty() {
            self.sql.execute(&statement(), params![self.chain, rows]).await?;
        }
        Ok(())
    }
}
