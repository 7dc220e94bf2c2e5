//! Everything that one chain's actors are configured with.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use alloy::primitives::Address;

use super::{
    ConfigError, Secret, SecretUrl, did_you_mean,
    file::{self, ChainTable, ConfigFile, Factories, NamedChain},
    posting,
    timing::MeasuredInterval,
    variables::{Variables, parse, shown},
};
use crate::domain::{
    chain::{blocks::Source, events::FlashLoanType},
    generator::{input::Rules, order_types::Handlers},
    ids::{BlockNumber, ChainId},
    ledger::{PARTS_PER_COMMIT, Policy},
    posting::eligibility::PostingSettings,
};

const BUILT_IN: &str = include_str!("../../config/chains.toml");
const PUBLIC_ORDERBOOK: &str = "api.cow.fi";
const PARTNER_ORDERBOOK: &str = "partners.cow.fi";
/// Requests a minute to the public orderbook, which documents 5 a second for each network. With the limiter's margin
/// this is 4.7 a second, which within four seconds makes up for the one request that the limiter may send early after a
/// lull.
const PUBLIC_ORDERBOOK_ALLOWANCE: u32 = 288;
const HTTP: [&str; 2] = ["http", "https"];

/// One chain's settings. A reload restarts the chain if, and only if, these have changed.
#[derive(Clone, Debug, PartialEq)]
pub struct ChainConfig {
    pub name: String,
    pub id: ChainId,
    /// The configured time between blocks. [`Self::block_interval`] corrects it by measurement.
    pub block_time: Duration,
    pub measured_interval: MeasuredInterval,
    /// The configured time between steps. [`Self::step`] gives the one in force.
    pub poll_interval: Option<Duration>,
    pub reorg_window: Duration,
    /// The configured depth of finality. [`Self::finality_depth`] scales it to the measured interval.
    pub finality_blocks: u64,
    pub contracts_see_parent_blocks: bool,
    /// Each log source, and its first block.
    pub sources: BTreeMap<Source, BlockNumber>,
    pub handlers: Handlers,
    pub adapters: BTreeMap<Address, FlashLoanType>,
    pub rpc_urls: Vec<SecretUrl>,
    pub ws_urls: Vec<SecretUrl>,
    pub archive_urls: Vec<SecretUrl>,
    pub orderbook_url: SecretUrl,
    pub orderbook_key: Option<Secret>,
    /// Requests a minute for this chain alone.
    pub orderbook_allowance: Option<u32>,
    pub max_lag: Duration,
    /// How long a valid order may go unposted before that is an obstacle.
    pub posting_grace: Duration,
    pub posting: PostingSettings,
    pub event_retention: Option<Duration>,
    pub caps: Caps,
    pub rules: Rules,
}

/// The most that one request or one turn of a handler takes on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Caps {
    pub log_range: u32,
    pub generators: u32,
    pub orders: u32,
    pub flash_loans: u32,
    pub owners: u32,
    pub owners_at_once: u32,
}

impl ChainConfig {
    pub fn policy(&self) -> Policy<'_> {
        let Self { id: chain, rules, reorg_window, .. } = *self;
        let (sources, finality_blocks) = (&self.sources, self.finality_depth());
        Policy { chain, rules, sources, finality_blocks, reorg_window, parts_per_commit: PARTS_PER_COMMIT }
    }

    pub fn indexes(&self, source: Source, block: BlockNumber) -> bool {
        self.sources.get(&source).is_some_and(|first| *first <= block)
    }

    /// The lowest block from which any source is indexed.
    pub fn first_block(&self) -> BlockNumber {
        self.sources.values().min().copied().unwrap_or_default()
    }

    /// The same chain with its archive nodes as its endpoints, if it has any. Its name ends in `_archive`, so that
    /// errors name `<CHAIN>_ARCHIVE_RPC_URL`.
    pub fn for_archive(&self) -> Option<Self> {
        let (rpc_urls, ws_urls) = (self.archive_urls.clone(), Vec::new());
        (!rpc_urls.is_empty()).then(|| Self {
            name: format!("{}_archive", self.name),
            rpc_urls,
            ws_urls,
            ..self.clone()
        })
    }

    pub fn rpc_variable(&self) -> String {
        format!("{}_RPC_URL", self.name.to_uppercase())
    }
}

/// Settings that hold for all chains.
struct Common {
    orderbook_base: SecretUrl,
    orderbook_key: Option<Secret>,
    max_lag: Duration,
    has_orderbook_rate_limit: bool,
    poll_seconds: Option<u32>,
    skip_flash_loans: bool,
    posting_grace: Duration,
    posting: PostingSettings,
    event_retention: Option<Duration>,
    rules: Rules,
}

