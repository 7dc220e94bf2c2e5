//! A Postgres for one test, which may reconfigure it.

use std::{
    fs,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::PathBuf,
    process::Command,
};

use cow_indexer::PrivatePostgres;
use tempfile::TempDir;

use crate::harness::{Database, free_port, open_folder};

pub struct Server {
    pub db: Database,
    pub port: u16,
    _postgres: PrivatePostgres,
    pub folder: TempDir,
}

impl Server {
    /// `rules` come first in `pg_hba.conf`. After them, anyone is let in without a password.
    pub fn start(rules: &str) -> Self {
        let folder = open_folder();
        drop(PrivatePostgres::open(folder.path()).unwrap());
        let data = folder.path().join("postgres/data");
        let anyone = "host all all 127.0.0.1/32 trust\nhost replication all 127.0.0.1/32 trust";
        fs::write(data.join("pg_hba.conf"), format!("{rules}\n{anyone}\n")).unwrap();
        fs::write(data.join("postgresql.auto.conf"), "fsync = off\n").unwrap();
        let postgres = PrivatePostgres::open(folder.path()).unwrap();
        let db = Database::connect(&postgres.url());
        Self { port: db.number("show port") as u16, db, _postgres: postgres, folder }
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("postgres/data")
    }

    /// Returns once it is in force.
    pub fn set(&self, name: &str, value: &str) {
        self.db.rows(&format!("alter system set {name} = '{value}'"));
        self.db.rows("select pg_reload_conf()");
        self.db.shows(&format!("show {name}"), &[value]);
    }

    /// Runs as the server's user, in its data folder, with its programs on the path.
    pub fn shell(&self, script: &str) -> Command {
        let programs = &self.db.rows("select setting from pg_config where name = 'BINDIR'")[0];
        let (mut shell, owner) = (Command::new("sh"), self.data().metadata().unwrap());
        shell.args(["-c", script]).current_dir(self.data()).uid(owner.uid()).gid(owner.gid()).env_clear();
        shell.env("PATH", format!("{programs}:{}:/usr/sbin", std::env::var("PATH").unwrap())).env("HOME", self.data());
        shell
    }

    #[track_caller]
    pub fn run(&self, script: &str) {
        let output = self.shell(script).output().unwrap();
        assert!(output.status.success(), "{script}\n{output:?}");
    }
}

/// It streams from the primary, in the folder `../standby`.
pub struct Standby<'a> {
    primary: &'a Server,
    pub url: String,
}

impl<'a> Standby<'a> {
    pub fn of(primary: &'a Server) -> Self {
        let port = free_port();
        primary.run(&format!(
            "pg_basebackup -h 127.0.0.1 -p {} -U postgres -D ../standby --write-recovery-conf --checkpoint=fast --no-sync &&
             pg_ctl start -w -D ../standby -l ../standby.log -o \"-p {port} -c listen_addresses=127.0.0.1 -k ''\"",
            primary.port
        ));
        Self { primary, url: format!("postgres://postgres@127.0.0.1:{port}/postgres") }
    }
}

impl Drop for Standby<'_> {
    fn drop(&mut self) {
        let _ = self.primary.shell("pg_ctl stop -w -m immediate -D ../standby").output();
    }
}
