//! States, summaries and the CSV: the answers that a wallet would otherwise work out from rows.

use alloy::{
    primitives::{U256, address},
    sol_types::SolValue,
};
use cow_indexer::devnet::{Generator, Program, Reply, Start, Twap, account};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    client::{each, get_json, send},
    socket::Socket,
    world::{World, hex},
};
use crate::harness::{
    Stage,
    rows::{generator, parts},
};

#[test]
fn a_summary_says_where_a_twap_stands_and_rest_says_the_same() {
    let world = World::shared();
    let (id, twap) = (world.twap_id(), &world.twap);
    let answer = world.api.graphql(&format!(
        r#"{{ programmaticOrders(where: {{ eventId: "{id}" }}) {{ items {{ state summary {{
            totalParts filledParts expiredParts cancelledParts remainingParts currentPart nextPartAt startsAt endsAt
            sellAmount minBuyAmount executedSellAmount executedBuyAmount filledFraction limitPrice averagePrice surplus
            fees {{ token amount }} appCode
        }} }} }} }}"#
    ));
    let found = &answer["programmaticOrders"]["items"][0];

    let sell_token = world.stage.db.rows(&generator(twap, "sell_token")).remove(0);
    let expected = json!({
        "totalParts": 6, "filledParts": 1, "expiredParts": 2, "cancelledParts": 0, "remainingParts": 3, "currentPart": 4,
        "nextPartAt": twap.part(4).opens_at.to_string(), "startsAt": twap.part(0).opens_at.to_string(),
        "endsAt": twap.part(5).valid_to().to_string(), "sellAmount": "6000", "minBuyAmount": "3000",
        "executedSellAmount": "1000", "executedBuyAmount": "600", "filledFraction": 1.0 / 6.0,
        "limitPrice": "0.5", "averagePrice": "0.6", "surplus": "100",
        "fees": [{ "token": sell_token, "amount": "7" }], "appCode": "Devnet Swap",
    });
    assert_eq!(found["summary"], expected);
    let rest = get_json(&world.api, &format!("/api/generator/{id}/summary?chainId=100"));
    expected.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&rest[name], value, "{name}"));
    assert_eq!((&rest["state"], &rest["buyToken"]["symbol"]), (&found["state"], &json!("COW")));
    assert_eq!(world.api.get(&format!("/api/generator/{id}/summary?chainId=1")).0, 404);
}

#[test]
fn the_state_follows_an_order_to_its_end_and_back_through_a_reorg() {
    let stage = Stage::new();
    let (chain, db, alice) = (&stage.gnosis, &stage.db, account("alice"));
    let _indexer = stage.index();
    let is = |twap: &Generator, state: &str| db.shows(&generator(twap, "state, ended_at is not null"), &[state]);
    let twap = || chain.create(alice, Twap { start: Start::At(chain.now() + 100), ..Twap::new(2, 100) });
    let [filled, half_filled, unfilled, removed] = [(); 4].map(|()| twap());
    let invalid = chain.create(alice, Twap::new(1, 100));
    is(&filled, "scheduled f");
    db.shows(&generator(&invalid, "state"), &["invalid"]);

    chain.mine_at(half_filled.part(0).opens_at);
    is(&filled, "trading f");
    [filled.part(0), half_filled.part(0)].iter().for_each(|part| chain.fill(part));
    chain.remove(&removed);
    is(&removed, "cancelled t");
    let stop_loss = chain.create(alice, Program::StopLoss(chain.now() + 150));
    chain.post(&stop_loss.part(0));
    db.shows(&parts(&stop_loss, "status"), &["open"]);
    chain.remove(&stop_loss);
    is(&stop_loss, "cancelled t");

    chain.mine_at(filled.part(1).opens_at);
    chain.fill(&filled.part(1));
    is(&filled, "filled t");
    db.shows(&generator(&filled, "ended_at"), &[&chain.now().to_string()]);
    chain.rewind(1);
    chain.mine(2);
    is(&filled, "trading f");

    chain.mine_at(unfilled.part(1).valid_to() + 1_000);
    is(&half_filled, "partially_filled t");
    is(&unfilled, "expired t");
    db.shows(&parts(&stop_loss, "status = 'open'"), &["f"]);
    is(&stop_loss, "cancelled t");
}

