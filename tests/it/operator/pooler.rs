//! Postgres behind PgBouncer.

use std::{
    fs,
    net::TcpStream,
    process::{Child, Stdio},
};

use cow_indexer::devnet::{Twap, account};

use super::server::Server;
use crate::harness::{Database, Stage, free_port, rows::generator, wait_until};

struct Pooler {
    process: Child,
    url: String,
}

impl Pooler {
    fn start(server: &Server, settings: &str) -> Self {
        let port = free_port();
        let ini = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\ndefault_pool_size = 30\n{settings}\n",
            server.port
        );
        fs::write(server.data().join("pooler.ini"), ini).unwrap();
        let process = server.shell("exec pgbouncer pooler.ini").stderr(Stdio::null()).spawn().unwrap();
        let mut pooler = Self { process, url: format!("postgres://postgres@127.0.0.1:{port}/postgres") };
        wait_until("PgBouncer listens", || {
            assert_eq!(pooler.process.try_wait().unwrap(), None, "this test needs PgBouncer");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        pooler
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn a_pooler_that_shares_sessions_is_refused_before_anything_is_set_in_them() {
    let (stage, server) = (Stage::new(), Server::start(""));
    for (settings, open_sessions) in [
        ("pool_mode = transaction", 0),
        ("pool_mode = transaction\nserver_round_robin = 1", 2),
        ("pool_mode = transaction\nserver_round_robin = 1", 3),
        ("pool_mode = statement", 0),
    ] {
        let pooler = Pooler::start(&server, settings);
        let others: Vec<_> = (0..open_sessions).map(|_| Database::connect(&pooler.url)).collect();
        for statement in ["begin", "commit"] {
            others.iter().for_each(|client| drop(client.rows(statement)));
        }
        for command in [&[][..], &["serve"]] {
            let finished = stage.launch().env("DATABASE_URL", &pooler.url).args(command).run();
            assert!(
                finished.code == Some(2) && finished.stderr.contains("transaction mode"),
                "{settings}: {finished:?}"
            );
        }
        let changed = "select name from pg_settings where source = 'session' and name <> 'application_name'";
        assert_eq!(Database::connect(&pooler.url).rows(changed), [""; 0]);
    }
}

#[test]
fn a_pooler_in_session_mode_is_as_good_as_postgres() {
    let (stage, server) = (Stage::new(), Server::start(""));
    let pooler = Pooler::start(&server, "pool_mode = session");
    let _indexer = stage.launch().env("DATABASE_URL", &pooler.url).ready();

    let twap = stage.gnosis.create(account("alice"), Twap::new(2, 600));

    server.db.shows(&generator(&twap, "part_orders_count"), &["2"]);
}
