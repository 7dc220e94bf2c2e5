//! Keeps webhooks off the addresses that only this machine or its network can reach.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::LazyLock,
    time::Duration,
};

use ipnet::IpNet;
use reqwest::dns::{Name, Resolve, Resolving};
use url::{Host, Url};

/// IANA's special-purpose ranges, multicast, and the IPv6 ranges that tunnel to an IPv4 address.
const NOT_PUBLIC: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
    192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
    ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16";
const REFUSAL: &str = "its address is private or loopback, which needs WEBHOOKS_ALLOW_PRIVATE=true";
const MOST_URL_BYTES: usize = 2_000;
const LOOKUP_PATIENCE: Duration = Duration::from_secs(2);

fn is_public(address: IpAddr) -> bool {
    static RANGES: LazyLock<Vec<IpNet>> = LazyLock::new(|| NOT_PUBLIC.split(' ').flat_map(str::parse).collect());
    let address = match address.to_canonical() {
        // A NAT64 address stands for an IPv4 address, so check that one.
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        other => other,
    };
    !RANGES.iter().any(|range| range.contains(&address))
}

/// Parses a receiver's URL, and refuses a private IP address. The error never quotes the URL, which may hold a secret.
pub fn check_url(text: &str, allows_private: bool) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("it is no URL: {error}"))?;
    let address = match url.host() {
        _ if text.len() > MOST_URL_BYTES => return Err(format!("it is longer than {MOST_URL_BYTES} bytes")),
        _ if !["http", "https"].contains(&url.scheme()) => return Err("it must start with http:// or https://".into()),
        Some(Host::Ipv4(address)) => Some(address.into()),
        Some(Host::Ipv6(address)) => Some(address.into()),
        _ => None,
    };
    if allows_private || address.is_none_or(is_public) { Ok(url) } else { Err(REFUSAL.into()) }
}

/// Tells the operator early if a host name is private. A name can change, so [`PublicOnly`] checks it again for each
/// connection.
pub async fn check_host(url: &Url) -> Result<(), String> {
    let lookup = tokio::time::timeout(LOOKUP_PATIENCE, public_addresses(url.domain().unwrap_or_default())).await;
    if matches!(lookup, Ok(Ok(addresses)) if addresses.is_empty()) { Err(REFUSAL.into()) } else { Ok(()) }
}

async fn public_addresses(name: &str) -> std::io::Result<Vec<SocketAddr>> {
    Ok(tokio::net::lookup_host((name, 0)).await?.filter(|address| is_public(address.ip())).collect())
}

pub struct PublicOnly;

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses = public_addresses(name.as_str()).await?;
            if addresses.is_empty() { Err(REFUSAL.into()) } else { Ok(Box::new(addresses.into_iter()) as _) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_address_is_known_in_every_spelling() {
        let private = "127.1 2130706433 0x7f.0.0.1 0.0.0.0 10.1.2.3 100.64.0.1 169.254.1.1 172.31.0.1 192.168.1.1 255.255.255.255 \
                       [::1] [::] [::ffff:10.0.0.1] [64:ff9b::7f00:1] [fd00::1] [fe80::1] [2002:7f00:1::]";
        for host in private.split(' ') {
            let url = format!("http://{host}/hook");
            assert_eq!((check_url(&url, false), check_url(&url, true).is_ok()), (Err(REFUSAL.into()), true), "{host}");
        }
        for host in ["172.32.0.1", "[2a00::1]", "[64:ff9b::ac20:1]", "wallet.example"] {
            assert!(check_url(&format!("https://{host}"), false).is_ok(), "{host}");
        }
    }
}
