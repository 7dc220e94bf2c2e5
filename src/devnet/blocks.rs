//! One chain's blocks. A script can skip a range of empty blocks, which are then computed on request and never stored.
//! That lets a chain be as long as a real one without using much memory.

use std::{borrow::Cow, collections::HashMap, ops::RangeInclusive};

use alloy::{
    primitives::{Address, B256, LogData, keccak256},
    sol_types::SolValue,
};

use crate::domain::ids::ChainId;

#[derive(Clone)]
pub struct Log {
    pub address: Address,
    pub content: LogData,
    pub tx_hash: B256,
    pub tx_index: u64,
    pub index: u64,
}

#[derive(Clone, Default)]
pub struct Block {
    pub number: u64,
    pub hash: B256,
    pub parent_hash: B256,
    pub time: u32,
    pub logs: Vec<Log>,
}

pub struct Blocks {
    chain: ChainId,
    /// The blocks that were not skipped, in ascending order. The first is block 0, and the last is the head.
    stored: Vec<Block>,
    numbers: HashMap<B256, u64>,
}

impl Blocks {
    pub fn new(chain: ChainId, genesis_time: u32) -> Self {
        let mut blocks = Self { chain, stored: Vec::new(), numbers: HashMap::new() };
        blocks.stored.push(Block { hash: blocks.skipped_hash(0), time: genesis_time, ..Block::default() });
        blocks
    }

    pub fn head(&self) -> &Block {
        self.stored.last().expect("the genesis block stays")
    }

    /// Adds a new head. Any numbers between it and the old head become empty blocks.
    pub fn push(&mut self, number: u64, hash: B256, time: u32, logs: Vec<Log>) {
        let head = self.head();
        assert!(number > head.number && time >= head.time, "a new head follows the old one");
        let parent_hash = if number == head.number + 1 { head.hash } else { self.skipped_hash(number - 1) };
        self.numbers.insert(hash, number);
        self.stored.push(Block { number, hash, parent_hash, time, logs });
    }

    pub fn rewind_to(&mut self, number: u64) {
        self.stored.truncate(self.stored.partition_point(|block| block.number <= number));
    }

    pub fn by_number(&self, number: u64) -> Option<Cow<'_, Block>> {
        let index = self.stored.partition_point(|block| block.number < number);
        let later = self.stored.get(index)?;
        if later.number == number {
            return Some(Cow::Borrowed(later));
        }
        // Skipped blocks are spread evenly in time between the stored ones on either side.
        let earlier = &self.stored[index - 1];
        let seconds =
            u64::from(later.time - earlier.time) * (number - earlier.number) / (later.number - earlier.number);
        Some(Cow::Owned(Block {
            number,
            hash: self.skipped_hash(number),
            parent_hash: if number == earlier.number + 1 { earlier.hash } else { self.skipped_hash(number - 1) },
            time: earlier.time + seconds as u32,
            logs: Vec::new(),
        }))
    }

    pub fn by_hash(&self, hash: B256) -> Option<Cow<'_, Block>> {
        let in_hash = hash.0.last_chunk().map(|bytes| u64::from_be_bytes(*bytes));
        self.by_number(self.numbers.get(&hash).copied().or(in_hash)?).filter(|block| block.hash == hash)
    }

    /// Returns the stored blocks in the range. Skipped blocks are left out, because they have no logs.
    pub fn stored_in(&self, numbers: RangeInclusive<u64>) -> &[Block] {
        let up_to_end = &self.stored[..self.stored.partition_point(|block| block.number <= *numbers.end())];
        &up_to_end[up_to_end.partition_point(|block| block.number < *numbers.start())..]
    }

    /// Computes the hash of a skipped block. Its last 8 bytes are the block's number, so `by_hash` can find the block
    /// although it is not stored.
    fn skipped_hash(&self, number: u64) -> B256 {
        let mut hash = keccak256(("skipped", self.chain.0, number).abi_encode());
        hash[24..].copy_from_slice(&number.to_be_bytes());
        hash
    }
}
