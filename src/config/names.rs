//! What people call a chain, and what they may have meant by a word that we do not know.

use std::sync::Arc;

use super::{ChainConfig, ConfigError};

/// Other names for each chain id. Case, spaces and punctuation are ignored.
const COMMON_NAMES: [(u32, &[&str]); 8] = [
    (1, &["ethereum", "eth", "ethereummainnet", "ethmainnet"]),
    (56, &["bsc", "binance", "bnbchain", "bnbsmartchain", "binancesmartchain"]),
    (100, &["xdai", "gno", "gnosischain"]),
    (137, &["matic", "pol", "polygonpos"]),
    (4663, &["robinhoodchain"]),
    (42161, &["arbitrumone", "arb", "arb1"]),
    (43114, &["avax", "avalanchecchain"]),
    (11155111, &["ethereumsepolia", "ethsepolia"]),
];

/// Finds a chain by its name, its id or a common name.
pub fn find_chain<'a>(chains: &'a [Arc<ChainConfig>], name: &str) -> Result<&'a Arc<ChainConfig>, ConfigError> {
    let plain = name.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
    let commonly = COMMON_NAMES.iter().find(|(_, names)| names.contains(&plain.as_str())).map(|(id, _)| *id);
    let id = name.trim().parse().ok().or(commonly);
    let by_name = chains.iter().find(|chain| chain.name.eq_ignore_ascii_case(name.trim()));
    by_name.or_else(|| chains.iter().find(|chain| Some(chain.id.0) == id)).ok_or_else(|| {
        let names: Vec<_> = chains.iter().map(|chain| chain.name.as_str()).collect();
        let hint = did_you_mean(name.trim(), names.iter().copied());
        let hint = if hint.is_empty() { format!(": the chains are {}", names.join(", ")) } else { hint };
        ConfigError(format!("unknown chain {name:?}{hint}"))
    })
}

/// The known word that is the fewest typing errors away, if that is at most `slips`.
pub fn closest<'a>(word: &str, slips: usize, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |known: &str| strsim::damerau_levenshtein(&word.to_lowercase(), &known.to_lowercase());
    known.into_iter().min_by_key(|known| distance(known)).filter(|known| distance(known) <= slips)
}

/// A hint to append to a message about an unknown word. It is empty unless a known word is close to it or starts with
/// it.
pub fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known = Vec::from_iter(known);
    let continues = |known: &&str| word.len() >= 3 && known.to_lowercase().starts_with(&word.to_lowercase());
    let meant = closest(word, word.len().div_ceil(4), known.iter().copied()).or(known.into_iter().find(continues));
    meant.map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default()
}
