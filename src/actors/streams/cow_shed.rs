//! The proxies that CoWShed factories build for users.

use alloy::primitives::{Address, B256};
use futures_util::future::LocalBoxFuture;

use super::reader::{Batch, Reader, Stream};
use crate::{
    domain::{
        chain::{blocks::Source, contracts::SHED_TOPICS, events::Log},
        decode,
        facts::Facts,
    },
    rpc::RpcError,
};

pub struct CowShed;

impl Stream for CowShed {
    fn name(&self) -> &'static str {
        "CowShed"
    }

    fn interest(&self, source: Source) -> Option<(Address, &'static [B256])> {
        let Source::ShedFactory(factory) = source else { return None };
        Some((factory, SHED_TOPICS))
    }

    fn read<'a>(&self, reader: &'a Reader, batch: &'a Batch) -> LocalBoxFuture<'a, Result<Facts, RpcError>> {
        let ours = |log: &&Log| reader.config.indexes(Source::ShedFactory(log.address), log.block_number);
        Box::pin(std::future::ready(Ok(decode::sheds(batch.logs.iter().filter(ours)))))
    }
}
