//! Blocks that leave the chain take their facts with them.

use std::{collections::BTreeMap, sync::Once};

use cow_indexer::devnet::{Chain, FINALITY_BLOCKS, Generator, Program, Twap, account};
use serde_json::{Value, json};

use crate::harness::{
    Indexer, Stage, eventually,
    rows::{PROGRESS, TOTALS, generator, order, parts},
    wait_until,
};

const COUNTS: &str = "select (select count(*) from conditional_order_generator), (select count(*) from transaction),
    (select count(*) from trade), (select count(*) from owner_mapping), (select count(*) from flash_loan_order)";

/// Two generators that stay, then five blocks with one of each kind of fact.
struct Doomed {
    filled: Generator,
    removed: Generator,
}

impl Doomed {
    const BLOCKS: u64 = 5;

    fn indexed(stage: &Stage) -> (Self, Indexer) {
        let (chain, alice) = (&stage.gnosis, account("alice"));
        let (filled, removed) = (chain.create(alice, Twap::new(2, 600)), chain.create(alice, Twap::new(2, 600)));
        let indexer = stage.index();
        chain.fill(&filled.part(0));
        chain.remove(&removed);
        chain.build_shed(alice);
        chain.flash_loan(alice);
        chain.create(alice, Program::StopLoss(u32::MAX));
        stage.db.shows(COUNTS, &["3 5 1 2 1"]);
        stage.db.shows(&generator(&filled, TOTALS), &["1000 600 7"]);
        stage.db.shows(&parts(&removed, "status"), &["cancelled"; 2]);
        (Self { filled, removed }, indexer)
    }

    fn is_undone(&self, stage: &Stage) {
        stage.caught_up();
        stage.db.shows(COUNTS, &["2 2 0 0 0"]);
        stage.db.shows(&order(&self.filled.part(0), PROGRESS), &["open 0 0 0"]);
        stage.db.shows(&generator(&self.filled, &format!("fill_status, {TOTALS}")), &["none 0 0 0"]);
        stage.db.shows(&generator(&self.removed, "order_status"), &["Active"]);
        stage.db.shows(&parts(&self.removed, "status"), &["unconfirmed"; 2]);
    }
}

#[test]
fn a_longer_branch_undoes_every_kind_of_fact() {
    let stage = Stage::new();
    let (doomed, indexer) = Doomed::indexed(&stage);
    stage.gnosis.rewind(Doomed::BLOCKS);
    stage.gnosis.mine(Doomed::BLOCKS + 2);
    doomed.is_undone(&stage);
    assert!(!indexer.log().contains("DEEP REORG"));
}

#[test]
fn a_branch_of_the_same_height_is_noticed() {
    let stage = Stage::new();
    let (doomed, _indexer) = Doomed::indexed(&stage);
    stage.gnosis.rewind(Doomed::BLOCKS);
    stage.gnosis.mine(Doomed::BLOCKS);
    doomed.is_undone(&stage);
}

#[test]
fn a_reorg_while_stopped_is_found_at_the_next_start() {
    let stage = Stage::new();
    let (doomed, indexer) = Doomed::indexed(&stage);
    indexer.stop();
    stage.gnosis.rewind(Doomed::BLOCKS);
    stage.gnosis.mine(300);
    let _indexer = stage.index();
    doomed.is_undone(&stage);
}

#[test]
fn a_reorg_past_the_final_blocks_is_loud_and_mended() {
    let stage = Stage::new();
    let (doomed, indexer) = Doomed::indexed(&stage);
    stage.gnosis.mine(4 * FINALITY_BLOCKS);
    stage.caught_up();
    stage.gnosis.rewind(Doomed::BLOCKS + 4 * FINALITY_BLOCKS);
    stage.gnosis.mine(5 * FINALITY_BLOCKS);
    doomed.is_undone(&stage);
    wait_until("it is logged", || indexer.log().contains("DEEP REORG"));
}

#[test]
fn a_creation_that_is_mined_again_later_gets_new_parts() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    let first = chain.create(account("alice"), Twap::new(2, 600));
    db.shows(&parts(&first, "order_uid"), &[&first.part(0).uid(), &first.part(1).uid()]);

    chain.rewind(1);
    chain.mine(3);
    let again = chain.create_again(&first);

    db.shows(&parts(&again, "order_uid"), &[&again.part(0).uid(), &again.part(1).uid()]);
    assert_eq!(db.rows(&generator(&again, "order_status, creation_date")), [format!("Active {}", again.created_at)]);
}

/// A client that keeps a copy, and only ever asks for what changed.
#[derive(Default)]
struct Mirror {
    cursor: u64,
    generators: BTreeMap<String, Value>,
}

impl Mirror {
    fn fetch(indexer: &Indexer, since: u64) -> impl Iterator<Item = (String, Value)> + use<> {
        let answer = indexer.graphql(&format!(
            "{{ conditionalOrderGenerators(where: {{ updatedAtBlock_gte: \"{since}\" }}) {{ items {{
                eventId updatedAtBlock status additionalData discreteOrders {{ items {{ orderUid status executedFee }} }}
            }} }} }}"
        ));
        let items = answer["conditionalOrderGenerators"]["items"].as_array().unwrap().clone();
        items.into_iter().map(|item| (item["eventId"].to_string(), item))
    }

    #[track_caller]
    fn agrees_with(&mut self, indexer: &Indexer) {
        eventually(|| {
            for (id, item) in Self::fetch(indexer, self.cursor) {
                self.cursor = self.cursor.max(item["updatedAtBlock"].as_str().unwrap().parse().unwrap());
                self.generators.insert(id, item);
            }
            let missed = Self::fetch(indexer, 0).find(|(id, item)| self.generators.get(id) != Some(item));
            missed.map_or(Ok(()), |(_, item)| Err(format!("from {}, it misses {item}", self.cursor)))
        });
    }
}

