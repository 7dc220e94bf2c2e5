//! Simulates tokens, Safes and ComposableCowPoller. By default every account is a Safe that is set up for programmatic
//! orders, with an unlimited balance and allowance.

use alloy::{
    primitives::{Address, B256, Bytes, U256, address, aliases::U96, keccak256},
    sol_types::{SolCall, SolValue},
};

use super::{
    Chain, Generator, Order,
    ledger::{CallResult, Ledger},
    program::{BUY_TOKEN, SELL_TOKEN},
};
use crate::domain::{
    chain::{contracts::COMPOSABLE_COW, periphery::*, setup::supportsInterfaceCall},
    order::Domain,
};

const POLLER: Address = address!("d8088f0d57db91ac6404fb3a9723a890100a6bb3");

/// The result that a script sets for a contract call.
#[derive(Clone, Debug)]
pub enum Reply {
    /// Returns these bytes.
    Return(Bytes),
    /// Reverts with these bytes.
    Revert(Bytes),
    /// Uses up all gas, so that the later calls in the same multicall fail too.
    BurnGas,
}

/// How far a Safe has been set up for programmatic orders.
#[derive(Clone, Copy, Debug)]
pub enum SafeSetup {
    /// The Safe has no fallback handler.
    Bare,
    /// The Safe has the extensible fallback handler, but no verifier for its orders.
    WithoutVerifier,
    /// The Safe has the extensible fallback handler, with ComposableCoW as its verifier.
    Ready,
}

/// One registration with ComposableCowPoller.
#[derive(Clone, Copy, Debug)]
pub struct FundingSchedule {
    /// The schedule's id. It stays the same if the schedule is revoked and registered again.
    pub id: B256,
    owner: Address,
    funder: Address,
}

/// Methods that control wallets. Balances and allowances are in the token that the devnet's generators sell.
impl Chain {
    /// Sets the result of calling `target` with exactly this calldata, from the next block on.
    pub fn answer_call(&self, target: Address, data: impl Into<Bytes>, reply: Reply) {
        self.transact(|ledger| ledger.replies.set((target, data.into()), ledger.next_number(), reply));
    }

    /// Sets the holder's balance. It is then no longer unlimited, so fills and pulls change it.
    pub fn set_balance(&self, holder: Address, amount: u128) {
        self.transact(|ledger| ledger.balances.set(holder, ledger.next_number(), U256::from(amount)));
    }

    /// Sets the holder's allowance for CoW Protocol's VaultRelayer.
    pub fn approve(&self, holder: Address, amount: u128) {
        let call = allowanceCall { holder, spender: VAULT_RELAYER };
        self.answer_call(SELL_TOKEN, call.abi_encode(), Reply::Return(amount.abi_encode().into()));
    }

    /// Changes a Safe's fallback handler and verifier.
    pub fn set_up_safe(&self, safe: Address, setup: SafeSetup) {
        let answer = match setup {
            SafeSetup::Bare => Vec::new(),
            SafeSetup::WithoutVerifier => Address::ZERO.abi_encode(),
            SafeSetup::Ready => COMPOSABLE_COW.abi_encode(),
        };
        let call = domainVerifiersCall { safe, domain: Domain::of(self.network.id()).0 };
        self.answer_call(safe, call.abi_encode(), Reply::Return(answer.into()));
    }

    /// Registers a schedule under which `funder` pays for the generator's orders.
    pub fn register_schedule(&self, generator: &Generator, funder: Address) -> FundingSchedule {
        let (owner, params) = (generator.owner, &generator.params);
        let id = keccak256((funder, params.handler, owner, params.salt).abi_encode());
        self.transact(|ledger| {
            let epoch = U96::from(epoch(ledger, id));
            ledger
                .emit(POLLER, &ScheduleRegistered { id, owner, funder, authEpoch: epoch, paramsHash: generator.hash });
        });
        FundingSchedule { id, owner, funder }
    }

    /// Moves the order's sell amount from the schedule's funder to its owner.
    pub fn pull(&self, schedule: &FundingSchedule, order: &Order) {
        self.transact(|ledger| {
            let amount = order.data.sellAmount;
            ledger.change_balance(schedule.funder, |balance| balance.saturating_sub(amount));
            ledger.change_balance(schedule.owner, |balance| balance + amount);
            ledger.emit(POLLER, &Pulled { id: schedule.id, orderDigest: order.uid.digest(), amount });
        });
    }

    /// Revokes a schedule. If it is registered again, it has the same id and the next `authEpoch`.
    pub fn revoke(&self, &FundingSchedule { id, owner, funder }: &FundingSchedule) {
        self.transact(|ledger| {
            ledger.epochs.set(id, ledger.next_number(), epoch(ledger, id) + 1);
            ledger.emit(POLLER, &ScheduleRevoked { id, owner, funder });
        });
    }
}

fn epoch(ledger: &Ledger, id: B256) -> u64 {
    ledger.epochs.at(&id, ledger.next_number()).copied().unwrap_or(0)
}

impl Ledger {
    /// Changes a balance that a script has set. Any other balance is unlimited, and stays so.
    pub fn change_balance(&mut self, holder: Address, change: impl FnOnce(U256) -> U256) {
        if let Some(&balance) = self.balances.at(&holder, self.next_number()) {
            self.balances.set(holder, self.next_number(), change(balance));
        }
    }

    /// Runs a call whose result a script has set, or a call to a token or a Safe. Returns `None` for any other call.
    pub fn call_wallet(&self, target: Address, data: &[u8], block: u64) -> Option<CallResult> {
        if let Some(reply) = self.replies.at(&(target, Bytes::copy_from_slice(data)), block) {
            return Some(match reply {
                Reply::Return(data) => CallResult::Returned(data.to_vec()),
                Reply::Revert(data) => CallResult::Reverted(data.to_vec()),
                Reply::BurnGas => CallResult::OutOfGas,
            });
        }
        let names = match target {
            SELL_TOKEN => Some(("WXDAI", "Wrapped xDAI")),
            BUY_TOKEN => Some(("COW", "CoW Protocol Token")),
            _ => None,
        };
        Some(CallResult::Returned(match *data.first_chunk()? {
            balanceOfCall::SELECTOR => {
                let holder = balanceOfCall::abi_decode(data).ok()?.holder;
                self.balances.at(&holder, block).unwrap_or(&U256::MAX).abi_encode()
            }
            allowanceCall::SELECTOR => U256::MAX.abi_encode(),
            symbolCall::SELECTOR => names?.0.abi_encode(),
            nameCall::SELECTOR => names?.1.abi_encode(),
            decimalsCall::SELECTOR => names.map(|_| U256::from(18))?.abi_encode(),
            getThresholdCall::SELECTOR => U256::ONE.abi_encode(),
            domainVerifiersCall::SELECTOR => COMPOSABLE_COW.abi_encode(),
            swapGuardsCall::SELECTOR => Address::ZERO.abi_encode(),
            supportsInterfaceCall::SELECTOR => true.abi_encode(),
            _ => return None,
        }))
    }
}
