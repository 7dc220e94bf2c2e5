//! Why an order is not trading: obstacles, causes, funding schedules and tokens.

use std::time::Duration;

use alloy::{
    primitives::{Address, B256, Bytes, U256, keccak256},
    sol_types::SolValue,
};
use cow_indexer::devnet::{Generator, Program, Reply, SafeSetup, Start, TWAP_HANDLER, Ticker, Twap, account};
use serde_json::json;

use crate::{
    api::{client::metric, socket::Socket},
    harness::{
        Stage,
        rows::{generator, order, parts},
    },
};

const POLLER: &str = "0xd8088f0d57db91ac6404fb3a9723a890100a6bb3";
const STATE: &str = "kind, until_block is null, needed, available";

fn obstacles(generator: &Generator, columns: &str) -> String {
    format!(
        "select {columns} from obstacle where conditional_order_generator_id in
         (select event_id from conditional_order_generator where hash = '{}') order by since_block, kind",
        generator.hash
    )
}

fn mine_steadily(stage: &Stage) -> Ticker {
    stage.gnosis.mine_every(Duration::from_millis(100))
}

/// Running, with parts too long for any to end in a test.
fn long_twap(stage: &Stage, owner: &str) -> Generator {
    let twap = stage.gnosis.create(account(owner), Twap::new(3, 100_000));
    stage.gnosis.post(&twap.part(0));
    twap
}

#[test]
fn an_obstacle_opens_follows_the_amounts_outlasts_a_restart_and_closes() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let (twap, healthy) = (long_twap(&stage, "alice"), long_twap(&stage, "bob"));
    let long_blocked = long_twap(&stage, "carol");
    chain.approve(long_blocked.owner, 0);
    chain.mine(20);
    let indexer = stage.index();
    db.shows(&obstacles(&long_blocked, STATE), &["allowance t 1000 0"]);

    // The start of an obstacle is exact only if a check came just before, so no blocks race ahead here.
    chain.set_balance(twap.owner, 999);
    chain.mine(2);
    db.shows(&obstacles(&twap, STATE), &["balance t 1000 999"]);
    let _mining = mine_steadily(&stage);
    let gauge = |kind| metric(&indexer, &format!("cow_indexer_open_obstacles{{chain=\"gnosis\",kind=\"{kind}\"}}"));
    assert_eq!((gauge("balance"), gauge("not_posted")), (Some(1.0), Some(0.0)));
    let start = "since_is_estimate, sell_token is not null";
    assert_eq!([&long_blocked, &twap].map(|it| db.rows(&obstacles(it, start))), [["t t"], ["f t"]]);
    let since = db.rows(&obstacles(&twap, "since_block"));

    indexer.stop();
    chain.set_balance(twap.owner, 5);
    let _indexer = stage.index();
    db.shows(&obstacles(&twap, STATE), &["balance t 1000 5"]);
    assert_eq!(db.rows(&obstacles(&twap, "since_block")), since);

    chain.set_balance(twap.owner, 1_000);
    db.shows(&obstacles(&twap, STATE), &["balance f 1000 5"]);
    chain.set_up_safe(twap.owner, SafeSetup::WithoutVerifier);
    db.shows(&obstacles(&twap, STATE), &["balance f 1000 5", "domain_verifier t - -"]);
    chain.remove(&twap);
    db.shows(&obstacles(&twap, STATE), &["balance f 1000 5", "domain_verifier f - -"]);
    assert_eq!(db.rows(&obstacles(&healthy, STATE)), [""; 0]);
    let logged =
        "select kind, data->>'kind' from event where data->>'kind' in ('balance', 'allowance') order by sequence";
    assert_eq!(db.rows(logged), ["obstacle_opened allowance", "obstacle_opened balance", "obstacle_closed balance"]);
}

