//! The sentences that REST gives for an order, and its timeline.

use cow_indexer::devnet::{PollAnswer, Program, Twap, account};
use serde_json::{Value, json};

use super::{
    client::{each, get_json, list},
    world::World,
};
use crate::harness::{
    Stage,
    rows::{generator, parts},
};

#[test]
fn lookup_gives_each_order_its_sentences() {
    let world = World::shared();
    let found = |text: String| get_json(&world.api, &format!("/api/lookup?text={text}"));

    let stop_loss = found(world.stop_loss.uid())["generators"]["items"][0]["text"].take();
    let sold = "Sold 40% of it: 0.0000000000000004 WXDAI for 0.00000000000000024 COW, 20% better than the limit.";
    assert_eq!(stop_loss[0], sold);
    assert!(stop_loss[2].as_str().unwrap().starts_with("It sells only while its oracles price one WXDAI at "));
    let removed = found(format!("{:#x}", world.shed))["generators"]["items"].take();
    let removed = list(&removed).iter().find(|order| order["state"] == "cancelled").unwrap();
    // Its start was never read and none of its parts was posted, so it may have started in the past.
    let end = removed["text"][1].as_str().unwrap();
    assert!(
        end.starts_with("It ended at some time between ") && end.contains("Its owner has removed it, but"),
        "{end}"
    );
    let loan = found(world.flash_loan.uid())["flashLoanOrders"]["items"][0]["text"][0].take();
    assert!(
        loan.as_str().unwrap().starts_with("Sold 0.000000000000001 WXDAI for 0.0000000000000006 COW on "),
        "{loan}"
    );
}

#[test]
fn a_timeline_joins_history_to_events_and_tells_a_run_of_parts_once() {
    let stage = Stage::starting_ago(1_000);
    let (chain, db) = (&stage.gnosis, &stage.db);
    let twap = chain.create(account("alice"), Twap { part_amount: 10_u128.pow(19), ..Twap::new(200, 100) });
    chain.fill(&twap.part(0));
    chain.mine_at(twap.part(4).opens_at);
    let swap = chain.create(account("bob"), Program::PerpetualSwap);
    let order = swap.order(chain.now() + 900);
    chain.answer_polls(&swap, PollAnswer::Tradeable(order.clone().into()));
    let api = stage.index();
    db.shows(&parts(&swap, "status"), &["unconfirmed"]);
    chain.fill(&order);
    chain.fill(&twap.part(4));
    db.shows("select count(*) from event where kind = 'part_traded'", &["2"]);
    chain.remove(&twap);
    db.shows("select count(*) from event where kind = 'part_cancelled'", &["195"]);
    db.shows("select count(*), count(failed_reads) from token", &["2 0"]);

    let [id, swap_id] = [&twap, &swap].map(|order| db.rows(&generator(order, "event_id")).remove(0));
    let timeline = |query: &str| get_json(&api, &format!("/api/generator/{id}/timeline?{query}"))["items"].take();
    let all = timeline("");
    let is_told = |entry: &&Value| entry["kind"] != "part_posted";
    let texts = Vec::from_iter(all.as_array().unwrap().iter().filter(is_told).map(|entry| &entry["text"]));
    assert_eq!(
        texts,
        [
            "The owner cancelled the order.",
            "Parts 6 to 200 were cancelled. The whole order was cancelled.",
            "Part 5 sold 10 WXDAI for 6 COW.",
            "Parts 2 to 4 expired. Nobody posted them. The cause was not observed.",
            "Part 1 sold 10 WXDAI for 6 COW.",
            "The order was created, to sell WXDAI for COW.",
        ]
    );
    assert_eq!(each(&timeline("before=4&limit=2"), "kind"), json!(["part_expired", "part_traded"]));

    let text = get_json(&api, &format!("/api/generator/{swap_id}/summary"))["text"].take();
    assert_eq!(text[0], "Filled 1 order: 0.000000000000001 WXDAI for 0.0000000000000006 COW.");
    assert_eq!(text[2], "It swaps between WXDAI and COW until it is cancelled.");

    chain.answer_polls(&swap, PollAnswer::Tradeable(swap.order(chain.now() + 2_000).into()));
    chain.set_balance(swap.owner, 0);
    let _mining = chain.mine_every(std::time::Duration::from_millis(200));
    api.answers(
        &format!("/api/generator/{swap_id}/summary"),
        200,
        "holds 0 WXDAI of the 0.000000000000001 WXDAI needed.",
    );
}
