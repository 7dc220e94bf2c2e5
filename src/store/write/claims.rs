//! Records orders under the generator that they belong to.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use alloy::primitives::{Address, B256};
use serde::{Deserialize, Serialize};

use super::Writing;
use crate::{
    domain::{
        facts::SignedOrder,
        generator::Claimant,
        ids::{BlockNumber, EventId, OrderUid, Timestamp},
        order::{Domain, Terms},
    },
    store::{DbError, Sql},
};

/// How many parts one transaction may write. The rest wait for later ones, so the tip never waits long.
pub(super) struct Budget {
    left: u32,
    per_generator: u32,
    /// Whether to take up generators that this transaction has not touched.
    any_generator: bool,
}

impl Budget {
    pub fn new(tidying: bool) -> Self {
        if tidying {
            Self { left: 1_500, per_generator: 1_500, any_generator: true }
        } else {
            Self { left: 3_000, per_generator: 256, any_generator: false }
        }
    }
}

/// A generator's word that it yields an order.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Claim {
    #[serde(flatten)]
    pub terms: Terms,
    pub generator_id: EventId,
    pub opens_at: Option<Timestamp>,
    pub creation_date: Timestamp,
    pub found_block: Option<BlockNumber>,
}

impl Writing<'_> {
    /// Writes the next parts of precomputed generators, shortest first, and has them derived.
    pub(super) async fn sweep_parts(&mut self, budget: &mut Budget) -> Result<(), DbError> {
        if budget.left == 0 || self.touched.is_empty() && !budget.any_generator {
            return Ok(());
        }
        let query = "select event_id from generator_state
                     where chain_id = $1 and swept_parts < total_parts and ($2 or event_id = any($3))
                     order by total_parts - swept_parts limit $4";
        let ids: Vec<EventId> =
            self.tx.column(query, &[&self.chain, &budget.any_generator, &self.touched, &budget.left]).await?;
        if ids.is_empty() {
            return Ok(());
        }
        let mut generators = self.load_planned(&ids).await?;
        let places: HashMap<_, _> = ids.iter().zip(0..).collect();
        generators.sort_by_key(|generator| places.get(&generator.event_id).copied().unwrap_or(0_u32));

        let domain = Domain::of(self.chain);
        let (mut claims, mut swept_ids, mut swept_counts) = (Vec::new(), Vec::new(), Vec::new());
        for generator in generators {
            let Some(schedule) = generator.plan(self.config).schedule.filter(|_| budget.left > 0) else {
                continue;
            };
            let end = schedule.count().min(generator.swept_parts.saturating_add(budget.left.min(budget.per_generator)));
            budget.left -= end.saturating_sub(generator.swept_parts);
            claims.extend((generator.swept_parts..end).map(|index| {
                let (order, opens_at) = schedule.part(index);
                let (generator_id, creation_date) = (generator.event_id.clone(), generator.block_timestamp);
                Claim {
                    terms: order.terms(domain, generator.owner),
                    generator_id,
                    opens_at,
                    creation_date,
                    found_block: None,
                }
            }));
            swept_ids.push(generator.event_id);
            swept_counts.push(end);
        }
        self.touch_orders(claims.iter().map(|claim| claim.terms.order_uid).collect::<Vec<_>>());
        self.claim(claims).await?;
        let statement = "update generator_state s set swept_parts = n, expanded = expanded or n = total_parts
                         from unnest($1::text[], $2::bigint[]) as swept(id, n) where s.event_id = id";
        self.tx.execute(statement, &[&swept_ids, &swept_counts]).await?;
        self.touched.extend(swept_ids);
        Ok(())
    }

    /// Offers each order to every polled generator of its owner with the hash that its signature names.
    pub(super) async fn attach_signed_orders(&mut self, orders: &[SignedOrder]) -> Result<(), DbError> {
        let named: BTreeSet<_> = orders.iter().map(|order| (order.terms.order_uid.owner(), order.hash)).collect();
        if named.is_empty() {
            return Ok(());
        }
        #[derive(Deserialize)]
        struct Named {
            owner: Address,
            hash: B256,
            #[serde(flatten)]
            claimant: Claimant,
        }
        let (owners, hashes): (Vec<_>, Vec<_>) = named.into_iter().unzip();
        let query = "select g.owner, g.hash, s.event_id, block_timestamp as created_at, ending
                     from unnest($2::text[], $3::text[]) as named(owner, hash)
                     join conditional_order_generator g using (owner, hash) join generator_state s using (event_id)
                     where g.chain_id = $1 and polled";
        let mut generators: HashMap<_, Vec<Claimant>> = HashMap::new();
        for Named { owner, hash, claimant } in self.tx.rows(query, &[&self.chain, &owners, &hashes]).await? {
            generators.entry((owner, hash)).or_default().push(claimant);
        }
        let claim = |order: &SignedOrder| {
            let uid = order.terms.order_uid;
            let best = generators
                .get(&(uid.owner(), order.hash))?
                .iter()
                .max_by(|a, b| a.claim(uid.valid_to()).cmp(&b.claim(uid.valid_to())))?;
            Some(Claim {
                terms: order.terms,
                generator_id: best.event_id.clone(),
                opens_at: None,
                creation_date: order.created_at,
                found_block: None,
            })
        };
        self.claim(orders.iter().filter_map(claim).collect()).await
    }

    /// Stores new orders, and moves known ones to a generator with a better claim.
    pub(super) async fn claim(&mut self, claims: Vec<Claim>) -> Result<(), DbError> {
        if claims.is_empty() {
            return Ok(());
        }
        let uids: Vec<_> = claims.iter().map(|claim| claim.terms.order_uid).collect();
        let query = "select json_build_array(order_uid, generator_id, found_block is not null)::text
                     from known_order where chain_id = $1 and order_uid = any($2)";
        let stored: Vec<(OrderUid, EventId, bool)> = self.tx.json(query, &[&self.chain, &uids]).await?;
        let stored: HashMap<_, _> =
            stored.into_iter().map(|(uid, holder, only_polled)| (uid, (holder, only_polled))).collect();

        let mut offers: BTreeMap<OrderUid, Vec<Claim>> = BTreeMap::new();
        for claim in claims {
            offers.entry(claim.terms.order_uid).or_default().push(claim);
        }
        let rivals = |uid: &OrderUid, offers: &[Claim]| -> BTreeSet<EventId> {
            offers
                .iter()
                .map(|claim| &claim.generator_id)
                .chain(stored.get(uid).map(|(holder, _)| holder))
                .cloned()
                .collect()
        };
        let contested = offers.iter().map(|(uid, offers)| rivals(uid, offers)).filter(|rivals| rivals.len() > 1);
        let claimants = self.mark_sharing(&contested.flatten().collect()).await?;

        let mut winners = Vec::new();
        for (uid, offers) in offers {
            let strength = |id: &EventId| claimants.get(id).map(|claimant| claimant.claim(uid.valid_to()));
            let best = offers.into_iter().max_by(|a, b| strength(&a.generator_id).cmp(&strength(&b.generator_id)));
            let Some(best) = best else { continue };
            match stored.get(&uid) {
                None => winners.push(best),
                // The orderbook's word replaces a poll's, creation time and all.
                Some((holder, only_polled)) if *holder == best.generator_id => {
                    winners.extend((*only_polled && best.found_block.is_none()).then_some(best))
                }
                Some((holder, _)) if strength(&best.generator_id) > strength(holder) => {
                    self.touched.insert(holder.clone());
                    self.bumped.insert(holder.clone());
                    winners.push(best);
                }
                Some(_) => {}
            }
        }
        self.store_claims(&winners).await
    }

    async fn mark_sharing(&self, ids: &BTreeSet<EventId>) -> Result<HashMap<EventId, Claimant>, DbError> {
        if ids.is_empty() {
            return Ok(HashMap::new());
        }
        let statement = "update generator_state set shares_orders = true where event_id = any($1)
                         returning event_id, block_timestamp as created_at, ending";
        let claimants: Vec<Claimant> = self.tx.rows(statement, &[ids]).await?;
        Ok(claimants.into_iter().map(|claimant| (claimant.event_id.clone(), claimant)).collect())
    }

    async fn store_claims(&mut self, claims: &[Claim]) -> Result<(), DbError> {
        if claims.is_empty() {
            return Ok(());
        }
        let statement = "
            with stored as (
                insert into known_order as k (
                    chain_id, order_uid, generator_id, owner, sell_amount, buy_amount, fee_amount, kind, valid_to, opens_at,
                    creation_date, found_block)
                select $1, order_uid, generator_id, s.owner, sell_amount, buy_amount, fee_amount, kind,
                       ('x' || right(order_uid, 8))::bit(32)::bigint, opens_at, creation_date, found_block
                from json_to_recordset($2) as c(
                    order_uid text, generator_id text, sell_amount text, buy_amount text, fee_amount text, kind text,
                    opens_at bigint, creation_date bigint, found_block bigint)
                join generator_state s on s.event_id = generator_id
                on conflict (chain_id, order_uid) do update set
                    generator_id = excluded.generator_id, opens_at = excluded.opens_at, kind = coalesce(k.kind, excluded.kind),
                    creation_date = case when excluded.found_block is null then excluded.creation_date else k.creation_date end,
                    found_block = case when excluded.found_block is not null then k.found_block end
                returning order_uid
            ), matched as (
                delete from unmatched_trade t using stored where t.chain_id = $1 and t.order_uid = stored.order_uid returning t.*
            )
            insert into trade select * from matched on conflict do nothing";
        self.tx.execute(statement, &[&self.chain, &claims]).await?;
        self.touch_orders(claims.iter().map(|claim| claim.terms.order_uid));
        Ok(())
    }

    /// Has the generators that share orders with `owners`' others offer theirs again.
    pub(super) async fn reopen_claims(&mut self, owners: &[Address]) -> Result<(), DbError> {
        if owners.is_empty() {
            return Ok(());
        }
        let statement = "update generator_state set swept_parts = 0, history_read = history_read and not polled
                         where owner = any($2) and chain_id = $1 and shares_orders returning event_id";
        self.touched.extend(self.tx.column(statement, &[&self.chain, &owners]).await?);
        Ok(())
    }
}