#[test]
fn a_reorg_takes_back_an_obstacle_a_mend_and_a_schedule_and_subscribers_hear_of_it() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let (broken, mended) = (long_twap(&stage, "alice"), long_twap(&stage, "bob"));
    chain.approve(mended.owner, 0);
    let indexer = stage.index();
    db.shows(&obstacles(&mended, STATE), &["allowance t 1000 0"]);
    let [mut obstacle_feed, mut schedule_feed] = ["obstacles", "fundingSchedules"].map(|table| {
        let mut socket = Socket::open(&indexer);
        socket.subscribe(&format!("subscription {{ {table}(since: \"0\") {{ deleted item {{ chainId }} }} }}"));
        socket
    });

    chain.in_one_block(|| {
        chain.set_up_safe(broken.owner, SafeSetup::Bare);
        chain.approve(mended.owner, 1_000);
        chain.register_schedule(&broken, account("carol"));
    });
    chain.mine(2);
    db.shows("select kind, until_block is null from obstacle order by 1", &["allowance f", "fallback_handler t"]);
    db.shows("select status from funding_schedule", &["live"]);
    chain.rewind(3);
    chain.mine(4);

    db.shows("select kind, until_block is null from obstacle order by 1", &["allowance t"]);
    assert_eq!(db.number("select count(*) from funding_schedule"), 0);
    for feed in [&mut obstacle_feed, &mut schedule_feed] {
        assert_eq!(feed.changes_until(|change| change["deleted"] == true).last().unwrap()["item"]["chainId"], 100);
    }
}

#[test]
fn an_expired_part_has_a_cause_only_if_its_window_was_watched() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let past = chain.create(account("carol"), Twap::new(2, 5));
    chain.mine(12);
    let start = chain.now() + 30;
    let brief = |name| chain.create(account(name), Twap { start: Start::At(start), span: 20, ..Twap::new(2, 1_000) });
    let (poor, sound, unposted) = (brief("alice"), brief("bob"), brief("dave"));
    chain.set_balance(poor.owner, 0);
    chain.post(&sound.part(0));
    let indexer = stage.index();
    db.shows(&obstacles(&poor, STATE), &["balance t 1000 0"]);

    chain.mine_at(start);
    for _ in 0..3 {
        chain.mine(2);
        let looked = format!(
            "select count(*) from generator_state, unnest(watched) w where w.last_block >= {}",
            chain.head() - 1
        );
        db.shows(&looked, &["3"]);
    }
    chain.mine_at(start + 20);
    db.shows(&order(&poor.part(0), "status_reason, cause"), &["never_posted balance"]);
    db.shows(&order(&sound.part(0), "status_reason, cause"), &["posted_not_filled no_obstacle"]);
    db.shows(&order(&unposted.part(0), "status_reason, cause"), &["never_posted not_posted"]);
    db.shows(&parts(&past, "cause"), &["unobserved"; 2]);

    indexer.stop();
    chain.mine_at(start + 1_000);
    chain.mine(30);
    let _indexer = stage.index();
    db.shows(&parts(&poor, "cause"), &["balance", "unobserved"]);
}

#[test]
fn an_order_that_nobody_posts_is_an_obstacle_until_it_is_posted() {
    let stage = Stage::new();
    let (chain, db, _mining) = (&stage.gnosis, &stage.db, mine_steadily(&stage));
    let twap = chain.create(account("alice"), Twap::new(2, 100_000));
    let _indexer = stage.launch().env("POSTING_GRACE_SECONDS", "5").ready();
    let after_the_grace = format!("kind, until_block is null, since_timestamp >= {}", twap.created_at + 5);
    db.shows(&obstacles(&twap, &after_the_grace), &["not_posted t t"]);
    chain.post(&twap.part(0));
    db.shows(&obstacles(&twap, &after_the_grace), &["not_posted f t"]);
}

#[test]
fn a_part_shorter_than_the_grace_is_overdue_halfway_through_its_window() {
    let stage = Stage::new();
    let (chain, db, _mining) = (&stage.gnosis, &stage.db, mine_steadily(&stage));
    let twap = chain.create(account("alice"), Twap::new(2, 2_000));
    let _indexer = stage.launch().env("POSTING_GRACE_SECONDS", "5000").ready();
    chain.mine_at(twap.created_at + 990);
    let halfway = format!("kind, since_timestamp - {} between 1000 and 1999", twap.created_at);
    db.shows(&obstacles(&twap, &halfway), &["not_posted t"]);
}

