//! Values that must not reach logs, metrics or errors.

use std::fmt;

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
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

/// Providers put the key in the path, the query, the password or even the host.
#[derive(Clone, PartialEq, Eq)]
pub struct SecretUrl(Url);

/// Shorter pieces of a URL are words like `v2`, and no key.
const SHORTEST_KEY: usize = 5;
const LONGEST_MESSAGE: usize = 300;

impl SecretUrl {
    pub fn new(url: Url) -> Self {
        Self(url)
    }

    pub fn expose(&self) -> &Url {
        &self.0
    }

    pub fn join(&self, path: &str) -> Self {
        let mut url = self.0.clone();
        url.set_path(&format!("{}/{path}", self.0.path().trim_end_matches('/')));
        Self(url)
    }

    /// A server's or a library's words, made safe to log: short, on one line, and without this URL.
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

impl fmt::Debug for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}
