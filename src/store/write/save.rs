//! Writes what the ledger has decided.

use std::time::{SystemTime, UNIX_EPOCH};

use super::{
    super::{
        DbError, Sql,
        binary::{ToColumns, params, to_columns},
    },
    log,
    rows::Table,
};
use crate::domain::{
    facts::{Creation, Trade},
    generator::{Generator, GeneratorState},
    ids::{BlockNumber, ChainId, EventId, WallTime},
    ledger::{ChainRecord, Decoding, Edit, Effects, FlashLoanRecord, OrderEvents},
};

/// Every table that a reindex empties.
const WIPED: [&str; 18] = [
    "conditional_order_generator",
    "generator_state",
    "root_set",
    "part",
    "part_job",
    "matched_trade",
    "unmatched_trade",
    "invalidation",
    "owner_mapping",
    "flash_loan_order",
    "flash_loan_job",
    "transaction",
    "owner_history",
    "block",
    "obstacle",
    "funding_registration",
    "funding_event",
    "token",
];

struct NewGenerator<'a> {
    generator: &'a Generator,
    creation: &'a Creation,
    decoding: &'a Decoding,
}

to_columns!(NewGenerator<'_> {
    ..generator: Generator,
    ..decoding: Decoding,
    + owner = |new| new.creation.owner,
    + handler = |new| new.creation.handler,
    + salt = |new| new.creation.salt,
    + static_input = |new| new.creation.static_input,
    + hash = |new| new.creation.hash,
    + tx_hash = |new| new.creation.tx_hash,
    + merkle_root = |new| new.creation.merkle_root,
});

struct NewState<'a> {
    state: &'a GeneratorState,
    creation: &'a Creation,
}

to_columns!(NewState<'_> { ..state: GeneratorState, + proof = |new| new.creation.proof, });

struct Redecoded<'a> {
    event_id: &'a EventId,
    decoding: &'a Decoding,
}

to_columns!(Redecoded<'_> { event_id ..decoding: Decoding, });

#[derive(PartialEq)]
struct StampedTrade<'a> {
    trade: &'a Trade,
    updated_at_block: BlockNumber,
    revision: u64,
}

to_columns!(StampedTrade<'_> { updated_at_block revision ..trade: Trade, });

pub async fn save(
    sql: &impl Sql,
    chain: ChainId,
    before: &ChainRecord,
    effects: &Effects<'_>,
    now: SystemTime,
) -> Result<(), DbError> {
    let saver = Saver { sql, chain, effects };
    // The log takes a copy of each withdrawn row, so it goes first.
    log::append(sql, chain, effects).await?;
    saver.generators().await?;
    saver.orders().await?;
    saver.other_events().await?;
    saver.obstacles().await?;
    saver.blocks().await?;
    saver.chain_state(before, now).await?;
    if effects.wipes {
        saver.wipe(now.into()).await?;
    }
    Ok(())
}

struct Saver<'a, S> {
    sql: &'a S,
    chain: ChainId,
    effects: &'a Effects<'a>,
}

fn pairs<'a, V>(edits: &'a [Edit<'a, V>]) -> impl Iterator<Item = (Option<&'a V>, Option<&'a V>)> + Clone {
    edits.iter().map(|edit| (edit.before, edit.after.as_ref()))
}

/// The items that only one side's list has, each as a deletion or an insertion.
fn differences<'a, V, T: PartialEq + 'a>(
    edits: &'a [Edit<'a, V>],
    list: impl Fn(&'a V) -> &'a [T],
) -> Vec<(Option<&'a T>, Option<&'a T>)> {
    let mut found = Vec::new();
    for (before, after) in pairs(edits) {
        let [before, after] = [before, after].map(|side| side.map_or(&[][..], &list));
        found.extend(before.iter().filter(|item| !after.contains(item)).map(|item| (Some(item), None)));
        found.extend(after.iter().filter(|item| !before.contains(item)).map(|item| (None, Some(item))));
    }
    found
}

