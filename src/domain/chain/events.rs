//! Turns logs into facts.

use std::collections::BTreeMap;

use alloy::{
    primitives::{Address, B256, Bytes},
    sol_types::SolEvent,
};

use super::{
    blocks::Block,
    contracts::{self, COWShedBuilt, ConditionalOrderCreated, LIKE_SOLIDITY, MerkleRootSet, OrderInvalidated, Params},
};
use crate::domain::{
    facts::{AddressType, Creation, Facts, Invalidation, Mapping, RootSet, Trade},
    generator::{input::LimitHit, merkle, order_types::OrderType},
    ids::{Amount, BlockNumber, ChainId, EventId, OrderUid, Timestamp},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Log {
    pub block_number: BlockNumber,
    pub tx_index: u64,
    pub log_index: u64,
    pub tx_hash: B256,
    pub block_hash: B256,
    pub timestamp: Option<Timestamp>,
    pub address: Address,
    pub topics: Vec<B256>,
    pub data: Bytes,
}

impl Log {
    pub fn is<E: SolEvent>(&self) -> bool {
        self.topics.first() == Some(&E::SIGNATURE_HASH)
    }

    pub fn decode<E: SolEvent>(&self) -> Option<E> {
        self.is::<E>().then(|| E::decode_raw_log_with_config(&self.topics, &self.data, LIKE_SOLIDITY).ok())?
    }

    pub fn block(&self) -> Option<Block> {
        Some(Block { number: self.block_number, hash: self.block_hash, timestamp: self.timestamp? })
    }
}

pub type Handlers = BTreeMap<Address, OrderType>;

pub fn type_of(handlers: &Handlers, handler: Address) -> OrderType {
    handlers.get(&handler).copied().unwrap_or(OrderType::UNKNOWN)
}

/// Turns ComposableCoW's logs into facts. The logs must be sorted and have timestamps. The caller fills in the
/// handlers' constants.
pub fn generators(chain: ChainId, handlers: &Handlers, logs: &[Log]) -> Facts {
    let mut facts = Facts::default();
    let same_position =
        |a: &Log, b: &Log| (a.block_number, a.tx_index, a.log_index) == (b.block_number, b.tx_index, b.log_index);
    // Some providers give different logs the same index, so number those to keep their ids distinct.
    for (twin, log) in logs.chunk_by(same_position).flat_map(|twins| twins.iter().enumerate()) {
        let Some(block) = log.block() else { continue };
        let id = EventId::new(chain, block.number, block.timestamp, log.tx_index, log.log_index);
        let id = if twin == 0 { id } else { id.member(merkle::MAX_LEAVES + twin) };
        let creation = |event_id, owner, params: Params| Creation {
            event_id,
            owner,
            hash: params.hash(),
            handler: params.handler,
            salt: params.salt,
            static_input: params.staticInput,
            order_type: type_of(handlers, params.handler),
            constants: Vec::new(),
            merkle_root: None,
            proof: Vec::new(),
            event_limit: None,
            tx_hash: log.tx_hash,
            block_number: block.number,
            block_timestamp: block.timestamp,
        };
        if let Some(event) = log.decode::<ConditionalOrderCreated>() {
            facts.creations.push(creation(id, event.owner, event.params));
        } else if let Some(MerkleRootSet { owner, root, proof }) = log.decode() {
            let published = merkle::published(root, &proof);
            facts.creations.extend(published.leaves.into_iter().map(|(index, leaf)| Creation {
                merkle_root: Some(root),
                proof: leaf.proof,
                event_limit: published.truncated.then_some(LimitHit::MerkleLeaves),
                ..creation(id.member(index), owner, leaf.params)
            }));
            facts.roots.push(RootSet {
                event_id: id,
                owner,
                root,
                block_number: block.number,
                block_timestamp: block.timestamp,
            });
        }
        facts.blocks.push(block);
    }
    facts
}

/// Turns the shed factories' logs into facts. The logs must have timestamps.
pub fn sheds<'a>(logs: impl IntoIterator<Item = &'a Log>) -> Facts {
    let mut facts = Facts::default();
    for log in logs {
        let (Some(built), Some(block)) = (log.decode::<COWShedBuilt>(), log.block()) else { continue };
        facts.blocks.push(block);
        facts.mappings.push(Mapping {
            address: built.shed,
            owner: built.user,
            address_type: AddressType::CowshedProxy,
            tx_hash: log.tx_hash,
            block_number: block.number,
            block_timestamp: block.timestamp,
        });
    }
    facts
}

/// Turns the settlement contract's logs into facts.
pub fn trades<'a>(logs: impl IntoIterator<Item = &'a Log>) -> Facts {
    let mut facts = Facts::default();
    for log in logs {
        if let Some(trade) = log.decode::<contracts::Trade>()
            && let Some(order_uid) = OrderUid::from_bytes(&trade.orderUid)
        {
            facts.trades.push(Trade {
                order_uid,
                tx_hash: log.tx_hash,
                block_number: log.block_number,
                block_hash: log.block_hash,
                block_timestamp: log.timestamp,
                log_index: log.log_index,
                sell_amount: Amount(trade.sellAmount),
                buy_amount: Amount(trade.buyAmount),
                fee_amount: Amount(trade.feeAmount),
            });
        } else if let Some(event) = log.decode::<OrderInvalidated>()
            && let Some(order_uid) = OrderUid::from_bytes(&event.orderUid)
        {
            facts.invalidations.push(Invalidation {
                order_uid,
                block_number: log.block_number,
                block_hash: log.block_hash,
                block_timestamp: log.timestamp,
            });
        }
    }
    facts
}
