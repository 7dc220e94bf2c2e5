//! The pollers' recorded logs through the ledger, against what the contract's own views said after each step.

use std::{collections::BTreeMap, time::Duration};

use alloy::primitives::{Address, B256, U256};
use serde_json::Value;

use super::store::Store;
use crate::domain::{
    chain::{blocks::Block, events::Log},
    decode,
    facts::Facts,
    generator::{Generator, order_types::Handlers},
    ids::{Amount, BlockNumber, ChainId, WallTime},
    ledger::{Change, PARTS_PER_COMMIT, Policy},
    obstacles::funding::{FundingSchedule, ScheduleStatus},
    vectors::{RULES, list, log, read, vectors},
};

fn write(store: &mut Store, change: Change) {
    let policy = Policy {
        chain: ChainId(100),
        rules: RULES,
        sources: &BTreeMap::new(),
        finality_blocks: 8,
        reorg_window: Duration::ZERO,
        parts_per_commit: PARTS_PER_COMMIT,
    };
    store.write(&change, policy, WallTime(0));
}

/// Each step has a block of its own, from 1 on.
fn facts(steps: &[Value], place: usize) -> Facts {
    let at = |(index, recorded)| Log {
        block_number: BlockNumber(place as u64 + 1),
        log_index: index as u64,
        ..log(recorded, &steps[place]["timestamp"])
    };
    let logs = Vec::from_iter(list(&steps[place]["logs"]).iter().enumerate().map(at));
    let mut facts = decode::funding(&logs);
    facts.append(decode::generators(ChainId(100), &Handlers::new(), &logs));
    facts
}

fn schedules(store: &Store) -> Vec<FundingSchedule> {
    let unstamped =
        |row: &FundingSchedule| FundingSchedule { updated_at_block: BlockNumber(0), revision: 0, ..row.clone() };
    store.all::<FundingSchedule>().values().map(unstamped).collect()
}

#[test]
fn schedules_follow_the_contract_step_by_step_and_back() {
    for vector in vectors("poller") {
        let (steps, mut store, mut states) = (list(&vector["steps"]), Store::default(), vec![Vec::new()]);
        let mut pulled = BTreeMap::<B256, Vec<U256>>::new();
        for (place, step) in steps.iter().enumerate() {
            write(&mut store, facts(steps, place).into());
            for log in list(&step["logs"]) {
                match log["event"].as_str().unwrap() {
                    "ScheduleRegistered" => pulled.entry(read(&log["args"]["id"])).or_default().push(U256::ZERO),
                    "Pulled" => {
                        let sum = pulled.get_mut(&read::<B256>(&log["args"]["id"])).unwrap().last_mut().unwrap();
                        *sum += read::<Amount>(&log["args"]["amount"]).0;
                    }
                    _ => {}
                }
            }
            let (rows, name) = (schedules(&store), format!("step {place} of {}", vector["name"]));
            let amounts = Vec::from_iter(rows.iter().map(|row| row.pulled_amount.0));
            assert_eq!(amounts, Vec::from_iter(pulled.values().flatten().copied()), "{name}");

            let (view, asked) = (&step["after"]["schedules"]["decoded"], &step["after"]["schedules"]["data"]);
            let is_asked =
                |row: &&FundingSchedule| asked.as_str().unwrap().ends_with(&format!("{:x}", row.schedule.id));
            let live = rows.iter().filter(is_asked).filter(|row| row.status() == ScheduleStatus::Live);
            let stated = (read::<Address>(&view["funder"]), read(&view["owner"]), read::<u64>(&view["authEpoch"]));
            let stated = Vec::from_iter(Some(stated).filter(|(funder, ..)| !funder.is_zero()));
            assert_eq!(
                Vec::from_iter(live.map(|row| (row.funder, row.owner, row.auth_epoch.0.to()))),
                stated,
                "{name}"
            );
            for row in &rows {
                let generators = store.all::<Generator>();
                let created = generators.iter().find(|(_, generator)| generator.hash == row.params_hash);
                assert_eq!(row.generator_id.as_ref(), created.map(|(id, _)| id), "{name}");
            }
            states.push(rows);
        }
        for (block, state) in states.iter().enumerate().rev() {
            write(&mut store, Change::Unwind(Block { number: BlockNumber(block as u64), ..Block::default() }));
            assert_eq!(schedules(&store), *state, "{} back at block {block}", vector["name"]);
        }
    }
}

#[test]
fn the_order_in_which_the_logs_are_found_makes_no_difference() {
    for vector in vectors("poller") {
        let steps = list(&vector["steps"]);
        let outcome = |places: &[usize], together| {
            let mut store = Store::default();
            for commit in places.chunks(together) {
                let mut all = Facts::default();
                commit.iter().for_each(|place| all.append(facts(steps, *place)));
                write(&mut store, all.into());
            }
            schedules(&store)
        };
        let mut places = Vec::from_iter((0..steps.len()).chain(0..steps.len()));
        let in_order = outcome(&places, 1);
        assert!(!in_order.is_empty());
        for seed in 0..40 {
            fastrand::Rng::with_seed(seed).shuffle(&mut places);
            assert_eq!(outcome(&places, 1 + seed as usize % 4), in_order, "{} with seed {seed}", vector["name"]);
        }
    }
}
