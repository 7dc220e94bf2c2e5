//! Reads the records that the ledger names. Keys of one kind share a statement, which probes an index for each.

use std::collections::BTreeSet;

use alloy::primitives::{Address, B256};

use super::super::{
    DbError, Sql,
    binary::{Columns, FromColumns, params, select, select_column, select_with},
    cache,
    db::Params,
    work,
};
use crate::domain::{
    chain::blocks::BlockRange,
    facts::{Invalidation, Mapping, RootSet, Trade},
    generator::{Generator, INPUT_AT_HAND, Revisit, budgets::Usage},
    ids::{BlockNumber, ChainId, EventId, OrderUid, Timestamp},
    ledger::{FlashLoanRecord, Key, OwnerRecord, PastEvent, Records, Transaction, Wanted},
    part::{Job, Part},
};

/// What the wanted keys of one kind hold, as a list or a tuple of lists. `None` if there are none.
macro_rules! keys {
    ($wanted:expr, $pattern:pat => $value:expr) => {{
        let mut values =
            $wanted.iter().filter_map(|key| if let $pattern = key { Some($value) } else { None }).peekable();
        values.peek().is_some().then_some(values)
    }};
}

pub(super) use keys;

// In this file `+ 0` and `|| ''` keep the planner off an index that would read much more than the one meant.
const WITHIN: &str = "chain_id = $1 and block_number between $2 and $3";

pub async fn load(
    sql: &impl Sql,
    chain: ChainId,
    Wanted(wanted): Wanted,
    records: &mut Records,
) -> Result<(), DbError> {
    let mut loader = Loader { sql, chain, records };
    loader.load_generators(&wanted).await?;
    loader.load_parts(&wanted).await?;
    loader.load_others(&wanted).await?;
    loader.load_obstacles(&wanted).await?;
    loader.load_funding(&wanted).await?;
    for key in &wanted {
        loader.load_range(key).await?;
    }
    records.loaded.extend(wanted);
    Ok(())
}

pub(super) struct Loader<'a, S> {
    pub sql: &'a S,
    pub chain: ChainId,
    pub records: &'a mut Records,
}

/// `rows` for each `key` of the arrays that are the parameters from the second on. The `offset` keeps the planner
/// from turning the probes into a join, whose plan would depend on statistics that a backfill outruns.
pub(super) fn for_each_key(key: &[(&str, &str)], rows: &str) -> String {
    let arrays = key.iter().zip(2..).map(|((_, kind), place)| format!("${place}::{kind}[]"));
    let (arrays, names) =
        (Vec::from_iter(arrays).join(", "), Vec::from_iter(key.iter().map(|(name, _)| *name)).join(", "));
    format!("select found.* from unnest({arrays}) as key({names}), lateral ({rows} offset 0) found")
}

pub(super) fn by_key(table: &str, column: &str) -> String {
    for_each_key(&[("value", "text")], &format!("select * from {table} where chain_id = $1 and {column} = key.value"))
}

