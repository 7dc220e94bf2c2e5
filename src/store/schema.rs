//! Creates our tables, or makes sure that those we find are ours and of a version that we know.

use tokio_postgres::error::SqlState;

use super::{Database, DbError, Role, Sql, cache};
use crate::domain::order_types::OrderType;

const SCHEMA: &str = include_str!("../../schema.sql");
/// The step at index `i` brings format `i + 1` to the next.
const STEPS: [&str; 1] = [include_str!("../../migrations/2_chain_faults.sql")];
const VERSION: u32 = STEPS.len() as u32 + 1;
/// Multiranges came with Postgres 14.
const OLDEST_POSTGRES: u32 = 140_000;

#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error("cannot use the database: {}. Check DATABASE_URL, and that Postgres is running", .0.clone().cause())]
    Database(#[from] DbError),
    #[error(
        "the schema `{0}` is at version {1}, and this cow-indexer knows version {VERSION}: upgrade it, or set DATABASE_SCHEMA to another schema"
    )]
    Newer(String, u32),
    #[error(
        "the schema `{0}` holds something that is not cow-indexer's ({1}), so it was left as it is: set DATABASE_SCHEMA to a new name. The cow_cache schema is taken over either way"
    )]
    Foreign(String, String),
    #[error("the schema `{0}` has no tables yet: run cow-indexer on it first, or check DATABASE_SCHEMA")]
    Missing(String),
    #[error("the schema `{0}` is at version {1}: run this cow-indexer's main job on it once, which migrates it")]
    Older(String, u32),
    #[error("cow-indexer needs Postgres 14 or later: point DATABASE_URL at a newer server")]
    OldPostgres,
}

/// Writes nothing, so it works on a replica.
pub async fn check(database: &Database) -> Result<(), SchemaError> {
    check_version(&database.pool(Role::Api, 1), &database.schema).await
}

async fn check_version(sql: &impl Sql, schema: &str) -> Result<(), SchemaError> {
    let server: Vec<u32> = sql.column("select current_setting('server_version_num')::integer", &[]).await?;
    if server.iter().any(|version| *version < OLDEST_POSTGRES) {
        return Err(SchemaError::OldPostgres);
    }
    let marker = "select from pg_tables where schemaname = $1 and tablename = 'cow_indexer_schema'";
    if sql.execute(marker, &[&schema]).await? == 0 {
        return Err(SchemaError::Missing(schema.into()));
    }
    match sql.column::<u32>("select version from cow_indexer_schema", &[]).await?[..] {
        [VERSION] => Ok(()),
        [newer] if newer > VERSION => Err(SchemaError::Newer(schema.into(), newer)),
        [older @ (1..)] => Err(SchemaError::Older(schema.into(), older)),
        _ => Err(SchemaError::Foreign(schema.into(), "cow_indexer_schema names no version that ever existed".into())),
    }
}

/// All or nothing: a refusal leaves the database untouched.
pub async fn prepare(database: &Database) -> Result<(), SchemaError> {
    let schema = &database.schema;
    // Processes that start together take turns.
    let tx = database
        .pool(Role::Maintenance, 1)
        .begin("begin; select pg_advisory_xact_lock(hashtext('cow-indexer schema'))")
        .await?;
    match check_version(&tx, schema).await {
        Err(SchemaError::Missing(_)) => {
            // `if not exists` would still need the right to create schemas.
            if tx.execute("select from pg_namespace where nspname = $1", &[schema]).await? == 0 {
                tx.script(&format!("create schema \"{schema}\"")).await?;
            }
            tx.script(SCHEMA).await.map_err(|error| match error {
                DbError::Refused { code: SqlState::DUPLICATE_TABLE | SqlState::DUPLICATE_OBJECT, message } => {
                    SchemaError::Foreign(schema.clone(), message)
                }
                other => other.into(),
            })?;
        }
        Err(SchemaError::Older(_, version)) => {
            for step in &STEPS[version as usize - 1..] {
                tx.script(step).await?;
            }
            tx.execute("update cow_indexer_schema set version = $1", &[&VERSION]).await?;
        }
        checked => checked?,
    }
    let labels: Vec<String> =
        tx.column("select enumlabel from pg_enum where enumtypid = 'order_type'::regtype", &[]).await?;
    for OrderType(new) in OrderType::all().iter().filter(|known| !labels.iter().any(|label| label == known.0.name)) {
        tx.script(&format!("alter type order_type add value '{}'", new.name)).await?;
    }
    cache::prepare(&tx).await?;
    Ok(tx.commit().await?)
}
