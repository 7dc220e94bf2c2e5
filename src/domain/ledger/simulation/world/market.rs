//! The watch-tower that posts orders, the solvers that fill them, and what stands in their way.

use std::collections::BTreeSet;

use super::{BUY_AMOUNT, Order, SELL_AMOUNT, Shape, World, amount, orderbook::Posted};
use crate::domain::{chain::events::Trade, obstacle_kind::ObstacleKind};

/// An open order that nobody has posted after this many seconds has the obstacle `not_posted`.
const POSTING_GRACE: u64 = 7;
/// What one trade of a partly filled order sells.
const PARTIAL_FILL: u64 = 400;

impl World {
    /// The watch-tower goes down now and then, and the orderbook's own indexer stalls.
    pub(super) fn let_services_fail(&mut self) {
        self.is_watch_tower_down ^= self.one_in(if self.is_watch_tower_down { 6 } else { 20 });
        let is_stalled = self.orderbook.stalled_at.is_some();
        if self.one_in(if is_stalled { 20 } else { 40 }) {
            self.orderbook.stalled_at = (!is_stalled).then(|| self.head().block.number.minus(1));
        }
    }

    pub(super) fn post_orders(&mut self) {
        for (program, order) in self.tradeable_orders() {
            if !self.is_watch_tower_down && !self.one_in(3) {
                let posted = Posted { order, program, at: self.now };
                self.orderbook.orders.entry(order.uid()).or_insert(posted);
            }
        }
    }

    pub(super) fn fill_orders(&mut self) {
        for (program, order) in self.tradeable_orders() {
            // A solver can work out a precomputed order for itself, and fill it without the orderbook.
            let is_found =
                self.orderbook.lists(order.uid()) || self.programs[program].is_precomputed() && self.one_in(4);
            let is_left =
                self.settled(order.uid()).trades.iter().all(|trade| trade.block_hash != self.head().block.hash);
            if is_found && is_left && self.random.u8(..100) < self.programs[program].liquidity {
                self.fill(program, order);
            }
        }
    }

    fn fill(&mut self, program: usize, order: Order) {
        let is_partial = matches!(self.programs[program].shape, Shape::StopLoss { .. }) && !self.one_in(3);
        let unsold = SELL_AMOUNT - self.settled(order.uid()).sold();
        let block = self.head().block;
        let trade = Trade {
            order_uid: order.uid(),
            tx_hash: self.unique(),
            block_number: block.number,
            block_hash: block.hash,
            block_timestamp: Some(block.timestamp),
            log_index: self.head().events.trades.len() as u64,
            sell_amount: amount(if is_partial { unsold.min(PARTIAL_FILL) } else { unsold }),
            buy_amount: amount(self.random.u64(BUY_AMOUNT..99)),
            fee_amount: amount(0),
        };
        self.settled.entry(order.uid()).or_default().trades.push(trade.clone());
        self.head_mut().events.trades.push(trade);
        self.head_mut().traded.insert(program);
    }

    pub(super) fn note_obstacles(&mut self) {
        let mut obstacles = BTreeSet::new();
        for program in BTreeSet::from_iter(self.announced()) {
            if self.has_an_order_left(program) {
                obstacles.extend(self.defects_of(program).into_iter().map(|kind| (program, kind)));
            }
        }
        for (program, order) in self.tradeable_orders() {
            let is_known = self.orderbook.lists(order.uid()) || self.settled(order.uid()).sold() > 0;
            if !is_known && self.now >= order.opens + POSTING_GRACE {
                obstacles.insert((program, ObstacleKind::NotPosted));
            }
        }
        self.head_mut().obstacles = obstacles;
    }

    /// The open orders that a settlement would accept now, each with its program.
    fn tradeable_orders(&self) -> Vec<(usize, Order)> {
        let tradeable = |program: usize| {
            let order = self.programs[program].open_order(&self.head().storage, self.now)?;
            let is_unspent = self.settled(order.uid()).spent_at().is_none();
            (is_unspent && self.defects_of(program).is_empty()).then_some((program, order))
        };
        BTreeSet::from_iter(self.announced()).into_iter().filter_map(tradeable).collect()
    }

    fn has_an_order_left(&self, program: usize) -> bool {
        let (program, storage) = (&self.programs[program], &self.head().storage);
        let Some(start) = program.start_in(storage).filter(|_| !storage.given_up.contains(&program.hash)) else {
            return false;
        };
        let mut orders = std::iter::successors(program.order_from(start, self.now), |last| {
            program.order_from(start, last.closes + 1)
        });
        orders.any(|order| self.settled(order.uid()).spent_at().is_none())
    }

    /// What the contracts would tell of a program's obstacles.
    fn defects_of(&self, program: usize) -> Vec<ObstacleKind> {
        let (program, storage) = (&self.programs[program], &self.head().storage);
        let of_owner = storage.defects.iter().filter(|(owner, _)| *owner == program.owner).map(|(_, kind)| *kind);
        let condition = storage.unmet_conditions.contains(&program.app_data).then_some(ObstacleKind::Condition);
        of_owner.chain(condition).collect()
    }
}
