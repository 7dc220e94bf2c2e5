//! Cases from the field, and the explanation of each outcome.

use cow_indexer::devnet::{PollAnswer, Program, ProofLayout, Start, Twap, account};

use crate::harness::{
    Stage,
    rows::{PROGRESS, TOTALS, generator, order, parts},
};

#[test]
fn a_part_filled_just_before_its_twap_is_removed_stays_fulfilled() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    chain.set_orderbook_down(true);

    let twap = chain.create(account("alice"), Twap::new(2, 600));
    chain.fill(&twap.part(0));
    chain.remove(&twap);

    db.shows(&parts(&twap, "status, status_reason"), &["fulfilled filled", "cancelled parent_removed"]);
    db.shows(&generator(&twap, "order_status, fill_status"), &["Cancelled partial"]);
}

#[test]
fn other_orders_flow_while_a_huge_twap_is_created_and_removed() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    let a_fill_shows = || {
        let part = chain.create(account("bob"), Twap::new(2, 600)).part(0);
        chain.fill(&part);
        db.shows(&order(&part, "status"), &["fulfilled"]);
    };

    let huge = chain.create(account("alice"), Twap::new(17_000, 600));
    a_fill_shows();
    db.shows(&generator(&huge, "part_orders_count, all_candidates_known"), &["17000 t"]);
    chain.remove(&huge);
    a_fill_shows();

    db.shows("select count(*) from discrete_order where status_reason = 'parent_removed'", &["17000"]);
    assert_eq!(db.rows(&generator(&huge, "order_status, part_orders_count")), ["Cancelled 17000"]);
}

#[test]
fn a_long_twap_pages_stably_and_its_totals_match() {
    let stage = Stage::starting_ago(20_000);
    let chain = &stage.gnosis;
    let twap = chain.create(account("alice"), Twap::new(1_500, 10));
    for part in (0..1_500).step_by(10).map(|index| twap.part(index)) {
        chain.mine_at(part.opens_at);
        chain.fill(&part);
    }
    chain.mine_at(twap.part(1_499).valid_to() + 1);
    let indexer = stage.index();
    stage.db.shows(
        &generator(&twap, &format!("order_status, fill_status, {TOTALS}")),
        &["Completed partial 150000 90000 1050"],
    );

    let mut listed = Vec::new();
    for offset in (0..1_500).step_by(400) {
        let page = indexer.graphql(&format!(
            "{{ partOrders(orderBy: \"sortKey\", orderDirection: \"asc\", limit: 400, offset: {offset})
                {{ totalCount items {{ orderUid status }} }} }}"
        ));
        assert_eq!(page["partOrders"]["totalCount"], 1_500);
        listed.extend(page["partOrders"]["items"].as_array().unwrap().iter().cloned());
    }
    assert_eq!(listed.len(), 1_500);
    for (index, item) in (0..).zip(listed) {
        assert_eq!(item["orderUid"], twap.part(index).uid());
        assert_eq!(item["status"], if index % 10 == 0 { "fulfilled" } else { "expired" });
    }
}

#[test]
fn parts_that_are_never_posted_stay_listed_and_expire() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    let twap = chain.create(account("alice"), Twap::new(2, 100));
    db.shows(&parts(&twap, "status, status_reason"), &["unconfirmed -"; 2]);
    chain.mine_at(twap.part(1).opens_at);
    db.shows(&parts(&twap, "status, status_reason"), &["expired never_posted", "unconfirmed -"]);
    chain.mine_at(twap.part(1).valid_to() + 1);
    db.shows(&parts(&twap, "status, status_reason"), &["expired never_posted"; 2]);
    db.shows(&generator(&twap, "order_status, fill_status, part_orders_count"), &["Completed none 2"]);
}

#[test]
fn a_fee_that_the_orderbook_reports_late_reaches_part_and_parent() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    let twap = chain.create(account("alice"), Twap::new(2, 600));
    chain.amend(&twap.part(0), |entry| entry.fee = 0);
    chain.fill(&twap.part(0));
    db.shows("select status, executed_fee from cow_cache.order_uid_cache", &["fulfilled 0"]);
    db.shows(&order(&twap.part(0), PROGRESS), &["fulfilled 1000 600 0"]);

    chain.amend(&twap.part(0), |entry| entry.fee = 42);

    db.shows(&order(&twap.part(0), PROGRESS), &["fulfilled 1000 600 42"]);
    assert_eq!(db.rows(&generator(&twap, TOTALS)), ["1000 600 42"]);
}

#[test]
fn a_huge_log_index_between_two_normal_ones_loses_none_of_the_three() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let _indexer = stage.index();

    chain.in_one_block(|| {
        for index in [0, 0xffff_fffc, 2] {
            chain.set_next_log_index(index);
            chain.create(account("alice"), Twap::new(2, 600));
        }
    });

    let query = "select right(event_id, 16)::bigint, part_orders_count from programmatic_order order by event_id";
    stage.db.shows(query, &["0 2", "4294967292 2", "2 2"]);
}

