//! Shows how the backfill is going: a bar for each chain on a terminal, and elsewhere a line now and then.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};

use super::terminal::Terminal;
use crate::{
    api::{Progress, State, why_not_ready},
    store::{
        Database, Role,
        read::status::{self, ChainStatus},
    },
};

const INTERVAL: Duration = Duration::from_secs(1);
const LINE_INTERVAL: Duration = Duration::from_secs(10);

struct ChainBar {
    /// Hidden where there is no terminal.
    bar: ProgressBar,
    logged_at: Instant,
}

/// Shows progress, and never returns, since downtime or a new chain can start another backfill.
pub async fn report(state: &State, database: &Database, terminal: &Terminal, on_ready: impl FnOnce()) {
    let (db, mut on_ready, mut bars) =
        (database.pool(Role::Indexer, 1), Some(on_ready), HashMap::<String, ChainBar>::new());
    loop {
        tokio::time::sleep(if on_ready.is_some() || !bars.is_empty() { INTERVAL } else { LINE_INTERVAL }).await;
        let Ok(chains) = status::chains(&db, &state.chain_ids()).await else { continue };
        let Ok(reasons) = why_not_ready(state, &db, &chains).await else { continue };
        for chain in &chains {
            let own: Vec<_> = reasons.iter().filter(|reason| reason.chain.as_ref() == Some(&chain.name)).collect();
            if !own.is_empty() {
                let bar = bars.entry(chain.name.clone()).or_insert_with(|| ChainBar::new(chain, terminal));
                if !bar.is_due() {
                    continue;
                }
                let (faults, waits): (Vec<_>, Vec<_>) = own.into_iter().partition(|reason| reason.needs_operator);
                let told = if faults.is_empty() { &waits[..1] } else { &faults };
                let told: Vec<_> = told.iter().map(|reason| reason.text.as_str()).collect();
                let progress = Progress::of(state, &db, chain).await.ok().flatten().filter(|_| faults.is_empty());
                bar.update(chain, progress.map_or_else(|| told.join("; "), |progress| progress.to_string()));
            } else if let Some(finished) = bars.remove(&chain.name) {
                finished.bar.finish_and_clear();
                tracing::info!(chain = chain.name, "caught up");
            }
        }
        bars.retain(|name, _| chains.iter().any(|chain| chain.name == *name));
        if let Some(on_ready) = on_ready.take_if(|_| reasons.is_empty()) {
            tracing::info!("every chain is ready");
            on_ready();
        }
    }
}

impl ChainBar {
    fn new(chain: &ChainStatus, terminal: &Terminal) -> Self {
        // On 80 columns this leaves 52 for the message, which starts with the time that is left.
        let style = ProgressStyle::with_template("{prefix:>9} [{bar:10}] {percent:>3}% {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::hidden().with_style(style.progress_chars("=> ")).with_prefix(chain.name.clone());
        let bar = terminal.bars.iter().fold(bar, |bar, group| group.add(bar));
        Self { bar, logged_at: Instant::now() }
    }

    /// Whether an update would be seen, or would give the forecast its first reading. Its counts are too costly to make
    /// for nothing.
    fn is_due(&self) -> bool {
        !self.bar.is_hidden() || self.bar.length().is_none() || self.logged_at.elapsed() >= LINE_INTERVAL
    }

    fn update(&mut self, chain: &ChainStatus, message: String) {
        let (done, total) = chain.progress();
        self.bar.set_length(total.max(1));
        self.bar.set_position(done);
        if self.bar.is_hidden() && self.logged_at.elapsed() >= LINE_INTERVAL {
            tracing::info!(chain = chain.name, percent = done * 100 / total.max(1), "{message}");
            self.logged_at = Instant::now();
        }
        self.bar.set_message(message);
    }
}
