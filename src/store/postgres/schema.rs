//! Creates our tables, or checks that the existing ones are ours and migrates them to the current version.
//!
//! We don't use refinery. It needs a history table, where our databases have only a version number, and it would replay
//! every migration on a new database, which we create from `schema/`.

use std::{collections::BTreeMap, sync::LazyLock};

use include_dir::{Dir, File, include_dir};
use tokio_postgres::error::SqlState;

use super::inspect::{Unfit, inspect};
use crate::{
    domain::generator::order_types::OrderType,
    store::{
        Database, Db, DbError, Role, Sql,
        binary::{params, select_column},
        db::Tx,
    },
};

const SCHEMA: &str = concat!(
    include_str!("../../../schema/types.sql"),
    include_str!("../../../schema/public.sql"),
    include_str!("../../../schema/ledger.sql"),
    include_str!("../../../schema/follower.sql"),
    include_str!("../../../schema/events.sql"),
    include_str!("../../../schema/postings.sql"),
    include_str!("../../../schema/size_limits.sql"),
    include_str!("../../../schema/views.sql"),
    include_str!("../../../schema/analysis.sql"),
);
const CACHE_SCHEMA: &str = include_str!("../cache.sql");
/// The migrations by the version that each makes, which begins its name, as in `2_chain_faults.sql`.
static MIGRATIONS: LazyLock<BTreeMap<u32, &str>> = LazyLock::new(|| {
    static FOLDER: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/migrations");
    let numbered = |file: &'static File<'_>| {
        let (version, _) = file.path().to_str()?.strip_suffix(".sql")?.split_once('_')?;
        Some((version.parse().ok()?, file.contents_utf8()?))
    };
    FOLDER.files().filter_map(numbered).collect()
});
/// Begins a transaction that may change the schema. The lock makes processes that start together take turns.
pub const LOCK_SCHEMA: &str = "begin; select pg_advisory_xact_lock(hashtext('cow-indexer schema'))";
/// The version table has no key. Without this, Postgres refuses to update it when it is part of a publication.
const MARKER_IDENTITY: &str = "alter table cow_indexer_schema replica identity full";
/// Lets `inherit_rights.sql` tell which tables and views a migration has added.
const NOTE_RELATIONS: &str = "select set_config('cow_indexer.relations_before', array_agg(relname)::text, true)
                              from pg_class where relnamespace = (select oid from pg_namespace where nspname = current_schema())";
/// Multiranges came with Postgres 14.
const OLDEST_POSTGRES: u32 = 140_000;
/// How often a migration is retried after a deadlock. It locks many tables, so it can collide with a running query.
const DEADLOCKS_TOLERATED: u32 = 10;
const CACHE_TABLES: &str =
    "select oid, relname, relowner from pg_class where relnamespace = to_regnamespace('cow_cache')
                            and relname in ('order_uid_cache', 'composable_order', 'owner_drain')";
/// The number of columns that the three cache tables have when they are up to date.
const CACHE_COLUMNS: u64 = 22 + 28 + 6;

#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error("cannot use the database: {}. Check DATABASE_URL, and that Postgres is running", .0.clone().cause())]
    Database(DbError),
    #[error(
        "the schema `{0}` is at version {1}, and this cow-indexer knows version {known}: upgrade it, or set DATABASE_SCHEMA to another schema", known = version()
    )]
    Newer(String, u32),
    #[error(
        "the schema `{0}` holds something that is not cow-indexer's ({1}), so it was left as it is: set DATABASE_SCHEMA to a new name. The cow_cache schema is taken over either way"
    )]
    Foreign(String, String),
    #[error("the schema `{0}` has no tables yet: run cow-indexer on it first, or check DATABASE_SCHEMA")]
    Missing(String),
    #[error("the schema `{0}` is at version {1}: upgrade the process that indexes it first, which migrates it")]
    Older(String, u32),
    #[error("the schema `{schema}` could not be brought to version {version}, and was left as it was: {cause}")]
    Migration { schema: String, version: u32, cause: String },
    #[error("the database role lacks a right on the schema `{schema}`. Have an administrator run: {statements}")]
    Forbidden { schema: String, statements: String },
    #[error("cow-indexer needs Postgres 14 or later: point DATABASE_URL at a newer server")]
    OldPostgres,
    #[error("{0}")]
    Unfit(Unfit),
}

impl From<DbError> for SchemaError {
    fn from(error: DbError) -> Self {
        Self::Database(error)
    }
}

