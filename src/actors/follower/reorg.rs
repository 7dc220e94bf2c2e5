//! Finds where our branch left the chain, and unwinds to there.

use std::collections::HashMap;

use futures_util::future::OptionFuture;

use super::following::Following;
use crate::{
    actors::{retry::RetryReason, streams::Batch},
    domain::{
        chain::blocks::{Block, BlockRange},
        facts::{Facts, Recheck},
        ids::BlockNumber,
    },
    net::Lane,
    rpc::{Cause, RpcError},
    store::{
        chain::{KeptBlock, block_at_or_below, kept_blocks},
        commit::Change,
    },
};

/// How often a deep reorg is confirmed before we unwind. Without batches, a load balancer may send the chain id request
/// and the block request to different nodes, so one check is not proof.
const DEEP_CONFIRMATIONS: usize = 8;
/// A reorg deeper than both this many blocks and this multiple of the finality depth is taken to mean another chain.
const IMPOSSIBLE_DEPTH: u64 = 1_000;
const IMPOSSIBLE_FINALITIES: u64 = 4;

impl Following {
    /// Unwinds to the common ancestor. Returns false if all stored blocks turn out to be on the chain after all. It
    /// relies only on blocks from a node that has just proved to be on our chain.
    pub(super) async fn unwind(&self, tip: Block, head: Block, tip_is_false: bool) -> Result<bool, RetryReason> {
        let (config, chain, rpc) = (&self.context.config, self.context.config.name.as_str(), self.context.rpc());
        // Check the tip separately. After a commit whose reply was lost, it is not among the stored blocks.
        let tip_is_lost = match tip_is_false {
            true => rpc.proven_block(head.number).await? == head,
            false => tip.number <= head.number && rpc.proven_block(tip.number).await?.hash != tip.hash,
        };
        let from = self.orphan.get().unwrap_or(tip.number).min(tip.number.minus(tip_is_lost.into())).min(head.number);
        let (ancestor, lowest_lost) = self.common_ancestor(from).await?;
        let Some(lowest_lost) = lowest_lost.or(tip_is_lost.then_some(tip)) else {
            self.orphan.set(None);
            return Ok(false);
        };
        if ancestor.is_none() {
            self.refuse_another_chain(tip).await?;
        }
        let is_deep = tip.number.since(lowest_lost.number) + 1 >= config.finality_depth();
        for _ in 0..if is_deep && lowest_lost.number <= head.number { DEEP_CONFIRMATIONS } else { 0 } {
            if rpc.proven_block(lowest_lost.number).await?.hash == lowest_lost.hash {
                return Err(rpc.blame_head(Cause::NotYet, "the nodes behind it disagree on old blocks").into());
            }
        }
        let ancestor = match ancestor {
            Some(ancestor) => ancestor,
            None => rpc.proven_block(config.first_block().min(lowest_lost.number).minus(1)).await?,
        };

        let epoch = self.context.lease.raise_epoch().await?;
        self.context.write(epoch, Lane::Live, Change::Unwind(ancestor)).await?;
        self.orphan.set(None);
        let (depth, back_to) = (tip.number.since(ancestor.number), ancestor.number.0);
        if tip_is_false {
            // The false head served as the witness for blocks that did not exist yet. Some exist by now, so read them
            // again.
            let recent = BlockRange { first: ancestor.number.minus(config.finality_depth()), last: ancestor.number };
            let rechecks = vec![Recheck::Unverified(recent), Recheck::Doubtful(recent)];
            self.context.write(epoch, Lane::Live, Facts { rechecks, ..Facts::default() }).await?;
            tracing::warn!(chain, depth, back_to, "the newest stored block is not on the chain: rewound");
        } else if is_deep {
            tracing::error!(
                chain,
                depth,
                back_to,
                "DEEP REORG past the final blocks: rewound to the last block known to be on the chain"
            );
        } else {
            tracing::info!(chain, depth, back_to, "reorg");
        }
        Ok(true)
    }

    /// Fails if a node that has none of our blocks is probably on another chain. The chain id does not rule that out,
    /// because a gateway may answer it without asking the node.
    async fn refuse_another_chain(&self, tip: Block) -> Result<(), RetryReason> {
        let config = &self.context.config;
        let depth = IMPOSSIBLE_DEPTH.max(IMPOSSIBLE_FINALITIES * config.finality_depth());
        let Some(old) = block_at_or_below(&self.context.db, config.id, tip.number.minus(depth)).await? else {
            return Ok(());
        };
        let said = format!(
            "it is on another chain: it has none of our blocks, not even {}. If the chain really was replaced, run reindex",
            old.number
        );
        Err(self.context.rpc().blame_head(Cause::WrongChain, &said).into())
    }

    /// Fails if the logs of `range` and its stored blocks are from different branches. A stored block that is no longer
    /// on the chain is recorded in `orphan`, for the tip's loop to unwind.
    pub(super) async fn check_branch(&self, batch: &Batch, range: BlockRange) -> Result<(), RetryReason> {
        let logged: HashMap<_, _> = batch.logs.iter().map(|log| (log.block_number, log.block_hash)).collect();
        for KeptBlock { block, holds_facts } in kept_blocks(&self.context.db, self.context.config.id, range).await? {
            let logged = logged.get(&block.number);
            let lacks_logs = logged.is_none() && holds_facts && batch.has_all_trades;
            let differs = logged.is_some_and(|hash| *hash != block.hash);
            if (lacks_logs || differs) && self.context.rpc().block(batch.lane, block.number).await?.hash != block.hash {
                self.orphan.set(Some(block.number));
                return Err(RetryReason::Stale);
            }
            if differs {
                return Err(RpcError::not_yet("its logs are of a branch that the chain has left").into());
            }
        }
        Ok(())
    }

    /// Finds the highest stored block that is on the chain, and the lowest that is not. A block's hash covers all its
    /// ancestors, so everything at or below the first is right.
    async fn common_ancestor(&self, from: BlockNumber) -> Result<(Option<Block>, Option<Block>), RetryReason> {
        let (mut ancestor, mut lowest_lost) = (None::<Block>, None);
        // The ancestor is in `low..=high`. Most reorgs are shallow, so start at the top and double the stride.
        let (mut low, mut high, mut stride) = (BlockNumber(0), from, 0);
        while low <= high {
            let probe = high.minus(stride.min(high.since(low) / 2));
            stride = 2 * stride + 1;
            let stored = block_at_or_below(&self.context.db, self.context.config.id, probe)
                .await?
                .filter(|stored| stored.number >= low);
            let on_chain = OptionFuture::from(stored.map(|stored| self.context.rpc().proven_block(stored.number)))
                .await
                .transpose()?;
            match stored.zip(on_chain) {
                Some((stored, on_chain)) if on_chain.hash != stored.hash => {
                    lowest_lost = Some(stored);
                    let Some(below) = stored.number.0.checked_sub(1) else { break };
                    high = BlockNumber(below);
                }
                _ => (ancestor, low) = (on_chain.or(ancestor), probe.plus(1)),
            }
            stride = stride.min(u64::from(u32::MAX));
        }
        Ok((ancestor, lowest_lost))
    }
}
