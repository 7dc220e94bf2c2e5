//! Where a generator stands, in the one word that a wallet shows, and when it ended.

use alloy::primitives::U512;
use serde::{Deserialize, Serialize};

use super::{GeneratorState, GeneratorStatus, history::LapseCause};
use crate::domain::ids::Timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LifecycleState {
    Invalid,
    Filled,
    Cancelled,
    PartiallyFilled,
    Expired,
    Blocked,
    Scheduled,
    Waiting,
    #[default]
    Trading,
}

impl GeneratorState {
    pub fn lifecycle(&self, status: GeneratorStatus, now: Timestamp) -> LifecycleState {
        let (tally, goal) = (&self.tally, self.goal.unwrap_or_default());
        // Invalidating a stop-loss's one order completes it, and is how its owner cancels it.
        let all_cancelled = tally.order_count > 0 && tally.cancelled_count == tally.order_count;
        let is_outlived = status == GeneratorStatus::Active && self.outlived_at(now).is_some();
        let sold_all = goal.sell_amount.is_some_and(|all| !all.is_zero() && tally.sold >= U512::from(all.0));
        match if is_outlived { GeneratorStatus::Completed } else { self.as_its_owner_sees(status) } {
            _ if self.outline.is_refused() => LifecycleState::Invalid,
            _ if self.planned_parts().is_some_and(|planned| tally.fulfilled_count >= planned) => LifecycleState::Filled,
            _ if is_outlived && sold_all => LifecycleState::Filled,
            GeneratorStatus::Cancelled => LifecycleState::Cancelled,
            GeneratorStatus::Completed if all_cancelled && !self.outline.polled => LifecycleState::Cancelled,
            GeneratorStatus::Completed if tally.sold.is_zero() && tally.fulfilled_count == 0 => LifecycleState::Expired,
            GeneratorStatus::Completed => LifecycleState::PartiallyFilled,
            GeneratorStatus::Active if self.is_blocked => LifecycleState::Blocked,
            GeneratorStatus::Active if goal.starts_at > Some(now) && self.outline.segments.len() <= 1 => {
                LifecycleState::Scheduled
            }
            GeneratorStatus::Active if self.is_obstructed => LifecycleState::Waiting,
            GeneratorStatus::Active => LifecycleState::Trading,
        }
    }

    /// The reference calls it completed once all its orders are over, also where its owner had ended it before that.
    fn as_its_owner_sees(&self, status: GeneratorStatus) -> GeneratorStatus {
        let ran_its_course = self.never_reason.is_some() || self.last_part_filled_at.is_some();
        let was_cut_short = self.outline.ending().is_some_and(|ending| ending.by <= self.outline.last_valid_to);
        if was_cut_short && !ran_its_course { GeneratorStatus::Cancelled } else { status }
    }

    /// How many orders it has in all, if that is fixed. Earlier starts add theirs.
    pub fn planned_parts(&self) -> Option<u64> {
        Some(self.goal?.count?.max(self.outline.total_parts()).into())
    }

    /// A GoodAfterTime's handler goes on offering its order after that has expired, so its status stays active.
    fn outlived_at(&self, now: Timestamp) -> Option<Timestamp> {
        self.goal.filter(|goal| goal.count.is_none())?.ends_at.filter(|end| *end < now)
    }

    /// `noticed_at` stands in where nothing tells the time.
    pub fn ended_at(&self, status: GeneratorStatus, noticed_at: Timestamp, now: Timestamp) -> Option<Timestamp> {
        match self.as_its_owner_sees(status) {
            GeneratorStatus::Active => self.outlived_at(now),
            GeneratorStatus::Completed => {
                Some(self.last_part_filled_at.unwrap_or(noticed_at.min(self.outline.last_valid_to)))
            }
            GeneratorStatus::Cancelled => self.outline.ending().map(|ending| {
                let is_estimate = ending.cause == LapseCause::Removed && self.history.authorised_at().is_none();
                let last_sign = ending.after.max(self.last_traded_at.unwrap_or_default());
                if is_estimate { last_sign.min(ending.by) } else { ending.by }
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use alloy::primitives::U256;

    use super::{GeneratorStatus::*, *};
    use crate::domain::{
        generator::{Outline, Segment, goal::Goal, history::Lapse},
        ids::Amount,
    };

    #[test]
    fn the_first_state_that_applies_wins() {
        let segment = Segment { first_valid_to: Timestamp(199), count: 2, inferred: false, superseded: None };
        let mut twap = GeneratorState {
            outline: Outline { segments: vec![segment], ..Outline::default() },
            goal: Some(Goal { count: Some(2), starts_at: Some(Timestamp(100)), ..Goal::default() }),
            ..GeneratorState::default()
        };
        let states = |twap: &GeneratorState| {
            let moments = [(Active, 99), (Active, 100), (Completed, 400), (Cancelled, 400)];
            format!("{:?}", moments.map(|(status, time)| twap.lifecycle(status, Timestamp(time))))
        };
        assert_eq!(states(&twap), "[Scheduled, Trading, Expired, Cancelled]");
        twap.is_obstructed = true;
        assert_eq!(states(&twap), "[Scheduled, Waiting, Expired, Cancelled]");
        (twap.is_blocked, twap.tally.sold) = (true, U512::ONE);
        assert_eq!(states(&twap), "[Blocked, Blocked, PartiallyFilled, Cancelled]");
        twap.tally.fulfilled_count = 2;
        assert_eq!(states(&twap), "[Filled, Filled, Filled, Filled]");
        twap.outline.segments.clear();
        assert_eq!(states(&twap), "[Invalid, Invalid, Invalid, Invalid]");
    }

    #[test]
    fn a_polled_order_ends_with_its_time_though_its_handler_goes_on() {
        let goal = Goal { sell_amount: Some(Amount(U256::from(10))), ends_at: Some(Timestamp(100)), ..Goal::default() };
        let outline = Outline { polled: true, ..Outline::default() };
        let mut order = GeneratorState { outline, goal: Some(goal), ..GeneratorState::default() };
        let mut at = |sold: u64, time| {
            order.tally.sold = U512::from(sold);
            let now = Timestamp(time);
            (order.lifecycle(Active, now), order.ended_at(Active, now, now).map(|end| end.0))
        };
        assert_eq!(at(0, 100), (LifecycleState::Trading, None));
        assert_eq!(at(0, 101), (LifecycleState::Expired, Some(100)));
        assert_eq!(at(9, 101), (LifecycleState::PartiallyFilled, Some(100)));
        assert_eq!(at(10, 101), (LifecycleState::Filled, Some(100)));
    }

    #[test]
    fn an_unseen_removal_is_placed_no_earlier_than_the_last_trade() {
        let removal = Lapse { cause: LapseCause::Removed, after: Timestamp(100), by: Timestamp(900), until: None };
        let order = GeneratorState {
            outline: Outline { lapses: vec![removal], ..Outline::default() },
            last_traded_at: Some(Timestamp(150)),
            ..GeneratorState::default()
        };
        assert_eq!(order.ended_at(Cancelled, Timestamp(900), Timestamp(900)), Some(Timestamp(150)));
    }
}
