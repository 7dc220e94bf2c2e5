//! Judges why each expired part is said not to have traded.

use std::collections::BTreeMap;

use super::{Case, Faults, life::Life};
use crate::domain::ledger::simulation::rows::{Cause, ObstacleKind, OrderStatus, StatusReason};

/// The product does not check in every block, so it lets a check speak for this many blocks after it. A first check
/// this soon after a creation speaks for the time since then.
const REACH_BLOCKS: usize = 4;

/// What truly held in a window, and how much of that the indexer saw. All are seconds.
#[derive(Debug, Default)]
struct Window {
    length: u64,
    held: BTreeMap<ObstacleKind, u64>,
    /// `held`, less any obstacle that was gone by the window's first block. No check within the window can see those,
    /// so an index may leave them out.
    held_in_its_blocks: BTreeMap<ObstacleKind, u64>,
    /// Time that no check speaks for.
    unchecked: u64,
    /// Time that the indexer may or may not count as watched: near a check, or between one and a reorg or a restart.
    assumed: u64,
}

pub fn judge(case: &Case<'_>, faults: &mut Faults) {
    for (uid, part) in &case.rows.parts {
        let is_expired = part.status == Some(OrderStatus::Expired);
        check!(faults, part.cause.is_some() == is_expired, "cause without an expiry, or none with one", "{part:?}");
        let life = case.life(&part.generator_id);
        let (Some(cause), Some(order)) = (part.cause, life.possible_order(*uid)) else { continue };
        if life.has_false_witness {
            continue;
        }
        // A polled order is available from when it is first found.
        let from = order.opens.max(if life.program.is_precomputed() { life.created_at() } else { part.creation_date });
        let window = Window::of(case, life, from, order.closes + 1);
        let was_posted = part.reason != Some(StatusReason::NeverPosted);
        let description = format_args!("{cause:?} for {from}..={}, {window:?}, {part:?} of {life}", order.closes);
        let market = case.world.orderbook.market_for(*uid).and_then(|market| market.obstacle);
        let fault = match cause {
            // A quote that missed the limit takes the place of these two causes, and of no other.
            Cause::NoObstacle | Cause::Unobserved if market.is_some() => Some("cause leaves the quote out"),
            Cause::Obstacle(kind) if Some(kind) == market => {
                window.fault_in(Cause::Unobserved, was_posted).and(window.fault_in(Cause::NoObstacle, was_posted))
            }
            _ => window.fault_in(cause, was_posted),
        };
        // A part keeps the cause that was observed while a twin held it.
        let mut twins = case.lives.iter().filter(|other| other.id != life.id && other.possible_order(*uid).is_some());
        let is_a_twins = |twin: &Life<'_>| {
            let starts = [from, from.min(order.opens.max(twin.created_at()))];
            starts
                .iter()
                .any(|from| Window::of(case, twin, *from, order.closes + 1).fault_in(cause, was_posted).is_none())
        };
        let fault = fault.filter(|fault| *fault != "cause is a guess" || !twins.any(is_a_twins));
        fault.into_iter().for_each(|fault| faults.add(fault, description.to_string()));
    }
}

impl Window {
    /// `end` is the first second after it.
    fn of(case: &Case<'_>, life: &Life<'_>, from: u64, end: u64) -> Self {
        // A first check speaks for the blocks before it even if a reorg then takes its own block.
        let first_check = case.diary.first_obstacle_checks.get(life.id);
        let first_check = first_check.map(|block| block.since(life.moments[0].block.number) as usize);
        let first_check = first_check.filter(|place| *place <= REACH_BLOCKS);
        let length = end.saturating_sub(from);
        let mut window = Self { length, unchecked: length, ..Self::default() };
        let ends = life.moments.iter().skip(1).map(|next| next.time).chain([life.replaced_at.unwrap_or(end)]);
        for (place, (moment, until)) in life.moments.iter().zip(ends).enumerate() {
            let seconds = until.min(end).saturating_sub(moment.time.max(from));
            if seconds == 0 {
                continue;
            }
            let obstacles = &life.world.blocks[moment.block.number.0 as usize].obstacles;
            for (_, kind) in obstacles.iter().filter(|(program, _)| *program == life.place) {
                *window.held.entry(*kind).or_default() += seconds;
                let next = life.world.blocks.get(moment.block.number.0 as usize + 1);
                if moment.time >= from || next.is_some_and(|next| next.obstacles.contains(&(life.place, *kind))) {
                    *window.held_in_its_blocks.entry(*kind).or_default() += seconds;
                }
            }
            let mut near =
                life.moments.iter().take(place.max(REACH_BLOCKS) + 1).skip(place.saturating_sub(REACH_BLOCKS));
            if Some(place) < first_check || near.any(|near| near.was_checked_for_obstacles) {
                window.unchecked -= seconds;
                window.assumed += if moment.was_checked_for_obstacles && moment.was_followed { 0 } else { seconds };
            }
        }
        window
    }

    fn fault_in(&self, cause: Cause, was_posted: bool) -> Option<&'static str> {
        let (is_right, fault) = match cause {
            Cause::Unobserved => (!self.was_watched(), "cause is unobserved though watched"),
            Cause::NoObstacle if !was_posted => (false, "cause is no_obstacle though never posted"),
            _ if self.was_watched() => {
                (self.readings().any(|held| cause == longest_in(held, was_posted)), "cause is wrong")
            }
            _ => (self.readings().any(|held| self.bears_out(held, cause, was_posted)), "cause is a guess"),
        };
        (!is_right).then_some(fault)
    }

    fn was_watched(&self) -> bool {
        self.length > 0 && self.unchecked + self.assumed == 0
    }

    fn readings(&self) -> impl Iterator<Item = &BTreeMap<ObstacleKind, u64>> {
        [&self.held, &self.held_in_its_blocks].into_iter()
    }

    /// A window counts as watched if nine tenths of it were, so that tenth may hide a better cause. If more was
    /// missed, only the true cause may be named.
    fn bears_out(&self, held: &BTreeMap<ObstacleKind, u64>, cause: Cause, was_posted: bool) -> bool {
        let tolerated = self.assumed + self.unchecked.min(self.length / 10);
        let longest = held.values().copied().max().unwrap_or(0);
        let was_mostly_watched = self.length > 0 && self.unchecked <= self.length / 10;
        let seemed_clear = was_mostly_watched && longest <= tolerated;
        match cause {
            Cause::Obstacle(ObstacleKind::NotPosted) if !was_posted && seemed_clear => true,
            Cause::Obstacle(kind) => {
                // An assumed second can be both given to this kind and taken from the longest.
                let lasted = held.get(&kind).copied().unwrap_or(0);
                self.unchecked < self.length
                    && lasted + self.assumed > 0
                    && lasted + tolerated + self.assumed >= longest
            }
            Cause::NoObstacle | Cause::Unobserved => seemed_clear,
        }
    }
}

/// Of two kinds that tie, the earlier in the manual's table wins.
fn longest_in(held: &BTreeMap<ObstacleKind, u64>, was_posted: bool) -> Cause {
    let longest = held.iter().rev().max_by_key(|(_, seconds)| **seconds);
    let otherwise = if was_posted { Cause::NoObstacle } else { Cause::Obstacle(ObstacleKind::NotPosted) };
    longest.map_or(otherwise, |(kind, _)| Cause::Obstacle(*kind))
}
