//! Under kills, changes of leader, reorgs and faults, the poster misses no order whose window left time for it, and
//! posts nothing that the rules exclude.
//!
//! The judge knows only what the script did and what reached the devnet's orderbook. It uses none of the poster's rules.
//! Between spells of trouble come calm ones, in which the chain's clock runs on until every order that is owed is
//! listed. `SIMULATION_SEEDS` chooses the seeds.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread,
    time::Duration,
};

use alloy::primitives::Address;
use cow_indexer::devnet::{Chain, Generator, Order, PollAnswer, Program, ProofLayout, Provider, Twap, account};

use super::{hex, launch, stage_ahead_of_the_wall};
use crate::{
    harness::{Stage, eventually},
    simulation::for_each_seed,
};

const ROUNDS: usize = 36;
const DELAY: u32 = 40;
const WINDOW: u32 = 300;
/// An order is owed while it has this long left: the orderbook's minute, and the longest wait before a retry.
const ROOM: u32 = 130;
/// With one round on top, this is less than the time for which a part is owed. So each part meets a calm spell.
const LONGEST_TROUBLE: u32 = 60;

/// A change on the chain, which a reorg can take back.
#[derive(Clone, Copy)]
struct Change {
    block: u64,
    time: u32,
}

struct Scripted {
    generator: Generator,
    orders: Vec<Order>,
    /// Why it must never be posted.
    exclusion: Option<&'static str>,
    is_stop_loss: bool,
    created: Change,
    triggered: Option<Change>,
    /// The earliest time at which it was triggered, on any branch.
    first_triggered_at: Option<u32>,
    removed: Option<Change>,
    is_lost: bool,
    /// It has been gone or untriggered for a time that a reorg then took back.
    was_interrupted: bool,
    /// The calm spells in a row in which it was not on the chain.
    calms_gone: u32,
}

impl Scripted {
    fn is_gone(&self) -> bool {
        self.is_lost || self.removed.is_some()
    }

    /// The first and the last second in which the order must be listed, if the poster is given peace.
    fn owed_during(&self, order: &Order) -> Option<(u32, u32)> {
        let valid_since = if self.is_stop_loss { self.triggered?.time } else { order.opens_at };
        let is_postable = self.exclusion.is_none() && !self.is_gone();
        is_postable.then_some((valid_since + DELAY, order.valid_to() - ROOM))
    }
}

struct Script {
    chain: Chain,
    random: fastrand::Rng,
    generators: Vec<Scripted>,
    /// The times of the last two calm spells.
    calms: [u32; 2],
    /// How often each order has reached the orderbook.
    received: BTreeMap<String, u64>,
    accepted: BTreeSet<String>,
}

const SERVED: Option<&str> = Some("the watch-tower posts it in time");

impl Script {
    fn last_change(&self) -> Change {
        Change { block: self.chain.head(), time: self.chain.now() }
    }

    fn add(&mut self, generator: Generator, orders: Vec<Order>, exclusion: Option<&'static str>) -> &mut Scripted {
        self.generators.push(Scripted {
            generator,
            orders,
            exclusion,
            is_stop_loss: false,
            created: self.last_change(),
            triggered: None,
            first_triggered_at: None,
            removed: None,
            is_lost: false,
            was_interrupted: false,
            calms_gone: 0,
        });
        self.generators.last_mut().unwrap()
    }

    fn add_twap(&mut self, owner: Address, twap: Twap, exclusion: Option<&'static str>) {
        let generator = self.chain.create(owner, twap);
        let orders = (0..twap.parts).map(|index| generator.part(index)).collect();
        self.add(generator, orders, exclusion);
    }

