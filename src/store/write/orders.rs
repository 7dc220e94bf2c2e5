//! Derives the rows of `discrete_order` and `candidate_discrete_order` from what is known of each order.

use serde::{Deserialize, Serialize};

use super::Writing;
use crate::{
    domain::{
        facts::Answer,
        ids::{EventId, OrderUid, Timestamp},
        lifecycle::{Agenda, Clock, OrderFacts, Shown},
        listing::Progress,
    },
    store::{DbError, Sql, feed::Changed},
};

const ORDERS_AT_ONCE: usize = 1_000;

#[derive(Deserialize)]
struct Loaded {
    order_uid: OrderUid,
    generator_id: EventId,
    facts: OrderFacts,
    shown: Option<Shown>,
    /// Whether its public row, of either kind, exists and has the right generator and creation time.
    in_place: bool,
}

#[derive(Serialize)]
struct Derived {
    order_uid: OrderUid,
    book: Option<Progress>,
    book_fetched_at: Option<Timestamp>,
    trusted: bool,
    asked_at: Option<Timestamp>,
    missing: bool,
    searched_at: Option<Timestamp>,
    looked_at: Option<Timestamp>,
    #[serde(flatten)]
    agenda: Agenda,
    #[serde(flatten)]
    shown: Option<Shown>,
    /// Its public row must be written.
    publish: bool,
}

