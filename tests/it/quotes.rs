//! The orderbook's quotes: what they promised, what they explain, and how they are fetched.

use std::{collections::HashMap, time::Duration};

use cow_indexer::devnet::{Program, Quote, Twap, account};
use serde_json::json;

use crate::{
    api::client::get_json,
    harness::{
        Stage,
        rows::{generator, order, parts},
    },
};

const OPEN_OBSTACLES: &str = "select kind, detail from obstacle where until_block is null";

/// For a part that sells 1,000 for at least 500.
fn quote(buy_amount: u128, fee_amount: u128) -> Quote {
    Quote { sell_amount: 1_000, buy_amount, fee_amount }
}

#[test]
fn a_part_outside_the_market_waits_until_it_fills_or_closes_and_yields_to_the_owners_obstacles() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _mining = chain.mine_every(Duration::from_millis(100));
    let twap = chain.create(account("alice"), Twap::new(3, 100_000));
    chain.post_quoted(&twap.part(0), quote(500, 30));
    chain.mine(20);
    let _indexer = stage.index();
    let (state, short) = (generator(&twap, "state"), "price the market was 3% short of its limit when it was posted");
    db.shows(OPEN_OBSTACLES, &[short]);
    db.shows(&state, &["waiting"]);
    assert_eq!(db.rows("select since_is_estimate from obstacle"), ["t"]);

    chain.set_balance(twap.owner, 0);
    db.shows(OPEN_OBSTACLES, &["balance -"]);
    chain.set_balance(twap.owner, 10_000);
    db.shows(OPEN_OBSTACLES, &[short]);
    chain.fill(&twap.part(0));
    db.shows(OPEN_OBSTACLES, &[]);
    db.shows(&state, &["trading"]);

    chain.post_quoted(&twap.part(1), quote(600, 2_000));
    chain.mine_at(twap.part(1).opens_at);
    db.shows(OPEN_OBSTACLES, &["too_small the network fee was 200% of the amount sold when it was posted"]);
    db.shows(&state, &["blocked"]);
    chain.mine_at(twap.part(2).opens_at);
    db.shows(OPEN_OBSTACLES, &[]);
    db.shows(&order(&twap.part(1), "cause, quoted_amount"), &["too_small 0"]);
    let told = "select data ->> 'cause', data ->> 'detail' like '%200\\%%' from event where kind = 'part_expired'";
    db.shows(told, &["too_small t"]);
}

#[test]
fn quotes_of_history_come_after_readiness_explain_its_parts_and_stay_in_the_cache() {
    const PARTS: u32 = 600;
    let stage = Stage::starting_ago(20_000);
    let (chain, db) = (&stage.gnosis, &stage.db);
    // These are enough parts for the owner's history to be read, which has no quotes.
    let twap = chain.create(account("alice"), Twap::new(PARTS, 10));
    let quotes = [Some(quote(400, 0)), Some(quote(550, 100)), Some(quote(550, 0)), None];
    (0..PARTS).for_each(|index| chain.amend(&twap.part(index), |entry| entry.quote = quotes[index as usize % 4]));
    chain.mine_at(chain.now() + 19_000);
    // A check within a few blocks of the creation would count as having watched all the time between.
    chain.mine(20);

    let indexer = stage.index();
    let causes = "select cause, quoted_amount, count(*) from part_order group by 1, 2 order by 1, 2";
    let explained = ["too_small 495 150", "price 400 150", "unobserved 550 150", "unobserved - 150"];
    db.shows(causes, &explained);
    db.shows("select count(*) from part where not quote_is_known", &["0"]);
    let requests = chain.take_orderbook_requests();
    let by_uid = requests.iter().skip_while(|request| request.uids.is_empty());
    assert_eq!(Vec::from_iter(by_uid.map(|request| request.uids.len())), [128, 128, 128, 128, 88]);
    assert_eq!(db.rows("select count(*) from event"), ["0"]);

    indexer.stop();
    db.rows("drop schema public cascade; create schema public");
    chain.set_orderbook_down(true);
    let _indexer = stage.index();
    db.shows(causes, &explained);
}

