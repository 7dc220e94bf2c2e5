//! `verify`: compares the stored events with the chain, and can repair them.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    process::ExitCode,
    sync::Arc,
    time::SystemTime,
};

use anyhow::{Context, ensure};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use super::{
    args::Verify,
    database::{Opened, require_existing},
    terminal::say,
};
use crate::{
    actors::streams::{Batch, Reader, STREAMS},
    config::{Settings, find_chain},
    domain::{
        chain::contracts::Params,
        chain::{
            blocks::{Block, BlockRange, BlockSet, Source},
            contracts::FLASH_LOAN_ROUTER,
            events::Trade,
        },
        facts::Facts,
        generator::facts::Creation,
        ids::{BlockNumber, OrderUid},
    },
    net::Lane,
    rpc::{self, Cause, RpcError, Scan},
    store::{
        Db, Role, chain,
        commit::{self, Change},
        cursors,
        read::stored,
        schema, work,
    },
};

const CHUNK_BLOCKS: u64 = 100_000;
const CHUNKS_AT_ONCE: usize = 4;
/// How often we ask for a head that is high enough. Behind a load balancer, the next request may reach a better node.
const HEAD_ATTEMPTS: u32 = 10;

pub async fn run(settings: &Settings, options: Verify) -> anyhow::Result<ExitCode> {
    let config = find_chain(&settings.chains, &options.chain)?;
    ensure!(options.from.zip(options.to).is_none_or(|(from, to)| from <= to), "--from must not be above --to");
    let pin = Arc::new(Mutex::new(Block::default()));
    let reader = Reader::new(config.clone(), {
        let pin = pin.clone();
        move || *pin.lock()
    })?;
    rpc::check_chain_ids([config]).await?;
    require_existing(&settings.database)?;
    let opened = Opened::new(&settings.database)?;
    schema::open(&opened.database).await?;
    let audit = Audit { db: opened.database.pool(Role::Maintenance, 2), reader, pin, repair: options.repair };

    let view = chain::view(&audit.db, config.id).await?.unwrap_or_default();
    let head = view.head.with_context(|| format!("{} has not been indexed yet", config.name))?;
    let indexed_to = config
        .sources
        .keys()
        .map(|source| view.coverage.complete_up_to(*source, head.number))
        .min()
        .unwrap_or_default();
    let first = config.first_block().max(options.from.unwrap_or_default());
    let whole = BlockRange::new(first, options.to.map_or(indexed_to, |to| to.min(indexed_to)));
    let whole = whole.with_context(|| {
        format!("none of those blocks is indexed: {} is complete up to block {indexed_to}", config.name)
    })?;

    let chunks =
        std::iter::successors(Some(whole.split(CHUNK_BLOCKS)), |(_, rest)| rest.map(|rest| rest.split(CHUNK_BLOCKS)));
    // Repair in order, because a repair can reveal an owner whose later trades must be fetched.
    let at_once = if options.repair { 1 } else { CHUNKS_AT_ONCE };
    let mut checks = stream::iter(chunks).map(async |(range, _)| (range, audit.check(range).await)).buffered(at_once);
    let (mut count, mut unchecked, mut why) = (0, BlockSet::default(), None);
    while let Some((range, result)) = checks.next().await {
        match result.map_err(anyhow::Error::downcast::<RpcError>) {
            Ok(lines) => {
                count += lines.len();
                lines.into_iter().for_each(say);
            }
            // Blocks that no endpoint has are reported as unchecked, not as different. Later blocks can still be
            // checked.
            Err(Ok(error)) if matches!(error.cause, Cause::Pruned(_)) => {
                unchecked.insert(range);
                why = Some(error);
            }
            Err(Ok(error)) => return Err(error.into()),
            Err(Err(error)) => return Err(error),
        }
    }
    unchecked.ranges().for_each(|range| say(format!("blocks {range} were not checked, and are left as they are")));
    let blocks = format!("{} {whole} of {}", if why.is_some() { "the rest of blocks" } else { "blocks" }, config.name);
    match (count, options.repair) {
        (0, _) if why.is_some() => {}
        (0, _) => say(format!("{blocks} match the chain")),
        (_, true) => say(format!("{count} differences in {blocks} were repaired")),
        (_, false) => say(format!("{count} differences in {blocks}; --repair mends them")),
    }
    why.map_or(Ok(()), Err)?;
    Ok(if count == 0 || options.repair { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

struct Audit {
    db: Db,
    reader: Reader,
    pin: Arc<Mutex<Block>>,
    repair: bool,
}

/// Events, each as its block and a description. Two events are the same exactly when their descriptions are.
type Events = BTreeSet<(BlockNumber, String)>;

impl Audit {
    /// Checks a range, repairs it if asked to, and returns a line for each difference.
    async fn check(&self, range: BlockRange) -> anyhow::Result<Vec<String>> {
        let (config, db) = (&self.reader.config, &self.db);
        let epoch = chain::view(db, config.id).await?.unwrap_or_default().epoch;
        let stored_facts = stored::events(db, config.id, range).await?;
        let stored = self.describe(&stored_facts).await?;
        let mut found = self.fetch(range).await?;
        let mut on_chain = self.describe(&found).await?;
        // A provider can omit logs, so call a stored event surplus only after reading its whole block.
        for block in stored.difference(&on_chain).map(|(block, _)| *block).collect::<BTreeSet<_>>() {
            let (everything, mut logs) = (self.reader.everything(), self.reader.rpc.whole_block(block).await?);
            logs.retain(|log| everything.matches(log));
            let again = self.read(Batch { logs, lane: Lane::Backlog, has_all_trades: true }).await?;
            on_chain.extend(self.describe(&again).await?);
            found.append(again);
        }

        let line =
            |verdict: &str, (block, event): &(BlockNumber, String)| format!("{verdict} in block {block}: {event}");
        let surplus: Vec<_> = stored.difference(&on_chain).collect();
        let missing = on_chain.difference(&stored).map(|event| line("missing", event));
        let mut lines: Vec<_> = missing.chain(surplus.iter().map(|event| line("surplus", event))).collect();
        lines.extend(self.orphaned_trades(&found).await?.iter().map(|event| line("missing", event)));
        if self.repair && !lines.is_empty() {
            cursors::resume(db, config, SystemTime::now(), async { None }).await?;
            let wrong: BTreeSet<_> = surplus.iter().map(|(block, _)| *block).collect();
            let is_right =
                |it: &&Creation| wrong.contains(&it.block_number) && on_chain.contains(&describe_creation(it));
            let spared = stored_facts.creations.iter().filter(is_right).map(|it| it.event_id.clone()).collect();
            let blocks = wrong.iter().copied().map(BlockRange::single).collect();
            let mut changes = vec![Change::Repair { blocks, spared }, found.into()];
            while commit::write_together(db, config, epoch, &changes, SystemTime::now())
                .await
                .context("run it again")?
                .is_unfinished
            {
                changes = vec![Change::Continue];
            }
        }
        Ok(lines)
    }

    /// The trades of orders that a generator yields under some start time, and that it does not list.
    async fn orphaned_trades(&self, found: &Facts) -> anyhow::Result<Events> {
        let unlisted = commit::unlisted_orders(&self.db, &self.reader.config, &found.trades, SystemTime::now()).await?;
        let generators = BTreeMap::from_iter(unlisted);
        let describe = |trade: &Trade| {
            let Trade { order_uid, log_index, tx_hash, .. } = trade;
            let id = generators.get(order_uid)?;
            let words = format!(
                "trade {log_index} of {order_uid} in {tx_hash}, which belongs to generator {id} and to none of its orders"
            );
            Some((trade.block_number, words))
        };
        Ok(found.trades.iter().filter_map(describe).collect())
    }

    /// Fetches the head, which must not be below `needed`, and reads contracts at it from now on.
    async fn pin_head(&self, needed: BlockNumber) -> Result<Block, RpcError> {
        let (rpc, mut attempts) = (&self.reader.rpc, 0);
        loop {
            let head = rpc.latest(attempts > 0).await?.block();
            if head.number >= needed && rpc.proven_block(head.number).await? == head {
                *self.pin.lock() = head;
                return Ok(head);
            }
            attempts += 1;
            if attempts == HEAD_ATTEMPTS {
                return Err(rpc.blame_head(Cause::NotYet, &format!("it is behind: it lacks block {needed}")));
            }
        }
    }

    async fn fetch(&self, range: BlockRange) -> anyhow::Result<Facts> {
        let anchor = self.pin_head(range.last).await?;
        let (reader, scan) = (&self.reader, Scan { lane: Lane::Backlog, anchor, second_opinion: false });
        let of_kind =
            |wanted: fn(&Source) -> bool| Reader::filter(reader.config.sources.keys().copied().filter(wanted));
        let mut logs = reader.rpc.logs(scan, &of_kind(|source| source.is_registry()), range).await?;
        let mut subjects = work::latest_owners(&self.db, reader.config.id, range.last, u32::MAX as usize).await?;
        subjects.extend(
            logs.iter()
                .filter(|log| log.address == crate::domain::chain::contracts::COMPOSABLE_COW)
                .filter_map(|log| log.topics.get(1))
                .map(|topic| alloy::primitives::Address::from_word(*topic)),
        );
        subjects.extend(stored::traders(&self.db, reader.config.id, range).await?);
        subjects.push(FLASH_LOAN_ROUTER);
        let mut settlements = of_kind(|source| matches!(source, Source::Trades | Source::AdapterFactory(_)));
        settlements.subjects =
            Vec::from_iter(subjects.into_iter().map(|address| address.into_word()).collect::<BTreeSet<_>>());
        logs.extend(reader.rpc.logs(scan, &settlements, range).await?);
        logs.sort();
        self.read(Batch { logs, lane: scan.lane, has_all_trades: false }).await
    }

    async fn read(&self, mut batch: Batch) -> anyhow::Result<Facts> {
        let (reader, mut facts) = (&self.reader, Facts::default());
        reader.add_times(batch.lane, &mut batch.logs).await?;
        // Move to a new head, because fetching can take longer than a node keeps a block's state.
        if let Some(last) = batch.logs.last() {
            self.pin_head(last.block_number).await?;
        }
        for stream in STREAMS {
            facts.append(stream.read(reader, &batch).await?);
        }
        Ok(facts)
    }

    /// Describes the facts, except those that the indexer would not keep: trades of unrelated orders, and repeated
    /// mappings.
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

        let mut events = Events::from_iter(facts.creations.iter().map(describe_creation));
        events
            .extend(facts.roots.iter().map(|set| (set.block_number, format!("root {} of {:#x}", set.root, set.owner))));
        for t in facts.trades.iter().filter(|trade| ours.contains(&trade.order_uid)) {
            let words = format!(
                "trade {} of {}, {} for {} with fee {}, in {}",
                t.log_index, t.order_uid, t.sell_amount, t.buy_amount, t.fee_amount, t.tx_hash
            );
            events.insert((t.block_number, words));
        }
        for s in &facts.registrations {
            let words = format!(
                "funding schedule {} of {:#x} by {:#x}, in epoch {}",
                s.schedule.id, s.owner, s.funder, s.auth_epoch
            );
            events.insert((s.position.block_number, words));
        }
        for e in &facts.funding_events {
            let what = e.order_digest.map_or("revocation".into(), |order| format!("pull of {} for {order}", e.amount));
            events.insert((e.position.block_number, format!("{what} under funding schedule {}", e.schedule.id)));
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

fn describe_creation(creation: &Creation) -> (BlockNumber, String) {
    let Creation { event_id, owner, handler, salt, static_input, hash, tx_hash, block_number, .. } = creation;
    let is_its_hash = Params { handler: *handler, salt: *salt, staticInput: static_input.clone() }.hash() == *hash;
    let flaw = if is_its_hash { "" } else { ", which its input does not have" };
    (*block_number, format!("generator {event_id} of {owner:#x} with hash {hash}{flaw}, in {tx_hash}"))
}
