//! The private Postgres through a laptop's life.

use std::{
    fs,
    net::TcpListener,
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::PathBuf,
    process::Command,
};

use cow_indexer::{
    PrivatePostgres,
    devnet::{Twap, account},
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::harness::{Indexer, Launch, Stage, eventually, wait_until};

struct Laptop(Stage);

impl Laptop {
    fn launch(&self) -> Launch {
        self.0.launch().env("DATABASE_URL", "")
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.folder.path().join("postgres/data").join(name)
    }

    fn pid_file_line(&self, index: usize) -> String {
        fs::read_to_string(self.file("postmaster.pid")).unwrap().lines().nth(index).unwrap().into()
    }

    /// Ends the server with no checkpoint.
    fn crash(&self) {
        kill(Pid::from_raw(self.pid_file_line(0).parse().unwrap()), Signal::SIGQUIT).unwrap();
        wait_until("the server has gone", || !self.file("postmaster.pid").exists());
    }

    /// Creates one more generator, which must be the indexer's `count`th.
    fn indexes(&self, indexer: &Indexer, count: usize) {
        self.0.gnosis.create(account(&format!("owner {count}")), Twap::new(2, 600));
        eventually(|| {
            let (_, body) = indexer.post_graphql("{ programmaticOrders { totalCount } }")?;
            body.contains(&format!("\"totalCount\":{count}}}")).then_some(()).ok_or(body)
        });
    }
}

impl Drop for Laptop {
    /// Whoever opens the folder last stops a server that was left running.
    fn drop(&mut self) {
        if self.file("postmaster.pid").exists() {
            drop(PrivatePostgres::open(self.0.folder.path()));
        }
    }
}

#[test]
fn after_a_power_cut_it_starts_and_leaves_alone_the_process_that_now_has_its_number() {
    let laptop = Laptop(Stage::new());
    let indexer = laptop.launch().ready();
    laptop.indexes(&indexer, 1);
    let (pid_file, pid) = (fs::read_to_string(laptop.file("postmaster.pid")).unwrap(), laptop.pid_file_line(0));
    drop(indexer);
    laptop.crash();
    let owner = laptop.file("PG_VERSION").metadata().unwrap();
    let mut bystander = Command::new("sleep").arg("120").uid(owner.uid()).gid(owner.gid()).spawn().unwrap();

    for (left_behind, count) in [(pid_file.replacen(&pid, &bystander.id().to_string(), 1), 2), ("\0\0\0".into(), 3)] {
        fs::write(laptop.file("postmaster.pid"), left_behind).unwrap();
        let indexer = laptop.launch().ready();
        laptop.indexes(&indexer, count);
        indexer.stop();
    }

    assert_eq!(bystander.try_wait().unwrap(), None, "it was signalled");
    bystander.kill().unwrap();
    bystander.wait().unwrap();
}

#[test]
fn it_runs_until_its_last_user_stops_and_comes_back_when_its_port_was_taken() {
    let laptop = Laptop(Stage::new());
    let (first, second) = (laptop.launch().spawn(), laptop.launch().ready());
    first.answers("/readyz", 200, "");
    let (pid, port) = (laptop.pid_file_line(0), laptop.pid_file_line(3));

    first.stop();
    laptop.indexes(&second, 1);
    assert_eq!(laptop.pid_file_line(0), pid);

    second.signal(Signal::SIGSTOP);
    laptop.crash();
    let _squatter = eventually(|| TcpListener::bind(format!("127.0.0.1:{port}")).map_err(|error| error.to_string()));
    second.signal(Signal::SIGCONT);
    laptop.indexes(&second, 2);
    second.stop();
    assert!(!laptop.file("postmaster.pid").exists(), "it left Postgres running");
}

#[test]
fn it_uses_the_version_that_made_its_data_and_psql_can_reach_it() {
    let laptop = Laptop(Stage::new());
    let launch = || laptop.launch().env("DATABASE_SCHEMA", "my_orders");
    launch().ready().stop();
    let newer = laptop.0.folder.path().join("newer");
    fs::create_dir(&newer).unwrap();
    for program in ["postgres", "initdb"].map(|name| newer.join(name)) {
        fs::write(&program, "#!/bin/sh\necho 'postgres (PostgreSQL) 99.0'").unwrap();
        fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let path = format!("{}:{}", newer.display(), std::env::var("PATH").unwrap());

    let url = launch().env("PATH", &path).args(&["database-url"]).run().stdout;
    let psql = Command::new("psql").args([url.trim(), "-XAtc", "select name from chain_state"]).output().unwrap();
    assert_eq!(psql.stdout, b"gnosis\n", "{psql:?}");

    drop(PrivatePostgres::open(laptop.0.folder.path()));
    fs::write(laptop.file("PG_VERSION"), "98\n").unwrap();
    let (start, doctor) = (launch().run(), launch().args(&["doctor"]).run());
    assert!(start.stderr.contains("apt install postgresql-98"), "{start:?}");
    assert!(doctor.code == Some(1) && doctor.stdout.contains("apt install postgresql-98"), "{doctor:?}");
}
