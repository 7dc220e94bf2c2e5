//! Stores the facts that come from logs. Storing one again changes nothing.

use alloy::primitives::Address;
use serde::Serialize;

use super::Writing;
use crate::{
    domain::{
        blocks::Block,
        facts::{Creation, FlashLoan, Invalidation, Mapping, RootSet, Trade},
        ids::{EventId, OrderUid},
    },
    store::{DbError, Sql, feed::Changed},
};

impl Writing<'_> {
    /// `events` have a `tx_hash`, a `block_number` and a `block_timestamp`.
    async fn store_transactions(&mut self, events: &(impl Serialize + Sync)) -> Result<(), DbError> {
        let statement = "insert into transaction as t
                         select distinct on (tx_hash) tx_hash, $1::integer, block_number, block_timestamp
                         from json_to_recordset($2) as e(tx_hash text, block_number bigint, block_timestamp bigint)
                         order by tx_hash, block_number
                         on conflict (chain_id, hash) do update
                             set (block_number, block_timestamp) = (excluded.block_number, excluded.block_timestamp)
                             where excluded.block_number < t.block_number";
        self.tx.execute(statement, &[&self.chain, events]).await.map(drop)
    }

    fn count_new(&mut self, events: usize) {
        self.new_events += events as u64;
        if events > 0 {
            self.note(Changed::Rows);
        }
    }

    /// A creation that is already stored under another order type is retyped.
    pub(super) async fn store_creations(&mut self, creations: &[Creation]) -> Result<(), DbError> {
        if creations.is_empty() {
            return Ok(());
        }
        self.store_transactions(&creations).await?;
        let statement = "
            with c as (
                select distinct on (event_id) * from json_to_recordset($2) as c(
                    event_id text, owner text, handler text, salt text, static_input text, hash text, order_type order_type,
                    constants json, merkle_root text, proof json, event_limit text, tx_hash text, block_number bigint,
                    block_timestamp bigint)
                -- Another endpoint may give the same log another index.
                where not exists (
                    select from conditional_order_generator g join generator_state s using (event_id)
                    where (g.owner, g.hash, g.chain_id, s.block_number) = (c.owner, c.hash, $1, c.block_number)
                      and g.merkle_root is not distinct from c.merkle_root and g.order_type = c.order_type offset 0)
            ), stored as (
                insert into conditional_order_generator as g (
                    event_id, chain_id, owner, handler, salt, static_input, hash, order_type, tx_hash, merkle_root,
                    updated_at_block, revision)
                select event_id, $1, owner, handler, salt, static_input, hash, order_type, tx_hash, merkle_root, $3, $4 from c
                on conflict (chain_id, event_id) do update
                    set order_type = excluded.order_type, next_check_block = null, next_check_timestamp = null
                    where g.order_type <> excluded.order_type
                returning event_id
            )
            insert into generator_state (
                event_id, chain_id, owner, block_number, block_timestamp, constants, proof, event_limit, history_read)
            select event_id, $1, owner, block_number, block_timestamp, constants, proof, event_limit, block_number > $5
            from c join stored using (event_id)
            on conflict (event_id) do update set constants = excluded.constants, history_read = false
            returning to_json(event_id)::text";
        let history_end = self.history_end().number;
        let stored: Vec<EventId> =
            self.tx.json(statement, &[&self.chain, &creations, &self.stamp, &self.revision, &history_end]).await?;
        self.count_new(stored.len());

        let replaced = "select older.event_id from conditional_order_generator g
                        join conditional_order_generator older using (owner, hash, chain_id)
                        where g.chain_id = $1 and g.event_id = any($2) and older.event_id < g.event_id";
        let replaced: Vec<EventId> = self.tx.column(replaced, &[&self.chain, &stored]).await?;
        if !replaced.is_empty() {
            // If the creation was missed at first, its cabinet may have been taken for the older one's.
            let misread = "update generator_state s set cabinet = null, cabinet_block = null
                           from conditional_order_generator g join conditional_order_generator later using (owner, hash, chain_id)
                           join generator_state l on l.event_id = later.event_id
                           where s.event_id = any($2) and (g.chain_id, g.event_id) = ($1, s.event_id)
                             and later.event_id > g.event_id and l.block_number <= s.cabinet_block
                           returning s.event_id";
            self.unplanned.extend(self.tx.column(misread, &[&self.chain, &replaced]).await?);
        }
        self.touched.extend(replaced);
        self.unplanned.extend(stored);
        Ok(())
    }

    pub(super) async fn store_roots(&mut self, roots: &[RootSet]) -> Result<(), DbError> {
        if roots.is_empty() {
            return Ok(());
        }
        let statement = "insert into root_set select event_id, $1, owner, root, block_number, block_timestamp
                         from json_populate_recordset(null::root_set, $2) on conflict do nothing returning owner";
        let owners: Vec<Address> = self.tx.column(statement, &[&self.chain, &roots]).await?;
        self.new_events += owners.len() as u64;
        // Setting a root can also set the start time of its leaves.
        let reread = "update generator_state s set cabinet_block = null from conditional_order_generator g
                      where g.chain_id = $1 and g.owner = any($2) and merkle_root is not null and s.event_id = g.event_id
                      returning s.event_id";
        self.touched.extend(self.tx.column(reread, &[&self.chain, &owners]).await?);
        Ok(())
    }

    pub(super) async fn touch_generators_of(&mut self, owners: &[Address]) -> Result<(), DbError> {
        let query = "select event_id from generator_state where owner = any($2) and chain_id = $1";
        self.touched.extend(self.tx.column(query, &[&self.chain, &owners]).await?);
        Ok(())
    }

    /// The earliest mapping of an address stands, in whatever order they are found.
    pub(super) async fn store_mappings(&mut self, mappings: &[Mapping]) -> Result<(), DbError> {
        if mappings.is_empty() {
            return Ok(());
        }
        self.store_transactions(&mappings).await?;
        let statement = "
            insert into owner_mapping as m
            select distinct on (address) address, $1::integer, owner, address_type, tx_hash, block_number,
                   (address_type = 'flash_loan_helper')::integer
            from json_populate_recordset(null::owner_mapping, $2) with ordinality
            order by address, block_number, ordinality
            on conflict (chain_id, address) do update
                set (owner, address_type, tx_hash, block_number, resolution_depth)
                  = (excluded.owner, excluded.address_type, excluded.tx_hash, excluded.block_number, excluded.resolution_depth)
                where excluded.block_number < m.block_number
            returning address";
        let addresses: Vec<Address> = self.tx.column(statement, &[&self.chain, &mappings]).await?;
        self.count_new(addresses.len());
        self.touch_generators_of(&addresses).await
    }

    pub(super) async fn store_flash_loans(&mut self, loans: &[FlashLoan]) -> Result<(), DbError> {
        if loans.is_empty() {
            return Ok(());
        }
        self.store_transactions(&loans).await?;
        let statement = "
            with stored as (
                insert into flash_loan_order as f (
                    order_uid, chain_id, adapter, sell_token, buy_token, executed_sell_amount, executed_buy_amount, fee_amount,
                    tx_hash, block_number, block_timestamp, valid_to, owner, type)
                select distinct on (order_uid) order_uid, $1::integer, adapter, sell_token, buy_token, executed_sell_amount,
                       executed_buy_amount, fee_amount, tx_hash, block_number, block_timestamp, valid_to, owner, type
                from json_populate_recordset(null::flash_loan_order, $2) with ordinality
                order by order_uid, block_number, ordinality
                on conflict (chain_id, order_uid) do update
                    set (executed_sell_amount, executed_buy_amount, fee_amount, tx_hash, block_number, block_timestamp)
                      = (excluded.executed_sell_amount, excluded.executed_buy_amount, excluded.fee_amount, excluded.tx_hash,
                         excluded.block_number, excluded.block_timestamp)
                    where excluded.block_number < f.block_number
                returning order_uid, block_number
            )
            insert into flash_loan_look (chain_id, order_uid, from_history)
            select $1, order_uid, block_number <= $3 from stored on conflict do nothing";
        let stored = self.tx.execute(statement, &[&self.chain, &loans, &self.history_end().number]).await?;
        self.count_new(stored as usize);
        Ok(())
    }

    /// Keeps those of owners who have a generator, whether or not the UID is known yet.
    pub(super) async fn store_trades(
        &mut self,
        trades: &[Trade],
        invalidations: &[Invalidation],
    ) -> Result<(), DbError> {
        const OF_A_KNOWN_OWNER: &str = "exists (select from generator_state s where s.owner = '0x' || substr(e.order_uid, 67, 40) and s.chain_id = $1 offset 0)";
        // Another endpoint may give the same fill another index or transaction hash.
        const SAME_FILL: &str = "(t.chain_id, t.order_uid, t.block_number, t.sell_amount, t.buy_amount)
                                 = ($1, e.order_uid, e.block_number, e.sell_amount, e.buy_amount)";
        // With its block's hash stored, an event from a lost branch is found out by the second look.
        const KEEP_HASHES: &str = "insert into block
            select distinct on (block_number) $1::integer, block_number, block_hash, coalesce(block_timestamp, 0), true
            from ours where block_number > $3
            on conflict (chain_id, number) do update set holds_facts = true";
        let final_up_to = self.head().number.minus(self.config.finality_blocks);
        if !trades.is_empty() {
            let statement = format!(
                "with ours as (
                     select e.*, exists (select from known_order k where k.chain_id = $1 and k.order_uid = e.order_uid) as known
                     from json_to_recordset($2) as e(
                         order_uid text, tx_hash text, block_number bigint, block_hash text, block_timestamp bigint,
                         log_index bigint, sell_amount numeric, buy_amount numeric, fee_amount numeric)
                     where {OF_A_KNOWN_OWNER} and not exists (select from trade t where {SAME_FILL} offset 0)
                       and not exists (select from unmatched_trade t where {SAME_FILL} offset 0)
                 ), hashes as ({KEEP_HASHES}), matched as (
                     insert into trade
                     select $1, order_uid, tx_hash, block_number, block_timestamp, log_index, sell_amount, buy_amount, fee_amount
                     from ours where known on conflict do nothing returning order_uid
                 ), unmatched as (
                     insert into unmatched_trade
                     select $1, order_uid, tx_hash, block_number, block_timestamp, log_index, sell_amount, buy_amount, fee_amount
                     from ours where not known on conflict do nothing returning order_uid, block_number
                 )
                 select json_build_array(order_uid, null)::text from matched
                 union all select json_build_array(order_uid, block_number)::text from unmatched"
            );
            let stored: Vec<(OrderUid, Option<_>)> =
                self.tx.json(&statement, &[&self.chain, &trades, &final_up_to]).await?;
            let unmatched: Vec<_> = stored.iter().filter_map(|(uid, block)| Some((uid.owner(), (*block)?))).collect();
            self.count_new(stored.len() - unmatched.len());
            self.touch_orders(stored.iter().filter(|(_, unmatched_at)| unmatched_at.is_none()).map(|(uid, _)| *uid));
            self.mark_owners_stale_after_trades(&unmatched).await?;
        }
        if !invalidations.is_empty() {
            let statement = format!(
                "with ours as (
                     select * from json_to_recordset($2) as e(order_uid text, block_number bigint, block_hash text, block_timestamp bigint)
                     where {OF_A_KNOWN_OWNER}
                 ), hashes as ({KEEP_HASHES})
                 insert into invalidation select $1, order_uid, block_number from ours on conflict do nothing
                 returning to_json(order_uid)::text"
            );
            let stored: Vec<OrderUid> = self.tx.json(&statement, &[&self.chain, &invalidations, &final_up_to]).await?;
            self.count_new(stored.len());
            self.touch_orders(stored);
        }
        Ok(())
    }

    pub(super) async fn store_trade_times(&mut self, blocks: &[Block]) -> Result<(), DbError> {
        if blocks.is_empty() {
            return Ok(());
        }
        let statement =
            "update trade t set block_timestamp = b.timestamp from json_populate_recordset(null::block, $2) b
                         where t.chain_id = $1 and t.block_number = b.number and t.block_timestamp is null";
        self.tx.execute(statement, &[&self.chain, &blocks]).await?;
        self.note(Changed::Rows);
        Ok(())
    }
}
