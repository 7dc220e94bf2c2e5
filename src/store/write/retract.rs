//! Deletes facts: after a reorg, for a repair, or to start afresh.

use alloy::primitives::Address;

use super::Writing;
use crate::{
    domain::{
        blocks::{Block, BlockRange},
        ids::{BlockNumber, EventId, OrderUid, Timestamp},
    },
    store::{DbError, Sql, feed::Changed},
};

const LAST_BLOCK: BlockNumber = BlockNumber(i64::MAX as u64);

impl Writing<'_> {
    pub(super) async fn unwind(&mut self, ancestor: Block) -> Result<(), DbError> {
        self.rewind_to(ancestor).await?;
        self.head = Some(ancestor);
        self.history_end = self.history_end.map(|end| if end.number > ancestor.number { ancestor } else { end });
        self.store_blocks(&[], &[ancestor]).await?;
        // Logs that were read during the reorg may be of either branch, so the true fork can lie below the ancestor.
        let statement =
            "update chain_state set reorgs = reorgs + 1, doubtful = doubtful + unverified where chain_id = $1";
        self.tx.execute(statement, &[&self.chain]).await.map(drop)
    }

    /// The stamp and the tombstones stay, so that clients who follow `updatedAtBlock` miss nothing.
    pub(super) async fn reset(&mut self) -> Result<(), DbError> {
        self.retract(BlockRange { first: BlockNumber(0), last: LAST_BLOCK }).await?;
        for table in ["coverage", "block", "owner_history"] {
            self.tx.execute(&format!("delete from {table} where chain_id = $1"), &[&self.chain]).await?;
        }
        (self.head, self.history_end) = (None, None);
        let statement =
            "update chain_state set doubtful = '{}', unverified = '{}', requested = null where chain_id = $1";
        self.tx.execute(statement, &[&self.chain]).await.map(drop)
    }

    async fn rewind_to(&mut self, ancestor: Block) -> Result<(), DbError> {
        self.retract(BlockRange { first: ancestor.number.plus(1), last: LAST_BLOCK }).await?;
        let (chain, above) = (self.chain, ancestor.number);

        // What was authorised later on the lost branch was authorised at the fork too.
        let reads = "update generator_state set
                         authorised_block = case when authorised_block > $2 then $2 else authorised_block end,
                         authorised_at = case when authorised_block > $2 then $3 else authorised_at end,
                         cabinet_block = case when cabinet_block <= $2 then cabinet_block end,
                         removed_at = case when removed_block <= $2 then removed_at end,
                         removed_block = case when removed_block <= $2 then removed_block end,
                         never_reason = case when never_block <= $2 then never_reason end,
                         never_block = case when never_block <= $2 then never_block end
                     where chain_id = $1 and greatest(authorised_block, cabinet_block, removed_block, never_block) > $2
                     returning event_id";
        self.touched.extend(self.tx.column(reads, &[&chain, &above, &ancestor.timestamp]).await?);
        let polled = "select order_uid from known_order where found_block > $2 and chain_id = $1 and book is null";
        let polled: Vec<OrderUid> = self.tx.column(polled, &[&chain, &above]).await?;
        self.drop_orders(&polled).await?;
        // The new branch's clock may be behind the lost one's, so no answer counts as given after the close.
        let closed = "update known_order set closed_block = null,
                          asked_at = case when asked_at > $3 then $3 else asked_at end,
                          searched_at = case when searched_at > $3 then $3 else searched_at end
                      where chain_id = $1 and (closed_block > $2 or closed_block is null and wake_at > $3 and asked_at > $3)
                      returning order_uid";
        let closed: Vec<OrderUid> = self.tx.column(closed, &[&chain, &above, &ancestor.timestamp]).await?;
        self.touch_orders(closed);
        for pass in ["running", "finished"] {
            let statement = format!(
                "update owner_history
                 set {pass} = ({pass}::jsonb || jsonb_build_object('began_block', $2::bigint, 'began_at', $3::bigint))::json
                 where chain_id = $1 and ({pass} ->> 'began_block')::bigint > $2"
            );
            self.tx.execute(&statement, &[&chain, &above, &ancestor.timestamp]).await?;
        }

        for statement in [
            "update conditional_order_generator set last_check_block = $2, next_check_block = null, next_check_timestamp = null
             where chain_id = $1 and last_check_block > $2",
            "update owner_history set stale_block = $2 where chain_id = $1 and stale_block > $2",
            "update coverage set blocks = blocks * multirange(int8range(null, $2, '(]')) where chain_id = $1",
            "update chain_state set doubtful = doubtful * multirange(int8range(null, $2, '(]')),
                 unverified = unverified * multirange(int8range(null, $2, '(]')) where chain_id = $1",
        ] {
            self.tx.execute(statement, &[&chain, &above]).await?;
        }
        Ok(())
    }

    /// Deletes the events of these blocks, and whatever rests on them alone.
    pub(super) async fn retract(&mut self, range: BlockRange) -> Result<(), DbError> {
        let chain = self.chain;
        let within: [&dyn crate::store::Param; 3] = [&chain, &range.first, &range.last];
        let delete = |table: &str, column: &str| {
            format!("delete from {table} where block_number between $2 and $3 and chain_id = $1 returning {column}")
        };

        let traded: Vec<OrderUid> = self.tx.column(&delete("trade", "order_uid"), &within).await?;
        let invalidated: Vec<OrderUid> = self.tx.column(&delete("invalidation", "order_uid"), &within).await?;
        self.tx.execute(&delete("unmatched_trade", "1"), &within).await?;
        self.doubt_the_orderbook(&[traded, invalidated].concat()).await?;

        let generators = "select event_id from generator_state where block_number between $2 and $3 and chain_id = $1";
        let generators: Vec<EventId> = self.tx.column(generators, &within).await?;
        self.drop_orders_of(&generators).await?;
        let mut owners: Vec<Address> = self.tx.column(&delete("generator_state", "owner"), &within).await?;
        self.bury("conditional_order_generator", "event_id", &generators).await?;
        self.reopen_claims(&owners).await?;
        owners.extend(self.tx.column::<Address>(&delete("root_set", "owner"), &within).await?);
        owners.extend(self.tx.column::<Address>(&delete("owner_mapping", "address"), &within).await?);
        self.touch_generators_of(&owners).await?;

        let loans: Vec<OrderUid> = self.tx.column(&delete("flash_loan_order", "order_uid"), &within).await?;
        self.tx
            .execute("delete from flash_loan_look where chain_id = $1 and order_uid = any($2)", &[&chain, &loans])
            .await?;
        self.tx.execute(&delete("transaction", "1"), &within).await?;
        self.tx.execute("delete from block where chain_id = $1 and number between $2 and $3", &within).await?;
        self.note(Changed::Rows);
        Ok(())
    }

    /// What the orderbook said of these orders rested on the deleted events. Neither that answer nor its
    /// copy in the cache counts any more.
    async fn doubt_the_orderbook(&mut self, uids: &[OrderUid]) -> Result<(), DbError> {
        let statement = r#"update known_order set trusted = false, book_fetched_at = $3, looked_at = null, missing = false,
                               book = case when book is not null then
                                   '{"status":"open","executed_sell_amount":"0","executed_buy_amount":"0","executed_fee":"0"}'::json end
                           where chain_id = $1 and order_uid = any($2) returning generator_id"#;
        self.touched.extend(self.tx.column(statement, &[&self.chain, &uids, &Timestamp::now().next()]).await?);
        self.touch_orders(uids.iter().copied());
        Ok(())
    }

    pub(super) async fn drop_orders_of(&mut self, generators: &[EventId]) -> Result<(), DbError> {
        if generators.is_empty() {
            return Ok(());
        }
        let uids: Vec<OrderUid> =
            self.tx.column("select order_uid from known_order where generator_id = any($1)", &[&generators]).await?;
        self.drop_orders(&uids).await?;
        let sharing = "select owner from generator_state where event_id = any($1) and shares_orders";
        let sharing: Vec<Address> = self.tx.column(sharing, &[&generators]).await?;
        self.reopen_claims(&sharing).await
    }

    async fn drop_orders(&mut self, uids: &[OrderUid]) -> Result<(), DbError> {
        for uids in uids.chunks(5_000) {
            let statement = "
                with trades as (delete from trade where chain_id = $1 and order_uid = any($2) returning *),
                     kept as (insert into unmatched_trade select * from trades on conflict do nothing),
                     candidates as (delete from candidate_discrete_order where chain_id = $1 and order_uid = any($2))
                delete from known_order where chain_id = $1 and order_uid = any($2) returning to_json(generator_id)::text";
            let parents: Vec<EventId> = self.tx.json(statement, &[&self.chain, &uids]).await?;
            self.bumped.extend(parents.iter().cloned());
            self.touched.extend(parents);
            self.bury("discrete_order", "order_uid", &uids).await?;
        }
        Ok(())
    }

    /// Deletes public rows, and leaves tombstones for subscribers.
    async fn bury(&mut self, table: &str, key: &str, keys: &(impl serde::Serialize + Sync)) -> Result<(), DbError> {
        let statement = format!(
            "with dead as (delete from {table} where chain_id = $1 and {key} = any($2) returning *)
             insert into tombstone select $1, '{table}', {key}, $3, $4, row_to_json(dead) from dead
             on conflict (chain_id, relation, key) do update set (updated_at_block, revision, content) = ($3, $4, excluded.content)"
        );
        if self.tx.execute(&statement, &[&self.chain, keys, &self.stamp, &self.revision]).await? > 0 {
            self.note(Changed::StampedRows);
        }
        Ok(())
    }
}
