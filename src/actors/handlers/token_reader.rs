//! Asks each new token for its symbol, name and decimals. Nothing waits for this.

use std::time::Duration;

use super::turn::{BlockHandler, Next, SWEEP_SPACING, Turn};
use crate::{
    actors::retry::RetryReason,
    domain::{
        chain::{
            blocks::Source,
            periphery::{decimalsCall, nameCall, symbolCall},
        },
        facts::Facts,
        token::{Metadata, TokenRead},
    },
    net::Lane,
    rpc::ContractCall,
    store::work,
};

const TOKENS_PER_TURN: usize = 300;

#[derive(Default)]
pub struct TokenReader;

impl BlockHandler for TokenReader {
    const NAME: &'static str = "TokenReader";
    const IDLE_SPACING: Duration = SWEEP_SPACING;

    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason> {
        // A backfill names tokens a few at a time, and each few would take a request.
        if !turn.view.has_history_of(|source| source == Source::ComposableCow) {
            return Ok(Next::Wait);
        }
        let tokens = work::unread_tokens(&turn.context.db, turn.chain, TOKENS_PER_TURN).await?;
        if tokens.is_empty() {
            return Ok(Next::Rest(None));
        }
        let questions = |&token| {
            let (symbol, name) = (ContractCall::new(token, &symbolCall {}), ContractCall::new(token, &nameCall {}));
            [symbol, name, ContractCall::new(token, &decimalsCall {})]
        };
        let calls = Vec::from_iter(tokens.iter().flat_map(questions));
        let results = turn.context.rpc().call_each(Lane::Idle, turn.head, &calls).await?;
        let read = |(&address, answers): (_, &[_])| {
            let metadata = match answers {
                [Ok(symbol), Ok(name), Ok(decimals)] => Some(Metadata::of(symbol, name, decimals)),
                _ => None,
            };
            TokenRead { address, metadata }
        };
        let token_reads = tokens.iter().zip(results.chunks(3)).map(read).collect();
        turn.report(Lane::Idle, Facts { token_reads, ..Facts::default() }).await?;
        Ok(Next::again_if(tokens.len() == TOKENS_PER_TURN))
    }
}
