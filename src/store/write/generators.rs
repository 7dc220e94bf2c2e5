//! Derives each touched generator's status, totals and resolved owner.

use alloy::primitives::Address;
use serde::{Deserialize, Serialize};

use super::Writing;
use crate::{
    domain::{
        facts::AddressType,
        generator::{FillStatus, GeneratorFacts, GeneratorStatus},
        ids::EventId,
        order_types::OrderType,
        plan::LimitHit,
    },
    store::{DbError, Sql, feed::Changed},
};

/// Sums can pass 256 bits, so they stay Postgres's decimal text.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Totals {
    executed_sell_amount: String,
    executed_buy_amount: String,
    executed_fee: String,
}

/// The columns whose change raises `updatedAtBlock`.
#[derive(PartialEq, Serialize, Deserialize)]
struct Visible {
    resolved_owner: Option<Address>,
    owner_address_type: Option<AddressType>,
    order_status: GeneratorStatus,
    fill_status: Option<FillStatus>,
    additional_data: Option<Totals>,
    all_candidates_known: bool,
    limit_hit: Option<LimitHit>,
}

#[derive(Deserialize)]
struct Loaded {
    event_id: EventId,
    order_type: OrderType,
    decoded: bool,
    before: Visible,
    facts: GeneratorFacts,
    totals: Totals,
    resolved_owner: Address,
    address_type: Option<AddressType>,
    limit_hit: Option<LimitHit>,
    history_backfilled: bool,
}

#[derive(Serialize)]
struct Derived {
    event_id: EventId,
    #[serde(flatten)]
    visible: Visible,
    why: Option<String>,
    history_backfilled: bool,
    order_count: u64,
    bump: bool,
}

impl Writing<'_> {
    pub(super) async fn derive_generators(&mut self) -> Result<(), DbError> {
        for ids in Vec::from_iter(std::mem::take(&mut self.touched)).chunks(1_000) {
            let derived: Vec<_> =
                self.load_generators(ids).await?.into_iter().map(|loaded| self.derive_generator(loaded)).collect();
            self.note(if derived.iter().any(|generator| generator.bump) {
                Changed::StampedRows
            } else {
                Changed::Rows
            });
            let statement = "
                with n as (
                    select * from json_to_recordset($2) as n(
                        event_id text, resolved_owner text, owner_address_type address_type, order_status order_status,
                        fill_status fill_status, additional_data json, all_candidates_known boolean, limit_hit text, why text,
                        history_backfilled boolean, order_count bigint, bump boolean)
                ), counted as (
                    update generator_state s set order_count = n.order_count
                    from n where s.event_id = n.event_id and s.order_count <> n.order_count
                )
                update conditional_order_generator g set
                    (resolved_owner, owner_address_type, order_status, fill_status, additional_data, all_candidates_known,
                     limit_hit, history_backfilled)
                  = (n.resolved_owner, n.owner_address_type, n.order_status, n.fill_status, n.additional_data,
                     n.all_candidates_known, n.limit_hit, n.history_backfilled),
                    last_poll_result = coalesce(why, case when g.order_status = 'Active' then last_poll_result end),
                    updated_at_block = case when bump then $3 else updated_at_block end,
                    revision = case when bump then $4 else revision end
                from n where g.chain_id = $1 and g.event_id = n.event_id
                    and (bump or g.history_backfilled <> n.history_backfilled or why <> last_poll_result)";
            self.tx.execute(statement, &[&self.chain, &derived, &self.stamp, &self.revision]).await?;
        }
        Ok(())
    }

    fn derive_generator(&self, loaded: Loaded) -> Derived {
        let Loaded { event_id, facts, .. } = loaded;
        let (order_status, why) = facts.status();
        let visible = Visible {
            resolved_owner: Some(loaded.resolved_owner),
            owner_address_type: loaded.address_type,
            order_status,
            fill_status: facts.fill_status().filter(|_| loaded.decoded || loaded.order_type.has_totals()),
            additional_data: loaded.order_type.has_totals().then_some(loaded.totals),
            all_candidates_known: loaded.decoded && !facts.polled && facts.expanded,
            limit_hit: loaded.limit_hit,
        };
        let bump = visible != loaded.before || self.bumped.contains(&event_id);
        Derived {
            event_id,
            visible,
            why,
            history_backfilled: loaded.history_backfilled,
            order_count: facts.orders,
            bump,
        }
    }

    async fn load_generators(&self, ids: &[EventId]) -> Result<Vec<Loaded>, DbError> {
        let query = "
            select s.event_id, g.order_type, g.decode_error is null as decoded, before, facts,
                   json_build_object('executedSellAmount', sold::text, 'executedBuyAmount', bought::text, 'executedFee', fee::text) as totals,
                   coalesce(m.owner, g.owner) as resolved_owner, m.address_type,
                   coalesce(poll_limit, plan_limit, event_limit) as limit_hit, history_read or not needs_history as history_backfilled
            from generator_state s
            join conditional_order_generator g using (chain_id, event_id)
            left join owner_mapping m on m.chain_id = s.chain_id and m.address = g.owner,
            lateral (
                select count(*) as orders, count(*) filter (where settled) as settled_orders
                from known_order where generator_id = s.event_id
            ) known,
            lateral (
                select count(*) filter (where status = 'fulfilled') as fulfilled_orders, coalesce(sum(executed_sell_amount), 0) as sold,
                       coalesce(sum(executed_buy_amount), 0) as bought, coalesce(sum(executed_fee), 0) as fee
                from discrete_order where conditional_order_generator_id = s.event_id
            ) discrete,
            lateral (
                select g.resolved_owner, g.owner_address_type, g.order_status, g.fill_status, g.additional_data,
                       g.all_candidates_known, g.limit_hit
            ) before,
            lateral (
                select s.polled, s.total_parts, s.expanded, s.alive_until, s.authorised_at, s.ending, s.never_reason,
                       orders, settled_orders, fulfilled_orders, sold > 0 as any_sold
            ) facts
            where s.event_id = any($1)";
        self.tx.rows(query, &[&ids]).await
    }
}
