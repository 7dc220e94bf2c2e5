//! Heads, block hashes, and which blocks are indexed.

use super::Writing;
use crate::{
    domain::{
        blocks::{Block, BlockRange, Source},
        facts::{Covered, Head, Scrutiny},
        ids::BlockNumber,
    },
    store::{DbError, Sql, chain::KeptBlock, work},
};

impl Writing<'_> {
    pub(super) async fn start(&mut self) -> Result<(), DbError> {
        let (sources, first_blocks): (Vec<&Source>, Vec<&BlockNumber>) = self.config.sources.iter().unzip();
        let register =
            "insert into coverage (chain_id, source, first_block) select $1, * from unnest($2::text[], $3::bigint[])
                        on conflict (chain_id, source) do update set first_block = excluded.first_block";
        self.tx.execute(register, &[&self.chain, &sources, &first_blocks]).await?;
        self.tx
            .execute("delete from coverage where chain_id = $1 and source <> all($2)", &[&self.chain, &sources])
            .await?;

        let new_rules = "update chain_state set rules = $2 where chain_id = $1 and rules is distinct from $2";
        if self.tx.execute(new_rules, &[&self.chain, &self.config.rules]).await? > 0 {
            self.unplanned.extend(
                self.tx.column("select event_id from generator_state where chain_id = $1", &[&self.chain]).await?,
            );
        }
        self.plan().await
    }

    pub(super) async fn store_blocks(&mut self, heads: &[Head], with_facts: &[Block]) -> Result<(), DbError> {
        for head in heads {
            (self.head, self.new_head) = (Some(head.block), true);
            self.stamp = self.stamp.max(head.block.number);
            if head.after_gap || self.history_end.is_none() {
                self.history_end = Some(head.block);
                self.mark_owners_stale(None).await?;
            }
        }
        if heads.is_empty() && with_facts.is_empty() {
            return Ok(());
        }
        let heads = heads.iter().map(|head| KeptBlock { block: head.block, holds_facts: false });
        let kept: Vec<_> =
            heads.chain(with_facts.iter().map(|block| KeptBlock { block: *block, holds_facts: true })).collect();
        let statement = "insert into block
                         select distinct on (number) $1::integer, number, hash, timestamp, holds_facts
                         from json_populate_recordset(null::block, $2) order by number, holds_facts desc
                         on conflict (chain_id, number) do update set holds_facts = true where excluded.holds_facts";
        self.tx.execute(statement, &[&self.chain, &kept]).await.map(drop)
    }

    pub(super) async fn store_coverage(&mut self, covered: &[Covered], scrutiny: &[Scrutiny]) -> Result<(), DbError> {
        let (mut sources, mut firsts, mut lasts) = (Vec::new(), Vec::new(), Vec::new());
        for Covered { source, range, owners } in covered {
            if let Some(asked) = owners
                && !work::owners_alive(&self.tx, self.chain, *range)
                    .await?
                    .iter()
                    .all(|owner| asked.binary_search(owner).is_ok())
            {
                // A generator turned up while the logs were being fetched.
                continue;
            }
            sources.push(source);
            firsts.push(range.first);
            lasts.push(range.last);
        }
        if !sources.is_empty() {
            let statement = "update coverage c set blocks = blocks + more
                             from (select source, range_agg(int8range(first, last, '[]')) as more
                                   from unnest($2::text[], $3::bigint[], $4::bigint[]) as r(source, first, last) group by source) r
                             where c.chain_id = $1 and c.source = r.source";
            self.tx.execute(statement, &[&self.chain, &sources, &firsts, &lasts]).await?;
        }
        for change in scrutiny {
            let (assignment, range) = match *change {
                Scrutiny::Unverified(range) => ("unverified = unverified +", range),
                Scrutiny::Doubtful(range) => ("doubtful = doubtful +", range),
                Scrutiny::Rechecked(range) => ("doubtful = doubtful -", range),
                Scrutiny::Verified(range) => {
                    self.forget_hashes(range).await?;
                    ("unverified = unverified -", range)
                }
            };
            let statement =
                format!("update chain_state set {assignment} multirange(int8range($2, $3, '[]')) where chain_id = $1");
            self.tx.execute(&statement, &[&self.chain, &range.first, &range.last]).await?;
        }
        Ok(())
    }

    /// A hash is dropped once its block is final and older than the reorg window too.
    async fn forget_hashes(&self, finalized: BlockRange) -> Result<(), DbError> {
        let statement = "delete from block where chain_id = $1 and number between $2::bigint - 1000000 and $2 - 1
                         and not holds_facts and timestamp < $3";
        let too_old = self.head().timestamp.minus(self.config.reorg_window);
        self.tx.execute(statement, &[&self.chain, &finalized.last, &too_old]).await.map(drop)
    }

    /// The trades of an owner who was not known when they went by have to be fetched again.
    pub(super) async fn uncover_trades(&self, from: BlockNumber) -> Result<(), DbError> {
        let statement =
            "update coverage set blocks = blocks - multirange(int8range($3, null)) where chain_id = $1 and source = $2";
        self.tx.execute(statement, &[&self.chain, &Source::Trades, &from]).await.map(drop)
    }

    /// The lowest block from which trades are indexed without a gap up to the head.
    pub(super) async fn trades_from(&self) -> Result<BlockNumber, DbError> {
        let query =
            "select lower(r) from coverage, unnest(blocks) r where chain_id = $1 and source = $2 and r @> $3::bigint";
        let head = self.head().number;
        Ok(self.tx.column(query, &[&self.chain, &Source::Trades, &head]).await?.pop().unwrap_or(head.plus(1)))
    }
}
