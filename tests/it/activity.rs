//! Seeded activity on a chain: what users, the watch-tower and solvers might do, and reorgs.

use cow_indexer::devnet::{Chain, Generator, Order, PollAnswer, Program, ProofLayout, Start, Twap, account};
use fastrand::Rng;

struct Created {
    generator: Generator,
    program: Program,
    under_root: bool,
    block: u64,
    ended_in: Option<u64>,
}

pub struct Activity {
    pub random: Rng,
    chain: Chain,
    created: Vec<Created>,
    /// Orders that were traded or invalidated, and in which block.
    settled: Vec<(u64, String)>,
    /// A reorg can turn the chain's clock back, but nothing that the orderbook has seen.
    latest_time: u32,
}

impl Activity {
    pub fn new(chain: &Chain, seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), chain: chain.clone(), created: vec![], settled: vec![], latest_time: 0 }
    }

    pub fn step(&mut self) {
        let user = account(&format!("user {}", self.random.u8(..4)));
        match self.random.u8(..20) {
            0..=4 => self.create(),
            5..=11 => self.trade(),
            12 => self.end_one(),
            13 => self.set_root(),
            14 => drop(self.chain.build_shed(user)),
            15 => drop(self.chain.flash_loan(user)),
            16 => self.chain.mine(self.random.u64(1..6)),
            _ => self.chain.mine_at(self.chain.now() + self.random.u32(5..40)),
        }
        self.latest_time = self.latest_time.max(self.chain.now());
    }

    /// Replaces some blocks with a branch that is at least as long.
    pub fn reorg(&mut self) {
        let height = self.chain.head();
        let deepest = if self.random.u8(..6) == 0 { 25 } else { 5 };
        self.chain.rewind(self.random.u64(1..=deepest).min(height - 1));
        let kept = self.chain.head();
        self.created.retain(|created| created.block <= kept);
        self.created.iter_mut().for_each(|created| created.ended_in = created.ended_in.filter(|block| *block <= kept));
        self.settled.retain(|(block, _)| *block <= kept);
        self.step();
        self.chain.mine(height.saturating_sub(self.chain.head()));
    }

    pub fn finish(&mut self) {
        self.chain.mine_at(self.latest_time + self.random.u32(1..100));
    }

    fn program(&mut self) -> Program {
        let (now, random) = (self.chain.now(), &mut self.random);
        match random.u8(..8) {
            0 => Program::StopLoss(now + random.u32(20..400)),
            1 => Program::PerpetualSwap,
            2 => Program::CirclesBacking(now + random.u32(20..400)),
            _ => {
                let start = if random.bool() { Start::AtCreation } else { Start::At(now + random.u32(1..30)) };
                let span = if random.bool() { 0 } else { 15 };
                Twap { start, span, ..Twap::new(random.u32(2..6), random.u32(20..50)) }.into()
            }
        }
    }

    fn note(&mut self, generator: Generator, program: Program, under_root: bool) {
        self.created.push(Created { generator, program, under_root, block: self.chain.head(), ended_in: None });
    }

    fn create(&mut self) {
        let (user, program) = (account(&format!("user {}", self.random.u8(..4))), self.program());
        let owner = if self.random.u8(..4) == 0 { self.chain.build_shed(user) } else { user };
        self.note(self.chain.create(owner, program.clone()), program, false);
    }

    fn set_root(&mut self) {
        let programs = [self.program(), self.program()];
        let layout = if self.random.bool() { ProofLayout::Tuples } else { ProofLayout::ByteStrings };
        let generators = self.chain.set_root(account("user 0"), programs.clone(), layout);
        for replaced in self.created.iter_mut().filter(|created| created.under_root) {
            replaced.ended_in.get_or_insert(self.chain.head());
        }
        generators.into_iter().zip(programs).for_each(|(generator, program)| self.note(generator, program, true));
    }

    fn end_one(&mut self) {
        let single = self.created.iter_mut().filter(|created| created.ended_in.is_none() && !created.under_root);
        let Some(created) = self.random.choice(Vec::from_iter(single)) else { return };
        self.chain.remove(&created.generator);
        created.ended_in = Some(self.chain.head());
        if self.random.u8(..3) == 0 {
            let (again, program) = (self.chain.create_again(&created.generator), created.program.clone());
            self.note(again, program, false);
        }
    }

    fn trade(&mut self) {
        // It must still be open in the blocks that the trade takes.
        let (now, soon) = (self.chain.now(), self.chain.now() + 2);
        let open_order = |created: &Created| match created.program {
            Program::Twap(_) => created.generator.part_at(now),
            Program::PerpetualSwap => Some(created.generator.order(now + 30)),
            _ => Some(created.generator.part(0)),
        };
        let is_free =
            |order: &Order| order.valid_to() >= soon && self.settled.iter().all(|(_, uid)| *uid != order.uid());
        let authorised = self.created.iter().filter(|created| created.ended_in.is_none());
        let open = authorised.filter_map(|created| Some((created, open_order(created).filter(is_free)?)));
        let Some((created, order)) = self.random.choice(Vec::from_iter(open)) else { return };

        self.chain.post(&order);
        if matches!(created.program, Program::PerpetualSwap) {
            self.chain.answer_polls(&created.generator, PollAnswer::Tradeable(order.clone().into()));
        }
        match self.random.u8(..8) {
            0 | 1 => return,
            2 => self.chain.invalidate(&order),
            3 | 4 if matches!(created.program, Program::StopLoss(_)) => self.chain.fill_partly(&order, 40),
            _ => self.chain.fill(&order),
        }
        self.settled.push((self.chain.head(), order.uid()));
    }
}

/// A stretch of history with no reorg in it.
pub fn history(chain: &Chain, seed: u64, steps: usize) -> Activity {
    let mut activity = Activity::new(chain, seed);
    (0..steps).for_each(|_| activity.step());
    activity
}
