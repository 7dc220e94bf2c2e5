//! A Postgres of our own in a data directory, run from the binaries that are installed.

use std::{
    fs::{self, File},
    net::TcpListener,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Uid, User};

use crate::config::Secret;

/// Where packages put a folder for each version, and the way from there to the programs.
const VERSIONED_FOLDERS: [&str; 4] = ["/usr/lib/postgresql", "/usr", "/opt/homebrew/opt", "/usr/local/opt"];

/// A Postgres server in a folder. The process that started it stops it when this is dropped.
pub struct PrivatePostgres {
    folder: PathBuf,
    programs: PathBuf,
    /// Postgres refuses to run as root.
    user: Option<User>,
    /// Held by the one process that looks after the server. Others only connect to it.
    ownership: Option<File>,
    port: u16,
    password: String,
}

impl PrivatePostgres {
    /// Creates the cluster if need be, and starts it. A server that a killed process left is taken over.
    pub fn open(data_dir: &Path) -> Result<Self> {
        let programs = find_programs()?;
        let user = Uid::effective().is_root().then(unprivileged_user).transpose()?;
        let folder = std::path::absolute(data_dir)?.join("postgres");
        fs::create_dir_all(&folder).with_context(|| {
            format!("cannot create {}: set DATA_DIR to a folder that you may write to", folder.display())
        })?;
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        let lock = File::create(folder.join("lock"))?;
        let ownership = lock.try_lock().is_ok().then_some(lock);
        let mut postgres = Self { folder, programs, user, ownership, port: 0, password: String::new() };

        if postgres.ownership.is_some() && !postgres.cluster().exists() {
            postgres.create()?;
        }
        if postgres.ownership.is_some() && !postgres.is_running() {
            postgres.port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
            postgres.start()?;
        }
        let pid_file = fs::read_to_string(postgres.cluster().join("postmaster.pid")).unwrap_or_default();
        let port = pid_file.lines().nth(3).and_then(|line| line.trim().parse().ok());
        postgres.port = port.with_context(|| {
            format!("another cow-indexer is still starting Postgres in {}", postgres.folder.display())
        })?;
        postgres.password = fs::read_to_string(postgres.folder.join("password"))?;
        Ok(postgres)
    }

    /// Whether [`Self::open`] has what it needs, with nothing left behind.
    pub(crate) fn check(data_dir: &Path) -> Result<()> {
        find_programs()?;
        let data_dir = std::path::absolute(data_dir)?;
        let user = Uid::effective().is_root().then(unprivileged_user).transpose()?;
        require_access(user.as_ref(), &data_dir)?;
        let nearest = data_dir.ancestors().find(|folder| folder.exists()).unwrap_or(&data_dir);
        tempfile::tempfile_in(nearest).map(drop).with_context(|| {
            format!("cannot write in {}: set DATA_DIR to a folder that you may write to", nearest.display())
        })
    }

