use alloy::primitives::{Address, address};
use tempfile::TempDir;

use super::*;
use crate::domain::{
    chain::blocks::Source,
    ids::{BlockNumber, ChainId},
    posting::eligibility::PostingMode,
};

const HANDLER: Address = address!("00000000000000000000000000000000000abcde");

/// A folder with the given files. One called `cow.toml` is the config file.
struct Setup {
    sources: Sources,
    folder: TempDir,
}

fn files(files: &[(&str, &str)]) -> Setup {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let file = Some(folder.path().join("cow.toml")).filter(|path| path.exists());
    Setup { sources: Sources { folder: folder.path().into(), file, ..Default::default() }, folder }
}

fn toml(text: &str) -> Setup {
    files(&[("cow.toml", text)])
}

fn dotenv(text: &str) -> Setup {
    files(&[(".env", text)])
}

fn environment(variables: &[(&str, &str)]) -> Setup {
    variables.iter().fold(files(&[]), |setup, (name, value)| setup.variable(name, value))
}

impl Setup {
    fn variable(mut self, name: &str, value: &str) -> Self {
        self.sources.environment.insert(name.into(), value.into());
        self
    }

    fn load(&self) -> Settings {
        Settings::load(&self.sources).unwrap()
    }

    fn chain(&self, name: &str) -> Arc<ChainConfig> {
        find_chain(&self.load().chains, name).unwrap().clone()
    }

    fn error(&self) -> String {
        self.without_folder(&Settings::load(&self.sources).unwrap_err().to_string())
    }

    fn without_folder(&self, text: &str) -> String {
        text.replace(&format!("{}/", self.folder.path().display()), "")
    }

    #[track_caller]
    fn fails_with(&self, start: &str, cause: &str) {
        let error = self.error();
        assert!(error.starts_with(start) && error.contains(cause), "{error}");
    }
}

fn texts(urls: &[SecretUrl]) -> Vec<&str> {
    urls.iter().map(|url| url.expose().as_str()).collect()
}

#[test]
fn twelve_chains_are_built_in_and_none_is_active() {
    let settings = files(&[]).load();
    let chains: Vec<_> = settings.chains.iter().map(|chain| format!("{} {}", chain.name, chain.id)).collect();
    assert_eq!(
        chains.join(", "),
        "mainnet 1, bnb 56, gnosis 100, polygon 137, robinhood 4663, base 8453, plasma 9745, arbitrum 42161, \
         avalanche 43114, ink 57073, linea 59144, sepolia 11155111"
    );
    assert_eq!((settings.host.as_str(), settings.port, &settings.database.url), ("127.0.0.1", 42069, &None));
    assert!(settings.require_a_chain().unwrap_err().to_string().contains("GNOSIS_RPC_URL="));
}

#[test]
fn an_rpc_url_is_all_that_a_built_in_chain_needs() {
    for chain in files(&[]).load().chains {
        let settings = environment(&[(&chain.rpc_variable(), "http://127.0.0.1:1")]).load();
        settings.require_a_chain().unwrap();
        assert_eq!(Vec::from_iter(settings.active_chains().map(|active| active.id)), [chain.id]);
        assert!(chain.handlers.values().any(|order_type| order_type.0.name == "TWAP"), "{}", chain.name);
        assert!(chain.sources.contains_key(&Source::ComposableCow), "{}", chain.name);
    }
}

#[test]
fn each_layer_beats_the_one_below_and_is_named_as_the_origin() {
    let port = |setup: &Setup| {
        let settings = setup.load();
        let line = settings.in_force.iter().find(|line| line.name == "PORT").unwrap();
        format!("{} from {}", settings.port, setup.without_folder(&line.origin))
    };
    let layers = [("cow.toml", "port = 1"), (".env", "\nPORT=2"), (".env.local", "PORT=3")];
    assert_eq!(port(&files(&[])), "42069 from default");
    assert_eq!(port(&files(&layers[..1])), "1 from cow.toml line 1");
    assert_eq!(port(&files(&layers[..2])), "2 from .env line 2");
    assert_eq!(port(&files(&layers)), "3 from .env.local line 1");
    let mut setup = files(&layers).variable("PORT", "4");
    assert_eq!(port(&setup), "4 from environment");
    setup.sources.flags.insert("PORT".into(), "5".into());
    assert_eq!(port(&setup), "5 from command line");
}

