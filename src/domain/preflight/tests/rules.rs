//! An order's terms, its funds, its app data and its duplicates.

use super::*;
use crate::domain::{
    chain::contracts::{SETTLEMENT, verifyCall},
    format::TokenLabel,
    ids::{BlockNumber, EventId},
    obstacles::funding::{FundingSchedule, LogPosition, ScheduleId},
    part::Traded,
    wording::plan_text,
};

const FUNDER: Address = Address::repeat_byte(0xf0);
const DOCUMENT: B256 = B256::repeat_byte(0xd0);

/// It can fill in part.
fn stop_loss(sell_amount: u64, valid_to: u64) -> Case {
    let order = (SELL, BUY, sell_amount, 500_u64, B256::ZERO, Address::ZERO, true, true, valid_to);
    let input = (order, SELL, BUY, 2 * 10_u64.pow(18), 3_600_u64).abi_encode();
    planned("StopLoss", Creation::of_params(Params { staticInput: input.into(), ..TWAP.params() }, true))
}

/// As [`Chain::check`], with a handler that waits for its strike.
fn check_stop_loss(chain: &Chain, case: &Case) -> Report {
    use alloy::sol_types::SolError;
    let waits = CallOutcome::Reverted(OrderNotValid { reason: "strike not reached".into() }.abi_encode().into());
    let yields_orders = |call: &ContractCall| call.data.len() > 400;
    examine(case, |call| Some(if yields_orders(call) { waits.clone() } else { chain.answer(call) }))
}

fn schedule(funder: Address) -> FundingSchedule {
    FundingSchedule {
        schedule: ScheduleId { poller: POLLER, id: B256::ZERO },
        auth_epoch: Amount::default(),
        position: LogPosition { block_number: BlockNumber(1), tx_index: 0, log_index: 0 },
        owner: OWNER,
        funder,
        params_hash: B256::ZERO,
        generator_id: None,
        revoked_block: None,
        pulled_amount: Amount::default(),
        updated_at_block: BlockNumber(1),
        revision: 0,
    }
}

#[test]
fn a_window_must_be_longer_than_a_minute() {
    let of = |interval, span| outline(&Chain::default().check(&Twap { interval, span, ..TWAP }.case()));
    for (interval, span) in [(60, 0), (3_600, 60)] {
        assert_eq!(of(interval, span), "will_not_trade window_too_short");
    }
    assert_eq!([of(61, 0), of(3_600, 61)], ["ready", "ready"]);
}

#[test]
fn a_single_order_needs_over_a_minute_and_at_most_a_year() {
    let of = |valid_to| outline(&check_stop_loss(&Chain::default(), &stop_loss(1_000, valid_to)));
    assert_eq!(of(NOW - 1), "will_not_trade invalid");
    assert_eq!(of(NOW + 60), "will_not_trade window_too_short");
    assert_eq!([of(NOW + 61), of(NOW + 365 * 86_400)], ["ready", "ready"]);
    assert_eq!(of(NOW + 366 * 86_400), "will_not_trade validity_too_long");
}

#[test]
fn what_is_refused_on_its_face_needs_no_node() {
    let mut unreadable = TWAP.case();
    unreadable.subject.static_input.truncate(100);
    let cases = [
        (Twap { parts: 1, ..TWAP }.case(), "invalid num parts"),
        (Twap { start: NOW - 5 * 3_600, ..TWAP }.case(), "no part of the order is left to trade"),
        (unreadable, "invalid static input"),
        (stop_loss(0, NOW + 600), "the order sells nothing"),
    ];
    for (case, detail) in cases {
        let report = examine(&case, |_| None);
        assert_eq!(outline(&report), "will_not_trade invalid");
        assert_eq!(report.findings[0].particulars.detail.as_deref(), Some(detail));
    }
}

#[test]
fn an_address_without_code_and_an_order_that_is_used_up_are_invalid() {
    let no_token = Chain::default().with(BUY, balanceOfCall { holder: OWNER }, silence());
    assert_eq!(outline(&no_token.check(&TWAP.case())), "will_not_trade invalid");

    let case = stop_loss(1_000, NOW + 600);
    let uid = plan::Plan::of(&case.subject).schedule.unwrap().part(0).0.uid(Domain::of(CHAIN), OWNER);
    let filled = |amount: u64| {
        let chain =
            Chain::default().with(SETTLEMENT, filledAmountCall { orderUid: uid.0.to_vec().into() }, returned(amount));
        outline(&check_stop_loss(&chain, &case))
    };
    assert_eq!([filled(999), filled(1_000)], ["ready", "will_not_trade invalid"]);
}

