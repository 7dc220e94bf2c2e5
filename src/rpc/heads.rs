//! The newest block, the newest final one, and blocks that are proven to be of our chain.

use std::time::Duration;

use alloy::rpc::types::BlockNumberOrTag;
use futures_util::future::join_all;

use super::{Call, Cause, Endpoint, Header, Routing, Rpc, RpcError, transport::wire::Quantity};
use crate::{
    clock,
    domain::{chain::blocks::Block, ids::BlockNumber},
    net::Lane,
};

/// The newest block of a live chain is this close to our clock, whatever the gaps between blocks and the clock's error.
const CURRENT_SECONDS: u64 = 60;
/// No real block is dated this far ahead.
const FUTURE_SECONDS: u64 = 15;

/// Two healthy endpoints can be this far apart, because blocks and our requests take time to reach them.
const HEALTHY_SPREAD: Duration = Duration::from_secs(3);

pub fn is_current(block: Block) -> bool {
    block.timestamp.0.abs_diff(clock::now().0) <= CURRENT_SECONDS
}

pub fn is_ahead_of_the_clock(block: Block) -> bool {
    block.timestamp.0 > clock::now().0 + FUTURE_SECONDS
}

impl Rpc {
    /// With `compare`, every endpoint is asked, and those that are behind lose their place.
    pub async fn latest(&self, compare: bool) -> Result<Header, RpcError> {
        self.calls.forget_abandoned_failure();
        if compare && self.endpoints.len() > 1 {
            self.compare_heads().await;
        }
        let route = Routing { attempts: 3, ..Routing::new(Lane::Live) };
        self.send(route, 1, async |endpoint, failures| self.latest_of(endpoint, failures).await).await
    }

    /// Records that the usual endpoint has served a block that we learnt of elsewhere.
    pub fn note_head(&self, number: BlockNumber) {
        let endpoint = self.usual();
        if endpoint.state().head < number {
            endpoint.showed_head(number);
        }
    }

    async fn compare_heads(&self) {
        let heads = self.endpoints.iter().map(async |endpoint| (endpoint, self.latest_of(endpoint, 0).await));
        let heads = join_all(heads).await;
        // By time first, because a false head can have any number.
        let blocks = heads.iter().filter_map(|(_, head)| Some(head.as_ref().ok()?.block()));
        let best = blocks.max_by_key(|block| (is_current(*block), block.timestamp, block.number)).unwrap_or_default();
        let spread = self.config.blocks_in(HEALTHY_SPREAD);
        for (endpoint, head) in heads {
            // An endpoint whose head stands still is not merely slow to hear of new blocks.
            let is_frozen = endpoint.state().head_since.elapsed() >= HEALTHY_SPREAD;
            let tolerated = if is_frozen { 1 } else { spread.max(1) };
            match head.map(|head| head.block()) {
                Ok(head) if head.number.0.abs_diff(best.number.0) > tolerated => {
                    let said = format!(
                        "it is behind or astray: its head is block {}, and the most recent is {}",
                        head.number, best.number
                    );
                    endpoint.rest(&endpoint.error(crate::rpc::transport::wire::GET_BLOCK, Cause::NotYet, &said), true);
                }
                Ok(_) => endpoint.state().resting_until = tokio::time::Instant::now(),
                Err(error) => endpoint.rest(&error, true),
            }
        }
    }

    pub(super) async fn latest_of(&self, endpoint: &Endpoint, failures: u32) -> Result<Header, RpcError> {
        let header: Header = self.ask(endpoint, Lane::Live, &Call::header(BlockNumberOrTag::Latest), failures).await?;
        endpoint.showed_head(header.block().number);
        Ok(header)
    }

    /// By the `finalized` tag, or by depth where a node refuses the tag.
    pub async fn finalized(&self, head: BlockNumber) -> BlockNumber {
        let by_depth = head.minus(self.config.finality_depth());
        let tagged =
            self.ask::<Header>(self.usual(), Lane::Backlog, &Call::header(BlockNumberOrTag::Finalized), 0).await;
        let tagged = tagged.ok().map(|header| header.block().number);
        tagged.filter(|number| (BlockNumber(1)..=head).contains(number)).unwrap_or(by_depth)
    }

    /// A block from a node that gave our chain's id in the same request, or without batches just before and after.
    pub async fn proven_block(&self, number: BlockNumber) -> Result<Block, RpcError> {
        let calls = [Call::chain_id(), Call::header_at(number)];
        let request = async |endpoint: &Endpoint, failures| {
            if endpoint.witnessed_batch_size().is_some() {
                match self.exchange(endpoint, Lane::Live, &calls, failures).await {
                    Ok((mut answers, _)) if answers[0].is_ok() => {
                        self.require_chain(
                            endpoint,
                            endpoint.decode::<Quantity>(calls[0].method, answers.remove(0))?.0,
                        )?;
                        return endpoint.decode::<Header>(calls[1].method, answers.remove(0));
                    }
                    Err(error) if matches!(error.cause, Cause::RateLimited | Cause::WrongChain) => return Err(error),
                    _ => {}
                }
            }
            self.check_chain_id(endpoint).await?;
            let header = self.ask(endpoint, Lane::Live, &calls[1], failures).await?;
            self.check_chain_id(endpoint).await.map(|()| header)
        };
        Ok(self.send(Routing::new(Lane::Live), 1, request).await?.block())
    }
}