impl Writing<'_> {
    /// Queues the orders whose window has opened or closed. True if there are more than fit in this transaction.
    pub(super) async fn wake_orders(&mut self, clock: &Clock) -> Result<bool, DbError> {
        let query = "select order_uid from known_order
                     where chain_id = $1 and wake_at <= $2 and (wake_from is null or wake_from >= $3)
                     order by wake_at desc limit $4";
        let woken: Vec<OrderUid> =
            self.tx.column(query, &[&self.chain, &clock.head_time, &clock.trades_from, &ORDERS_AT_ONCE]).await?;
        let more = woken.len() == ORDERS_AT_ONCE;
        self.touch_orders(woken);
        Ok(more)
    }

    pub(super) async fn derive_orders(&mut self, clock: &Clock) -> Result<(), DbError> {
        let orders = std::mem::take(&mut self.orders);
        for uids in Vec::from_iter(orders.keys().copied()).chunks(ORDERS_AT_ONCE) {
            let loaded = self.load_orders(uids).await?;
            let answers = |uid| orders.get(&uid).map_or(&[][..], Vec::as_slice);
            let derived: Vec<_> =
                loaded.into_iter().map(|order| self.derive_order(answers(order.order_uid), order, clock)).collect();
            self.rows_derived += derived.len();
            self.save_orders(&derived, clock).await?;
        }
        Ok(())
    }

    fn derive_order(&mut self, answers: &[Answer], order: Loaded, clock: &Clock) -> Derived {
        let Loaded { order_uid, generator_id, mut facts, shown: before, in_place } = order;
        let was_listed = facts.book.map(|book| book.status);
        answers.iter().for_each(|answer| facts.hear(answer, clock.wall));
        let (shown, agenda) = facts.derive(before, clock);
        let publish = shown != before || !in_place;
        if publish {
            self.note(Changed::StampedRows);
            self.bumped.insert(generator_id.clone());
        }
        if publish || facts.book.map(|book| book.status) != was_listed {
            self.touched.insert(generator_id);
        }
        let OrderFacts { book, book_fetched_at, trusted, asked_at, missing, searched_at, looked_at, .. } = facts;
        Derived {
            order_uid,
            book,
            book_fetched_at,
            trusted,
            asked_at,
            missing,
            searched_at,
            looked_at,
            agenda,
            shown,
            publish,
        }
    }

    async fn load_orders(&self, uids: &[OrderUid]) -> Result<Vec<Loaded>, DbError> {
        // Only a token that lies about balances can make the sums pass 256 bits.
        let query = "
            select k.order_uid, k.generator_id, facts, case when d.order_uid is not null then shown end as shown,
                   coalesce((d.conditional_order_generator_id, d.creation_date) = (k.generator_id, k.creation_date), exists (
                       select from candidate_discrete_order c
                       where (c.chain_id, c.order_uid) = ($1, k.order_uid)
                         and (c.conditional_order_generator_id, c.creation_date) = (k.generator_id, k.creation_date)
                   )) as in_place
            from known_order k
            join generator_state s on s.event_id = k.generator_id
            left join discrete_order d on d.chain_id = $1 and d.order_uid = k.order_uid,
            lateral (
                select d.status, d.executed_sell_amount::text, d.executed_buy_amount::text, d.executed_fee::text, d.status_reason
            ) shown,
            lateral (
                select k.sell_amount, k.buy_amount, k.kind, k.valid_to, k.opens_at, k.creation_date, k.book, k.book_fetched_at,
                       k.trusted, k.asked_at, k.missing, k.searched_at, k.looked_at, k.changed_at, k.closed_block,
                       s.block_number as since_block, s.ending,
                       exists (select from invalidation i where i.chain_id = $1 and i.order_uid = k.order_uid) as invalidated,
                       (select json_build_object('sold', least(sum(t.sell_amount), $3)::text, 'bought', least(sum(t.buy_amount), $3)::text,
                                                 'fee', least(sum(t.fee_amount), $3)::text)
                        from trade t where t.chain_id = $1 and t.order_uid = k.order_uid having count(*) > 0) as traded
            ) facts
            where k.chain_id = $1 and k.order_uid = any($2)";
        self.tx.rows(query, &[&self.chain, &uids, &alloy::primitives::U256::MAX.to_string()]).await
    }

    async fn save_orders(&self, derived: &[Derived], clock: &Clock) -> Result<(), DbError> {
        if derived.is_empty() {
            return Ok(());
        }
        let statement = "
            with saved as (
                update known_order k set
                    (book, book_fetched_at, trusted, asked_at, missing, searched_at, looked_at, look, look_at, wake_at,
                     wake_from, closed_block, changed_at, settled)
                  = (n.book, n.book_fetched_at, n.trusted, n.asked_at, n.missing, n.searched_at, n.looked_at, n.look, n.look_at,
                     n.wake_at, n.wake_from, n.closed_block, n.changed_at, n.settled)
                from json_to_recordset($2) as n(
                    order_uid text, book json, book_fetched_at bigint, trusted boolean, asked_at bigint, missing boolean,
                    searched_at bigint, looked_at bigint, look text, look_at bigint, wake_at bigint, wake_from bigint,
                    closed_block bigint, changed_at bigint, settled boolean, status discrete_order_status,
                    executed_sell_amount numeric, executed_buy_amount numeric, executed_fee numeric,
                    status_reason status_reason, publish boolean)
                where k.chain_id = $1 and k.order_uid = n.order_uid
                returning k.order_uid, generator_id, sell_amount, buy_amount, fee_amount, valid_to, creation_date, opens_at,
                          status, executed_sell_amount, executed_buy_amount, executed_fee, status_reason, publish
            ), promoted as (
                delete from candidate_discrete_order c using saved
                where publish and status is not null and c.chain_id = $1 and c.order_uid = saved.order_uid
            ), discrete as (
                insert into discrete_order
                select order_uid, $1, generator_id, status, sell_amount, buy_amount, fee_amount, valid_to, creation_date,
                       executed_sell_amount, executed_buy_amount, executed_fee, $5, $3, status_reason, $4
                from saved where publish and status is not null
                on conflict (chain_id, order_uid) do update set
                    (conditional_order_generator_id, status, creation_date, executed_sell_amount, executed_buy_amount,
                     executed_fee, updated_at_block, status_reason, revision)
                  = (excluded.conditional_order_generator_id, excluded.status, excluded.creation_date, excluded.executed_sell_amount,
                     excluded.executed_buy_amount, excluded.executed_fee, $3, excluded.status_reason, $4)
            ), demoted as (
                delete from discrete_order d using saved
                where publish and saved.status is null and d.chain_id = $1 and d.order_uid = saved.order_uid returning d.*
            ), buried as (
                insert into tombstone select $1, 'discrete_order', order_uid, $3, $4, row_to_json(demoted) from demoted
                on conflict (chain_id, relation, key) do update set (updated_at_block, revision, content) = ($3, $4, excluded.content)
            )
            insert into candidate_discrete_order
            select order_uid, $1, generator_id, sell_amount, buy_amount, fee_amount, valid_to, creation_date, opens_at
            from saved where publish and status is null
            on conflict (chain_id, order_uid) do update set
                (conditional_order_generator_id, creation_date) = (excluded.conditional_order_generator_id, excluded.creation_date)";
        self.tx
            .execute(statement, &[&self.chain, &derived, &self.stamp, &self.revision, &clock.head_time])
            .await
            .map(drop)
    }
}