#[test]
fn an_empty_variable_is_unset() {
    let settings = dotenv("PORT=7\nGNOSIS_RPC_URL=\nADMIN_TOKEN=\"\"\nHOST= # none").variable("PORT", " ").load();
    assert_eq!((settings.port, settings.active_chains().count()), (7, 0));
    assert_eq!((settings.host.as_str(), settings.admin_token), ("127.0.0.1", None));
}

#[test]
fn a_dotenv_file_reads_the_same_however_it_was_saved() {
    let clean = dotenv("GNOSIS_RPC_URL=http://127.0.0.1:1/key\n").chain("gnosis");
    assert_eq!(texts(&clean.rpc_urls), ["http://127.0.0.1:1/key"]);
    for text in [
        "\u{feff}GNOSIS_RPC_URL=http://127.0.0.1:1/key",
        "# the node\r\n\r\nGNOSIS_RPC_URL=http://127.0.0.1:1/key\r\n",
        "GNOSIS_RPC_URL=\"http://127.0.0.1:1/key\"\r\n",
        "GNOSIS_RPC_URL='http://127.0.0.1:1/key' # the node",
        "# the node\rGNOSIS_RPC_URL=http://127.0.0.1:1/key\r",
        "export GNOSIS_RPC_URL=http://127.0.0.1:1/key",
        "  GNOSIS_RPC_URL =\thttp://127.0.0.1:1/key  # the node",
        "gnosis_rpc_url=http://127.0.0.1:1/key",
        "GNOSIS_RPC_URL=http://127.0.0.1:1/key/",
        "OTHER_PROGRAM=\"two\nlines\"\nGNOSIS_RPC_URL=http://127.0.0.1:1/key,",
    ] {
        assert_eq!(dotenv(text).chain("gnosis"), clean, "{text:?}");
    }
}

#[test]
fn a_password_in_a_dotenv_file_is_taken_as_written() {
    let url = r"postgres://cow:a$HOME#b=c\n\$@127.0.0.1/cow";
    for quote in ["", "'", "\"", "`"] {
        let text = format!("DATABASE_URL={quote}{url}{quote} # ours");
        assert_eq!(dotenv(&text).load().database.url, Some(Secret::new(url)), "{text}");
    }
}

#[test]
fn a_config_file_reads_the_same_however_it_was_saved() {
    let text = format!("[chains.gnosis]\nrpc_url = \"http://127.0.0.1:1/key\"\nhandlers.TWAP = [\"{HANDLER:#x}\"]\n");
    let clean = toml(&text).chain("gnosis");
    assert_eq!((clean.handlers[&HANDLER].0.name, texts(&clean.rpc_urls)), ("TWAP", vec!["http://127.0.0.1:1/key"]));
    for variant in [
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        text.replace('"', "'"),
        text.replace(" = ", "\t=   "),
        text.replace("gnosis", "Gnosis").replace("TWAP", "twap"),
        text.replace("abcde", "ABCDE"),
        text.replace("/key", "/key/"),
        text.replace("[\"", "\" ").replace("\"]", " \""),
    ] {
        assert_eq!(toml(&variant).chain(" GNOSIS"), clean, "{variant:?}");
    }
}

