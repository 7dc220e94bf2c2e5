//! What owners do: they create, remove, restart and invalidate orders, and break and mend their accounts.

use std::collections::BTreeSet;

use alloy::primitives::{Address, B256};

use super::{CHAIN, MOST_PRECOMPUTED_PARTS, Mined, Program, Shape, TOKENS, World, amount};
use crate::domain::{
    chain::{
        blocks::Block,
        events::{AddressType, FlashLoan, FlashLoanType, Invalidation, Mapping},
    },
    generator::facts::{Creation, RootSet},
    ids::{EventId, OrderUid, Timestamp},
    obstacle_kind::ObstacleKind,
};

const OWNERS: u8 = 5;

impl World {
    pub(super) fn let_an_owner_act(&mut self) {
        let announced = self.announced();
        let recent = self.random.choice(&announced[announced.len().saturating_sub(6)..]).copied();
        match (self.random.u8(..48), recent) {
            (0..=6, _) | (_, None) => {
                let owner = self.some_owner();
                let program = self.new_program(owner, None);
                self.create(program);
            }
            (7, _) => self.publish_root(),
            (8, _) => self.build_shed(),
            (9, _) => self.take_flash_loan(),
            (10..=11, Some(program)) => self.create_twin(program),
            (12..=15, Some(program)) => self.remove(program),
            (16, Some(program)) => self.create(program),
            (17..=20, Some(program)) => self.authorise(program),
            (21..=22, Some(program)) => self.invalidate_an_order(program),
            (23..=25, Some(program)) => self.break_account(program),
            (26..=31, _) => self.mend_an_account(),
            (32..=39, Some(program)) => self.flip_condition(program),
            (40..=43, Some(program)) => self.give_up(program),
            _ => {}
        }
    }

    fn some_owner(&mut self) -> Address {
        Address::repeat_byte(self.random.u8(1..=OWNERS))
    }

    fn new_program(&mut self, owner: Address, root: Option<B256>) -> usize {
        // Some outlast the run, so that there are active generators to judge.
        let period = if self.one_in(4) { 8 } else { 1 };
        let (interval, parts) = (self.random.u64(20..60) * period, self.random.u64(2..6));
        let window = if self.random.bool() { interval } else { 15 * period };
        let start = self.now + self.random.u64(..30) * period * period;
        let lifetime = self.random.u64(20..200) * period;
        let shape = match self.random.u8(..32) {
            0..=3 => Shape::StopLoss { valid_to: self.now + lifetime },
            4..=7 => Shape::Perpetual,
            8..=10 => Shape::GoodAfterTime { start, end: start + lifetime },
            11 => Shape::Twap { start, parts: 1, interval, window },
            12 => Shape::Twap { start, parts: MOST_PRECOMPUTED_PARTS + 1, interval, window },
            13..=19 => Shape::Twap { start, parts, interval, window },
            _ => Shape::Twap { start: 0, parts, interval, window },
        };
        let (app_data, liquidity) = (self.unique(), [0, 10, 30, 90][self.random.usize(..4)]);
        self.programs.push(Program::new(owner, shape, root, app_data, liquidity));
        self.programs.len() - 1
    }

    fn publish_root(&mut self) {
        let (owner, root) = (Address::repeat_byte(1), Some(self.unique()));
        let [leaf, _] = [self.new_program(owner, root), self.new_program(owner, root)];
        self.create(leaf);
    }

    /// A twin that reads the cabinet often starts in step with the original, so that they share some or all orders.
    fn create_twin(&mut self, original: usize) {
        let salt = self.unique();
        let program = &self.programs[original];
        if program.root.is_some() || !program.is_precomputed() {
            return;
        }
        let (twin, start) = (program.twin(salt), program.start_in(&self.head().storage));
        let (hash, shape) = (twin.hash, twin.shape);
        self.programs.push(twin);
        self.create(self.programs.len() - 1);
        if let (Shape::Twap { start: 0, interval, .. }, Some(start)) = (shape, start)
            && self.random.bool()
        {
            let in_step = start + interval * self.random.u64(..3);
            self.head_mut().storage.singles.insert(hash, in_step);
        }
    }

    fn remove(&mut self, program: usize) {
        let hash = self.programs[program].hash;
        self.head_mut().storage.singles.remove(&hash);
    }

    /// Authorises a program without a creation event. That brings a removed one back, and restarts one that reads the
    /// cabinet. For a Merkle leaf it sets the root.
    fn authorise(&mut self, program: usize) {
        let word = self.now + if self.one_in(5) { self.random.u64(1..90) } else { 0 };
        let Program { owner, hash, root, .. } = self.programs[program];
        let (event_id, mined) = (self.event_id(), self.head_mut());
        if let Some(root) = root {
            let Block { number: block_number, timestamp: block_timestamp, .. } = mined.block;
            mined.storage.roots.insert(owner, (root, word));
            mined.events.roots.push(RootSet { event_id, owner, root, block_number, block_timestamp });
        } else {
            mined.storage.singles.insert(hash, word);
        }
    }

