//! What the last moments have taught: answers that still hold, and statements that are heavy.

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
/// What an entry costs beside its request and its answer.
const ENTRY_BYTES: usize = 512;
/// Some chain commits about this often, which outdates every answer.
const ANSWER_LIFE: Duration = Duration::from_secs(3);
const HEAVY_LIFE: Duration = Duration::from_secs(60);
const MOST_HEAVY: u64 = 10_000;

pub struct Recent {
    /// By the request's body, each with the commits that it shows.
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
    /// The answer to the same request, if the database has committed nothing since.
    pub(super) async fn answer(&self, api: &Api, request: &Bytes) -> Result<Option<Bytes>, DbError> {
        let Some((commits, answer)) = self.answers.get(request) else { return Ok(None) };
        Ok(api.commits.are_still(&api.db, &commits).await?.then_some(answer))
    }

    /// Copies, because either may be a part of a larger buffer.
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
