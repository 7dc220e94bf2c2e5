//! The active generators, and which of them a handler visits in a block.
//!
//! Normally a handler visits them all. But anyone can create thousands of orders that stay active for years. When there
//! are too many (a *crowd*), the handler visits a bounded number, in four equal shares:
//!
//! - the newest generators;
//! - those that changed last;
//! - one generator of each of the next owners, so that an owner with many does not delay those with few;
//! - the next generators of a rotation through all, so that each gets its turn.
//!
//! A generator that never changes drops out of the first two shares, and is then visited less often as the crowd grows.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Bound::{Excluded, Unbounded},
};

use alloy::primitives::Address;

use crate::domain::ids::{BlockNumber, EventId};

/// Beyond this many, those that changed longest ago are forgotten until the rotation through all finds them again.
pub const MOST_REMEMBERED: usize = 100_000;
/// Up to this many generators never count as a crowd, however low the handler's cap is.
const SMALLEST_CROWD: usize = 200;
const SMALLEST_SHARE: usize = 40;
/// One owner has at most this many places among the newest, and among those that changed last.
const PLACES_PER_OWNER: usize = 5;
/// Bounds the search for a share: at most this many generators are looked at for each of its places.
const CANDIDATES_PER_PLACE: usize = 50;

/// The position of a change in the order of all changes: a row's `updatedAtBlock` and its revision.
pub type ChangeCursor = (BlockNumber, u64);

/// What scheduling needs to know of a stored generator.
#[derive(Clone, Debug, Default)]
pub struct GeneratorRow {
    pub event_id: EventId,
    pub owner: Address,
    pub updated_at_block: BlockNumber,
    pub revision: u64,
    pub is_active: bool,
    pub is_polled: bool,
    pub was_never_polled: bool,
    /// False if it has run into a limit that rules out checks for obstacles.
    pub is_checkable: bool,
}

impl GeneratorRow {
    pub fn cursor(&self) -> ChangeCursor {
        (self.updated_at_block, self.revision)
    }
}

/// How far one handler has got in the two rotations.
#[derive(Clone, Debug, Default)]
pub struct Rotation {
    /// The last generator that the rotation through all visited.
    pub after: EventId,
    last_owner: Option<Address>,
    /// Completed rounds of the owners. It decides which of an owner's generators is visited.
    rounds: usize,
}

#[derive(Default)]
pub struct Group {
    members: BTreeMap<EventId, (Address, ChangeCursor)>,
    by_change: BTreeSet<(ChangeCursor, EventId)>,
    by_owner: BTreeSet<(Address, EventId)>,
}

impl Group {
    /// Adds the generator, or records its latest change.
    pub fn insert(&mut self, row: &GeneratorRow) {
        self.remove(&row.event_id);
        self.members.insert(row.event_id.clone(), (row.owner, row.cursor()));
        self.by_change.insert((row.cursor(), row.event_id.clone()));
        self.by_owner.insert((row.owner, row.event_id.clone()));
    }

    pub fn remove(&mut self, id: &EventId) {
        if let Some((owner, changed)) = self.members.remove(id) {
            self.by_change.remove(&(changed, id.clone()));
            self.by_owner.remove(&(owner, id.clone()));
        }
    }

    pub fn contains(&self, id: &EventId) -> bool {
        self.members.contains_key(id)
    }

    pub fn ids(&self) -> Vec<EventId> {
        self.members.keys().cloned().collect()
    }

    /// The member to forget next, if there are too many.
    pub fn one_too_many(&self) -> Option<EventId> {
        self.by_change.first().filter(|_| self.members.len() > MOST_REMEMBERED).map(|(_, id)| id.clone())
    }

    /// The size of each of the four shares, if this is a crowd for a handler that visits up to `cap` in a turn.
    ///
    /// With the default cap of 1,000, a crowd begins at 2,001 with shares of about 250, and they shrink to 40 by 12,500.
    pub fn share(&self, cap: usize) -> Option<usize> {
        let (size, largest_uncrowded) = (self.members.len(), SMALLEST_CROWD.max(2 * cap));
        (size > largest_uncrowded).then(|| (cap * largest_uncrowded / size / 4).max(SMALLEST_SHARE))
    }

