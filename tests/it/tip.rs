//! Following new blocks.

use std::time::{Duration, Instant};

use alloy::primitives::U256;
use cow_indexer::devnet::{PollAnswer, Program, Provider, Start, Twap, account};
use serde_json::json;

use crate::harness::{
    Stage,
    rows::{PROGRESS, TOTALS, generator, order, parts},
    wait_until,
};

#[test]
fn a_twap_is_followed_from_creation_to_completion_without_a_socket() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.launch().env("GNOSIS_WS_RPC_URL", "").ready();

    let twap = chain.create(account("alice"), Twap::new(2, 100));
    db.shows(&parts(&twap, "status"), &["unconfirmed", "unconfirmed"]);
    chain.post(&twap.part(0));
    db.shows(&parts(&twap, "status"), &["open", "unconfirmed"]);
    chain.fill(&twap.part(0));
    chain.mine_at(twap.part(1).opens_at);
    chain.fill(&twap.part(1));

    db.shows(&generator(&twap, &format!("order_status, fill_status, {TOTALS}")), &["Completed full 2000 1200 14"]);
    assert_eq!(db.number("select count(*) from candidate_discrete_order"), 0);
}

#[test]
fn a_fill_shows_in_its_own_block_while_the_orderbook_is_down() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let part = chain.create(account("alice"), Twap::new(2, 600)).part(0);
    let indexer = stage.index();
    chain.set_orderbook_down(true);

    chain.fill(&part);
    stage.caught_up();

    assert_eq!(db.rows(&order(&part, PROGRESS)), ["fulfilled 1000 600 -"]);
    assert_eq!(
        db.rows("select order_uid, block_number, block_timestamp, sell_amount, buy_amount from trade"),
        [format!("{} {} {} 1000 600", part.uid(), chain.head(), chain.now())]
    );
    let answer = indexer.graphql("{ discreteOrders { items { trades { totalCount items { buyAmount } } } } }");
    assert_eq!(
        answer["discreteOrders"]["items"],
        json!([{ "trades": { "totalCount": 1, "items": [{ "buyAmount": "600" }] } }])
    );
    chain.set_orderbook_down(false);
    db.shows(&order(&part, PROGRESS), &["fulfilled 1000 600 7"]);
}

#[test]
fn an_orderbook_that_is_down_expires_nothing() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    chain.set_orderbook_down(true);
    let twap = chain.create(account("alice"), Twap::new(2, 100));
    chain.post(&twap.part(0));
    chain.mine_at(twap.part(1).valid_to() + 1);
    stage.caught_up();

    chain.take_orderbook_requests();
    let mut refused = 0;
    wait_until("it has asked in vain", || {
        refused += chain.take_orderbook_requests().len();
        refused > 4
    });
    assert_eq!(db.rows(&parts(&twap, "status")), ["unconfirmed"; 2]);
    chain.set_orderbook_down(false);
    db.shows(&parts(&twap, "status_reason"), &["posted_not_filled", "never_posted"]);
}

#[test]
fn a_polled_generator_obeys_its_handlers_answers() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    let create = || chain.create(account("alice"), Program::TradeAboveThreshold);
    let (repeating, waiting, finished, removed) = (create(), create(), create(), create());
    let orders = [100, 200].map(|seconds| repeating.order(chain.now() + seconds));

    for order in &orders {
        chain.answer_polls(&repeating, PollAnswer::Tradeable(order.clone().into()));
        db.shows(&crate::harness::rows::order(order, "status"), &["unconfirmed"]);
    }
    chain.post(&orders[1]);
    chain.answer_polls(&waiting, PollAnswer::TryAtBlock(U256::from(5_000)));
    chain.answer_polls(&finished, PollAnswer::Never("all done".into()));
    chain.remove(&removed);

    db.shows(&parts(&repeating, "status"), &["unconfirmed", "open"]);
    db.shows(&generator(&waiting, "last_poll_result, next_check_block"), &["tryAtBlock 5000"]);
    db.shows(&generator(&finished, "order_status, last_poll_result"), &["Completed pollNever:all done"]);
    db.shows(&generator(&removed, "order_status, last_poll_result"), &["Cancelled cancelled:SingleOrderNotAuthed"]);
}

