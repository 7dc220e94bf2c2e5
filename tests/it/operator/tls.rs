//! URLs against a Postgres with TLS. Each must let us in exactly when it lets `psql` in.

use cow_indexer::devnet::{Twap, account};

use super::server::Server;
use crate::harness::{Launch, Stage, rows::generator};

const RULES: &str = "hostnossl all secure all reject
                     hostssl all plain all reject
                     hostssl all holder all cert";

/// `signed` is as it should be. `own` is its own authority, and those called `old` are of version 1.
const CERTIFICATES: &str = "set -e; umask 077; key='-nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1'
    own() { name=$1; shift; openssl req -x509 $key -keyout $name.key -out $name.crt \"$@\"; }
    version_1() { name=$1; subject=$2; shift 2
        openssl req -new -nodes -newkey rsa:2048 -subj /CN=$subject -keyout $name.key -out $name.csr
        openssl x509 -req -in $name.csr -out $name.crt \"$@\"; }
    by_root='-CA root.crt -CAkey root.key'
    own root -subj /CN=authority
    own stranger -subj /CN=authority
    own own -subj /CN=localhost
    own signed -subj /CN=db $by_root -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE
    version_1 old localhost -key old.key
    version_1 old_signed localhost $by_root
    own holder -subj /CN=holder $by_root -addext basicConstraints=CA:FALSE";

struct Secured(Server);

impl Secured {
    fn start() -> Self {
        let server = Server::start(RULES);
        server.db.rows("create role secure login superuser; create role plain login; create role holder login");
        server.run(CERTIFICATES);
        server.set("ssl_ca_file", "root.crt");
        let secured = Self(server);
        secured.present("signed");
        secured.0.set("ssl", "on");
        secured
    }

    fn present(&self, name: &str) {
        self.0.set("ssl_key_file", &format!("{name}.key"));
        self.0.set("ssl_cert_file", &format!("{name}.crt"));
    }

    /// `user@host?parameters`, where `~` is the folder of the certificates.
    fn url(&self, short: &str) -> String {
        let (address, parameters) = short.split_once('?').unwrap();
        let parameters = parameters.replace('~', &self.0.data().display().to_string());
        format!("postgres://{address}:{}/postgres?{parameters}", self.0.port)
    }

    /// What we say, unless we get as far as finding the schema empty.
    fn refusal(&self, url: &str) -> Option<String> {
        let launch = Launch::new(self.0.folder.path()).env("HOME", "/nonexistent").env("DATABASE_URL", url);
        let launch = launch.env("SSL_CERT_FILE", &self.0.data().join("root.crt").display().to_string());
        Some(launch.args(&["serve"]).run().stderr).filter(|said| !said.contains("has no tables yet"))
    }

    /// An empty `cause` means that it connects.
    #[track_caller]
    fn ours(&self, short: &str, cause: &str) {
        let refusal = self.refusal(&self.url(short));
        let as_expected = refusal.as_ref().map_or(cause.is_empty(), |said| !cause.is_empty() && said.contains(cause));
        assert!(as_expected, "{short}: expected {cause:?}, and got {refusal:?}");
    }

    #[track_caller]
    fn like_psql(&self, short: &str, cause: &str) {
        self.ours(short, cause);
        let psql = self.0.shell(&format!("psql -Xwc select '{}'", self.url(short))).output().unwrap();
        assert_eq!(psql.status.success(), cause.is_empty(), "{short}: {psql:?}");
    }
}

#[test]
fn each_sslmode_makes_libpqs_checks_and_fallbacks() {
    let server = Secured::start();
    for (url, cause) in [
        ("secure@127.0.0.1?sslmode=require", ""),
        ("secure@127.0.0.1?ssl=true", ""),
        ("plain@127.0.0.1?ssl=true", "pg_hba.conf"),
        ("secure@127.0.0.1?sslmode=disable&sslrootcert=/missing", "pg_hba.conf"),
        ("secure@127.0.0.1?sslmode=allow", ""),
        ("plain@127.0.0.1?sslmode=prefer", ""),
        ("plain@127.0.0.1?sslmode=prefer&sslrootcert=~/stranger.crt", ""),
        ("secure@127.0.0.1?sslmode=prefer&sslrootcert=~/stranger.crt", "certificate"),
        ("secure@127.0.0.1?sslmode=require&sslrootcert=~/stranger.crt", "certificate"),
        ("secure@127.0.0.1?sslmode=verify-ca&sslrootcert=~/root.crt&gssencmode=disable", ""),
        ("secure@127.0.0.1?sslmode=verify-full&sslrootcert=~/root.crt", "certificate"),
        ("secure@localhost?sslmode=verify-full&sslrootcert=~/root.crt&target_session_attrs=primary", ""),
        ("secure@localhost?sslmode=verify-full&sslrootcert=/missing", "cannot read /missing"),
        ("secure@localhost?sslmode=requir", "sslmode must be"),
        ("secure@localhost?pgbouncer=true", "`pgbouncer`"),
        ("holder@localhost?sslmode=require&sslcert=~/holder.crt&sslkey=~/holder.key", ""),
        ("holder@localhost?sslmode=require&sslcert=~/holder.crt&sslkey=~/old.key", "not the key"),
        ("holder@localhost?sslmode=require", "certificate"),
    ] {
        server.like_psql(url, cause);
    }
    // A psql before version 16 does not know `system`.
    server.ours("secure@localhost?sslrootcert=system", "");
    server.ours("secure@127.0.0.1?sslrootcert=system", "certificate");
    server.ours("secure@localhost?sslrootcert=system&sslmode=require", "needs sslmode=verify-full");

    let pairs = format!("host=127.0.0.1 port={} user=secure dbname=postgres sslmode=verify-full", server.0.port);
    assert!(server.refusal(&pairs).unwrap().contains("certificate"));
    assert_eq!(server.refusal(&pairs.replace("127.0.0.1", "localhost")), None);

    server.0.set("ssl_max_protocol_version", "TLSv1.2");
    server.like_psql("plain@127.0.0.1?sslmode=prefer&ssl_min_protocol_version=TLSv1.3", "");
    server.like_psql("secure@127.0.0.1?sslmode=require&ssl_min_protocol_version=TLSv1.3", "handshake");
}

#[test]
fn a_self_signed_certificate_is_judged_as_libpq_does() {
    let server = Secured::start();
    server.present("own");
    server.like_psql("secure@127.0.0.1?sslmode=require", "");
    server.like_psql("secure@127.0.0.1?sslmode=require&ssl_max_protocol_version=TLSv1.2", "");
    server.like_psql("secure@localhost?sslmode=verify-full&sslrootcert=~/own.crt", "");
    server.like_psql("secure@127.0.0.1?sslmode=verify-full&sslrootcert=~/own.crt", "certificate");
    server.like_psql("secure@localhost?sslmode=verify-ca&sslrootcert=~/stranger.crt", "certificate");
}

#[test]
fn a_version_1_certificate_is_refused_by_name_and_never_leads_to_plain_text() {
    let server = Secured::start();
    server.ours("holder@localhost?sslmode=require&sslcert=~/old_signed.crt&sslkey=~/old_signed.key", "version 1");
    for (name, root) in [("old", "old"), ("old_signed", "root")] {
        server.present(name);
        // This role would be let in without TLS too.
        server.ours("postgres@127.0.0.1?sslmode=prefer", "version 1");
        server.ours("secure@127.0.0.1?sslmode=require&ssl_max_protocol_version=TLSv1.2", "version 1");
        server.ours(&format!("secure@localhost?sslmode=verify-full&sslrootcert=~/{root}.crt"), "version 1");
    }
}

#[test]
fn every_connection_of_an_indexer_is_encrypted() {
    let (stage, server) = (Stage::new(), Secured::start());
    let twap = stage.gnosis.create(account("alice"), Twap::new(2, 600));
    let url = server.url("postgres@localhost?sslmode=verify-full&sslrootcert=~/root.crt");
    let _indexer = stage.launch().env("DATABASE_URL", &url).ready();

    assert_eq!(server.0.db.rows(&generator(&twap, "part_orders_count")), ["2"]);
    server.0.db.shows(
        "select distinct ssl from pg_stat_ssl join pg_stat_activity using (pid) where application_name = 'cow-indexer'",
        &["t"],
    );
}
