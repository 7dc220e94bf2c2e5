//! Records fills and invalidations. Those of a known owner are kept whether or not their UID is known yet.

use std::collections::{BTreeMap, BTreeSet};

use alloy::primitives::Address;

use super::{Draft, Key, OrderEvents, Wanted, assignment::Stray};
use crate::domain::{
    chain::blocks::{Block, BlockRange},
    facts::{Invalidation, OwnerScan, Trade},
    generator::Generator,
    ids::{OrderUid, Timestamp},
    part::Traded,
};

impl Draft<'_> {
    pub(super) fn record_trades(&mut self, trades: &[Trade], invalidations: &[Invalidation]) -> Result<(), Wanted> {
        let uids = trades.iter().map(|trade| trade.order_uid).chain(invalidations.iter().map(|event| event.order_uid));
        self.need(uids.clone().map(|uid| Key::KnownOwner(uid.owner())))?;
        let mut known = self.records.known_owners.clone();
        for (_, generator) in self.generators.edited() {
            *known.entry(generator.state.owner).or_default() |= generator.state.outline.needs_history;
        }
        let ours: BTreeSet<_> = uids.filter(|uid| known.contains_key(&uid.owner())).collect();
        self.need_parts(ours.iter().copied())?;
        self.need(ours.iter().copied().map(Key::OrderEvents))?;

        let mut unexplained = BTreeMap::<Address, _>::new();
        for trade in trades.iter().filter(|trade| ours.contains(&trade.order_uid)) {
            let (uid, number) = (trade.order_uid, trade.block_number);
            let is_part = self.parts.get(&uid).is_some();
            self.strays.extend((!is_part).then(|| Stray::traded(trade)));
            if self.add_trade(trade) {
                self.keep_if_not_final(Block {
                    number,
                    hash: trade.block_hash,
                    timestamp: trade.block_timestamp.unwrap_or_default(),
                });
                self.effects.new_events += u64::from(is_part);
                // The first pass over an owner's history, or the one after a gap, sees the orders of older trades.
                if !is_part && known.get(&uid.owner()) == Some(&true) && number > self.history_end().number {
                    unexplained.entry(uid.owner()).and_modify(|last| *last = number.max(*last)).or_insert(number);
                }
            }
        }
        for event in invalidations.iter().filter(|event| ours.contains(&event.order_uid)) {
            let stored = &mut self.order_events.edit_or(&event.order_uid, OrderEvents::default).invalidations;
            if stored.iter().all(|other| other.block_number != event.block_number) {
                stored.push(event.clone());
                self.effects.new_events += 1;
                self.keep_if_not_final(Block {
                    number: event.block_number,
                    hash: event.block_hash,
                    timestamp: Timestamp(0),
                });
            }
        }
        for uid in ours {
            if self.order_events.get(&uid) != self.records.order_events.get(&uid) {
                self.count_events_of(uid);
            }
        }
        self.read_again_after_trades(&unexplained)
    }

    /// False if it is known already.
    fn add_trade(&mut self, trade: &Trade) -> bool {
        // Another endpoint may give the same fill another index or transaction hash.
        let fill = |trade: &Trade| (trade.block_number, trade.sell_amount, trade.buy_amount);
        let stored = self.records.order_events.get(&trade.order_uid);
        if stored.is_some_and(|stored| stored.trades.iter().any(|other| fill(other) == fill(trade))) {
            return false;
        }
        let log = |trade: &Trade| (trade.block_number, trade.log_index, trade.tx_hash);
        let trades = &mut self.order_events.edit_or(&trade.order_uid, OrderEvents::default).trades;
        let is_new = trades.iter().all(|other| log(other) != log(trade));
        trades.extend(is_new.then(|| trade.clone()));
        is_new
    }

    /// With its block's hash stored, an event from a lost branch is found out by the second look.
    pub(super) fn keep_if_not_final(&mut self, block: Block) {
        if block.number > self.head().number.minus(self.policy.finality_blocks) {
            self.keep_block(block, true);
        }
    }

    /// Brings a part and its events in line with each other, after either has come, changed or gone.
    pub(super) fn count_events_of(&mut self, uid: OrderUid) {
        let (mut events, part) = (self.order_events.edit(&uid), self.parts.edit(&uid));
        events.iter_mut().for_each(|events| events.matched = part.is_some());
        if let Some(part) = part {
            part.traded = events.as_ref().and_then(|events| Traded::sum(&events.trades));
            if let Some(Generator { state, .. }) = self.generators.edit(&part.generator_id) {
                let trades = events.iter().flat_map(|events| &events.trades);
                let traded_at = trades.filter_map(|trade| trade.block_timestamp).max();
                state.last_traded_at = state.last_traded_at.max(traded_at);
                if state.outline.last_valid_to == uid.valid_to() {
                    state.last_part_filled_at = traded_at.filter(|_| part.filled_on_chain());
                }
            }
            part.invalidated = events.is_some_and(|events| !events.invalidations.is_empty());
            self.to_derive.insert(uid);
        }
    }

    pub(super) fn record_owner_scans(&mut self, scans: &[OwnerScan]) -> Result<(), Wanted> {
        self.need(scans.iter().flat_map(|scan| &scan.generators).cloned().map(Key::Generator))?;
        for (id, scanned) in scans.iter().flat_map(|scan| scan.generators.iter().map(|id| (id, scan.range))) {
            if let Some(state) = self.generators.edit(id).map(|generator| &mut generator.state)
                && let Some(owed) = state.unscanned.filter(|owed| scanned.contains(owed.first))
            {
                state.unscanned = BlockRange::new(scanned.last.plus(1), owed.last);
                if state.unscanned.is_none() {
                    state.revisit_between(Timestamp(0), Timestamp::NEVER);
                }
            }
        }
        Ok(())
    }
}
