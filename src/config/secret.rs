//! Values that must not reach logs, metrics or errors.

use std::fmt;

use alloy::primitives::keccak256;
use subtle::ConstantTimeEq;
use url::Url;

#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Compares in constant time. Hashing first keeps the timing from revealing the secret's length too.
    pub fn is(&self, given: &str) -> bool {
        keccak256(given).0.ct_eq(&keccak256(&self.0).0).into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

/// A URL that is treated as a secret, since providers put the key in the path, the query, the password or even the
/// host.
#[derive(Clone, PartialEq, Eq)]
pub struct SecretUrl(Url);

/// Shorter pieces of a URL are words such as `v2`, not keys.
const SHORTEST_KEY: usize = 5;
/// A run of this many characters in a host name is taken for a key.
const KEY_IN_HOST: usize = 16;
const LONGEST_MESSAGE: usize = 300;

impl SecretUrl {
    pub fn new(url: Url) -> Self {
        Self(url)
    }

    pub fn expose(&self) -> &Url {
        &self.0
    }

    /// The scheme, the host and the port, safe to print.
    pub fn host(&self) -> String {
        let port = self.0.port().map(|port| format!(":{port}")).unwrap_or_default();
        format!("{}://{}{port}", self.0.scheme(), shown_host(self.0.host_str().unwrap_or_default()))
    }

    pub fn join(&self, path: &str) -> Self {
        let mut url = self.0.clone();
        url.set_path(&format!("{}/{path}", self.0.path().trim_end_matches('/')));
        Self(url)
    }

    /// Makes a server's or a library's message safe to log: short, on one line, and without any piece of this URL.
    pub fn scrub(&self, message: &str) -> String {
        let url = &self.0;
        let query = url
            .query()
            .unwrap_or_default()
            .split('&')
            .map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        let pieces =
            [url.as_str(), url.host_str().unwrap_or_default(), url.username(), url.password().unwrap_or_default()]
                .into_iter()
                .chain(url.path().split('/'))
                .chain(query);
        let scrubbed = pieces
            .filter(|piece| piece.len() >= SHORTEST_KEY)
            .fold(message.to_owned(), |text, piece| text.replace(piece, "…"));
        scrubbed.chars().take(LONGEST_MESSAGE).map(|c| if c.is_control() { ' ' } else { c }).collect()
    }
}

/// Leaves out any label that could be a key: a UUID, or a long run of letters and digits.
pub(super) fn shown_host(host: &str) -> String {
    let is_key = |label: &str| {
        label.split('-').map(str::len).eq([8, 4, 4, 4, 12])
            || label.split(['-', '/']).any(|run| run.len() >= KEY_IN_HOST)
    };
    Vec::from_iter(host.split('.').map(|label| if is_key(label) { "…" } else { label })).join(".")
}

impl fmt::Debug for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}
