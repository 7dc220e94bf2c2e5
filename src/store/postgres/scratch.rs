//! Removes a temporary schema.

use crate::store::{Database, DbError, Role, Sql};

/// Drops the schema, and what its owners and orders put into `cow_cache`, which other schemas share.
pub async fn remove(database: &Database) -> Result<(), DbError> {
    let db = database.pool(Role::Maintenance, 1);
    if db.execute("select from pg_namespace where nspname = $1", &[&database.schema]).await? == 0 {
        return Ok(());
    }
    let script = format!(
        "begin;
         delete from cow_cache.order_uid_cache where (chain_id, order_uid) in
             (select chain_id, order_uid from part_order union select chain_id, order_uid from flash_loan_order);
         delete from cow_cache.composable_order
             where (chain_id, owner) in (select chain_id, owner from conditional_order_generator);
         delete from cow_cache.owner_drain
             where (chain_id, owner) in (select chain_id, owner from conditional_order_generator);
         drop schema \"{}\" cascade",
        database.schema
    );
    db.begin(&script).await?.commit().await
}
