//! `reindex`: deletes one chain's rows so that it is indexed again. The chain's leader does the deleting. If it has
//! none, this process takes the lock and does it.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::Context;

use super::{
    database::{Opened, require_existing},
    terminal::{read_yes, say},
};
use crate::{
    config::{Settings, find_chain},
    store::{
        Role,
        chain::{self, Command},
        commit::{self, Change},
        cursors,
        lease::{HEARTBEAT, Lease},
        read::status,
        schema,
    },
};

pub async fn run(settings: &Settings, name: &str, yes: bool) -> anyhow::Result<ExitCode> {
    let config = find_chain(&settings.chains, name)?;
    require_existing(&settings.database)?;
    let opened = Opened::new(&settings.database)?;
    schema::open(&opened.database).await?;
    let db = opened.database.pool(Role::Maintenance, 1);
    let (name, database) = (&config.name, &settings.database);
    let stored = async || {
        let chain = status::chains(&db, &[config.id]).await?.pop();
        chain.with_context(|| format!("{name} has never been indexed in this schema"))
    };
    let paused = if stored().await?.paused { " It is paused, so that waits until it is resumed." } else { "" };
    if !yes && io::stdin().is_terminal() {
        eprint!(
            "This deletes all of {name}'s rows from the schema `{}` in {}. Its lists are empty, and /ready is 503, \
             until it has been indexed again.{paused}\nGo on? [y/N] ",
            database.schema,
            database.place()
        );
        if !read_yes()? {
            say("Nothing was changed.");
            return Ok(ExitCode::FAILURE);
        }
    }
    chain::command(&db, config.id, Command::Reindex).await?;

    let lease = Lease::connect(&opened.database, config.id).await?;
    while lease.requests().await?.reindex {
        if lease.try_lead(config).await? {
            cursors::resume(&db, config, std::time::SystemTime::now(), async { None }).await?;
            let epoch = lease.raise_epoch().await?;
            lease
                .hold_during(commit::write(&db, config, epoch, &Change::Reset, std::time::SystemTime::now()))
                .await??;
        } else {
            tokio::time::sleep(HEARTBEAT / 4).await;
        }
    }
    let next = match stored().await?.paused {
        true => format!("It is paused, so it stays empty until `cow-indexer chain resume {name}`."),
        false => "A running indexer starts on it at once.".into(),
    };
    say(format!("{name}'s rows are deleted, and cow_cache is kept. {next}"));
    Ok(ExitCode::SUCCESS)
}
