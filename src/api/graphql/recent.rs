//! Caches recent responses, and remembers which statements proved heavy.

use std::{
    hash::{BuildHasher, Hash, RandomState},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use moka::sync::Cache;

use crate::{api::Api, store::DbError};

const KEPT_BYTES: u64 = 16 << 20;
const LARGEST_KEPT_BYTES: usize = 256 << 10;
/// The overhead of a cache entry, beyond its request and response.
const ENTRY_BYTES: usize = 512;
/// Keeping a response longer is pointless: some chain commits about this often, which invalidates them all.
const ANSWER_LIFE: Duration = Duration::from_secs(3);
const HEAVY_LIFE: Duration = Duration::from_secs(60);
const MOST_HEAVY: u64 = 10_000;

pub struct Recent {
    /// Responses by request body, each with the commit fingerprint at which it was read.
    answers: Cache<Bytes, (Arc<str>, Bytes)>,
    heavy: Cache<u64, ()>,
    hasher: RandomState,
}

impl Default for Recent {
    fn default() -> Self {
        let weight = |request: &Bytes, (_, answer): &(_, Bytes)| (request.len() + answer.len() + ENTRY_BYTES) as u32;
        Self {
            answers: Cache::builder().weigher(weight).max_capacity(KEPT_BYTES).time_to_live(ANSWER_LIFE).build(),
            heavy: Cache::builder().max_capacity(MOST_HEAVY).time_to_live(HEAVY_LIFE).build(),
            hasher: RandomState::new(),
        }
    }
}

impl Recent {
    /// The cached response to this request, if nothing has been committed since.
    pub(super) async fn answer(&self, api: &Api, request: &Bytes) -> Result<Option<Bytes>, DbError> {
        let Some((commits, answer)) = self.answers.get(request) else { return Ok(None) };
        Ok(api.commits.are_still(&api.db, &commits).await?.then_some(answer))
    }

    /// Caches a response. Both slices are copied, so that the cache does not keep a larger buffer alive.
    pub(super) fn keep(&self, request: &[u8], commits: &str, answer: &[u8]) {
        if answer.len() <= LARGEST_KEPT_BYTES {
            self.answers.insert(Bytes::copy_from_slice(request), (commits.into(), Bytes::copy_from_slice(answer)));
        }
    }

    pub(super) fn is_heavy(&self, statement: impl Hash) -> bool {
        self.heavy.contains_key(&self.hasher.hash_one(statement))
    }

    pub(super) fn set_heavy(&self, statement: impl Hash, is_heavy: bool) {
        let key = self.hasher.hash_one(statement);
        if is_heavy { self.heavy.insert(key, ()) } else { self.heavy.invalidate(&key) }
    }
}
