//! Chooses the orders for one turn of the poster, within the budgets.
//!
//! Anyone can create orders that will never trade. Three things keep those from crowding out real orders, and from
//! getting us blocked:
//! - Each owner, and the chain, has a budget of posts a minute.
//! - Generators that have traded get half of each turn, if they can use it.
//! - An order is *doubtful* if its generator was refused, or if the contracts did not offer it when we asked. Doubtful
//!   orders go last, and share a small budget of their own.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use alloy::primitives::Address;

use super::{
    Unposted,
    eligibility::{PostableType, Scope},
    timing::{backoff, first_attempt_at, has_time_left, next_attempt_at},
};
use crate::domain::ids::{OrderUid, Timestamp};

/// The time over which posts are counted against the two budgets below.
pub const BUDGET_PERIOD: Duration = Duration::from_secs(60);
const POSTS_PER_OWNER: usize = 20;
const POSTS_PER_CHAIN: usize = 1_200;
/// This many doubtful orders are taken once in `DOUBTFUL_SPACING`, which makes 60 a minute.
const DOUBTFUL_AT_ONCE: usize = 5;
const DOUBTFUL_SPACING: Duration = Duration::from_secs(5);
const MOST_WATCHED: usize = 50;

/// The number of attempts for each owner in the last [`BUDGET_PERIOD`].
pub type RecentAttempts = HashMap<Address, usize>;

#[derive(Debug, Default)]
pub struct Plan<'a> {
    /// The orders to post if the orderbook lacks them, in this order.
    pub to_post: Vec<&'a Unposted>,
    /// Stop-losses that are not known to be triggered. The contracts are asked, and nothing is posted yet.
    pub to_watch: Vec<&'a Unposted>,
    /// The number of orders that are due and must wait for a later turn.
    pub left_waiting: usize,
}

/// Remembers what the contracts have said of each order. A restart forgets that, and so can only delay a post.
#[derive(Default)]
pub struct Planner {
    notes: HashMap<OrderUid, Note>,
    doubtful_rest_until: Timestamp,
}

#[derive(Clone, Copy, Default)]
struct Note {
    /// The time since which every call has offered the order.
    offered_since: Option<Timestamp>,
    /// How many turns in a row chose the order and could not post it.
    misses: u32,
    rest_until: Timestamp,
}

impl Planner {
    /// `room` is the number of orders that the turn can post, not counting doubtful ones.
    pub fn plan<'a>(
        &mut self,
        orders: &'a [Unposted],
        scope: Scope<'_>,
        recent: RecentAttempts,
        room: usize,
        now: Timestamp,
    ) -> Plan<'a> {
        let uids = HashSet::<_>::from_iter(orders.iter().map(|order| order.order_uid));
        self.notes.retain(|uid, _| uids.contains(uid));
        let takes_doubtful = now >= self.doubtful_rest_until;

        let (mut ordinary, mut doubtful, mut to_watch) = (Vec::new(), Vec::new(), Vec::new());
        for order in orders.iter().filter(|order| has_time_left(order.order_uid.valid_to(), now)) {
            let Some(order_type) = scope.admit(order) else { continue };
            let note = self.note_of(order);
            let ready_at = next_attempt_at(order, scope.settings.mode).map(|time| time.max(note.rest_until));
            let Some(ready_at) = ready_at.filter(|time| *time <= now) else { continue };
            let valid_since = match order_type {
                PostableType::Twap => Some(order.available_at),
                PostableType::StopLoss => note.offered_since,
            };
            match valid_since.map(|since| first_attempt_at(since, order.order_uid.valid_to(), scope.settings.delay)) {
                None if note.misses == 0 || takes_doubtful => to_watch.push(order),
                Some(time) if time <= now && (order.was_refused || note.misses > 0) => {
                    doubtful.push((ready_at.max(time), order))
                }
                Some(time) if time <= now => ordinary.push(order),
                _ => {}
            }
        }

        let (due, mut budget) = (ordinary.len() + doubtful.len(), Budget::after(recent));
        let mut to_post = by_deadline(ordinary, room, &mut budget);
        if takes_doubtful {
            if !doubtful.is_empty() || to_watch.iter().any(|order| self.note_of(order).misses > 0) {
                self.doubtful_rest_until = now.plus(DOUBTFUL_SPACING);
            }
            // The doubtful orders that have waited longest go first. A retry may use only half of its owner's budget.
            doubtful.sort_by_key(|(ready_at, _)| *ready_at);
            let limit =
                |order: &Unposted| if order.last_attempt.is_some() { POSTS_PER_OWNER / 2 } else { POSTS_PER_OWNER };
            let affordable = doubtful.iter().filter(|(_, order)| budget.spend(order, limit(order)));
            to_post.extend(affordable.take(DOUBTFUL_AT_ONCE).map(|(_, order)| *order));
        }
        to_watch.sort_by_key(|order| self.note_of(order).rest_until);
        to_watch.truncate(MOST_WATCHED);
        Plan { left_waiting: due - to_post.len(), to_post, to_watch }
    }

    pub fn note_offered(&mut self, order: &Unposted, now: Timestamp) {
        let offered_since = self.note_of(order).offered_since.or(Some(now));
        self.notes.insert(order.order_uid, Note { offered_since, ..Note::default() });
    }

    /// The order was taken on, and the contracts or the orderbook's `by_uids` ruled a post out. `newest_block_at` is
    /// the time of the newest block that we know.
    pub fn note_missed(&mut self, order: &Unposted, newest_block_at: Timestamp, now: Timestamp) {
        // A window that has opened by the clock may be waiting for its first block, which casts no doubt on the order.
        let misses = self.note_of(order).misses.saturating_add((newest_block_at >= order.available_at).into());
        self.notes.insert(order.order_uid, Note { offered_since: None, misses, rest_until: now.plus(backoff(misses)) });
    }

    fn note_of(&self, order: &Unposted) -> Note {
        self.notes.get(&order.order_uid).copied().unwrap_or_default()
    }
}

