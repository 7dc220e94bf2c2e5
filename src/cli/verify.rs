//! Compares the stored events with the chain, and can mend them.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::{args::Verify, database::Opened, terminal::say};
use crate::{
    actors::streams::{Batch, Reader, STREAMS},
    config::{Settings, find_chain},
    domain::{
        blocks::{Block, BlockRange, Source},
        contracts::FLASH_LOAN_ROUTER,
        facts::Facts,
        ids::{BlockNumber, OrderUid},
    },
    net::Lane,
    rpc::{self, Scan},
    store::{
        Db, Role, chain, schema, stored, work,
        write::{self, Change},
    },
};

const CHUNK_BLOCKS: u64 = 100_000;
const CHUNKS_AT_ONCE: usize = 4;

pub async fn run(settings: &Settings, options: Verify) -> anyhow::Result<ExitCode> {
    let config = find_chain(&settings.chains, &options.chain)?;
    ensure!(options.from.zip(options.to).is_none_or(|(from, to)| from <= to), "--from must not be above --to");
    let pin = Arc::new(Mutex::new(Block::default()));
    let reader = Reader::new(config.clone(), {
        let pin = pin.clone();
        move || *pin.lock()
    })?;
    rpc::check_chain_ids([config]).await?;
    let opened = Opened::new(&settings.database)?;
    schema::check(&opened.database).await?;
    let audit = Audit { db: opened.database.pool(Role::Maintenance, 2), reader, pin, repair: options.repair };

    let view = chain::view(&audit.db, config.id).await?.unwrap_or_default();
    let head = view.head.with_context(|| format!("{} has not been indexed yet", config.name))?;
    let indexed_to = config
        .sources
        .keys()
        .map(|source| view.coverage.complete_up_to(*source, head.number))
        .min()
        .unwrap_or_default();
    let first = config.sources.values().min().copied().max(options.from).unwrap_or_default();
    let whole = BlockRange::new(first, options.to.map_or(indexed_to, |to| to.min(indexed_to)));
    let whole = whole.with_context(|| {
        format!("none of those blocks is indexed: {} is complete up to block {indexed_to}", config.name)
    })?;

    let chunks =
        std::iter::successors(Some(whole.split(CHUNK_BLOCKS)), |(_, rest)| rest.map(|rest| rest.split(CHUNK_BLOCKS)));
    // A repair can bring to light an owner whose later trades must be fetched, so it goes in order.
    let at_once = if options.repair { 1 } else { CHUNKS_AT_ONCE };
    let mut checks = stream::iter(chunks).map(|(range, _)| audit.check(range)).buffered(at_once);
    let mut count = 0;
    while let Some(lines) = checks.try_next().await? {
        count += lines.len();
        lines.into_iter().for_each(say);
    }
    say(match (count, options.repair) {
        (0, _) => format!("blocks {whole} of {} match the chain", config.name),
        (_, true) => format!("{count} differences in blocks {whole} of {} were repaired", config.name),
        (_, false) => format!("{count} differences in blocks {whole} of {}; --repair mends them", config.name),
    });
    Ok(if count == 0 || options.repair { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

struct Audit {
    db: Db,
    reader: Reader,
    pin: Arc<Mutex<Block>>,
    repair: bool,
}

/// Events in words, by block. Two are the same exactly when their words are.
type Events = BTreeSet<(BlockNumber, String)>;

impl Audit {
    /// Gives a line for each difference.
    async fn check(&self, range: BlockRange) -> anyhow::Result<Vec<String>> {
        let (config, db) = (&self.reader.config, &self.db);
        let epoch = chain::view(db, config.id).await?.unwrap_or_default().epoch;
        let stored = self.describe(&stored::events(db, config.id, range).await?).await?;
        let mut found = self.fetch(range, false).await?;
        let mut on_chain = self.describe(&found).await?;
        // A provider can leave logs out, so nothing is called surplus on one answer.
        for block in stored.difference(&on_chain).map(|(block, _)| *block).collect::<BTreeSet<_>>() {
            let again = self.fetch(BlockRange::single(block), true).await?;
            on_chain.extend(self.describe(&again).await?);
            found.append(again);
        }

        let line =
            |verdict: &str, (block, event): &(BlockNumber, String)| format!("{verdict} in block {block}: {event}");
        let surplus: Vec<_> = stored.difference(&on_chain).collect();
        let missing = on_chain.difference(&stored).map(|event| line("missing", event));
        let lines: Vec<_> = missing.chain(surplus.iter().map(|event| line("surplus", event))).collect();
        if self.repair && !lines.is_empty() {
            let wrong: BTreeSet<_> = surplus.iter().map(|(block, _)| *block).collect();
            let mut change = Change::Replace(wrong.into_iter().map(BlockRange::single).collect(), Box::new(found));
            while write::write(db, config, epoch, change).await.context("run it again")?.untidy {
                change = Change::Tidy;
            }
        }
        Ok(lines)
    }

    async fn fetch(&self, range: BlockRange, second_opinion: bool) -> anyhow::Result<Facts> {
        let (reader, scan) = (&self.reader, Scan { lane: Lane::Backlog, second_opinion });
        let of_kind =
            |wanted: fn(&Source) -> bool| Reader::filter(reader.config.sources.keys().copied().filter(wanted));
        let mut logs = reader
            .rpc
            .logs(scan, &of_kind(|source| matches!(source, Source::ComposableCow | Source::ShedFactory(_))), range)
            .await?;
        let mut subjects = work::owners_alive(&self.db, reader.config.id, range).await?;
        subjects.extend(
            logs.iter().filter_map(|log| log.topics.get(1)).map(|topic| alloy::primitives::Address::from_word(*topic)),
        );
        subjects.extend(stored::traders(&self.db, reader.config.id, range).await?);
        subjects.push(FLASH_LOAN_ROUTER);
        let mut settlements = of_kind(|source| matches!(source, Source::Trades | Source::AdapterFactory(_)));
        settlements.subjects =
            Vec::from_iter(subjects.into_iter().map(|address| address.into_word()).collect::<BTreeSet<_>>());
        logs.extend(reader.rpc.logs(scan, &settlements, range).await?);
        logs.sort();
        reader.add_times(scan.lane, &mut logs).await?;

        let (batch, mut facts) = (Batch { logs, lane: scan.lane, has_all_trades: false }, Facts::default());
        if !batch.logs.is_empty() {
            let head = reader.rpc.latest(false).await?.block();
            *self.pin.lock() = head;
        }
        for stream in STREAMS {
            facts.append(stream.read(reader, &batch).await?);
        }
        Ok(facts)
    }

    /// Leaves out what the indexer would not keep: trades of other orders, and repeats of a mapping.
    async fn describe(&self, facts: &Facts) -> anyhow::Result<Events> {
        let chain = self.reader.config.id;
        let uids: Vec<OrderUid> = facts
            .trades
            .iter()
            .map(|trade| trade.order_uid)
            .chain(facts.invalidations.iter().map(|event| event.order_uid))
            .collect();
        let ours: HashSet<_> = work::known_among(&self.db, chain, &uids).await?.into_iter().collect();
        let settled: HashSet<_> = stored::settled_before(&self.db, chain, facts).await?.into_iter().collect();

        let mut events = Events::new();
        for c in &facts.creations {
            let params = crate::domain::contracts::Params {
                handler: c.handler,
                salt: c.salt,
                staticInput: c.static_input.clone(),
            }
            .hash();
            let hashes = if params == c.hash {
                params.to_string()
            } else {
                format!("{}, which its input does not have", c.hash)
            };
            events.insert((
                c.block_number,
                format!("generator {} of {:#x} with hash {hashes}, in {}", c.event_id, c.owner, c.tx_hash),
            ));
        }
        events
            .extend(facts.roots.iter().map(|set| (set.block_number, format!("root {} of {:#x}", set.root, set.owner))));
        for t in facts.trades.iter().filter(|trade| ours.contains(&trade.order_uid)) {
            let words = format!(
                "trade {} of {}, {} for {} with fee {}, in {}",
                t.log_index, t.order_uid, t.sell_amount, t.buy_amount, t.fee_amount, t.tx_hash
            );
            events.insert((t.block_number, words));
        }
        let invalidations = facts.invalidations.iter().filter(|event| ours.contains(&event.order_uid));
        events.extend(invalidations.map(|event| (event.block_number, format!("invalidation of {}", event.order_uid))));

        let mappings = facts.mappings.iter().map(|m| {
            (
                format!("{:#x}", m.address),
                m.block_number,
                format!("mapping of {:#x} to {:#x}, in {}", m.address, m.owner, m.tx_hash),
            )
        });
        let loans = facts.flash_loans.iter().map(|f| {
            (
                f.order_uid.to_string(),
                f.block_number,
                format!(
                    "flash loan {}, {} for {}, in {}",
                    f.order_uid, f.executed_sell_amount, f.executed_buy_amount, f.tx_hash
                ),
            )
        });
        let mut firsts = BTreeMap::new();
        for (key, block, words) in
            mappings.chain(loans).filter(|(key, block, _)| !settled.contains(&format!("{key}:{block}")))
        {
            firsts.entry(key).or_insert((block, words));
        }
        events.extend(firsts.into_values());
        Ok(events)
    }
}
