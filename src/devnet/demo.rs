//! The script behind `cow-indexer demo`. It mines an hour of history, and then keeps trading in real time.

use std::time::Duration;

use alloy::{
    primitives::{Address, B256, U256},
    sol_types::{SolError, SolValue},
};

use super::{
    Chain, Devnet, FundingSchedule, Generator, Network, Order, PollAnswer, Program, Quote, SafeSetup, Ticker, Twap,
    account,
    program::{BUY_TOKEN, SELL_TOKEN, STOP_LOSS_HANDLER},
};
use crate::domain::{
    chain::contracts::{OrderData, PollTryNextBlock},
    order::Domain,
};

const HISTORY_SECONDS: u32 = 3_600;
const BLOCK_SECONDS: u32 = 2;
const NETWORKS: [Network; 2] = [Network::Mainnet, Network::Gnosis];
/// One owner's wallet alternates between empty and funded, for this long each time. That makes a `balance` obstacle
/// open and close.
const EMPTY_WALLET_SECONDS: u32 = 40;
/// The simulated watch-tower ignores this owner's TWAP, so only the backup poster posts its parts.
const DROPPED_OWNER: &str = "judy";
/// One whole token, in its smallest unit.
const TOKEN: u128 = 10_u128.pow(18);
/// A TWAP's limit price, as a fraction of the market price at its creation. CoW Swap's default is 10% below the market.
const USUAL_LIMIT: f64 = 0.9;
/// The fixed part of a fill's fee, in the sell token.
const GAS_FEE: u128 = TOKEN / 50;
/// A fill also pays its amount divided by this number, which is 0.02%.
const FEE_DIVISOR: u128 = 5_000;

/// The market price at `time`, in buy tokens for one sell token. It swings a few percent around 2.5.
fn price_at(time: u32) -> f64 {
    let wave = |seconds: f64| (f64::from(time) / seconds).sin();
    2.5 * (1.0 + 0.025 * wave(900.0) + 0.01 * wave(170.0) + 0.004 * wave(23.0))
}

/// Returns what `amount` buys at `price`. The price is cut to six decimal places.
fn worth(amount: u128, price: f64) -> u128 {
    amount * (price * 1e6) as u128 / 1_000_000
}

/// The market price in the order's own direction. It is inverted for an order that sells the usual buy token.
fn price_for(order: &Order, time: u32) -> f64 {
    if order.data.sellToken == SELL_TOKEN { price_at(time) } else { 1.0 / price_at(time) }
}

fn post_at_market(chain: &Chain, order: &Order, time: u32) {
    let sell_amount = order.data.sellAmount.to();
    let buy_amount = worth(sell_amount, price_for(order, time));
    chain.post_quoted(order, Quote { sell_amount, buy_amount, fee_amount: GAS_FEE });
}

/// Fills the order at the market price, less the fee. Does nothing if that would not meet the order's limit.
fn fill_at_market(chain: &Chain, order: &Order, time: u32) {
    let sold: u128 = order.data.sellAmount.to();
    let fee = GAS_FEE + sold / FEE_DIVISOR;
    let bought = worth(sold - fee, price_for(order, time));
    if U256::from(bought) >= order.data.buyAmount {
        chain.amend(order, |entry| entry.fee = fee as u64);
        chain.fill_for(order, sold, bought);
    }
}

/// The running demo. Dropping it stops the trading and the devnet.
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
        // The backup poster skips generators that were created before it was turned on, unless their owner is named.
        // The dropped TWAP is one of those.
        let posting = format!("post_orders = \"backup\"\npost_orders_for = \"{}\"\n", account(DROPPED_OWNER));
        posting + &self.devnet.config_toml(&NETWORKS)
    }

    /// A user whose TWAPs have parts of every status.
    pub fn owner(&self) -> Address {
        account("alice")
    }
}

/// A TWAP whose parts the simulated watch-tower posts and the simulated solvers fill.
struct Running {
    twap: Generator,
    ends_at: u32,
    /// The `validTo` of the last part that we have filled or decided to let expire.
    done_until: u32,
    /// The funding schedule, if any, that pays for each part just before it is filled.
    schedule: Option<FundingSchedule>,
}

