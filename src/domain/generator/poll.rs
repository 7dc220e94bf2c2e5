//! What an answer of `getTradeableOrderWithSignature` means, and when to ask again.

use alloy::{
    primitives::{Bytes, U256},
    sol_types::{SolError, SolValue},
};

use super::input::{LARGE_INPUT_BYTES, LimitHit};
use crate::domain::{
    chain::{
        call::{CallOutcome, printable},
        contracts::{
            OrderData, PollNever, PollTryAtBlock, PollTryAtEpoch, ProofNotAuthed, SingleOrderNotAuthed,
            getTradeableOrderWithSignatureCall,
        },
    },
    ids::{BlockNumber, Timestamp},
};

/// Caps a handler's hint at a value that fits Postgres's integers, and that no chain will reach.
const FAR_AWAY: u64 = 1 << 53;
/// The blocks between polls of a generator that is expensive to poll.
const SLOW_LANE_BLOCKS: u64 = 50;
const LONGEST_BACKOFF_BLOCKS: u64 = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Tradeable(Box<OrderData>),
    /// Any handler can revert with ComposableCoW's "not authorised" errors itself, so this does not prove a removal.
    NotAuthorised,
    Never(String),
    TryAtBlock(BlockNumber),
    TryAtEpoch(Timestamp),
    TryNextBlock,
    Exhausted,
}

impl Verdict {
    pub fn of(outcome: &CallOutcome) -> Self {
        match outcome {
            CallOutcome::Exhausted => Self::Exhausted,
            CallOutcome::Returned(_) => outcome
                .value::<getTradeableOrderWithSignatureCall>()
                .map_or(Self::TryNextBlock, |answer| Self::Tradeable(Box::new(answer.order))),
            CallOutcome::Reverted(data) => Self::of_revert(data).unwrap_or(Self::TryNextBlock),
        }
    }

    fn of_revert(data: &[u8]) -> Option<Self> {
        let (selector, arguments) = data.split_first_chunk::<4>()?;
        let first_word = || U256::abi_decode(arguments).ok().map(|word| word.saturating_to::<u64>().min(FAR_AWAY));
        Some(match *selector {
            SingleOrderNotAuthed::SELECTOR | ProofNotAuthed::SELECTOR => Self::NotAuthorised,
            // Decode the reason as bytes, since a handler need not keep to UTF-8.
            PollNever::SELECTOR => Self::Never(printable(&Bytes::abi_decode(arguments).ok()?)),
            PollTryAtBlock::SELECTOR => Self::TryAtBlock(BlockNumber(first_word()?)),
            PollTryAtEpoch::SELECTOR => Self::TryAtEpoch(Timestamp(first_word()?)),
            _ => return None,
        })
    }
}

/// The scheduling columns after a poll.
#[derive(Clone, Debug, PartialEq)]
pub struct NextPoll {
    pub last_poll_result: &'static str,
    pub next_check_block: BlockNumber,
    pub next_check_timestamp: Option<Timestamp>,
    pub consecutive_try_next_block: u32,
}

pub struct Polled {
    pub block: BlockNumber,
    pub tries_before: u32,
    pub limit: Option<LimitHit>,
    pub answer_bytes: usize,
    /// False where contracts count another chain's blocks, which makes their hints meaningless.
    pub trust_block_hints: bool,
}

impl NextPoll {
    pub fn after(verdict: &Verdict, poll: &Polled) -> Self {
        let tries = poll.tries_before.saturating_add(1).min(i32::MAX as u32);
        let slowing = match tries {
            0..=50 => 1,
            51..=200 => 10,
            _ => 50,
        };
        let (last_poll_result, wait, tries) = match verdict {
            Verdict::Tradeable(_) => ("success", 1, 0),
            Verdict::TryAtEpoch(_) => ("tryAtEpoch", 1, 0),
            Verdict::TryAtBlock(block) if poll.trust_block_hints => ("tryAtBlock", block.since(poll.block).max(1), 0),
            Verdict::TryAtBlock(_) => ("tryAtBlock", slowing, tries),
            Verdict::Exhausted => {
                let tries = if poll.limit == Some(LimitHit::Gas) { tries } else { 1 };
                ("outOfGas", (SLOW_LANE_BLOCKS << tries.min(8)).min(LONGEST_BACKOFF_BLOCKS), tries)
            }
            Verdict::TryNextBlock | Verdict::NotAuthorised | Verdict::Never(_) => ("tryNextBlock", slowing, tries),
        };
        let expensive = poll.answer_bytes > 2 * LARGE_INPUT_BYTES
            || matches!(poll.limit, Some(LimitHit::InputSize | LimitHit::OwnerGenerators | LimitHit::UnpostedOrders));
        Self {
            last_poll_result,
            next_check_block: poll.block.plus(if expensive { wait.max(SLOW_LANE_BLOCKS) } else { wait }),
            next_check_timestamp: if let Verdict::TryAtEpoch(time) = verdict { Some(*time) } else { None },
            consecutive_try_next_block: tries,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(verdict: &Verdict, tries_before: u32, trust_block_hints: bool) -> u64 {
        let poll =
            Polled { block: BlockNumber(1_000), tries_before, limit: None, answer_bytes: 100, trust_block_hints };
        NextPoll::after(verdict, &poll).next_check_block.since(poll.block)
    }

    #[test]
    fn polling_slows_after_50_and_200_tries() {
        let waits = [0, 49, 50, 199, 200].map(|tries| wait(&Verdict::TryNextBlock, tries, true));
        assert_eq!(waits, [1, 1, 10, 10, 50]);
    }

    #[test]
    fn a_hint_in_another_chains_blocks_is_not_followed() {
        let hint = Verdict::TryAtBlock(BlockNumber(5_000));
        assert_eq!([wait(&hint, 0, true), wait(&hint, 0, false)], [4_000, 1]);
    }

    #[test]
    fn a_reason_becomes_short_printable_text() {
        let reason = [b"no\0\xff".as_slice(), &[b'x'; 1_000]].concat();
        let data = [PollNever::SELECTOR.as_slice(), &Bytes::from(reason).abi_encode()].concat();
        let expected = format!("no\u{fffd}\u{fffd}{}", "x".repeat(252));
        assert_eq!(Verdict::of(&CallOutcome::Reverted(data.into())), Verdict::Never(expected));
    }

    #[test]
    fn an_empty_answer_is_no_verdict() {
        for outcome in [CallOutcome::Returned(Bytes::new()), CallOutcome::Reverted(Bytes::new())] {
            assert_eq!(Verdict::of(&outcome), Verdict::TryNextBlock);
        }
    }
}
