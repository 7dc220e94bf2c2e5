//! Finds the block of a removal that nobody watched, by halving the blocks that it can lie in.

use super::facts::Authorisation;
use crate::domain::ids::BlockNumber;

pub struct RemovalSearch {
    /// The earliest block that can hold the removal.
    first: BlockNumber,
    /// The earliest block at whose end the generator is known to be removed.
    last: BlockNumber,
    last_authorised: Option<Authorisation>,
    first_removed: Option<Authorisation>,
}

impl RemovalSearch {
    pub fn between(first: BlockNumber, last: BlockNumber) -> Self {
        Self { first, last, last_authorised: None, first_removed: None }
    }

    /// The block to read next. It is never above `newest_final`, since the archive node may be on another branch there.
    pub fn next_block(&self, newest_final: BlockNumber) -> Option<BlockNumber> {
        let middle = self.first.plus(self.last.since(self.first) / 2);
        let next = if self.last > newest_final.plus(1) { newest_final } else { middle };
        (self.first..self.last).contains(&next).then_some(next)
    }

    pub fn note(&mut self, read: Authorisation) {
        if read.authorised {
            (self.first, self.last_authorised) = (read.block_number.plus(1), Some(read));
        } else {
            (self.last, self.first_removed) = (read.block_number, Some(read));
        }
    }

    /// The reads on either side of the removal, or none if it was not found. Reads that only narrow it down would make
    /// a removal from history look as if it had come after indexing began.
    pub fn into_reads(self) -> Vec<Authorisation> {
        let reads = self.first_removed.into_iter().chain(self.last_authorised);
        reads.filter(|_| self.first == self.last).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::ids::{EventId, Timestamp};

    /// The blocks of the reads that a search of the blocks 100 to 1,000 reports, when those up to 900 are final.
    fn found(removed_in: u64) -> Vec<u64> {
        let mut search = RemovalSearch::between(BlockNumber(100), BlockNumber(1_000));
        while let Some(block_number) = search.next_block(BlockNumber(900)) {
            assert!(block_number.0 <= 900);
            let (event_id, authorised) = (EventId::default(), block_number.0 < removed_in);
            search.note(Authorisation {
                event_id,
                authorised,
                cabinet: None,
                block_number,
                block_timestamp: Timestamp(0),
            });
        }
        search.into_reads().iter().map(|read| read.block_number.0).collect()
    }

    #[test]
    fn a_removal_is_found_in_any_final_block() {
        assert_eq!(found(100), [100]);
        (101..=900).for_each(|block| assert_eq!(found(block), [block, block - 1]));
        assert!(found(901).is_empty());
    }
}
