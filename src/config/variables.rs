//! Looks each setting up in its layers, and remembers where it came from.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{ChainConfig, ConfigError, Secret, Sources, did_you_mean, dotenv, find_chain, names::closest};

#[derive(Clone, Debug)]
pub struct Given {
    pub name: String,
    pub value: String,
    pub origin: String,
}

/// A line of `cow-indexer config`.
#[derive(Debug)]
pub struct InForce {
    pub name: String,
    pub shown: String,
    pub origin: String,
}

/// A value that has no effect, because a stronger layer has another.
#[derive(Debug)]
pub struct Outranked {
    pub name: String,
    pub value: Secret,
    pub origin: String,
    pub winner: String,
}

/// A parser's result. The error describes the form that was expected.
type Parsed<T> = Result<T, String>;

pub struct Variables {
    given: BTreeMap<String, Given>,
    all_layers: Vec<Given>,
    /// The values from flags and config files. Only we read those, so an unknown name there is an error.
    must_be_known: Vec<Given>,
    known: BTreeSet<String>,
    pub in_force: Vec<InForce>,
    /// Whether defaults are listed in `in_force`. It is off for inactive chains.
    pub report_defaults: bool,
}

impl Variables {
    pub fn new(sources: &Sources, from_file: Vec<Given>) -> Result<Self, ConfigError> {
        let layer = |values: &BTreeMap<String, String>, origin: &str| -> Vec<Given> {
            let given = |(name, value): (&String, &String)| Given {
                name: name.clone(),
                value: value.clone(),
                origin: origin.into(),
            };
            values.iter().map(given).collect()
        };
        let flags = layer(&sources.flags, "command line");
        let weakest_first = [
            from_file.clone(),
            dotenv::read(&sources.folder.join(".env"))?,
            dotenv::read(&sources.folder.join(".env.local"))?,
            layer(&sources.environment, "environment"),
            flags.clone(),
        ];
        let set: Vec<_> = weakest_first.into_iter().flatten().filter(|given| !given.value.trim().is_empty()).collect();
        Ok(Self {
            given: set.iter().map(|given| (given.name.clone(), given.clone())).collect(),
            all_layers: set,
            must_be_known: [from_file, flags].concat(),
            known: BTreeSet::new(),
            in_force: Vec::new(),
            report_defaults: true,
        })
    }

    pub fn optional<T>(&mut self, name: &str, parse: impl Fn(&str) -> Parsed<T>) -> Result<Option<T>, ConfigError> {
        self.read(name, None, parse)
    }

