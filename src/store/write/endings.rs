//! Derives whether, and about when, each generator lost its authorisation.

use alloy::primitives::{Address, B256};
use serde::{Deserialize, Serialize};

use super::Writing;
use crate::{
    domain::{
        facts::SignedOrder,
        generator::{EndFacts, Ending},
        ids::{EventId, Timestamp},
        order::Terms,
    },
    store::{DbError, Sql},
};

#[derive(Serialize, Deserialize)]
struct Ended {
    event_id: EventId,
    ending: Option<Ending>,
    owner: Address,
    shares_orders: bool,
    #[serde(flatten, skip_serializing)]
    facts: EndFacts,
}

impl Writing<'_> {
    /// True if any changed, which leaves their orders to be derived again.
    pub(super) async fn derive_endings(&mut self) -> Result<bool, DbError> {
        if self.touched.is_empty() {
            return Ok(false);
        }
        let query = "
            select e.*, (
                select max(coalesce(opens_at, creation_date)) from known_order k
                where generator_id = e.event_id
                  and (book is not null or exists (select from trade t where t.chain_id = $1 and t.order_uid = k.order_uid))
            ) as last_order_at
            from (
                select s.event_id, s.owner, ending, shares_orders, block_timestamp as created_at, authorised_at, removed_at,
                    (select min(substr(later.event_id, 1, 10)::bigint) from conditional_order_generator later
                     where (later.owner, later.hash, later.chain_id) = (g.owner, g.hash, $1) and later.event_id > g.event_id
                       and (later.merkle_root is null) = (g.merkle_root is null)) as created_again_at,
                    -- The first other root since its own was last set.
                    (select min(block_timestamp) from root_set r
                     where g.merkle_root is not null and r.owner = g.owner and r.chain_id = $1 and r.event_id > (
                         select max(event_id) from root_set where owner = g.owner and chain_id = $1 and root = g.merkle_root)
                    ) as root_replaced_at
                from generator_state s join conditional_order_generator g using (chain_id, event_id)
                where s.event_id = any($2)
                offset 0
            ) e
            where ending is not null or coalesce(removed_at, created_again_at, root_replaced_at) is not null";
        let stored: Vec<Ended> = self.tx.rows(query, &[&self.chain, &self.touched]).await?;
        let differing = stored.into_iter().filter(|stored| stored.ending != stored.facts.ending());
        let changed: Vec<_> = differing.map(|stored| Ended { ending: stored.facts.ending(), ..stored }).collect();
        if changed.is_empty() {
            return Ok(false);
        }
        let statement = "update generator_state s set ending = e.ending, swept_parts = 0
                         from json_to_recordset($1) as e(event_id text, ending jsonb) where s.event_id = e.event_id";
        self.tx.execute(statement, &[&changed]).await?;
        let sharing: Vec<_> = changed.iter().filter(|ended| ended.shares_orders).map(|ended| ended.owner).collect();
        self.reopen_claims(&sharing).await?;
        self.revisit_polled_orders(&changed).await?;
        Ok(true)
    }

    /// Their orders may have ended with them, or may now belong to a later creation.
    async fn revisit_polled_orders(&mut self, ended: &[Ended]) -> Result<(), DbError> {
        #[derive(Deserialize)]
        struct Held {
            #[serde(flatten)]
            terms: Terms,
            hash: B256,
            creation_date: Timestamp,
            listed: bool,
        }
        let query = "select order_uid, sell_amount, buy_amount, fee_amount, kind, hash, creation_date, found_block is null as listed
                     from generator_state s join conditional_order_generator g using (chain_id, event_id)
                     join known_order on generator_id = s.event_id
                     where s.event_id = any($1) and polled and (ending is null or valid_to > (ending ->> 'after')::bigint)";
        let ids: Vec<_> = ended.iter().map(|ended| &ended.event_id).collect();
        let held: Vec<Held> = self.tx.rows(query, &[&ids]).await?;
        self.touch_orders(held.iter().map(|order| order.terms.order_uid));
        let signed =
            |order: &Held| SignedOrder { terms: order.terms, hash: order.hash, created_at: order.creation_date };
        self.attach_signed_orders(&held.iter().filter(|order| order.listed).map(signed).collect::<Vec<_>>()).await?;

        // An ending that moved later gives back orders that it had cut.
        let spared = "select order_uid from discrete_order d join generator_state s on s.event_id = conditional_order_generator_id
                      where s.event_id = any($1) and polled and status_reason = 'parent_removed'";
        let spared = self.tx.column(spared, &[&ids]).await?;
        self.touch_orders(spared);
        Ok(())
    }
}
