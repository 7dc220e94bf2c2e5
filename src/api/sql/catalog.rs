//! The published tables, as the database really has them.

use std::collections::HashMap;

use serde::Deserialize;

use crate::{
    api::schema::{Kind, Table, sql_tables},
    store::{Db, DbError, Sql},
};

/// GraphQL does not show this column, but the first release published it in SQL.
const REVISION: &str = "revision";

/// For each of the named tables and views, its columns and the number of tables that it is made of. `ev_action` is a
/// view's stored query. Reading it takes no lock and no right on the tables, which `explain` would.
const DESCRIBE: &str = r"
    with recursive source(published, relation) as (
        select oid, oid from pg_class where relnamespace = quote_ident(current_schema())::regnamespace
                                        and relname::text = any($1)
        union all
        select published, found[1]::oid
        from source join pg_rewrite on ev_class = relation and rulename = '_RETURN',
             regexp_matches(ev_action::text, ':rtekind 0 :relid (\d+)', 'g') as found
        where found[1]::oid <> relation
    )
    select (select relname from pg_class where oid = published) as name,
           count(*) filter (where relkind <> 'v') as tables,
           array(select attname from pg_attribute where attrelid = published and attnum > 0 and not attisdropped
                 order by attnum) as columns
    from source join pg_class on oid = relation group by published";

pub struct Catalog(HashMap<String, PublishedTable>);

pub struct PublishedTable {
    /// In the order in which `*` gives them.
    pub columns: Vec<(String, Kind)>,
    pub key: Vec<&'static str>,
    /// The columns whose size is up to whoever created the order.
    pub long_columns: Vec<&'static str>,
    /// Whether the database's table also has columns that only the indexer may read.
    pub has_private_columns: bool,
    /// 1 for a table. For a view, the tables that it reads once it is written out.
    pub tables: u64,
}

#[derive(Deserialize)]
struct Stored {
    name: String,
    tables: u64,
    columns: Vec<String>,
}

impl Catalog {
    pub async fn load(db: &Db) -> Result<Self, DbError> {
        let names = Vec::from_iter(sql_tables().map(|table| table.sql));
        let stored: Vec<Stored> = db.rows(DESCRIBE, &[&names]).await?;
        let published = |stored: Stored| {
            let described = sql_tables().find(|table| table.sql == stored.name)?;
            Some((stored.name.clone(), PublishedTable::new(described, stored)))
        };
        Ok(Self(stored.into_iter().filter_map(published).collect()))
    }

    pub fn table(&self, name: &str) -> Option<&PublishedTable> {
        self.0.get(name)
    }
}

impl PublishedTable {
    fn new(described: &'static Table, stored: Stored) -> Self {
        let published = |name: &String| {
            let kind = described.columns.iter().find(|column| column.sql == *name).map(|column| column.kind);
            Some((name.clone(), kind.or((name == REVISION).then_some(Kind::BigInt))?))
        };
        let columns = Vec::from_iter(stored.columns.iter().filter_map(published));
        let long_columns = described.columns.iter().filter(|column| column.can_be_large());
        Self {
            long_columns: long_columns.map(|column| column.sql.as_str()).collect(),
            has_private_columns: columns.len() < stored.columns.len(),
            columns,
            key: described.key_columns().map(|column| column.sql.as_str()).collect(),
            tables: stored.tables,
        }
    }
}
