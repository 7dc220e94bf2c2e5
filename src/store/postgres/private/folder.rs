//! Where the private server's files can be, and which user runs it.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use nix::unistd::{Uid, User};

/// Under the user's data folder, unless we are root and the server's user could not get there.
pub fn default_data_dir() -> PathBuf {
    let data_home = std::env::var_os("XDG_DATA_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    data_home
        .or_else(|| Some(std::env::home_dir()?.join(".local/share")))
        .filter(|home| !Uid::effective().is_root() || closed_ancestor(home).is_none())
        .unwrap_or_else(|| "/var/lib".into())
        .join("cow-indexer")
}

/// The user to run the server as, since Postgres refuses to run as root. `None` means the current user.
pub fn server_user() -> Result<Option<User>> {
    if !Uid::effective().is_root() {
        return Ok(None);
    }
    let found = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok().flatten());
    found
        .context("Postgres cannot run as root, and there is no user `postgres` or `nobody`: set DATABASE_URL")
        .map(Some)
}

pub fn require_access(user: Option<&User>, data_dir: &Path) -> Result<()> {
    if let (Some(user), Some(closed)) = (user, closed_ancestor(data_dir)) {
        bail!(
            "Postgres runs as the user {}, who cannot enter {}: set DATA_DIR to a folder such as /var/lib/cow-indexer",
            user.name,
            closed.display()
        );
    }
    Ok(())
}

/// A folder on the way to `path` that other users may not enter.
fn closed_ancestor(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o001 == 0))
}
