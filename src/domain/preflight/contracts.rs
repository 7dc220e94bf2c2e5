//! Whether the contracts that an order names can serve it at all.
//!
//! A call to an address without code succeeds and returns nothing. That is how an address from another chain shows.

use alloy::{
    primitives::{Address, U256},
    sol_types::SolCall,
};

use super::{Finding, plan::Plan};
use crate::domain::{
    chain::{
        call::CallOutcome,
        contracts::{COMPOSABLE_COW, SETTLEMENT, singleOrdersCall},
        periphery::{balanceOfCall, decimalsCall, filledAmountCall, getTradeableOrderCall, symbolCall},
        setup::supportsInterfaceCall,
    },
    format::TokenLabel,
    ids::ChainId,
    obstacles::diagnosis::{GeneratorToCheck, Reads},
    order::{Domain, OrderKind},
    token::{self, Metadata, NATIVE_COIN},
};

const ORACLE_FIELDS: [&str; 2] = ["sellTokenPriceOracle", "buyTokenPriceOracle"];
const CHECK_THE_ADDRESS: &str = "The owner can check that the address is the right one for this chain.";

/// The result of one check: `None` if its read is missing, and otherwise the finding, if there is one.
pub(super) type Checked = Option<Option<Finding>>;

pub(super) fn check_addresses(subject: &GeneratorToCheck, plan: &Plan, reads: &mut Reads<'_>) -> Vec<Checked> {
    // A generator's interface has this one function, so its id is that function's selector.
    let question = supportsInterfaceCall { id: getTradeableOrderCall::SELECTOR.into() };
    let handler = reads.ask(subject.handler, &question).map(|answer| {
        let detail = format!("{:#x} is not a handler of programmatic orders", subject.handler);
        let is_handler = answer.value::<supportsInterfaceCall>() == Some(true);
        (!is_handler).then(|| Finding::invalid(detail, CHECK_THE_ADDRESS))
    });
    let mut checks = vec![handler];

    // An order can buy the chain's own coin, but cannot sell it.
    for token in tokens(plan).into_iter().filter(|token| *token != NATIVE_COIN || plan.terms.buy_token != Some(*token))
    {
        let answer = reads.ask(token, &balanceOfCall { holder: subject.owner });
        checks.push(answer.map(|answer| missing("token", token, answer)));
    }
    checks
}

pub(super) fn check_oracles(plan: &Plan, reads: &mut Reads<'_>) -> Vec<Checked> {
    let oracles = ORACLE_FIELDS.iter().filter_map(|field| plan.field(field));
    oracles.map(|oracle| reads.ask(oracle, &decimalsCall {}).map(|answer| missing("oracle", oracle, answer))).collect()
}

fn missing(role: &str, address: Address, answer: &CallOutcome) -> Option<Finding> {
    let has_no_code = matches!(answer, CallOutcome::Returned(data) if data.is_empty());
    has_no_code.then(|| Finding::invalid(format!("there is no {role} at {address:#x}"), CHECK_THE_ADDRESS))
}

/// A new generator of a single order is no use if an earlier one with the same terms has used that order up.
pub(super) fn check_unspent(subject: &GeneratorToCheck, plan: &Plan, domain: Domain, reads: &mut Reads<'_>) -> Checked {
    let Some(schedule) = plan.schedule.as_ref().filter(|schedule| schedule.cadence().is_none()) else {
        return Some(None);
    };
    let order = schedule.part(0).0;
    let question = filledAmountCall { orderUid: order.uid(domain, subject.owner).0.to_vec().into() };
    let whole = if order.order_kind() == OrderKind::Buy { order.buyAmount } else { order.sellAmount };
    let spent_at = if order.partiallyFillable { whole } else { U256::ONE };
    let advice = "The owner can change an amount, the deadline or the app data, which makes it another order.";
    let is_spent = reads.value(SETTLEMENT, &question)? >= spent_at;
    Some(is_spent.then(|| Finding::invalid("an order with the same terms has been filled or cancelled", advice)))
}

/// A removal emits no event, so the index learns of it a little later than the contract shows it.
pub(super) fn check_authorised(subject: &GeneratorToCheck, reads: &mut Reads<'_>) -> Checked {
    if subject.merkle_root.is_some() {
        return Some(None);
    }
    let is_authorised = reads.value(COMPOSABLE_COW, &singleOrdersCall { owner: subject.owner, hash: subject.hash })?;
    Some((!is_authorised).then(|| Finding::invalid("the order has been removed", "The owner can create a new order.")))
}

pub(super) fn tokens(plan: &Plan) -> Vec<Address> {
    plan.params.iter().flat_map(token::named_in).collect()
}

pub(super) fn label(chain: ChainId, address: Address, reads: &mut Reads<'_>) -> TokenLabel {
    let silence = &CallOutcome::Exhausted;
    let Metadata { symbol, decimals, .. } = if address == NATIVE_COIN {
        Metadata::of_native_coin(chain)
    } else {
        let (symbol, decimals) = (reads.ask(address, &symbolCall {}), reads.ask(address, &decimalsCall {}));
        Metadata::of(symbol.unwrap_or(silence), silence, decimals.unwrap_or(silence))
    };
    TokenLabel { address, symbol, decimals }
}