#[test]
fn a_fault_is_named_with_its_file_line_and_cause() {
    dotenv("# ours\nPORT=http").fails_with(".env line 2: ", "PORT must be a port from 0 to 65535, not \"http\"");
    dotenv("PORT 80").fails_with(".env line 1: ", "expected NAME=value");
    dotenv("\n\nHOST=\"here\nPORT=1").fails_with(".env line 3: ", "quote is never closed");
    dotenv("HOST=“here”").fails_with(".env line 1: ", "curly quotes");
    dotenv("HOST='here' there").fails_with(".env line 1: ", "text after the closing quote");
    environment(&[("GNOSIS_WS_RPC_URL", "http://127.0.0.1")]).fails_with("environment: GNOSIS_WS_RPC_URL", "ws://");
    environment(&[("MAX_GENERATORS_PER_BLOCK_1", "0")]).fails_with("environment: MAX_GENERATORS", "above 0");
    environment(&[("DATABASE_SCHEMA", "cow_cache")]).fails_with("environment: DATABASE_SCHEMA", "not cow_cache");
    toml("\nport\u{a0}= 1").fails_with("cow.toml line 2: ", "no-break space");
    toml("host = “here”").fails_with("cow.toml line 1: ", "curly quotes");
    toml("```toml\nport = 1\n```").fails_with("cow.toml line 1: ", "Markdown fence");
    toml("port = 1\nport = 2").fails_with("cow.toml line 2: ", "duplicate key");
    toml("\nlog_format = \"xml\"").fails_with("cow.toml line 2: ", "text or json");
    toml("[chains.base]\n\nshed_factories = [\"0x12\"]").fails_with("cow.toml line 3: ", "\"0x12\" is not an address");
    toml("[chains.base]\nblock_time_seconds = 0.0").fails_with("cow.toml line 1: ", "must be above 0");
    toml("[chains.base]\nid = 100").fails_with("", "have the same id");
    toml("[every_chain]\nrpc_url = \"http://127.0.0.1\"").fails_with("cow.toml line 2: ", "under one [chains.NAME]");
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let setup = toml("");
    let path = setup.sources.file.as_ref().unwrap();
    std::fs::write(path, b"\xff\xfep\0o\0r\0t\0").unwrap();
    setup.fails_with("cannot read cow.toml: ", "save it as UTF-8");
    std::fs::remove_file(path).unwrap();
    setup.fails_with("cannot read cow.toml: ", "No such file");
}

#[test]
fn an_unknown_word_in_a_config_file_suggests_the_right_one() {
    for (text, line, suggestion) in [
        ("databse_schema = \"cow\"", 1, "database_schema"),
        ("[chain.gnosis]\nid = 100", 1, "chains"),
        ("[chains.gnosis]\nrcp_url = \"http://127.0.0.1\"", 2, "rpc_url"),
        ("[chains.gnossis]\nrpc_url = \"http://127.0.0.1\"", 1, "gnosis"),
        ("[every_chain.handlers]\nStopLos = []", 2, "StopLoss"),
        ("[every_chain.adapters]\nDeptSwap = []", 2, "DebtSwap"),
    ] {
        toml(text).fails_with(&format!("cow.toml line {line}: "), &format!("did you mean `{suggestion}`?"));
    }
}

#[test]
fn secrets_are_in_no_error_and_no_report() {
    for setup in [
        dotenv("GNOSIS_RPC_URL=node.invalid/hunter2"),
        dotenv("DATABASE_URL=mysql://cow:hunter2@127.0.0.1"),
        dotenv("ADMIN_TOKEN hunter2"),
        dotenv("ADMIN_TOKEN=\"hunter2"),
        dotenv("ORDERBOOK_API_KEY=hunter2é"),
        toml("admin_token = hunter2"),
        toml("admin_tokn = \"hunter2\""),
        toml("[chains.gnosis]\nrpc_url = \"http://127.0.0.1/hunter2"),
        toml("[chains.gnosis]\nrpc = \"http://127.0.0.1/hunter2\""),
        toml("[chains]\ngnosis = \"http://127.0.0.1/hunter2\""),
    ] {
        assert!(!setup.error().contains("hunter2"), "{}", setup.error());
    }
    let settings = environment(&[
        ("GNOSIS_RPC_URL", "http://127.0.0.1/hunter2"),
        ("GNOSIS_WS_RPC_URL", "ws://127.0.0.1/?key=hunter2"),
        ("ORDERBOOK_API_URL", "http://hunter2@127.0.0.1"),
        ("ORDERBOOK_API_KEY", "hunter2"),
        ("DATABASE_URL", "postgres://cow:hunter2@127.0.0.1"),
        ("ADMIN_TOKEN", "hunter2"),
    ]);
    assert!(!format!("{:?}", settings.load()).contains("hunter2"));
}