/// The version of the schema that this program writes.
pub fn version() -> u32 {
    *MIGRATIONS.keys().last().expect("there are migrations")
}

/// Checks that the schema is at the current version. It writes nothing, so it works on a replica.
pub async fn check(database: &Database) -> Result<(), SchemaError> {
    check_version(&database.pool(Role::Api, 1), &database.schema).await
}

/// Opens the schema for a command that does not index. An older schema is migrated only if the role may do so and no
/// indexer is running on it.
pub async fn open(database: &Database) -> Result<(), SchemaError> {
    let checked = check(database).await;
    let may_migrate = "select from pg_class where oid = 'chain_state'::regclass and pg_has_role(relowner, 'usage')
                       and current_setting('transaction_read_only') = 'off'";
    let db = database.pool(Role::Maintenance, 1);
    match checked {
        Err(SchemaError::Older(..))
            if db.execute(may_migrate, &[]).await? > 0 && !has_leader(&db, &database.schema).await? =>
        {
            prepare(database).await
        }
        checked => checked,
    }
}

/// Whether a process holds the lease of one of the schema's chains, or of its webhooks.
pub async fn has_leader(sql: &impl Sql, schema: &str) -> Result<bool, DbError> {
    let leases = "select from pg_locks where locktype = 'advisory' and objsubid = 2 and classid = hashtext($1)::oid
                  and database = (select oid from pg_database where datname = current_database())";
    Ok(sql.execute(leases, params![schema]).await? > 0)
}

/// Whether the current schema or any earlier version of it has a table of this name.
pub fn has_had_table(name: &str) -> bool {
    let mentions = |script: &str| [' ', ';', ','].iter().any(|end| script.contains(&format!(" table {name}{end}")));
    name == "cow_indexer_schema" || mentions(SCHEMA) || MIGRATIONS.values().any(|step| mentions(step))
}

async fn check_version(sql: &impl Sql, schema: &str) -> Result<(), SchemaError> {
    let server: Vec<u32> = select_column(sql, "select current_setting('server_version_num')::integer", &[]).await?;
    if server.iter().any(|version| *version < OLDEST_POSTGRES) {
        return Err(SchemaError::OldPostgres);
    }
    let marker = "select from pg_tables where schemaname = $1 and tablename = 'cow_indexer_schema'";
    if sql.execute(marker, params![schema]).await? == 0 {
        return Err(SchemaError::Missing(schema.into()));
    }
    match select_column::<u32>(sql, "select version from cow_indexer_schema", &[]).await?[..] {
        [stored] if stored == version() => Ok(()),
        [newer] if newer > version() => Err(SchemaError::Newer(schema.into(), newer)),
        [older @ (1..)] => Err(SchemaError::Older(schema.into(), older)),
        _ => Err(SchemaError::Foreign(schema.into(), "cow_indexer_schema names no version that ever existed".into())),
    }
}

/// Creates or migrates the schema. The creation and each migration are one transaction each.
pub async fn prepare(database: &Database) -> Result<(), SchemaError> {
    refuse_if_unfit(database).await?;
    let (db, schema, mut deadlocks) = (database.pool(Role::Maintenance, 1), &database.schema, 0);
    loop {
        let tx = lock_schema(&db).await?;
        match check_version(&tx, schema).await {
            Err(SchemaError::Older(_, version)) => {
                match migrate(tx, version).await {
                    Err(DbError::Refused { code: SqlState::T_R_DEADLOCK_DETECTED, .. })
                        if deadlocks < DEADLOCKS_TOLERATED =>
                    {
                        deadlocks += 1
                    }
                    Err(error) => {
                        return Err(SchemaError::Migration {
                            schema: schema.clone(),
                            version: version + 1,
                            cause: error.cause(),
                        });
                    }
                    Ok(()) => {}
                }
                continue;
            }
            Err(SchemaError::Missing(_)) => create(&tx, schema).await?,
            checked => checked?,
        }
        add_order_types(&tx).await?;
        prepare_cache(&tx).await?;
        return Ok(tx.commit().await?);
    }
}

/// Refuses a database that is [`Unfit`]. One that already holds our rows must still open, so there we only log the
/// problem.
async fn refuse_if_unfit(database: &Database) -> Result<(), SchemaError> {
    let found = inspect(database, &["cow_indexer_schema"]).await?;
    for unfit in found.unfit_properties(database.max_connections) {
        if found.own.clashes.is_empty() {
            return Err(SchemaError::Unfit(unfit));
        }
        tracing::error!("{unfit}");
    }
    Ok(())
}

