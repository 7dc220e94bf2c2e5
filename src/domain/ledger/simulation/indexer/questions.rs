//! Asks the orderbook, through the cache that the product keeps of its answers.

use std::time::Duration;

use alloy::primitives::Address;

use super::Indexer;
use crate::domain::{
    facts::Facts,
    ids::{OrderUid, Timestamp, WallTime},
    ledger::simulation::world::{REORG_WINDOW, World},
    orderbook::{
        answers::{Answer, AnswerSource, Enrichment, SignedOrder},
        owner_history::{OwnerRead, Pass},
        quote::QuoteAnswer,
        trust::{Cached, Trust},
    },
    part::job::Queue,
};

impl Indexer {
    /// A second deployment can share the first one's cache.
    pub fn copy_cache_of(&mut self, other: &Self) {
        self.cache = other.cache.clone();
    }

    pub(super) fn ask_by_uid(&mut self, world: &World) -> bool {
        let (mut answers, mut unanswered) = (Vec::new(), Vec::new());
        for job in self.index.to_ask_about(WallTime(world.now)) {
            let cached = self.cache.get(&job.order_uid).filter(|_| job.queue != Some(Queue::Behind));
            let cached = cached.map(|row| with_trust(world, *row));
            let age = cached.map(|(row, trust)| (trust, Some(row.fetched_at).cmp(&job.book_fetched_at)));
            let is_final = age.is_some_and(|(trust, age)| trust == Trust::Trusted && age.is_ge());
            if is_final || age.is_some_and(|(trust, age)| trust == Trust::Soft && age.is_gt()) {
                answers.extend(
                    cached.map(|row| Answer::from_row(&row, AnswerSource::Cache, world.head().block.timestamp)),
                );
            }
            unanswered.extend((!is_final).then_some(job.order_uid));
        }
        let has_served = self.report(world, Facts { answers, ..Facts::default() });
        if unanswered.is_empty() {
            unanswered = self.index.lacking_quotes();
        }
        let fetched = self.fetch(world, unanswered, AnswerSource::ByUids);
        self.report(world, fetched) || has_served
    }

    pub(super) fn search_an_owner(&mut self, world: &World) -> bool {
        let owner = self.random.choice(self.index.owners_to_search(WallTime(world.now)));
        owner.map(|owner| self.search(world, owner)).is_some()
    }

    /// Reads all of an owner's orders, in one page.
    pub(super) fn search(&mut self, world: &World, owner: Address) {
        let (waiting, head) = (self.index.to_search(owner), world.head().block);
        let listed = world.orderbook.orders.keys().copied().filter(|uid| uid.owner() == owner);
        let lacking = waiting.orders.into_iter().filter(|uid| !world.orderbook.lists(*uid));
        let fetched = self.fetch(world, listed.chain(lacking).collect(), AnswerSource::Account);
        let pass = Pass {
            began_block: head.number,
            began_at: head.timestamp,
            back_to: Timestamp(0),
            next_offset: 0,
            pages: 1,
            failures: 0,
            has_holes: false,
            newest_order_at: Timestamp(0),
        };
        let owner_reads = vec![OwnerRead { owner, running: None, finished: Some(pass) }];
        self.report(world, Facts { owner_reads, backfilled: waiting.generators, ..fetched });
    }

    pub(super) fn ask_about_flash_loans(&mut self, world: &World) -> bool {
        let enrichment = |order_uid: OrderUid| {
            let intent = world.orderbook.flash_loan_intent(order_uid);
            let trusted = intent.is_some() && order_uid.valid_to().0 + REORG_WINDOW < world.now;
            Enrichment { order_uid, intent, lacking: intent.is_none(), trusted, due_at: WallTime(world.now + 60) }
        };
        let enrichments =
            self.index.flash_loans_to_ask_about(WallTime(world.now)).into_iter().map(enrichment).collect();
        self.report(world, Facts { enrichments, ..Facts::default() })
    }

    fn fetch(&mut self, world: &World, uids: Vec<OrderUid>, route: AnswerSource) -> Facts {
        let (now, asked_at, mut facts) = (WallTime(world.now), world.head().block.timestamp, Facts::default());
        for uid in uids {
            let Some(mut listing) = world.listing(uid) else {
                self.diary.found_unposted.insert(uid);
                facts.answers.push(Answer::empty(uid, route, asked_at));
                continue;
            };
            if route == AnswerSource::Account {
                listing.quote = QuoteAnswer::Unknown;
            }
            let row = Cached::fetched(&listing, self.cache.get(&uid), now, now);
            self.cache.insert(uid, row);
            facts.answers.push(Answer::from_row(&with_trust(world, row), route, asked_at));
            facts.signed_orders.extend(listing.signer.map(|signer| SignedOrder {
                terms: listing.terms(),
                hash: signer.hash,
                created_at: listing.created_at,
                created_at_is_estimate: false,
                tokens: listing.tokens,
            }));
        }
        facts
    }
}

fn with_trust(world: &World, row: Cached) -> (Cached, Trust) {
    (row, row.trust(Duration::from_secs(REORG_WINDOW), WallTime(world.now)))
}
