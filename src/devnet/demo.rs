//! The world behind `cow-indexer demo`: an hour of history, then steady trading.

use std::time::Duration;

use alloy::{primitives::Address, sol_types::SolError};

use super::{
    Chain, Devnet, FundingSchedule, Generator, Network, PollAnswer, Program, SafeSetup, Ticker, Twap, account,
};
use crate::domain::chain::contracts::PollTryNextBlock;

const HISTORY_SECONDS: u32 = 3_600;
const BLOCK_SECONDS: u32 = 2;
const NETWORKS: [Network; 2] = [Network::Mainnet, Network::Gnosis];
/// The stuck TWAP has no funds for this long, then funds for as long, and so on.
const DRY_SECONDS: u32 = 40;
const TOKEN: u128 = 10_u128.pow(18);

/// It keeps trading until it is dropped.
pub(crate) struct Demo {
    _trading: Ticker,
    devnet: Devnet,
}

impl Demo {
    pub fn start() -> anyhow::Result<Self> {
        let devnet = Devnet::start(HISTORY_SECONDS.into())?;
        let mut markets = NETWORKS.map(|network| Market::with_history(devnet.chain(network)));
        let trading = Ticker::start(Duration::from_secs(BLOCK_SECONDS.into()), move || {
            markets.iter_mut().for_each(|market| market.step(crate::clock::now().0 as u32));
        });
        Ok(Self { _trading: trading, devnet })
    }

    pub fn config_toml(&self) -> String {
        self.devnet.config_toml(&NETWORKS)
    }

    /// A user whose TWAPs have parts of every status.
    pub fn owner(&self) -> Address {
        account("alice")
    }
}

/// A TWAP that the watch-tower and the solvers look after.
struct Running {
    twap: Generator,
    ends_at: u32,
    /// The `validTo` of the last part that was dealt with.
    done_until: u32,
    /// It pays for each part as that is filled.
    schedule: Option<FundingSchedule>,
}

struct Market {
    chain: Chain,
    running: Vec<Running>,
    next_creation_at: u32,
    /// The owner whose funds come and go, and whether it is without them.
    forgetful: Option<(Address, bool)>,
    random: fastrand::Rng,
}

impl Market {
    fn with_history(chain: Chain) -> Self {
        let (alice, start) = (account("alice"), chain.now());
        let random = fastrand::Rng::with_seed(chain.network.id().0.into());
        let mut market = Self {
            chain: chain.clone(),
            running: Vec::new(),
            next_creation_at: start + 3_000,
            forgetful: None,
            random,
        };
        market.create(alice, 6, 300);
        market.create(alice, 16, 500);
        market.create(chain.build_shed(alice), 8, 900);
        let abandoned = market.create(alice, 10, 600);
        let stop_loss = chain.create(account("bob"), Program::StopLoss(start + 30 * 86_400));
        let waiting = PollTryNextBlock { reason: "strike not reached".into() };
        chain.answer_polls(&stop_loss, PollAnswer::Revert(waiting.abi_encode().into()));
        let swap = chain.create(account("carol"), Program::PerpetualSwap);
        chain.answer_polls(&swap, PollAnswer::Tradeable(swap.order(start + 900).into()));
        chain.fill(&swap.order(start + 900));
        chain.flash_loan(account("dave"));

        for elapsed in (60..HISTORY_SECONDS).step_by(30) {
            if elapsed == 2_100 {
                chain.remove(&abandoned);
                market.running.retain(|running| running.twap.hash != abandoned.hash);
            }
            market.step(start + elapsed);
        }
        market.begin_troubles();
        market
    }

    /// Obstacles are seen only as they happen, so these begin where history ends.
    fn begin_troubles(&mut self) {
        let chain = self.chain.clone();
        self.forgetful = Some((self.create(account("erin"), 360, 20).owner, false));

        chain.set_up_safe(account("frank"), SafeSetup::Bare);
        chain.create(account("frank"), Twap { part_amount: 100 * TOKEN, ..Twap::new(24, 3_600) });

        let shed = chain.build_shed(account("grace"));
        chain.set_balance(shed, 0);
        let funded = self.create(shed, 240, 30);
        let schedule = chain.register_schedule(&funded, account("grace"));
        self.running.last_mut().into_iter().for_each(|running| running.schedule = Some(schedule));
    }

    fn create(&mut self, owner: Address, parts: u32, interval: u32) -> Generator {
        let part_amount = self.random.u128(1..=40) * 25 * TOKEN;
        let twap = self.chain.create(owner, Twap { part_amount, ..Twap::new(parts, interval) });
        self.running.push(Running {
            twap: twap.clone(),
            ends_at: twap.part(parts - 1).valid_to(),
            done_until: 0,
            schedule: None,
        });
        twap
    }

    /// Mines a block at `time`, and one after it with what was traded.
    fn step(&mut self, time: u32) {
        let chain = self.chain.clone();
        chain.mine_at(time - 1);
        chain.in_one_block(|| {
            self.running.retain(|running| running.ends_at >= time);
            if let Some((owner, is_dry)) = &mut self.forgetful
                && *is_dry != (time / DRY_SECONDS).is_multiple_of(2)
            {
                *is_dry = !*is_dry;
                chain.set_balance(*owner, if *is_dry { 0 } else { 100_000 * TOKEN });
            }
            for running in self.running.iter_mut().filter(|running| self.forgetful != Some((running.twap.owner, true)))
            {
                let Some(part) = running.twap.part_at(time).filter(|part| part.valid_to() > running.done_until) else {
                    continue;
                };
                // Its UID decides each part's fate: some are never posted, and some find no solver.
                let fate = part.uid.0[0] % 8;
                if fate > 0 {
                    chain.post(&part);
                }
                if time >= part.opens_at.midpoint(part.valid_to()) {
                    running.done_until = part.valid_to();
                    if fate > 1 {
                        running.schedule.iter().for_each(|schedule| chain.pull(schedule, &part));
                        chain.fill(&part);
                    }
                }
            }
            if time >= self.next_creation_at {
                self.next_creation_at = time + 45;
                let owner = account(["bob", "carol", "dave"][self.random.usize(..3)]);
                let parts = self.random.u32(3..=8);
                self.create(owner, parts, 20);
            }
        });
    }
}
