//! The commands and flags, and their help.

use std::{path::PathBuf, sync::LazyLock};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};

use super::webhook::WebhookAction;
use crate::{VERSION, config::Sources, domain::ids::BlockNumber, store::schema};

static VERSION_LINE: LazyLock<String> = LazyLock::new(|| format!("{VERSION} (stored format {})", schema::version()));

/// Indexes CoW Protocol's programmatic orders into Postgres, and serves them over GraphQL, REST and SQL.
///
/// With no command, it indexes every chain that has an RPC URL, and serves the API.
#[derive(Parser)]
#[command(name = "cow-indexer", version = VERSION_LINE.as_str(), after_help = "Run with --help for every setting, and examples.", after_long_help = include_str!("help.txt"))]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// A TOML file of settings and chains, laid over the built-in ones
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, global = true)]
    host: Option<String>,
    /// The port to listen on [default: 42069]
    #[arg(long, global = true)]
    port: Option<String>,
    /// The Postgres to use [default: a private one in the data directory]
    #[arg(long, global = true, value_name = "URL")]
    database_url: Option<String>,
    /// The schema that holds the tables [default: public]
    #[arg(long, global = true, value_name = "NAME")]
    database_schema: Option<String>,
    /// Where the private Postgres lives [default: ~/.local/share/cow-indexer]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<String>,
    /// text or json [default: text]
    #[arg(long, global = true, value_name = "FORMAT")]
    log_format: Option<String>,
    /// error, warn, info, debug or trace [default: info]
    #[arg(long, global = true, value_name = "LEVEL")]
    log_level: Option<String>,
    /// Any setting, by the name of its variable. May be repeated
    #[arg(long, global = true, value_name = "NAME=VALUE")]
    set: Vec<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Only answer queries. It works on a read-only connection or a replica
    Serve,
    /// Index a built-in pretend chain that keeps trading. It needs no network and no settings
    ///
    /// With --database-url it makes a schema of its own there, and drops it at the end. The variable DATABASE_URL
    /// is ignored, so that the demo never writes to a real database by accident.
    Demo,
    /// Try every RPC endpoint, the orderbook and the database, and change nothing. It exits with 1 if something
    /// would stop the indexer
    Doctor {
        /// Print the findings as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the settings in force and where each came from, with secrets hidden
    Config,
    /// Show how a running indexer's chains are doing, and any actor that is in trouble
    Status(Status),
    /// Say what became of an order. It exits with 1 if there is none
    Lookup {
        /// An address, a transaction hash, an order UID or an order's id, or a link that holds one
        text: String,
        /// Where the indexer listens [default: from HOST and PORT]
        #[arg(long)]
        url: Option<url::Url>,
    },
    /// Have a running indexer read its config file and .env files again. It needs ADMIN_TOKEN
    Reload {
        /// Where it listens [default: from HOST and PORT]
        #[arg(long)]
        url: Option<url::Url>,
    },
    /// Restart, pause or resume one chain of a running indexer. It needs ADMIN_TOKEN
    Chain {
        action: Action,
        /// The chain's name or id, such as gnosis or 100
        name: String,
        /// Where the indexer listens [default: from HOST and PORT]
        #[arg(long)]
        url: Option<url::Url>,
    },
    /// Add, list, test, change or delete the webhooks of a running indexer. It needs ADMIN_TOKEN
    #[command(alias = "webhooks")]
    Webhook {
        #[command(subcommand)]
        action: WebhookAction,
        /// Where the indexer listens [default: from HOST and PORT]
        #[arg(long, global = true)]
        url: Option<url::Url>,
    },
    /// Compare the stored logs with the chain. It exits with 1 if they differ, and can run beside the indexer
    Verify(Verify),
    /// Compare a running indexer's rows with another's. It exits with 1 if a difference is unexplained
    Compare(Compare),
    /// Delete one chain's rows, so that it is indexed afresh. cow_cache is kept
    Reindex {
        /// The chain's name or id, such as gnosis or 100
        chain: String,
        /// Do not ask first. Without a terminal it never asks
        #[arg(long, short)]
        yes: bool,
    },
    /// Save the schema and cow_cache in a file. It can run beside the indexer
    Backup { file: PathBuf },
    /// Load a backup, all or nothing. The schema must be empty, unless --overwrite is given
    Restore {
        file: PathBuf,
        /// Replace what the schema holds
        #[arg(long)]
        overwrite: bool,
        /// Leave the webhooks out, for a copy that will run beside the original
        #[arg(long)]
        without_webhooks: bool,
    },
    /// Print a URL for psql, password included: psql "$(cow-indexer database-url)"
    DatabaseUrl,
    /// Print a script that completes commands and flags: source <(cow-indexer completions bash)
    #[command(alias = "completion")]
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
pub struct Status {
    /// Where it listens [default: from HOST and PORT]
    #[arg(long)]
    pub url: Option<url::Url>,
    /// Exit with 1 unless it is ready
    #[arg(long)]
    pub check: bool,
    /// List every actor
    #[arg(long)]
    pub actors: bool,
    /// Print the readiness, the chains and the actors as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    /// Rebuild the chain's actors
    Restart,
    /// Stop indexing it until it is resumed, across restarts too
    Pause,
    /// Go on after a pause
    Resume,
}

#[derive(clap::Args)]
pub struct Compare {
    /// The other server: the TypeScript indexer, or another cow-indexer
    #[arg(value_name = "URL")]
    pub other: url::Url,
    /// Where our indexer listens [default: from HOST and PORT]
    #[arg(long)]
    pub url: Option<url::Url>,
    /// A change within this many seconds of the older side's newest block is too recent to judge
    #[arg(long, value_name = "SECONDS", default_value_t = 900)]
    pub recent: u64,
    /// Print the findings as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct Verify {
    /// The chain's name or id, such as gnosis or 100
    pub chain: String,
    /// The first block to compare [default: the first that is indexed]
    #[arg(long, value_name = "BLOCK")]
    pub from: Option<BlockNumber>,
    /// The last block to compare [default: the last that is indexed]
    #[arg(long, value_name = "BLOCK")]
    pub to: Option<BlockNumber>,
    /// Make the stored logs match the chain
    #[arg(long)]
    pub repair: bool,
}

/// Hides the global flags from a subcommand's help. It still accepts them, but only the main help lists them.
fn without_global_flags_in_help(command: clap::Command, global: &[clap::Id]) -> clap::Command {
    command
        .mut_args(|flag| if global.contains(flag.get_id()) { flag.hide(true) } else { flag })
        .after_help("It also takes the flags that `cow-indexer --help` lists, such as --config.")
        .mut_subcommands(|inner| without_global_flags_in_help(inner, global))
}

impl Args {
    pub fn from_command_line() -> Self {
        let mut command = Self::command();
        // Building copies the global flags into each command.
        command.build();
        let global = command.get_arguments().filter(|flag| flag.is_global_set()).map(|flag| flag.get_id().clone());
        let global = Vec::from_iter(global);
        let matches = command.mut_subcommands(|inner| without_global_flags_in_help(inner, &global)).get_matches();
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }

    pub fn sources(&self) -> Sources {
        let named = [
            ("HOST", &self.host),
            ("PORT", &self.port),
            ("DATABASE_URL", &self.database_url),
            ("DATABASE_SCHEMA", &self.database_schema),
            ("DATA_DIR", &self.data_dir),
            ("LOG_FORMAT", &self.log_format),
            ("LOG_LEVEL", &self.log_level),
        ];
        let named = named.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value.clone()?)));
        let set = self.set.iter().map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let environment =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        Sources {
            flags: set.map(|(name, value)| (name.trim().to_uppercase(), value.to_owned())).chain(named).collect(),
            environment: environment.collect(),
            folder: PathBuf::new(),
            file: self.config.clone(),
        }
    }
}
