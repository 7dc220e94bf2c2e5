//! The writes that wait for one chain's next transaction, and the order in which they are taken.

use std::{collections::VecDeque, sync::Arc};

use actix::Message;
use tokio::sync::{oneshot, watch};

use crate::{
    config::ChainConfig,
    domain::ids::Epoch,
    net::Lane,
    store::{
        chain::ChainView,
        commit::{Change, WriteError},
    },
};

/// Queued writes are merged into one transaction up to this many facts. The limit keeps the tip from waiting long.
const MERGED_FACTS: usize = 1_500;

/// Merged writes also have at most this many bytes of generators' input.
const MERGED_BYTES: usize = 2 << 20;

pub type Outcome = Result<u64, WriteError>;

/// A change to commit. The reply is the number of new events.
#[derive(Message)]
#[rtype(result = "Outcome")]
pub struct Write {
    pub config: Arc<ChainConfig>,
    pub epoch: Epoch,
    pub lane: Lane,
    pub change: Change,
    /// The writer publishes the chain's view here after each commit, so that views arrive in commit order.
    pub view: watch::Sender<Arc<ChainView>>,
}

impl Write {
    pub fn is_scan(&self) -> bool {
        matches!(&self.change, Change::Facts(facts) if !facts.covered.is_empty())
    }
}

pub struct PendingWrite {
    pub write: Write,
    pub replies: Vec<oneshot::Sender<Outcome>>,
}

#[derive(Default)]
pub struct ChainWrites {
    pub busy: bool,
    pub live: VecDeque<PendingWrite>,
    pub backlog: VecDeque<PendingWrite>,
    /// True while a failed commit of leftover work waits for its retry.
    pub is_resting: bool,
    /// When both queues have work they take turns, so that a busy tip cannot starve history.
    live_went_last: bool,
}

impl ChainWrites {
    /// Queues a commit for the work that earlier commits left over, unless one is already queued.
    pub fn queue_continuation(&mut self, continuation: Write) {
        let is_same =
            |job: &PendingWrite| matches!(job.write.change, Change::Continue) && job.write.epoch == continuation.epoch;
        if !self.is_resting && !self.backlog.iter().any(is_same) {
            self.backlog.push_back(PendingWrite { write: continuation, replies: Vec::new() });
        }
    }

    pub fn next(&mut self) -> Option<PendingWrite> {
        let live = !self.live.is_empty() && (!self.live_went_last || self.backlog.is_empty());
        self.live_went_last = live;
        let queue = if live { &mut self.live } else { &mut self.backlog };
        let mut job = queue.pop_front()?;
        while let Change::Facts(facts) = &mut job.write.change {
            let fits = |other: &mut PendingWrite| {
                other.write.epoch == job.write.epoch
                    && matches!(&other.write.change, Change::Facts(more) if facts.count() + more.count() <= MERGED_FACTS
                        && facts.input_bytes() + more.input_bytes() <= MERGED_BYTES)
            };
            let Some(PendingWrite { write: Write { change: Change::Facts(more), .. }, replies }) =
                queue.pop_front_if(fits)
            else {
                break;
            };
            facts.append(*more);
            job.replies.extend(replies);
        }
        Some(job)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Settings, Sources};

    #[test]
    fn the_tip_and_history_take_turns_while_both_wait() {
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings::load(&Sources { folder: folder.path().into(), ..Sources::default() }).unwrap();
        let jobs = |lane: Lane, count: usize| -> VecDeque<PendingWrite> {
            let job = |_| {
                let (config, view) = (settings.chains[0].clone(), watch::Sender::default());
                let write = Write { config, epoch: Epoch(1), lane, change: Change::Continue, view };
                PendingWrite { write, replies: Vec::new() }
            };
            (0..count).map(job).collect()
        };
        let mut queue =
            ChainWrites { live: jobs(Lane::Live, 4), backlog: jobs(Lane::Backlog, 2), ..ChainWrites::default() };

        let lanes: Vec<_> = std::iter::from_fn(|| queue.next()).map(|job| job.write.lane).collect();

        assert_eq!(lanes, [Lane::Live, Lane::Backlog, Lane::Live, Lane::Backlog, Lane::Live, Lane::Live]);
    }
}