#[test]
fn a_listed_pre_hook_excuses_an_empty_wallet_unless_it_calls_a_known_poller() {
    let stage = Stage::new();
    let (chain, db, _mining) = (&stage.gnosis, &stage.db, mine_steadily(&stage));
    let [hooked, polled] = ["alice", "bob"].map(|owner| chain.create(account(owner), Twap::new(3, 100_000)));
    [&hooked, &polled].into_iter().for_each(|twap| chain.set_balance(twap.owner, 0));
    let _indexer = stage.index();
    db.shows("select kind, until_block is null from obstacle", &["balance t"; 2]);

    let hooked_uid = hooked.part(0).uid();
    chain.tamper_with_orderbook(move |entries| {
        for order in entries.iter_mut().filter_map(|entry| entry.get_mut("order")) {
            let target = if order["uid"] == *hooked_uid { account("lender").to_string() } else { POLLER.into() };
            order["fullAppData"] =
                json!({ "metadata": { "hooks": { "pre": [{ "target": target }] } } }).to_string().into();
        }
    });
    chain.post(&polled.part(0));
    db.shows("select count(pre_hook) from generator_state", &["1"]);
    chain.post(&hooked.part(0));
    db.shows(&obstacles(&hooked, STATE), &["balance f 1000 0"]);
    assert_eq!(db.rows(&obstacles(&polled, STATE)), ["balance t 1000 0"]);
}

#[test]
fn a_pre_hook_in_the_app_data_excuses_an_empty_wallet_before_any_part_is_listed() {
    let stage = Stage::new();
    let (chain, db, _mining) = (&stage.gnosis, &stage.db, mine_steadily(&stage));
    let [hooked, polled] = [("alice", account("lender").to_string()), ("bob", POLLER.into())].map(|(owner, target)| {
        let twap = chain.create(account(owner), Twap::new(3, 100_000));
        let document = json!({ "metadata": { "hooks": { "pre": [{ "target": target }] } } });
        chain.set_app_data(twap.part(0).app_data(), Some(document));
        chain.set_balance(twap.owner, 0);
        twap
    });

    let _indexer = stage.index();

    db.shows(&obstacles(&polled, STATE), &["balance t 1000 0"]);
    db.shows(&generator(&hooked, "limit_hit"), &["unchecked"]);
    assert!(!db.rows(&obstacles(&hooked, STATE)).contains(&"balance t 1000 0".into()));
}

#[test]
fn an_empty_wallet_is_only_a_guess_while_the_app_data_cannot_be_read() {
    let stage = Stage::new();
    let (chain, db, _mining) = (&stage.gnosis, &stage.db, mine_steadily(&stage));
    let _indexer = stage.index();
    let create = |owner| {
        chain.set_balance(account(owner), 0);
        chain.create(account(owner), Twap::new(3, 100_000))
    };

    db.shows(&generator(&create("alice"), "state, state_is_estimate"), &["blocked f"]);
    chain.set_orderbook_down(true);
    let unknown = create("bob");
    db.shows(&generator(&unknown, "state"), &["blocked"]);
    assert_eq!(db.rows(&generator(&unknown, "state_is_estimate")), ["t"]);
}

#[test]
fn both_twins_are_blocked_by_their_owners_empty_wallet() {
    let stage = Stage::new();
    let (chain, db, _mining) = (&stage.gnosis, &stage.db, mine_steadily(&stage));
    let (sell, buy) = (Address::repeat_byte(1), Address::repeat_byte(2));
    let input = (sell, buy, Address::ZERO, 10, 5, chain.now(), 2, 100_000, 0, B256::ZERO).abi_encode();
    for _ in 0..2 {
        chain.create(account("alice"), Program::Raw(TWAP_HANDLER, input.clone().into()));
    }
    chain.set_balance(account("alice"), 0);
    let _indexer = stage.index();
    db.shows("select count(distinct conditional_order_generator_id) from obstacle where kind = 'balance'", &["2"]);
}