#[test]
fn each_way_to_end_has_its_reason() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    let valid_to = chain.now() + 100;
    let generators = [(); 7].map(|()| chain.create(account("alice"), Program::StopLoss(valid_to)));
    let orders = generators.each_ref().map(|generator| generator.part(0));

    chain.fill_partly(&orders[0], 30);
    chain.fill_partly(&orders[0], 70);
    chain.fill_partly(&orders[1], 30);
    chain.post(&orders[3]);
    chain.remove(&generators[4]);
    chain.invalidate(&orders[5]);
    chain.amend(&orders[6], |entry| entry.cancelled = true);
    db.shows(&generator(&generators[4], "order_status"), &["Cancelled"]);
    chain.mine_at(valid_to + 1);

    db.shows(
        "select status, status_reason, fill_status, order_status from discrete_order
         join conditional_order_generator on event_id = conditional_order_generator_id order by event_id",
        &[
            "fulfilled filled full Completed",
            "expired partially_filled partial Completed",
            "expired never_posted none Completed",
            "expired posted_not_filled none Completed",
            "cancelled parent_removed none Cancelled",
            "cancelled invalidated none Completed",
            "cancelled cancelled_on_orderbook none Completed",
        ],
    );
    assert_eq!(db.rows("select sell_amount from trade order by block_number"), ["300", "700", "300"]);
}

#[test]
fn a_twap_that_the_contract_rejects_says_why_and_has_no_parts() {
    let stage = Stage::new();
    let valid = Twap::new(2, 100);
    for twap in [
        Twap { parts: 1, ..valid },
        Twap { interval: 0, ..valid },
        Twap { span: 101, ..valid },
        Twap { part_amount: 0, ..valid },
        Twap { start: Start::At(u32::MAX), ..valid },
        valid,
    ] {
        stage.gnosis.create(account("alice"), twap);
    }
    let _indexer = stage.index();

    assert_eq!(
        stage.db.rows("select invalid_reason, part_orders_count from programmatic_order order by event_id"),
        [
            "invalid num parts 0",
            "invalid frequency 0",
            "invalid span 0",
            "invalid part sell amount 0",
            "invalid start time 0",
            "- 2"
        ]
    );
}

#[test]
fn leaves_of_a_merkle_root_are_generators_until_it_is_replaced() {
    let stage = Stage::new();
    let (chain, db, alice) = (&stage.gnosis, &stage.db, account("alice"));
    let _indexer = stage.index();

    let [twap, swap] = chain.set_root(alice, [Twap::new(2, 600).into(), Program::PerpetualSwap], ProofLayout::Tuples);
    chain.fill(&twap.part(0));
    chain.answer_polls(&swap, PollAnswer::Tradeable(swap.order(chain.now() + 500).into()));
    db.shows(&parts(&twap, "status"), &["fulfilled", "unconfirmed"]);
    db.shows(&parts(&swap, "status"), &["unconfirmed"]);

    let programs = [Program::StopLoss(u32::MAX), Twap::new(3, 600).into()];
    let [stop_loss, _] = chain.set_root(alice, programs, ProofLayout::ByteStrings);

    db.shows(
        "select right(event_id, 7), order_type, order_status, part_orders_count from programmatic_order
         where merkle_root is not null order by event_id",
        &[
            "-000000 TWAP Cancelled 2",
            "-000001 PerpetualSwap Cancelled 1",
            "-000000 StopLoss Active 1",
            "-000001 TWAP Active 3",
        ],
    );
    db.shows(&parts(&twap, "status_reason"), &["filled", "parent_removed"]);
    assert_eq!(db.rows(&parts(&stop_loss, "order_uid")), [stop_loss.part(0).uid()]);
}

#[test]
fn a_start_time_in_the_cabinet_corrects_the_parts() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let create = |start| chain.create(account("alice"), Twap { start: Start::InCabinet(start), ..Twap::new(2, 600) });
    let (earlier, later) = (chain.now() - 250, chain.now() + 250);
    let in_history = create(earlier);
    chain.fill(&in_history.part(0));
    let _indexer = stage.index();
    let at_the_tip = create(later);

    for (twap, start) in [(&in_history, earlier), (&at_the_tip, later)] {
        db.shows(&generator(twap, "decoded_params->>'t0'"), &[&start.to_string()]);
        db.shows(&parts(twap, "order_uid"), &[&twap.part(0).uid(), &twap.part(1).uid()]);
    }
    db.shows("select order_uid from trade", &[&in_history.part(0).uid()]);
}

#[test]
fn an_order_that_is_removed_and_created_again_is_a_new_generator() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    let twap = chain.create(account("alice"), Twap::new(2, 600));
    let stop_loss = chain.create(account("alice"), Program::StopLoss(u32::MAX));
    chain.fill(&twap.part(0));
    chain.in_one_block(|| [&twap, &stop_loss].map(|generator| chain.remove(generator)));
    db.shows(&parts(&stop_loss, "status"), &["cancelled"]);

    let again = chain.create_again(&twap);
    chain.create_again(&stop_loss);
    chain.fill(&stop_loss.part(0));

    let expected = [format!("Cancelled partial {}", twap.created_at), format!("Active none {}", again.created_at)];
    db.shows(&generator(&twap, "order_status, fill_status, decoded_params->>'t0'"), &[&expected[0], &expected[1]]);
    db.shows(&parts(&twap, "status"), &["fulfilled", "unconfirmed", "cancelled", "unconfirmed"]);
    // Both creations yield the same UID. It goes to the one that was authorised.
    db.shows(&generator(&stop_loss, "order_status, part_orders_count"), &["Cancelled 0", "Completed 1"]);
    stage.matches_a_cold_index();
}
