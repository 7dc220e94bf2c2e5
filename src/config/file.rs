//! Reads a TOML config file, ours or the operator's.

use std::{collections::BTreeMap, path::Path};

use alloy::primitives::Address;
use serde::{Deserialize, de::DeserializeOwned};
use toml::{Spanned, Value};

use super::{ConfigError, did_you_mean, read_text, variables::Given};
use crate::domain::{
    chain::events::FlashLoanType,
    generator::order_types::OrderType,
    ids::{BlockNumber, ChainId},
};

#[derive(Default)]
pub struct ConfigFile {
    pub variables: Vec<Given>,
    pub every_chain: ChainTable,
    pub chains: Vec<NamedChain>,
}

pub struct NamedChain {
    pub name: String,
    pub origin: String,
    pub table: ChainTable,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, as in [chains.NAME]")]
pub struct ChainTable {
    pub id: Option<ChainId>,
    pub block_time_seconds: Option<f64>,
    pub poll_seconds: Option<std::num::NonZeroU32>,
    pub reorg_window_seconds: Option<u32>,
    pub finality_blocks: Option<u32>,
    pub orderbook_path: Option<String>,
    pub composable_cow_from: Option<BlockNumber>,
    pub sheds_from: Option<BlockNumber>,
    pub flash_loans_from: Option<BlockNumber>,
    pub contracts_see_parent_blocks: Option<bool>,
    pub shed_factories: Factories,
    pub adapter_factories: Factories,
    pub pollers: Factories,
    pub adapters: BTreeMap<AdapterName, Addresses>,
    pub handlers: BTreeMap<HandlerName, Addresses>,
    rpc_url: Option<Spanned<Value>>,
    ws_rpc_url: Option<Spanned<Value>>,
    archive_rpc_url: Option<Spanned<Value>>,
}

impl ChainTable {
    /// The URLs that it sets, each with its key.
    fn urls(&self) -> impl Iterator<Item = (&'static str, &Spanned<Value>)> {
        let urls =
            [("rpc_url", &self.rpc_url), ("ws_rpc_url", &self.ws_rpc_url), ("archive_rpc_url", &self.archive_rpc_url)];
        urls.into_iter().filter_map(|(key, url)| Some((key, url.as_ref()?)))
    }
}

/// One address or a list of them.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Addresses(pub Vec<Address>);

impl TryFrom<Value> for Addresses {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        one_or_many(value, address).map(Self)
    }
}

/// Like [`Addresses`], and an item may be `{ address = "0x…", from = BLOCK }`.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Factories(pub Vec<(Address, Option<BlockNumber>)>);

impl TryFrom<Value> for Factories {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let factory = |item: &Value| {
            let Some(table) = item.as_table() else { return Ok((address(item)?, None)) };
            let from = table.get("from").map(|from| from.clone().try_into()).transpose();
            match (table.get("address"), from) {
                (Some(factory), Ok(from)) if table.len() == 1 + usize::from(Option::is_some(&from)) => {
                    Ok((address(factory)?, from))
                }
                _ => Err(format!("{item} is not a factory: expected {{ address = \"0x…\", from = BLOCK }}")),
            }
        };
        one_or_many(value, factory).map(Self)
    }
}

fn one_or_many<T>(value: Value, read: impl Fn(&Value) -> Result<T, String>) -> Result<Vec<T>, String> {
    let items = if let Value::Array(items) = value { items } else { vec![value] };
    items.iter().map(read).collect()
}

