//! How many of an order's remaining parts the funds cover. The diagnosis of obstacles looks only at the next one.

use std::collections::BTreeMap;

use alloy::primitives::{Address, U256, U512};

use super::{Finding, FindingKind};
use crate::domain::{
    chain::{
        contracts::OrderData,
        periphery::{VAULT_RELAYER, allowanceCall, balanceOfCall},
    },
    obstacles::{
        diagnosis::{GeneratorToCheck, Reads},
        obstacle::Particulars,
    },
    order::{Domain, OrderKind},
    part::Traded,
};

/// Amounts of the sell token.
pub(super) struct Coverage {
    token: Address,
    per_part: U256,
    /// The owner's own, and what its funders can still be made to send.
    balance: U256,
    allowance: U256,
}

impl Coverage {
    /// `None` if a read that could change the count for `parts` parts is missing.
    pub fn read(
        subject: &GeneratorToCheck,
        domain: Domain,
        order: &OrderData,
        parts: u32,
        reads: &mut Reads<'_>,
    ) -> Option<Self> {
        let mut means = |holder, spender| {
            let balance = reads.value(order.sellToken, &balanceOfCall { holder });
            balance.zip(reads.value(order.sellToken, &allowanceCall { holder, spender }))
        };
        let traded = subject.part(order.uid(domain, subject.owner)).and_then(|part| part.facts.traded);
        let (balance, allowance) = means(subject.owner, VAULT_RELAYER)?;
        let mut coverage = Self { token: order.sellToken, per_part: left_to_sell(order, traded), balance, allowance };
        if balance >= coverage.needed(parts) {
            return Some(coverage);
        }

        // A funder counts once, however many schedules it has, and an owner that funds itself adds nothing.
        let schedules = subject.schedules.iter().filter(|schedule| schedule.funder != subject.owner);
        let offers = Vec::from_iter(schedules.map(|it| (it.funder, means(it.funder, it.schedule.poller))));
        let mut by_funder = BTreeMap::<Address, U256>::new();
        for (funder, offer) in offers {
            let (balance, allowance) = offer?;
            let best = by_funder.entry(funder).or_default();
            *best = balance.min(allowance).max(*best);
        }
        for offer in by_funder.into_values() {
            // A pull is always of a part's whole amount.
            let whole_pulls = offer - offer.checked_rem(order.sellAmount).unwrap_or_default();
            coverage.balance = coverage.balance.saturating_add(whole_pulls);
        }
        Some(coverage)
    }

    fn needed(&self, parts: u32) -> U256 {
        self.per_part.saturating_mul(U256::from(parts))
    }

    fn available(&self) -> U256 {
        self.balance.min(self.allowance)
    }

    pub fn funded(&self, parts: u32) -> u32 {
        self.available().checked_div(self.per_part).map_or(parts, |funded| funded.saturating_to::<u32>().min(parts))
    }

    /// The finding for funds that do not last for `parts` parts.
    pub fn shortfall(&self, parts: u32) -> Finding {
        let needed = self.needed(parts);
        let (detail, advice) = match (self.balance < needed, self.allowance < needed) {
            (true, false) => ("balance", "The owner can add more of the sell token before the funds run out."),
            (false, true) => ("allowance", "The owner can approve CoW Protocol's VaultRelayer for the whole amount."),
            _ => (
                "balance and allowance",
                "The owner can add more of the sell token, and approve CoW Protocol's VaultRelayer for the whole amount.",
            ),
        };
        let particulars =
            Particulars { detail: Some(detail.into()), ..Particulars::short(self.token, needed, self.available()) };
        Finding { kind: FindingKind::Underfunded, particulars, advice }
    }
}

/// The most that an order can still take from its owner. It is less than its amount once it has traded in part.
fn left_to_sell(order: &OrderData, traded: Option<Traded>) -> U256 {
    match (traded, order.order_kind()) {
        (None, _) => order.sellAmount,
        (Some(traded), OrderKind::Sell) => order.sellAmount.saturating_sub(traded.sold.0),
        (Some(traded), OrderKind::Buy) => {
            let left_to_buy = U512::from(order.buyAmount.saturating_sub(traded.bought.0));
            let at_the_limit = (U512::from(order.sellAmount) * left_to_buy).checked_div(U512::from(order.buyAmount));
            at_the_limit.unwrap_or_default().saturating_to()
        }
    }
}