#[test]
fn the_funded_parts_are_those_that_the_balance_and_the_allowance_both_cover() {
    let cases = [
        (5_000, 5_000, "ready", 5),
        (4_999, 9_000, "needs_setup underfunded", 4),
        (9_000, 1_000, "needs_setup underfunded", 1),
        (999, 2_000, "needs_setup balance", 0),
        (0, 0, "needs_setup balance allowance", 0),
    ];
    for (balance, allowance, expected, funded) in cases {
        let report = Chain::default().balance(OWNER, balance).allowance(allowance).check(&TWAP.case());
        assert_eq!((&*outline(&report), report.total_parts, report.funded_parts), (expected, Some(5), Some(funded)));
    }
    let short = Chain::default().allowance(2_500).check(&TWAP.case()).findings.remove(0).particulars;
    let amounts = [short.needed, short.available].map(|amount| amount.unwrap().to_string());
    assert_eq!((amounts, short.detail.unwrap()), (["5000".into(), "2500".into()], "allowance".into()));
}

#[test]
fn parts_that_have_closed_or_are_settled_need_no_funds() {
    let start = NOW - 3_600 - 10;
    let (chain, mut case) = (Chain::default().balance(OWNER, 3_000), Twap { start, ..TWAP }.case());
    let counts =
        |report: Report| (report.remaining_parts.unwrap(), report.funded_parts.unwrap(), report.findings.len());
    assert_eq!(counts(chain.check(&case)), (4, 3, 1));

    // The second time is that of no part under this start.
    case.stage = Stage::Running {
        siblings: Vec::new(),
        settled_early: vec![Timestamp(start + 5 * 3_600 - 1), Timestamp(NOW + 7)],
    };
    assert_eq!(counts(chain.check(&case)), (3, 3, 0));
}

#[test]
fn an_order_that_has_traded_in_part_needs_only_the_rest() {
    let mut case = stop_loss(1_000, NOW + 600);
    let chain = Chain::default().balance(OWNER, 400);
    assert_eq!(outline(&check_stop_loss(&chain, &case)), "needs_setup underfunded");

    let order = plan::Plan::of(&case.subject).schedule.unwrap().part(0).0;
    let mut part = Part { terms: order.terms(Domain::of(CHAIN), OWNER), ..Part::default() };
    let [sold, bought, fee] = [600, 300, 0].map(|amount| Amount(U256::from(amount)));
    part.facts.traded = Some(Traded { sold, bought, fee });
    (case.subject.parts, case.stage) = (vec![part], Stage::Running { siblings: Vec::new(), settled_early: Vec::new() });
    assert_eq!(outline(&check_stop_loss(&chain, &case)), "ready");
}

#[test]
fn a_funder_counts_once_and_only_for_whole_parts() {
    let mut case = TWAP.case();
    case.subject.schedules = vec![schedule(FUNDER), schedule(FUNDER), schedule(OWNER)];
    let funded = |own, funders| Chain::default().balance(OWNER, own).balance(FUNDER, funders).check(&case).funded_parts;
    assert_eq!([funded(0, 5_000), funded(0, 2_999), funded(1_500, 2_500)], [5, 2, 3].map(Some));

    case.subject.schedules.truncate(1);
    case.subject.resolved_owner = Some(FUNDER);
    let report = Chain::default().balance(OWNER, 0).balance(FUNDER, 5).check(&case);
    assert_eq!(outline(&report), "needs_setup funder_balance");
}

#[test]
fn app_data_must_be_uploaded_and_its_pre_hook_may_bring_the_funds() {
    let check = |balance, has_salt, document: AppData| {
        let mut case = planned("TWAP", Creation::of_params(Twap { app_data: DOCUMENT, ..TWAP }.params(), has_salt));
        case.app_data.insert(DOCUMENT, document);
        outline(&Chain::default().balance(OWNER, balance).check(&case))
    };
    let hook = |target| AppData::Uploaded { pre_hooks: vec![target] };
    assert_eq!(check(5_000, true, AppData::Missing), "needs_setup app_data_unknown");
    assert_eq!(check(5_000, true, AppData::Unanswered), "unknown ?app_data");
    assert_eq!(check(5_000, true, hook(FUNDER)), "ready");
    assert_eq!([check(0, true, hook(FUNDER)), check(1_000, true, hook(FUNDER))], ["unknown ?funds"; 2]);
    // A poller pays only under a schedule, and without the salt we cannot look for one.
    assert_eq!(
        [check(0, true, hook(POLLER)), check(0, false, hook(POLLER))],
        ["needs_setup balance", "unknown ?funds"]
    );
    assert_eq!(assess(&TWAP.case(), &Answers::new()).app_data, None);
}

