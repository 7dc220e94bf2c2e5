//! `compare`: checks our API against another indexer's, table by table.
//!
//! Both sides are read in key order, a page at a time, so memory does not grow with the tables. Rows that differ are
//! read again with more context, and then classified by the rules in `verdict`.

mod report;
mod server;
mod table;
mod verdict;

use std::{cmp::Ordering, process::ExitCode, time::Duration};

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressStyle};
use report::Report;
use server::{Chain, Server};
use table::{Rows, TABLES, Table};
use verdict::{Comparison, Difference};

use super::{args::Compare, remote::Remote, terminal::Terminal};
use crate::config::Settings;

/// How many differing rows are read again in one request.
const BATCH: usize = 50;

pub async fn run(settings: &Settings, terminal: &Terminal, options: Compare) -> anyhow::Result<ExitCode> {
    let ours = Server::open(Remote::new(settings, options.url)?, false).await?;
    let theirs = Server::open(Remote::without_token(options.other)?, true).await?;
    ensure!(!ours.is_reference, "--url must lead to a cow-indexer, and the argument to the other server");
    let (our_chains, their_chains) = (ours.chains().await?, theirs.chains().await?);
    let mut report = Report::new(options.json);

    for chain in &our_chains {
        let Some(other) = their_chains.iter().find(|other| other.id == chain.id) else { continue };
        let comparison = Comparison::new(chain, other, options.recent, theirs.is_reference);
        for table in &TABLES {
            let walk = Walk { ours: &ours, theirs: &theirs, chain, table, comparison };
            walk.run(&mut report, progress_bar(terminal, chain, table)).await?;
        }
    }
    ensure!(!report.is_empty(), "the two servers have no chain in common");
    let is_alone =
        |chain: &&Chain| ![&our_chains, &their_chains].iter().all(|side| side.iter().any(|it| it.id == chain.id));
    report.finish(Vec::from_iter(our_chains.iter().chain(&their_chains).filter(is_alone).map(|chain| chain.id)));
    Ok(if report.has_unexplained() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn progress_bar(terminal: &Terminal, chain: &Chain, table: &Table) -> ProgressBar {
    let Some(bars) = &terminal.bars else {
        tracing::info!(chain = chain.name, "comparing {}", table.name);
        return ProgressBar::hidden();
    };
    let style = ProgressStyle::with_template("{spinner} {msg}: {human_pos} rows").expect("the template is valid");
    let bar =
        bars.add(ProgressBar::new_spinner().with_style(style).with_message(format!("{} {}", chain.name, table.name)));
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

/// One table of one chain.
struct Walk<'a> {
    ours: &'a Server,
    theirs: &'a Server,
    chain: &'a Chain,
    table: &'static Table,
    comparison: Comparison,
}

impl Walk<'_> {
    async fn run(&self, report: &mut Report, bar: ProgressBar) -> anyhow::Result<()> {
        let [mut ours, mut theirs] =
            [self.ours, self.theirs].map(|server| Rows::new(server, self.table, self.chain.id));
        let mut differing = Vec::new();
        report.begin(&self.chain.name, self.table.name);
        loop {
            let (key, order) = match (ours.next_key().await?, theirs.next_key().await?) {
                (None, None) => break,
                (Some(our), Some(their)) => (our.clone().min(their.clone()), our.cmp(&their)),
                (Some(our), None) => (our, Ordering::Less),
                (None, Some(their)) => (their, Ordering::Greater),
            };
            let (our_row, their_row) = (ours.take(&key), theirs.take(&key));
            if order.is_eq() && self.table.differing_fields(&our_row, &their_row).is_empty() {
                report.count_same();
            } else {
                differing.push(key);
            }
            if differing.len() == BATCH {
                self.judge(std::mem::take(&mut differing), report, &bar).await?;
            }
            bar.inc(1);
        }
        self.judge(differing, report, &bar).await?;
        bar.finish_and_clear();
        Ok(())
    }

    async fn judge(&self, keys: Vec<String>, report: &mut Report, bar: &ProgressBar) -> anyhow::Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        // Read ours last, so that it includes every change that theirs shows.
        let mut theirs = self.table.read_in_context(self.theirs, self.chain.id, &keys).await?;
        let mut ours = self.table.read_in_context(self.ours, self.chain.id, &keys).await?;
        let named = ours.values().chain(theirs.values()).filter_map(|row| self.table.generator_of(row));
        let generators = table::generators(self.ours, self.chain.id, named.collect()).await?;
        for key in keys {
            let (ours, theirs) = (ours.remove(&key).unwrap_or_default(), theirs.remove(&key).unwrap_or_default());
            let generator = [&ours, &theirs].into_iter().find_map(|row| generators.get(&self.table.generator_of(row)?));
            let generator = generator.cloned().unwrap_or_default();
            let difference = Difference { table: self.table, key, ours, theirs, generator };
            bar.suspend(|| report.add(&difference, difference.verdict(self.comparison)));
        }
        Ok(())
    }
}
