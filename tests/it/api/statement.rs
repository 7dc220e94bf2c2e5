//! A user's statement, held against the summaries and against what the script traded.

use std::collections::{BTreeMap, HashMap};

use cow_indexer::devnet::{Program, Quote, Twap, UNKNOWN_HANDLER, account};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    client::{each, get_json, list, send},
    world::{World, hex},
};
use crate::harness::{Stage, eventually, rows::generator};

const USERS: [&str; 3] = ["alice", "bob", "carol"];

fn units(value: &Value) -> u128 {
    value.as_str().map_or(0, |text| text.parse().unwrap())
}

#[test]
fn a_statements_sums_equal_the_summaries() {
    let (stage, mut random) = (Stage::starting_ago(2_000), fastrand::Rng::with_seed(7));
    let chain = &stage.gnosis;
    let sheds = USERS.map(|user| chain.build_shed(account(user)));
    let (mut scripted, mut filled_orders) = (Vec::new(), 0);
    for _ in 0..30 {
        let user = random.usize(..USERS.len());
        let owner = if random.bool() { account(USERS[user]) } else { sheds[user] };
        let part_amount = 10 * random.u128(1..1 << 90);
        let is_twap = random.bool();
        let program =
            if is_twap { Twap { part_amount, ..Twap::new(3, 10) }.into() } else { Program::StopLoss(u32::MAX) };
        let order = chain.create(owner, program);
        // What it sold, what it bought, and its fees. The devnet pays 6 for 10.
        let mut sums = [0; 3];
        // Of its quoted parts: how many, what they were promised, and what they bought.
        let mut quoted = [0; 3];
        for part in (0..if is_twap { 3 } else { 1 }).map(|index| order.part(index)) {
            chain.mine_at(part.opens_at);
            let shares = if is_twap { vec![100; random.usize(..2)] } else { vec![random.u8(1..25); random.usize(..5)] };
            if shares.is_empty() {
                continue;
            }
            let fee = random.u64(1..1_000);
            chain.amend(&part, |entry| entry.fee = fee);
            if is_twap && random.bool() {
                let buy_amount = part_amount / 10 * random.u128(5..8);
                chain.post_quoted(&part, Quote { sell_amount: part_amount, buy_amount, fee_amount: 0 });
                quoted = [quoted[0] + 1, quoted[1] + buy_amount, quoted[2] + part_amount / 10 * 6];
            }
            chain.in_one_block(|| shares.iter().for_each(|share| chain.fill_partly(&part, *share)));
            let percent: u128 = shares.iter().copied().map(u128::from).sum();
            let sold = if is_twap { part_amount } else { 10 * percent };
            sums = [sums[0] + sold, sums[1] + sold / 10 * 6, sums[2] + u128::from(fee)];
            filled_orders += 1;
        }
        scripted.push((USERS[user], order, sums, quoted));
    }
    let api = stage.index();
    stage.db.shows("select count(*) from part_order where executed_fee > 0", &[&filled_orders.to_string()]);
    let quoted_orders: u128 = scripted.iter().map(|(.., quoted)| quoted[0]).sum();
    stage.db.shows("select count(quoted_amount) from part_order", &[&quoted_orders.to_string()]);

    for user in USERS {
        let path = format!("/api/statement?owner={}", hex(user).to_uppercase());
        let statement = get_json(&api, &path);
        let mut stated = BTreeMap::<String, [u128; 3]>::new();
        for fill in list(&statement) {
            let sums = stated.entry(fill["conditional_order_generator_id"].as_str().unwrap().into()).or_default();
            sums.iter_mut()
                .zip(["sell_units", "buy_units", "fee_units"])
                .for_each(|(sum, name)| *sum += units(&fill[name]));
        }
        for (_, order, sums, [quoted_parts, promised, bought]) in scripted.iter().filter(|(of, ..)| *of == user) {
            let id = stage.db.rows(&generator(order, "event_id")).remove(0);
            let summary = get_json(&api, &format!("/api/generator/{id}/summary"));
            let summarised =
                [&summary["executedSellAmount"], &summary["executedBuyAmount"], &summary["fees"][0]["amount"]];
            assert_eq!([stated.remove(&id).unwrap_or_default(), summarised.map(units)], [*sums; 2], "{id}");

            let own = list(&statement).iter().filter(|fill| fill["conditional_order_generator_id"] == *id);
            let gains = Vec::from_iter(own.filter_map(|fill| fill["versus_quote_bps"].as_str()));
            assert!(gains.iter().all(|gain| ["2000", "0", "-1428.57"].contains(gain)), "{gains:?}");
            assert_eq!(
                [json!(gains.len()), summary["quotedParts"].clone()],
                [0; 2].map(|_| json!(*quoted_parts as u64))
            );
            let gain = (*promised > 0).then(|| (*bought as f64 / *promised as f64 * 1e6 - 1e6).round() / 100.0);
            assert_eq!(summary["versusQuoteBps"].as_f64(), gain, "{id}");
        }
        assert_eq!(stated, BTreeMap::new(), "these are not {user}'s");

        // Two periods that meet list each fill once.
        let middle = list(&statement)[list(&statement).len() / 2]["time"].as_str().unwrap();
        let next_second =
            humantime::parse_rfc3339(middle).unwrap().duration_since(std::time::UNIX_EPOCH).unwrap().as_secs() + 1;
        let halves = [format!("to={middle}"), format!("from={next_second}")]
            .map(|period| get_json(&api, &format!("{path}&{period}")));
        assert_eq!([list(&halves[0]), list(&halves[1])].concat(), list(&statement));
        assert_eq!(list(&halves[0]).last().unwrap()["time"], middle);
    }
}