    /// Chooses the first three shares. The caller reads the fourth from the database, which also has the forgotten
    /// generators.
    pub fn choose(&self, share: usize, rotation: &mut Rotation) -> Vec<EventId> {
        let newest = self.fill_places(self.members.keys().rev(), share);
        let last_changed = self.fill_places(self.by_change.iter().rev().map(|(_, id)| id), share);
        [newest, last_changed, self.of_next_owners(share, rotation)].concat()
    }

    fn fill_places<'a>(&self, candidates: impl Iterator<Item = &'a EventId>, places: usize) -> Vec<EventId> {
        let mut taken = HashMap::<Address, usize>::new();
        let has_room = |id: &&EventId| {
            let count = taken.entry(self.members[*id].0).or_default();
            *count += 1;
            *count <= PLACES_PER_OWNER
        };
        candidates.take(places * CANDIDATES_PER_PLACE).filter(has_room).take(places).cloned().collect()
    }

    fn of_next_owners(&self, owners: usize, rotation: &mut Rotation) -> Vec<EventId> {
        let start = rotation.last_owner.map_or(Unbounded, |owner| Excluded((owner, EventId::default())));
        let mut rest = self.by_owner.range((start, Unbounded)).peekable();
        while rest.next_if(|(owner, _)| Some(*owner) == rotation.last_owner).is_some() {}

        let mut chosen = Vec::new();
        while let Some(&&(owner, _)) = rest.peek().filter(|_| chosen.len() < owners) {
            let own = Vec::from_iter(std::iter::from_fn(|| rest.next_if(|(other, _)| *other == owner)));
            chosen.push(own[rotation.rounds % own.len()].1.clone());
            rotation.last_owner = Some(owner);
        }
        if rest.peek().is_none() {
            (rotation.last_owner, rotation.rounds) = (None, rotation.rounds + 1);
        }
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The generator that was created and last changed in the block `number`.
    fn row(number: u64, owner: u64) -> GeneratorRow {
        GeneratorRow {
            event_id: EventId(format!("{number:09}").into()),
            owner: Address::left_padding_from(&owner.to_be_bytes()),
            updated_at_block: BlockNumber(number),
            ..GeneratorRow::default()
        }
    }

    fn group(size: u64, owner_of: impl Fn(u64) -> u64) -> Group {
        let mut group = Group::default();
        (0..size).for_each(|number| group.insert(&row(number, owner_of(number))));
        group
    }

    #[test]
    fn the_shares_shrink_as_the_crowd_grows() {
        let shares = [2_000, 2_001, 5_000, 20_000].map(|size| group(size, |number| number).share(1_000));
        assert_eq!(shares, [None, Some(249), Some(100), Some(40)]);
    }

    #[test]
    fn the_newest_and_the_last_changed_are_visited_in_every_block() {
        let (mut crowd, mut rotation) = (group(5_000, |number| number), Rotation::default());
        let changed = GeneratorRow { updated_at_block: BlockNumber(9_000), ..row(2_500, 2_500) };
        crowd.insert(&changed);
        for _ in 0..10 {
            let chosen = crowd.choose(40, &mut rotation);
            assert_eq!(chosen.len(), 120);
            assert!(chosen.contains(&changed.event_id) && chosen.contains(&row(4_999, 0).event_id));
        }
    }

    #[test]
    fn owners_with_many_generators_do_not_delay_one_with_few() {
        let crowd = group(5_000, |number| if number < 2 { 1_000 } else { number % 50 });
        let mut rotation = Rotation::default();
        let chosen = Vec::from_iter((0..4).flat_map(|_| crowd.choose(40, &mut rotation)));
        assert!([0, 1].iter().all(|number| chosen.contains(&row(*number, 0).event_id)));
    }
}