#[test]
fn a_schedule_excuses_an_empty_wallet_and_only_a_known_funder_is_blamed() {
    let stage = Stage::new();
    let (chain, db, _mining) = (&stage.gnosis, &stage.db, mine_steadily(&stage));
    let (twap, funder, stranger) = (long_twap(&stage, "alice"), account("funder"), account("stranger"));
    [twap.owner, stranger].into_iter().for_each(|holder| chain.set_balance(holder, 0));
    chain.register_schedule(&twap, stranger);
    let _indexer = stage.index();
    db.shows(&obstacles(&twap, STATE), &["balance t 1000 0"]);

    chain.set_balance(funder, 1_500);
    let schedule = chain.register_schedule(&twap, funder);
    db.shows(&obstacles(&twap, STATE), &["balance f 1000 0"]);
    chain.in_one_block(|| {
        chain.pull(&schedule, &twap.part(0));
        chain.fill(&twap.part(0));
    });
    chain.mine_at(twap.part(1).opens_at - 60);
    db.shows(&obstacles(&twap, STATE), &["balance f 1000 0", "funder_balance t 1000 500"]);

    chain.revoke(&schedule);
    chain.register_schedule(&twap, funder);
    let epochs = format!(
        "select auth_epoch, status, pulled_amount, conditional_order_generator_id is not null
         from funding_schedule where id = '{}' order by 1",
        schedule.id
    );
    db.shows(&epochs, &["0 revoked 1000 t", "1 live 0 t"]);
    db.shows(&obstacles(&twap, "kind, until_block is null"), &["balance f", "funder_balance f", "balance t"]);
}

#[test]
fn hostile_tokens_get_their_rows_and_cost_the_others_nothing() {
    let stage = Stage::new();
    let (chain, db, _mining) = (&stage.gnosis, &stage.db, mine_steadily(&stage));
    let [old, loud, greedy, mute] = [1, 2, 3, 4].map(Address::repeat_byte);
    let selector = |signature: &str| Bytes::copy_from_slice(&keccak256(signature)[..4]);
    let returns = |data: Vec<u8>| Reply::Return(data.into());
    chain.answer_call(old, selector("symbol()"), returns(B256::right_padding_from(b"OLD").abi_encode()));
    chain.answer_call(loud, selector("symbol()"), returns("a\0'b".abi_encode()));
    chain.answer_call(loud, selector("name()"), returns("x".repeat(1 << 20).abi_encode()));
    chain.answer_call(loud, selector("decimals()"), returns(U256::MAX.abi_encode()));
    chain.answer_call(greedy, selector("name()"), Reply::BurnGas);
    chain.answer_call(mute, selector("symbol()"), Reply::Revert(Bytes::new()));
    let mallory = account("mallory");
    chain.answer_call(greedy, [&selector("balanceOf(address)")[..], &mallory.abi_encode()].concat(), Reply::BurnGas);
    let [_, burner] = [(old, loud), (greedy, mute)].map(|(sell, buy)| {
        let input = (sell, buy, Address::ZERO, 10, 5, chain.now(), 2, 100_000, 0, B256::ZERO).abi_encode();
        chain.create(mallory, Program::Raw(TWAP_HANDLER, input.into()))
    });
    let twap = long_twap(&stage, "alice");
    chain.set_balance(twap.owner, 0);
    let _indexer = stage.index();

    db.shows(
        "select symbol, length(name), decimals from token where failed_reads is null order by address",
        &["OLD - -", "a'b 256 -", "- - -", "- - -", "COW 18 18", "WXDAI 12 18"],
    );
    db.shows(&obstacles(&twap, STATE), &["balance t 1000 0"]);
    assert_eq!(db.rows(&obstacles(&burner, "kind").replace("order by", "and kind = 'balance' order by")), [""; 0]);
}
