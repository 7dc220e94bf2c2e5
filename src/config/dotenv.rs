//! Reads `.env` files. Values are taken as written: a `$`, a `\` or a `#` in a password is part of it.

use std::path::Path;

use adotenv::{BareKeys, DiagnosticCode, Dialect, DoubleEscapes, UnknownEscapes, Whitespace};

use super::{ConfigError, read_text, variables::Given};

const DIALECT: Dialect = Dialect::PORTABLE
    .with_double_escapes(DoubleEscapes::NONE)
    .with_unknown_escapes(UnknownEscapes::Preserve)
    .with_backticks(true)
    .with_quoted_comments(true)
    .with_whitespace(Whitespace::Unicode)
    .with_bare_keys(BareKeys::Error);

pub fn read(path: &Path) -> Result<Vec<Given>, ConfigError> {
    if !path.is_file() {
        return Ok(Vec::new());
    }
    let (text, place) = (read_text(path)?, |line: usize| format!("{} line {line}", path.display()));
    let document = adotenv::parse_strict_with(&text, DIALECT).map_err(|fault| {
        let cause = match fault.code() {
            DiagnosticCode::UnterminatedQuote => "the opening quote is never closed",
            DiagnosticCode::TrailingText => "there is text after the closing quote",
            _ => "expected NAME=value, with only letters, digits and _ in the name",
        };
        ConfigError(format!("{}: {cause}", place(fault.line())))
    })?;
    let given = |entry: adotenv::Entry<'_>| {
        let (value, origin) = (entry.value().unwrap_or_default(), place(entry.line()));
        if entry.quote() == adotenv::Quote::None && value.starts_with(['“', '”', '‘', '’']) {
            return Err(ConfigError(format!("{origin}: the value is in curly quotes; use straight ones")));
        }
        Ok(Given { name: entry.key().to_uppercase(), value: value.into(), origin })
    };
    document.entries().map(given).collect()
}