#[test]
fn polled_orders_that_came_and_went_during_downtime_are_found() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let swap = chain.create(account("alice"), Program::PerpetualSwap);
    let other = chain.create(account("bob"), Program::PerpetualSwap);
    stage.index().stop();

    chain.fill(&swap.order(chain.now() + 20));
    chain.post(&other.order(chain.now() + 30));
    chain.mine(300);
    let _indexer = stage.index();

    db.shows(&parts(&swap, PROGRESS), &["fulfilled 1000 600 7"]);
    db.shows(&parts(&other, "status, status_reason"), &["expired posted_not_filled"]);
    db.shows("select count(*) from trade", &["1"]);
}

#[test]
fn removals_are_found_in_rotation_when_generators_outnumber_the_cap() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let create = |_| chain.create(account("alice"), Program::StopLoss(u32::MAX));
    let generators = chain.in_one_block(|| Vec::from_iter((0..30).map(create)));
    let _indexer = stage.launch().env("MAX_GENERATORS_PER_BLOCK_100", "4").ready();

    chain.in_one_block(|| [0, 14, 29].map(|index| chain.remove(&generators[index])));
    let removed_in = chain.head();
    let statuses = "select order_status, count(*) from conditional_order_generator group by 1 order by 1";
    wait_until("all three are cancelled", || {
        assert!(chain.head() < removed_in + 100, "a removal waited 100 blocks");
        chain.mine(1);
        stage.caught_up();
        stage.db.rows(statuses) == ["Active 27", "Cancelled 3"]
    });
}

#[test]
fn under_the_public_rate_limit_a_new_order_goes_before_five_thousand_waiting_parts() {
    let stage = Stage::starting_ago(3_600);
    let (chain, db) = (&stage.gnosis, &stage.db);
    // Many owners, so that no one page of history answers for many parts.
    let start = Start::At(chain.now() + 1);
    let create = |owner| drop(chain.create(account(&format!("{owner}")), Twap { start, ..Twap::new(100, 30) }));
    chain.in_one_block(|| (0..50).for_each(create));
    chain.mine_at(chain.now() + 3_600);
    let launched = Instant::now();
    let _indexer = stage.launch().env("ORDERBOOK_RATE_LIMIT", "100").start();
    db.shows("select count(*) from part_order", &["5000"]);
    wait_until("the backlog is being worked on", || db.number("select count(*) from discrete_order") > 0);

    let fresh = chain.create(account("alice"), Program::StopLoss(u32::MAX)).part(0);
    chain.post(&fresh);
    db.shows(&order(&fresh, "status"), &["open"]);

    assert!(db.number("select count(*) from candidate_discrete_order") > 1_000, "it waited for the backlog");
    let mut requests = Vec::new();
    wait_until("it has made a dozen requests", || {
        requests.extend(chain.take_orderbook_requests());
        requests.len() >= 12
    });
    // A slow machine only makes requests later, so this cannot fail by chance.
    for (sent_before, request) in (0..).zip(&requests) {
        assert!(request.at - launched >= Duration::from_millis(600) * sent_before, "request {sent_before} came early");
    }
}

#[test]
fn a_flash_loan_order_is_enriched_once_the_orderbook_is_back() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let indexer = stage.index();
    let loan = "select executed_sell_amount, kind, enriched_at is not null, enrichment_attempts from flash_loan_order";
    chain.set_orderbook_down(true);

    chain.flash_loan(account("alice"));
    indexer.answers("/api/actors", 200, "the orderbook could not be asked");
    assert_eq!(db.rows(loan), ["1000 - f 0"]);

    chain.set_orderbook_down(false);
    db.shows(loan, &["1000 sell t 0"]);
}

#[test]
fn a_generator_is_not_judged_at_a_block_before_its_creation() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let older = chain.create(account("alice"), Program::PerpetualSwap);
    let indexer = stage.index();
    let (number, head) = (chain.head(), db.rows("select head from chain_state").remove(0));
    let newer = chain.create(account("bob"), Program::PerpetualSwap);
    stage.caught_up();
    indexer.stop();
    // This is what a handler sees when a block is committed after it has taken the head, and before it reads the rows.
    db.rows(&format!(
        "update chain_state set head = '{head}';
         update generator_state set stretches = '{{}}', watch = 'first';
         update conditional_order_generator set last_poll_result = null, next_check_block = null"
    ));
    chain.set_provider(0, Provider { frozen_at: Some(number), ..Provider::default() });

    let _indexer = stage.launch().start();

    db.shows("select max(s.last_block) from generator_state, unnest(stretches) s", &[&number.to_string()]);
    db.shows(&generator(&older, "last_poll_result is not null"), &["t"]);
    assert_eq!(db.rows(&generator(&newer, "order_status, last_poll_result")), ["Active -"]);
}