async fn lock_schema(db: &Db) -> Result<Tx, DbError> {
    db.begin(LOCK_SCHEMA).await
}

async fn migrate(tx: Tx, from: u32) -> Result<(), DbError> {
    tracing::info!("migrating the database from version {from} to {}", from + 1);
    tx.script(NOTE_RELATIONS).await?;
    tx.script(MIGRATIONS[&(from + 1)]).await?;
    tx.script(include_str!("inherit_rights.sql")).await?;
    tx.script(&format!("{MARKER_IDENTITY}; update cow_indexer_schema set version = version + 1")).await?;
    tx.commit().await
}

async fn create(tx: &Tx, schema: &str) -> Result<(), SchemaError> {
    ensure_schema(tx, schema).await?;
    let marker = format!(
        "create table cow_indexer_schema (version integer not null); {MARKER_IDENTITY};
         insert into cow_indexer_schema values ({});",
        version()
    );
    tx.script(&format!("{marker}\n{SCHEMA}")).await.map_err(|error| match error {
        DbError::Refused { code: SqlState::DUPLICATE_TABLE | SqlState::DUPLICATE_OBJECT, message } => {
            SchemaError::Foreign(schema.into(), message)
        }
        other => other.into(),
    })
}

/// Makes sure that the schema exists and that we may create tables in it. `create schema if not exists` won't do,
/// because it needs the right to create schemas even when this one exists.
async fn ensure_schema(tx: &Tx, schema: &str) -> Result<(), SchemaError> {
    let exists = "select from pg_namespace where nspname = $1";
    let cure = if tx.execute(exists, params![schema]).await? == 0 {
        "select format('create schema %I authorization %I;', $1::text, current_user)
         where not has_database_privilege(current_database(), 'create')"
    } else {
        let lacking = "select format('grant usage, create on schema %I to %I;', $1::text, current_user)
                       where not (has_schema_privilege($1::text, 'usage') and has_schema_privilege($1::text, 'create'))";
        return require(tx, schema, lacking).await;
    };
    require(tx, schema, cure).await?;
    Ok(tx.script(&format!("create schema \"{schema}\"")).await?)
}

/// Fails if the role lacks a privilege. The query `lacking` takes the schema's name, and returns the statements that
/// would grant what is missing.
async fn require(tx: &Tx, schema: &str, lacking: &str) -> Result<(), SchemaError> {
    let statements = select_column::<String>(tx, lacking, params![schema]).await?.join(" ");
    if statements.is_empty() { Ok(()) } else { Err(SchemaError::Forbidden { schema: schema.into(), statements }) }
}

async fn add_order_types(tx: &Tx) -> Result<(), DbError> {
    let labels: Vec<String> =
        select_column(tx, "select enumlabel from pg_enum where enumtypid = 'order_type'::regtype", &[]).await?;
    for OrderType(new) in OrderType::all().iter().filter(|known| !labels.iter().any(|label| label == known.0.name)) {
        tx.script(&format!("alter type order_type add value '{}'", new.name)).await?;
    }
    Ok(())
}

async fn prepare_cache(tx: &Tx) -> Result<(), SchemaError> {
    // Altering a table locks it against other deployments, so it is done only when something is missing.
    let columns = format!(
        "select from ({CACHE_TABLES}) t join pg_attribute on attrelid = t.oid where attnum > 0 and not attisdropped"
    );
    if tx.execute(&columns, &[]).await? < CACHE_COLUMNS {
        ensure_schema(tx, "cow_cache").await?;
        let not_owned = format!(
            "select format('alter table %I.%I owner to %I;', $1::text, relname, current_user) from ({CACHE_TABLES}) t
             where not pg_has_role(relowner, 'usage')"
        );
        require(tx, "cow_cache", &not_owned).await?;
        tx.script(CACHE_SCHEMA).await?;
    }
    let not_granted = format!(
        "select distinct format('grant usage on schema %1$I to %2$I; grant select, insert, update, delete on all tables in schema %1$I to %2$I;',
                                $1::text, current_user)
         from ({CACHE_TABLES}) t, unnest(array['select', 'insert', 'update', 'delete']) as privilege
         where not (has_schema_privilege($1::text, 'usage') and has_table_privilege(t.oid, privilege))"
    );
    require(tx, "cow_cache", &not_granted).await
}
