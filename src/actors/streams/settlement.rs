//! Orders of Aave adapters, found in the settlements of the flash-loan router.

use std::{
    collections::{BTreeSet, HashMap},
    time::Instant,
};

use alloy::primitives::{Address, B256};
use futures_util::future::LocalBoxFuture;

use super::reader::{Batch, Reader, Stream};
use crate::{
    domain::{
        chain::{
            blocks::{Block, Source},
            call::CallOutcome,
            contracts::{self, FACTORYCall, FLASH_LOAN_ROUTER, SETTLEMENT, Trade, clone_target, ownerCall},
            events::{AddressType, FlashLoan, FlashLoanType, Log, Mapping},
        },
        facts::Facts,
        ids::{Amount, OrderUid},
    },
    metrics::METRICS,
    rpc::{ContractCall, RpcError},
};

pub struct Settlement;

pub fn is_by_router(log: &Log) -> bool {
    log.address == SETTLEMENT
        && log.decode::<contracts::Settlement>().is_some_and(|event| event.solver == FLASH_LOAN_ROUTER)
}

impl Stream for Settlement {
    fn name(&self) -> &'static str {
        "Settlement"
    }

    fn interest(&self, source: Source) -> Option<(Address, &'static [B256])> {
        matches!(source, Source::AdapterFactory(_)).then_some((SETTLEMENT, contracts::SETTLEMENT_TOPICS))
    }

    fn read<'a>(&self, reader: &'a Reader, batch: &'a Batch) -> LocalBoxFuture<'a, Result<Facts, RpcError>> {
        Box::pin(flash_loans(reader, batch))
    }
}

struct Adapter {
    factory: Address,
    owner: Option<Address>,
    kind: Option<FlashLoanType>,
}

async fn flash_loans(reader: &Reader, batch: &Batch) -> Result<Facts, RpcError> {
    let settlements = batch.logs.iter().filter(|log| is_by_router(log));
    let blocks: HashMap<_, Block> =
        settlements.filter_map(|log| Some(((log.block_hash, log.tx_index), log.block()?))).collect();
    let mut facts = Facts::default();
    if blocks.is_empty() {
        return Ok(facts);
    }
    let fetched = match batch.has_all_trades {
        true => Vec::new(),
        false => {
            reader
                .trade_fetcher
                .trades_of(&reader.rpc, batch.lane, reader.pin(&batch.logs), blocks.values().copied().collect())
                .await?
        }
    };
    let logs = batch.logs.iter().chain(&fetched).filter(|log| log.address == SETTLEMENT);
    let trades: Vec<_> = logs
        .filter_map(|log| Some((log.tx_hash, *blocks.get(&(log.block_hash, log.tx_index))?, log.decode::<Trade>()?)))
        .collect();
    let traders = Vec::from_iter(trades.iter().map(|(.., trade)| trade.owner).collect::<BTreeSet<_>>());
    let adapters = probe(reader, batch, &traders).await?;
    METRICS.settlements.add(&[("chain", &reader.config.name)], blocks.len());
    METRICS.settlement_trades.add(&[("chain", &reader.config.name)], trades.len());

    for (tx_hash, block, trade) in trades {
        let (Some(adapter), Some(order_uid)) = (adapters.get(&trade.owner), OrderUid::from_bytes(&trade.orderUid))
        else {
            continue;
        };
        if !reader.config.indexes(Source::AdapterFactory(adapter.factory), block.number) {
            continue;
        }
        let (block_number, block_timestamp) = (block.number, block.timestamp);
        facts.blocks.push(block);
        facts.mappings.extend(adapter.owner.map(|owner| Mapping {
            address: trade.owner,
            owner,
            address_type: AddressType::FlashLoanHelper,
            tx_hash,
            block_number,
            block_timestamp,
        }));
        facts.flash_loans.push(FlashLoan {
            order_uid,
            adapter: trade.owner,
            owner: adapter.owner,
            r#type: adapter.kind,
            sell_token: trade.sellToken,
            buy_token: trade.buyToken,
            executed_sell_amount: Amount(trade.sellAmount),
            executed_buy_amount: Amount(trade.buyAmount),
            fee_amount: Amount(trade.feeAmount),
            valid_to: order_uid.valid_to(),
            tx_hash,
            block_number,
            block_timestamp,
        });
    }
    Ok(facts)
}

/// Finds out which traders are adapters. A revert means that one is not. A failed request is an error, so that the
/// blocks are read again.
async fn probe(reader: &Reader, batch: &Batch, traders: &[Address]) -> Result<HashMap<Address, Adapter>, RpcError> {
    let (started, chain) = (Instant::now(), reader.config.name.as_str());
    let calls = traders
        .iter()
        .flat_map(|trader| [ContractCall::new(*trader, &FACTORYCall {}), ContractCall::new(*trader, &ownerCall {})]);
    let outcomes = reader.rpc.multicall(batch.lane, reader.pin(&batch.logs), &calls.collect::<Vec<_>>()).await?;

    refuse_exhausted_adapters(reader, batch, traders, &outcomes).await?;

    let mut found = Vec::new();
    for (trader, [factory, owner]) in traders.iter().zip(outcomes.as_chunks::<2>().0) {
        let ours = factory
            .value::<FACTORYCall>()
            .filter(|factory| reader.config.sources.contains_key(&Source::AdapterFactory(*factory)));
        let kind = match (ours, factory) {
            (Some(_), _) => "adapter",
            (None, CallOutcome::Returned(nothing)) if nothing.is_empty() => "eoa",
            (None, _) => "non_adapter",
        };
        METRICS.settlement_traders.add(&[("chain", chain), ("kind", kind)], 1);
        found.extend(ours.map(|factory| (*trader, Adapter { factory, owner: owner.value::<ownerCall>(), kind: None })));
    }
    let addresses: Vec<_> = found.iter().map(|(address, _)| *address).collect();
    for ((_, adapter), code) in
        found.iter_mut().zip(reader.rpc.code_starts(batch.lane, || reader.pin(&batch.logs), &addresses).await?)
    {
        adapter.kind =
            clone_target(&code).and_then(|implementation| reader.config.adapters.get(&implementation).copied());
    }
    METRICS.adapter_probe_seconds.observe(&[("chain", chain)], started.elapsed());
    Ok(found.into_iter().collect())
}

/// Fails if a call to a known adapter ran out of gas. Any other trader might burn its gas, but an adapter cannot, so
/// the node must have given up.
async fn refuse_exhausted_adapters(
    reader: &Reader,
    batch: &Batch,
    traders: &[Address],
    outcomes: &[CallOutcome],
) -> Result<(), RpcError> {
    let exhausted = traders.iter().zip(outcomes.chunks(2)).filter(|(_, pair)| pair.contains(&CallOutcome::Exhausted));
    let exhausted: Vec<_> = exhausted.map(|(trader, _)| *trader).collect();
    let codes = reader.rpc.code_starts(batch.lane, || reader.pin(&batch.logs), &exhausted).await?;
    let is_known = |code| clone_target(code).is_some_and(|target| reader.config.adapters.contains_key(&target));
    match exhausted.iter().zip(&codes).find(|(_, code)| is_known(code)) {
        Some((adapter, _)) => Err(reader.rpc.blame_call(&format!("it gives up on reading the adapter {adapter:#x}"))),
        None => Ok(()),
    }
}
