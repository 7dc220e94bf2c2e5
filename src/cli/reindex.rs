//! Starts one chain afresh. Its leader does the deleting; where it has none, this process leads for a moment.

use super::{database::Opened, terminal::say};
use crate::{
    config::{Settings, find_chain},
    store::{
        Role,
        chain::{self, Wish},
        lease::{HEARTBEAT, Lease},
        schema,
        write::{self, Change},
    },
};

pub async fn run(settings: &Settings, name: &str) -> anyhow::Result<()> {
    let config = find_chain(&settings.chains, name)?;
    let opened = Opened::new(&settings.database)?;
    schema::check(&opened.database).await?;
    let db = opened.database.pool(Role::Maintenance, 1);
    anyhow::ensure!(
        chain::wish(&db, config.id, Wish::Reindex).await?,
        "{} has never been indexed in this schema",
        config.name
    );

    let lease = Lease::connect(&opened.database, config.id).await?;
    while lease.orders().await?.reindex {
        if lease.try_lead(config).await? {
            let epoch = lease.raise_epoch().await?;
            lease.hold_during(write::write(&db, config, epoch, Change::Reset)).await??;
        } else {
            tokio::time::sleep(HEARTBEAT / 4).await;
        }
    }
    say(format!("{}'s rows are deleted, and cow_cache is kept. A running indexer starts on it at once.", config.name));
    Ok(())
}
