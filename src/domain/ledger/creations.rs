//! Records ComposableCoW's events, and what each means for the owner's other generators.

use std::collections::{BTreeMap, BTreeSet};

use alloy::primitives::{Address, B256, Bytes};

use super::{Draft, Key, Wanted, funding::MOST_LINKED, records::grouped};
use crate::domain::{
    chain::blocks::{BlockRange, Source},
    facts::{Creation, RootSet},
    generator::{Generator, GeneratorState, INPUT_AT_HAND, Polling, PublicColumns},
    ids::{EventId, Timestamp},
};

/// An owner can repeat a creation, or set a root, without end. Only this many of the newest are read together.
pub(super) const MOST_NAMESAKES: usize = 1_000;
const MOST_ROOTS: usize = 10_000;

impl<'a> Draft<'a> {
    pub(super) fn record_registry(&mut self, creations: &'a [Creation], roots: &[RootSet]) -> Result<(), Wanted> {
        let about = |creation: &Creation| {
            let Creation { event_id, owner, hash, .. } = creation.clone();
            [
                Key::Generator(event_id),
                Key::Namesakes(owner, hash, MOST_NAMESAKES),
                Key::Mapping(owner),
                Key::SchedulesFor(owner, hash, MOST_LINKED),
            ]
        };
        self.need(creations.iter().flat_map(about).chain(roots.iter().map(|set| Key::Roots(set.owner, MOST_ROOTS))))?;

        // Another endpoint may give the same log another index.
        let stored = self.records.generators.values();
        let events: BTreeSet<_> =
            stored.map(|g| (g.state.owner, g.hash, g.merkle_root, g.state.block_number, g.order_type.0.name)).collect();
        for creation in creations {
            let Creation { owner, hash, merkle_root, block_number, order_type, .. } = *creation;
            if !events.contains(&(owner, hash, merkle_root, block_number, order_type.0.name)) {
                self.add_generator(creation);
            }
        }
        let new_roots: Vec<_> = roots.iter().filter(|set| self.roots.get(&set.event_id).is_none()).collect();
        new_roots.iter().for_each(|set| self.roots.set(set.event_id.clone(), Some((*set).clone())));
        self.effects.new_events += (self.effects.creations.len() + new_roots.len()) as u64;

        let created: Vec<_> = self.effects.creations.keys().cloned().collect();
        self.link_namesakes(self.effects.creations.values().map(|creation| (creation.owner, creation.hash)).collect())?;
        self.follow_roots(&created)?;
        self.follow_changed_roots(&new_roots)?;
        self.count_against_budgets(&created)
    }

    /// One that is already stored under another order type is retyped.
    fn add_generator(&mut self, creation: &'a Creation) {
        let Creation { event_id, owner, block_number, block_timestamp, order_type, .. } = creation.clone();
        let (mapping, history_end) = (self.mappings.get(&owner), self.history_end().number);
        if let Some(known) = self.generators.edit(&event_id) {
            if known.order_type.0.name == order_type.0.name {
                return;
            }
            (known.order_type, known.state.constants) = (order_type, creation.constants.clone());
            (known.polling.next_check_block, known.polling.next_check_timestamp) = (None, None);
            known.state.history_read = false;
        } else {
            let generator = Generator {
                handler: creation.handler,
                hash: creation.hash,
                merkle_root: creation.merkle_root,
                order_type,
                static_input: Bytes(creation.static_input.0.slice(..creation.static_input.len().min(INPUT_AT_HAND))),
                undecodable: false,
                state: GeneratorState {
                    event_id: event_id.clone(),
                    owner,
                    block_number,
                    block_timestamp,
                    constants: creation.constants.clone(),
                    event_limit: creation.event_limit,
                    history_read: block_number > history_end,
                    ..GeneratorState::default()
                },
                public: PublicColumns {
                    resolved_owner: Some(mapping.map_or(owner, |mapping| mapping.owner)),
                    owner_address_type: mapping.map(|mapping| mapping.address_type),
                    ..PublicColumns::default()
                },
                polling: Polling::default(),
            };
            self.generators.set(event_id.clone(), Some(generator));
            // Its owner may not have been known when these went by.
            self.chain.coverage.uncover(Source::Trades, BlockRange::onwards(block_number));
        }
        self.to_outline.insert(event_id.clone());
        self.effects.creations.insert(event_id, creation);
    }

