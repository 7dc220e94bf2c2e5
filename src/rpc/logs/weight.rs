//! One measure for the number of logs and for their size, so that one limit bounds both.

use crate::domain::chain::{contracts::Trade, events::Log};

/// Ordinary logs have less data than this.
const BYTES_PER_UNIT: usize = 512;

/// Each log counts as 1, and as 1 more for every 512 bytes of its data. A trade weighs 1, and a creation with 100 KB of
/// input about 200.
pub fn weight(logs: &[Log]) -> usize {
    logs.iter().map(|log| 1 + log.data.len() / BYTES_PER_UNIT).sum()
}

/// Cuts sorted logs into slices of at most `limit` weight. A transaction's logs stay together, so one that is heavier
/// than the limit is a slice of its own. So do a block's logs from its first trade to its last, because the ledger tells
/// equal fills apart by counting them. There is always at least one slice.
pub fn slices(logs: Vec<Log>, limit: usize) -> Vec<Vec<Log>> {
    let (mut lengths, mut room) = (Vec::<usize>::new(), 0);
    for group in logs.chunk_by(|a, b| a.block_number == b.block_number).flat_map(inseparable_groups) {
        let needed = weight(group);
        match lengths.last_mut() {
            Some(length) if needed <= room => *length += group.len(),
            _ => {
                lengths.push(group.len());
                room = limit;
            }
        }
        room = room.saturating_sub(needed);
    }
    lengths.resize(lengths.len().max(1), 0);
    let mut logs = logs.into_iter();
    lengths.into_iter().map(|length| logs.by_ref().take(length).collect()).collect()
}

fn inseparable_groups(block: &[Log]) -> impl Iterator<Item = &[Log]> {
    let mut trading = block.iter().filter(|log| log.is::<Trade>()).map(|log| log.tx_index);
    let (first, last) = (trading.next(), trading.next_back());
    block.chunk_by(move |a, b| a.tx_index == b.tx_index || first <= Some(a.tx_index) && Some(b.tx_index) <= last)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::ids::BlockNumber;

    fn log((tx_index, bytes): (u64, usize)) -> Log {
        let (tx_hash, block_hash, address, topics) = Default::default();
        let (block_number, data) = (BlockNumber(1), vec![0; bytes].into());
        Log { block_number, tx_index, log_index: 0, tx_hash, block_hash, timestamp: None, address, topics, data }
    }

    #[test]
    fn slices_are_bounded_in_logs_and_in_bytes_and_keep_transactions_whole() {
        let logs = [(0, 0), (1, 0), (2, 0), (2, 0), (3, 600), (4, 9_000), (5, 0)].map(log);
        let transactions = |slice: Vec<Log>| Vec::from_iter(slice.iter().map(|log| log.tx_index));
        let found = Vec::from_iter(slices(logs.into(), 3).into_iter().map(transactions));
        assert_eq!(found, [&[0, 1][..], &[2, 2], &[3], &[4], &[5]]);
        assert_eq!(slices(Vec::new(), 3).len(), 1);
    }

    #[test]
    fn the_trades_of_a_block_stay_in_one_slice() {
        use alloy::sol_types::SolEvent;
        let trade = |tx_index| Log { topics: [Trade::SIGNATURE_HASH].into_iter().collect(), ..log((tx_index, 0)) };
        let logs = vec![log((0, 0)), trade(1), log((2, 0)), trade(3), log((4, 0))];
        assert_eq!(Vec::from_iter(slices(logs, 1).iter().map(Vec::len)), [1, 3, 1]);
    }
}
