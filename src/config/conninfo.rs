//! Splits a Postgres URL, or a string of `name=value` pairs, into libpq's parameters.
//!
//! tokio-postgres has such a parser, but it refuses the parameters for TLS and does not give them to its caller.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use super::secret::shown_host;

/// libpq's parameters. A later value replaces an earlier one, and an empty value unsets it.
#[derive(Clone, Default)]
pub struct ConnInfo(BTreeMap<String, String>);

impl ConnInfo {
    /// The error describes the form that was expected.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut info = Self::default();
        match text.strip_prefix("postgres://").or(text.strip_prefix("postgresql://")) {
            Some(rest) => info.read_url(rest)?,
            None => info
                .read_pairs(text)
                .filter(|()| info.get("host").or(info.get("hostaddr")).is_some())
                .ok_or("a URL like postgres://user:password@host:5432/database")?,
        }
        // With unescaped characters in a password, the rest of it can be parsed as the port, which we would print.
        let mut ports = info.get("port").unwrap_or_default().split(',').filter(|port| !port.is_empty());
        if ports.any(|port| port.parse::<u16>().is_err()) {
            return Err("a URL whose port is a number, and whose password has / ? and @ as %2F %3F and %40".into());
        }
        Ok(info)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn set(&mut self, name: &str, value: &str) {
        match (name, value) {
            (_, "") => drop(self.0.remove(name)),
            // JDBC's spelling, and an old one of libpq's.
            ("ssl", "true") | ("requiressl", "1") => self.set("sslmode", "require"),
            ("requiressl", "0") => self.set("sslmode", "prefer"),
            _ => drop(self.0.insert(name.into(), value.into())),
        }
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// The hosts and their ports, safe to print.
    pub fn hosts(&self) -> String {
        let hosts = self.get("host").or(self.get("hostaddr")).unwrap_or("the local socket").split(',');
        let ports = self.get("port").unwrap_or_default().split(',').cycle();
        let show = |(host, port): (&str, &str)| match port {
            "" => shown_host(host),
            _ if host.contains(':') => format!("[{host}]:{port}"),
            _ => format!("{}:{port}", shown_host(host)),
        };
        Vec::from_iter(hosts.zip(ports).map(show)).join(",")
    }

    fn read_url(&mut self, url: &str) -> Result<(), String> {
        let decode = |text: &str| {
            percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| "a URL whose % escapes are UTF-8")
        };
        let (credentials, rest) = split_credentials(url);
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
        let server = |server| match str::rsplit_once(server, ':') {
            Some((host, port)) if !port.ends_with(']') => (host.trim_matches(['[', ']']), port),
            _ => (server.trim_matches(['[', ']']), ""),
        };
        let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(server).unzip();
        for (name, value) in [
            ("user", user),
            ("password", password),
            ("host", &hosts.join(",")),
            ("port", &ports.join(",")),
            ("dbname", database.trim_end_matches('/')),
        ] {
            self.set(name, &decode(value)?);
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or("a URL whose parameters each read name=value")?;
            self.set(&decode(name)?, &decode(value)?);
        }
        Ok(())
    }

    fn read_pairs(&mut self, mut rest: &str) -> Option<()> {
        while !rest.trim().is_empty() {
            let (name, after) = rest.split_once('=')?;
            let quoted = after.trim_start().strip_prefix('\'');
            let (mut chars, mut value) = (quoted.unwrap_or(after.trim_start()).chars(), String::new());
            loop {
                match (chars.next(), quoted) {
                    (Some('\\'), _) => value.extend(chars.next()),
                    (Some('\''), Some(_)) | (None, None) => break,
                    (Some(c), None) if c.is_whitespace() => break,
                    (c, _) => value.push(c?),
                }
            }
            self.set(name.trim(), &value);
            rest = chars.as_str();
        }
        Some(())
    }
}

/// Splits off the user and password. An `@` among the parameters, as in `/db?user=me@example.com`, does not end them.
fn split_credentials(url: &str) -> (&str, &str) {
    let in_parameters = |at: &usize| url[..*at].split_once('/').is_some_and(|(_, path)| path.contains('?'));
    let Some(first) = url.find('@').filter(|at| !in_parameters(at)) else { return ("", url) };
    // A password may hold a `?`, so only a path or a parameter's value rules out a later `@`.
    let hosts_end = url[first..].find(['/', '=']).map_or(url.len(), |length| first + length);
    let last = url[..hosts_end].rfind('@').unwrap_or(first);
    (&url[..last], &url[last + 1..])
}

#[cfg(test)]
mod tests {
    use super::ConnInfo;

    fn read(text: &str) -> String {
        let info = ConnInfo::parse(text).unwrap();
        Vec::from_iter(info.iter().map(|(name, value)| format!("{name}={value}"))).join("|")
    }

    #[test]
    fn each_spelling_gives_libpqs_parameters() {
        for (text, parameters) in [
            ("postgres://cow:a%20b+c@db:6/cow/", "dbname=cow|host=db|password=a b+c|port=6|user=cow"),
            ("postgres://me@azure:p?$@db", "host=db|password=p?$|user=me@azure"),
            ("postgres://cow:a/b@db/cow", "dbname=cow|host=db|password=a/b|user=cow"),
            ("postgresql://[::1],b:7?ssl=true", "host=::1,b|port=,7|sslmode=require"),
            ("postgres://ignored/cow?host=%2Frun&user=a@b.c", "dbname=cow|host=/run|user=a@b.c"),
            ("postgres://db?ssl=true&sslmode=verify-ca&options=-c%20a%3Db", "host=db|options=-c a=b|sslmode=verify-ca"),
            (r"host = db password='it\'s so' sslmode=verify-full", "host=db|password=it's so|sslmode=verify-full"),
        ] {
            assert_eq!(read(text), parameters, "{text}");
        }
    }

    #[test]
    fn a_password_is_never_taken_for_a_host() {
        assert_eq!(ConnInfo::parse("postgres://cow:hunter2@[::1]:5,b/cow").unwrap().hosts(), "[::1]:5,b");
        for text in ["postgres://cow:hunter2/?a=@db", "host=db password='hunter2", "mysql://cow:hunter2@db?a=b"] {
            assert!(ConnInfo::parse(text).is_err_and(|expected| !expected.contains("hunter2")), "{text}");
        }
    }
}