fn address(item: &Value) -> Result<Address, String> {
    let parsed = item.as_str().and_then(|text| text.trim().to_lowercase().parse().ok());
    parsed.ok_or_else(|| format!("{item} is not an address: expected 0x and 40 hex digits, in quotes"))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct HandlerName(pub OrderType);

impl TryFrom<String> for HandlerName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let known = Vec::from_iter(OrderType::definitions().iter().map(|order_type| order_type.0.config_name));
        OrderType::named(&name).map(Self).ok_or_else(|| {
            let guess = did_you_mean(&name, known.iter().copied());
            format!("unknown order type `{name}`{guess} (the types are {})", known.join(", "))
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct AdapterName(pub FlashLoanType);

impl TryFrom<String> for AdapterName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let known = <FlashLoanType as strum::VariantNames>::VARIANTS.iter().copied();
        name.parse().map(Self).map_err(|_| format!("unknown adapter type `{name}`{}", did_you_mean(&name, known)))
    }
}

pub fn read(path: &Path) -> Result<ConfigFile, ConfigError> {
    parse(&path.display().to_string(), &read_text(path)?)
}

pub fn parse(file_name: &str, text: &str) -> Result<ConfigFile, ConfigError> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Tables {
        every_chain: ChainTable,
        chains: BTreeMap<Spanned<String>, ChainTable>,
    }

    let source = Source { file_name, text };
    let top_level: BTreeMap<Spanned<String>, Value> = source.deserialize()?;
    let tables: Tables = source.deserialize()?;
    let mut file = ConfigFile { every_chain: tables.every_chain, ..Default::default() };
    if let Some((_, url)) = file.every_chain.urls().next() {
        return Err(ConfigError(format!(
            "{}: an RPC URL belongs under one [chains.NAME]",
            source.place(url.span().start)
        )));
    }
    for (key, value) in &top_level {
        if !["every_chain", "chains"].contains(&key.get_ref().as_str()) {
            file.variables.push(source.variable(key.get_ref(), key.span().start, value));
        }
    }
    for (key, table) in tables.chains {
        let (name, origin) = (key.get_ref().trim().to_lowercase(), source.place(key.span().start));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(ConfigError(format!("{origin}: a chain's name has only letters, digits and _")));
        }
        for (key, url) in table.urls() {
            file.variables.push(source.variable(&format!("{name}_{key}"), url.span().start, url.get_ref()));
        }
        file.chains.push(NamedChain { name, origin, table });
    }
    Ok(file)
}

struct Source<'a> {
    file_name: &'a str,
    text: &'a str,
}

impl Source<'_> {
    fn place(&self, offset: usize) -> String {
        format!("{} line {}", self.file_name, self.line(offset))
    }

    fn line(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
    }

    /// Parses the file. We write the error ourselves, because the crate's quotes the line, which may hold a secret.
    fn deserialize<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        toml::from_str(self.text).map_err(|error| {
            let mut quoted = error.message().split('`').skip(1).step_by(2);
            let cause = match quoted.next() {
                Some(key) if error.message().starts_with("unknown field") => {
                    format!("unknown key `{key}`{}", did_you_mean(key, quoted))
                }
                // This message would quote the value.
                _ if error.message().starts_with("invalid type: string") => {
                    format!("expected {}, not a string", error.message().rsplit("expected ").next().unwrap_or_default())
                }
                _ => error.message().to_owned(),
            };
            let offset = error.span().map_or(0, |span| span.start);
            ConfigError(format!("{}: {cause}{}", self.place(offset), self.pasted_at(offset)))
        })
    }

    /// A hint about characters that were pasted from a web page or a word processor, which are easy to overlook.
    fn pasted_at(&self, offset: usize) -> &'static str {
        match self.text.lines().nth(self.line(offset) - 1).unwrap_or_default() {
            line if line.contains('\u{a0}') => "; the line has a no-break space, so type its spaces again",
            line if line.contains(['“', '”', '‘', '’']) => "; the line has curly quotes, so use straight ones",
            line if line.starts_with("```") => "; the line is a Markdown fence, so remove it",
            _ => "",
        }
    }

    fn variable(&self, name: &str, offset: usize, value: &Value) -> Given {
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let value = value
            .as_array()
            .map_or_else(|| plain(value), |items| items.iter().map(plain).collect::<Vec<_>>().join(","));
        Given { name: name.to_uppercase().replace('-', "_"), value, origin: self.place(offset) }
    }
}
