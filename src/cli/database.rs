//! Finds the database: the configured one, or else a private one.

use std::{sync::Arc, time::Duration};

use crate::{
    config::{DatabaseSettings, Secret},
    store::{Database, PrivatePostgres},
};

const REVIVE_INTERVAL: Duration = Duration::from_secs(3);

pub struct Opened {
    pub database: Database,
    /// Stops when this is dropped.
    private: Option<Arc<PrivatePostgres>>,
}

impl Opened {
    pub fn new(settings: &DatabaseSettings) -> anyhow::Result<Self> {
        let at = |url: &Secret| Database::new(url, &settings.schema, settings.max_connections as usize);
        if let Some(url) = &settings.url {
            return Ok(Self { database: at(url)?, private: None });
        }
        let data_dir = settings.data_dir.clone().unwrap_or_else(PrivatePostgres::default_data_dir);
        let private = PrivatePostgres::open(&data_dir)?;
        tracing::info!(data_dir = %data_dir.display(), "DATABASE_URL is not set, so a private Postgres is used");
        Ok(Self { database: at(&private.secret_url())?, private: Some(private.into()) })
    }

    /// Runs for ever.
    pub async fn keep_alive(&self) {
        while let Some(private) = self.private.as_ref().map(Arc::downgrade) {
            tokio::time::sleep(REVIVE_INTERVAL).await;
            let revive = move || private.upgrade().map_or(Ok(()), |private| private.revive());
            if let Ok(Err(error)) = tokio::task::spawn_blocking(revive).await {
                tracing::error!("{error:#}");
            }
        }
        std::future::pending().await
    }
}
