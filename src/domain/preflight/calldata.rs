//! Finds the creation of an order in a transaction's calldata, and what the calls around it do.

use alloy::{
    primitives::{Address, Bytes, U256},
    sol_types::SolCall,
};

use super::batch::{Batch, UnknownCall};
use crate::domain::{
    chain::{
        contracts::{COMPOSABLE_COW, LIKE_SOLIDITY, Params, createCall, createWithContextCall},
        periphery::VAULT_RELAYER,
        setup::{
            TIMESTAMP_FACTORY, approveCall, execTransactionCall, multiSendCall, removeCall, setDomainVerifierCall,
            setFallbackHandlerCall, setSwapGuardCall,
        },
    },
    order::Domain,
};

pub const MOST_CALLS: usize = 100;
/// A Safe's `operation` is 0 for a call and 1 for a delegate call.
const CALL: u8 = 0;

/// An order as it is about to be created.
#[derive(Clone, Debug, PartialEq)]
pub struct Creation {
    pub params: Params,
    /// Without its salt, the order's hash is not known, and funding schedules go by that hash.
    pub has_salt: bool,
    pub context: Context,
    /// Whether ComposableCoW emits the event from which watch-towers learn of it.
    pub is_announced: bool,
    pub batch: Batch,
}

/// What a creation stores in ComposableCoW's cabinet, where a TWAP without a start time looks for one.
#[derive(Clone, Debug, PartialEq)]
pub enum Context {
    Nothing,
    CreationTime,
    /// What this value factory returns for these bytes.
    Factory(Address, Bytes),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CalldataError {
    #[error("it must be a call of create, createWithContext, multiSend or execTransaction")]
    UnknownFunction,
    #[error("its arguments cannot be read: it may be cut short")]
    Malformed,
    #[error("call {0} of its batch is cut short")]
    CutShort(usize),
    #[error("it is over the limit on the calls in a batch, which is {MOST_CALLS}")]
    TooManyCalls,
    #[error("none of its calls is create or createWithContext on ComposableCoW")]
    NoCreation,
}

/// One call that the owner makes.
struct OwnerCall {
    operation: u8,
    target: Address,
    value: U256,
    data: Bytes,
}

impl Creation {
    /// An order that is given by its fields alone is taken to be created as wallets do it, with the time as its context.
    pub fn of_params(params: Params, has_salt: bool) -> Self {
        Self { params, has_salt, context: Context::CreationTime, is_announced: true, batch: Batch::default() }
    }

    /// The first creation in a transaction that `owner` makes.
    pub fn of_calldata(calldata: &[u8], owner: Address, domain: Domain) -> Result<Self, CalldataError> {
        let (mut batch, mut first) = (Batch::default(), None::<Self>);
        for (call, number) in calls_of(calldata)?.into_iter().zip(1..) {
            if let Some(creation) = call.creation() {
                batch.other_creations += usize::from(first.is_some());
                batch.removes_its_order &= first.as_ref().is_some_and(|first| first.params != creation.params);
                first.get_or_insert(creation);
            } else if let Some(removeCall { hash }) = call.on(COMPOSABLE_COW) {
                batch.removes_its_order |= first.as_ref().is_some_and(|first| first.params.hash() == hash);
                batch.removed.push(hash);
            } else if let Some(setSwapGuardCall { guard }) = call.on(COMPOSABLE_COW) {
                batch.swap_guard = Some(guard);
            } else if let Some(setFallbackHandlerCall { handler }) = call.on(owner) {
                batch.fallback_handler = Some(handler);
            } else if let Some(setting) = call.on::<setDomainVerifierCall>(owner) {
                batch
                    .verifiers
                    .extend((setting.domain == domain.0).then_some((batch.fallback_handler, setting.verifier)));
            } else if let Some(approveCall { spender, amount }) = call.on(call.target) {
                batch.allowances.extend((spender == VAULT_RELAYER).then_some((call.target, amount)));
            } else {
                batch.unknown_call.get_or_insert(UnknownCall { number, target: call.target });
                // This call may change an allowance again. Only an approval that comes after it is certain.
                batch.allowances.clear();
            }
        }
        Ok(Self { batch, ..first.ok_or(CalldataError::NoCreation)? })
    }
}

impl OwnerCall {
    /// Its arguments, if it is a plain call of `C` on `target`. None of the functions that we know takes a payment.
    fn on<C: SolCall>(&self, target: Address) -> Option<C> {
        let is_plain = self.operation == CALL && self.value.is_zero() && self.target == target;
        is_plain.then(|| decode(&self.data).ok()).flatten()
    }

    fn creation(&self) -> Option<Creation> {
        let (params, context, is_announced) = if let Some(createCall { params, dispatch }) = self.on(COMPOSABLE_COW) {
            (params, Context::Nothing, dispatch)
        } else {
            let createWithContextCall { params, factory, data, dispatch } = self.on(COMPOSABLE_COW)?;
            let context =
                if factory == TIMESTAMP_FACTORY { Context::CreationTime } else { Context::Factory(factory, data) };
            (params, context, dispatch)
        };
        Some(Creation { params, has_salt: true, context, is_announced, batch: Batch::default() })
    }
}

fn decode<C: SolCall>(data: &[u8]) -> Result<C, CalldataError> {
    C::abi_decode_with_config(data, LIKE_SOLIDITY).map_err(|_| CalldataError::Malformed)
}

fn calls_of(calldata: &[u8]) -> Result<Vec<OwnerCall>, CalldataError> {
    match *calldata.first_chunk().ok_or(CalldataError::UnknownFunction)? {
        createCall::SELECTOR | createWithContextCall::SELECTOR => {
            let data = Bytes::copy_from_slice(calldata);
            let call = OwnerCall { operation: CALL, target: COMPOSABLE_COW, value: U256::ZERO, data };
            call.creation().map(|_| vec![call]).ok_or(CalldataError::Malformed)
        }
        multiSendCall::SELECTOR => unpack(&decode::<multiSendCall>(calldata)?.transactions),
        execTransactionCall::SELECTOR => {
            let execTransactionCall { to, value, data, operation, .. } = decode(calldata)?;
            // Only under a delegate call are a MultiSend's calls the Safe's own.
            if operation != CALL && data.starts_with(&multiSendCall::SELECTOR) {
                return calls_of(&data);
            }
            Ok(vec![OwnerCall { operation, target: to, value, data }])
        }
        _ => Err(CalldataError::UnknownFunction),
    }
}

fn unpack(mut packed: &[u8]) -> Result<Vec<OwnerCall>, CalldataError> {
    let mut calls = Vec::new();
    while !packed.is_empty() {
        if calls.len() == MOST_CALLS {
            return Err(CalldataError::TooManyCalls);
        }
        calls.push(take_call(&mut packed).ok_or(CalldataError::CutShort(calls.len() + 1))?);
    }
    Ok(calls)
}

/// MultiSend packs a call as its operation, its target, its value, the length of its data, and that data.
fn take_call(packed: &mut &[u8]) -> Option<OwnerCall> {
    let operation = *packed.split_off_first()?;
    let target = Address::from_slice(packed.split_off(..20)?);
    let value = U256::from_be_slice(packed.split_off(..32)?);
    let length = usize::try_from(U256::from_be_slice(packed.split_off(..32)?)).ok()?;
    Some(OwnerCall { operation, target, value, data: Bytes::copy_from_slice(packed.split_off(..length)?) })
}
