//! One measure for the number of logs and for their size, so that one limit bounds both.

use crate::domain::chain::events::Log;

/// Ordinary logs have less data than this.
const BYTES_PER_UNIT: usize = 512;

/// Each log counts as 1, and as 1 more for every 512 bytes of its data. A trade weighs 1, and a creation with 100 KB of
/// input about 200.
pub fn weight(logs: &[Log]) -> usize {
    logs.iter().map(|log| 1 + log.data.len() / BYTES_PER_UNIT).sum()
}

/// Cuts sorted logs into slices of at most `limit` weight. A transaction's logs stay together, so one that is heavier
/// than the limit is a slice of its own. There is always at least one slice.
pub fn slices(logs: Vec<Log>, limit: usize) -> Vec<Vec<Log>> {
    let (mut lengths, mut room) = (Vec::<usize>::new(), 0);
    for transaction in logs.chunk_by(|a, b| (a.block_number, a.tx_index) == (b.block_number, b.tx_index)) {
        let needed = weight(transaction);
        match lengths.last_mut() {
            Some(length) if needed <= room => *length += transaction.len(),
            _ => {
                lengths.push(transaction.len());
                room = limit;
            }
        }
        room = room.saturating_sub(needed);
    }
    lengths.resize(lengths.len().max(1), 0);
    let mut logs = logs.into_iter();
    lengths.into_iter().map(|length| logs.by_ref().take(length).collect()).collect()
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
}
