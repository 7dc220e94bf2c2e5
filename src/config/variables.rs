//! Looks each setting up in its layers, and remembers where it came from.

use std::collections::{BTreeMap, BTreeSet};

use super::{ConfigError, Sources, did_you_mean, dotenv};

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

/// A parser fails with what it expected.
type Parsed<T> = Result<T, String>;

pub struct Variables {
    given: BTreeMap<String, Given>,
    /// Flags and config files are ours alone, so a name that we do not know is a mistake there.
    must_be_known: Vec<Given>,
    known: BTreeSet<String>,
    in_force: Vec<InForce>,
    /// Leaves the defaults of inactive chains out of the report.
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
        let set = weakest_first.into_iter().flatten().filter(|given| !given.value.trim().is_empty());
        Ok(Self {
            given: set.map(|given| (given.name.clone(), given)).collect(),
            must_be_known: [from_file, flags].concat(),
            known: BTreeSet::new(),
            in_force: Vec::new(),
            report_defaults: true,
        })
    }

    pub fn optional<T>(&mut self, name: &str, parse: impl Fn(&str) -> Parsed<T>) -> Result<Option<T>, ConfigError> {
        self.read(name, false, parse)
    }

    pub fn secret<T>(&mut self, name: &str, parse: impl Fn(&str) -> Parsed<T>) -> Result<Option<T>, ConfigError> {
        self.read(name, true, parse)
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
        secret: bool,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<Option<T>, ConfigError> {
        self.known.insert(name.into());
        let Some(Given { value, origin, .. }) = self.given.get(name) else { return Ok(None) };
        let value = value.trim();
        let parsed = parse(value).map_err(|expected| {
            let found = if secret { String::new() } else { format!(", not {value:?}") };
            ConfigError(format!("{origin}: {name} must be {expected}{found}"))
        })?;
        let shown = if secret { "(hidden)" } else { value };
        self.in_force.push(InForce { name: name.into(), shown: shown.into(), origin: origin.clone() });
        Ok(Some(parsed))
    }

    pub fn finish(self) -> Result<Vec<InForce>, ConfigError> {
        let Some(Given { name, origin, .. }) =
            self.must_be_known.iter().find(|given| !self.known.contains(&given.name))
        else {
            return Ok(self.in_force);
        };
        let known: Vec<_> = self.known.iter().map(|name| name.to_lowercase()).collect();
        let hint = did_you_mean(name, known.iter().map(String::as_str).chain(["chains", "every_chain"]));
        Err(ConfigError(format!("{origin}: unknown setting `{}`{hint}", name.to_lowercase())))
    }
}

pub mod parse {
    use std::time::Duration;

    use url::Url;

    use super::Parsed;
    use crate::config::{Secret, SecretUrl};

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

    /// As in the reference, a number that is not positive defers to the next setting.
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
        let is_url = text.starts_with("postgres://") || text.starts_with("postgresql://");
        (is_url || text.contains("host="))
            .then(|| Secret::new(text))
            .ok_or_else(|| "a URL like postgres://user:password@host:5432/database".into())
    }

    pub fn url(text: &str, schemes: [&str; 2]) -> Parsed<SecretUrl> {
        Url::parse(text.trim_end_matches('/'))
            .ok()
            .filter(|url| schemes.contains(&url.scheme()) && !text.contains(char::is_whitespace))
            .map(SecretUrl::new)
            .ok_or_else(|| format!("a URL that starts with {}:// or {}:// and has no spaces", schemes[0], schemes[1]))
    }

    pub fn urls(text: &str, schemes: [&str; 2]) -> Parsed<Vec<SecretUrl>> {
        let each = text.split(',').map(str::trim).filter(|piece| !piece.is_empty());
        each.map(|piece| url(piece, schemes).map_err(|expected| format!("{expected}, or several with commas between")))
            .collect()
    }
}
