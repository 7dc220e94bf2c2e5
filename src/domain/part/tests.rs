use alloy::primitives::{B256, U256};

use super::{StatusReason::*, *};
use crate::domain::{
    ids::Amount,
    orderbook::listing::{OrderStatus::*, Progress},
    unauthorised::UnauthorisedCause,
};

pub fn amount(value: u64) -> Amount {
    Amount(U256::from(value))
}

/// A part that sells 100 between the times 1,000 and `valid_to`.
pub fn part_until(valid_to: u32, facts: PartFacts) -> Part {
    let order_uid = OrderUid::new(B256::ZERO, Address::ZERO, valid_to);
    Part {
        terms: Terms { order_uid, sell_amount: amount(100), buy_amount: amount(50), ..Terms::default() },
        opens_at: Some(Timestamp(1_000)),
        creation_date: Timestamp(900),
        facts,
        ..Part::default()
    }
}

pub fn at(time: u64) -> Clock {
    Clock {
        head: BlockNumber(99),
        head_time: Timestamp(time),
        trades_from: BlockNumber(0),
        history_time: Timestamp(0),
        first_time: Timestamp::NEVER,
    }
}

/// The orderbook charges a fee of one for each unit sold.
pub fn listed(status: OrderStatus, sold: u64) -> PartFacts {
    let sold = Some(amount(sold));
    let book = Progress { status, executed_sell_amount: sold, executed_buy_amount: sold, executed_fee: sold };
    PartFacts { book: Some(book), ..PartFacts::default() }
}

pub fn traded(sold: u64) -> Option<Traded> {
    Some(Traded { sold: amount(sold), bought: amount(7), fee: amount(0) })
}

pub fn absent_at(time: u64) -> PartFacts {
    PartFacts { asked_at: Some(Timestamp(time)), missing: true, ..PartFacts::default() }
}

fn derived(facts: PartFacts, parent: Parent, clock: Clock) -> Part {
    derive(part_until(1_999, facts), parent, &clock)
}

fn outcome_under(parent: Parent, facts: PartFacts, clock: Clock) -> Option<(OrderStatus, Option<StatusReason>)> {
    let state = derived(facts, parent, clock).state;
    Some((state.status?, state.status_reason))
}

fn outcome(facts: PartFacts, clock: Clock) -> Option<(OrderStatus, Option<StatusReason>)> {
    outcome_under(Parent::default(), facts, clock)
}

fn removed_by(time: u64) -> Parent {
    let unauthorised = UnauthorisedPeriod {
        cause: UnauthorisedCause::Removed,
        after: Timestamp(1_400),
        by: Timestamp(time),
        until: None,
    };
    Parent { cut: Some(unauthorised), ..Parent::default() }
}

#[test]
fn a_candidate_expires_only_once_both_orderbook_and_chain_lack_it() {
    assert_eq!(outcome(PartFacts::default(), at(5_000)), None);
    assert_eq!(outcome(absent_at(1_999), at(5_000)), None);
    assert_eq!(outcome(absent_at(2_000), Clock { trades_from: BlockNumber(11), ..at(5_000) }), None);
    let rescanning = Parent { lacks_trades: true, ..Parent::default() };
    assert_eq!(outcome_under(rescanning, absent_at(2_000), at(5_000)), None);
    assert_eq!(outcome(absent_at(2_000), at(5_000)), Some((Expired, Some(NeverPosted))));
}

#[test]
fn trades_outrank_the_orderbook() {
    let facts = PartFacts { traded: traded(100), invalidated_in: Some(BlockNumber(5)), ..listed(Expired, 0) };
    let state = derived(facts, Parent::default(), at(5_000)).state;
    assert_eq!((state.status, state.executed_buy_amount), (Some(Fulfilled), Some(amount(7))));
}

#[test]
fn an_open_order_ends_by_the_chains_clock() {
    assert_eq!(outcome(listed(Open, 0), at(1_999)), Some((Open, None)));
    assert_eq!(outcome(listed(Open, 0), at(2_000)), Some((Expired, Some(PostedNotFilled))));
    let partly = PartFacts { traded: traded(40), ..listed(Open, 0) };
    assert_eq!(outcome(partly, at(2_000)), Some((Expired, Some(PartiallyFilled))));
}

#[test]
fn a_part_that_we_saw_cut_short_stays_cancelled_when_the_orderbook_calls_it_expired() {
    let seen = |facts, time| outcome_under(removed_by(1_500), facts, at(time));
    assert_eq!(seen(listed(Open, 0), 1_500), Some((Cancelled, Some(ParentRemoved))));
    assert_eq!(seen(listed(Expired, 0), 2_500), Some((Cancelled, Some(ParentRemoved))));
    assert_eq!(seen(listed(Cancelled, 0), 1_500), Some((Cancelled, Some(CancelledOnOrderbook))));
    assert_eq!(seen(listed(Fulfilled, 100), 1_500), Some((Fulfilled, Some(Filled))));
    let found_later = outcome_under(removed_by(2_400), listed(Expired, 0), at(2_500));
    assert_eq!(found_later, Some((Expired, Some(PostedNotFilled))));
}

#[test]
fn a_response_that_lacks_our_trade_gives_no_fee_however_old_it_is() {
    let fee = |facts| {
        let part = derived(PartFacts { traded: traded(100), trusted: true, ..facts }, Parent::default(), at(5_000));
        (part.state.executed_fee, part.has_unknown_fee())
    };
    assert_eq!(fee(listed(Expired, 0)), (None, true));
    assert_eq!(fee(listed(Expired, 40)), (Some(amount(40)), true));
    assert_eq!(fee(listed(Fulfilled, 100)), (Some(amount(100)), false));
}
