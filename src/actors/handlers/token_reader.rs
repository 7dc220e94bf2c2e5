//! Asks tokens for their symbol, name and decimals. Nothing waits for this.
//!
//! A new token is read at once. A token can be set up late or upgraded, so known tokens are read again, in rounds of one
//! multicall. A round takes the tokens that were used since the last one, and the next page of a sweep over all tokens.

use std::{collections::BTreeMap, time::Duration};

use alloy::primitives::Address;
use tokio::time::Instant;

use super::turn::{BlockHandler, Next, SWEEP_SPACING, Turn};
use crate::{
    actors::retry::RetryReason,
    domain::{
        chain::{
            blocks::Source,
            periphery::{decimalsCall, nameCall, symbolCall},
        },
        facts::Facts,
        ids::BlockNumber,
        token::{Metadata, NATIVE_COIN, Token, TokenRead},
    },
    net::Lane,
    rpc::ContractCall,
    store::work,
};

const NEW_TOKENS_PER_TURN: usize = 300;
/// A round takes up to this many used tokens, and as many for the sweep.
const TOKENS_PER_PAGE: usize = 150;
const ROUND_SPACING: Duration = Duration::from_secs(60);
/// The pause between the end of one sweep and the start of the next.
const SWEEP_PAUSE: Duration = Duration::from_hours(24);

#[derive(Default)]
pub struct TokenReader {
    /// The head at the first turn. After a restart it is the stored one, which may be old.
    first_head: Option<BlockNumber>,
    last_round: Option<Round>,
}

#[derive(Clone, Copy)]
struct Round {
    began_at: Instant,
    head: BlockNumber,
    sweep: Sweep,
}

#[derive(Clone, Copy)]
enum Sweep {
    After(Option<Address>),
    EndedAt(Instant),
}

impl BlockHandler for TokenReader {
    const NAME: &'static str = "TokenReader";
    const IDLE_SPACING: Duration = SWEEP_SPACING;

    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason> {
        // Wait for the backfill, which finds tokens a few at a time and would cause a request for each few.
        if !turn.view.has_history_of(|source| source == Source::ComposableCow) {
            return Ok(Next::Wait);
        }
        let unread = work::unread_tokens(&turn.context.db, turn.chain, NEW_TOKENS_PER_TURN).await?;
        // Each token to read, with what is stored of it if it has been read before.
        let mut tokens = BTreeMap::new();
        let mut round = self.last_round;
        let is_round_due = match round {
            Some(last) => last.began_at.elapsed() >= ROUND_SPACING,
            // The first round waits for a fresh head, unless it can share a request with new tokens.
            None => *self.first_head.get_or_insert(turn.head.number) != turn.head.number || !unread.is_empty(),
        };
        if is_round_due {
            let (next, due) = next_round(turn, round).await?;
            tokens.extend(due.into_iter().map(|token| (token.address, Some(token.metadata))));
            round = Some(next);
        }
        tokens.extend(unread.iter().map(|address| (*address, None)));

        let readings = read(turn, tokens.keys().copied()).await?;
        let token_reads = readings.into_iter().filter_map(|reading| match &tokens[&reading.address] {
            None => Some(reading),
            Some(stored) => {
                let updated = stored.updated_with(reading.metadata?);
                (updated != *stored).then_some(TokenRead { address: reading.address, metadata: Some(updated) })
            }
        });
        turn.report(Lane::Idle, Facts { token_reads: token_reads.collect(), ..Facts::default() }).await?;
        self.last_round = round;
        Ok(match unread.len() {
            0 if round.is_none() => Next::AwaitBlock,
            0 => Next::Rest(None),
            count => Next::again_if(count == NEW_TOKENS_PER_TURN),
        })
    }
}

/// The round that follows `last`, and its tokens.
async fn next_round(turn: &Turn, last: Option<Round>) -> Result<(Round, Vec<Token>), RetryReason> {
    let (db, began_at) = (&turn.context.db, Instant::now());
    let mut tokens = match last {
        Some(last) => work::tokens_used_after(db, turn.chain, last.head, TOKENS_PER_PAGE).await?,
        None => Vec::new(),
    };
    let mut sweep = match last.map(|last| last.sweep) {
        Some(Sweep::EndedAt(time)) if time.elapsed() >= SWEEP_PAUSE => Sweep::After(None),
        sweep => sweep.unwrap_or(Sweep::After(None)),
    };
    if let Sweep::After(address) = sweep {
        let page = work::tokens_after(db, turn.chain, address, TOKENS_PER_PAGE).await?;
        sweep = match page.get(TOKENS_PER_PAGE - 1) {
            Some(last) => Sweep::After(Some(last.address)),
            None => Sweep::EndedAt(began_at),
        };
        tokens.extend(page);
    }
    Ok((Round { began_at, head: turn.head.number, sweep }, tokens))
}

async fn read(turn: &Turn, tokens: impl Iterator<Item = Address>) -> Result<Vec<TokenRead>, RetryReason> {
    let (native, contracts): (Vec<_>, Vec<_>) = tokens.partition(|address| *address == NATIVE_COIN);
    let questions = |&token| {
        let (symbol, name) = (ContractCall::new(token, &symbolCall {}), ContractCall::new(token, &nameCall {}));
        [symbol, name, ContractCall::new(token, &decimalsCall {})]
    };
    let calls = Vec::from_iter(contracts.iter().flat_map(questions));
    let results = turn.context.rpc().call_each(Lane::Idle, turn.head, &calls).await?;
    let of_contract = |(address, answers): (_, &[_])| {
        let metadata = match answers {
            [Ok(symbol), Ok(name), Ok(decimals)] => Some(Metadata::of(symbol, name, decimals)),
            _ => None,
        };
        TokenRead { address, metadata }
    };
    let of_coin = |address| TokenRead { address, metadata: Some(Metadata::of_native_coin(turn.chain)) };
    Ok(contracts.into_iter().zip(results.chunks(3)).map(of_contract).chain(native.into_iter().map(of_coin)).collect())
}