impl<'a, S: Sql> Saver<'a, S> {
    fn table(&self, name: &'a str, key: &'a [&'a str]) -> Table<'a, S> {
        Table { sql: self.sql, chain: self.chain, name, key }
    }

    async fn generators(&self) -> Result<(), DbError> {
        let Effects { generators, creations, decodings, .. } = self.effects;
        let (public, states) =
            (self.table("conditional_order_generator", &["event_id"]), self.table("generator_state", &["event_id"]));
        let stored = || pairs(generators).filter(|(before, _)| before.is_some());
        let shows = |g: &'a Generator| (g.order_type, g.public, &g.polling, g.totals());
        public.save(stored().filter(|(before, after)| before.map(shows) != after.map(shows))).await?;
        states.save(stored().map(|(before, after)| (before.map(|g| &g.state), after.map(|g| &g.state)))).await?;

        let (mut new, mut redecoded) = (Vec::new(), Vec::new());
        for (before, generator) in pairs(generators).filter_map(|(before, after)| Some((before, after?))) {
            let event_id = &generator.state.event_id;
            match (before, creations.get(event_id), decodings.get(event_id)) {
                (None, Some(creation), Some(decoding)) => new.push(NewGenerator { generator, creation, decoding }),
                (Some(_), _, Some(decoding)) => redecoded.push(Redecoded { event_id, decoding }),
                _ => {}
            }
        }
        let new_states =
            Vec::from_iter(new.iter().map(|new| NewState { state: &new.generator.state, creation: new.creation }));
        public.insert(&Vec::from_iter(&new), "").await?;
        states.insert(&Vec::from_iter(&new_states), "").await?;
        public.update(&Vec::from_iter(&redecoded)).await
    }

    async fn orders(&self) -> Result<(), DbError> {
        let Effects { parts, jobs, order_events, restamped, trade_times, .. } = self.effects;
        self.table("part", &["order_uid"]).save(pairs(parts)).await?;
        self.table("part_job", &["order_uid"]).save(pairs(jobs)).await?;
        let key = &["order_uid", "block_number", "log_index", "tx_hash"];
        let unmatched = |events: &'a OrderEvents| -> &'a [Trade] { if events.matched { &[] } else { &events.trades } };
        self.table("unmatched_trade", key).save(differences(order_events, unmatched)).await?;
        let ChainRecord { stamp: updated_at_block, revision, .. } = self.effects.chain;
        let stamped = |trade: Option<&'a Trade>| trade.map(|trade| StampedTrade { trade, updated_at_block, revision });
        let matched = differences(order_events, |events| OrderEvents::public_trades(Some(events)));
        let matched = Vec::from_iter(matched.into_iter().map(|(gone, new)| (stamped(gone), stamped(new))));
        self.table("matched_trade", key).save(matched.iter().map(|(gone, new)| (gone.as_ref(), new.as_ref()))).await?;
        let invalidations = differences(order_events, |events| &events.invalidations);
        self.table("invalidation", &["order_uid", "block_number"]).save(invalidations).await?;
        if !restamped.is_empty() {
            let statement = "update matched_trade set (updated_at_block, revision) = ($3, $4) where chain_id = $1 and order_uid = any($2)";
            let uids = Vec::from_iter(restamped);
            self.sql.execute(statement, params![self.chain, uids, updated_at_block, revision]).await?;
        }
        if !trade_times.is_empty() {
            let statement =
                "update matched_trade t set (block_timestamp, updated_at_block, revision) = (b.timestamp, $3, $4)
                             from unnest($2::block_ref[]) b
                             where t.chain_id = $1 and t.block_number = b.number and t.block_timestamp is null";
            self.sql.execute(statement, params![self.chain, trade_times, updated_at_block, revision]).await?;
        }
        Ok(())
    }

    async fn other_events(&self) -> Result<(), DbError> {
        let Effects { roots, mappings, flash_loans, transactions, owners, .. } = self.effects;
        self.table("root_set", &["event_id"]).save(pairs(roots)).await?;
        self.table("owner_mapping", &["address"]).save(pairs(mappings)).await?;
        self.table("transaction", &["hash"]).save(pairs(transactions)).await?;
        self.table("owner_history", &["owner"]).save(pairs(owners)).await?;
        self.table("flash_loan_order", &["order_uid"]).save(pairs(flash_loans)).await?;
        let job = |side: Option<&'a FlashLoanRecord>| side?.job.as_ref();
        self.table("flash_loan_job", &["order_uid"])
            .save(pairs(flash_loans).map(|(before, after)| (job(before), job(after))))
            .await
    }

    async fn obstacles(&self) -> Result<(), DbError> {
        let Effects { obstacles, schedules, funding_events, tokens, .. } = self.effects;
        self.table("obstacle", &["conditional_order_generator_id", "kind", "since_block"])
            .save(pairs(obstacles))
            .await?;
        self.table("funding_registration", &["id", "auth_epoch", "poller"]).save(pairs(schedules)).await?;
        let key = &["poller", "id", "block_number", "tx_index", "log_index"];
        self.table("funding_event", key).save(pairs(funding_events)).await?;
        self.table("token", &["address"]).save(pairs(tokens)).await
    }

    async fn blocks(&self) -> Result<(), DbError> {
        for lost in &self.effects.lost_blocks {
            let statement = "delete from block where chain_id = $1 and number between $2 and $3";
            self.sql.execute(statement, params![self.chain, lost.first, lost.last]).await?;
        }
        // A stored hash stays, so that a second look can find it to be off the chain.
        let (with_facts, heads): (Vec<_>, Vec<_>) =
            self.effects.kept_blocks.values().partition(|kept| kept.holds_facts);
        let blocks = self.table("block", &["number"]);
        blocks.insert(&heads, "on conflict do nothing").await?;
        blocks.insert(&with_facts, "on conflict (chain_id, number) do update set holds_facts = true").await?;
        if let Some((below, older_than)) = self.effects.stale_hashes {
            let statement = "delete from block where chain_id = $1 and number between $2::bigint - 1000000 and $2 - 1
                             and not holds_facts and timestamp < $3";
            self.sql.execute(statement, params![self.chain, below, older_than]).await?;
        }
        Ok(())
    }

    /// It is written even if it has not changed, because its row version tells readers of a commit.
    async fn chain_state(&self, before: &ChainRecord, now: SystemTime) -> Result<(), DbError> {
        let after = &self.effects.chain;
        let sources =
            before.coverage.0.keys().chain(after.coverage.0.keys().filter(|new| !before.coverage.0.contains_key(new)));
        let coverage = sources.map(|source| (before.coverage.0.get(source), after.coverage.0.get(source)));
        self.table("coverage", &["source"]).save(coverage).await?;

        let columns = ChainRecord::columns().join(", ");
        let statement = format!(
            "update chain_state set ({columns}) = (select {columns} from unnest(array[$2::chain_state])), heard_at_ms = coalesce($3, heard_at_ms)
             where chain_id = $1"
        );
        let heard_at = now.duration_since(UNIX_EPOCH).ok().filter(|_| self.effects.has_new_head);
        self.sql
            .execute(&statement, params![self.chain, after, heard_at.map(|time| time.as_millis() as u64)])
            .await
            .map(drop)
    }

    async fn wipe(&self, now: WallTime) -> Result<(), DbError> {
        log::withdraw_all(self.sql, self.chain, now).await?;
        for table in WIPED {
            self.sql.execute(&format!("delete from {table} where chain_id = $1"), params![self.chain]).await?;
        }
        Ok(())
    }
}