    /// `show` gives the part of a valid value that may be printed.
    pub fn secret<T>(
        &mut self,
        name: &str,
        show: fn(&str) -> String,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<Option<T>, ConfigError> {
        self.read(name, Some(show), parse)
    }

    pub fn or<T>(&mut self, name: &str, default: &str, parse: impl Fn(&str) -> Parsed<T>) -> Result<T, ConfigError> {
        if let Some(value) = self.optional(name, &parse)? {
            return Ok(value);
        }
        if self.report_defaults {
            self.in_force.push(InForce { name: name.into(), shown: default.into(), origin: "default".into() });
        }
        parse(default).map_err(|expected| ConfigError(format!("{name} must be {expected}")))
    }

    fn read<T>(
        &mut self,
        name: &str,
        secret: Option<fn(&str) -> String>,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<Option<T>, ConfigError> {
        self.known.insert(name.into());
        let Some(Given { value, origin, .. }) = self.given.get(name) else { return Ok(None) };
        let value = value.trim();
        let parsed = parse(value).map_err(|expected| {
            let found = if secret.is_some() { String::new() } else { format!(", not {value:?}") };
            ConfigError(format!("{origin}: {name} must be {expected}{found}"))
        })?;
        let shown = secret.map_or_else(|| value.into(), |show| show(value));
        self.in_force.push(InForce { name: name.into(), shown, origin: origin.clone() });
        Ok(Some(parsed))
    }

    pub fn refuse_unknown(&self) -> Result<(), ConfigError> {
        let Some(Given { name, origin, .. }) =
            self.must_be_known.iter().find(|given| !self.known.contains(&given.name))
        else {
            return Ok(());
        };
        let known: Vec<_> = self.known.iter().map(|name| name.to_lowercase()).collect();
        let hint = did_you_mean(name, known.iter().map(String::as_str).chain(["chains", "every_chain"]));
        Err(ConfigError(format!("{origin}: unknown setting `{}`{hint}", name.to_lowercase())))
    }

    /// Warnings about variables that look like misspelt settings. The environment and `.env` files are shared with
    /// other programs, so other unknown names are ignored.
    pub fn misspelt(&self, chains: &[Arc<ChainConfig>]) -> Vec<String> {
        let has_chain = chains.iter().any(|chain| !chain.rpc_urls.is_empty());
        let warning = |Given { name, origin, .. }: &Given| {
            let endpoint = ["_WS_RPC_URL", "_ARCHIVE_RPC_URL", "_RPC_URL"]
                .into_iter()
                .find_map(|end| Some((name.strip_suffix(end)?, end)));
            let by_common_name =
                endpoint.and_then(|(chain, end)| Some(find_chain(chains, chain).ok()?.name.to_uppercase() + end));
            let by_spelling = || closest(name, (name.len() / 5).min(2), self.known.iter().map(String::as_str));
            let hint = match by_common_name.as_deref().or_else(by_spelling) {
                Some(meant) if self.given.contains_key(meant) => return None,
                Some(meant) => format!("; did you mean {meant}?"),
                None if endpoint.is_some() => ": no chain has that name".into(),
                None if name == "RPC_URL" && !has_chain => ": put the chain's name first, as in GNOSIS_RPC_URL".into(),
                None => return None,
            };
            Some(format!("{name} ({origin}), which is no setting{hint}"))
        };
        self.given.values().filter(|given| !self.known.contains(&given.name)).filter_map(warning).collect()
    }

    pub fn outranked(&self) -> Vec<Outranked> {
        let lost = |Given { name, value, origin }: &Given| {
            let winner = self.given.get(name).filter(|winner| self.known.contains(name) && winner.value != *value)?;
            let (name, origin) = (name.clone(), origin.clone());
            Some(Outranked { name, value: Secret::new(value), origin, winner: winner.origin.clone() })
        };
        self.all_layers.iter().filter_map(lost).collect()
    }
}

/// What may be printed of a secret value.
pub mod shown {
    use crate::config::{ConnInfo, SecretUrl};

    pub fn nothing(_: &str) -> String {
        "(hidden)".into()
    }

    pub fn urls(text: &str) -> String {
        let urls = text.split(',').filter_map(|url| url.trim().parse().ok());
        Vec::from_iter(urls.map(|url| SecretUrl::new(url).host())).join(",")
    }

    pub fn database(text: &str) -> String {
        ConnInfo::parse(text).map_or_else(|_| nothing(text), |info| info.hosts())
    }
}

pub mod parse {
    use std::time::Duration;

    use url::Url;

    use super::Parsed;
    use crate::config::{ConnInfo, Secret, SecretUrl};

    pub fn positive(text: &str) -> Parsed<u32> {
        text.replace('_', "").parse().ok().filter(|number| *number > 0).ok_or_else(|| "a whole number above 0".into())
    }

    pub fn switch(text: &str) -> Parsed<bool> {
        match text.to_lowercase().as_str() {
            "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => Err("true or false".into()),
        }
    }

    /// Parses a limit on lag. As in the reference, a number that is not positive defers to the next setting.
    pub fn lag(text: &str) -> Parsed<Option<Duration>> {
        let seconds: f64 = text.parse().map_err(|_| "a number of seconds")?;
        Ok(Duration::try_from_secs_f64(seconds).ok().filter(|lag| !lag.is_zero()))
    }

    pub fn log_level(text: &str) -> Parsed<tracing::Level> {
        text.parse().map_err(|_| "error, warn, info, debug or trace".into())
    }

    pub fn schema(text: &str) -> Parsed<String> {
        let plain = text.len() <= 63 && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        let ours = plain && text != "cow_cache" && !text.starts_with("pg_");
        ours.then(|| text.to_owned())
            .ok_or_else(|| "up to 63 letters, digits, _ and -, and not cow_cache or pg_…".into())
    }

    pub fn token(text: &str) -> Parsed<Secret> {
        let fits_a_header = text.chars().all(|c| c.is_ascii_graphic() || c == ' ');
        fits_a_header.then(|| Secret::new(text)).ok_or_else(|| "printable ASCII on one line".into())
    }

    pub fn database_url(text: &str) -> Parsed<Secret> {
        ConnInfo::parse(text).map(|_| Secret::new(text))
    }

    pub fn url(text: &str, schemes: [&str; 2]) -> Parsed<SecretUrl> {
        Url::parse(text.trim_end_matches('/'))
            .ok()
            .filter(|url| schemes.contains(&url.scheme()) && !text.contains(char::is_whitespace))
            .map(SecretUrl::new)
            .ok_or_else(|| format!("a URL that starts with {}:// or {}:// and has no spaces", schemes[0], schemes[1]))
    }

    pub fn urls(text: &str, schemes: [&str; 2]) -> Parsed<Vec<SecretUrl>> {
        list(text, |piece| {
            url(piece, schemes).map_err(|expected| format!("{expected}, or several with commas between"))
        })
    }

    pub fn list<T>(text: &str, item: impl Fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
        text.split(',').map(str::trim).filter(|piece| !piece.is_empty()).map(item).collect()
    }
}
