//! The schedules by which ComposableCowPoller funds orders just in time.

use alloy::primitives::{Address, B256};
use futures_util::future::LocalBoxFuture;

use super::reader::{Batch, Reader, Stream};
use crate::{
    domain::{
        chain::{blocks::Source, contracts::FUNDING_TOPICS, events::Log},
        decode,
        facts::Facts,
    },
    rpc::RpcError,
};

pub struct FundingPoller;

impl Stream for FundingPoller {
    fn name(&self) -> &'static str {
        "FundingPoller"
    }

    fn interest(&self, source: Source) -> Option<(Address, &'static [B256])> {
        let Source::Poller(poller) = source else { return None };
        Some((poller, FUNDING_TOPICS))
    }

    fn read<'a>(&self, reader: &'a Reader, batch: &'a Batch) -> LocalBoxFuture<'a, Result<Facts, RpcError>> {
        let ours = |log: &&Log| reader.config.indexes(Source::Poller(log.address), log.block_number);
        Box::pin(std::future::ready(Ok(decode::funding(batch.logs.iter().filter(ours)))))
    }
}