#[test]
fn a_client_that_follows_updated_at_block_misses_nothing() {
    let stage = Stage::new();
    let (chain, db, mut mirror) = (&stage.gnosis, &stage.db, Mirror::default());
    let (doomed, indexer) = Doomed::indexed(&stage);
    chain.mine(5);
    let latest = chain.create(account("bob"), Twap::new(2, 600));
    db.shows(&generator(&latest, "order_status"), &["Active"]);
    mirror.agrees_with(&indexer);

    // The new branch ends below the client's cursor.
    chain.rewind(Doomed::BLOCKS + 6);
    chain.mine(Doomed::BLOCKS);
    doomed.is_undone(&stage);
    mirror.agrees_with(&indexer);

    drop(indexer);
    chain.fill(&doomed.removed.part(0));
    let indexer = stage.index();
    db.shows(&generator(&doomed.removed, TOTALS), &["1000 600 7"]);
    mirror.agrees_with(&indexer);

    // Only the orderbook knows of this change, so it has no block of its own.
    chain.amend(&doomed.filled.part(0), |entry| entry.cancelled = true);
    db.shows(&order(&doomed.filled.part(0), "status"), &["cancelled"]);
    mirror.agrees_with(&indexer);
}

#[test]
fn an_unwind_whose_commit_is_never_acknowledged_does_not_strand_the_chain() {
    let stage = Stage::new();
    let (doomed, indexer) = Doomed::indexed(&stage);
    // This holds the unwinding transaction in the middle of its commit, where a cancellation comes too late.
    stage.db.rows(
        "select pg_advisory_lock(1);
         create function hold() returns trigger language plpgsql as
             'begin perform pg_advisory_xact_lock(1); return null; exception when query_canceled then return null; end';
         create constraint trigger hold after update of reorgs on chain_state initially deferred
             for each row execute function hold()",
    );
    stage.gnosis.rewind(Doomed::BLOCKS);
    stage.gnosis.mine(Doomed::BLOCKS);
    let held = "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'advisory'";
    stage.db.shows(held, &["1"]);

    indexer.admin("drill?actor=DbWriter&kind=panic");
    wait_until("the writer has died", || indexer.log().contains("it panicked"));
    stage.db.rows("select pg_advisory_unlock(1)");

    doomed.is_undone(&stage);
}

/// The indexer starts four blocks behind its last one, which `lost` mined. Just as it asks for their logs, all five
/// are replaced. With `mixes`, the node's reply has the old branch's header beside the new one's logs.
fn reorg_under_a_range_read(lost: impl FnOnce(&Chain, &Generator), blocks_after_creation: u64, mixes: bool) -> Stage {
    let stage = Stage::new();
    let (chain, db) = (stage.gnosis.clone(), &stage.db);
    let twap = chain.create(account("alice"), Twap::new(2, 600));
    let indexer = stage.index();
    // A second look at the first blocks would mend it by luck.
    db.shows("select doubtful from chain_state", &["{}"]);
    let all_parts = "select status from part_order";
    lost(&chain, &twap);
    wait_until("the block that will be lost shows", || db.rows(all_parts) != ["unconfirmed"; 2]);
    indexer.stop();
    chain.mine(4);
    let (head, old_hash, once) = (format!("{:#x}", chain.head()), chain.head_hash(), Once::new());
    chain.tamper_with_rpc(0, move |call, reply| {
        if mixes && call["params"][0] == head {
            once.call_once(|| reply["result"]["hash"] = json!(old_hash));
        }
    });
    stage.gnosis.before_range_read(move || {
        chain.rewind(5);
        chain.mine(4 - blocks_after_creation);
        chain.create(account("bob"), Twap::new(3, 600));
        chain.mine(blocks_after_creation);
    });

    let _indexer = stage.launch().start();

    db.shows(all_parts, &["unconfirmed"; 2 + 3]);
    db.shows("select order_status from conditional_order_generator", &["Active"; 2]);
    stage.caught_up();
    stage
}

fn another_creation(chain: &Chain, _: &Generator) {
    chain.create(account("lost"), Twap::new(4, 600));
}

#[test]
fn a_reorg_between_reading_the_head_and_its_logs_mixes_no_branches() {
    // The new branch's creation lies below the old head, or at its very height.
    for blocks_after_creation in [1, 0] {
        let stage = reorg_under_a_range_read(another_creation, blocks_after_creation, false);
        assert_eq!(stage.db.number("select reorgs from chain_state"), 1, "the first unwind must reach the fork");
    }
}

#[test]
fn a_creation_below_mixed_branches_is_undone() {
    reorg_under_a_range_read(another_creation, 1, true);
}

#[test]
fn a_removal_below_mixed_branches_is_undone() {
    reorg_under_a_range_read(Chain::remove, 1, true);
}

#[test]
fn an_invalidation_below_mixed_branches_is_undone() {
    reorg_under_a_range_read(|chain, twap| chain.invalidate(&twap.part(1)), 1, true);
}

#[test]
fn a_window_that_a_reorg_opens_again_is_asked_about_again() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    let twap = chain.create(account("alice"), Twap::new(2, 600));
    let part = twap.part(0);
    chain.mine_at(twap.part(1).opens_at);
    db.shows(&order(&part, "status_reason"), &["never_posted"]);
    db.shows(
        &format!("select queue from part left join part_job using (order_uid) where order_uid = '{}'", part.uid()),
        &["-"],
    );

    chain.rewind(1);
    chain.fill(&part);

    db.shows(&order(&part, PROGRESS), &["fulfilled 1000 600 7"]);
}