    /// Authorises a program with an event. The event of a Merkle root creates all of its leaves.
    fn create(&mut self, program: usize) {
        self.authorise(program);
        let (event_id, tx_hash, block) = (self.event_id(), self.unique(), self.head().block);
        let created = match self.programs[program].root {
            None => vec![(event_id, program)],
            root => {
                let leaves = (0..self.programs.len()).filter(|leaf| self.programs[*leaf].root == root);
                leaves.enumerate().map(|(index, leaf)| (event_id.member(index), leaf)).collect()
            }
        };
        for (event_id, place) in created {
            let program = self.programs[place].clone();
            self.head_mut().created.push((event_id.clone(), place));
            self.head_mut().events.creations.push(Creation {
                event_id,
                owner: program.owner,
                order_type: program.order_type(),
                handler: program.params.handler,
                salt: program.params.salt,
                static_input: program.params.staticInput,
                hash: program.hash,
                constants: Vec::new(),
                merkle_root: program.root,
                proof: Vec::new(),
                event_limit: None,
                tx_hash,
                block_number: block.number,
                block_timestamp: block.timestamp,
            });
        }
    }

    fn event_id(&self) -> EventId {
        let block = self.head().block;
        EventId::new(CHAIN, block.number, block.timestamp, 0, 0)
    }

    /// Invalidates the order that is open, or one that has yet to open.
    fn invalidate_an_order(&mut self, program: usize) {
        let (from, program) = (self.now + self.random.u64(..2) * 40, &self.programs[program]);
        let Mined { block, ref storage, .. } = *self.head();
        let order = program.start_in(storage).and_then(|start| program.order_from(start, from));
        let Some(order_uid) = order.map(|order| order.uid()).filter(|uid| self.settled(*uid).spent_at().is_none())
        else {
            return;
        };
        self.settled.entry(order_uid).or_default().invalidated_in = Some(block);
        let invalidation = Invalidation {
            order_uid,
            block_number: block.number,
            block_hash: block.hash,
            block_timestamp: Some(block.timestamp),
        };
        self.head_mut().events.invalidations.push(invalidation);
    }

    fn break_account(&mut self, program: usize) {
        let kinds = [ObstacleKind::Balance, ObstacleKind::Allowance, ObstacleKind::DomainVerifier];
        let defect = (self.programs[program].owner, kinds[self.random.usize(..kinds.len())]);
        self.head_mut().storage.defects.insert(defect);
    }

    fn mend_an_account(&mut self) {
        let defects = Vec::from_iter(self.head().storage.defects.clone());
        if let Some(defect) = self.random.choice(defects) {
            self.head_mut().storage.defects.remove(&defect);
        }
    }

    fn flip_condition(&mut self, program: usize) {
        let Program { shape, app_data, .. } = self.programs[program];
        if matches!(shape, Shape::StopLoss { .. } | Shape::Perpetual) {
            toggle(&mut self.head_mut().storage.unmet_conditions, app_data);
        }
    }

    fn give_up(&mut self, program: usize) {
        let program = &self.programs[program];
        if program.shape == Shape::Perpetual && program.start_in(&self.head().storage).is_some() {
            let hash = program.hash;
            self.head_mut().storage.given_up.insert(hash);
        }
    }

    fn build_shed(&mut self) {
        let shed = self.some_owner();
        self.map_to_a_user(shed, AddressType::CowshedProxy);
    }

    fn map_to_a_user(&mut self, address: Address, address_type: AddressType) -> Mapping {
        let (owner, tx_hash) = (Address::from_word(self.unique()), self.unique());
        let Block { number: block_number, timestamp: block_timestamp, .. } = self.head().block;
        let mapping = Mapping { address, owner, address_type, tx_hash, block_number, block_timestamp };
        self.head_mut().events.mappings.push(mapping.clone());
        mapping
    }

    /// An owner takes a flash loan. The orderbook does not know one such order in four.
    fn take_flash_loan(&mut self) {
        let (adapter, valid_to) = (Address::from_word(self.unique()), self.now + 60);
        let mapping = self.map_to_a_user(adapter, AddressType::FlashLoanHelper);
        let loan = FlashLoan {
            order_uid: OrderUid::new(self.unique(), adapter, valid_to as u32),
            adapter,
            owner: Some(mapping.owner),
            r#type: Some(FlashLoanType::CollateralSwap),
            sell_token: TOKENS[0],
            buy_token: TOKENS[1],
            executed_sell_amount: amount(self.random.u64(1..999)),
            executed_buy_amount: amount(self.random.u64(1..999)),
            fee_amount: amount(0),
            valid_to: Timestamp(valid_to),
            tx_hash: mapping.tx_hash,
            block_number: mapping.block_number,
            block_timestamp: mapping.block_timestamp,
        };
        if !self.one_in(4) {
            self.orderbook.flash_loans.insert(loan.order_uid);
        }
        self.head_mut().events.flash_loans.push(loan);
    }
}

fn toggle(set: &mut BTreeSet<B256>, member: B256) {
    if !set.remove(&member) {
        set.insert(member);
    }
}
