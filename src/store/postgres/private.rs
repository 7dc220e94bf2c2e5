//! A Postgres of our own in a data directory, run from the programs that are installed.
//!
//! Any number of processes can share it. Whichever finds it down starts it, and the last one to leave stops it. They
//! agree through locks on files, which the system releases however a process ends.

mod cluster;
mod folder;
mod postmaster;

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU16, Ordering},
};

use anyhow::Result;
use cluster::Cluster;

/// Held while a process creates, starts or stops the server.
const CHANGE_LOCK: &str = "change.lock";
/// Held, shared, by every process that uses the server.
const USERS_LOCK: &str = "users.lock";

/// A handle on the private server. When the last process drops its handle, the server stops.
pub struct PrivatePostgres {
    cluster: Cluster,
    /// The shared lock on [`USERS_LOCK`]. `None` if the server should keep running after this process.
    in_use: Option<File>,
    port: AtomicU16,
    password: String,
}

impl PrivatePostgres {
    /// Creates the cluster if there is none, and starts the server unless it is running.
    pub fn open(data_dir: &Path) -> Result<Self> {
        let cluster = Cluster::in_data_dir(data_dir)?;
        cluster.make_folder()?;
        let _changing = exclusive_lock(&cluster)?;
        let in_use = cluster.lock_file(USERS_LOCK)?;
        in_use.lock_shared()?;
        if !cluster.exists() {
            cluster.create()?;
        }
        let password = cluster.password()?;
        let port = cluster.ensure_running()?.into();
        Ok(Self { cluster, in_use: Some(in_use), port, password })
    }

    /// Whether a cluster has been created in `data_dir`.
    pub(crate) fn exists(data_dir: &Path) -> Result<bool> {
        Ok(Cluster::in_data_dir(data_dir)?.exists())
    }

    /// Checks that [`Self::open`] would have what it needs, without creating anything.
    pub(crate) fn check(data_dir: &Path) -> Result<()> {
        Cluster::in_data_dir(data_dir)?.check()
    }

    pub(crate) fn default_data_dir() -> PathBuf {
        folder::default_data_dir()
    }

    /// The address of its `postgres` database, password included.
    pub fn url(&self) -> String {
        format!("postgres://postgres:{}@127.0.0.1:{}/postgres", self.password, self.port.load(Ordering::Relaxed))
    }

    /// Starts the server again if it has died. If its port has been taken meanwhile, [`Self::url`] changes.
    pub fn revive(&self) -> Result<()> {
        let _changing = exclusive_lock(&self.cluster)?;
        self.port.store(self.cluster.ensure_running()?, Ordering::Relaxed);
        Ok(())
    }

    /// Drops the handle without stopping the server. Returns true if no other process of ours is using it.
    pub(crate) fn leave_running(mut self) -> bool {
        self.in_use.take().is_some_and(|in_use| is_last_user(&in_use))
    }

    fn leave(&mut self) -> Result<()> {
        let Some(in_use) = self.in_use.take() else { return Ok(()) };
        let _changing = exclusive_lock(&self.cluster)?;
        if is_last_user(&in_use) { self.cluster.stop() } else { Ok(()) }
    }
}

impl Drop for PrivatePostgres {
    fn drop(&mut self) {
        if let Err(error) = self.leave() {
            tracing::warn!(%error, "the private Postgres did not stop");
        }
    }
}

fn exclusive_lock(cluster: &Cluster) -> Result<File> {
    let file = cluster.lock_file(CHANGE_LOCK)?;
    file.lock()?;
    Ok(file)
}

/// Releases our shared lock, and tries for an exclusive one. That succeeds only if no other process holds a shared
/// lock.
fn is_last_user(in_use: &File) -> bool {
    let is_last = in_use.unlock().is_ok() && in_use.try_lock().is_ok();
    let _ = in_use.unlock();
    is_last
}
