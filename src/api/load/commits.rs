//! Tells whether anything has been committed since a response was cached.

use std::time::Instant;

use crate::store::{Db, DbError, Sql};

/// A fingerprint that changes with every commit, because each one writes its chain's `chain_state` row.
pub const COMMITS: &str = "select concat(string_agg(xmin::text, ',')) from chain_state";

/// The last result of [`COMMITS`], and when that query was sent.
#[derive(Default)]
pub struct Commits(tokio::sync::Mutex<Option<(Instant, String)>>);

impl Commits {
    /// Whether the fingerprint is still `seen`. Concurrent requests share one query, but only one that was sent after
    /// they arrived, so the result is never stale.
    pub async fn are_still(&self, db: &Db, seen: &str) -> Result<bool, DbError> {
        let came_at = Instant::now();
        let mut last = self.0.lock().await;
        if last.as_ref().is_none_or(|(asked_at, _)| *asked_at <= came_at) {
            let asked_at = Instant::now();
            let (rows, _) = db.query(COMMITS, &[]).await?;
            *last = rows.first().map(|row| row.try_get(0)).transpose()?.map(|commits| (asked_at, commits));
        }
        Ok(last.as_ref().is_some_and(|(_, commits)| commits == seen))
    }
}
