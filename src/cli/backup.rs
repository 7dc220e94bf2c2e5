//! The `backup` and `restore` commands.

use std::path::Path;

use indicatif::HumanBytes;

use super::{
    database::{Opened, require_existing},
    terminal::say,
};
use crate::{
    config::DatabaseSettings,
    store::backup::{self, Backup, RestoreOptions},
};

pub async fn back_up(settings: &DatabaseSettings, file: &Path) -> anyhow::Result<()> {
    require_existing(settings)?;
    let opened = Opened::new(settings)?;
    backup::back_up(&opened.database, &opened.url, file).await?;
    let size = HumanBytes(file.metadata()?.len());
    say(format!("The schema `{}` and cow_cache are saved in {} ({size}).", settings.schema, file.display()));
    Ok(())
}

pub async fn restore(settings: &DatabaseSettings, file: &Path, options: RestoreOptions) -> anyhow::Result<()> {
    let backup = Backup::open(file, &settings.schema)?;
    let opened = Opened::new(settings)?;
    backup.restore(&opened.database, &opened.url, &options).await?;
    let (schema, place) = (&settings.schema, settings.place());
    say(format!("The schema `{schema}` is restored in {place}. An indexer goes on from where the backup was made."));
    Ok(())
}