#[test]
fn an_order_is_a_duplicate_if_it_shares_uids_with_an_active_one() {
    let beside = |new: Twap, old: Twap, old_start: Option<u64>, salt| {
        let (mut case, old) = (new.case(), Params { salt: B256::repeat_byte(salt), ..old.params() });
        let Stage::Planned { siblings, .. } = &mut case.stage else { unreachable!() };
        let start = old_start.map(|time| Amount(U256::from(time)));
        siblings.push(Sibling {
            event_id: EventId("7".into()),
            hash: old.hash(),
            static_input: old.staticInput,
            start,
        });
        let report = Chain::default().check(&case);
        report.findings.first().map_or(outline(&report), |finding| finding.particulars.detail.clone().unwrap())
    };
    let from = |start| Twap { start, ..TWAP };
    assert_eq!(beside(from(NOW), from(NOW), None, 2), "the order 7 already makes the same orders");
    assert_eq!(beside(from(NOW - 9), TWAP, Some(NOW - 9), 2), "the order 7 already makes the same orders");
    assert_eq!(beside(from(NOW + 3_600), from(NOW), None, 2), "the order 7 already makes some of its orders");
    assert_eq!(beside(from(NOW + 1), from(NOW), None, 2), "ready");
    assert_eq!(beside(from(NOW), Twap { app_data: DOCUMENT, ..from(NOW) }, None, 2), "ready");
    // One that starts with its creation gets UIDs of its own. Under the same salt, it restarts the other.
    assert_eq!([beside(TWAP, TWAP, Some(NOW), 2), beside(TWAP, TWAP, Some(NOW), 1)], ["ready", "unknown ?duplicate"]);

    let behind = Case { index_is_current: false, ..from(NOW).case() };
    assert_eq!(outline(&Chain::default().check(&behind)), "unknown ?duplicate");
}

#[test]
fn the_guard_of_a_running_order_is_asked_before_its_first_part_opens() {
    use alloy::sol_types::SolError;
    let case = Case {
        stage: Stage::Running { siblings: Vec::new(), settled_early: Vec::new() },
        ..Twap { start: NOW + 60, ..TWAP }.case()
    };
    let chain = Chain::default().with(COMPOSABLE_COW, swapGuardsCall { owner: OWNER }, returned(FUNDER));
    let too_early = CallOutcome::Reverted(OrderNotValid { reason: "before twap start".into() }.abi_encode().into());
    let check = |allows: bool| {
        outline(&examine(&case, |call| match call.data.starts_with(&verifyCall::SELECTOR) {
            true => Some(returned(allows)),
            false => Some(if call.data.len() > 400 { too_early.clone() } else { chain.answer(call) }),
        }))
    };
    assert_eq!([check(true), check(false)], ["ready", "needs_setup swap_guard"]);
}

#[test]
fn the_sentences_give_the_totals_the_pace_and_the_trigger() {
    let text = |case: &Case| {
        let report = examine(case, |_| None);
        let symbol = |address| Some(if address == SELL { "WETH" } else { "USDC" }.into());
        let label = |address| TokenLabel { address, symbol: symbol(address), decimals: Some(2) };
        plan_text(&report.terms, report.decoded_params.as_ref(), report.starts_at_creation, label).join(" ")
    };
    assert_eq!(
        text(&Twap { interval: 5_400, ..TWAP }.case()),
        "It sells 50 WETH for at least 25 USDC, in 5 parts, one every 90 minutes. \
         It starts when it is created, and runs for 450 minutes."
    );
    assert_eq!(
        text(&stop_loss(1_000, NOW + 600)),
        "It sells 10 WETH for at least 5 USDC. It is valid until 15 Jan 2027, 08:10:00 UTC. \
         It sells only while its oracles price one WETH at 2 USDC or less."
    );
}