#[test]
fn an_upgraded_index_is_ready_without_its_quotes_and_fetches_them_when_it_can() {
    let stage = Stage::starting_ago(2_000);
    let (chain, db) = (&stage.gnosis, &stage.db);
    let twap = chain.create(account("alice"), Twap::new(2, 10));
    chain.fill(&twap.part(0));
    chain.post(&twap.part(1));
    chain.mine_at(chain.now() + 1_900);
    let indexer = stage.index();
    db.shows("select count(*) from part_job", &["0"]);
    indexer.stop();

    // As the migration leaves what an earlier release has stored.
    db.rows(
        "update part set quote_is_known = false; alter table cow_cache.order_uid_cache drop has_quote;
         alter table cow_cache.composable_order drop has_quote",
    );
    (0..2).for_each(|index| chain.post_quoted(&twap.part(index), quote(480, 0)));
    chain.set_orderbook_down(true);
    let indexer = stage.index();
    indexer.answers("/readyz", 200, "");
    assert_eq!(db.rows(&parts(&twap, "quoted_amount")), ["-"; 2]);
    chain.set_orderbook_down(false);
    db.shows(&parts(&twap, "quoted_amount, cause"), &["480 -", "480 price"]);
    db.shows("select quoted_parts, versus_quote_bps from order_summary", &["1 2500.0"]);
    let timeline = format!("/api/generator/{}/timeline", db.rows(&generator(&twap, "event_id"))[0]);
    indexer.answers(&timeline, 200, "Part 2 expired: the market was 4% short of its limit when it was posted.");
}

#[test]
fn an_order_whose_quote_cannot_be_fetched_holds_up_neither_readiness_nor_the_others() {
    let stage = Stage::starting_ago(20_000);
    let (chain, db) = (&stage.gnosis, &stage.db);
    let twap = chain.create(account("alice"), Twap::new(600, 10));
    (0..600).for_each(|index| chain.post_quoted(&twap.part(index), quote(550, 0)));
    chain.mine_at(chain.now() + 19_000);
    let odd = twap.part(7).uid();
    // Only `by_uids` wraps its orders, so the owner's history still has this one whole.
    chain.tamper_with_orderbook(move |entries| {
        let orders = entries.iter_mut().filter_map(|entry| entry.get_mut("order"));
        orders.filter(|order| order["uid"] == *odd).for_each(|order| order["status"] = "parked".into());
    });

    let indexer = stage.index();
    db.shows("select count(quoted_amount) from part_order", &["599"]);
    assert_eq!(indexer.get("/readyz").0, 200);
}

#[test]
fn the_summary_the_views_and_the_files_hold_sell_and_buy_orders_against_their_quotes() {
    let stage = Stage::starting_ago(2_000);
    let (chain, db) = (&stage.gnosis, &stage.db);
    let selling = chain.create(account("alice"), Twap::new(3, 100));
    for (index, (quote, bought)) in (0..).zip([(Some(quote(625, 40)), 603), (Some(quote(1_000, 0)), 989), (None, 700)])
    {
        let part = selling.part(index);
        chain.mine_at(part.opens_at + 1);
        chain.amend(&part, |entry| entry.quote = quote);
        chain.fill_for(&part, 1_000, bought);
    }
    // It buys 500 for at most 1,000, is quoted 800, and pays 780 in two fills.
    let buying = chain.create(account("bob"), Program::BuyingStopLoss(u32::MAX));
    chain.post_quoted(&buying.part(0), Quote { sell_amount: 790, buy_amount: 500, fee_amount: 10 });
    chain.fill_for(&buying.part(0), 400, 250);
    chain.fill_for(&buying.part(0), 380, 250);
    let api = stage.index();

    let fills = "select quoted_price, versus_quote_bps from fill order by block_number";
    db.shows(fills, &["0.6 50", "1 -110", "- -", "0.625 0", "0.625 500"]);
    let summaries = "select quoted_parts, quoted_price, versus_quote_bps from order_summary order by 1 desc";
    db.shows(summaries, &["2 0.8 -50.0", "1 0.625 250.0"]);
    let found = api.graphql(
        r#"{ programmaticOrders(orderBy: "creationDate") { items {
            summary { quotedParts quotedPrice versusQuoteBps } partOrders(orderBy: "sortKey") { items { quotedAmount } }
        } } }"#,
    );
    let summary = json!({ "quotedParts": 1, "quotedPrice": "0.625", "versusQuoteBps": 250.0 });
    let expected = json!({ "summary": summary, "partOrders": { "items": [{ "quotedAmount": "800" }] } });
    assert_eq!(found["programmaticOrders"]["items"][1], expected);

    let lines = [&selling, &buying].map(|order| {
        let id = db.rows(&generator(order, "event_id")).remove(0);
        let file = api.get(&format!("/api/generator/{id}/parts.csv")).1;
        let line: HashMap<String, String> =
            csv::Reader::from_reader(file.as_bytes()).deserialize().next().unwrap().unwrap();
        ["quoted_amount", "quoted_symbol", "quoted_units", "quoted_price"].map(|name| line[name].clone()).join(" ")
    });
    assert_eq!(lines, ["0.0000000000000006 COW 600 0.6", "0.0000000000000008 WXDAI 800 0.625"]);
    let statement = get_json(&api, &format!("/api/statement?owner={}", selling.owner));
    assert_eq!([&statement[1]["quoted_price"], &statement[1]["versus_quote_bps"]], ["1", "-110"]);
}
