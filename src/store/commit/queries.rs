//! The ledger's reads and writes that are not about whole records.

use std::{collections::BTreeMap, time::UNIX_EPOCH};

use alloy::primitives::Address;

use super::{Postgres, log, rows::for_each_key};
use crate::{
    domain::{
        chain::blocks::BlockRange,
        generator::{budgets::Usage, traces::OrderTrace},
        ids::{BlockNumber, EventId, Timestamp, WallTime},
        ledger::{BlockChanges, ChainRecord, EventKey, LogEntry, PastEvent, Queries, TimeSpan},
    },
    store::{
        DbError, Sql,
        binary::{Columns, ToColumns, params, select, select_column, select_with},
        work,
    },
};

impl Queries for Postgres<'_> {
    type Error = DbError;

    async fn known_owners(&self, owners: &[Address]) -> Result<BTreeMap<Address, bool>, DbError> {
        let any = "select from generator_state where chain_id = $1 and owner = key.owner";
        let query = format!(
            "select owner, exists ({any} and needs_history offset 0) as needs_history
             from unnest($2::text[]) as key(owner) where exists ({any} offset 0)"
        );
        let read = |row: &Columns<'_>| Ok((row.get("owner")?, row.get("needs_history")?));
        Ok(select_with(self.tx, &query, params![self.chain, owners], read).await?.into_iter().collect())
    }

    async fn owners_alive(&self, range: BlockRange) -> Result<Vec<Address>, DbError> {
        work::owners_alive(self.tx, self.chain, range).await
    }

    async fn owners_of_active_polled(&self) -> Result<Vec<Address>, DbError> {
        let query = "select distinct owner from generator_state where chain_id = $1 and polled and watch in ('first', 'often') and needs_history";
        select_column(self.tx, query, params![self.chain]).await
    }

    async fn usages(
        &self,
        owners: &BTreeMap<Address, TimeSpan>,
        chain: Option<TimeSpan>,
    ) -> Result<Vec<Usage>, DbError> {
        const USAGES: &str = "select event_id, owner, block_timestamp, wanted_parts, owner_limit, over_chain_budget
                              from generator_state where chain_id = $1";
        let (owners, firsts, lasts): (Vec<Address>, Vec<Timestamp>, Vec<Timestamp>) =
            owners.iter().map(|(owner, (first, last))| (*owner, *first, *last)).collect();
        let of_owners = for_each_key(
            &[("owner", "text"), ("first", "bigint"), ("last", "bigint")],
            &format!("{USAGES} and owner = key.owner and block_timestamp between key.first and key.last"),
        );
        let query =
            format!("{of_owners} union all {USAGES} and counts_against_chain and block_timestamp between $5 and $6");
        let (first, last) = chain.unzip();
        select(self.tx, &query, params![self.chain, owners, firsts, lasts, first, last]).await
    }

    async fn order_traces(&self, generators: &[EventId]) -> Result<Vec<OrderTrace>, DbError> {
        let is_posted = "(book is distinct from null or traded is distinct from null or origin = 'orderbook')";
        let traces = format!(
            "select generator_id, order_uid, case when {is_posted} then coalesce(opens_at, creation_date) end as posted_at,
                    traded_in, invalidated_in
             from part where generator_id = key.id and chain_id + 0 = $1 and ({is_posted} or invalidated_in is not null)"
        );
        self.select_by_key(&for_each_key(&[("id", "text")], &traces), generators).await
    }

    async fn event_times(&self, blocks: &[BlockNumber]) -> Result<BTreeMap<BlockNumber, Timestamp>, DbError> {
        let timed = ["matched_trade", "invalidation"].map(|table| {
            format!(
                "select block_number, block_timestamp from {table}
                 where chain_id = $1 and block_number = key.block and block_timestamp is not null"
            )
        });
        let query = for_each_key(&[("block", "bigint")], &format!("{} limit 1", timed.join(" union all ")));
        let read = |row: &Columns<'_>| Ok((row.get("block_number")?, row.get("block_timestamp")?));
        Ok(select_with(self.tx, &query, params![self.chain, blocks], read).await?.into_iter().collect())
    }

    async fn last_events(&self, keys: &[EventKey]) -> Result<Vec<PastEvent>, DbError> {
        let newest =
            "select * from change_log where claim = key.value and chain_id + 0 = $1 order by sequence + 0 desc limit 1";
        self.select_by_key(&for_each_key(&[("value", "text")], newest), keys).await
    }

    async fn orphaned_events(&self, limit: usize) -> Result<Vec<EventKey>, DbError> {
        let trade = "where chain_id = $1 and order_uid = e.order_uid and block_number = e.block_number";
        let query = format!(
            "select claim from change_log e
             where chain_id = $1 and claim is not null and kind <> 'retracted'
               and case kind
                   when 'flash_loan_traded' then not exists (select from flash_loan_order {trade})
                   when 'part_traded' then not exists (select from matched_trade {trade} union all select from unmatched_trade {trade})
                   else kind = 'cancelled' and exists (
                            select from generator_state s join conditional_order_generator g using (chain_id, event_id)
                            where chain_id = $1 and event_id = e.generator_id and ended_at is null and unasked_count = 0)
                        or kind = 'part_cancelled' and exists (
                            select from part p join conditional_order_generator g on (g.chain_id, event_id) = ($1, p.generator_id)
                            where p.chain_id = $1 and order_uid = e.order_uid and ended_at is null and not is_unasked
                              and status is distinct from 'cancelled')
                        or not exists (select from generator_state where chain_id = $1 and event_id = e.generator_id
                                    and (e.order_uid is null or wants_history or unasked_count > 0))
                        and not exists (select from part where chain_id = $1 and order_uid = e.order_uid) end
               and not exists (select from change_log where claim = e.claim and chain_id + 0 = $1 and sequence + 0 > e.sequence)
             limit $2"
        );
        select_column(self.tx, &query, params![self.chain, limit]).await
    }

    async fn has_due_generators(&self) -> Result<bool, DbError> {
        let query = "select from generator_state where chain_id = $1 and parts_to_sweep is not null order by parts_to_sweep limit 1";
        Ok(self.tx.execute(query, params![self.chain]).await? > 0)
    }

    async fn forget_future_times(&self, now: WallTime) -> Result<(), DbError> {
        // A flash loan's job has no time of its last request, so reset them all. That costs one extra request each.
        let statement = "
            with jobs as (
                update part_job set (looked_at, changed_at, first_looked_at, book_fetched_at, due_at) =
                    (null, $2, null, null, case when due_at is not null then $2 end)
                where chain_id = $1 and greatest(looked_at, changed_at) > $2
            ), loans as (
                update flash_loan_job set due_at = $2 where chain_id = $1 and due_at > $2
            )
            update owner_history set tried_at = null where chain_id = $1 and tried_at > $2";
        self.tx.execute(statement, params![self.chain, now]).await.map(drop)
    }

    async fn append_to_log(&self, entries: &[LogEntry]) -> Result<(), DbError> {
        log::append(self.tx, self.chain, entries).await
    }

    /// The chain's row is written even if it has not changed, because its row version tells readers that there was a
    /// commit.
    async fn save_chain(
        &self,
        before: &ChainRecord,
        after: &ChainRecord,
        blocks: &BlockChanges,
    ) -> Result<(), DbError> {
        self.save_blocks(blocks).await?;
        let (old, new) = (&before.coverage.0, &after.coverage.0);
        let sources = old.keys().chain(new.keys().filter(|source| !old.contains_key(source)));
        self.table("coverage", &["source"]).save(sources.map(|source| (old.get(source), new.get(source)))).await?;

        let heard_at = self.now.duration_since(UNIX_EPOCH).ok().filter(|_| blocks.has_new_head);
        let columns = ChainRecord::columns().join(", ");
        let statement = format!(
            "update chain_state set ({columns}) = (select {columns} from unnest(array[$2::chain_state])),
                                    heard_at_ms = coalesce($3, heard_at_ms)
             where chain_id = $1"
        );
        let heard_at_ms = heard_at.map(|time| time.as_millis() as u64);
        self.tx.execute(&statement, params![self.chain, after, heard_at_ms]).await.map(drop)
    }
}

impl Postgres<'_> {
    async fn save_blocks(&self, changes: &BlockChanges) -> Result<(), DbError> {
        for lost in changes.lost.ranges() {
            let statement = "delete from block where chain_id = $1 and number between $2 and $3";
            self.tx.execute(statement, params![self.chain, lost.first, lost.last]).await?;
        }
        // Never overwrite a stored hash, so that a second read can find out that it is off the chain.
        let (with_facts, heads): (Vec<_>, Vec<_>) = changes.kept.values().partition(|kept| kept.holds_facts);
        let blocks = self.table("block", &["number"]);
        blocks.insert(&heads, "on conflict do nothing").await?;
        blocks.insert(&with_facts, "on conflict (chain_id, number) do update set holds_facts = true").await?;
        if let Some((below, older_than)) = changes.stale {
            let statement = "delete from block where chain_id = $1 and number between $2::bigint - 1000000 and $2 - 1
                             and not holds_facts and timestamp < $3";
            self.tx.execute(statement, params![self.chain, below, older_than]).await?;
        }
        Ok(())
    }
}
