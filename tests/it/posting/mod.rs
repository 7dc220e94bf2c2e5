//! The backup poster.
//!
//! The poster goes by the later of the wall's clock and the chain's. So most tests put the chain ahead, and move the
//! time by mining. To show that an order is not posted, they wait for one that is due no earlier.

mod simulation;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use alloy::primitives::Address;
use cow_indexer::devnet::{Chain, Generator, Order, PollAnswer, Program, ProofLayout, Start, Ticker, Twap, account};
use serde_json::{Value, json};

use crate::{
    api::client::metric,
    harness::{
        Indexer, Launch, Stage, eventually,
        rows::{generator, order},
        wait_until,
    },
    supervision::{report, wait_for_report},
};

fn stage_ahead_of_the_wall() -> Stage {
    let stage = Stage::new();
    stage.gnosis.mine_at(stage.gnosis.now() + 3_600);
    stage
}

fn launch(stage: &Stage) -> Launch {
    stage.launch().env("POST_ORDERS", "backup")
}

fn hex(address: Address) -> String {
    format!("{address:#x}")
}

fn wall_time() -> u32 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as u32
}

fn long_twap() -> Twap {
    Twap::new(3, 100_000)
}

fn attempts(order: &Order, columns: &str) -> String {
    format!("select {columns} from posting where order_uid = '{}' order by attempt", order.uid())
}

fn event_id(stage: &Stage, created: &Generator) -> String {
    stage.db.eventually_one(&generator(created, "event_id"))
}

#[track_caller]
fn wait_until_listed(chain: &Chain, order: &Order) {
    wait_until(&format!("the orderbook has {}", order.uid()), || chain.is_listed(order));
}

/// Exactly these orders have been sent since the last look, each of them once.
#[track_caller]
fn assert_sent(chain: &Chain, orders: &[&Order]) {
    let mut sent = Vec::from_iter(chain.take_posts().into_iter().map(|post| post.uid));
    let mut expected = Vec::from_iter(orders.iter().map(|order| order.uid()));
    sent.sort();
    expected.sort();
    assert_eq!(sent, expected);
}

/// Waits until the poster has taken a whole turn that began after the chain's newest block was stored.
#[track_caller]
fn let_the_poster_look(stage: &Stage, indexer: &Indexer) {
    stage.caught_up();
    let turns = |report: &Value| report["messagesHandled"].as_u64().unwrap();
    let before = turns(&report(indexer, Some("gnosis"), "BackupPoster"));
    wait_for_report(indexer, Some("gnosis"), "BackupPoster", |report| turns(report) >= before + 2);
}

