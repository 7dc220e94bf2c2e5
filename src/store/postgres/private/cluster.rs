//! Creates, starts and stops the private server. The caller makes sure that only one process does so at a time.

use std::{
    fs::{self, File},
    io::Write,
    net::TcpListener,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::User,
};

use super::{
    folder,
    postmaster::{self, Postmaster},
};
use crate::store::postgres::programs::{self, Programs};

const OLDEST_MAJOR: u32 = 14;
/// Recovery after a crash can take minutes.
const START_TIME: Duration = Duration::from_secs(600);
const STOP_TIME: Duration = Duration::from_secs(60);
/// The server and its children hold this locked file as their standard input, so it stays locked until the last of them
/// exits. That reveals a server whose processes we cannot see, such as one in another container.
const SERVER_LOCK: &str = "server.lock";

pub struct Cluster {
    data_dir: PathBuf,
    /// Holds the cluster, the password, the log and the locks.
    folder: PathBuf,
    user: Option<User>,
}

impl Cluster {
    pub fn in_data_dir(data_dir: &Path) -> Result<Self> {
        let data_dir = std::path::absolute(data_dir)?;
        Ok(Self { folder: data_dir.join("postgres"), data_dir, user: folder::server_user()? })
    }

    fn data(&self) -> PathBuf {
        self.folder.join("data")
    }

    pub fn exists(&self) -> bool {
        self.data().exists()
    }

    pub fn make_folder(&self) -> Result<()> {
        fs::create_dir_all(&self.folder).with_context(|| {
            format!("cannot create {}: set DATA_DIR to a folder that you may write to", self.folder.display())
        })?;
        Ok(fs::set_permissions(&self.folder, fs::Permissions::from_mode(0o700))?)
    }

