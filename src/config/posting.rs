//! The backup poster's settings.

use std::time::Duration;

use super::{
    ConfigError,
    variables::{Variables, parse},
};
use crate::domain::{
    ids::ChainId,
    lookup::{Term, terms},
    posting::eligibility::{PostingMode, PostingSettings},
};

/// Reads the settings that hold for all chains.
pub fn common(vars: &mut Variables) -> Result<PostingSettings, ConfigError> {
    let seconds = |text: &str| text.replace('_', "").parse::<u32>().map_err(|_| "a whole number of seconds".to_owned());
    let mut settings = PostingSettings {
        mode: vars.or("POST_ORDERS", "off", mode)?,
        delay: Duration::from_secs(vars.or("POSTING_DELAY_SECONDS", "120", seconds)?.into()),
        ..PostingSettings::default()
    };
    let owners =
        |text: &str| list(text, "addresses", |term| if let Term::Address(owner) = term { Some(owner) } else { None });
    settings.named_owners.extend(vars.optional("POST_ORDERS_FOR", owners)?.unwrap_or_default());
    let skipped = |text: &str| {
        list(text, "addresses or event ids", |term| matches!(term, Term::Address(_) | Term::Event(_)).then_some(term))
    };
    for term in vars.optional("POST_ORDERS_SKIP", skipped)?.unwrap_or_default() {
        match term {
            Term::Address(address) => settings.skipped_addresses.extend([address]),
            Term::Event(id) => settings.skipped_generators.extend([id]),
            Term::Order(_) | Term::Hash(_) => {}
        }
    }
    Ok(settings)
}

pub fn of_chain(
    chain: ChainId,
    common: &PostingSettings,
    vars: &mut Variables,
) -> Result<PostingSettings, ConfigError> {
    let mode = vars.optional(&format!("POST_ORDERS_{chain}"), mode)?.unwrap_or(common.mode);
    // Settings that have no effect are left out, so that a reload which changes them does not restart the chain.
    Ok(if mode == PostingMode::Off { PostingSettings::default() } else { PostingSettings { mode, ..common.clone() } })
}

fn mode(text: &str) -> Result<PostingMode, String> {
    match text.to_lowercase().replace(['_', '-', ' '], "").as_str() {
        "off" => Ok(PostingMode::Off),
        "dryrun" => Ok(PostingMode::DryRun),
        "backup" => Ok(PostingMode::Backup),
        _ => Err("off, dry_run or backup".into()),
    }
}

/// Every item must be exactly one id. One that was passed over could be an owner who asked not to be posted for.
fn list<T>(text: &str, expected: &str, accept: impl Fn(Term) -> Option<T>) -> Result<Vec<T>, String> {
    parse::list(&text.replace(|c: char| c.is_whitespace() || c == ';', ","), |item| {
        let sole = terms(item).ok().filter(|found| found.len() == 1).and_then(|mut found| found.pop());
        sole.and_then(&accept).ok_or_else(|| format!("{expected} with commas between ({item:?} is not one)"))
    })
}
