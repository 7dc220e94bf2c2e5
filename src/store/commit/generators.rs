//! A generator is a row of `conditional_order_generator`, which clients read, and one of `generator_state`.
//!
//! In this file, `+ 0` and `|| ''` keep the planner from using an index that would read far more rows than the intended
//! one.

use alloy::primitives::{Address, B256};

use super::{
    Postgres,
    rows::{by_key, for_each_key, in_blocks, sql_limit},
};
use crate::{
    domain::{
        generator::{Generator, GeneratorState, LOADED_INPUT_BYTES, facts::Creation, input::Decoding},
        ids::{BlockNumber, EventId},
        ledger::{Edit, GeneratorFilter, Table},
    },
    store::{
        DbError,
        binary::{params, select, to_columns},
        db::Params,
    },
};

struct NewGenerator<'a> {
    generator: &'a Generator,
    creation: &'a Creation,
    decoding: &'a Decoding,
}

to_columns!(NewGenerator<'_> {
    ..generator: Generator,
    ..decoding: Decoding,
    + owner = |new| new.creation.owner,
    + handler = |new| new.creation.handler,
    + salt = |new| new.creation.salt,
    + static_input = |new| new.creation.static_input,
    + hash = |new| new.creation.hash,
    + tx_hash = |new| new.creation.tx_hash,
    + merkle_root = |new| new.creation.merkle_root,
});

#[derive(PartialEq)]
struct StateRow<'a> {
    state: &'a GeneratorState,
    /// The config's name for its order type, where that differs from the public one.
    layout: Option<&'static str>,
}

to_columns!(StateRow<'_> { layout ..state: GeneratorState, });

impl<'a> StateRow<'a> {
    fn of(generator: &'a Generator) -> Self {
        let definition = generator.order_type.0;
        Self { state: &generator.state, layout: Some(definition.config_name).filter(|name| *name != definition.name) }
    }
}

struct NewState<'a> {
    row: StateRow<'a>,
    proof: &'a [B256],
}

to_columns!(NewState<'_> { proof ..row: StateRow<'_>, });

struct Redecoded<'a> {
    event_id: &'a EventId,
    decoding: &'a Decoding,
}