/// Plays the users, the watch-tower and the solvers of one chain.
struct Market {
    chain: Chain,
    running: Vec<Running>,
    next_creation_at: u32,
    /// The owner whose wallet keeps running empty, and whether it is empty now.
    unreliable_owner: Option<(Address, bool)>,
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
            unreliable_owner: None,
            random,
        };
        market.create(alice, 6, 300);
        market.create(alice, 16, 500);
        market.create(chain.build_shed(alice), 8, 900);
        let abandoned = market.create(alice, 10, 600);
        // The first TWAP's limit is above the market, which gives the obstacle `price`. The second one's parts are too
        // small for their fee, which gives `too_small`.
        market.create_with_terms(account("heidi"), Twap { part_amount: 500 * TOKEN, ..Twap::new(48, 300) }, 1.085);
        market.create_with_terms(account("ivan"), Twap { part_amount: 4 * GAS_FEE, ..Twap::new(24, 900) }, USUAL_LIMIT);
        market.create_other_types();

        for elapsed in (60..HISTORY_SECONDS).step_by(30) {
            if elapsed == 2_100 {
                chain.remove(&abandoned);
                market.running.retain(|running| running.twap.hash != abandoned.hash);
            }
            market.step(start + elapsed);
        }
        market.create_special_cases();
        market
    }

    /// Creates a stop-loss that waits for its strike, a perpetual swap that has traded both ways, and a flash loan.
    fn create_other_types(&self) {
        let (chain, start) = (&self.chain, self.chain.now());
        let (amount, strike) = (20_000 * TOKEN, 2 * TOKEN);
        let order = (SELL_TOKEN, BUY_TOKEN, amount, worth(amount, 1.9), B256::ZERO, Address::ZERO, true, false);
        let input = (order, start + 30 * 86_400, account("sell oracle"), account("buy oracle"), strike, 3_600_u32);
        let stop_loss = chain.create(account("bob"), Program::Raw(STOP_LOSS_HANDLER, input.abi_encode().into()));
        let waiting = PollTryNextBlock { reason: "strike not reached".into() };
        chain.answer_polls(&stop_loss, PollAnswer::Revert(waiting.abi_encode().into()));

        let swap = chain.create(account("carol"), Program::PerpetualSwap);
        let legs = [(SELL_TOKEN, BUY_TOKEN, 1_000, 2_300), (BUY_TOKEN, SELL_TOKEN, 2_400, 880)];
        for (sell_token, buy_token, sold, least) in legs {
            let Order { owner, opens_at, data, signer, .. } = swap.order(start + 900);
            let [sold, least] = [sold, least].map(|tokens| U256::from(tokens * TOKEN));
            let data =
                OrderData { sellToken: sell_token, buyToken: buy_token, sellAmount: sold, buyAmount: least, ..data };
            let order = Order::new(Domain::of(chain.network.id()), owner, data, opens_at, signer);
            chain.answer_polls(&swap, PollAnswer::Tradeable(order.clone().into()));
            post_at_market(chain, &order, start);
            fill_at_market(chain, &order, start);
        }

        // `flash_loan_with` fills an order 20% above its limit, so this limit makes it trade at the market price.
        let limit = worth(amount, price_at(start) / 1.2);
        chain.flash_loan_with(account("dave"), |order| {
            (order.sellAmount, order.buyAmount) = (U256::from(amount), U256::from(limit))
        });
    }

    /// Creates the orders that show obstacles, the backup poster and a funding schedule. They start at the end of the
    /// history, because the indexer sees obstacles only while it is running.
    fn create_special_cases(&mut self) {
        let chain = self.chain.clone();
        self.unreliable_owner = Some((self.create(account("erin"), 360, 20).owner, false));

        chain.set_up_safe(account("frank"), SafeSetup::Bare);
        chain.create(
            account("frank"),
            Twap { part_amount: 100 * TOKEN, part_limit: Some(225 * TOKEN), ..Twap::new(24, 3_600) },
        );

        self.create(account(DROPPED_OWNER), 120, 120);

        let shed = chain.build_shed(account("grace"));
        chain.set_balance(shed, 0);
        let funded = self.create(shed, 240, 30);
        let schedule = chain.register_schedule(&funded, account("grace"));
        self.running.last_mut().into_iter().for_each(|running| running.schedule = Some(schedule));
    }

    fn create(&mut self, owner: Address, parts: u32, interval: u32) -> Generator {
        let part_amount = self.random.u128(1..=40) * 25 * TOKEN;
        self.create_with_terms(owner, Twap { part_amount, ..Twap::new(parts, interval) }, USUAL_LIMIT)
    }

    /// Creates a TWAP whose limit price is `limit` times the current market price. With a `limit` above 1, it waits for
    /// a better price.
    fn create_with_terms(&mut self, owner: Address, terms: Twap, limit: f64) -> Generator {
        let (parts, part_limit) = (terms.parts, Some(worth(terms.part_amount, limit * price_at(self.chain.now()))));
        let twap = self.chain.create(owner, Twap { part_limit, ..terms });
        self.running.push(Running {
            twap: twap.clone(),
            ends_at: twap.part(parts - 1).valid_to(),
            done_until: 0,
            schedule: None,
        });
        twap
    }

    /// Advances the market to `time`. This mines an empty block to move the clock, and then a block with the trades and
    /// new orders.
    fn step(&mut self, time: u32) {
        let chain = self.chain.clone();
        chain.mine_at(time - 1);
        chain.in_one_block(|| {
            self.running.retain(|running| running.ends_at >= time);
            if let Some((owner, is_empty)) = &mut self.unreliable_owner
                && *is_empty != (time / EMPTY_WALLET_SECONDS).is_multiple_of(2)
            {
                *is_empty = !*is_empty;
                chain.set_balance(*owner, if *is_empty { 0 } else { 100_000 * TOKEN });
            }
            for running in
                self.running.iter_mut().filter(|running| self.unreliable_owner != Some((running.twap.owner, true)))
            {
                let Some(part) = running.twap.part_at(time).filter(|part| part.valid_to() > running.done_until) else {
                    continue;
                };
                if part.owner == account(DROPPED_OWNER) {
                    if chain.is_listed(&part) {
                        running.done_until = part.valid_to();
                        fill_at_market(&chain, &part, time);
                    }
                    continue;
                }
                // The UID serves as a random number from 0 to 7. With 0 the part is never posted, and with 1 it is
                // posted but not filled. Any other part is filled halfway through its window, if the price allows.
                let fate = part.uid.0[0] % 8;
                if fate > 0 {
                    post_at_market(&chain, &part, time);
                }
                if time >= part.opens_at.midpoint(part.valid_to()) {
                    running.done_until = part.valid_to();
                    if fate > 1 {
                        running.schedule.iter().for_each(|schedule| chain.pull(schedule, &part));
                        fill_at_market(&chain, &part, time);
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