#[test]
fn a_servers_words_lose_the_key_that_they_quote() {
    let chain = environment(&[("GNOSIS_RPC_URL", "http://127.0.0.1/v2/hunter2?key=swordfish")]).chain("gnosis");
    assert_eq!(chain.rpc_urls[0].scrub("no hunter2 at v2,\nnor swordfish"), "no … at v2, nor …");
}

#[test]
fn several_urls_keep_their_order() {
    let expected = ["http://127.0.0.1:2/", "http://127.0.0.1:1/"];
    assert_eq!(texts(&environment(&[("BASE_RPC_URL", &expected.join(" , "))]).chain("base").rpc_urls), expected);
    assert_eq!(texts(&toml(&format!("chains.base.rpc_url = {expected:?}")).chain("base").rpc_urls), expected);
}

#[test]
fn only_the_public_orderbook_has_a_rate_limit_by_default() {
    let orderbook = |name, value| {
        let setup = environment(&[("GNOSIS_RPC_URL", "http://127.0.0.1"), (name, value)]);
        let (chain, in_all) = (setup.chain("gnosis"), setup.load().orderbook_rate_limit);
        format!("{} {:?} {in_all:?}", chain.orderbook_url.expose(), chain.orderbook_allowance)
    };
    assert_eq!(orderbook("ORDERBOOK_API_URL", ""), "https://api.cow.fi/xdai Some(288) None");
    assert_eq!(orderbook("ORDERBOOK_RATE_LIMIT", "30"), "https://api.cow.fi/xdai None Some(30)");
    assert_eq!(orderbook("ORDERBOOK_API_KEY", "key"), "https://partners.cow.fi/xdai None None");
    assert_eq!(orderbook("ORDERBOOK_API_URL", "http://127.0.0.1/book/"), "http://127.0.0.1/book/xdai None None");
    assert_eq!(orderbook("ORDERBOOK_API_URL_100", "http://127.0.0.1/own"), "http://127.0.0.1/own None None");
}

#[test]
fn the_references_variables_keep_their_meaning() {
    let setup = environment(&[
        ("DATABASE_URL", "postgres://127.0.0.1/public"),
        ("DATABASE_PRIVATE_URL", "postgres://127.0.0.1/private"),
        ("PONDER_LOG_LEVEL", "debug"),
        ("READINESS_MAX_LAG_SECONDS", "60"),
        ("READINESS_MAX_LAG_SECONDS_1", "0"),
        ("READINESS_MAX_LAG_SECONDS_100", "30"),
        ("ETH_GET_LOGS_BLOCK_RANGE_100", "500"),
        ("DISABLE_SETTLEMENT_FACTORY_CHECK", "true"),
        ("PONDER_EXPERIMENTAL_DB", "platform"),
    ]);
    let (settings, mainnet, gnosis) = (setup.load(), setup.chain("mainnet"), setup.chain("gnosis"));
    assert_eq!(settings.database.url, Some(Secret::new("postgres://127.0.0.1/private")));
    assert_eq!(settings.log_level, tracing::Level::DEBUG);
    assert_eq!([mainnet.max_lag.as_secs(), gnosis.max_lag.as_secs()], [60, 30]);
    assert_eq!([mainnet.caps.log_range, gnosis.caps.log_range], [100_000, 500]);
    assert!(!gnosis.sources.keys().any(|source| matches!(source, Source::AdapterFactory(_))));
}

