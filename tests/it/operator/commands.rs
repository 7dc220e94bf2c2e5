//! What the commands tell a new operator.

use std::{fs, process::Command};

use cow_indexer::devnet::{Network, RPC_KEY, Twap, account};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Launch, Stage, open_folder, wait_until};

const GENERATORS: &str = "select count(*) from conditional_order_generator";

#[test]
fn reindex_asks_first_on_a_terminal_and_only_there() {
    let stage = Stage::new();
    stage.gnosis.create(account("alice"), Twap::new(2, 600));
    let reindex = |flags| stage.launch().args(&["reindex", "xdai"]).args(flags);
    stage.index().stop();

    let declined = reindex(&[]).typing("\n").run();
    assert!(declined.code == Some(1) && declined.stdout.contains("Go on?"), "{declined:?}");
    assert_eq!(stage.db.number(GENERATORS), 1);

    for (launch, asks) in
        [(reindex(&[]).typing("y\n"), true), (reindex(&["--yes"]).typing(""), false), (reindex(&[]), false)]
    {
        stage.index().stop();
        let finished = launch.run();
        assert_eq!((finished.code, finished.stdout.contains("Go on?")), (Some(0), asks), "{finished:?}");
        assert_eq!(stage.db.number(GENERATORS), 0);
    }
}

#[test]
fn a_pause_shows_on_a_standby_fails_the_check_and_is_named_by_reindex() {
    let stage = Stage::new();
    let (leader, standby) = (stage.index(), stage.index());
    let command = |port, args| stage.launch().port(port).args(args).run();
    assert_eq!(command(standby.port, &["status", "--check"]).code, Some(0));

    assert_eq!(command(leader.port, &["chain", "pause", "100"]).stdout, "gnosis is paused\n");

    let status = command(standby.port, &["status", "--check"]);
    assert!(status.code == Some(1) && status.stdout.contains("gnosis: it is paused"), "{status:?}");
    assert_eq!(command(standby.port, &["status"]).code, Some(0));
    assert!(command(leader.port, &["reindex", "gnosis"]).stdout.contains("It is paused"));
}

#[test]
fn a_reload_names_the_changes_that_it_ignores() {
    let stage = Stage::new();
    let indexer = stage.index();

    let edits = "LOG_LEVEL=debug\nADMIN_TOKEN=hunter2\nMAINET_RPC_URL=http://127.0.0.1:1";
    fs::write(stage.folder.path().join(".env"), edits).unwrap();
    let (status, body) = indexer.admin("reload");

    assert_eq!(status, 200, "{body}");
    for change in
        ["LOG_LEVEL, which changes only", "ADMIN_TOKEN in .env line 2, which is outranked", "MAINNET_RPC_URL?"]
    {
        assert!(body.contains(change) && indexer.log().contains(change), "{change}: {body}");
    }
    assert!(!body.contains("hunter2"));
    fs::write(stage.folder.path().join(".env"), "DATABASE_SCHEMA=other").unwrap();
    assert!(indexer.admin("reload").1.contains("DATABASE_SCHEMA changes only with a restart"));
}

#[test]
fn the_start_and_config_show_the_version_the_schema_and_the_hosts() {
    let stage = Stage::new();
    let (credentials, database) = stage.db.url.split_once('@').unwrap();
    let rpc_host = stage.gnosis.rpc_url(0).split('/').take(3).collect::<Vec<_>>().join("/");
    let launch = || stage.launch().env("DATABASE_SCHEMA", "my_orders");

    for said in [launch().start().log(), launch().args(&["config"]).run().stdout] {
        for shown in [env!("CARGO_PKG_VERSION"), "my_orders", database.split('/').next().unwrap(), &rpc_host] {
            assert!(said.contains(shown), "no {shown} in {said}");
        }
        assert!(!said.contains(RPC_KEY) && !said.contains(credentials.rsplit(':').next().unwrap()), "{said}");
    }
}

