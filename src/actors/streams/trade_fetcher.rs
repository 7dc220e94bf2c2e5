//! Fetches all the trades of some blocks: by range where many lie close together, and else block by block.
//!
//! A receipt would do too, but nodes drop the index by which old receipts are found.

use std::collections::HashSet;

use alloy::sol_types::SolEvent;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::{
    domain::chain::{
        blocks::{Block, BlockRange},
        contracts::{SETTLEMENT, Trade},
        events::Log,
    },
    net::{Lane, heartbeat},
    rpc::{Filter, Query, Rpc, RpcError, Scan},
};

/// Fewer blocks are fetched one by one, since a range costs a call plus its witnesses.
const FEWEST_BLOCKS_FOR_A_RANGE: usize = 4;
/// Most trades in a range are of no interest to us. These two limits bound the memory that they take.
const LOGS_PER_RANGE: u64 = 2_000;
const RANGES_AT_ONCE: usize = 2;
const FIRST_WIDTH: u64 = 10_000;

pub struct TradeFetcher {
    /// The number of blocks that hold about [`LOGS_PER_RANGE`] trades, going by the last range.
    width: Mutex<u64>,
    turns: Semaphore,
}

impl Default for TradeFetcher {
    fn default() -> Self {
        Self { width: FIRST_WIDTH.into(), turns: Semaphore::new(RANGES_AT_ONCE) }
    }
}

impl TradeFetcher {
    pub async fn trades_of(
        &self,
        rpc: &Rpc,
        lane: Lane,
        anchor: Block,
        mut blocks: Vec<Block>,
    ) -> Result<Vec<Log>, RpcError> {
        blocks.sort_by_key(|block| (block.number, block.hash));
        blocks.dedup();
        let filter = Filter { addresses: vec![SETTLEMENT], events: vec![Trade::SIGNATURE_HASH], subjects: Vec::new() };
        let scan = |second_opinion| Scan { lane, anchor, second_opinion };
        let (wanted, mut trades, mut left) =
            (HashSet::<_>::from_iter(blocks.iter().map(|block| block.hash)), Vec::new(), &blocks[..]);
        while let Some(first) = left.first() {
            let width = rpc.next_widths().into_iter().fold(*self.width.lock(), u64::min);
            let near = left.partition_point(|block| block.number.since(first.number) < width);
            if near < FEWEST_BLOCKS_FOR_A_RANGE {
                left = &left[1..];
                continue;
            }
            let (range, _turn) = (
                BlockRange { first: first.number, last: left[near - 1].number },
                heartbeat::waiting(self.turns.acquire()).await,
            );
            let queries = [Query { filter: &filter, range }];
            let (mut fetch, mut count) = (rpc.fetch_logs(scan(false), &queries), 0);
            while let Some(portion) = fetch.next().await {
                let logs = portion.logs?;
                count += logs.len() as u64;
                trades.extend(logs.into_iter().filter(|log| wanted.contains(&log.block_hash)));
            }
            *self.width.lock() = (range.count() * LOGS_PER_RANGE / count.max(1)).clamp(1, 4 * width);
            left = &left[near..];
        }

        let unanswered = |trades: &[Log]| {
            let answered = HashSet::<_>::from_iter(trades.iter().map(|log| log.block_hash));
            Vec::from_iter(blocks.iter().filter(|block| !answered.contains(&block.hash)).copied())
        };
        let apart = unanswered(&trades);
        if !apart.is_empty() {
            trades.extend(rpc.logs_of_blocks(lane, &filter, &apart, anchor.number).await?);
        }
        // Ask another endpoint about blocks without trades. A settlement can be empty, but an incomplete response is
        // more likely, and old blocks are never read again.
        for block in unanswered(&trades) {
            trades.extend(rpc.logs(scan(true), &filter, BlockRange::single(block.number)).await?);
        }
        Ok(trades)
    }
}