#[test]
fn a_new_chain_takes_three_keys_and_inherits_the_shared_contracts() {
    let text = "[chains.optimism]\nid = 10\norderbook_path = \"optimism\"\ncomposable_cow_from = 1_000\n";
    let chain = toml(text).variable("OPTIMISM_RPC_URL", "http://127.0.0.1:1").chain("optimism");
    assert_eq!((chain.id, chain.rpc_urls.len()), (ChainId(10), 1));
    assert_eq!(chain.orderbook_url.expose().path(), "/optimism");
    assert_eq!(chain.sources[&Source::ComposableCow], BlockNumber(1_000));
    assert_eq!(chain.handlers, files(&[]).chain("ink").handlers);
    toml(&text.replace("id = 10", "")).fails_with("cow.toml line 1: ", "needs `id`");
}

#[test]
fn a_config_file_adds_to_one_chains_lists_and_leaves_the_others_equal() {
    let (before, after) = (files(&[]), toml(&format!("[chains.gnosis]\nshed_factories = \"{HANDLER}\"")));
    let mut expected = before.chain("gnosis").sources.clone();
    expected.insert(Source::ShedFactory(HANDLER), BlockNumber(41_469_991));
    assert_eq!(after.chain("gnosis").sources, expected);
    assert_eq!(after.chain("mainnet"), before.chain("mainnet"));
}

#[test]
fn a_factory_starts_at_its_own_block_until_a_later_layer_says_otherwise() {
    let old_sheds = address!("00e989b87700514118fa55326cd1cce82faebef6");
    let old_loans = address!("43c658ea38bbfd897706fdb35e2468ef5d8f6927");
    let starts = |text: &str| {
        let sources = toml(&format!("[chains.mainnet]\n{text}")).chain("mainnet").sources.clone();
        [Source::ShedFactory(old_sheds), Source::AdapterFactory(old_loans)].map(|source| sources[&source].0)
    };
    assert_eq!(starts(""), [20_720_249, 23_760_000]);
    assert_eq!(starts(&format!("shed_factories = '{old_sheds}'")), [20_720_249, 23_760_000]);
    assert_eq!(starts(&format!("shed_factories = [{{ address = '{old_sheds}', from = 7 }}]")), [7, 23_760_000]);
    assert_eq!(starts("sheds_from = 8\nflash_loans_from = 9"), [8, 9]);
    for item in ["{ from = 7 }", "{ address = '0x', form = 7 }", "{ address = '0x', from = -7 }"] {
        toml(&format!("[chains.base]\nshed_factories = [{item}]")).fails_with("cow.toml line 2: ", "from = BLOCK");
    }
}

#[test]
fn a_chain_is_found_by_its_id_or_a_common_name_and_only_a_close_name_is_suggested() {
    let chains = files(&[]).load().chains;
    let find = |name| find_chain(&chains, name).map_or_else(|error| error.to_string(), |chain| chain.name.clone());
    let found = ["xdai", "100", "Gnosis Chain", "arbitrum_one", "BSC", "ethereum"].map(find);
    assert_eq!(found, ["gnosis", "gnosis", "gnosis", "arbitrum", "bnb", "mainnet"]);
    assert_eq!(find("gnossis"), "unknown chain \"gnossis\"; did you mean `gnosis`?");
    for name in ["10", "optimism", "celo", ""] {
        assert!(find(name).contains(": the chains are mainnet, bnb"), "{}", find(name));
    }
}

#[test]
fn a_misspelt_variable_gets_a_warning_and_another_programs_gets_none() {
    for (name, hint) in [
        ("MAINET_RPC_URL", "did you mean MAINNET_RPC_URL?"),
        ("DATABSE_URL", "did you mean DATABASE_URL?"),
        ("database_url", "did you mean DATABASE_URL?"),
        ("XDAI_WS_RPC_URL", "did you mean GNOSIS_WS_RPC_URL?"),
        ("OPTIMISM_RPC_URL", "no chain has that name"),
        ("RPC_URL", "as in GNOSIS_RPC_URL"),
    ] {
        let [warning] = environment(&[(name, "hunter2")]).load().misspelt.try_into().unwrap();
        assert!(warning.starts_with(name) && warning.ends_with(hint) && !warning.contains("hunter2"), "{warning}");
    }
    let others = ["HOME", "HOSTNAME", "POST", "LOGNAME", "POSTGRES_PASSWORD", "DATABASE_USER", "XDG_DATA_DIRS"];
    assert_eq!(environment(&others.map(|name| (name, "x"))).load().misspelt, [""; 0]);
}

