//! Keeps track of whose orderbook history has been read, and whose must be read again.

use alloy::primitives::Address;

use super::Writing;
use crate::{
    domain::{
        facts::OwnerRead,
        ids::{BlockNumber, EventId},
    },
    store::{DbError, Sql},
};

impl Writing<'_> {
    pub(super) async fn store_owner_reads(
        &mut self,
        reads: &[OwnerRead],
        backfilled: &[EventId],
    ) -> Result<(), DbError> {
        if !reads.is_empty() {
            let statement = "
                insert into owner_history as h (chain_id, owner, running, finished, tried_at)
                select distinct on (owner) $1::integer, owner, running, finished, clock_timestamp()
                from json_populate_recordset(null::owner_history, $2) with ordinality order by owner, ordinality desc
                on conflict (chain_id, owner) do update set
                    (running, finished, tried_at) = (excluded.running, excluded.finished, excluded.tried_at),
                    stale = case when (excluded.finished ->> 'began_block')::bigint >= h.stale_block then null else h.stale end";
            self.tx.execute(statement, &[&self.chain, &reads]).await?;
        }
        if !backfilled.is_empty() {
            let statement =
                "update generator_state set history_read = true where event_id = any($1) returning event_id";
            self.touched.extend(self.tx.column(statement, &[&backfilled]).await?);
        }
        Ok(())
    }

    /// Orders of polled generators can come and go unseen: while nobody polls, or just before a removal ends
    /// the rotation. It takes the owners of all active generators, or of `only` these.
    pub(super) async fn mark_owners_stale(&self, only: Option<&[&EventId]>) -> Result<(), DbError> {
        let statement = "
            insert into owner_history as h (chain_id, owner, stale, stale_block)
            select distinct $1::integer, s.owner, 'gap', $2::bigint
            from conditional_order_generator g join generator_state s using (event_id)
            where g.chain_id = $1 and order_status = 'Active' and needs_history
              and ($3::text[] is null or s.event_id = any($3) and authorised_block is not null)
            on conflict (chain_id, owner) do update set stale = coalesce(h.stale, 'gap'), stale_block = $2";
        self.tx.execute(statement, &[&self.chain, &self.head().number, &only]).await.map(drop)
    }

    /// A trade whose UID we do not know may be of an order that polling missed.
    pub(super) async fn mark_owners_stale_after_trades(
        &mut self,
        trades: &[(Address, BlockNumber)],
    ) -> Result<(), DbError> {
        if trades.is_empty() {
            return Ok(());
        }
        let (owners, blocks): (Vec<Address>, Vec<BlockNumber>) = trades.iter().copied().unzip();
        // The first pass over an owner's history, or the one after a gap, sees the orders of older trades.
        let statement = "
            insert into owner_history as h (chain_id, owner, stale, stale_block)
            select $1, t.owner, 'trade', max(t.block) from unnest($2::text[], $3::bigint[]) as t(owner, block)
            where t.block > $4 and exists (select from generator_state s where s.owner = t.owner and s.chain_id = $1 and needs_history)
            group by t.owner
            on conflict (chain_id, owner) do update set stale = 'trade', stale_block = greatest(h.stale_block, excluded.stale_block)";
        self.owners_stale |=
            self.tx.execute(statement, &[&self.chain, &owners, &blocks, &self.history_end().number]).await? > 0;
        Ok(())
    }
}
