//! A subscription keeps a cursor for each chain, and reads the changes after it. The dispatcher only says when to read,
//! and how far.

mod feed;
mod matching;
mod plan;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use async_graphql::Request;
pub use feed::Fetches;
use feed::{Cursor, Feed, Page};
use matching::MatchingRows;

use super::{
    dispatch::{Commit, Newest, Registration},
    error::Failure,
    execute::Data,
    parse::Document,
    render::Renderer,
    sql::Fields,
};
use crate::{
    api::{Api, ApiError, limits},
    clock,
    domain::{
        cursors::most_commits_in,
        ids::{BlockNumber, ChainId},
    },
};

const RETRY: Duration = Duration::from_secs(1);

pub struct Subscription {
    api: Arc<Api>,
    registration: Registration,
    feed: Feed,
    root: Fields,
    only_chain: Option<ChainId>,
    /// For each chain, the position from which its changes are read next.
    cursors: BTreeMap<ChainId, Cursor>,
    /// For each chain with unread changes, the commit up to which they must be read.
    unread: BTreeMap<ChainId, Commit>,
    /// The last page that was read, with the indexes of its changes that are still to be sent.
    page: Option<(Arc<Page>, VecDeque<usize>)>,
    /// Set if the subscriber wants to hear of rows that leave its filter.
    matching: Option<MatchingRows>,
}

impl Subscription {
    pub async fn open(api: Arc<Api>, request: &Request, document: &Document) -> Result<Self, Failure> {
        let plan = plan::Plan::of(request, document)?;
        // Register before reading the newest commits, so that no commit is missed in between.
        let registration = api.state.dispatcher.register(plan.table, &plan.conditions);
        let mut chains = Newest::of_each_chain(&api.feed_db).await?;
        chains.retain(|chain| plan.only_chain.is_none_or(|only| only == chain.chain_id));
        plan.since.map_or(Ok(()), |since| check_since(since, &chains))?;

        let (mut cursors, mut unread) = (BTreeMap::new(), BTreeMap::new());
        for Newest { chain_id, commit, .. } in chains {
            let since = plan.since.filter(|since| *since <= commit.stamp);
            cursors.insert(chain_id, since.map_or(Cursor::after(commit), Cursor::at));
            unread.extend(since.map(|_| (chain_id, commit)));
        }
        let matching = match plan.since {
            _ if plan.watched.is_empty() => None,
            // This subscriber holds no rows yet.
            Some(BlockNumber(0)) => Some(MatchingRows::new(&[])),
            _ => Some(MatchingRows::new(&feed::keys_that_may_be_held(&api, &plan, &cursors).await?)),
        };
        let only_chain = plan.only_chain;
        let (feed, root) = Feed::new(plan);
        Ok(Self { api, registration, feed, root, only_chain, cursors, unread, page: None, matching })
    }

    /// Waits for the next change. It keeps retrying while the database is unavailable or the server is busy.
    pub async fn next(&mut self) -> Result<Data, Failure> {
        loop {
            match self.step().await {
                Ok(Some(data)) => return Ok(data),
                Ok(None) => {}
                Err(Failure::Server(ApiError::Unavailable | ApiError::Busy(_))) => tokio::time::sleep(RETRY).await,
                Err(failure) => return Err(failure),
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Data>, Failure> {
        if let Some((page, unsent)) = &mut self.page
            && let Some(change) = unsent.front().map(|index| &page.changes[*index])
        {
            let mut renderer = Renderer::new("", limits::LIGHT_ANSWER_BYTES);
            // Send an error for an oversized row and carry on, since anyone can create such a row.
            let (json, errors) =
                match change.json.as_ref().ok_or(Failure::TooLarge).and_then(|it| renderer.row(&self.root, it)) {
                    Ok(()) => (renderer.json, renderer.errors),
                    Err(Failure::TooLarge) => ("null".into(), Failure::TooLarge.into_errors()),
                    Err(failure) => return Err(failure),
                };
            // Use the reserved budget too: fetched pages may have taken all the rest, and only sending frees it.
            let permit = self.api.state.budget.reserve(json.len())?;
            unsent.pop_front();
            return Ok(Some(Data { json, errors, permit, commits: None }));
        }
        self.page = None;
        self.note_new_commits();
        if self.unread.is_empty() {
            self.registration.woken().await;
            return Ok(None);
        }
        // Read the chain with the fewest unread commits first, so that a long catch-up on one chain delays no other.
        let left = |(chain, up_to): &(&ChainId, &Commit)| up_to.revision.saturating_sub(self.cursors[chain].revision);
        let Some((&chain, &up_to)) = self.unread.iter().min_by_key(left) else { return Ok(None) };
        let page = self.feed.fetch(&self.api, chain, &self.cursors[&chain], up_to).await?;
        if page.last_of_full.is_none() {
            self.unread.remove(&chain);
        }
        self.cursors.insert(chain, page.last_of_full.clone().unwrap_or(Cursor::after(up_to)));
        let is_wanted =
            |index: &usize| self.matching.as_mut().is_none_or(|rows| rows.update(chain, &page.changes[*index]));
        let unsent = (0..page.changes.len()).filter(is_wanted).collect();
        self.page = Some((page, unsent));
        Ok(None)
    }

    fn note_new_commits(&mut self) {
        for (chain, range) in self.registration.take_ranges() {
            let cursor = self.cursors.entry(chain).or_default();
            if self.only_chain.is_some_and(|only| only != chain) || cursor.revision > range.up_to.revision {
                continue;
            }
            // Skip to the start of the range. Subscriptions that were up to date then have the same cursor, and can
            // share a statement.
            if !self.unread.contains_key(&chain) && cursor.revision <= range.after.revision {
                *cursor = Cursor::after(range.after);
            }
            self.unread.entry(chain).and_modify(|unread| *unread = range.up_to.max(*unread)).or_insert(range.up_to);
        }
    }
}

fn check_since(since: BlockNumber, chains: &[Newest]) -> Result<(), Failure> {
    // A client that starts from 0 gets every row, and holds none whose deletion it could have missed.
    if since == BlockNumber(0) {
        return Ok(());
    }
    if chains.iter().filter(|chain| !chain.retired).count() > 1 {
        return Err(Failure::bad_request(
            "\"since\" needs a chainId in the filter, because each chain counts its own blocks: \
             subscribe once for each chain",
        ));
    }
    // A client can be a little ahead of us, if it last read from the primary and we are a replica or have just been
    // restored.
    let furthest = |chain: &Newest| {
        let age = chain.head_time.map(|time| clock::now().since(time.roughly_by_the_wall()));
        chain.commit.stamp.plus(most_commits_in(age.unwrap_or_default()))
    };
    let newest = chains.iter().map(|chain| chain.commit.stamp).max().unwrap_or_default();
    if chains.iter().all(|chain| since > furthest(chain)) {
        return Err(Failure::bad_request(format!(
            "\"since\" is {since}, which lies in the future: the newest updatedAtBlock here is {newest}. \
             It is a block number, and each chain counts its own"
        )));
    }
    let has_forgotten = |chain: &&Newest| Some(since) <= chain.forgotten_stamp;
    chains.iter().find(has_forgotten).map_or(Ok(()), |chain| {
        Err(Failure::bad_request(format!(
            "the change log of chain {} no longer reaches back to {since}, only to just after {}: \
             drop the rows that you hold, and subscribe with a \"since\" of 0",
            chain.chain_id,
            chain.forgotten_stamp.unwrap_or_default()
        )))
    })
}
