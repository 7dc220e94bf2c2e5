//! What each of the ledger's filters selects, as `store/commit` does it in SQL.

use std::cmp::Reverse;

use super::Store;
use crate::domain::{
    chain::blocks::{BlockRange, BlockSet},
    generator::{Generator, facts::RootSet},
    ids::BlockNumber,
    ledger::{
        Any, FundingEventFilter, GeneratorFilter, InBlock, ObstacleFilter, OrderEventFilter, OrderEvents, PartFilter,
        RestingOn, RootFilter, ScheduleFilter,
    },
    obstacles::{
        funding::{FundingEvent, FundingSchedule, ScheduleId},
        obstacle::Obstacle,
    },
    orderbook::owner_history::OwnerRecord,
    part::{Part, job::Queue},
    token::Token,
};

pub trait Selects<R> {
    /// `all` are in the order of their keys.
    fn select<'a>(&self, all: Vec<&'a R>, limit: usize, store: &Store) -> Vec<&'a R>;
}

fn first<'a, R>(all: &[&'a R], limit: usize, wanted: impl Fn(&R) -> bool) -> Vec<&'a R> {
    all.iter().copied().filter(|record| wanted(record)).take(limit).collect()
}

/// The first `limit` for each key.
fn for_each<'a, R, K>(all: &[&'a R], keys: &[K], limit: usize, wanted: impl Fn(&R, &K) -> bool) -> Vec<&'a R> {
    keys.iter().flat_map(|key| first(all, limit, |record| wanted(record, key))).collect()
}

fn sorted<R, K: Ord>(mut all: Vec<&R>, key: impl Fn(&R) -> K) -> Vec<&R> {
    all.sort_by_key(|record| key(record));
    all
}

fn has(blocks: &BlockSet, block: BlockNumber) -> bool {
    blocks.overlaps(BlockRange::single(block))
}

impl<R> Selects<R> for Any {
    fn select<'a>(&self, all: Vec<&'a R>, limit: usize, _: &Store) -> Vec<&'a R> {
        first(&all, limit, |_| true)
    }
}

impl<R: InBlock> Selects<R> for BlockSet {
    fn select<'a>(&self, all: Vec<&'a R>, limit: usize, _: &Store) -> Vec<&'a R> {
        first(&all, limit, |record| has(self, record.block_number()))
    }
}

impl Selects<OwnerRecord> for RestingOn {
    fn select<'a>(&self, all: Vec<&'a OwnerRecord>, limit: usize, _: &Store) -> Vec<&'a OwnerRecord> {
        first(&all, limit, |record| record.last_block() >= self.0)
    }
}

impl Selects<Token> for RestingOn {
    fn select<'a>(&self, all: Vec<&'a Token>, limit: usize, _: &Store) -> Vec<&'a Token> {
        first(&all, limit, |token| token.named_block >= self.0)
    }
}

impl Selects<Generator> for GeneratorFilter {
    fn select<'a>(&self, all: Vec<&'a Generator>, limit: usize, _: &Store) -> Vec<&'a Generator> {
        let newest = Vec::from_iter(all.iter().rev().copied());
        match self {
            Self::Named(names) => for_each(&newest, names, limit, |g, name| (g.state.owner, g.hash) == *name),
            Self::OwnedBy(owners) => first(&all, limit, |g| owners.contains(&g.state.owner)),
            Self::Leaves(trees) => {
                first(&all, limit, |g| g.merkle_root.is_some_and(|root| trees.contains(&(g.state.owner, root))))
            }
            Self::SharingUids(owners) => {
                for_each(&newest, owners, limit, |g, owner| g.state.owner == *owner && g.state.shares_orders)
            }
            Self::WithDynamicStart(keys) => for_each(&newest, keys, limit, |g, (owner, block)| {
                g.state.owner == *owner && g.state.block_number <= *block && g.state.schedule.start.is_some()
            }),
            Self::Due => first(&sorted(all, |g| g.state.schedule.total_parts()), limit, |g| g.state.has_due_work()),
            Self::WakingBy(time) => first(&sorted(all, |g| g.state.due.wake_at), limit, |g| {
                g.state.due.wake_at.is_some_and(|at| at <= *time)
            }),
            Self::After(id) => first(&all, limit, |g| g.id() > id),
            Self::CreatedIn(blocks) => first(&all, limit, |g| has(blocks, g.state.block_number)),
            Self::ObservedAfter(block) => first(&all, limit, |g| {
                g.state.last_block() > *block || g.is_active() && g.polling.last_check_block > Some(*block)
            }),
        }
    }
}