    /// One transaction of a user, or a move of a price.
    fn act(&mut self) {
        let (chain, twap) = (self.chain.clone(), Twap::new(self.random.u32(2..=4), WINDOW));
        let (owner, far) = (account(&format!("owner {}", self.random.u8(..6))), chain.now() + 50_000);
        let chosen = self.random.usize(..self.generators.len());
        match self.random.u8(..14) {
            0..=3 => self.add_twap(owner, twap, None),
            4 => self.add_twap(owner, twap, SERVED),
            5 => self.add_twap(account("skipped"), twap, Some("its owner is skipped")),
            6 => self.add_twap(owner, Twap { span: 55, ..twap }, Some("it never has a minute left")),
            7 => {
                let swap = chain.create(account("named"), Program::PerpetualSwap);
                self.add(swap.clone(), vec![swap.order(far)], Some("its type is never posted"));
                chain.answer_polls(&swap, PollAnswer::Tradeable(swap.order(far).into()));
            }
            8 => {
                let [leaf, _] = chain.set_root(owner, [twap.into(), Program::PerpetualSwap], ProofLayout::Tuples);
                self.add(leaf.clone(), (0..twap.parts).map(|index| leaf.part(index)).collect(), Some("it is a leaf"));
                chain.answer_polls(&leaf, PollAnswer::OpenPart(leaf.clone().into()));
            }
            9 => {
                let stop_loss = chain.create(owner, Program::StopLoss(far));
                self.add(stop_loss.clone(), vec![stop_loss.part(0)], None).is_stop_loss = true;
            }
            10 | 11 => {
                let is_waiting = |it: &&mut Scripted| it.is_stop_loss && it.triggered.is_none() && !it.is_gone();
                let Some(waiting) = self.generators.iter_mut().find(is_waiting) else { return };
                chain.answer_polls(&waiting.generator, PollAnswer::Tradeable(waiting.orders[0].clone().into()));
                waiting.triggered = Some(Change { block: chain.head(), time: chain.now() });
                waiting.first_triggered_at = waiting.first_triggered_at.or(Some(chain.now()));
            }
            12 if !self.generators[chosen].is_gone() && self.generators[chosen].exclusion.is_none() => {
                chain.remove(&self.generators[chosen].generator);
                self.generators[chosen].removed = Some(self.last_change());
            }
            _ => {}
        }
    }

    /// Replaces up to six blocks with empty ones, and ends at a later time than the old branch did.
    fn reorg(&mut self, floor: u64) {
        let old = self.last_change();
        self.chain.rewind(self.random.u64(1..=6).min(old.block - floor));
        let kept = self.chain.head();
        for scripted in &mut self.generators {
            scripted.is_lost |= scripted.created.block > kept;
            let undone = [&mut scripted.removed, &mut scripted.triggered].map(|it| it.take_if(|it| it.block > kept));
            scripted.was_interrupted |= undone.iter().any(Option::is_some);
            scripted.calms_gone *= u32::from(scripted.is_gone());
        }
        self.chain.mine(old.block - kept);
        self.chain.mine_at(old.time + 1);
    }

    /// The posts so far are judged first, so that each is held against the time at which it arrived.
    fn pass_time(&mut self, seconds: u32) {
        self.judge_posts();
        self.chain.mine_at(self.chain.now() + seconds);
        let served = self.generators.iter().filter(|it| it.exclusion == SERVED).flat_map(|it| &it.orders);
        served.filter(|order| order.opens_at <= self.chain.now()).for_each(|order| self.chain.post(order));
    }

    /// A post may rest on what was true a moment before it arrived. So a removal or a deadline counts against it only
    /// once two calm spells have seen it.
    fn judge_posts(&mut self) {
        for post in self.chain.take_posts() {
            let (uid, now) = (&post.uid, self.chain.now());
            let mut orders = self.generators.iter().flat_map(|it| it.orders.iter().map(move |order| (it, order)));
            let (scripted, order) = orders.find(|(_, order)| order.uid() == *uid).expect("an unknown order was posted");
            assert_eq!(scripted.exclusion, None, "{uid} was posted");
            let valid_since = if scripted.is_stop_loss { scripted.first_triggered_at } else { Some(order.opens_at) };
            assert!(valid_since.is_some_and(|since| now >= since + DELAY), "{uid} was posted early, at {now}");
            assert!(scripted.calms_gone < 2, "{uid} was posted long after its generator had gone");
            assert!(order.valid_to() >= self.calms[0] + 60, "{uid} was posted with under a minute left");
            assert!(!self.accepted.contains(uid), "{uid} was posted again after the orderbook had taken it");
            self.accepted.extend((post.status == 201).then(|| uid.clone()));
            *self.received.entry(post.uid).or_default() += 1;
        }
    }

    fn calm(&mut self, stage: &Stage) {
        self.chain.set_provider(0, Provider::default());
        self.chain.set_orderbook_down(false);
        self.chain.stop_failing_posts();
        self.chain.hold_answers_to_posts(false);
        let mut owed = BTreeMap::new();
        eventually(|| {
            stage.caught_up();
            let now = self.chain.now();
            for scripted in &self.generators {
                let is_owed = |order: &&Order| scripted.owed_during(order).is_some_and(|(a, b)| (a..=b).contains(&now));
                owed.extend(scripted.orders.iter().filter(is_owed).map(|order| (order.uid(), order.clone())));
            }
            owed.retain(|_, order| !self.chain.is_listed(order));
            let Some(deadline) = owed.values().map(Order::valid_to).min() else { return Ok(()) };
            // Retries and head starts need the time to pass. It stops while the most urgent order can still be posted.
            if now + 66 < deadline {
                self.pass_time(2);
            }
            Err(format!("at {now} these are not posted: {:?}", owed.keys()))
        });
        self.judge_posts();
        self.calms = [self.calms[1], self.chain.now()];
        self.generators.iter_mut().for_each(|it| it.calms_gone = if it.is_gone() { it.calms_gone + 1 } else { 0 });
    }

