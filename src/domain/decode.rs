//! Turns logs into facts.

use alloy::primitives::U256;

use super::{
    chain::{
        contracts::{self, COWShedBuilt, ConditionalOrderCreated, MerkleRootSet, OrderInvalidated, Params},
        events::{AddressType, Invalidation, Log, Mapping, Trade},
        periphery::{Pulled, ScheduleRegistered, ScheduleRevoked},
    },
    facts::Facts,
    generator::{
        facts::{Creation, RootSet},
        input::LimitHit,
        merkle,
        order_types::{Handlers, type_of},
    },
    ids::{Amount, BlockNumber, ChainId, EventId, OrderUid},
    obstacles::funding::{FundingEvent, FundingSchedule, LogPosition, ScheduleId},
};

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

/// Turns the pollers' logs into facts. The logs need no timestamps.
pub fn funding<'a>(logs: impl IntoIterator<Item = &'a Log>) -> Facts {
    let mut facts = Facts::default();
    for log in logs {
        let position = LogPosition { block_number: log.block_number, tx_index: log.tx_index, log_index: log.log_index };
        let schedule = |id| ScheduleId { poller: log.address, id };
        if let Some(event) = log.decode::<ScheduleRegistered>() {
            facts.registrations.push(FundingSchedule {
                schedule: schedule(event.id),
                auth_epoch: Amount(U256::from(event.authEpoch)),
                position,
                owner: event.owner,
                funder: event.funder,
                params_hash: event.paramsHash,
                generator_id: None,
                revoked_block: None,
                pulled_amount: Amount::default(),
                updated_at_block: BlockNumber(0),
                revision: 0,
            });
        } else if let Some(Pulled { id, orderDigest, amount }) = log.decode() {
            let (order_digest, amount) = (Some(orderDigest), Amount(amount));
            facts.funding_events.push(FundingEvent { schedule: schedule(id), position, order_digest, amount });
        } else if let Some(ScheduleRevoked { id, .. }) = log.decode() {
            let (order_digest, amount) = (None, Amount::default());
            facts.funding_events.push(FundingEvent { schedule: schedule(id), position, order_digest, amount });
        } else {
            continue;
        }
        let timestamp = log.timestamp.unwrap_or_default();
        facts.funding_blocks.push(crate::domain::chain::blocks::Block {
            number: log.block_number,
            hash: log.block_hash,
            timestamp,
        });
    }
    facts
}