#[test]
fn a_url_is_shown_as_its_host_without_a_key_in_it() {
    let urls = "https://me:pw@rpc.example/v2/key?k=v,http://0123456789abcdef0123.rpc.example:8545";
    let settings = environment(&[("BASE_RPC_URL", urls), ("DATABASE_URL", "postgres://me:pw@db:6/cow")]).load();
    let shown = |name| settings.in_force.iter().find(|line| line.name == name).unwrap().shown.as_str();
    assert_eq!(shown("BASE_RPC_URL"), "https://rpc.example,http://….rpc.example:8545");
    assert_eq!(shown("DATABASE_URL"), "db:6");
}

#[test]
fn finality_keeps_its_time_when_blocks_come_faster_and_its_depth_when_they_come_slower() {
    let setup = environment(&[]);
    let base = setup.chain("base");
    assert_eq!(base.finality_depth(), 20 * 60 * 5);

    base.measured_interval.set(Duration::from_millis(50));
    assert_eq!([base.finality_depth(), base.policy().finality_blocks], [20 * 60 * 20; 2]);
    assert_eq!(base, setup.chain("base"), "a reload would restart the chain");

    base.measured_interval.set(Duration::from_secs(30));
    assert_eq!(base.finality_depth(), 20 * 60 * 5);
}

#[test]
fn fast_chains_are_followed_in_steps_and_an_operator_can_lengthen_them() {
    let steps = |variables| {
        let setup = environment(variables);
        ["mainnet", "gnosis", "polygon", "base"].map(|name| setup.chain(name).step().as_secs())
    };
    assert_eq!(steps(&[]), [0, 0, 2, 2]);
    assert_eq!(steps(&[("POLL_SECONDS", "10"), ("POLL_SECONDS_100", "600")]), [0, 600, 10, 10]);
    assert!(environment(&[("POLL_SECONDS", "600")]).chain("gnosis").allowed_lag() > Duration::from_secs(800));

    let mainnet = environment(&[]).chain("mainnet");
    mainnet.measured_interval.set(Duration::from_millis(500));
    assert_eq!(mainnet.step().as_secs(), 2);
}

#[test]
fn posting_is_off_by_default_and_a_chain_can_have_its_own_mode() {
    assert!(environment(&[]).load().chains.iter().all(|chain| chain.posting.mode == PostingMode::Off));
    let setup = environment(&[("POST_ORDERS", "Dry-Run"), ("POST_ORDERS_100", "backup"), ("POST_ORDERS_1", "off")]);
    let modes = ["base", "gnosis", "mainnet"].map(|name| setup.chain(name).posting.mode);
    assert_eq!(modes, [PostingMode::DryRun, PostingMode::Backup, PostingMode::Off]);
    assert!(environment(&[("POST_ORDERS", "true")]).error().contains("off, dry_run or backup"));
}

#[test]
fn the_posters_lists_take_ids_as_they_are_pasted_and_refuse_a_broken_one() {
    let (id, other) = ("7".repeat(75), Address::repeat_byte(0xab));
    let skip = format!("gno:{HANDLER}, {id}\n{}", other.to_string().to_uppercase());
    let posting =
        environment(&[("POST_ORDERS", "backup"), ("POST_ORDERS_SKIP", &skip)]).chain("gnosis").posting.clone();
    assert_eq!(Vec::from_iter(posting.skipped_addresses), [HANDLER, other]);
    assert_eq!(Vec::from_iter(posting.skipped_generators.iter().map(ToString::to_string)), [id.as_str()]);

    let cut_short = format!("{other},{}", &HANDLER.to_string()[..41]);
    for (name, value) in [("POST_ORDERS_SKIP", &cut_short), ("POST_ORDERS_FOR", &id)] {
        assert!(environment(&[(name, value)]).error().contains("is not one"), "{name}");
    }
}
