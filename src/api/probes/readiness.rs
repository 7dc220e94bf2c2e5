//! Why a chain is not ready, worked out from the database so that every process says the same.

use std::{fmt, sync::atomic::Ordering};

use crate::{
    api::State,
    clock,
    store::{
        Db, DbError,
        faults::{self, ChainFaults},
        read::status::{self, ChainStatus},
    },
};

pub struct Reason {
    pub chain: Option<String>,
    pub text: String,
    /// True for a fault or a pause, and false for work that is under way.
    pub needs_operator: bool,
}

impl Reason {
    fn waiting(chain: &str, text: impl Into<String>) -> Self {
        Self { chain: Some(chain.into()), text: text.into(), needs_operator: false }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.chain.iter().try_for_each(|chain| write!(f, "{chain}: "))?;
        f.write_str(&self.text)
    }
}

/// The reasons for which `/readyz` fails.
pub async fn why_not_ready(state: &State, db: &Db, chains: &[ChainStatus]) -> Result<Vec<Reason>, DbError> {
    let (stored, mut reasons) = (faults::read(db).await?, Vec::new());
    let mut unindexed = unindexed(state, chains, &stored);
    for chain in chains {
        reasons.extend(faults_of(state, chain, &stored));
        reasons.extend(unindexed.extract_if(.., |reason| reason.chain.as_ref() == Some(&chain.name)));
        reasons.extend(lag(state, chain));
        if chain.view.head.is_some() && chain.view.has_history_of(|_| true) {
            reasons.extend(status::waiting(db, chain).await?.describe().map(|text| Reason::waiting(&chain.name, text)));
        }
    }
    reasons.extend(unindexed);
    Ok(reasons)
}

/// The reasons for which `/ready` fails, until it has passed once.
pub async fn why_not_indexed(state: &State, db: &Db) -> Result<Vec<Reason>, DbError> {
    let (chains, stored) = (status::chains(db, &state.chain_ids()).await?, faults::read(db).await?);
    Ok(with_faults(state, &chains, &stored, unindexed(state, &chains, &stored)))
}

/// The reasons for which `/ready` fails after it has passed once: chains that a reindex has emptied and not yet
/// refilled.
pub async fn reindexes(state: &State, db: &Db) -> Result<Vec<Reason>, DbError> {
    let stored = faults::read(db).await?;
    if !stored.any_reindexed() {
        return Ok(Vec::new());
    }
    let mut chains = status::chains(db, &state.chain_ids()).await?;
    chains.retain(|chain| stored.is_reindexed(chain.chain_id));
    let reasons = chains.iter().filter_map(|chain| missing_history(state, chain, &stored)).collect();
    Ok(with_faults(state, &chains, &stored, reasons))
}

/// Prepends the faults and pauses of the chains that `reasons` name.
fn with_faults(state: &State, chains: &[ChainStatus], stored: &ChainFaults, reasons: Vec<Reason>) -> Vec<Reason> {
    let named = chains.iter().filter(|chain| reasons.iter().any(|reason| reason.chain.as_ref() == Some(&chain.name)));
    let mut all: Vec<_> = named.flat_map(|chain| faults_of(state, chain, stored)).collect();
    all.extend(reasons);
    all
}

fn faults_of(state: &State, chain: &ChainStatus, stored: &ChainFaults) -> Vec<Reason> {
    let name = &chain.name;
    let own = state.actors.faults(name);
    let mut texts = if own.is_empty() { stored.messages(chain.chain_id) } else { own };
    if chain.paused {
        texts.insert(0, format!("it is paused: `cow-indexer chain resume {name}` lets it go on"));
    }
    texts.into_iter().map(|text| Reason { needs_operator: true, ..Reason::waiting(name, text) }).collect()
}

/// A reason for each chain whose events are not all indexed. If there is none, it records that `/ready` has passed.
fn unindexed(state: &State, chains: &[ChainStatus], stored: &ChainFaults) -> Vec<Reason> {
    let settings = state.settings();
    let unknown = settings.active_chains().filter(|config| chains.iter().all(|chain| chain.chain_id != config.id));
    let mut reasons: Vec<_> = unknown.map(|config| Reason::waiting(&config.name, "indexing has not begun")).collect();
    if chains.is_empty() && reasons.is_empty() {
        reasons.push(Reason { chain: None, text: "no chain has been indexed yet".into(), needs_operator: false });
    }
    reasons.extend(chains.iter().filter_map(|chain| missing_history(state, chain, stored)));
    if reasons.is_empty() {
        state.was_ready.store(true, Ordering::Relaxed);
    }
    reasons
}

fn missing_history(state: &State, chain: &ChainStatus, stored: &ChainFaults) -> Option<Reason> {
    let was_ready = state.was_ready.load(Ordering::Relaxed);
    // After downtime the stored chain looks complete but is out of date, so a leader first waits for a new block.
    let leads = state.supervision.is_some() && !chain.paused && !state.actors.is_standby(&chain.name);
    let heard = was_ready || !leads || chain.heard_since(clock::started_at());
    let up_to = chain.view.head.map(|head| if was_ready { chain.view.history_end().number } else { head.number });
    let text = match up_to.filter(|_| heard) {
        _ if stored.awaits_reindex(chain.chain_id) => "its rows are being deleted".into(),
        None if chain.paused => "it has no rows".into(),
        None => "waiting for a first block from its RPC endpoint".into(),
        Some(up_to) if !chain.view.coverage.is_complete(up_to, |_| true) => {
            let (done, total) = chain.progress();
            format!("history is being indexed, {done} of {total} blocks")
        }
        Some(_) => return None,
    };
    let cause = if stored.is_reindexed(chain.chain_id) { " (a reindex was asked for)" } else { "" };
    Some(Reason::waiting(&chain.name, text + cause))
}

fn lag(state: &State, chain: &ChainStatus) -> Option<Reason> {
    let (settings, head) = (state.settings(), chain.view.head?);
    let config = settings.chains.iter().find(|config| config.id == chain.chain_id);
    let (age, limit) = (clock::age_of(head), config.map_or(settings.max_lag, |config| config.allowed_lag()));
    let text =
        format!("its newest block, {}, is {} s old and the limit is {} s", head.number, age.as_secs(), limit.as_secs());
    if age > limit {
        return Some(Reason::waiting(&chain.name, text));
    }
    // If our clock is behind the chain's, an old block looks new. So also check how long ago the last block arrived.
    let is_silent = clock::system_time().checked_sub(limit).is_some_and(|since| !chain.heard_since(since));
    is_silent.then(|| Reason::waiting(&chain.name, format!("no new block has come for over {} s", limit.as_secs())))
}
