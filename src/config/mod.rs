//! Settings and the chain registry.

mod access;
mod chains;
mod conninfo;
mod dotenv;
mod file;
mod names;
mod posting;
mod reload;
mod secret;
mod timing;
mod variables;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub use access::Access;
pub use chains::ChainConfig;
pub use conninfo::ConnInfo;
use names::did_you_mean;
pub use names::find_chain;
pub use secret::{Secret, SecretUrl};
pub use variables::InForce;
use variables::{Outranked, Variables, parse, shown};

/// An error in the settings. It says where it is and what to change, and never quotes a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Where settings come from. A reload reads the same places again.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub flags: BTreeMap<String, String>,
    pub environment: BTreeMap<String, String>,
    /// The folder that holds `.env` and `.env.local`.
    pub folder: PathBuf,
    pub file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DatabaseSettings {
    pub url: Option<Secret>,
    pub schema: String,
    pub data_dir: Option<PathBuf>,
    pub max_connections: u32,
}

impl DatabaseSettings {
    /// The database's location, without secrets.
    pub fn place(&self) -> String {
        self.url.as_ref().map_or("a private Postgres".into(), |url| shown::database(url.expose()))
    }
}

#[derive(Debug)]
pub struct Settings {
    pub host: String,
    pub port: u16,
    pub reuse_port: bool,
    pub database: DatabaseSettings,
    pub log_format: LogFormat,
    pub log_level: tracing::Level,
    pub admin_token: Option<Secret>,
    pub access: Access,
    pub webhooks_allow_private: bool,
    /// Requests a minute over all chains. It replaces the chains' own allowances.
    pub orderbook_rate_limit: Option<u32>,
    pub hang_timeout: Duration,
    /// The limit on lag for a chain that has none of its own.
    pub max_lag: Duration,
    /// Every known chain, by id. Those with an RPC URL are active.
    pub chains: Vec<Arc<ChainConfig>>,
    pub in_force: Vec<InForce>,
    /// A sentence for each variable that looks like a misspelt setting.
    pub misspelt: Vec<String>,
    outranked: Vec<Outranked>,
}

/// With this default, three processes (as in a rolling update of two) fit into the 97 connections that Postgres allows
/// by default.
const DATABASE_CONNECTIONS: &str = "30";

impl Settings {
    pub fn load(sources: &Sources) -> Result<Self, ConfigError> {
        let mut file = sources.file.as_deref().map(file::read).transpose()?.unwrap_or_default();
        let mut vars = Variables::new(sources, std::mem::take(&mut file.variables))?;

        let private_url = vars.secret("DATABASE_PRIVATE_URL", shown::database, parse::database_url)?;
        let database = DatabaseSettings {
            url: private_url.filter(|_| !sources.flags.contains_key("DATABASE_URL")).or(vars.secret(
                "DATABASE_URL",
                shown::database,
                parse::database_url,
            )?),
            schema: vars.or("DATABASE_SCHEMA", "public", parse::schema)?,
            data_dir: vars.optional("DATA_DIR", |text| Ok(PathBuf::from(text)))?,
            max_connections: vars.or("DATABASE_MAX_CONNECTIONS", DATABASE_CONNECTIONS, parse::positive)?,
        };
        let ponder_level = vars.optional("PONDER_LOG_LEVEL", parse::log_level)?.unwrap_or(tracing::Level::INFO);
        let max_lag = vars.or("READINESS_MAX_LAG_SECONDS", "300", parse::lag)?.unwrap_or(Duration::from_secs(300));
        let orderbook_rate_limit = vars.optional("ORDERBOOK_RATE_LIMIT", parse::positive)?;
        let mut settings = Self {
            host: vars.or("HOST", "127.0.0.1", |text| Ok(text.to_owned()))?,
            port: vars.or("PORT", "42069", |text| text.parse().map_err(|_| "a port from 0 to 65535".into()))?,
            reuse_port: vars.or("REUSE_PORT", "false", parse::switch)?,
            database,
            log_format: vars.or("LOG_FORMAT", "text", |text| {
                clap::ValueEnum::from_str(text, true).map_err(|_| "text or json".into())
            })?,
            log_level: vars.or("LOG_LEVEL", &ponder_level.as_str().to_lowercase(), parse::log_level)?,
            admin_token: vars.secret("ADMIN_TOKEN", shown::nothing, parse::token)?,
            access: Access::read(&mut vars)?,
            webhooks_allow_private: vars.or("WEBHOOKS_ALLOW_PRIVATE", "false", parse::switch)?,
            orderbook_rate_limit,
            hang_timeout: Duration::from_secs(vars.or("ACTOR_HANG_SECONDS", "120", parse::positive)?.into()),
            max_lag,
            chains: chains::resolve(file, max_lag, orderbook_rate_limit.is_some(), &mut vars)?,
            in_force: Vec::new(),
            misspelt: Vec::new(),
            outranked: Vec::new(),
        };
        vars.refuse_unknown()?;
        (settings.misspelt, settings.outranked) = (vars.misspelt(&settings.chains), vars.outranked());
        settings.in_force = vars.in_force;
        Ok(settings)
    }

    pub fn active_chains(&self) -> impl Iterator<Item = &Arc<ChainConfig>> {
        self.chains.iter().filter(|chain| !chain.rpc_urls.is_empty())
    }

    pub fn require_a_chain(&self) -> Result<(), ConfigError> {
        if self.active_chains().next().is_some() {
            return Ok(());
        }
        let names: Vec<_> = self.chains.iter().map(|chain| chain.name.as_str()).collect();
        Err(ConfigError(format!(
            "no chain is set: give one an RPC URL, as in GNOSIS_RPC_URL=https://… (the chains are {}), \
             or try `cow-indexer demo`, which needs none",
            names.join(", ")
        )))
    }
}

/// A text file without its byte-order mark.
fn read_text(path: &Path) -> Result<String, ConfigError> {
    let text = std::fs::read_to_string(path).map_err(|error| {
        let advice = if error.kind() == std::io::ErrorKind::InvalidData { "; save it as UTF-8" } else { "" };
        ConfigError(format!("cannot read {}: {error}{advice}", path.display()))
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

#[cfg(test)]
mod tests;
