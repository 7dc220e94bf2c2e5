//! The filter of an `eth_getLogs` request.

use alloy::{
    primitives::{Address, B256},
    rpc::types,
};

use crate::{
    domain::chain::{blocks::BlockRange, events::Log},
    rpc::Call,
};

/// In each field, an empty list matches everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub addresses: Vec<Address>,
    pub events: Vec<B256>,
    /// Allowed values of the first indexed argument.
    pub subjects: Vec<B256>,
}

impl Filter {
    fn wire(&self) -> types::Filter {
        types::Filter::new()
            .address(self.addresses.clone())
            .event_signature(self.events.clone())
            .topic1(self.subjects.clone())
    }

    pub(in crate::rpc) fn in_range(&self, range: BlockRange) -> Call {
        let mut call = Call::logs(self.wire().from_block(range.first.0).to_block(range.last.0));
        call.log_blocks = range.count();
        call
    }

    pub(in crate::rpc) fn in_block(&self, hash: B256) -> Call {
        Call::logs(self.wire().at_block_hash(hash))
    }

    pub(in crate::rpc) fn with_subjects(&self, subjects: &[B256]) -> Self {
        Self { addresses: self.addresses.clone(), events: self.events.clone(), subjects: subjects.to_vec() }
    }

    /// The same filter, but with a first argument that no log has. It tests a request without fetching any logs.
    pub(in crate::rpc) fn matching_nothing(&self) -> Self {
        self.with_subjects(&[B256::repeat_byte(0xff)])
    }

    pub fn matches(&self, log: &Log) -> bool {
        let has = |allowed: &[B256], position| {
            allowed.is_empty() || log.topics.get(position).is_some_and(|topic| allowed.contains(topic))
        };
        (self.addresses.is_empty() || self.addresses.contains(&log.address))
            && has(&self.events, 0)
            && has(&self.subjects, 1)
    }
}
