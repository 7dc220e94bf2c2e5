//! Tells a subscriber who selects `matches` when a row leaves its filter.
//!
//! Postgres no longer has the row as it was before the change. So the subscription remembers which rows its client may hold.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use super::feed::Change;
use crate::domain::ids::ChainId;

/// Past this many matching rows we stop remembering, and send every change. That is more than was asked for, but it
/// leaves nothing out.
pub const MOST_REMEMBERED: usize = 2_000;

pub struct MatchingRows {
    /// Hashes of the rows' keys. `None` if there are too many.
    keys: Option<HashSet<u64>>,
}

impl MatchingRows {
    pub fn new(rows: &[(ChainId, String)]) -> Self {
        let keys = rows.iter().map(|(chain, key)| hash(*chain, key));
        Self { keys: (rows.len() <= MOST_REMEMBERED).then(|| keys.collect()) }
    }

    /// Records a change, and returns whether to send it. Every deletion is sent, because the row may have matched
    /// before its last change.
    pub fn update(&mut self, chain: ChainId, change: &Change) -> bool {
        let Some(keys) = &mut self.keys else { return true };
        let key = hash(chain, &change.cursor.key);
        let may_be_held = keys.remove(&key);
        if change.meets_filter && !change.deleted {
            keys.insert(key);
        }
        self.keys.take_if(|keys| keys.len() > MOST_REMEMBERED);
        may_be_held || change.meets_filter || change.deleted
    }
}

fn hash(chain: ChainId, key: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    (chain, key).hash(&mut hasher);
    hasher.finish()
}
