//! Reads the obstacles, funding schedules and tokens that the ledger names.

use std::collections::BTreeSet;

use alloy::primitives::{Address, B256};

use super::{
    super::{
        DbError, Sql,
        binary::{params, select},
        db::Params,
    },
    load::{Loader, by_key, for_each_key, keys},
};
use crate::domain::{
    ids::{Amount, BlockNumber},
    ledger::Key,
    obstacles::{
        funding::{FundingEvent, FundingSchedule},
        obstacle::Obstacle,
    },
    token::Token,
};

const SAME_ID: &str = "chain_id = $1 and poller = key.poller and id = key.id";

impl<S: Sql> Loader<'_, S> {
    pub(super) async fn load_obstacles(&mut self, wanted: &BTreeSet<Key>) -> Result<(), DbError> {
        let chain = self.chain;
        if let Some(ids) = keys!(wanted, Key::Obstacles(id) => id) {
            let query = by_key("obstacle", "conditional_order_generator_id");
            self.obstacles(&query, params![chain, Vec::from_iter(ids)]).await?;
        }
        if let Some(ids) = keys!(wanted, Key::OpenObstacles(id) => id) {
            let query = by_key("obstacle", "until_block is null and conditional_order_generator_id");
            self.obstacles(&query, params![chain, Vec::from_iter(ids)]).await?;
        }
        if let Some(addresses) = keys!(wanted, Key::Token(address) => address) {
            self.tokens(&by_key("token", "address"), params![chain, Vec::from_iter(addresses)]).await?;
        }
        for key in wanted {
            if let Key::SeenAfter(block) = key {
                let seen = "select * from obstacle where chain_id = $1 and coalesce(until_block, since_block) > $2";
                self.obstacles(seen, params![chain, block]).await?;
                self.tokens("select * from token where chain_id = $1 and named_block > $2", params![chain, block])
                    .await?;
            }
        }
        Ok(())
    }

    pub(super) async fn load_funding(&mut self, wanted: &BTreeSet<Key>) -> Result<(), DbError> {
        let chain = self.chain;
        if let Some(keys) = keys!(wanted, Key::Schedule(id, epoch) => (id.poller, id.id, *epoch)) {
            let (pollers, ids, epochs): (Vec<Address>, Vec<B256>, Vec<Amount>) = keys.collect();
            let one = format!("select * from funding_registration where {SAME_ID} and auth_epoch = key.epoch");
            let query = for_each_key(&[("poller", "text"), ("id", "text"), ("epoch", "numeric")], &one);
            self.schedules(&query, params![chain, pollers, ids, epochs]).await?;
        }
        if let Some(keys) = keys!(wanted, Key::SchedulesFor(owner, hash, most) => (owner, hash, most)) {
            let (owners, hashes, limits): (Vec<&Address>, Vec<&B256>, Vec<&usize>) = keys.collect();
            let oldest = "select * from funding_registration where owner = key.owner and params_hash = key.hash
                          and chain_id + 0 = $1 order by block_number limit key.most";
            let query = for_each_key(&[("owner", "text"), ("hash", "text"), ("most", "bigint")], oldest);
            self.schedules(&query, params![chain, owners, hashes, limits]).await?;
        }
        if let Some(keys) = keys!(wanted, Key::Funding(id, range) => (id.poller, id.id, range.first, range.last)) {
            let (pollers, ids, firsts, lasts): (Vec<Address>, Vec<B256>, Vec<BlockNumber>, Vec<BlockNumber>) =
                keys.collect();
            let key = [("poller", "text"), ("id", "text"), ("first", "bigint"), ("last", "bigint")];
            let own = format!("from funding_registration where {SAME_ID} and block_number");
            let previous = format!("coalesce((select max(block_number) {own} < key.first), 0)");
            let next = format!("coalesce((select min(block_number) {own} > key.last), {})", i64::MAX);
            let schedules = format!("select * {own} between {previous} and {next}");
            let events =
                format!("select * from funding_event where {SAME_ID} and block_number between key.first and {next}");
            self.schedules(&for_each_key(&key, &schedules), params![chain, pollers, ids, firsts, lasts]).await?;
            self.funding_events(&for_each_key(&key, &events), params![chain, pollers, ids, firsts, lasts]).await?;
        }
        for key in wanted {
            if let Key::EventsIn(range) = key {
                let rows =
                    |table| format!("select * from {table} where chain_id = $1 and block_number between $2 and $3");
                self.schedules(&rows("funding_registration"), params![chain, range.first, range.last]).await?;
                self.funding_events(&rows("funding_event"), params![chain, range.first, range.last]).await?;
            }
        }
        Ok(())
    }

    async fn obstacles(&mut self, query: &str, params: Params<'_>) -> Result<(), DbError> {
        let found = select::<Obstacle>(self.sql, query, params).await?;
        self.records.obstacles.extend(found.into_iter().map(|obstacle| (obstacle.key(), obstacle)));
        Ok(())
    }

    async fn tokens(&mut self, query: &str, params: Params<'_>) -> Result<(), DbError> {
        let found = select::<Token>(self.sql, query, params).await?;
        self.records.tokens.extend(found.into_iter().map(|token| (token.address, token)));
        Ok(())
    }

    async fn schedules(&mut self, query: &str, params: Params<'_>) -> Result<(), DbError> {
        let found = select::<FundingSchedule>(self.sql, query, params).await?;
        self.records.schedules.extend(found.into_iter().map(|schedule| (schedule.key(), schedule)));
        Ok(())
    }

    async fn funding_events(&mut self, query: &str, params: Params<'_>) -> Result<(), DbError> {
        let found = select::<FundingEvent>(self.sql, query, params).await?;
        self.records.funding_events.extend(found.into_iter().map(|event| (event.key(), event)));
        Ok(())
    }
}
