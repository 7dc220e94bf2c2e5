//! Whether the indexer could start on the database, judged from its catalogue.

use std::path::PathBuf;

use super::Report;
use crate::{
    api::schema::sql_tables,
    cli::{database::data_dir, describe},
    config::{Secret, Settings},
    store::{
        Database, PrivatePostgres, Role, TooFewConnections,
        inspect::{self, Inspection, Namespace},
        read::status::{self, ChainStatus},
        schema::{self, SchemaError},
    },
};

pub enum Examined {
    Private(PathBuf),
    Reached(Box<Reached>),
    Unusable(anyhow::Error),
}

pub struct Reached {
    found: Inspection,
    format: Result<(), SchemaError>,
    chains: Vec<ChainStatus>,
    budget: Result<(), TooFewConnections>,
}

pub async fn examine(settings: &Settings) -> Examined {
    let examined = match &settings.database.url {
        Some(url) => reach(settings, url).await.map(|reached| Examined::Reached(reached.into())),
        None => {
            let data_dir = data_dir(&settings.database);
            PrivatePostgres::check(&data_dir).map(|()| Examined::Private(data_dir))
        }
    };
    examined.unwrap_or_else(Examined::Unusable)
}

async fn reach(settings: &Settings, url: &Secret) -> anyhow::Result<Reached> {
    let database = Database::new(url, &settings.database.schema, settings.database.max_connections as usize)?;
    let public_tables = Vec::from_iter(sql_tables().map(|table| table.sql));
    let found = inspect::inspect(&database, &public_tables).await.map_err(SchemaError::from)?;
    let format = schema::check(&database).await;
    let chains = status::chains(&database.pool(Role::Api, 1), &[]).await.unwrap_or_default();
    Ok(Reached { found, format, chains, budget: database.make_room_for(settings.active_chains().count()) })
}

impl Examined {
    pub fn chains(&self) -> &[ChainStatus] {
        if let Self::Reached(reached) = self { &reached.chains } else { &[] }
    }

    pub fn describe(&self, settings: &Settings, report: &mut Report) {
        let rows = match self {
            Self::Private(data_dir) => vec![("folder", data_dir.display().to_string())],
            Self::Reached(reached) => reached.judge(settings, report),
            Self::Unusable(error) => {
                report.stop(describe(error));
                vec![("server", "cannot be used".into())]
            }
        };
        let rows = rows.into_iter().map(|(what, finding)| [what.into(), finding]).collect();
        report.table(["DATABASE", &settings.database.place()], rows);
    }
}

impl Reached {
    fn judge(&self, settings: &Settings, report: &mut Report) -> Vec<(&'static str, String)> {
        let Inspection { version, role, encrypted, read_only, connection_limit, connections_in_use, .. } = &self.found;
        if *read_only {
            report.stop("the database accepts only reads, which suits `serve` alone: index into the primary");
        }
        let (own, allowed) = (&self.found.own, settings.database.max_connections);
        let (format, creates_tables) = match &self.format {
            Ok(()) => ("up to date", false),
            Err(SchemaError::Missing(_)) if own.clashes.is_empty() => ("to be set up at the start", true),
            Err(SchemaError::Missing(name)) => {
                report.stop(SchemaError::Foreign(name.clone(), own.clashes.join(", ")));
                ("not ours", false)
            }
            Err(SchemaError::Older(..)) => ("to be migrated at the start", true),
            Err(error) => {
                report.stop(error);
                ("cannot be used", false)
            }
        };
        let cache = &self.found.cache;
        let lacking: Vec<_> = [(own, creates_tables), (cache, cache.tables == 0)]
            .into_iter()
            .filter_map(|(namespace, creates_tables)| self.missing_right(namespace, creates_tables))
            .collect();
        for statement in &lacking {
            report.stop(format!("the role {role} lacks a right. As the database's owner, run: {statement};"));
        }

        self.found.unfit_properties(allowed as usize).iter().for_each(|unfit| report.stop(unfit));
        match &self.budget {
            Err(error) => report.stop(error),
            Ok(()) if connection_limit - connections_in_use < i64::from(allowed) => {
                report.warn(format!("fewer connections are free than the {allowed} of DATABASE_MAX_CONNECTIONS"));
            }
            Ok(()) => {}
        }
        vec![
            ("server", format!("Postgres {version}, {}", if *encrypted { "over TLS" } else { "without TLS" })),
            ("schema", format!("{}: {format}", own.name)),
            ("rights", format!("{role}: {}", if lacking.is_empty() && !read_only { "enough" } else { "too few" })),
            ("connections", format!("{connections_in_use} of {connection_limit} in use; we take up to {allowed}")),
        ]
    }

    /// The statement that would grant the right that the role lacks on the schema, if it lacks one.
    fn missing_right(&self, namespace: &Namespace, creates_tables: bool) -> Option<String> {
        let (name, role) = (&namespace.name, &self.found.role);
        if !namespace.exists {
            return (!self.found.may_create_schemas).then(|| format!("create schema \"{name}\" authorization {role}"));
        }
        if !namespace.may_use || creates_tables && !namespace.may_create {
            return Some(format!("grant usage, create on schema \"{name}\" to {role}"));
        }
        (!namespace.may_write).then(|| format!("grant all on all tables in schema \"{name}\" to {role}"))
    }
}