    /// Under the user's data folder, unless we are root and the server's user could not get there.
    pub(crate) fn default_data_dir() -> PathBuf {
        let data_home = std::env::var_os("XDG_DATA_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        data_home
            .or_else(|| Some(std::env::home_dir()?.join(".local/share")))
            .filter(|home| !Uid::effective().is_root() || closed_ancestor(home).is_none())
            .unwrap_or_else(|| "/var/lib".into())
            .join("cow-indexer")
    }

    /// The address of its `postgres` database, password included.
    pub fn url(&self) -> String {
        format!("postgres://postgres:{}@127.0.0.1:{}/postgres", self.password, self.port)
    }

    pub(crate) fn secret_url(&self) -> Secret {
        Secret::new(format!("{}?sslmode=disable", self.url()))
    }

    /// Starts the server again if it has died and is ours to look after.
    pub fn revive(&self) -> Result<()> {
        if self.ownership.is_some() && !self.is_running() { self.start() } else { Ok(()) }
    }

    fn cluster(&self) -> PathBuf {
        self.folder.join("data")
    }

    fn create(&self) -> Result<()> {
        require_access(self.user.as_ref(), self.folder.parent().unwrap_or(&self.folder))?;
        let mut password = [0; 24];
        getrandom::fill(&mut password).map_err(|error| anyhow::anyhow!("no randomness for a password: {error}"))?;
        let password_file = self.folder.join("password");
        fs::write(&password_file, alloy::hex::encode(password))?;
        if let Some(user) = &self.user {
            for path in [&self.folder, &password_file] {
                chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
            }
        }
        // It gets its name last, so a cluster that was cut short is never mistaken for a whole one.
        let unfinished =
            tempfile::Builder::new().prefix("unfinished-").make_in(&self.folder, |_| Ok(()))?.into_temp_path();
        let options = ["-U", "postgres", "-A", "scram-sha-256", "-E", "UTF8", "--locale=C", "--pwfile=password", "-D"];
        self.run(self.command("initdb").args(options).arg(&unfinished))?;
        Ok(fs::rename(&unfinished, self.cluster())?)
    }

    fn is_running(&self) -> bool {
        self.run(&mut self.pg_ctl("status")).is_ok()
    }

    fn start(&self) -> Result<()> {
        let options = format!("-p {} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''", self.port);
        let log = self.folder.join("postgres.log");
        let _ = fs::remove_file(&log);
        self.run(self.pg_ctl("start").args(["-w", "-t", "600", "-o", &options, "-l"]).arg(&log)).with_context(|| {
            format!("the private Postgres did not start: {}", fs::read_to_string(&log).unwrap_or_default().trim())
        })
    }

    fn pg_ctl(&self, action: &str) -> Command {
        let mut command = self.command("pg_ctl");
        command.arg(action).arg("-D").arg(self.cluster());
        command
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        // In a group of its own, Ctrl-C reaches us first and we stop it in our own time.
        command.current_dir(&self.folder).stdin(Stdio::null()).process_group(0);
        if let Some(user) = &self.user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }

    fn run(&self, command: &mut Command) -> Result<()> {
        let program = command.get_program().display().to_string();
        let output = command.output().with_context(|| format!("cannot run {program} in {}", self.folder.display()))?;
        ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(())
    }
}

impl Drop for PrivatePostgres {
    fn drop(&mut self) {
        if self.ownership.is_some()
            && self.is_running()
            && let Err(error) = self.run(self.pg_ctl("stop").args(["-w", "-m", "fast"]))
        {
            tracing::warn!(%error, "the private Postgres did not stop");
        }
    }
}

fn unprivileged_user() -> Result<User> {
    let found = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok().flatten());
    found.context("Postgres cannot run as root, and there is no user `postgres` or `nobody`: set DATABASE_URL")
}

fn require_access(user: Option<&User>, data_dir: &Path) -> Result<()> {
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

fn find_programs() -> Result<PathBuf> {
    let on_path = which::which("initdb").ok().and_then(|path| Some(path.canonicalize().ok()?.parent()?.to_owned()));
    let by_pg_config = || {
        let output = Command::new("pg_config").arg("--bindir").output().ok()?;
        Some(PathBuf::from(String::from_utf8_lossy(&output.stdout).trim()))
    };
    let usual = VERSIONED_FOLDERS.iter().filter_map(|folder| fs::read_dir(folder).ok()).flat_map(|entries| {
        let mut versions: Vec<_> = entries.flatten().map(|entry| entry.path().join("bin")).collect();
        versions.sort_by(|a, b| b.cmp(a));
        versions
    });
    on_path
        .into_iter()
        .chain(std::iter::once_with(by_pg_config).flatten())
        .chain(usual)
        .find(|folder| ["initdb", "pg_ctl", "postgres"].iter().all(|program| folder.join(program).is_file()))
        .context(
            "DATABASE_URL is not set and Postgres is not installed: set it, or install Postgres 14 or later \
             (`apt install postgresql`, `brew install postgresql@17`)",
        )
}