pub fn resolve(
    theirs: ConfigFile,
    max_lag: Duration,
    has_orderbook_rate_limit: bool,
    vars: &mut Variables,
) -> Result<Vec<Arc<ChainConfig>>, ConfigError> {
    let ours = file::parse("config/chains.toml", BUILT_IN)?;
    let orderbook_key = vars.secret("ORDERBOOK_API_KEY", shown::nothing, parse::token)?;
    let default_host = if orderbook_key.is_some() { PARTNER_ORDERBOOK } else { PUBLIC_ORDERBOOK };
    let orderbook_base = match vars.secret("ORDERBOOK_API_URL", shown::urls, |text| parse::url(text, HTTP))? {
        Some(url) => url,
        None => vars.or("ORDERBOOK_API_URL", &format!("https://{default_host}"), |text| parse::url(text, HTTP))?,
    };
    let common = Common {
        orderbook_base,
        orderbook_key,
        max_lag,
        has_orderbook_rate_limit,
        poll_seconds: vars.optional("POLL_SECONDS", parse::positive)?,
        skip_flash_loans: vars.or("DISABLE_SETTLEMENT_FACTORY_CHECK", "false", parse::switch)?,
        posting_grace: Duration::from_secs(vars.or("POSTING_GRACE_SECONDS", "300", parse::positive)?.into()),
        posting: posting::common(vars)?,
        event_retention: vars
            .optional("EVENT_RETENTION_DAYS", parse::positive)?
            .map(|days| Duration::from_hours(24 * u64::from(days))),
        rules: Rules {
            max_precomputed_parts: vars.or("MAX_PRECOMPUTED_PARTS", "100000", parse::positive)?,
            read_all_histories: vars.or("BACKFILL_ALL_OWNERS", "false", parse::switch)?,
        },
    };

    let names: BTreeSet<&str> = ours.chains.iter().chain(&theirs.chains).map(|chain| chain.name.as_str()).collect();
    let mut chains = BTreeMap::new();
    for name in names {
        let mut layers: Vec<&ChainTable> = Vec::new();
        let mut origin = "";
        for file in [&ours, &theirs] {
            layers.push(&file.every_chain);
            for NamedChain { table, origin: place, .. } in file.chains.iter().filter(|chain| chain.name == name) {
                layers.push(table);
                origin = place;
            }
        }
        let lacks = |key: &str| {
            let hint = did_you_mean(name, ours.chains.iter().map(|chain| chain.name.as_str()));
            ConfigError(format!("{origin}: `{name}` is not a built-in chain, so it needs `{key}`{hint}"))
        };
        let chain = build(name, origin, &layers, &common, vars, lacks)?;
        if let Some(other) = chains.insert(chain.id, Arc::new(chain)) {
            return Err(ConfigError(format!("{origin}: `{name}` and `{}` have the same id", other.name)));
        }
    }
    vars.report_defaults = true;
    Ok(chains.into_values().collect())
}

/// Each factory's first block: its own, or else the one for all of its kind. A layer that sets the latter also
/// overrides the own blocks of earlier layers. A factory with neither is left out.
fn first_blocks<'a>(
    layers: impl Iterator<Item = (&'a Factories, Option<BlockNumber>)>,
    mut shared: Option<BlockNumber>,
) -> impl Iterator<Item = (Address, BlockNumber)> {
    let mut own = BTreeMap::<Address, Option<BlockNumber>>::new();
    for (factories, for_all) in layers {
        if for_all.is_some() {
            shared = for_all;
            own.values_mut().for_each(|from| *from = None);
        }
        for (factory, from) in &factories.0 {
            let known = own.entry(*factory).or_default();
            *known = from.or(*known);
        }
    }
    own.into_iter().filter_map(move |(factory, from)| Some((factory, from.or(shared)?)))
}