impl<S: Sql> Loader<'_, S> {
    async fn load_generators(&mut self, wanted: &BTreeSet<Key>) -> Result<(), DbError> {
        let chain = self.chain;
        if let Some(ids) = keys!(wanted, Key::Generator(id) => id) {
            self.generators(&by_key("generator_state", "event_id"), params![chain, Vec::from_iter(ids)]).await?;
        }
        if let Some(keys) = keys!(wanted, Key::Namesakes(owner, hash, most) => (owner, hash, most)) {
            let (owners, hashes, limits): (Vec<&Address>, Vec<&B256>, Vec<&usize>) = keys.collect();
            let named = "select event_id from conditional_order_generator
                         where owner = key.owner and hash = key.hash and chain_id + 0 = $1 order by event_id || '' desc limit key.most";
            let ids = for_each_key(&[("owner", "text"), ("hash", "text"), ("most", "bigint")], named);
            self.generators(&states_of(&ids), params![chain, owners, hashes, limits]).await?;
        }
        if let Some(keys) = keys!(wanted, Key::Leaves(owner, root) => (owner, root)) {
            let (owners, roots): (Vec<&Address>, Vec<&B256>) = keys.collect();
            let leaves = "select event_id from conditional_order_generator where owner = key.owner and merkle_root = key.root and chain_id + 0 = $1";
            self.generators(
                &states_of(&for_each_key(&[("owner", "text"), ("root", "text")], leaves)),
                params![chain, owners, roots],
            )
            .await?;
        }
        if let Some(owners) = keys!(wanted, Key::GeneratorsOf(owner) => owner) {
            self.generators(&by_key("generator_state", "owner"), params![chain, Vec::from_iter(owners)]).await?;
        }
        if let Some(owners) = keys!(wanted, Key::Sharers(owner) => owner) {
            self.generators(
                &by_key("generator_state", "shares_orders and owner"),
                params![chain, Vec::from_iter(owners)],
            )
            .await?;
        }
        if let Some(keys) = keys!(wanted, Key::CabinetUsers(owner, block, most) => (owner, block, most)) {
            let (owners, blocks, limits): (Vec<&Address>, Vec<&BlockNumber>, Vec<&usize>) = keys.collect();
            let newest = "select * from generator_state where chain_id = $1 and owner = key.owner and start is not null
                          and block_number + 0 <= key.block order by block_timestamp desc limit key.most";
            let states = for_each_key(&[("owner", "text"), ("block", "bigint"), ("most", "bigint")], newest);
            self.generators(&states, params![chain, owners, blocks, limits]).await?;
        }
        if let Some(keys) = keys!(wanted, Key::OwnerUsage(owner, first, last) => (owner, first, last)) {
            let (owners, firsts, lasts): (Vec<&Address>, Vec<&Timestamp>, Vec<&Timestamp>) = keys.collect();
            let within = usages("owner = key.owner and block_timestamp between key.first and key.last");
            let query = for_each_key(&[("owner", "text"), ("first", "bigint"), ("last", "bigint")], &within);
            self.usages(&query, params![chain, owners, firsts, lasts]).await?;
        }
        if let Some(owners) = keys!(wanted, Key::KnownOwner(owner) => owner) {
            let any = "select from generator_state where chain_id = $1 and owner = key.owner";
            let query = format!(
                "select owner, exists ({any} and needs_history offset 0) as needs_history
                 from unnest($2::text[]) as key(owner) where exists ({any} offset 0)"
            );
            let owners = Vec::from_iter(owners);
            let read = |row: &Columns<'_>| Ok((row.get::<Address>("owner")?, row.get::<bool>("needs_history")?));
            let known = select_with(self.sql, &query, params![chain, owners], read).await?;
            self.records.known_owners.extend(known);
        }
        Ok(())
    }

    async fn load_parts(&mut self, wanted: &BTreeSet<Key>) -> Result<(), DbError> {
        let chain = self.chain;
        if let Some(uids) = keys!(wanted, Key::Part(uid) => uid) {
            self.parts(&by_key("part", "order_uid"), params![chain, Vec::from_iter(uids)]).await?;
        }
        let own = |condition: &str| {
            for_each_key(&[("id", "text")], &format!("select * from part where generator_id = key.id {condition}"))
        };
        if let Some(ids) = keys!(wanted, Key::PartsOf(id) => id) {
            self.parts(&own(""), params![chain, Vec::from_iter(ids)]).await?;
        }
        if let Some(ids) = keys!(wanted, Key::PostedParts(id) => id) {
            let posted = "and (book is distinct from null or traded is distinct from null or origin = 'orderbook')";
            self.parts(&own(posted), params![chain, Vec::from_iter(ids)]).await?;
        }
        if let Some(keys) = keys!(wanted, Key::Revisit(id, revisit, most) => (id, revisit, most)) {
            let (ids, revisits, limits): (Vec<&EventId>, Vec<&Revisit>, Vec<&usize>) = keys.collect();
            let slices = "select found.* from unnest($2::text[], $3::part_revisit[], $4::bigint[]) as key(id, first, after, last, most), lateral (
                              select * from part where generator_id = key.id and valid_to between key.first and key.last
                                and (valid_to, order_uid) > (key.first, key.after)
                              order by valid_to, order_uid limit key.most) found";
            self.parts(slices, params![chain, ids, revisits, limits]).await?;
        }
        if let Some(keys) = keys!(wanted, Key::UnlistedParts(id, after, most) => (id, after, most)) {
            let (ids, times, limits): (Vec<&EventId>, Vec<&Timestamp>, Vec<&usize>) = keys.collect();
            let unlisted = "select * from part where generator_id = key.id and valid_to > key.after and book is not distinct from null limit key.most";
            let query = for_each_key(&[("id", "text"), ("after", "bigint"), ("most", "bigint")], unlisted);
            self.parts(&query, params![chain, ids, times, limits]).await?;
        }
        if let Some(uids) = keys!(wanted, Key::OrderEvents(uid) => *uid) {
            self.order_events(Vec::from_iter(uids)).await?;
        }
        if let Some(uids) = keys!(wanted, Key::CachedAnswer(uid) => *uid) {
            let rows = cache::load(self.sql, chain, &Vec::from_iter(uids)).await?;
            self.records.cached.extend(rows.into_iter().map(|row| (row.uid, row)));
        }
        Ok(())
    }

    async fn load_others(&mut self, wanted: &BTreeSet<Key>) -> Result<(), DbError> {
        let chain = self.chain;
        if let Some(keys) = keys!(wanted, Key::Roots(owner, most) => (owner, most)) {
            let (owners, limits): (Vec<&Address>, Vec<&usize>) = keys.collect();
            let newest = "select * from root_set where owner = key.owner and chain_id + 0 = $1 order by event_id desc limit key.most";
            self.roots(&for_each_key(&[("owner", "text"), ("most", "bigint")], newest), params![chain, owners, limits])
                .await?;
        }
        if let Some(addresses) = keys!(wanted, Key::Mapping(address) => address) {
            self.mappings(&by_key("owner_mapping", "address"), params![chain, Vec::from_iter(addresses)]).await?;
        }
        if let Some(uids) = keys!(wanted, Key::FlashLoan(uid) => uid) {
            self.flash_loans(&by_key("flash_loan_order", "order_uid"), params![chain, Vec::from_iter(uids)]).await?;
        }
        if let Some(hashes) = keys!(wanted, Key::Transaction(hash) => hash) {
            self.transactions(&by_key("transaction", "hash"), params![chain, Vec::from_iter(hashes)]).await?;
        }
        if let Some(owners) = keys!(wanted, Key::Owner(owner) => owner) {
            self.owners(&by_key("owner_history", "owner"), params![chain, Vec::from_iter(owners)]).await?;
        }
        if let Some(claims) = keys!(wanted, Key::LastEvent(claim) => claim) {
            let newest = "select * from change_log where claim = key.value and chain_id + 0 = $1 order by sequence + 0 desc limit 1";
            let (query, claims) = (for_each_key(&[("value", "text")], newest), Vec::from_iter(claims));
            let found = select::<PastEvent>(self.sql, &query, params![chain, claims]).await?;
            self.records.last_events.extend(found.into_iter().map(|past| (past.claim.clone(), past)));
        }
        Ok(())
    }

    /// The keys that come one at a time.
    async fn load_range(&mut self, key: &Key) -> Result<(), DbError> {
        let chain = self.chain;
        match key {
            Key::Unswept(most) => {
                let states = "select * from generator_state where chain_id = $1 and parts_to_sweep is not null order by parts_to_sweep limit $2";
                self.generators(states, params![chain, most]).await?;
            }
            Key::GeneratorsAfter(id, most) => {
                let states =
                    "select * from generator_state where chain_id = $1 and event_id > $2 order by event_id limit $3";
                self.generators(states, params![chain, id, most]).await?;
            }
            Key::ChainUsage(first, last) => {
                self.usages(
                    &usages("counts_against_chain and block_timestamp between $2 and $3"),
                    params![chain, first, last],
                )
                .await?;
            }
            Key::DueParts(time, trades_from, most) => {
                let due = "select order_uid from part_job where chain_id = $1 and wake_at <= $2 and (wake_from is null or wake_from >= $3)
                           order by wake_at desc limit $4";
                self.parts(&parts_of(due), params![chain, time, trades_from, most]).await?;
            }
            Key::UnmatchedTrades(from, most) => {
                let query = "select distinct order_uid from unmatched_trade where chain_id = $1 and block_number in (
                                 select distinct block_number from unmatched_trade where chain_id = $1 and block_number >= $2 order by 1 limit $3)";
                self.order_events(select_column(self.sql, query, params![chain, from, most]).await?).await?;
            }
            Key::OwnersAlive(range) => {
                self.records.owners_alive.insert(*range, work::owners_alive(self.sql, chain, *range).await?);
            }
            Key::OwnersOfActivePolled => {
                let query = "select distinct owner from generator_state where chain_id = $1 and watch in ('first', 'often') and needs_history";
                self.records.owners_of_active_polled = select_column(self.sql, query, params![chain]).await?;
            }
            Key::EventsIn(range) => self.events_in(*range).await?,
            Key::SeenAfter(block) => {
                self.generators(
                    "select * from generator_state where chain_id = $1 and last_block > $2",
                    params![chain, block],
                )
                .await?;
                let polled = "select event_id from conditional_order_generator where chain_id = $1 and order_status = 'Active' and last_check_block > $2";
                self.generators(&states_of(polled), params![chain, block]).await?;
                let uids = "select order_uid from part where chain_id = $1 and closed_block > $2
                            union select order_uid from part where chain_id = $1 and found_block > $2
                            union select order_uid from part_job where chain_id = $1 and due_at is not null
                            and queue in ('confirm', 'track', 'verify')";
                self.parts(&parts_of(uids), params![chain, block]).await?;
                self.owners(
                    "select * from owner_history where chain_id = $1 and last_block > $2",
                    params![chain, block],
                )
                .await?;
            }
            Key::OldChanges(before, most) => {
                let query = "select * from (select sequence, updated_at_block, recorded_at from change_log
                             where chain_id = $1 order by sequence limit $3) oldest where recorded_at < $2";
                self.records.old_changes = select(self.sql, query, params![chain, before, most]).await?;
            }
            _ => {}
        }
        Ok(())
    }

    async fn events_in(&mut self, range: BlockRange) -> Result<(), DbError> {
        let (chain, rows) = (self.chain, |table: &str| format!("select * from {table} where {WITHIN}"));
        let within: Params<'_> = params![chain, range.first, range.last];
        self.generators(&rows("generator_state"), within).await?;
        self.roots(&rows("root_set"), within).await?;
        self.mappings(&rows("owner_mapping"), within).await?;
        self.flash_loans(&rows("flash_loan_order"), within).await?;
        self.transactions(&rows("transaction"), within).await?;
        let uids = ["matched_trade", "unmatched_trade", "invalidation"]
            .map(|table| format!("select order_uid from {table} where {WITHIN}"));
        self.order_events(select_column(self.sql, &uids.join(" union "), within).await?).await
    }

    /// `states` selects rows of `generator_state`.
    async fn generators(&mut self, states: &str, params: Params<'_>) -> Result<(), DbError> {
        let query = format!(
            "select s.*, g.* from ({states}) s, lateral (
                 select handler, hash, merkle_root, order_type, left(static_input, 2 + 2 * {INPUT_AT_HAND}) as static_input,
                        decode_error is not null as undecodable, resolved_owner, owner_address_type, order_status, fill_status,
                        all_candidates_known, limit_hit, state, sell_token, buy_token, ended_at, updated_at_block,
                        revision, last_check_block, last_poll_result,
                        next_check_block, next_check_timestamp, consecutive_try_next_block, history_backfilled
                 from conditional_order_generator where chain_id = $1 and event_id = s.event_id offset 0) g"
        );
        let found = select::<Generator>(self.sql, &query, params).await?;
        self.records
            .generators
            .extend(found.into_iter().map(|generator| (generator.state.event_id.clone(), generator)));
        Ok(())
    }

    async fn usages(&mut self, query: &str, params: Params<'_>) -> Result<(), DbError> {
        let found = select::<Usage>(self.sql, query, params).await?;
        self.records.usages.extend(found.into_iter().map(|usage| (usage.event_id.clone(), usage)));
        Ok(())
    }

    /// `parts` selects rows of `part`.
    async fn parts(&mut self, parts: &str, params: Params<'_>) -> Result<(), DbError> {
        let query = format!(
            "select p.*, (select j from part_job j where chain_id = $1 and order_uid = p.order_uid) as job from ({parts}) p"
        );
        let found =
            select_with(self.sql, &query, params, |row| Ok((Part::from_columns(row)?, row.get::<Option<Job>>("job")?)));
        for (part, job) in found.await? {
            self.records.jobs.extend(job.map(|job| (part.uid(), job)));
            self.records.parts.insert(part.uid(), part);
        }
        Ok(())
    }

    async fn order_events(&mut self, mut uids: Vec<OrderUid>) -> Result<(), DbError> {
        uids.retain(|uid| !self.records.order_events.contains_key(uid));
        if uids.is_empty() {
            return Ok(());
        }
        for (table, matched) in [("matched_trade", true), ("unmatched_trade", false)] {
            for trade in select::<Trade>(self.sql, &by_key(table, "order_uid"), params![self.chain, uids]).await? {
                let events = self.records.order_events.entry(trade.order_uid).or_default();
                events.matched = matched;
                events.trades.push(trade);
            }
        }
        for event in
            select::<Invalidation>(self.sql, &by_key("invalidation", "order_uid"), params![self.chain, uids]).await?
        {
            self.records.order_events.entry(event.order_uid).or_default().invalidations.push(event);
        }
        Ok(())
    }

    async fn roots(&mut self, query: &str, params: Params<'_>) -> Result<(), DbError> {
        let found = select::<RootSet>(self.sql, query, params).await?;
        self.records.roots.extend(found.into_iter().map(|set| (set.event_id.clone(), set)));
        Ok(())
    }

    async fn mappings(&mut self, query: &str, params: Params<'_>) -> Result<(), DbError> {
        let found = select::<Mapping>(self.sql, query, params).await?;
        self.records.mappings.extend(found.into_iter().map(|mapping| (mapping.address, mapping)));
        Ok(())
    }

    /// `loans` selects rows of `flash_loan_order`.
    async fn flash_loans(&mut self, loans: &str, params: Params<'_>) -> Result<(), DbError> {
        let query = format!(
            "select f.*, (select j from flash_loan_job j where chain_id = $1 and order_uid = f.order_uid) as job from ({loans}) f"
        );
        let found = select::<FlashLoanRecord>(self.sql, &query, params).await?;
        self.records.flash_loans.extend(found.into_iter().map(|record| (record.loan.order_uid, record)));
        Ok(())
    }

    async fn transactions(&mut self, query: &str, params: Params<'_>) -> Result<(), DbError> {
        let found = select::<Transaction>(self.sql, query, params).await?;
        self.records.transactions.extend(found.into_iter().map(|transaction| (transaction.hash, transaction)));
        Ok(())
    }

    async fn owners(&mut self, query: &str, params: Params<'_>) -> Result<(), DbError> {
        let found = select::<OwnerRecord>(self.sql, query, params).await?;
        self.records.owners.extend(found.into_iter().map(|record| (record.read.owner, record)));
        Ok(())
    }
}

fn states_of(ids: &str) -> String {
    format!(
        "select found.* from ({ids}) i, lateral (select * from generator_state where chain_id = $1 and event_id = i.event_id offset 0) found"
    )
}

fn parts_of(uids: &str) -> String {
    format!(
        "select found.* from ({uids}) u, lateral (select * from part where chain_id = $1 and order_uid = u.order_uid offset 0) found"
    )
}

fn usages(condition: &str) -> String {
    format!(
        "select event_id, owner, block_timestamp, wanted_parts, owner_limit, over_chain_budget
         from generator_state where chain_id = $1 and {condition}"
    )
}