#[test]
fn a_statement_covers_all_chains_and_flash_loans_in_both_formats() {
    let world = World::shared();
    let path = format!("/api/statement?owner={}", hex("alice"));
    assert_eq!(list(&get_json(&world.api, &path)).len(), 3);
    let fills = get_json(&world.api, &format!("{path}&chainId=100&from=&to="));
    assert_eq!(each(&fills, "order_type"), json!(["TWAP", "FlashLoan"]));
    assert_eq!(each(&fills, "fee"), json!(["0.000000000000000007", null]));

    let reply = send(world.api.request(Method::GET, &format!("{path}&chainId=100&format=CSV")));
    let mut reader = csv::Reader::from_reader(reply.body.as_bytes());
    let line: HashMap<String, String> = reader.deserialize().next().unwrap().unwrap();
    let cells =
        ["chain", "order_uid", "sell_symbol", "sell_amount", "sell_units", "price"].map(|name| line[name].as_str());
    assert_eq!(cells, ["gnosis", &world.twap.part(0).uid(), "WXDAI", "0.000000000000001", "1000", "0.6"]);

    world.api.answers(&format!("{path}&from=31/03/2026"), 400, "a date such as");
    world.api.answers(&format!("{path}&from=2026-04-01&to=2026-03-31"), 400, "before `from`");
    world.api.answers(&format!("{path}&chainId=5"), 404, "chain 5 is not indexed");
}

#[test]
fn a_statement_that_may_lack_fills_says_so() {
    let stage = Stage::starting_ago(2_000);
    let chain = &stage.gnosis;
    let swap = chain.create(account("alice"), Program::StopLoss(u32::MAX));
    chain.create(account("alice"), Program::Raw(UNKNOWN_HANDLER, Default::default()));
    chain.fill(&swap.part(0));
    let traded_at = chain.now();
    let api = stage.launch().env("READINESS_MAX_LAG_SECONDS", "1000").start();
    let gaps = |period: &str| {
        let path = format!("/api/statement?owner={}&format=csv&{period}", hex("alice"));
        eventually(|| {
            let reply = send(api.request(Method::GET, &path));
            let is_marked = reply.header("content-disposition").contains("incomplete");
            (reply.status == 200).then(|| format!("{} {is_marked}", reply.header("may-lack-fills"))).ok_or(reply.body)
        })
    };
    assert_eq!(gaps(""), "index_behind true");
    assert_eq!(gaps(&format!("to={}", traded_at - 1)), " false");

    // A trade that is no known part may be one of the unknown handler's.
    stage.db.rows(
        "insert into unmatched_trade select chain_id, overlay(order_uid placing 'abcdef' from 3), tx_hash, block_number,
                block_timestamp - 1, log_index, sell_amount, buy_amount, fee_amount from matched_trade",
    );
    assert_eq!(gaps(&format!("to={}", traded_at - 1)), "unread_history true");
    let found = api.graphql("{ programmaticOrders { items { summary { mayLackParts } } } }");
    assert_eq!(each(&each(&found["programmaticOrders"]["items"], "summary"), "mayLackParts"), json!([false, true]));
}

#[test]
fn a_long_statement_has_each_fill_once() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let order = chain.create(account("alice"), Program::StopLoss(u32::MAX)).part(0);
    // One more than fits a slice, all in one second.
    chain.in_one_block(|| (0..2_001).for_each(|fill| chain.fill_partly(&order, (fill % 100 == 0).into())));
    let api = stage.index();
    stage.db.shows("select count(*) from trade", &["2001"]);

    let fills = get_json(&api, &format!("/api/statement?owner={}", hex("alice")));
    let sold: u128 = list(&fills).iter().map(|fill| units(&fill["sell_units"])).sum();
    assert_eq!((list(&fills).len(), sold), (2_001, 210));
}

#[test]
fn the_views_agree_with_each_other_and_generators_sort_by_amount() {
    let world = World::shared();
    let ours = format!("event_id = '{}'", world.twap_id());
    let summary = "app_code, total_parts, filled_parts, sell_amount, limit_price, average_price, surplus";
    world
        .stage
        .db
        .shows(&format!("select {summary} from order_summary where {ours}"), &["Devnet Swap 6 1 6000 0.5 0.6 100"]);
    let agreement = "select count(*), count(*) filter (where executed_sell_amount = sold) from order_summary
                     join (select conditional_order_generator_id as event_id, sum(sell_units) as sold from fill group by 1) f using (event_id)";
    assert_eq!(world.stage.db.rows(agreement), ["4 4"]);

    let found = world.api.graphql(
        r#"{ programmaticOrders(where: { appCode: "Devnet Swap", executedSellAmount_gt: "270" },
                                orderBy: "executedSellAmount", orderDirection: "desc") { items { executedSellAmount } } }"#,
    );
    assert_eq!(each(&found["programmaticOrders"]["items"], "executedSellAmount"), json!(["1250", "1000", "400"]));
}
