//! Reads from the catalogue what the server and the role allow. It writes nothing.

use serde::Deserialize;

use crate::store::{Database, DbError, Role, Sql};

#[derive(Deserialize)]
pub struct Inspection {
    pub version: String,
    /// The role's name, quoted if SQL requires it.
    pub role: String,
    pub encrypted: bool,
    pub read_only: bool,
    pub encoding: String,
    pub may_use_plpgsql: bool,
    pub may_create_schemas: bool,
    /// The lowest of the server's, the database's and the role's limits on connections.
    pub connection_limit: i64,
    /// Other clients' connections that count against that limit.
    pub connections_in_use: i64,
    pub own: Namespace,
    pub cache: Namespace,
}

#[derive(Deserialize)]
pub struct Namespace {
    pub name: String,
    pub exists: bool,
    pub may_use: bool,
    pub may_create: bool,
    pub tables: u32,
    /// Whether the role may read and write each of the schema's tables that could be ours.
    pub may_write: bool,
    /// The schema's objects that have the name of one of our public tables.
    pub clashes: Vec<String>,
}

/// A property of the database that would let indexing begin, but break it later.
#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    /// Anyone can name a token with a character that another encoding lacks.
    #[error(
        "the database's encoding is {0}, which cannot hold every token's name: use one that was made with \
         `create database … encoding 'UTF8' template template0`. `cow-indexer backup` and `restore` can move rows there"
    )]
    Encoding(String),
    #[error(
        "the role {0} cannot use PL/pgSQL: run `create extension if not exists plpgsql; grant usage on language plpgsql to {0};`"
    )]
    NoPlpgsql(String),
    #[error(
        "Postgres gives this role {limit} connections, and the process may take {allowed}: lower DATABASE_MAX_CONNECTIONS"
    )]
    ConnectionLimit { limit: i64, allowed: usize },
}

impl Inspection {
    pub fn unfit_properties(&self, max_connections: usize) -> Vec<Unfit> {
        let (limit, allowed) = (self.connection_limit, max_connections);
        let properties = [
            (self.encoding != "UTF8").then(|| Unfit::Encoding(self.encoding.clone())),
            (!self.may_use_plpgsql).then(|| Unfit::NoPlpgsql(self.role.clone())),
            (limit < allowed as i64).then_some(Unfit::ConnectionLimit { limit, allowed }),
        ];
        properties.into_iter().flatten().collect()
    }
}

pub async fn inspect(database: &Database, public_tables: &[&str]) -> Result<Inspection, DbError> {
    let query = "
        with namespace as (
            select name, n.oid is not null as exists,
                   coalesce(has_schema_privilege(n.oid, 'usage'), false) as may_use,
                   coalesce(has_schema_privilege(n.oid, 'create'), false) as may_create,
                   (select count(*) from pg_class where relnamespace = n.oid and relkind = 'r') as tables,
                   not exists (
                       select from pg_class c, unnest('{select,insert,update,delete}'::text[]) as privilege
                       where relnamespace = n.oid and relkind = 'r' and not has_table_privilege(c.oid, privilege)
                         and (name = 'cow_cache' or relname::text = any($2) or relname = 'chain_state')
                   ) as may_write,
                   array(select relname from pg_class where relnamespace = n.oid and relname::text = any($2)) as clashes
            from unnest(array[$1::text, 'cow_cache']) as name left join pg_namespace n on nspname = name
        ), other as (
            select datname, usename from pg_stat_activity where datname is not null and usename is not null and pid <> pg_backend_pid()
        ), tightest(connection_limit, connections_in_use) as (
            select * from (
                select current_setting('max_connections')::bigint - current_setting('superuser_reserved_connections')::bigint
                       as allowed, (select count(*) from other)
                union all select datconnlimit, (select count(*) from other where datname = current_database())
                from pg_database where datname = current_database() and datconnlimit >= 0
                union all select rolconnlimit, (select count(*) from other where usename = session_user)
                from pg_roles where rolname = session_user and rolconnlimit >= 0
            ) limits order by allowed limit 1
        )
        select split_part(current_setting('server_version'), ' ', 1) as version, quote_ident(current_user) as role,
               exists (select from pg_stat_ssl where pid = pg_backend_pid() and ssl) as encrypted,
               current_setting('transaction_read_only')::boolean as read_only,
               current_setting('server_encoding') as encoding,
               exists (select from pg_language where lanname = 'plpgsql' and has_language_privilege(oid, 'usage')) as may_use_plpgsql,
               has_database_privilege(current_database(), 'create') as may_create_schemas, tightest.*,
               (select n from namespace n where name = $1) as own, (select n from namespace n where name = 'cow_cache') as cache
        from tightest";
    // Use a role that may write, since the read-only roles would make every server look read-only.
    database.pool(Role::Maintenance, 1).row(query, &[&database.schema, &public_tables]).await
}
