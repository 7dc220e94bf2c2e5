//! Reads `.env` files as the reference's Node.js does: a `$` in a password stays a `$`.
//! The Rust crates for this expand variables, and quote the whole line, secrets and all, in their errors.

use std::path::Path;

use super::{ConfigError, read_text, variables::Given};

pub fn read(path: &Path) -> Result<Vec<Given>, ConfigError> {
    if !path.is_file() {
        return Ok(Vec::new());
    }
    let text = read_text(path)?.replace("\r\n", "\n").replace('\r', "\n");
    let mut lines = text.lines().map(str::trim).zip(1..);
    let mut variables = Vec::new();
    while let Some((line, number)) = lines.next() {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let origin = format!("{} line {number}", path.display());
        let fault = |cause: &str| ConfigError(format!("{origin}: {cause}"));
        let (name, rest) = line.split_once('=').ok_or_else(|| fault("expected NAME=value"))?;
        let name = match name.split_whitespace().collect::<Vec<_>>()[..] {
            [name] | ["export", name] if name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)) => name,
            _ => return Err(fault("expected NAME=value, with only letters, digits and _ in the name")),
        };
        let value = match rest.trim_start().chars().next() {
            Some('“' | '”' | '‘' | '’') => {
                return Err(fault("the value is in curly quotes; use straight ones"));
            }
            Some(quote @ ('"' | '\'' | '`')) => {
                let mut quoted = rest.trim_start()[1..].to_owned();
                while !quoted.contains(quote) {
                    let (next, _) = lines.next().ok_or_else(|| fault("the opening quote is never closed"))?;
                    quoted = format!("{quoted}\n{next}");
                }
                let (value, after) = quoted.split_once(quote).unwrap_or_default();
                if !after.trim().is_empty() && !after.trim().starts_with('#') {
                    return Err(fault("there is text after the closing quote"));
                }
                value.to_owned()
            }
            _ => rest.replace("\t#", " #").split(" #").next().unwrap_or_default().to_owned(),
        };
        variables.push(Given { name: name.to_uppercase(), value, origin });
    }
    Ok(variables)
}