/// Builds a chain's config. In `layers`, a later value replaces an earlier one, and lists are concatenated.
fn build(
    name: &str,
    origin: &str,
    layers: &[&ChainTable],
    common: &Common,
    vars: &mut Variables,
    lacks: impl Fn(&str) -> ConfigError,
) -> Result<ChainConfig, ConfigError> {
    macro_rules! last {
        ($key:ident) => {
            layers.iter().rev().find_map(|layer| layer.$key.clone())
        };
    }
    let id = last!(id).ok_or_else(|| lacks("id"))?;
    let start = last!(composable_cow_from).ok_or_else(|| lacks("composable_cow_from"))?;
    let path = last!(orderbook_path).ok_or_else(|| lacks("orderbook_path"))?;
    let block_time = Duration::try_from_secs_f64(last!(block_time_seconds).unwrap_or(2.0))
        .ok()
        .filter(|time| !time.is_zero() && time.as_secs() < 86_400)
        .ok_or_else(|| {
            ConfigError(format!("{origin}: block_time_seconds of `{name}` must be above 0 and under a day"))
        })?;
    if id.0 == 0 || i32::try_from(id.0).is_err() {
        return Err(ConfigError(format!("{origin}: the id of `{name}` must be from 1 to {}", i32::MAX)));
    }

    let mut sources = BTreeMap::from([(Source::ComposableCow, start), (Source::Trades, start)]);
    let (mut handlers, mut adapters) = (Handlers::new(), BTreeMap::new());
    let sheds = first_blocks(layers.iter().map(|layer| (&layer.shed_factories, layer.sheds_from)), Some(start));
    sources.extend(sheds.map(|(factory, from)| (Source::ShedFactory(factory), from)));
    // A poller cannot be deployed before its shed factory.
    let pollers = first_blocks(layers.iter().map(|layer| (&layer.pollers, layer.sheds_from)), Some(start));
    sources.extend(pollers.map(|(poller, from)| (Source::Poller(poller), from)));
    if !common.skip_flash_loans {
        let loans = first_blocks(layers.iter().map(|layer| (&layer.adapter_factories, layer.flash_loans_from)), None);
        sources.extend(loans.map(|(factory, from)| (Source::AdapterFactory(factory), from)));
    }
    for layer in layers {
        handlers.extend(layer.handlers.iter().flat_map(|(name, list)| list.0.iter().map(|address| (*address, name.0))));
        adapters.extend(layer.adapters.iter().flat_map(|(name, list)| list.0.iter().map(|address| (*address, name.0))));
    }

    let upper = name.to_uppercase();
    let rpc_urls =
        vars.secret(&format!("{upper}_RPC_URL"), shown::urls, |text| parse::urls(text, HTTP))?.unwrap_or_default();
    let ws_urls = vars
        .secret(&format!("{upper}_WS_RPC_URL"), shown::urls, |text| parse::urls(text, ["ws", "wss"]))?
        .unwrap_or_default();
    let archive_urls = vars
        .secret(&format!("{upper}_ARCHIVE_RPC_URL"), shown::urls, |text| parse::urls(text, HTTP))?
        .unwrap_or_default();
    vars.report_defaults = !rpc_urls.is_empty();
    let own_orderbook = vars.secret(&format!("ORDERBOOK_API_URL_{id}"), shown::urls, |text| parse::url(text, HTTP))?;
    let orderbook_url = own_orderbook.unwrap_or_else(|| common.orderbook_base.join(path.trim_matches('/')));
    let is_public = orderbook_url.expose().host_str().is_some_and(|host| host.ends_with(PUBLIC_ORDERBOOK));
    let max_lag = vars.optional(&format!("READINESS_MAX_LAG_SECONDS_{id}"), parse::lag)?.flatten();
    let poll_seconds = vars.optional(&format!("POLL_SECONDS_{id}"), parse::positive)?.or(common.poll_seconds);
    let poll_interval =
        poll_seconds.or(last!(poll_seconds).map(u32::from)).map(|seconds| Duration::from_secs(seconds.into()));
    let posting = posting::of_chain(id, &common.posting, vars)?;
    let mut cap = |prefix: &str, default| vars.or(&format!("{prefix}_{id}"), default, parse::positive);
    Ok(ChainConfig {
        name: name.into(),
        id,
        block_time,
        measured_interval: MeasuredInterval::default(),
        poll_interval,
        reorg_window: Duration::from_secs(last!(reorg_window_seconds).unwrap_or(1_200).into()),
        finality_blocks: last!(finality_blocks).unwrap_or(256).into(),
        contracts_see_parent_blocks: last!(contracts_see_parent_blocks).unwrap_or(false),
        sources,
        handlers,
        adapters,
        rpc_urls,
        ws_urls,
        archive_urls,
        orderbook_url,
        orderbook_allowance: (is_public && !common.has_orderbook_rate_limit).then_some(PUBLIC_ORDERBOOK_ALLOWANCE),
        orderbook_key: common.orderbook_key.clone(),
        max_lag: max_lag.unwrap_or(common.max_lag),
        posting_grace: common.posting_grace,
        posting,
        event_retention: common.event_retention,
        caps: Caps {
            log_range: cap("ETH_GET_LOGS_BLOCK_RANGE", "100000")?,
            generators: cap("MAX_GENERATORS_PER_BLOCK", "1000")?,
            orders: cap("MAX_DISCRETE_ORDERS_PER_BLOCK", "2048")?,
            flash_loans: cap("MAX_FLASH_LOAN_ORDERS_PER_BLOCK", "1024")?,
            owners: cap("MAX_OWNERS_BACKFILL_PER_BLOCK", "20")?,
            owners_at_once: cap("MAX_OWNERS_BACKFILL_CONCURRENCY", "20")?,
        },
        rules: common.rules,
    })
}
