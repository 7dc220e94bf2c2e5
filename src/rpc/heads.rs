//! Reads the latest block and the finalised block, and proves that a block belongs to our chain.

use std::time::Duration;

use alloy::rpc::types::BlockNumberOrTag;
use futures_util::future::join_all;

use super::{Call, Cause, Endpoint, Header, Routing, Rpc, RpcError, transport::wire::Quantity};
use crate::{
    clock,
    domain::{chain::blocks::Block, ids::BlockNumber},
    net::Lane,
};

/// The head of a live chain is at most this far from our clock, allowing for gaps between blocks and for clock error.
const CURRENT_SECONDS: u64 = 60;
/// A block dated further ahead of our clock than this is not trusted.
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
    /// The latest header. With `compare`, every endpoint is asked first, and we fail over from those that are behind.
    pub async fn latest(&self, compare: bool) -> Result<Header, RpcError> {
        self.calls.forget_abandoned_failure();
        if compare && self.endpoints.len() > 1 {
            self.compare_heads().await;
        }
        let route = Routing { attempts: 3, ..Routing::new(Lane::Live) };
        self.send(route, 1, async |endpoint, failures| self.latest_of(endpoint, failures).await).await
    }

    /// Records that the preferred endpoint has this block, when the block was announced by a socket.
    pub fn note_head(&self, number: BlockNumber) {
        let endpoint = self.preferred();
        if endpoint.state().head < number {
            endpoint.showed_head(number);
        }
    }

    async fn compare_heads(&self) {
        let heads = self.endpoints.iter().map(async |endpoint| (endpoint, self.latest_of(endpoint, 0).await));
        let heads = join_all(heads).await;
        // Compare times before numbers, because a false head can have any number.
        let blocks = heads.iter().filter_map(|(_, head)| Some(head.as_ref().ok()?.block()));
        let best = blocks.max_by_key(|block| (is_current(*block), block.timestamp, block.number)).unwrap_or_default();
        let spread = self.config.blocks_in(HEALTHY_SPREAD);
        for (endpoint, head) in heads {
            // An endpoint whose head has stopped moving gets no allowance for network delay.
            let is_frozen = endpoint.state().head_since.elapsed() >= HEALTHY_SPREAD;
            let tolerated = if is_frozen { 1 } else { spread.max(1) };
            match head.map(|head| head.block()) {
                Ok(head) if head.number.0.abs_diff(best.number.0) > tolerated => {
                    let message = format!(
                        "it is behind or astray: its head is block {}, and the most recent is {}",
                        head.number, best.number
                    );
                    endpoint
                        .rest(&endpoint.error(crate::rpc::transport::wire::GET_BLOCK, Cause::NotYet, &message), true);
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

    /// The newest finalised block. If the node refuses the `finalized` tag, the chain's configured depth is used.
    pub async fn finalized(&self, head: BlockNumber) -> BlockNumber {
        let by_depth = head.minus(self.config.finality_depth());
        let tagged =
            self.ask::<Header>(self.preferred(), Lane::Backlog, &Call::header(BlockNumberOrTag::Finalized), 0).await;
        let tagged = tagged.ok().map(|header| header.block().number);
        tagged.filter(|number| (BlockNumber(1)..=head).contains(number)).unwrap_or(by_depth)
    }

    /// Fetches a block together with the node's chain id, to prove that it is of our chain. Both go in one batch. If
    /// the endpoint takes no batches, the id is checked just before and just after.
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