#[test]
fn parts_and_trades_name_their_tokens_and_owner() {
    let world = World::shared();
    let sell_token = world.stage.db.rows(&generator(&world.twap, "sell_token")).remove(0);
    let filter = format!(r#"chainId: 100, sellToken: "{sell_token}", resolvedOwner: "{}""#, hex("alice"));
    let answer = world.api.graphql(&format!(
        r#"{{ trades(where: {{ {filter}, updatedAtBlock_gte: "0" }}) {{ items {{ orderUid }} }}
              partOrders(where: {{ {filter}, conditionalOrderGeneratorId: "{}" }}, orderBy: "partNumber") {{
                  items {{ partNumber windowStart }}
              }}
              discreteOrders(where: {{ orderUid: "{}" }}) {{ totalCount }} }}"#,
        world.twap_id(),
        world.twap.part(0).uid().to_uppercase(),
    ));

    assert_eq!(each(&answer["trades"]["items"], "orderUid"), json!([world.twap.part(0).uid()]));
    let part = |index| json!({ "partNumber": index + 1, "windowStart": world.twap.part(index).opens_at.to_string() });
    assert_eq!(answer["partOrders"]["items"], Value::from_iter((0..6).map(part)));
    assert_eq!(answer["discreteOrders"]["totalCount"], 1);
}

#[test]
fn a_subscription_since_the_future_is_refused() {
    let world = World::shared();
    let mut socket = Socket::open(&world.api);
    socket.subscribe(r#"subscription { trades(where: { chainId: 100 }, since: "99999999999") { item { orderUid } } }"#);
    let refusal = socket.result()["errors"][0]["message"].to_string();
    assert!(refusal.contains("since") && refusal.contains("99999999999"), "{refusal}");
}

#[test]
fn the_csv_has_whole_tokens_and_no_formula_of_a_stranger() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let twap = chain.create(account("alice"), Twap::new(3, 1_000));
    let (symbol, decimals) = ([0x95, 0xd8, 0x9b, 0x41], [0x31, 0x3c, 0xe5, 0x67]);
    let token = address!("e91d153e0b41518a2ce8dd3d7944fa863463a97d");
    chain.answer_call(token, symbol, Reply::Return("=1+1,\"x\"".abi_encode().into()));
    chain.answer_call(token, decimals, Reply::Return(U256::from(2).abi_encode().into()));
    chain.fill(&twap.part(0));
    let api = stage.index();
    stage.db.shows("select count(*), count(failed_reads) from token", &["2 0"]);
    stage.db.shows(&parts(&twap, "executed_fee"), &["7", "-", "-"]);

    let id = stage.db.rows(&generator(&twap, "event_id")).remove(0);
    let reply = send(api.request(Method::GET, &format!("/api/generator/{id}/parts.csv")));

    assert!(reply.header("content-type").starts_with("text/csv"), "{reply:?}");
    let mut reader = csv::Reader::from_reader(reply.body.as_bytes());
    let lines: Vec<std::collections::HashMap<String, String>> = reader.deserialize().map(Result::unwrap).collect();
    let column = |name: &str| Vec::from_iter(lines.iter().map(|line| line[name].as_str()));
    assert_eq!(column("part"), ["1", "2", "3"]);
    assert_eq!(column("executed_sell_amount"), ["10", "", ""]);
    assert_eq!(column("sell_symbol"), ["'=1+1,\"x\""; 3]);
    assert_eq!(column("fee"), ["0.07", "", ""]);
    let trade = "select to_char(to_timestamp(block_timestamp) at time zone 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SSZ'), tx_hash from trade";
    assert_eq!([format!("{} {}", column("fill_time")[0], column("tx_hash")[0])], stage.db.rows(trade)[..]);

    let filtered = send(api.request(Method::GET, &format!("/api/generator/{id}/parts.csv?status=unconfirmed")));
    assert_eq!(Vec::from_iter(filtered.body.lines().skip(1).map(|line| &line[..2])), ["2,", "3,"]);
    let name = format!("attachment; filename=\"TWAP-11x-COW-{}-unconfirmed-parts.csv\"", &twap.hash.to_string()[..10]);
    assert_eq!(filtered.header("content-disposition"), name);
}

#[test]
fn fee_tokens_and_app_codes_that_rows_lack_are_fetched_in_the_background() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let stop_loss = chain.create(account("alice"), Program::StopLoss(u32::MAX));
    chain.fill(&stop_loss.part(0));
    let indexer = stage.index();
    let known = "select executed_fee_token is not null, app_code from part_order, generator_state";
    db.shows(known, &["t Devnet Swap"]);
    indexer.stop();

    // As the migration leaves what an earlier release has stored.
    db.rows(
        "update part set fee_token = null, lacks_details = true; update generator_state set app_code = null;
         drop schema cow_cache cascade; delete from part_job;
         insert into part_job (chain_id, order_uid, owner, queue, due_at, book_fetched_at, creation_date)
         select chain_id, order_uid, '0x' || substr(order_uid, 67, 40), 'details', 0, book_fetched_at, creation_date from part",
    );
    let _indexer = stage.index();
    db.shows(known, &["t Devnet Swap"]);
}
