//! When and how an order ended, and what we say where we cannot know.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use cow_indexer::devnet::{Generator, Program, Provider, Twap, account};
use serde_json::json;

use crate::harness::{
    Stage,
    rows::{PROGRESS, TOTALS, generator, order},
    wait_until,
};

use crate::supervision::report;

const END: &str = "state, ended_at, ended_at_is_estimate";
const STORY: &str = "select kind, data ->> 'state' from event where kind::text not like 'obstacle%' order by sequence";

#[test]
fn a_fill_and_an_invalidation_date_the_end_although_logs_carry_no_time() {
    let stage = Stage::starting_ago(86_400);
    let (chain, db) = (&stage.gnosis, &stage.db);
    chain.set_provider(0, Provider { no_log_timestamps: true, ..Provider::default() });
    let [filled, invalidated] =
        ["alice", "bob"].map(|owner| chain.create(account(owner), Program::StopLoss(chain.now() + 999_999)));
    chain.fill(&filled.part(0));
    let filled_at = chain.now();
    chain.invalidate(&invalidated.part(0));
    let invalidated_at = chain.now();
    chain.mine(300);

    let _indexer = stage.index();

    db.shows(&generator(&filled, END), &[&format!("filled {filled_at} f")]);
    db.shows(&generator(&invalidated, END), &[&format!("cancelled {invalidated_at} f")]);
}

#[test]
fn a_removal_that_nobody_watched_is_an_estimate_whose_bounds_hold_the_truth() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let twap = chain.create(account("alice"), Twap::new(3, 1_000));
    chain.fill(&twap.part(0));
    let filled_at = chain.now();
    chain.mine(5);
    chain.remove(&twap);
    chain.mine(5);

    let indexer = stage.index();

    let answer =
        indexer.graphql("{ programmaticOrders { items { state endedAt endedAtIsEstimate endedAfter endedBy } } }");
    let (filled_at, found_at) = (filled_at.to_string(), chain.now().to_string());
    let expected = json!({
        "state": "cancelled", "endedAt": filled_at, "endedAtIsEstimate": true, "endedAfter": filled_at, "endedBy": found_at,
    });
    assert_eq!(answer["programmaticOrders"]["items"], json!([expected]));
}

#[test]
fn a_state_is_a_guess_only_if_the_removal_may_have_come_after_the_last_window() {
    let stage = Stage::starting_ago(1_000);
    let (chain, db) = (&stage.gnosis, &stage.db);
    let [short, long] = [100, 100_000].map(|interval| chain.create(account("alice"), Twap::new(2, interval)));
    for twap in [&short, &long] {
        chain.fill(&twap.part(0));
        chain.remove(twap);
    }
    chain.mine_at(chain.now() + 900);

    let indexer = stage.index();

    db.shows(&generator(&short, "state, state_is_estimate"), &["cancelled t"]);
    db.shows(&generator(&long, "state, state_is_estimate"), &["cancelled f"]);
    let statuses = |twap: &Generator| [0, 1].map(|index| order(&twap.part(index), "status, status_is_estimate"));
    let expected = ["fulfilled f", "cancelled t", "fulfilled f", "cancelled f"];
    for (query, row) in [statuses(&short), statuses(&long)].concat().iter().zip(expected) {
        db.shows(query, &[row]);
    }
    let id = db.rows(&generator(&short, "event_id")).remove(0);
    indexer.answers(&format!("/api/generator/{id}/summary"), 200, "perhaps only after its time had run out");
    indexer.answers(&format!("/api/generator/{id}/timeline"), 200, "\"kind\":\"cancelled\"");
}

#[test]
fn a_part_that_was_cut_short_stays_cancelled_when_the_orderbook_expires_it() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    let twap = chain.create(account("alice"), Twap::new(2, 600));
    chain.post(&twap.part(0));
    db.shows(&order(&twap.part(0), "status"), &["open"]);
    chain.remove(&twap);
    db.shows(&order(&twap.part(0), "status"), &["cancelled"]);

    chain.mine_at(twap.part(0).valid_to() + 1);

    db.shows(&format!("select (book).status from part where order_uid = '{}'", twap.part(0).uid()), &["expired"]);
    assert_eq!(db.rows(&order(&twap.part(0), "status, status_reason")), ["cancelled parent_removed"]);
    assert_eq!(db.number("select count(*) from event where kind = 'retracted'"), 0);
}

#[test]
fn after_downtime_the_end_is_announced_once_with_its_true_state_and_after_the_trades() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    stage.index().stop();
    let twap = chain.create(account("alice"), Twap::new(2, 10));
    chain.fill(&twap.part(0));
    chain.mine_at(twap.part(1).opens_at);
    chain.fill(&twap.part(1));
    chain.mine(400);
    // The contract can be read long before the trades are in.
    let holds_trades = Arc::new(AtomicBool::new(true));
    let is_held = holds_trades.clone();
    let settlement = "0x9008d19f58aabd9ed0d60971565aa8510560ab41";
    crate::harness::tamper::misbehave(chain, move |call, _| {
        let is_long_scan = crate::harness::tamper::range(call).is_some_and(|(first, last)| last - first > 100);
        (is_held.load(Ordering::Relaxed) && is_long_scan && call.to_string().contains(settlement))
            .then(|| crate::harness::tamper::error(429, "Too Many Requests"))
    });
    chain.set_orderbook_down(true);
    let _indexer = stage.launch().start();
    db.shows(&generator(&twap, "order_status"), &["Completed"]);
    assert_eq!(db.rows(STORY).len(), 1);

    holds_trades.store(false, Ordering::Relaxed);

    let kinds = "select kind from event where kind::text not like 'obstacle%' order by sequence";
    db.shows(kinds, &["created", "part_traded", "part_traded", "completed"]);
    assert_eq!(db.rows(STORY).last().unwrap(), "completed filled");
}

