//! Fills and invalidations. They take precedence over what the orderbook says.

use alloy::primitives::{Address, B256};
use futures_util::future::LocalBoxFuture;

use super::reader::{Batch, Reader, Stream};
use crate::{
    domain::{
        chain::{
            blocks::Source,
            contracts::{ORDER_TOPICS, SETTLEMENT},
        },
        decode,
        facts::Facts,
    },
    rpc::RpcError,
};

pub struct Trades;

impl Stream for Trades {
    fn name(&self) -> &'static str {
        "Trades"
    }

    fn interest(&self, source: Source) -> Option<(Address, &'static [B256])> {
        (source == Source::Trades).then_some((SETTLEMENT, ORDER_TOPICS))
    }

    fn read<'a>(&self, _: &'a Reader, batch: &'a Batch) -> LocalBoxFuture<'a, Result<Facts, RpcError>> {
        Box::pin(std::future::ready(Ok(decode::trades(batch.logs.iter().filter(|log| log.address == SETTLEMENT)))))
    }
}
