//! Nothing that anyone can put on chain crashes us, stalls a chain or starves honest orders.

use alloy::primitives::{Bytes, U256};
use cow_indexer::devnet::{PollAnswer, Program, Start, TWAP_HANDLER, Twap, UNKNOWN_HANDLER, account};

use crate::harness::{
    Indexer, Stage,
    rows::{generator, order, parts},
};

fn honest_orders_still_flow(stage: &Stage, indexer: &Indexer) {
    let chain = &stage.gnosis;
    let part = chain.create(account("honest"), Twap::new(2, 600)).part(0);
    chain.fill(&part);
    let swap = chain.create(account("honest"), Program::PerpetualSwap);
    chain.answer_polls(&swap, PollAnswer::Tradeable(swap.order(chain.now() + 600).into()));

    stage.db.shows(&order(&part, "status"), &["fulfilled"]);
    stage.db.shows(&parts(&swap, "status"), &["unconfirmed"]);
    indexer.answers("/readyz", 200, "");
    assert!(!indexer.log().contains("being rebuilt"), "an actor died");
}

#[test]
fn a_handler_that_burns_all_gas_is_isolated() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let hog = chain.create(account("mallory"), Program::Raw(UNKNOWN_HANDLER, Bytes::new()));
    chain.answer_polls(&hog, PollAnswer::BurnGas);
    let neighbour = chain.create(account("alice"), Program::PerpetualSwap);
    chain.answer_polls(&neighbour, PollAnswer::Tradeable(neighbour.order(chain.now() + 600).into()));
    let indexer = stage.index();

    let backed_off = "order_status, limit_hit, next_check_block - last_check_block >= 50";
    stage.db.shows(&generator(&hog, backed_off), &["Active gas t"]);
    stage.db.shows(&generator(&neighbour, "order_status, limit_hit, part_orders_count"), &["Active - 1"]);
    honest_orders_still_flow(&stage, &indexer);
}

#[test]
fn extreme_inputs_are_stored_and_bounded() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let indexer = stage.index();
    let create = |program| chain.create(account("mallory"), program);

    let endless = create(Twap::new(u32::MAX, 60).into());
    let last_seconds = create(Twap { start: Start::At(u32::MAX - 250), ..Twap::new(5, 100) }.into());
    let rich = create(Twap { part_amount: u128::MAX, ..Twap::new(2, 600) }.into());
    chain.fill(&rich.part(0));
    let all_ones = create(Program::Raw(TWAP_HANDLER, vec![0xff; 320].into()));
    let empty = create(Program::Raw(TWAP_HANDLER, Bytes::new()));
    let bulky = create(Program::Raw(UNKNOWN_HANDLER, vec![0; 500_000].into()));

    db.shows(&generator(&bulky, "limit_hit, length(static_input)"), &["input_size 1000002"]);
    db.shows(&generator(&endless, "limit_hit, all_candidates_known"), &["too_many_parts f"]);
    db.shows(&parts(&endless, "order_uid"), &[&endless.part(0).uid()]);
    db.shows(&parts(&last_seconds, "valid_to"), &["4294967144", "4294967244"]);
    db.shows(&order(&rich.part(0), "executed_sell_amount"), &[&u128::MAX.to_string()]);
    for garbled in [&all_ones, &empty] {
        db.shows(&generator(garbled, "decode_error, part_orders_count"), &["invalid_static_input 0"]);
    }
    honest_orders_still_flow(&stage, &indexer);
}

#[test]
fn extreme_poll_answers_are_stored_and_bounded() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    for answer in [
        PollAnswer::Never(b"a\0b\xffc".into()),
        PollAnswer::TryAtBlock(U256::MAX),
        PollAnswer::TryAtEpoch(U256::MAX),
        PollAnswer::Revert(Bytes::new()),
        PollAnswer::Revert(vec![0xff; 200_000].into()),
        // A handler can use ComposableCoW's own error, which must not pass for a removal.
        PollAnswer::Revert(alloy::primitives::keccak256("SingleOrderNotAuthed()")[..4].to_vec().into()),
    ] {
        chain.answer_polls(&chain.create(account("mallory"), Program::Raw(UNKNOWN_HANDLER, Bytes::new())), answer);
    }
    let indexer = stage.index();

    stage.db.shows(
        "select order_status, last_poll_result from conditional_order_generator order by event_id",
        &[
            "Completed pollNever:a\u{fffd}b\u{fffd}c",
            "Active tryAtBlock",
            "Active tryAtEpoch",
            "Active tryNextBlock",
            "Active tryNextBlock",
            "Active tryNextBlock",
        ],
    );
    honest_orders_still_flow(&stage, &indexer);
}

#[test]
fn an_owner_who_floods_us_with_generators_hits_a_limit() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let indexer = stage.index();

    for count in [1_000, 50] {
        chain.in_one_block(|| {
            (0..count).for_each(|_| drop(chain.create(account("mallory"), Program::StopLoss(u32::MAX))))
        });
    }

    let limits = "select limit_hit, count(*), sum(part_orders_count) from programmatic_order group by 1 order by 1";
    stage.db.shows(limits, &["owner_generators 50 0", "- 1000 1000"]);
    honest_orders_still_flow(&stage, &indexer);
}

#[test]
fn an_owner_who_floods_us_with_parts_is_polled_instead() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let indexer = stage.index();

    chain.in_one_block(|| [(); 3].map(|()| chain.create(account("mallory"), Twap::new(100_000, 600))));

    stage.db.shows("select limit_hit, part_orders_count from programmatic_order", &["owner_parts 1"; 3]);
    honest_orders_still_flow(&stage, &indexer);
}

#[test]
fn many_owners_who_flood_us_with_parts_meet_the_chains_budget() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let indexer = stage.index();

    // Many blocks at once would count as downtime, and readiness would wait for all of these parts.
    chain.in_one_block(|| {
        for number in 0..20 {
            chain.create(account(&format!("mallory {number}")), Twap::new(100_000, 600));
        }
    });
    let long = chain.create(account("alice"), Twap::new(365, 86_400));

    let limits = "select limit_hit, count(*) from programmatic_order where decoded_params->>'n' = '100000' group by 1 order by 1";
    stage.db.shows(limits, &["chain_parts 18", "- 2"]);
    stage.db.shows(&generator(&long, "limit_hit, part_orders_count"), &["- 365"]);
    honest_orders_still_flow(&stage, &indexer);
}