fn timeline(indexer: &Indexer, id: &str) -> Vec<String> {
    let page: Value = serde_json::from_str(&indexer.get(&format!("/api/generator/{id}/timeline")).1).unwrap();
    let entries = page["items"].as_array().unwrap().iter().rev().filter(|entry| entry["kind"] == "posting");
    entries.map(|entry| entry["text"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_part_that_the_watch_tower_misses_is_posted_after_the_delay_and_is_on_record() {
    let stage = stage_ahead_of_the_wall();
    let (chain, db, indexer) = (&stage.gnosis, &stage.db, launch(&stage).ready());
    let shed = chain.build_shed(account("alice"));
    // Funds can arrive in a pre-hook, so an empty wallet must not hold the post back.
    chain.set_balance(shed, 0);
    let [missed, served] =
        chain.in_one_block(|| [shed, account("bob")].map(|it| chain.create(it, Twap::new(3, 1_000))));
    let part = missed.part(0);

    chain.mine_at(part.opens_at + 119);
    let_the_poster_look(&stage, &indexer);
    assert_sent(chain, &[]);
    chain.post(&served.part(0));
    chain.mine(1);
    db.shows(&order(&part, "status"), &["open"]);
    assert_sent(chain, &[&part]);

    let id = event_id(&stage, &missed);
    let fields = "orderUid attempt outcome httpStatus errorType owner resolvedOwner timestamp blockNumber";
    let query =
        format!("{{ programmaticOrder(chainId: 100, eventId: \"{id}\") {{ postings {{ items {{ {fields} }} }} }} }}");
    let expected = json!([{
        "orderUid": part.uid(), "attempt": 1, "outcome": "posted", "httpStatus": 201, "errorType": null,
        "owner": hex(shed), "resolvedOwner": hex(account("alice")),
        "timestamp": (part.opens_at + 120).to_string(), "blockNumber": chain.head().to_string(),
    }]);
    assert_eq!(indexer.graphql(&query)["programmaticOrder"]["postings"]["items"], expected);
    assert_eq!(timeline(&indexer, &id), ["The backup poster posted part 1, which the orderbook lacked."]);
    assert_eq!(metric(&indexer, r#"cow_indexer_postings_total{chain="gnosis",outcome="posted"}"#), Some(1.0));
}

#[test]
fn only_what_the_rules_admit_is_posted() {
    let stage = stage_ahead_of_the_wall();
    let chain = &stage.gnosis;
    let [alice, named, skipped] = ["alice", "named", "skipped"].map(account);
    let leaves = |owner| {
        let leaves = chain.set_root(owner, [long_twap().into(), Program::PerpetualSwap], ProofLayout::Tuples);
        chain.answer_polls(&leaves[0], PollAnswer::OpenPart(leaves[0].clone().into()));
        leaves[0].part(0)
    };
    // Posting is off by default, and the generators of that time stay out when it is turned on.
    let off = stage.index();
    let [_old, old_and_named, old_and_skipped] = [alice, named, named].map(|owner| chain.create(owner, long_twap()));
    let skipped_id = event_id(&stage, &old_and_skipped);
    chain.mine_at(chain.now() + 200);
    stage.caught_up();
    off.stop();
    assert_sent(chain, &[]);

    let skip = format!("gno:{skipped}, {skipped_id}");
    let indexer = launch(&stage).env("POST_ORDERS_FOR", &named.to_string()).env("POST_ORDERS_SKIP", &skip).ready();
    let new = chain.create(alice, long_twap());
    let (_leaf, named_leaf) = (leaves(alice), leaves(named));
    chain.create(chain.build_shed(skipped), long_twap());
    chain.create(alice, Twap { span: 60, ..long_twap() });
    chain.remove(&chain.create(alice, long_twap()));
    chain.invalidate(&chain.create(alice, long_twap()).part(0));
    for program in [Program::PerpetualSwap, Program::TradeAboveThreshold, Program::CirclesBacking(chain.now() + 9_000)]
    {
        let other = chain.create(named, program.clone());
        let is_polled = !matches!(program, Program::CirclesBacking(_));
        let offered = if is_polled { other.order(chain.now() + 9_000) } else { other.part(0) };
        chain.answer_polls(&other, PollAnswer::Tradeable(offered.into()));
    }
    let with_another_uid = chain.create(alice, long_twap());
    chain.answer_polls(&with_another_uid, PollAnswer::Tradeable(with_another_uid.order(chain.now() + 9_000).into()));
    let_the_poster_look(&stage, &indexer);

    chain.mine_at(chain.now() + 200);
    let admitted = [&old_and_named.part(0), &new.part(0), &named_leaf];
    admitted.iter().for_each(|order| wait_until_listed(chain, order));
    let_the_poster_look(&stage, &indexer);
    assert_sent(chain, &admitted);
}

#[test]
fn a_stop_loss_is_posted_once_it_has_been_triggered_for_the_delay() {
    let stage = stage_ahead_of_the_wall();
    let (chain, db, indexer) = (&stage.gnosis, &stage.db, launch(&stage).ready());
    let stop_loss = chain.create(account("alice"), Program::StopLoss(chain.now() + 100_000));
    db.shows("select kind from obstacle", &["condition"]);
    chain.mine_at(chain.now() + 5_000);
    let_the_poster_look(&stage, &indexer);

    chain.answer_polls(&stop_loss, PollAnswer::Tradeable(stop_loss.part(0).into()));
    let (triggered_at, _mining) = (chain.now(), chain.mine_every(Duration::from_millis(40)));
    db.shows(&attempts(&stop_loss.part(0), &format!("outcome, timestamp >= {triggered_at} + 120")), &["posted t"]);
    assert_sent(chain, &[&stop_loss.part(0)]);
}

#[test]
fn a_dry_run_sends_nothing_and_each_change_of_mode_starts_afresh() {
    let stage = stage_ahead_of_the_wall();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let rehearsal = launch(&stage).env("POST_ORDERS_100", "dry_run").ready();
    let rehearsed = chain.create(account("alice"), long_twap()).part(0);
    chain.mine_at(chain.now() + 200);
    db.shows(&attempts(&rehearsed, "outcome, http_status"), &["dry_run -"]);
    chain.mine_at(chain.now() + 200);
    let_the_poster_look(&stage, &rehearsal);
    rehearsal.stop();

    // A restart in the same mode keeps the generators that were created under it.
    let first = launch(&stage).ready();
    let kept = chain.create(account("alice"), long_twap()).part(0);
    drop(first);
    chain.mine_at(chain.now() + 200);
    let _second = launch(&stage).ready();
    wait_until_listed(chain, &kept);
    assert_sent(chain, &[&kept]);
    assert_eq!(db.rows(&attempts(&rehearsed, "outcome")), ["dry_run"]);
}

#[test]
fn a_refusal_opens_an_obstacle_and_is_tried_once_a_minute_until_it_ends() {
    let stage = stage_ahead_of_the_wall();
    let (chain, db, indexer) = (&stage.gnosis, &stage.db, launch(&stage).ready());
    let [known, unknown] = ["alice", "bob"].map(|name| chain.create(account(name), long_twap()));
    chain.fail_posts(known.owner, 400, "InvalidAppData");
    chain.fail_posts(unknown.owner, 400, "RuleOfNextYear");
    chain.mine_at(chain.now() + 120);
    let mining = chain.mine_every(Duration::from_millis(200));

    let open =
        "select kind, detail, split_part(advice, ' can ', 1) from obstacle where until_block is null order by detail";
    db.shows(open, &["refused InvalidAppData The app that made the order", "refused RuleOfNextYear The owner"]);
    drop(mining);
    let refusals =
        format!("select count(*) from posting where order_uid = '{}' and outcome = 'refused'", known.part(0).uid());
    for _ in 0..2 {
        let_the_poster_look(&stage, &indexer);
        let before = db.number(&refusals);
        chain.mine_at(chain.now() + 61);
        db.shows(&refusals, &[&(before + 1).to_string()]);
    }
    chain.stop_failing_posts();
    let _mining = chain.mine_every(Duration::from_millis(50));
    for twap in [&known, &unknown] {
        db.shows(&order(&twap.part(0), "status"), &["open"]);
    }
    db.shows(open, &[]);

    let gaps = "select timestamp - lag(timestamp) over (partition by order_uid order by attempt) as gap from posting";
    assert!(db.number(&format!("select min(gap) from ({gaps}) g")) > 60);
    assert_eq!(db.number("select count(*) from posting"), chain.take_posts().len() as u64);
    let told = timeline(&indexer, &event_id(&stage, &known));
    let run = "times to post part 1, and the orderbook refused it (InvalidAppData).";
    assert!(told.iter().any(|text| text.ends_with(run)), "{told:?}");
}

#[test]
fn a_passing_fault_is_tried_again_and_a_duplicate_is_a_success() {
    let stage = stage_ahead_of_the_wall();
    let (chain, db, indexer) = (&stage.gnosis, &stage.db, launch(&stage).ready());
    let [faulty, hidden] = ["alice", "bob"].map(|name| chain.create(account(name), long_twap()).part(0));
    chain.amend(&hidden, |entry| entry.absent_from_by_uids = true);
    chain.fail_posts(faulty.owner, 404, "NoLiquidity");
    chain.mine_at(chain.now() + 120);
    db.shows(&attempts(&faulty, "outcome, error_type"), &["failed NoLiquidity"]);
    chain.fail_posts(faulty.owner, 429, "TooManyRequests");
    chain.mine_at(chain.now() + 6);
    db.shows(&attempts(&faulty, "outcome, http_status"), &["failed 404", "failed 429"]);
    chain.stop_failing_posts();
    chain.mine_at(chain.now() + 11);
    db.shows(&attempts(&faulty, "outcome"), &["failed", "failed", "posted"]);

    chain.mine_at(chain.now() + 100);
    let_the_poster_look(&stage, &indexer);
    assert_eq!(db.rows(&attempts(&hidden, "outcome")), ["duplicate"]);
    assert_eq!(db.rows("select count(*) from obstacle where kind = 'refused'"), ["0"]);
}

#[test]
fn a_post_in_flight_at_a_kill_is_on_record_and_the_next_leader_sends_only_what_is_missing() {
    let stage = stage_ahead_of_the_wall();
    let (chain, db, leader, _standby) = (&stage.gnosis, &stage.db, launch(&stage).ready(), launch(&stage).start());
    let [taken, lost] = ["alice", "bob"].map(|name| chain.create(account(name), long_twap()).part(0));
    chain.fail_posts(lost.owner, 500, "InternalServerError");
    chain.hold_answers_to_posts(true);
    chain.mine_at(chain.now() + 120);
    let mut arrived = 0;
    wait_until("both posts have arrived", || {
        arrived += chain.take_posts().len();
        arrived == 2
    });
    drop(leader);

    chain.stop_failing_posts();
    chain.hold_answers_to_posts(false);
    chain.mine_at(chain.now() + 6);
    db.shows(&attempts(&lost, "outcome"), &["unanswered", "posted"]);
    db.shows(&order(&taken, "status"), &["open"]);
    assert_eq!(db.rows(&attempts(&taken, "outcome")), ["unanswered"]);
    assert_sent(chain, &[&lost]);
}

#[test]
fn nothing_is_posted_on_an_unreadable_answer_or_while_the_chain_is_paused() {
    let stage = stage_ahead_of_the_wall();
    let (chain, indexer) = (&stage.gnosis, launch(&stage).ready());
    let part = chain.create(account("alice"), long_twap()).part(0);
    chain.tamper_with_orderbook(|entries| entries.push(Value::Null));
    chain.mine_at(chain.now() + 120);
    let_the_poster_look(&stage, &indexer);
    assert_sent(chain, &[]);

    assert!(indexer.admin("chains/gnosis/pause").0 < 300);
    wait_for_report(&indexer, Some("gnosis"), "BackupPoster", |report| report["state"] == "paused");
    chain.tamper_with_orderbook(|_| {});
    chain.mine_at(chain.now() + 120);
    // A second process takes long enough to start for a poster that was still running to act.
    let _standby = launch(&stage).start();
    assert_sent(chain, &[]);

    assert!(indexer.admin("chains/gnosis/resume").0 < 300);
    wait_until_listed(chain, &part);
    assert_sent(chain, &[&part]);
}

#[test]
fn nothing_is_posted_while_the_chain_is_behind() {
    let stage = Stage::starting_ago(1_000);
    let chain = &stage.gnosis;
    let part = chain.create(account("alice"), long_twap()).part(0);
    chain.mine_at(chain.now() + 500);
    let indexer = launch(&stage).env("POST_ORDERS_FOR", &hex(part.owner)).ready();
    let_the_poster_look(&stage, &indexer);
    assert_sent(chain, &[]);
    chain.mine_at(wall_time());
    wait_until_listed(chain, &part);
}

#[test]
fn a_window_that_opens_between_two_long_steps_is_posted_from_the_newest_block() {
    let stage = Stage::new();
    let (chain, alice) = (stage.gnosis.clone(), account("alice"));
    let opens_at = chain.now() + 10;
    let twap = Twap { start: Start::At(opens_at), span: 200, ..long_twap() };
    let [wanted, removed, invalidated] = chain.in_one_block(|| [(); 3].map(|()| chain.create(alice, twap)));
    let launch = launch(&stage).env("POLL_SECONDS", "600").env("POSTING_DELAY_SECONDS", "2");
    let _indexer = launch.env("POST_ORDERS_FOR", &hex(alice)).ready();

    chain.remove(&removed);
    chain.invalidate(&invalidated.part(0));
    let _mining = Ticker::start(Duration::from_secs(1), move || chain.mine_at(wall_time()));
    stage.db.shows(&order(&wanted.part(0), "status"), &["open"]);
    assert_sent(&stage.gnosis, &[&wanted.part(0)]);
    assert!(stage.db.number("select (head).timestamp from chain_state") < opens_at.into());
}

#[test]
fn one_owners_flood_keeps_to_its_budget_across_a_restart_and_delays_no_other_owner() {
    let stage = stage_ahead_of_the_wall();
    let (chain, db, first) = (&stage.gnosis, &stage.db, launch(&stage).ready());
    chain.in_one_block(|| [(); 50].map(|()| chain.create(account("mallory"), Twap::new(2, 1_000))));
    let real = chain.create(account("alice"), long_twap()).part(0);
    chain.mine_at(real.opens_at + 120);
    let by_owner = "select count(*) from posting where outcome = 'posted' group by owner order by 1";
    db.shows(by_owner, &["1", "20"]);

    drop(first);
    let second = launch(&stage).ready();
    let_the_poster_look(&stage, &second);
    assert_eq!(chain.take_posts().len(), 21);
    eventually(|| match metric(&second, r#"cow_indexer_postings_waiting{chain="gnosis"}"#) {
        Some(30.0) => Ok(()),
        other => Err(format!("{other:?} are waiting")),
    });
    chain.mine_at(chain.now() + 61);
    db.shows(by_owner, &["1", "40"]);
}