    /// Each creation of an order ends the one before it.
    pub(super) fn link_namesakes(&mut self, names: BTreeSet<(Address, B256)>) -> Result<(), Wanted> {
        self.need(names.iter().map(|(owner, hash)| Key::Namesakes(*owner, *hash, MOST_NAMESAKES)))?;
        let named = self.generators.iter().filter(|(_, g)| names.contains(&(g.state.owner, g.hash)));
        for mut ids in grouped(named, |g| (g.state.owner, g.hash, g.merkle_root)).into_values() {
            ids.sort();
            for (place, id) in ids.iter().enumerate() {
                let next = ids.get(place + 1).and_then(|next| self.generators.get(next));
                let replaced_at = next.map(|next| next.state.block_timestamp);
                if self.generators.get(id).is_some_and(|generator| generator.state.history.replaced_at != replaced_at) {
                    self.edit_and_outline(id, |state| state.history.replaced_at = replaced_at);
                }
            }
        }
        Ok(())
    }

    /// Of these generators, tells each Merkle leaf when its root was not the owner's.
    pub(super) fn follow_roots(&mut self, ids: &[EventId]) -> Result<(), Wanted> {
        let leaf = |id| self.generators.get(id).and_then(|g| Some((id, g.state.owner, g.merkle_root?)));
        let leaves: Vec<_> = ids.iter().filter_map(leaf).collect();
        self.need(leaves.iter().map(|(_, owner, _)| Key::Roots(*owner, MOST_ROOTS)))?;
        let roots = self.roots_by_owner();
        for (id, owner, root) in leaves {
            self.edit_and_outline(id, |state| {
                state.history.follow_roots(id, root, roots.get(&owner).into_iter().flatten())
            });
        }
        Ok(())
    }

    /// A root that came or went matters to its own leaves, and to those of the root before it.
    pub(super) fn follow_changed_roots(&mut self, changed: &[&RootSet]) -> Result<(), Wanted> {
        self.need(changed.iter().map(|set| Key::Roots(set.owner, MOST_ROOTS)))?;
        let (roots, mut trees) = (self.roots_by_owner(), BTreeMap::new());
        for set in changed {
            let before = roots.get(&set.owner).and_then(|all| all.iter().rfind(|other| other.event_id < set.event_id));
            for root in before.into_iter().chain([*set]).map(|set| set.root) {
                let latest: &mut Timestamp = trees.entry((set.owner, root)).or_default();
                *latest = set.block_timestamp.max(*latest);
            }
        }
        self.need(trees.keys().map(|(owner, root)| Key::Leaves(*owner, *root)))?;
        let changed_at = |g: &Generator| trees.get(&(g.state.owner, g.merkle_root?)).copied();
        let leaves = self.generators.keys_where(|generator| changed_at(generator).is_some());
        for id in &leaves {
            // Setting a root can also set the start time of its leaves.
            if let Some(leaf) = self.generators.edit(id).filter(|leaf| leaf.state.outline.start.is_some()) {
                let time = changed_at(leaf).unwrap_or_default();
                leaf.state.check_again_after(time.previous());
            }
        }
        self.follow_roots(&leaves)
    }

    fn roots_by_owner(&self) -> BTreeMap<Address, Vec<RootSet>> {
        let mut roots = BTreeMap::<_, Vec<_>>::new();
        for set in self.roots.iter().collect::<BTreeMap<_, _>>().into_values() {
            roots.entry(set.owner).or_default().push(set.clone());
        }
        roots
    }

    pub(super) fn edit_and_outline(&mut self, id: &EventId, edit: impl FnOnce(&mut GeneratorState)) {
        if let Some(generator) = self.generators.edit(id) {
            edit(&mut generator.state);
            self.to_outline.insert(id.clone());
        }
    }
}
