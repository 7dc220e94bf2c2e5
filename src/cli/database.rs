//! Finds the database: the configured one, or else a private one.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::ensure;

use super::terminal::say;
use crate::{
    config::{ConnInfo, DatabaseSettings, Secret},
    store::{Database, PrivatePostgres},
};

const REVIVE_INTERVAL: Duration = Duration::from_secs(1);
/// The longer wait after a failed start, which keeps the log from being flooded.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub struct Opened {
    pub database: Database,
    pub url: Secret,
    /// Dropping it stops the server, unless another process uses it.
    private: Option<Arc<PrivatePostgres>>,
}

impl Opened {
    pub fn new(settings: &DatabaseSettings) -> anyhow::Result<Self> {
        let (url, private) = match &settings.url {
            Some(url) => (url.clone(), None),
            None => {
                let data_dir = data_dir(settings);
                let private = PrivatePostgres::open(&data_dir)?;
                tracing::info!(data_dir = %data_dir.display(), "DATABASE_URL is not set, so a private Postgres is used");
                (private_url(&private), Some(private.into()))
            }
        };
        Ok(Self { database: Database::new(&url, &settings.schema, settings.max_connections as usize)?, url, private })
    }

    /// Restarts the private server whenever it dies. It never returns.
    pub async fn keep_alive(&self) {
        while let Some(private) = self.private.as_ref().map(Arc::downgrade) {
            tokio::time::sleep(REVIVE_INTERVAL).await;
            let database = self.database.clone();
            let revive = move || {
                let Some(private) = private.upgrade() else { return Ok(()) };
                let before = private.url();
                private.revive()?;
                if private.url() == before { Ok(()) } else { database.move_to(&private_url(&private)) }
            };
            if let Ok(Err(error)) = tokio::task::spawn_blocking(revive).await {
                tracing::error!("{error:#}");
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        }
        std::future::pending().await
    }
}

pub fn data_dir(settings: &DatabaseSettings) -> PathBuf {
    settings.data_dir.clone().unwrap_or_else(PrivatePostgres::default_data_dir)
}

fn private_url(private: &PrivatePostgres) -> Secret {
    Secret::new(format!("{}?sslmode=disable", private.url()))
}

/// Fails if there is no database yet. Commands that only read call it, so that a mistyped `DATA_DIR` does not create
/// one.
pub fn require_existing(settings: &DatabaseSettings) -> anyhow::Result<()> {
    let data_dir = data_dir(settings);
    ensure!(
        settings.url.is_some() || PrivatePostgres::exists(&data_dir)?,
        "DATABASE_URL is not set, and {} has no private Postgres yet: check DATA_DIR",
        data_dir.display()
    );
    Ok(())
}

/// Prints a URL with which `psql` finds our tables. A private server that is down is started, or the URL would be of
/// no use.
pub fn print_url(settings: &DatabaseSettings) -> anyhow::Result<()> {
    require_existing(settings)?;
    let url = match &settings.url {
        Some(url) => url.expose().to_owned(),
        None => {
            let private = PrivatePostgres::open(&data_dir(settings))?;
            let url = private.url();
            if private.leave_running() {
                tracing::info!(
                    "the private Postgres is left running, and stops with the next cow-indexer that uses it"
                );
            }
            url
        }
    };
    let (info, schema) = (ConnInfo::parse(&url).map_err(anyhow::Error::msg)?, &settings.schema);
    if schema == "public" || info.get("options").is_some() {
        say(url);
    } else if url.starts_with("postgres://") || url.starts_with("postgresql://") {
        let has_parameters = url.rsplit('@').next().is_some_and(|address| address.contains('?'));
        say(format!("{url}{}options=-csearch_path%3D%22{schema}%22", if has_parameters { '&' } else { '?' }));
    } else {
        say(format!("{url} options=-csearch_path=\"{schema}\""));
    }
    Ok(())
}