impl Selects<Part> for PartFilter {
    fn select<'a>(&self, all: Vec<&'a Part>, limit: usize, _: &Store) -> Vec<&'a Part> {
        match self {
            Self::Revisits(slices) => {
                let all = sorted(all, Part::valid_to);
                let slices = slices.iter().map(|(id, slice, most)| {
                    first(&all, *most, |part| {
                        let is_ahead = (part.valid_to(), part.uid()) > (slice.from_valid_to, slice.after_uid);
                        part.generator_id == *id && is_ahead && part.valid_to() <= slice.to_valid_to
                    })
                });
                slices.flatten().collect()
            }
            Self::Of(ids) => first(&all, limit, |part| ids.contains(&part.generator_id)),
            Self::Unlisted(ids, after) => for_each(&all, ids, limit, |part, id| {
                part.generator_id == *id && part.facts.book.is_none() && part.valid_to() > *after
            }),
            Self::WakingBy(time, trades_from) => {
                let latest_first = sorted(all, |part| Reverse(part.job.and_then(|job| job.wake_at)));
                first(&latest_first, limit, |part| {
                    let job = part.job.unwrap_or_default();
                    job.wake_at.is_some_and(|at| at <= *time) && job.wake_from.is_none_or(|from| from >= *trades_from)
                })
            }
            Self::ObservedAfter(block, time) => first(&all, limit, |Part { facts, job, .. }| {
                let queue = job.and_then(|job| job.queue);
                let is_asked_about = matches!(queue, Some(Queue::Confirm | Queue::Track | Queue::Verify));
                facts.closed_block.max(facts.found_block) > Some(*block)
                    || is_asked_about && facts.closed_block.is_none() && facts.asked_at > Some(*time)
            }),
        }
    }
}

impl Selects<OrderEvents> for OrderEventFilter {
    fn select<'a>(&self, all: Vec<&'a OrderEvents>, limit: usize, _: &Store) -> Vec<&'a OrderEvents> {
        first(&all, limit, |events| match self {
            Self::Unmatched(uids) => !events.matched && uids.contains(&events.order_uid),
            Self::InBlocks(blocks) => {
                events.trades().any(|trade| has(blocks, trade.block_number))
                    || events.invalidations.iter().any(|event| has(blocks, event.block_number))
            }
        })
    }
}

impl Selects<RootSet> for RootFilter {
    fn select<'a>(&self, mut all: Vec<&'a RootSet>, limit: usize, _: &Store) -> Vec<&'a RootSet> {
        all.reverse();
        match self {
            Self::SetBy(owners) => for_each(&all, owners, limit, |set, owner| set.owner == *owner),
            Self::InBlocks(blocks) => first(&all, limit, |set| has(blocks, set.block_number)),
        }
    }
}

impl Selects<Obstacle> for ObstacleFilter {
    fn select<'a>(&self, all: Vec<&'a Obstacle>, limit: usize, _: &Store) -> Vec<&'a Obstacle> {
        first(&all, limit, |obstacle| match self {
            Self::Of(ids) => ids.contains(&obstacle.generator_id),
            Self::OpenOf(ids) => ids.contains(&obstacle.generator_id) && obstacle.is_open(),
            Self::SeenAfter(block) => obstacle.last_block() > *block,
        })
    }
}

/// From the id's last registration before these blocks to its first one after.
fn widened(store: &Store, (id, range): (ScheduleId, BlockRange)) -> BlockRange {
    let schedules = store.all::<FundingSchedule>();
    let blocks = schedules.values().filter(|known| known.schedule == id).map(|known| known.position.block_number);
    let first = blocks.clone().filter(|block| *block < range.first).max().unwrap_or_default();
    BlockRange { first, last: blocks.filter(|block| *block > range.last).min().unwrap_or(BlockNumber(u64::MAX)) }
}

impl Selects<FundingSchedule> for ScheduleFilter {
    fn select<'a>(&self, all: Vec<&'a FundingSchedule>, limit: usize, store: &Store) -> Vec<&'a FundingSchedule> {
        let all = sorted(all, |known| known.position);
        match self {
            Self::Around(touched) => for_each(&all, touched, limit, |known, key| {
                known.schedule == key.0 && widened(store, *key).contains(known.position.block_number)
            }),
            Self::For(names) => for_each(&all, names, limit, |known, name| (known.owner, known.params_hash) == *name),
            Self::InBlocks(blocks) => first(&all, limit, |known| has(blocks, known.position.block_number)),
        }
    }
}

impl Selects<FundingEvent> for FundingEventFilter {
    fn select<'a>(&self, all: Vec<&'a FundingEvent>, limit: usize, store: &Store) -> Vec<&'a FundingEvent> {
        match self {
            Self::Around(touched) => for_each(&all, touched, limit, |event, key| {
                let blocks = BlockRange { first: key.1.first, ..widened(store, *key) };
                event.schedule == key.0 && blocks.contains(event.position.block_number)
            }),
            Self::InBlocks(blocks) => first(&all, limit, |event| has(blocks, event.position.block_number)),
        }
    }
}