    pub fn lock_file(&self, name: &str) -> Result<File> {
        let path = self.folder.join(name);
        File::create(&path).with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn password(&self) -> Result<String> {
        let path = self.folder.join("password");
        let password =
            fs::read_to_string(&path).ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        password
            .with_context(|| format!("{} should hold the private Postgres's password, and does not", path.display()))
    }

    pub fn check(&self) -> Result<()> {
        self.programs()?;
        folder::require_access(self.user.as_ref(), &self.data_dir)?;
        if self.exists() {
            self.password()?;
        }
        let nearest = self.folder.ancestors().find(|folder| folder.exists()).unwrap_or(&self.folder);
        tempfile::tempfile_in(nearest).map(drop).with_context(|| {
            format!("cannot write in {}: set DATA_DIR to a folder that you may write to", nearest.display())
        })
    }

    /// Finds the programs to run. An existing cluster needs the major version that created it.
    fn programs(&self) -> Result<Programs> {
        let mut installed = Programs::installed(&["postgres", "initdb"]);
        if !self.exists() {
            return installed.find(|programs| programs.major >= OLDEST_MAJOR).context(
                "DATABASE_URL is not set and Postgres is not installed: set it, or install Postgres 14 or later \
                 (`apt install postgresql`, `brew install postgresql@17`)",
            );
        }
        let path = self.data().join("PG_VERSION");
        let major = fs::read_to_string(&path).ok().and_then(|text| text.trim().parse::<u32>().ok());
        let major = major.with_context(|| format!("cannot read a version from {}", path.display()))?;
        installed.find(|programs| programs.major == major).with_context(|| {
            format!(
                "the data in {} needs Postgres {major}, which was not found: install it (`apt install \
                 postgresql-{major}`, `brew install postgresql@{major}`), or put its programs on PATH. It can stand \
                 beside a newer one",
                self.folder.display()
            )
        })
    }

    pub fn create(&self) -> Result<()> {
        let programs = self.programs()?;
        folder::require_access(self.user.as_ref(), &self.data_dir)?;
        let mut password = [0; 24];
        getrandom::fill(&mut password).map_err(|error| anyhow::anyhow!("no randomness for a password: {error}"))?;
        let password_path = self.folder.join("password");
        let mut password_file = File::create(&password_path)?;
        password_file.write_all(alloy::hex::encode(password).as_bytes())?;
        password_file.sync_all()?;
        if let Some(user) = &self.user {
            for path in [&self.folder, &password_path] {
                chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
            }
        }
        // Build the cluster under a temporary name, so that an interrupted `initdb` is never mistaken for a finished
        // one.
        let unfinished =
            tempfile::Builder::new().prefix("unfinished-").make_in(&self.folder, |_| Ok(()))?.into_temp_path();
        let options = ["-U", "postgres", "-A", "scram-sha-256", "-E", "UTF8", "--locale=C", "--pwfile=password", "-D"];
        programs::run(self.command(&programs, "initdb").args(options).arg(&unfinished))?;
        fs::rename(&unfinished, self.data())?;
        Ok(File::open(&self.folder)?.sync_all()?)
    }

    /// Starts the server unless it is running, and returns its port. It waits for a server that is starting or
    /// stopping.
    pub fn ensure_running(&self) -> Result<u16> {
        let lock = self.lock_file(SERVER_LOCK)?;
        let mut unseen_since = Instant::now();
        let running = wait(START_TIME, "start", || {
            if let Some(postmaster) = Postmaster::of(&self.data()) {
                unseen_since = Instant::now();
                return Ok(postmaster.port.map(Some));
            }
            ensure!(
                unseen_since.elapsed() < STOP_TIME,
                "processes of an earlier Postgres still use {}: end them, or set DATA_DIR to another folder",
                self.folder.display()
            );
            Ok(lock.try_lock().is_ok().then_some(None))
        })?;
        running.map_or_else(|| self.start(lock), Ok)
    }

    fn start(&self, server_lock: File) -> Result<u16> {
        let (programs, data, log_path) = (self.programs()?, self.data(), self.folder.join("postgres.log"));
        // No server is running, so the pid file is stale. Postgres would refuse to start if it were garbled or named
        // another process.
        let _ = fs::remove_file(data.join("postmaster.pid"));
        // The last port is tried first, so that a URL which was printed earlier goes on working.
        let bind = |port| TcpListener::bind(("127.0.0.1", port));
        let port = bind(postmaster::last_port(&data).unwrap_or(0)).or_else(|_| bind(0))?.local_addr()?.port();

        let log = File::create(&log_path)?;
        let mut server = self
            .command(&programs, "postgres")
            .arg("-D")
            .arg(&data)
            .args(["-p", &port.to_string(), "-c", "unix_socket_directories=", "-c", "listen_addresses=127.0.0.1"])
            .stdin(server_lock)
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("cannot run Postgres in {}", self.folder.display()))?;
        let server = thread::spawn(move || server.wait());
        wait(START_TIME, "start", || {
            if server.is_finished() {
                bail!("the private Postgres did not start: {}", fs::read_to_string(&log_path)?.trim());
            }
            Ok(Postmaster::of(&data).and_then(|postmaster| postmaster.port))
        })
    }

    pub fn stop(&self) -> Result<()> {
        let Some(postmaster) = Postmaster::of(&self.data()) else { return Ok(()) };
        // This is Postgres's fast shutdown, which ends the sessions and writes a checkpoint.
        kill(postmaster.pid, Signal::SIGINT)?;
        wait(STOP_TIME, "stop", || Ok(Postmaster::of(&self.data()).is_none().then_some(())))
    }

    fn command(&self, programs: &Programs, name: &str) -> Command {
        let mut command = programs.command(name);
        // Give the server its own process group, so that it does not get our Ctrl-C and we can stop it last.
        command.current_dir(&self.folder).process_group(0);
        if let Some(user) = &self.user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }
}

fn wait<T>(limit: Duration, action: &str, mut outcome: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    loop {
        if let Some(outcome) = outcome()? {
            return Ok(outcome);
        }
        ensure!(started.elapsed() < limit, "the private Postgres did not {action} within {} s", limit.as_secs());
        thread::sleep(Duration::from_millis(20));
    }
}