#[test]
fn the_older_of_two_twins_names_the_holder_of_its_orders_and_ends_with_them() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    let start = cow_indexer::devnet::Start::At(chain.now() + 5);
    let older = chain.create(account("alice"), Twap { start, ..Twap::new(2, 600) });
    let newer = chain.create_twin(&older);
    let holder = db.eventually_one(&generator(&newer, "event_id"));
    db.shows(&generator(&older, "order_status, part_orders_count, orders_held_by"), &[&format!("Active 0 {holder}")]);

    for part in [older.part(0), older.part(1)] {
        chain.mine_at(part.opens_at);
        chain.fill(&part);
    }

    let end = format!("filled {} f", chain.now());
    db.shows(&generator(&older, &format!("{END}, {TOTALS}")), &[&format!("{end} 0 0 0")]);
    db.shows(&generator(&newer, &format!("{END}, {TOTALS}")), &[&format!("{end} 2000 1200 14")]);
}

#[test]
fn an_old_response_that_lacks_our_trade_gives_no_fee_and_is_asked_for_again() {
    let stage = Stage::starting_ago(86_400);
    let (chain, db) = (&stage.gnosis, &stage.db);
    let twap = chain.create(account("alice"), Twap::new(2, 10));
    chain.fill(&twap.part(0));
    chain.mine_at(chain.now() + 86_000);
    let lags = Arc::new(AtomicBool::new(true));
    let is_lagging = lags.clone();
    chain.tamper_with_orderbook(move |entries| {
        for entry in entries.iter_mut().filter(|_| is_lagging.load(Ordering::Relaxed)) {
            let order = if entry.get("order").is_some() { &mut entry["order"] } else { entry };
            order["status"] = json!("expired");
            ["executedSellAmount", "executedBuyAmount", "executedFee"]
                .into_iter()
                .for_each(|name| order[name] = json!("0"));
        }
    });
    let indexer = stage.index();
    let unknown_fees = || {
        let answer = indexer.graphql("{ programmaticOrders { items { summary { partsWithUnknownFee } } } }");
        answer["programmaticOrders"]["items"][0]["summary"]["partsWithUnknownFee"].clone()
    };
    db.shows(&order(&twap.part(0), PROGRESS), &["fulfilled 1000 600 -"]);
    assert_eq!(unknown_fees(), 1);

    lags.store(false, Ordering::Relaxed);

    db.shows(&order(&twap.part(0), PROGRESS), &["fulfilled 1000 600 7"]);
    wait_until("the summary has the fee", || unknown_fees() == 0);
}

#[test]
fn an_archive_node_dates_the_removals_that_nobody_watched() {
    let stage = Stage::starting_ago(2_000);
    let (chain, db) = (&stage.gnosis, &stage.db);
    let [early, late] = ["alice", "bob"].map(|owner| chain.create(account(owner), Twap::new(2, 100)));
    chain.mine_at(early.part(1).valid_to() - 10);
    chain.remove(&early);
    let removed_at = chain.now();
    chain.mine_at(late.part(1).valid_to() + 10);
    chain.remove(&late);
    chain.mine(300);

    let _indexer = stage.launch().env("GNOSIS_ARCHIVE_RPC_URL", &chain.rpc_url(1)).ready();

    let columns = format!("{END}, state_is_estimate");
    db.shows(&generator(&early, &columns), &[&format!("cancelled {removed_at} f f")]);
    db.shows(&generator(&late, &columns), &[&format!("expired {} f f", late.part(1).valid_to())]);
    for (twap, last) in [(&early, "cancelled f"), (&late, "expired f")] {
        db.shows(&order(&twap.part(0), "status, status_is_estimate"), &["expired f"]);
        db.shows(&order(&twap.part(1), "status, status_is_estimate"), &[last]);
    }
    assert_eq!(db.number("select count(*) from event"), 0);
}

#[test]
fn an_archive_node_that_is_down_holds_nothing_up() {
    let stage = Stage::starting_ago(2_000);
    let chain = &stage.gnosis;
    let twap = chain.create(account("alice"), Twap::new(2, 100));
    chain.remove(&twap);
    chain.mine(300);
    chain.set_provider(1, Provider { down: true, ..Provider::default() });

    let indexer = stage.launch().env("GNOSIS_ARCHIVE_RPC_URL", &chain.rpc_url(1)).ready();

    wait_until("the failure is reported", || {
        report(&indexer, Some("gnosis"), "RemovalFinder")["lastError"].is_string()
    });
    assert_eq!(indexer.get("/readyz").0, 200);
    assert_eq!(stage.db.rows(&generator(&twap, "state, ended_at_is_estimate")), ["cancelled t"]);
}
