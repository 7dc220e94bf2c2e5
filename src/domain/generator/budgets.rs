//! How many generators and parts one owner, and a whole chain, may create in a day.
//!
//! A budget counts everything in a window of chain time, whether or not it was let through. So the result does not
//! depend on the order in which creations are found.

use std::time::Duration;

use alloy::primitives::Address;

use super::input::LimitHit;
use crate::domain::ids::{EventId, Timestamp};

pub const WINDOW: Duration = Duration::from_secs(86_400);
const OWNER_GENERATORS: usize = 1_000;
const OWNER_PARTS: u64 = 250_000;
/// The chain's budget for each of two classes, long and huge generators, so that a flood of one leaves room for the
/// other.
const CHAIN_PARTS: u64 = 250_000;
/// A generator with up to this many parts is ordinary, and the chain's budget never holds it back.
const ORDINARY_PARTS: u32 = 100;
const LONG_PARTS: u32 = 1_000;
/// The most orders that polling may record for one generator without anyone posting them.
pub const UNPOSTED_ORDERS: usize = 100;

/// One generator's use of the budgets.
#[derive(Clone, Debug, PartialEq)]
pub struct Usage {
    pub event_id: EventId,
    pub owner: Address,
    pub block_timestamp: Timestamp,
    pub wanted_parts: u32,
    pub owner_limit: Option<LimitHit>,
    pub over_chain_budget: bool,
}

pub fn counts_against_chain(wanted_parts: u32) -> bool {
    wanted_parts > ORDINARY_PARTS
}

/// For each of one owner's generators, the limit that it exceeds. `usages` must be in order of time.
pub fn owner_limits<'a>(usages: &'a [&Usage]) -> impl Iterator<Item = Option<LimitHit>> + 'a {
    let totals = running_totals(usages);
    usages.iter().map(move |usage| {
        let (first, end) = (
            window_start(usages, usage),
            usages.partition_point(|other| other.block_timestamp <= usage.block_timestamp),
        );
        if end - first > OWNER_GENERATORS {
            Some(LimitHit::OwnerGenerators)
        } else {
            (totals[end] - totals[first] > OWNER_PARTS).then_some(LimitHit::OwnerParts)
        }
    })
}

/// Each generator that counts against the chain's budget, and whether it exceeds that. `usages` must be in order of
/// time.
pub fn chain_limits<'a>(usages: &[&'a Usage]) -> Vec<(&'a Usage, bool)> {
    let counted = usages.iter().filter(|usage| counts_against_chain(usage.wanted_parts));
    let (long, huge): (Vec<&Usage>, Vec<&Usage>) = counted.partition(|usage| usage.wanted_parts <= LONG_PARTS);
    let mut limits = Vec::new();
    for class in [long, huge] {
        let totals = running_totals(&class);
        let is_over = |place: usize| totals[place + 1] - totals[window_start(&class, class[place])] > CHAIN_PARTS;
        limits.extend((0..class.len()).map(|place| (class[place], is_over(place))));
    }
    limits
}

fn window_start(usages: &[&Usage], of: &Usage) -> usize {
    usages.partition_point(|other| other.block_timestamp < of.block_timestamp.minus(WINDOW))
}

/// For each index, the sum of the parts of all usages before it.
fn running_totals(usages: &[&Usage]) -> Vec<u64> {
    let mut totals = vec![0];
    usages.iter().for_each(|usage| totals.push(totals[totals.len() - 1] + u64::from(usage.wanted_parts)));
    totals
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn huge_twaps_of_many_owners_leave_room_for_smaller_ones_and_for_the_next_day() {
        let usage = |(time, wanted_parts)| Usage {
            event_id: EventId::default(),
            owner: Address::with_last_byte(time as u8),
            block_timestamp: Timestamp(time),
            wanted_parts,
            owner_limit: None,
            over_chain_budget: false,
        };
        let usages = [(1, 100_000), (2, 100_000), (3, 100_000), (4, 100), (5, 1_000), (86_403, 100_000)].map(usage);
        let over = chain_limits(&usages.each_ref()).into_iter().filter(|(_, over)| *over);
        assert_eq!(over.map(|(usage, _)| usage.block_timestamp.0).collect::<Vec<_>>(), [3]);
    }
}
