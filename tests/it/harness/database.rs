//! A database for each test, in one Postgres for all.

use std::{
    fs,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use cow_indexer::{PrivatePostgres, devnet::Chain};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage, SimpleQueryRow};

use super::{block_on, eventually, open_folder};

/// A static is never dropped. So a shell waits for this process to end, however it does, and tidies up.
const JANITOR: &str =
    r#"read -r _; kill -QUIT "$1"; while [ -e "$2/postgres/data/postmaster.pid" ]; do sleep 0.1; done; rm -rf "$2""#;

struct Server {
    postgres: PrivatePostgres,
    _janitor: Child,
}

static SERVER: LazyLock<Server> = LazyLock::new(|| {
    let folder = open_folder().keep();
    drop(PrivatePostgres::open(&folder).unwrap());
    let data = folder.join("postgres/data");
    fs::write(data.join("postgresql.auto.conf"), "fsync = off\nmax_connections = 500\n").unwrap();
    // SCRAM's hashing takes an unoptimised build longer than most tests' work.
    fs::write(data.join("pg_hba.conf"), "host all all 127.0.0.1/32 password\n").unwrap();
    let postgres = PrivatePostgres::open(&folder).unwrap();
    let pid_file = fs::read_to_string(data.join("postmaster.pid")).unwrap();
    let mut janitor = Command::new("sh");
    janitor.args(["-c", JANITOR, "janitor", pid_file.lines().next().unwrap()]).arg(&folder).process_group(0);
    janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    Server { postgres, _janitor: janitor.spawn().unwrap() }
});

pub struct Database {
    pub url: String,
    client: Client,
    /// Set if it is ours to drop.
    name: Option<String>,
}

impl Database {
    pub fn create() -> Self {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let (server, name) = (SERVER.postgres.url(), format!("test_{}", CREATED.fetch_add(1, Ordering::Relaxed)));
        Self::connect(&server).rows(&format!("create database {name}"));
        let mut database = Self::connect(&format!("{}/{name}", server.rsplit_once('/').unwrap().0));
        database.name = Some(name);
        database
    }

    pub fn connect(url: &str) -> Self {
        let client = block_on(async {
            let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
            tokio::spawn(connection);
            client
        });
        Self { url: url.into(), client, name: None }
    }

    /// Each row as its columns with spaces between, and `-` for null.
    pub fn try_rows(&self, sql: &str) -> Result<Vec<String>, String> {
        let messages = block_on(self.client.simple_query(sql)).map_err(|error| format!("{sql}\n{error:?}"))?;
        let line = |row: &SimpleQueryRow| Vec::from_iter((0..row.len()).map(|i| row.get(i).unwrap_or("-"))).join(" ");
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(line(row)),
            _ => None,
        });
        Ok(rows.collect())
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        self.try_rows(sql).unwrap()
    }

    #[track_caller]
    pub fn number(&self, sql: &str) -> u64 {
        self.rows(sql)[0].parse().unwrap()
    }

    /// Waits until the query gives one row.
    #[track_caller]
    pub fn eventually_one(&self, sql: &str) -> String {
        eventually(|| match &self.try_rows(sql)?[..] {
            [row] => Ok(row.clone()),
            rows => Err(format!("{sql}\n  gives {rows:?}")),
        })
    }

    /// Waits until the query gives exactly these rows.
    #[track_caller]
    pub fn shows(&self, sql: &str, expected: &[&str]) {
        eventually(|| {
            let rows = self.try_rows(sql)?;
            (rows == expected).then_some(()).ok_or_else(|| format!("{sql}\n  gives {rows:?}\n  not   {expected:?}"))
        });
    }

    /// Waits until the chain's newest block is stored.
    #[track_caller]
    pub fn reaches(&self, chain: &Chain) {
        self.shows(&format!("select count(*) from chain_state where (head).hash = '{}'", chain.head_hash()), &["1"]);
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = Self::connect(&SERVER.postgres.url()).try_rows(&format!("drop database {name} with (force)"));
        }
    }
}