/// Takes up to `room` orders, the earliest deadline first. Half of the room is offered to those that have traded.
fn by_deadline<'a>(mut orders: Vec<&'a Unposted>, room: usize, budget: &mut Budget) -> Vec<&'a Unposted> {
    let deadline = |order: &&Unposted| (order.order_uid.valid_to(), order.order_uid);
    orders.sort_by_key(deadline);
    let have_traded = orders.extract_if(.., |order| order.has_traded && budget.spend(order, POSTS_PER_OWNER));
    let mut chosen = Vec::from_iter(have_traded.take(room / 2));
    let room_left = room - chosen.len();
    chosen.extend(orders.into_iter().filter(|order| budget.spend(order, POSTS_PER_OWNER)).take(room_left));
    chosen.sort_by_key(deadline);
    chosen
}

struct Budget {
    by_owner: RecentAttempts,
    in_all: usize,
}

impl Budget {
    fn after(recent: RecentAttempts) -> Self {
        Self { in_all: recent.values().sum(), by_owner: recent }
    }

    /// Counts one more post, unless the chain's budget is spent or the owner has had `owners_limit`.
    fn spend(&mut self, order: &Unposted, owners_limit: usize) -> bool {
        let spent = self.by_owner.entry(order.resolved_owner).or_default();
        let is_allowed = *spent < owners_limit && self.in_all < POSTS_PER_CHAIN;
        if is_allowed {
            (*spent, self.in_all) = (*spent + 1, self.in_all + 1);
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use alloy::primitives::{B256, U256};

    use super::*;
    use crate::domain::{
        generator::order_types::{Handlers, OrderType},
        posting::{
            Attempt,
            eligibility::{PostingMode, PostingSettings},
            reaction::Outcome,
        },
    };

    const TWAP: Address = Address::repeat_byte(0xaa);
    const STOP_LOSS: Address = Address::repeat_byte(0xbb);

    fn owner(number: u32) -> Address {
        Address::from_word(U256::from(number).into())
    }

    /// A TWAP's part that opened at 1,000.
    fn part(owner_number: u32, valid_to: u32) -> Unposted {
        Unposted {
            order_uid: OrderUid::new(B256::ZERO, owner(owner_number), valid_to),
            available_at: Timestamp(1_000),
            resolved_owner: owner(owner_number),
            handler: TWAP,
            ..Unposted::default()
        }
    }

    /// With room for ten, and the default delay.
    fn plan<'a>(planner: &mut Planner, orders: &'a [Unposted], recent: &[(u32, usize)], now: u64) -> Plan<'a> {
        let delay = Duration::from_secs(120);
        let settings = PostingSettings { mode: PostingMode::Backup, delay, ..PostingSettings::default() };
        let named = |name| OrderType::named(name).unwrap();
        let handlers = Handlers::from([(TWAP, named("TWAP")), (STOP_LOSS, named("StopLoss"))]);
        let scope = Scope { settings: &settings, handlers: &handlers, turned_on_at: Timestamp(0) };
        let recent = recent.iter().map(|(number, count)| (owner(*number), *count)).collect();
        planner.plan(orders, scope, recent, 10, Timestamp(now))
    }

