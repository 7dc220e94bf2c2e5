//! The settings that control access to the API.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{
    ConfigError, Secret,
    variables::{Variables, parse, shown},
};

#[derive(Debug)]
pub struct Access {
    /// Requests a minute.
    pub client_rate_limit: Option<u32>,
    pub trusted_proxies: Vec<IpNet>,
    pub api_keys: Vec<Secret>,
    pub sql_enabled: bool,
    /// Preflights a minute, over all clients.
    pub preflight_rate_limit: u32,
}

impl Access {
    pub(super) fn read(vars: &mut Variables) -> Result<Self, ConfigError> {
        let network = |text: &str| {
            let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
            network.map_err(|_| "addresses or ranges with commas between, as in 10.0.0.0/8".to_owned())
        };
        Ok(Self {
            client_rate_limit: vars.optional("CLIENT_RATE_LIMIT", parse::positive)?,
            trusted_proxies: vars.optional("TRUSTED_PROXIES", |text| parse::list(text, network))?.unwrap_or_default(),
            api_keys: vars
                .secret("API_KEYS", shown::nothing, |text| parse::list(text, parse::token))?
                .unwrap_or_default(),
            sql_enabled: vars.or("SQL_ENABLED", "true", parse::switch)?,
            preflight_rate_limit: vars.or("PREFLIGHT_RATE_LIMIT", "60", parse::positive)?,
        })
    }
}
