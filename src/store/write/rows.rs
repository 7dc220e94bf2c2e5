//! Bulk writes to one table, each a statement that takes an array of the table's rows.

use super::super::{
    DbError, Sql,
    binary::{Encode, ToColumns, params},
};
use crate::domain::ids::ChainId;

pub trait Row: ToColumns + Encode {}

impl<T: ToColumns + Encode> Row for T {}

pub struct Table<'a, S> {
    pub sql: &'a S,
    pub chain: ChainId,
    pub name: &'a str,
    /// The columns that follow `chain_id` in its primary key.
    pub key: &'a [&'a str],
}

impl<S: Sql> Table<'_, S> {
    /// Takes each record as it was and as it is to be.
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

    /// Where the row with `new`'s key lies. As a subquery it is one probe of the primary key, whatever the statistics
    /// say, and the chain's lock keeps the row in its place.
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