    fn deadlines(orders: &[Unposted], recent: &[(u32, usize)], now: u64) -> Vec<u64> {
        let plan = plan(&mut Planner::default(), orders, recent, now);
        plan.to_post.iter().map(|order| order.order_uid.valid_to().0).collect()
    }

    #[test]
    fn a_part_is_due_from_the_end_of_the_head_start_until_a_minute_is_left() {
        let is_due = [1_119, 1_120, 4_938, 4_939].map(|now| deadlines(&[part(1, 5_000)], &[], now) == [5_000]);
        assert_eq!(is_due, [false, true, true, false]);
    }

    #[test]
    fn the_earliest_deadlines_go_first_and_dust_cannot_keep_out_what_has_traded() {
        let mut orders = Vec::from_iter((0..100).rev().map(|number| part(number, 3_000 + number)));
        assert_eq!(deadlines(&orders, &[], 2_000), Vec::from_iter(3_000..3_010));
        orders.push(Unposted { has_traded: true, ..part(500, 9_000) });
        assert_eq!(deadlines(&orders, &[], 2_000), Vec::from_iter((3_000..3_009).chain([9_000])));
    }

    #[test]
    fn an_owner_or_a_chain_that_has_spent_its_budget_waits() {
        let orders = [part(1, 3_001), part(1, 3_002), part(2, 3_003), part(3, 3_004)];
        assert_eq!(deadlines(&orders, &[(1, 19)], 2_000), [3_001, 3_003, 3_004]);
        assert_eq!(deadlines(&orders, &[(1, 20), (9, 1_179)], 2_000), [3_003]);
    }

    #[test]
    fn doubtful_orders_go_last_and_sixty_a_minute_at_most() {
        let mut orders = Vec::from_iter((0..500).map(|number| Unposted { was_refused: true, ..part(number, 3_000) }));
        let mut planner = Planner::default();
        assert_eq!((2_000..2_060).map(|now| plan(&mut planner, &orders, &[], now).to_post.len()).sum::<usize>(), 60);
        orders.push(part(900, 9_000));
        assert_eq!(deadlines(&orders, &[], 2_000), [9_000, 3_000, 3_000, 3_000, 3_000, 3_000]);
    }

    #[test]
    fn a_retry_of_a_refusal_leaves_half_of_the_owners_budget_and_a_new_part_need_not() {
        let last_attempt = Some(Attempt { attempt: 1, timestamp: Timestamp(1_500), outcome: Outcome::Refused });
        let retry = Unposted { was_refused: true, last_attempt, ..part(1, 3_000) };
        let orders = [retry, Unposted { was_refused: true, ..part(1, 4_000) }];
        assert_eq!(deadlines(&orders, &[(1, 5)], 2_000), [4_000, 3_000]);
        assert_eq!(deadlines(&orders, &[(1, 10)], 2_000), [4_000]);
    }

    #[test]
    fn a_stop_losses_head_start_begins_each_time_that_it_is_found_triggered() {
        let (orders, mut planner) = ([Unposted { handler: STOP_LOSS, ..part(1, 90_000) }], Planner::default());
        let watched_and_posted = |planner: &mut Planner, now| {
            let plan = plan(planner, &orders, &[], now);
            (plan.to_watch.len(), plan.to_post.len())
        };
        assert_eq!(watched_and_posted(&mut planner, 5_000), (1, 0));
        planner.note_offered(&orders[0], Timestamp(5_000));
        assert_eq!([5_119, 5_120].map(|now| watched_and_posted(&mut planner, now)), [(0, 0), (0, 1)]);
        planner.note_missed(&orders[0], Timestamp(5_120), Timestamp(5_120));
        assert_eq!([5_124, 5_125].map(|now| watched_and_posted(&mut planner, now)), [(0, 0), (1, 0)]);
    }
}