    /// Gives the number of orders that were owed at some time.
    fn judge_that_none_was_missed(&self) -> usize {
        let mut owed = 0;
        for scripted in self.generators.iter().filter(|scripted| !scripted.was_interrupted) {
            for order in &scripted.orders {
                if scripted.owed_during(order).is_some_and(|(from, _)| from <= self.calms[1]) {
                    assert!(self.accepted.contains(&order.uid()), "{} was missed", order.uid());
                    owed += 1;
                }
            }
        }
        owed
    }

    fn judge_the_record(&self, stage: &Stage) {
        let query = "select order_uid, count(*), count(*) filter (where outcome <> 'unanswered'),
                            count(*) filter (where outcome = 'posted')
                     from posting group by 1";
        let mut unrecorded = self.received.clone();
        for row in stage.db.rows(query) {
            let (uid, counts) = row.split_once(' ').unwrap();
            let counts = Vec::from_iter(counts.split(' ').map(|count| count.parse::<u64>().unwrap()));
            let received = unrecorded.remove(uid).unwrap_or_default();
            assert!((counts[1]..=counts[0]).contains(&received), "{received} posts arrived for the record {row}");
            assert!(counts[2] <= self.accepted.contains(uid).into(), "the orderbook never took {row}");
        }
        assert!(unrecorded.is_empty(), "these posts are not on record: {unrecorded:?}");
    }
}

#[test]
fn no_part_is_missed_and_nothing_excluded_is_posted_under_kills_new_leaders_and_reorgs() {
    for_each_seed(simulate);
}

fn simulate(seed: u64) {
    let stage = stage_ahead_of_the_wall();
    let chain = stage.gnosis.clone();
    let mut script = Script {
        chain: chain.clone(),
        random: fastrand::Rng::with_seed(seed),
        generators: Vec::new(),
        calms: [chain.now(); 2],
        received: BTreeMap::new(),
        accepted: BTreeSet::new(),
    };
    script.add_twap(account("owner 0"), Twap::new(9, WINDOW), Some("it is older than the posting"));
    script.add_twap(account("named"), Twap::new(9, WINDOW), None);
    let configured = || {
        let launch = launch(&stage).env("POSTING_DELAY_SECONDS", &DELAY.to_string());
        launch.env("POST_ORDERS_FOR", &hex(account("named"))).env("POST_ORDERS_SKIP", &hex(account("skipped")))
    };
    let mut processes = vec![configured().ready(), configured().start()];
    let floor = chain.head();

    for _ in 0..ROUNDS {
        script.act();
        let seconds = script.random.u32(1..=25);
        script.pass_time(seconds);
        // The pause lets trouble strike at different points of the poster's turn.
        thread::sleep(Duration::from_millis(script.random.u64(..120)));
        match script.random.u8(..20) {
            0..=3 => script.reorg(floor),
            // The oldest process is most often the leader.
            4..=6 => {
                drop(processes.remove(0));
                processes.push(configured().start());
            }
            7 => drop(stage.db.rows(
                "select pg_terminate_backend(pid) from pg_locks
                 where locktype = 'advisory' and database = (select oid from pg_database where datname = current_database())",
            )),
            8 => processes.iter().for_each(|it| drop(it.admin("drill?kind=panic&chain=gnosis&actor=BackupPoster"))),
            9 => chain.set_orderbook_down(true),
            10 => chain.set_provider(0, Provider { fails_every: Some(3), ..Provider::default() }),
            11 | 12 => chain.fail_posts(account(&format!("owner {}", script.random.u8(..6))), 500, "InternalServerError"),
            13 => chain.fail_posts(account("named"), 400, "TooManyLimitOrders"),
            14..=16 => chain.hold_answers_to_posts(true),
            _ => {}
        }
        if chain.now() - script.calms[1] >= LONGEST_TROUBLE {
            script.calm(&stage);
        }
    }

    script.calm(&stage);
    let owed = script.judge_that_none_was_missed();
    drop(processes);
    script.judge_posts();
    script.judge_the_record(&stage);
    eprintln!("seed {seed}: {owed} orders were owed, and {} posts arrived", script.received.values().sum::<u64>());
    assert!(owed >= 3);
}
