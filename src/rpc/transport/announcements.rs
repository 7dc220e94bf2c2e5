//! The headers that a WebSocket has announced. They spare the follower the calls for the head and for its ancestry.
//!
//! A socket can go silent, skip heads or serve another chain. So a header is used only if an unbroken line of parent
//! hashes leads from it to the stored tip, and its logs are then fetched over HTTP in a way that proves its hash.

use std::{collections::VecDeque, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{socket, wire::Header};
use crate::{config::ChainConfig, domain::chain::blocks::Block};

/// Enough for a step of over a minute on the fastest chain.
const MOST_HEADERS: usize = 1_024;

#[derive(Default)]
pub struct Announcements {
    /// Consecutive headers, each the child of the one before, with the time at which it arrived.
    headers: Mutex<VecDeque<(Header, Instant)>>,
    arrived: Notify,
}

impl Announcements {
    /// Collects announced headers. It never returns.
    pub async fn listen(&self, config: &ChainConfig) {
        socket::follow_heads(config, |header| self.add(header)).await;
    }

    /// Waits for an announcement.
    pub async fn next(&self) {
        self.arrived.notified().await;
    }

    /// The newest descendant of `tip` that was announced at least `min_age` ago.
    pub fn descendant_of(&self, tip: Block, min_age: Duration) -> Option<Header> {
        let headers = self.headers.lock();
        let descendants = headers.iter().skip_while(|(header, _)| !header.is_child_of(tip));
        descendants.filter(|(_, arrived)| arrived.elapsed() >= min_age).last().map(|(header, _)| header.clone())
    }

    fn add(&self, header: Option<Header>) {
        let mut headers = self.headers.lock();
        if !header.as_ref().zip(headers.back()).is_some_and(|(new, (last, _))| new.is_child_of(last.block())) {
            headers.clear();
        }
        if headers.len() == MOST_HEADERS {
            headers.pop_front();
        }
        headers.extend(header.map(|header| (header, Instant::now())));
        self.arrived.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use alloy::primitives::B256;
    use serde_json::json;

    use super::*;

    /// A block's hash is its number, unless it is on a branch.
    fn header(number: u8, hash: u8, parent: u8) -> Header {
        let [hash, parent] = [hash, parent].map(B256::repeat_byte);
        let json = json!({ "number": number, "hash": hash, "parentHash": parent, "timestamp": number });
        serde_json::from_str(&json.to_string()).unwrap()
    }

    #[test]
    fn only_an_unbroken_line_from_the_tip_is_used() {
        let newest = |announced: &[(u8, u8, u8)]| {
            let announcements = Announcements::default();
            announced.iter().for_each(|&(number, hash, parent)| announcements.add(Some(header(number, hash, parent))));
            announcements.descendant_of(header(1, 1, 0).block(), Duration::ZERO).map(|found| found.block().number.0)
        };
        assert_eq!(newest(&[(1, 1, 0), (2, 2, 1), (3, 3, 2)]), Some(3));
        assert_eq!(newest(&[(1, 1, 0)]), None, "nothing is new");
        assert_eq!(newest(&[(2, 2, 1), (4, 4, 3)]), None, "a head was skipped");
        assert_eq!(newest(&[(2, 2, 1), (1, 11, 0), (2, 12, 11)]), None, "the tip was replaced");
    }
}