#[test]
fn the_flag_the_status_and_a_metric_give_the_version_and_the_format_that_is_stored() {
    let stage = Stage::new();
    let indexer = stage.index();
    let (version, format) = (env!("CARGO_PKG_VERSION"), stage.db.number("select version from cow_indexer_schema"));

    let printed = stage.launch().args(&["--version"]).run().stdout;
    assert_eq!(printed, format!("cow-indexer {version} (stored format {format})\n"));
    indexer.answers("/status", 200, &format!(r#""version":"{version}","storedFormat":{format}}}"#));
    indexer.answers("/metrics", 200, &format!(r#"build_info{{version="{version}",stored_format="{format}"}} 1"#));
}

#[test]
fn status_leads_with_the_chains_and_it_and_doctor_can_print_json() {
    let stage = Stage::new();
    let indexer = stage.index();
    let run = |args| stage.launch().port(indexer.port).args(args).run().stdout;
    let as_json = |args| serde_json::from_str::<Value>(&run(args)).unwrap();

    let (plain, status) = (run(&["status"]), as_json(&["status", "--json"]));
    let actor = status["actors"][0]["name"].as_str().unwrap();
    assert!(plain.starts_with("CHAIN") && plain.contains("gnosis") && !plain.contains(actor), "{plain}");
    assert!(run(&["status", "--actors"]).contains(actor));
    assert_eq!((&status["ready"], &status["chains"][0]["block"]), (&json!(true), &json!(stage.gnosis.head())));

    assert_eq!(as_json(&["doctor", "--json"])["ok"], true);
    let failed = as_json(&["doctor", "--json", "--set", "DATABASE_MAX_CONNECTIONS=7"]);
    assert!(failed["ok"] == false && failed["problems"][0].to_string().contains("needs at least 8"), "{failed}");

    stage.configure(&[Network::Mainnet, Network::Gnosis], "");
    assert!(run(&["reload"]).contains("started: mainnet"));
}

#[test]
fn a_commands_help_has_only_its_own_flags_and_the_shell_completes_commands() {
    let folder = open_folder();
    let run = |args| Launch::new(folder.path()).args(args).run().stdout;
    let help = run(&["webhook", "add", "--help"]);
    assert!(help.contains("--url") && !help.contains("--database-schema"), "{help}");

    let typed = "COMP_WORDS=(cow-indexer rein); COMP_CWORD=1; $(complete -p cow-indexer | sed 's/.*-F //; s/ .*//') cow-indexer rein cow-indexer";
    let script = format!("{}\n{typed}; echo $COMPREPLY", run(&["completions", "bash"]));
    fs::write(folder.path().join("script"), script).unwrap();
    assert_eq!(Command::new("bash").arg(folder.path().join("script")).output().unwrap().stdout, b"reindex\n");
}

#[test]
fn a_misspelt_variable_is_named_before_the_start_fails() {
    let stage = Stage::new();
    let said = Launch::new(stage.folder.path()).env("MAINET_RPC_URL", &stage.mainnet.rpc_url(0)).run().stderr;
    assert!(said.contains("did you mean MAINNET_RPC_URL?") && said.contains("no chain is set"), "{said}");
}

#[test]
fn a_wrong_password_is_said_once() {
    let stage = Stage::new();
    let url = stage.db.url.replace("://postgres:", "://postgres:hunter2");
    for command in [&[][..], &["serve"], &["verify", "gnosis"]] {
        let said = stage.launch().env("DATABASE_URL", &url).args(command).run().stderr;
        assert_eq!(said.matches("password authentication failed").count(), 1, "{said}");
    }
}

#[test]
fn the_demo_runs_in_a_given_database_and_leaves_its_rows_as_they_were() {
    let stage = Stage::new();
    let twap = stage.gnosis.create(account("erin"), Twap::new(2, 600));
    stage.gnosis.fill(&twap.part(0));
    let real = stage.index();
    stage.db.shows("select count(*) from cow_cache.order_uid_cache", &["1"]);
    real.stop();
    let contents = format!(
        "select (select count(*) from pg_namespace), ({GENERATORS}), (select count(*) from cow_cache.order_uid_cache),
                (select count(*) from cow_cache.composable_order), (select count(*) from cow_cache.owner_drain)"
    );
    let before = stage.db.rows(&contents);

    let mut demo = Launch::new(stage.folder.path()).args(&["demo", "--database-url", &stage.db.url]).ready();
    assert!(demo.graphql("{ partOrders { totalCount } }")["partOrders"]["totalCount"].as_u64() > Some(20));
    wait_until("the demo has cached an order", || {
        stage.db.number("select count(*) from cow_cache.order_uid_cache") > 1
    });
    demo.signal(Signal::SIGINT);

    assert_eq!(demo.exit().code(), Some(0));
    assert_eq!(stage.db.rows(&contents), before);
}