to_columns!(Redecoded<'_> { event_id ..decoding: Decoding, });

impl Table<Generator> for Postgres<'_> {
    async fn get(&self, ids: &[EventId]) -> Result<Vec<Generator>, DbError> {
        self.generators(&by_key("generator_state", "event_id"), params![self.chain, ids]).await
    }

    async fn select(&self, filter: &GeneratorFilter, limit: usize) -> Result<Vec<Generator>, DbError> {
        let (chain, limit) = (self.chain, sql_limit(limit));
        let states = |condition: &str| format!("select * from generator_state where chain_id = $1 and {condition}");
        match filter {
            GeneratorFilter::Named(names) => {
                let (owners, hashes): (Vec<Address>, Vec<B256>) = names.iter().copied().unzip();
                let named = "select event_id from conditional_order_generator
                             where owner = key.owner and hash = key.hash and chain_id + 0 = $1 order by event_id || '' desc limit $4";
                let ids = for_each_key(&[("owner", "text"), ("hash", "text")], named);
                self.generators(&states_of(&ids), params![chain, owners, hashes, limit]).await
            }
            GeneratorFilter::OwnedBy(owners) => {
                let query = by_key("generator_state", "owner") + " limit $3";
                self.generators(&query, params![chain, owners, limit]).await
            }
            GeneratorFilter::Leaves(trees) => {
                let (owners, roots): (Vec<Address>, Vec<B256>) = trees.iter().copied().unzip();
                let leaves = "select event_id from conditional_order_generator
                              where owner = key.owner and merkle_root = key.root and chain_id + 0 = $1";
                let ids = for_each_key(&[("owner", "text"), ("root", "text")], leaves) + " limit $4";
                self.generators(&states_of(&ids), params![chain, owners, roots, limit]).await
            }
            GeneratorFilter::SharingUids(owners) => {
                let newest = states("owner = key.owner and shares_orders order by block_timestamp desc limit $3");
                self.generators(&for_each_key(&[("owner", "text")], &newest), params![chain, owners, limit]).await
            }
            GeneratorFilter::WithDynamicStart(keys) => {
                let (owners, blocks): (Vec<Address>, Vec<BlockNumber>) = keys.iter().copied().unzip();
                let newest = states(
                    "owner = key.owner and start is not null and block_number + 0 <= key.block order by block_timestamp desc limit $4",
                );
                let query = for_each_key(&[("owner", "text"), ("block", "bigint")], &newest);
                self.generators(&query, params![chain, owners, blocks, limit]).await
            }
            GeneratorFilter::Due => {
                let query = states("parts_to_sweep is not null order by parts_to_sweep limit $2");
                self.generators(&query, params![chain, limit]).await
            }
            GeneratorFilter::WakingBy(time) => {
                self.generators(&states("wake_at <= $2 order by wake_at limit $3"), params![chain, time, limit]).await
            }
            GeneratorFilter::After(id) => {
                self.generators(&states("event_id > $2 order by event_id limit $3"), params![chain, id, limit]).await
            }
            GeneratorFilter::CreatedIn(blocks) => {
                let ranges = Vec::from_iter(blocks.ranges());
                self.generators(&in_blocks("generator_state"), params![chain, ranges, limit]).await
            }
            GeneratorFilter::ObservedAfter(block) => {
                let ids = "select event_id from generator_state where chain_id = $1 and last_block > $2
                           union select event_id from conditional_order_generator
                                 where chain_id = $1 and order_status = 'Active' and last_check_block > $2
                           limit $3";
                self.generators(&states_of(ids), params![chain, block, limit]).await
            }
        }
    }

    async fn save(&self, edits: &[Edit<'_, Generator>]) -> Result<(), DbError> {
        let (public, states) =
            (self.table("conditional_order_generator", &["event_id"]), self.table("generator_state", &["event_id"]));
        let stored = edits.iter().copied().filter(|(before, _)| before.is_some());
        fn public_row(g: &Generator) -> impl PartialEq {
            (g.order_type, &g.public, &g.polling, g.totals())
        }
        public.save(stored.clone().filter(|(before, after)| before.map(public_row) != after.map(public_row))).await?;
        let state_rows =
            Vec::from_iter(stored.map(|(before, after)| (before.map(StateRow::of), after.map(StateRow::of))));
        states.save(state_rows.iter().map(|(before, after)| (before.as_ref(), after.as_ref()))).await?;

        let (mut new, mut new_states, mut redecoded) = (Vec::new(), Vec::new(), Vec::new());
        for (before, generator) in edits.iter().filter_map(|(before, after)| Some((before, (*after)?))) {
            match (before, &generator.new_creation, &generator.new_decoding) {
                (None, Some(creation), Some(decoding)) => {
                    new.push(NewGenerator { generator, creation, decoding });
                    new_states.push(NewState { row: StateRow::of(generator), proof: &creation.proof });
                }
                (None, ..) => unreachable!("a new generator comes with its event, decoded"),
                (Some(_), _, Some(decoding)) => redecoded.push(Redecoded { event_id: generator.id(), decoding }),
                (Some(_), _, None) => {}
            }
        }
        public.insert(&Vec::from_iter(&new), "").await?;
        states.insert(&Vec::from_iter(&new_states), "").await?;
        public.update(&Vec::from_iter(&redecoded)).await
    }
}

impl Postgres<'_> {
    /// Loads the generators whose rows of `generator_state` the query `states` selects.
    async fn generators(&self, states: &str, params: Params<'_>) -> Result<Vec<Generator>, DbError> {
        let query = format!(
            "select s.*, g.* from ({states}) s, lateral (
                 select handler, hash, merkle_root, coalesce(s.layout, order_type::text) as order_type,
                        left(static_input, 2 + 2 * {LOADED_INPUT_BYTES}) as static_input, decode_error is not null as undecodable,
                        resolved_owner, owner_address_type, order_status, fill_status, all_candidates_known, limit_hit, state,
                        state_is_estimate, sell_token, buy_token, ended_at, ended_after, ended_by, orders_held_by,
                        updated_at_block, revision, last_check_block, last_poll_result, next_check_block, next_check_timestamp,
                        consecutive_try_next_block, history_backfilled
                 from conditional_order_generator where chain_id = $1 and event_id = s.event_id offset 0) g"
        );
        select(self.tx, &query, params).await
    }
}

fn states_of(ids: &str) -> String {
    format!(
        "select found.* from ({ids}) i, lateral (select * from generator_state where chain_id = $1 and event_id = i.event_id offset 0) found"
    )
}
