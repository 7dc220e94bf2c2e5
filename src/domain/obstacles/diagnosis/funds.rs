//! Whether the owner, or a funder, can pay for an order.

use alloy::primitives::{Address, U256};

use super::{Diagnosis, Examination, GeneratorToCheck};
use crate::domain::{
    chain::{
        contracts::OrderData,
        periphery::{VAULT_RELAYER, allowanceCall, balanceOfCall},
    },
    obstacle_kind::ObstacleKind::{self, Allowance, Balance, FunderAllowance, FunderBalance},
    obstacles::{funding::FundingSchedule, obstacle::Particulars},
};

impl Diagnosis {
    pub fn lacks_funds(&self) -> bool {
        self.findings.holding().any(ObstacleKind::is_lack_of_funds)
    }

    /// Allows for the pre-hooks of an order that lacks funds. `has_pre_hook` is `None` if its app data could not be read.
    pub fn allow_for_pre_hooks(&mut self, subject: &GeneratorToCheck, has_pre_hook: Option<bool>) {
        // What an earlier check learnt of the hooks is lost in a restart, but the mark that it left is not.
        let was_excused = subject.is_unchecked && !subject.open_obstacles.iter().any(|it| it.kind.is_lack_of_funds());
        match has_pre_hook {
            Some(false) => {}
            None if !was_excused => self.may_have_a_pre_hook = true,
            Some(true) | None => self.leave_funds_unjudged(),
        }
    }

    /// Reports no lack of funds, without claiming that the funds are there.
    fn leave_funds_unjudged(&mut self) {
        self.findings.rule_out(&ObstacleKind::LACK_OF_FUNDS);
        (self.is_uncertain, self.funds_are_unknown) = (true, true);
    }
}

impl Examination<'_> {
    pub(super) fn check_funds(&mut self, order: Option<&OrderData>) {
        self.diagnosis.next_order = order.cloned();
        let Some(order) = order else { return self.diagnosis.findings.rule_out(&ObstacleKind::LACK_OF_FUNDS) };
        // An order that sells from Balancer's vault does not use the token's own balances.
        if order.sellTokenBalance != OrderData::plain().sellTokenBalance {
            return self.diagnosis.leave_funds_unjudged();
        }
        let needed = order.sellAmount.saturating_add(order.feeAmount);
        let least = if order.partiallyFillable { needed.min(U256::ONE) } else { needed };
        let shortfall = |available| (available < least).then(|| Particulars::short(order.sellToken, needed, available));

        let (balance, allowance) = self.means(order, self.subject.owner, VAULT_RELAYER);
        self.diagnosis.findings.0.extend(allowance.map(|allowance| (Allowance, shortfall(allowance))));
        match balance.map(shortfall) {
            Some(Some(shortfall)) => self.check_funders(order, shortfall),
            Some(None) => self.diagnosis.findings.rule_out(&[Balance, FunderBalance, FunderAllowance]),
            None => {}
        }

        // A pre-hook runs within the settlement, and may bring the funds or approve them. We cannot tell whether it
        // does.
        if self.subject.pre_hook.is_some() && self.diagnosis.lacks_funds() {
            self.diagnosis.leave_funds_unjudged();
        }
    }

    /// The holder's balance, and its allowance to the spender.
    fn means(&mut self, order: &OrderData, holder: Address, spender: Address) -> (Option<U256>, Option<U256>) {
        let balance = self.reads.value(order.sellToken, &balanceOfCall { holder });
        (balance, self.reads.value(order.sellToken, &allowanceCall { holder, spender }))
    }

    /// Checks whether a funder can cover the owner's shortfall. A pull is always of the whole amount, and an order gets
    /// at most one from each schedule.
    fn check_funders(&mut self, order: &OrderData, owners_shortfall: Particulars) {
        let (subject, digest, needed) = (self.subject, self.uid(order).digest(), order.sellAmount);
        let has_paid = |schedule: &FundingSchedule| {
            subject.pulls.iter().any(|pull| pull.schedule == schedule.schedule && pull.order_digest == Some(digest))
        };
        let mut funders = Vec::new();
        for schedule in subject.schedules.iter().filter(|schedule| !has_paid(schedule)) {
            let (balance, allowance) = self.means(order, schedule.funder, schedule.schedule.poller);
            funders.push(balance.zip(allowance).map(|(balance, allowance)| (schedule, balance, allowance)));
        }
        let findings = &mut self.diagnosis.findings;
        let can_pay = funders.iter().flatten().any(|(_, balance, allowance)| *balance.min(allowance) >= needed);
        if !can_pay && funders.contains(&None) {
            return;
        }
        findings.rule_out(&[Balance, FunderBalance, FunderAllowance]);
        if can_pay {
            return;
        }
        // Anyone can register a schedule, so blame only a funder who is the user or has paid before.
        let is_known = |schedule: &FundingSchedule| {
            Some(schedule.funder) == subject.resolved_owner || !schedule.pulled_amount.is_zero()
        };
        let Some((schedule, balance, allowance)) = funders.into_iter().flatten().find(|(known, ..)| is_known(known))
        else {
            return findings.set(Balance, Some(owners_shortfall));
        };
        for (kind, available) in [(FunderBalance, balance), (FunderAllowance, allowance)] {
            let detail = Particulars::blaming(schedule.funder).detail;
            findings.set(
                kind,
                (available < needed)
                    .then(|| Particulars { detail, ..Particulars::short(order.sellToken, needed, available) }),
            );
        }
    }
}
