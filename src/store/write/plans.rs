//! Decodes generators, and decides whether their orders are precomputed or polled for.

use alloy::primitives::{Address, B256, Bytes, U256};
use serde::{Deserialize, Serialize};

use super::Writing;
use crate::{
    config::ChainConfig,
    domain::{
        ids::{Amount, BlockNumber, EventId, Timestamp},
        order_types::{Input, OrderType},
        plan::{FLOOD_WINDOW_SECONDS, LimitHit, OWNER_GENERATORS_PER_WINDOW, OWNER_PARTS_PER_WINDOW, Plan},
    },
    store::{DbError, Sql},
};

/// Inputs can be large, so only this many are in memory at once.
const INPUTS_AT_ONCE: usize = 250;

/// What a [`Plan`] is made from.
#[derive(Deserialize)]
pub(super) struct Planned {
    pub event_id: EventId,
    pub owner: Address,
    pub block_timestamp: Timestamp,
    pub swept_parts: u32,
    block_number: BlockNumber,
    order_type: OrderType,
    handler: Address,
    static_input: Bytes,
    constants: Vec<B256>,
    cabinet: Option<Amount>,
    flood: Option<LimitHit>,
    polled: bool,
    total_parts: u32,
    alive_until: Timestamp,
}

impl Planned {
    pub fn plan(&self, config: &ChainConfig) -> Plan {
        let cabinet = self.cabinet.map_or(U256::from(self.block_timestamp.0), |cabinet| cabinet.0);
        let input = Input { static_input: &self.static_input, owner: self.owner, cabinet, constants: &self.constants };
        Plan::new(self.order_type.for_handler(self.handler, &config.handlers), &input, self.flood, config.rules)
    }
}

impl Writing<'_> {
    pub(super) async fn load_planned(&self, ids: &[EventId]) -> Result<Vec<Planned>, DbError> {
        let query = "select s.event_id, s.owner, block_number, block_timestamp, swept_parts, order_type, handler, static_input,
                            constants, cabinet, flood, polled, total_parts, alive_until
                     from generator_state s join conditional_order_generator g using (chain_id, event_id) where s.event_id = any($1)";
        self.tx.rows(query, &[&ids]).await
    }

    pub(super) async fn plan(&mut self) -> Result<(), DbError> {
        let ids = Vec::from_iter(std::mem::take(&mut self.unplanned));
        if ids.is_empty() {
            return Ok(());
        }
        self.plan_each(&ids).await?;
        let flooded = self.count_against_owners(&ids).await?;
        self.plan_each(&flooded).await
    }

    async fn plan_each(&mut self, ids: &[EventId]) -> Result<(), DbError> {
        #[derive(Serialize)]
        struct Row<'a> {
            event_id: &'a EventId,
            #[serde(flatten)]
            plan: Plan,
            /// Its orders are not what they were.
            afresh: bool,
        }
        for ids in ids.chunks(INPUTS_AT_ONCE) {
            let generators = self.load_planned(ids).await?;
            let (mut rows, mut outdated, mut uncovered) = (Vec::new(), Vec::new(), None::<BlockNumber>);
            for stored in &generators {
                let plan = stored.plan(self.config);
                let afresh = (plan.polled, plan.total_parts, plan.alive_until)
                    != (stored.polled, stored.total_parts, stored.alive_until);
                if afresh {
                    outdated.extend((stored.polled || stored.total_parts > 0).then(|| stored.event_id.clone()));
                    uncovered = Some(uncovered.map_or(stored.block_number, |block| block.min(stored.block_number)));
                }
                rows.push(Row { event_id: &stored.event_id, plan, afresh });
            }
            self.drop_orders_of(&outdated).await?;
            if let Some(from) = uncovered {
                self.uncover_trades(from).await?;
            }
            let statement = "
                with p as (
                    select * from json_to_recordset($2) as p(
                        event_id text, decoded_params json, decode_error text, invalid_reason text, uses_cabinet boolean,
                        polled boolean, needs_history boolean, plan_limit text, wanted_parts bigint, total_parts bigint,
                        alive_until bigint, afresh boolean)
                ), state as (
                    update generator_state s set
                        (uses_cabinet, polled, needs_history, plan_limit, wanted_parts, total_parts, alive_until)
                      = (p.uses_cabinet, p.polled, p.needs_history, p.plan_limit, p.wanted_parts, p.total_parts, p.alive_until),
                        swept_parts = case when afresh then 0 else swept_parts end,
                        expanded = p.total_parts = 0 or expanded and not afresh,
                        history_read = history_read and not (afresh and s.polled)
                    from p where s.event_id = p.event_id
                )
                update conditional_order_generator g
                set (decoded_params, decode_error, invalid_reason) = (p.decoded_params, p.decode_error, p.invalid_reason)
                from p where g.chain_id = $1 and g.event_id = p.event_id";
            self.tx.execute(statement, &[&self.chain, &rows]).await?;
            self.touched.extend(ids.iter().cloned());
            self.bumped.extend(ids.iter().cloned());
        }
        Ok(())
    }

    /// Gives the generators that went over an owner's budget, or back under it. The budget is counted over
    /// a window of chain time, so the result does not depend on the order in which creations are found.
    async fn count_against_owners(&self, ids: &[EventId]) -> Result<Vec<EventId>, DbError> {
        let statement = format!(
            "with spans as (
                 select owner, min(block_timestamp) as first, max(block_timestamp) as last
                 from generator_state where event_id = any($2) group by owner
             ), counted as (
                 select event_id, block_timestamp >= first as whole_window,
                        case when count(*) over recent > {OWNER_GENERATORS_PER_WINDOW} then $3
                             when sum(wanted_parts) over recent > {OWNER_PARTS_PER_WINDOW} then $4 end as flood
                 from spans join generator_state s using (owner)
                 where chain_id = $1 and block_timestamp between first - {FLOOD_WINDOW_SECONDS} and last + {FLOOD_WINDOW_SECONDS}
                 window recent as (partition by owner order by block_timestamp range {FLOOD_WINDOW_SECONDS} preceding)
             )
             update generator_state s set flood = c.flood from counted c
             where s.event_id = c.event_id and whole_window and s.flood is distinct from c.flood
             returning to_json(s.event_id)::text"
        );
        self.tx.json(&statement, &[&self.chain, &ids, &LimitHit::OwnerGenerators, &LimitHit::OwnerParts]).await
    }
}
