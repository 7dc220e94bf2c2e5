//! The cache of orderbook responses: an in-memory layer in front of `cow_cache`. Each row is returned with its
//! [`Trust`].

use std::{collections::HashMap, sync::Arc, time::Duration};

use actix::{Actor, Context, Handler, Message, ResponseActFuture, WrapFuture};
use alloy::primitives::{Address, B256};

use super::restarter::restartable;
use crate::{
    clock,
    config::ChainConfig,
    domain::{
        generator::order_types::type_of,
        ids::{ChainId, OrderUid, Timestamp, WallTime},
        orderbook::{
            listing::Listing,
            trust::{Cached, Trust},
        },
    },
    metrics::METRICS,
    store::{
        Database, Db, DbError, Role,
        cache::{self, Drain, Fetched},
    },
};

const ROWS_IN_MEMORY: u64 = 4_096;
/// Rows expire from memory, because other deployments may write to `cow_cache` too.
const MEMORY_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Cache {
    db: Db,
    memory: moka::sync::Cache<(ChainId, OrderUid), Cached>,
}

restartable!(Cache);

impl Actor for Cache {
    type Context = Context<Self>;
}

pub type Classified = HashMap<OrderUid, (Cached, Trust)>;

/// The message that asks the cache a [`Question`] about one chain.
pub struct Ask<Q>(pub Chain, pub Q);

/// The chain that a question is about.
pub struct Chain {
    pub config: Arc<ChainConfig>,
    /// The time of the chain's newest block. The trust rule uses it as a check on our own clock.
    pub time: Timestamp,
}

pub trait Question: Send + 'static {
    type Answer: Send;

    async fn answer(self, cache: &Cache, chain: &Chain) -> Result<Self::Answer, DbError>;
}

impl<Q: Question> Message for Ask<Q> {
    type Result = Result<Q::Answer, DbError>;
}

impl<Q: Question> Handler<Ask<Q>> for Cache {
    type Result = ResponseActFuture<Self, Result<Q::Answer, DbError>>;

    fn handle(&mut self, Ask(chain, question): Ask<Q>, _: &mut Context<Self>) -> Self::Result {
        let cache = self.clone();
        Box::pin(async move { question.answer(&cache, &chain).await }.into_actor(self))
    }
}

impl Cache {
    pub fn new(database: &Database) -> Self {
        let memory = moka::sync::Cache::builder().max_capacity(ROWS_IN_MEMORY).time_to_live(MEMORY_LIFETIME).build();
        Self { db: database.pool(Role::Indexer, 3), memory }
    }

    async fn rows(
        &self,
        chain: &Chain,
        uids: impl Iterator<Item = OrderUid>,
    ) -> Result<HashMap<OrderUid, Cached>, DbError> {
        let (mut rows, mut not_in_memory) = (HashMap::new(), Vec::new());
        for uid in uids {
            match self.memory.get(&(chain.config.id, uid)) {
                Some(row) => drop(rows.insert(uid, row)),
                None => not_in_memory.push(uid),
            }
        }
        if !not_in_memory.is_empty() {
            rows.extend(
                cache::load(&self.db, chain.config.id, &not_in_memory).await?.into_iter().map(|row| (row.uid, row)),
            );
        }
        let now = clock::now();
        rows.values_mut().for_each(|row| *row = row.without_future_dates(now, chain.time));
        Ok(rows)
    }
}

fn classify(rows: impl IntoIterator<Item = Cached>, chain: &Chain) -> Classified {
    let now = clock::now().at_most(chain.time);
    rows.into_iter().map(|row| (row.uid, (row, row.trust(chain.config.reorg_window, now)))).collect()
}

/// Looks up the cached rows of these UIDs, including open orders that came from an owner's history.
pub struct Lookup(pub Vec<OrderUid>);

impl Question for Lookup {
    type Answer = Classified;

    async fn answer(self, cache: &Cache, chain: &Chain) -> Result<Classified, DbError> {
        let found = classify(cache.rows(chain, self.0.iter().copied()).await?.into_values(), chain);
        for class in [Trust::Trusted, Trust::Soft, Trust::Miss] {
            let count =
                self.0.iter().filter(|uid| found.get(uid).map_or(Trust::Miss, |(_, trust)| *trust) == class).count();
            METRICS.cache_lookups.add(&[("chain", &chain.config.name), ("class", class.into())], count);
        }
        Ok(found)
    }
}

/// Stores fresh orderbook responses, and returns how far each can be trusted now.
pub struct Remember {
    pub listings: Vec<Listing>,
    /// Whether the listings come from an owner's history. Those are also stored under the generator that signed them.
    pub from_account: bool,
    pub asked_at: WallTime,
}

impl Question for Remember {
    type Answer = Classified;

    async fn answer(self, cache: &Cache, chain: &Chain) -> Result<Classified, DbError> {
        let listings: HashMap<_, _> = self.listings.into_iter().map(|listing| (listing.uid, listing)).collect();
        let (before, now) = (cache.rows(chain, listings.keys().copied()).await?, clock::now());
        let fetched = |listing: Listing| Fetched {
            cached: Cached::fetched(&listing, before.get(&listing.uid), self.asked_at, now.at_least(chain.time))
                .confirmed_by_chain(chain.config.reorg_window, chain.time),
            signed_for: listing
                .signer
                .filter(|_| self.from_account)
                .map(|signer| type_of(&chain.config.handlers, signer.handler)),
            listing,
        };
        let mut fetched: Vec<_> = listings.into_values().map(fetched).collect();
        let classified = classify(fetched.iter().map(|row| row.cached), chain);

        fetched.retain(|row| {
            row.cached.progress.status.is_terminal() || row.signed_for.is_some() || before.contains_key(&row.cached.uid)
        });
        // Write the rows in a fixed order, so that two deployments cannot deadlock.
        fetched.sort_unstable_by_key(|row| row.cached.uid);
        // Clear the memory first, because a save that times out may still have been committed.
        before.keys().for_each(|uid| cache.memory.invalidate(&(chain.config.id, *uid)));
        if !fetched.is_empty() {
            cache::save(&cache.db, chain.config.id, &fetched, |uid| before.contains_key(uid), now).await?;
        }
        // Keep only rows that are not trusted yet in memory, since only they will be looked up again soon.
        for (row, _) in classified.values().filter(|(_, trust)| *trust == Trust::Soft) {
            cache.memory.insert((chain.config.id, row.uid), *row);
        }
        Ok(classified)
    }
}

pub struct SignedOrders {
    pub owner: Address,
    pub hashes: Vec<B256>,
    pub after: Option<String>,
    pub limit: usize,
}

impl Question for SignedOrders {
    type Answer = cache::SignedOrderPage;

    async fn answer(self, cache: &Cache, chain: &Chain) -> Result<Self::Answer, DbError> {
        cache::signed_orders(&cache.db, chain.config.id, self.owner, &self.hashes, self.after, self.limit).await
    }
}

pub struct GetDrain(pub Address);

impl Question for GetDrain {
    type Answer = Drain;

    async fn answer(self, cache: &Cache, chain: &Chain) -> Result<Drain, DbError> {
        cache::drain(&cache.db, chain.config.id, self.0).await
    }
}

pub struct SetDrain(pub Address, pub Drain);

impl Question for SetDrain {
    type Answer = ();

    async fn answer(self, cache: &Cache, chain: &Chain) -> Result<(), DbError> {
        cache::save_drain(&cache.db, chain.config.id, self.0, self.1, clock::now()).await
    }
}
