//! Stores what the block handlers found out by asking: authorisations, polls and enrichment.

use super::{Writing, claims::Claim};
use crate::{
    domain::{
        facts::{Authorisation, Enrichment, Poll},
        ids::EventId,
        plan::{FLOOD_WINDOW_SECONDS, LimitHit, UNPOSTED_ORDERS_PER_WINDOW},
    },
    store::{DbError, Sql, feed::Changed},
};

/// Answers that lack a flash-loan order before we give up on it.
const ENRICHMENT_ATTEMPTS: u32 = 10;

impl Writing<'_> {
    pub(super) async fn store_authorisations(&mut self, checks: &[Authorisation]) -> Result<(), DbError> {
        if checks.is_empty() {
            return Ok(());
        }
        let statement = "
            with a as (
                select distinct on (event_id, authorised) * from json_to_recordset($2) as a(
                    event_id text, authorised boolean, cabinet text, block_number bigint, block_timestamp bigint)
                order by event_id, authorised, block_number desc
            ), scheduled as (
                update conditional_order_generator g set last_check_block = a.block_number,
                    last_poll_result = case when s.polled then last_poll_result else 'sweep:stillAuthorized' end
                from a join generator_state s using (event_id)
                where g.chain_id = $1 and g.event_id = a.event_id and order_status = 'Active'
            )
            update generator_state s set
                authorised_block = case when a.authorised then a.block_number else s.authorised_block end,
                authorised_at = case when a.authorised then a.block_timestamp else s.authorised_at end,
                removed_block = case when not a.authorised then a.block_number end,
                removed_at = case when not a.authorised then a.block_timestamp end,
                cabinet = coalesce(a.cabinet, s.cabinet),
                cabinet_block = case when a.cabinet is null then s.cabinet_block else a.block_number end
            from a join generator_state before using (event_id)
            where s.event_id = a.event_id and s.removed_block is null
                and a.block_number >= greatest(s.authorised_block, s.block_number)
            returning json_build_array(
                s.event_id, coalesce(a.cabinet <> coalesce(before.cabinet, before.block_timestamp::text), false))::text";
        for (id, start_differs) in self.tx.json::<(EventId, bool)>(statement, &[&self.chain, &checks]).await? {
            if start_differs {
                self.unplanned.insert(id.clone());
            }
            self.touched.insert(id);
        }
        let removed: Vec<_> = checks.iter().filter(|check| !check.authorised).map(|check| &check.event_id).collect();
        if !removed.is_empty() {
            self.mark_owners_stale(Some(&removed)).await?;
        }
        self.note(Changed::Rows);
        Ok(())
    }

    pub(super) async fn store_polls(&mut self, polls: &[Poll]) -> Result<(), DbError> {
        if polls.is_empty() {
            return Ok(());
        }
        let flooding = self.store_polled_orders(polls).await?;
        let statement = "
            with p as (
                select *, case when exhausted then $3 when event_id = any($4) then $5 end as poll_limit
                from json_to_recordset($2) as p(
                    event_id text, block_number bigint, last_poll_result text, next_check_block bigint, next_check_timestamp bigint,
                    consecutive_try_next_block integer, never text, exhausted boolean)
            ), scheduled as (
                update conditional_order_generator g set
                    (last_check_block, last_poll_result, next_check_block, next_check_timestamp, consecutive_try_next_block)
                  = (p.block_number, p.last_poll_result, p.next_check_block, p.next_check_timestamp, p.consecutive_try_next_block)
                from p where g.chain_id = $1 and g.event_id = p.event_id and order_status = 'Active'
            )
            update generator_state s set poll_limit = p.poll_limit, never_reason = p.never,
                never_block = case when p.never is not null then p.block_number end
            from p where s.event_id = p.event_id and s.never_block is null
                and (p.never is not null or s.poll_limit is distinct from p.poll_limit)
            returning to_json(s.event_id)::text";
        self.touched.extend(
            self.tx
                .json(statement, &[&self.chain, &polls, &LimitHit::Gas, &flooding, &LimitHit::UnpostedOrders])
                .await?,
        );
        self.note(Changed::Rows);
        Ok(())
    }

    /// Gives the generators that have yielded too many orders that nobody posted.
    async fn store_polled_orders(&mut self, polls: &[Poll]) -> Result<Vec<EventId>, DbError> {
        let yielding: Vec<_> = polls.iter().filter(|poll| poll.order.is_some()).map(|poll| &poll.event_id).collect();
        if yielding.is_empty() {
            return Ok(Vec::new());
        }
        let query = "select generator_id from known_order
                     where generator_id = any($1) and valid_to > $2::bigint - $3 and book is null
                     group by generator_id having count(*) >= $4";
        let limits = (self.head().timestamp, FLOOD_WINDOW_SECONDS, UNPOSTED_ORDERS_PER_WINDOW);
        let flooding: Vec<EventId> = self.tx.column(query, &[&yielding, &limits.0, &limits.1, &limits.2]).await?;
        let claim = |poll: &Poll| {
            Some(Claim {
                terms: poll.order?,
                generator_id: poll.event_id.clone(),
                opens_at: None,
                creation_date: poll.block_timestamp,
                found_block: Some(poll.block_number),
            })
        };
        let claims = polls.iter().filter(|poll| !flooding.contains(&poll.event_id)).filter_map(claim).collect();
        self.claim(claims).await?;
        Ok(flooding)
    }

    pub(super) async fn store_enrichments(&mut self, enrichments: &[Enrichment]) -> Result<(), DbError> {
        if enrichments.is_empty() {
            return Ok(());
        }
        let statement = "
            with e as (
                select * from json_to_recordset($2) as e(
                    order_uid text, kind flash_loan_order_kind, receiver text, sell_amount text, buy_amount text,
                    lacking boolean, trusted boolean, look_at bigint)
            ), enriched as (
                update flash_loan_order f set
                    receiver = case when e.kind is null then f.receiver else e.receiver end,
                    kind = coalesce(e.kind, f.kind),
                    sell_amount_intended = coalesce(e.sell_amount, sell_amount_intended),
                    buy_amount_intended = coalesce(e.buy_amount, buy_amount_intended),
                    enriched_at = coalesce(enriched_at, case when e.kind is not null then $3::bigint end),
                    enrichment_attempts = enrichment_attempts + (e.lacking and enriched_at is null)::integer
                from e where f.chain_id = $1 and f.order_uid = e.order_uid
                returning f.order_uid, e.look_at,
                    e.trusted or enrichment_attempts >= $4 or e.lacking and enriched_at is not null and valid_to < $3 as finished
            ), finished as (
                delete from flash_loan_look l using enriched e where l.chain_id = $1 and l.order_uid = e.order_uid and e.finished
            )
            update flash_loan_look l set look_at = e.look_at, from_history = false
            from enriched e where l.chain_id = $1 and l.order_uid = e.order_uid and not e.finished";
        self.tx.execute(statement, &[&self.chain, &enrichments, &self.head().timestamp, &ENRICHMENT_ATTEMPTS]).await?;
        self.note(Changed::Rows);
        Ok(())
    }
}
