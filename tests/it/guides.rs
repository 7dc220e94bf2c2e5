//! Follows each guide in `docs/guides` by running its code blocks as they are written. Only the addresses are replaced.

use std::{env, fs, os::unix::fs::PermissionsExt};

use cow_indexer::devnet::{Twap, account};

use crate::{
    api::socket::Socket,
    harness::{Indexer, Launch, Stage, eventually, free_port, wait_until},
};

const SHOW_ORDERS: &str = include_str!("../../docs/guides/show-orders.md");
const STUCK_ORDER: &str = include_str!("../../docs/guides/stuck-order.md");
const REPORT: &str = include_str!("../../docs/guides/report.md");
const NOTIFY: &str = include_str!("../../docs/guides/notify.md");
const SWITCH: &str = include_str!("../../docs/guides/switch.md");
const DEPLOY: &str = include_str!("../../docs/guides/deploy.md");
const BACKUP: &str = include_str!("../../docs/guides/backup.md");

const GENERATORS: &str = "select count(*) from conditional_order_generator";

pub fn code_blocks(page: &'static str, language: &str) -> Vec<&'static str> {
    let blocks = page.split("```").skip(1).step_by(2);
    let found = Vec::from_iter(blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')));
    assert!(!found.is_empty(), "no block of {language}");
    found
}

/// The caller names every block, so a new one cannot go untested.
#[track_caller]
fn steps<const N: usize>(guide: &'static str, language: &str) -> [&'static str; N] {
    code_blocks(guide, language).try_into().expect("the guide has another number of blocks")
}

#[track_caller]
fn has_all(output: &str, words: &[&str]) -> Result<(), String> {
    words.iter().find(|word| !output.contains(*word)).map_or(Ok(()), |word| Err(format!("no {word:?} in {output}")))
}

#[track_caller]
fn query_shows(api: &Indexer, query: &str, words: &[&str]) {
    eventually(|| has_all(&api.graphql(query).to_string(), words));
}

/// The reader's shell. Its `cow-indexer` is the binary with some flags, which point it at the test's own servers.
struct Terminal<'a> {
    stage: &'a Stage,
    port: u16,
    /// Each address in the guide, and what stands in for it.
    addresses: Vec<(&'static str, String)>,
    variables: Vec<(&'static str, String)>,
}

impl<'a> Terminal<'a> {
    fn with_flags(stage: &'a Stage, flags: &str) -> Self {
        let (program, port) = (stage.folder.path().join("cow-indexer"), free_port());
        fs::write(&program, format!("#!/bin/sh\nexec '{}' {flags} \"$@\"\n", env!("CARGO_BIN_EXE_cow-indexer")))
            .unwrap();
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        let path = format!("{}:{}", stage.folder.path().display(), env::var("PATH").unwrap());
        let addresses = vec![("127.0.0.1:42069", format!("127.0.0.1:{port}"))];
        Self { stage, port, addresses, variables: vec![("PATH", path)] }
    }

    fn for_the_demo(stage: &'a Stage) -> Self {
        Self::with_flags(stage, &format!("--database-url '{}'", stage.db.url))
    }

    fn for_the_devnet(stage: &'a Stage) -> Self {
        Self::with_flags(stage, "--config indexer.toml")
    }

    fn launch(&self, script: &str) -> Launch {
        let script = self.addresses.iter().fold(script.to_owned(), |script, (old, new)| script.replace(old, new));
        assert!(!script.contains(".example"), "an address has no stand-in: {script}");
        let shell = Launch::of_program("sh", self.stage.folder.path()).args(&["-euc", &script]).port(self.port);
        self.variables.iter().fold(shell, |shell, (name, value)| shell.env(name, value))
    }

    /// For a block whose last line keeps running. That line replaces the shell, so that the test can stop it.
    fn leave_running(&self, script: &str) -> Launch {
        let (first_lines, last_line) = script.trim_end().rsplit_once('\n').unwrap_or(("", script));
        self.launch(&format!("{first_lines}\nexec env {last_line}"))
    }

    /// Runs the block until it succeeds and prints all the words.
    #[track_caller]
    fn shows(&self, script: &str, words: &[&str]) {
        eventually(|| {
            let finished = self.launch(script).run();
            if finished.code == Some(0) { has_all(&finished.stdout, words) } else { Err(format!("{finished:?}")) }
        });
    }

    #[track_caller]
    fn runs(&self, script: &str) {
        let finished = self.launch(script).run();
        assert_eq!(finished.code, Some(0), "{script}{finished:?}");
    }
}

#[test]
fn the_guides_that_use_the_demo_work_on_it() {
    let stage = Stage::new();
    let mut terminal = Terminal::for_the_demo(&stage);
    terminal.addresses.push(("8080", free_port().to_string()));
    let [start_the_demo, start_the_notifier] = steps(NOTIFY, "sh");
    let demo = terminal.leave_running(start_the_demo).ready();

    let [program] = steps(NOTIFY, "js");
    fs::write(stage.folder.path().join("notifier.mjs"), program).unwrap();
    let notifier = terminal.leave_running(start_the_notifier).spawn();

    show_a_users_orders(&terminal, &demo);
    explain_a_stuck_order(&terminal, &demo);
    make_a_report(&terminal);
    eventually(|| has_all(&notifier.stdout(), &["To 0x", ": Part ", " sold "]));
}

fn show_a_users_orders(terminal: &Terminal, demo: &Indexer) {
    let ([orders, parts, subscription], [lookup]) = (steps(SHOW_ORDERS, "graphql"), steps(SHOW_ORDERS, "sh"));
    query_shows(demo, orders, &[r#""state":"cancelled""#, r#""symbol":""#, r#""averagePrice":""#]);
    query_shows(demo, parts, &[r#""partNumber":1,"#, r#""status":"fulfilled""#]);
    terminal.shows(lookup, &[r#""text":[""#]);

    let mut socket = Socket::open(demo);
    socket.subscribe(subscription);
    assert!(socket.change()["item"]["summary"]["totalParts"].as_u64() > Some(0));
}

fn explain_a_stuck_order(terminal: &Terminal, demo: &Indexer) {
    let ([lookup], [obstacles, causes]) = (steps(STUCK_ORDER, "sh"), steps(STUCK_ORDER, "graphql"));
    terminal.shows(lookup, &["the Safe is not set up"]);
    query_shows(demo, obstacles, &[r#""kind":"fallback_handler""#, "strike not reached", r#""advice":"The"#]);
    query_shows(demo, causes, &[r#""statusReason":""#, r#""cause":""#]);
}

fn make_a_report(terminal: &Terminal) {
    let [statement, volume, fill_rate] = steps(REPORT, "sh");
    terminal.shows(statement, &["sell_amount", ",gnosis,TWAP,0x"]);
    terminal.shows(volume, &[r#""chain":"gnosis""#, r#""sold":""#]);
    terminal.shows(fill_rate, &["app_code,fill_rate\r\n", ",0."]);
}

#[test]
fn deploy_on_one_machine() {
    let stage = Stage::new();
    stage.gnosis.create(account("alice"), Twap::new(2, 600));
    let mut terminal = Terminal::for_the_devnet(&stage);
    terminal.addresses.push(("https://rpc.example/KEY", stage.gnosis.rpc_url(1)));
    terminal.addresses.push(("postgres://cow:PASSWORD@db.example/cow", stage.db.url.clone()));
    let [write_the_settings, doctor, start, status] = steps(DEPLOY, "sh");

    terminal.runs(write_the_settings);
    terminal.shows(doctor, &["CALLS A MONTH"]);
    let _indexer = terminal.leave_running(start).start();
    terminal.shows(status, &["gnosis"]);

    assert_eq!(stage.db.number(GENERATORS), 1);
    assert!(stage.gnosis.rpc_calls(1) > 0);
}

/// Another cow-indexer stands in for the TypeScript one.
#[test]
fn switch_from_another_indexer() {
    let stage = Stage::new();
    stage.gnosis.fill(&stage.gnosis.create(account("alice"), Twap::new(2, 600)).part(0));
    let old = stage.index();
    let mut terminal = Terminal::for_the_devnet(&stage);
    terminal.addresses.push(("https://old-indexer.example", format!("http://127.0.0.1:{}", old.port)));
    terminal.variables.push(("DATABASE_URL", stage.db.url.clone()));
    let [start, status, compare] = steps(SWITCH, "sh");

    let _new = terminal.leave_running(start).start();
    terminal.shows(status, &["gnosis"]);
    terminal.runs(compare);

    assert_eq!(stage.db.number("select count(*) from cow_indexer.trade"), 1);
}

#[test]
fn back_up_restore_and_check() {
    let stage = Stage::new();
    stage.gnosis.create(account("alice"), Twap::new(2, 600));
    let indexer = stage.index();
    let mut terminal = Terminal::for_the_devnet(&stage);
    terminal.variables.push(("DATABASE_URL", stage.db.url.clone()));
    let [backup, restore, check] = steps(BACKUP, "sh");

    terminal.runs(backup);
    stage.gnosis.create(account("bob"), Twap::new(2, 600));
    wait_until("it has the order that the backup lacks", || stage.db.number(GENERATORS) == 2);
    indexer.stop();
    terminal.runs(restore);
    assert_eq!(stage.db.number(GENERATORS), 1);

    let _indexer = terminal.leave_running("cow-indexer").start();
    terminal.shows(check, &["stored format", "gnosis"]);
    stage.db.shows(GENERATORS, &["2"]);
}
