//! Keeps recent answers. Each is checked against the database before it is given again, so none is ever stale.

use alloy::primitives::Address;
use bytes::Bytes;
use serde::Deserialize;

use super::listing::{Listing, Question};
use crate::{
    api::{
        Api, ApiError,
        load::{COMMITS, Weight},
    },
    store::{DbError, Sql},
};

const KEPT_BYTES: u64 = 32 << 20;
const LARGEST_KEPT_BYTES: usize = 2 << 20;
/// The memory that an entry uses in addition to its body.
const ENTRY_BYTES: usize = 512;

/// The state of the database that an answer shows.
#[derive(Clone, Deserialize)]
struct Version {
    /// Changes with every commit of any chain.
    commits: String,
    /// Changes with anything that this owner's answers show. It costs more to read than `commits`.
    digest: String,
}

impl Version {
    /// The commit that changes an order also raises its generator's revision. Flash-loan orders have none, so
    /// Postgres's own row version stands in.
    async fn read(db: &impl Sql, owner: Address) -> Result<Self, DbError> {
        let query = "select encode(sha256(concat(
                         (select string_agg(event_id || ':' || revision, ',' order by event_id)
                          from conditional_order_generator where owner = $1 or resolved_owner = $1),
                         (select string_agg(order_uid || ':' || xmin, ',' order by order_uid)
                          from flash_loan_order where owner = $1)
                     )::bytea), 'hex') as digest";
        db.row(&format!("{query}, ({COMMITS}) as commits"), &[&owner]).await
    }
}

pub struct Answers(moka::sync::Cache<Question, (Version, Bytes)>);

impl Default for Answers {
    fn default() -> Self {
        let weight = |_: &Question, (_, body): &(Version, Bytes)| (body.len() + ENTRY_BYTES) as u32;
        Self(moka::sync::Cache::builder().weigher(weight).max_capacity(KEPT_BYTES).build())
    }
}

impl Answers {
    /// Gives the start of the answer and, unless that is all of it, the listing that writes the rest.
    pub(super) async fn answer(&self, api: &Api, question: Question) -> Result<(Bytes, Option<Listing>), ApiError> {
        let db = &api.db;
        if let Some((kept, body)) = self.0.get(&question) {
            if api.commits.are_still(db, &kept.commits).await? {
                return Ok((body, None));
            }
            let _slot = api.state.query_slots.take(Weight::Light).await?;
            let current = Version::read(db, question.owner).await?;
            if current.digest == kept.digest {
                self.0.insert(question, (current, body.clone()));
                return Ok((body, None));
            }
        }
        let _slot = api.state.query_slots.take(Weight::Unknown).await?;
        // The version and the body are read in one snapshot. Otherwise a body could be newer than its version, and
        // would be served wrongly if a reorg brought that version back.
        let snapshot = db.begin("begin isolation level repeatable read").await?;
        let (version, mut body) = (Version::read(&snapshot, question.owner).await?, Vec::new());
        let unfinished = Listing::start(&snapshot, question, &mut body).await?;
        snapshot.commit().await?;
        let body = Bytes::from(body.into_boxed_slice());
        if unfinished.is_none() && body.len() <= LARGEST_KEPT_BYTES {
            self.0.insert(question, (version, body.clone()));
        }
        Ok((body, unfinished))
    }
}
