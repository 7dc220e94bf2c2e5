//! The only writer of the indexed tables. Each chain has one transaction at a time, and chains run concurrently.

mod queue;

use std::{collections::HashMap, sync::Arc, time::Duration};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, ResponseFuture, WrapFuture};
pub use queue::Write;
use queue::{ChainWrites, Outcome, PendingWrite};
use tokio::sync::oneshot;

use super::restarter::restartable;
use crate::{
    clock,
    domain::ids::ChainId,
    net::Lane,
    store::{
        Database, Db, DbError, Role,
        chain::ChainView,
        commit::{self, Change, Committed, WriteError},
    },
};

const CONNECTIONS: usize = 12;
/// The wait before a failed commit of leftover work is retried. The writer retries it itself, because no actor sent it.
const BACKGROUND_RETRY: Duration = Duration::from_secs(2);
/// After this many written rows, we check whether the planner's statistics are out of date.
const ROWS_PER_ANALYZE: usize = 500;

pub struct DbWriter {
    db: Db,
    queues: HashMap<ChainId, ChainWrites>,
    unanalyzed_rows: usize,
    analyzing: bool,
}

restartable!(DbWriter);

impl Actor for DbWriter {
    type Context = Context<Self>;
}

impl DbWriter {
    pub fn new(database: &Database) -> Self {
        Self {
            db: database.pool(Role::Writer, CONNECTIONS),
            queues: HashMap::new(),
            unanalyzed_rows: 0,
            analyzing: false,
        }
    }

    fn run_next(&mut self, chain: ChainId, ctx: &mut Context<Self>) {
        let queue = self.queues.entry(chain).or_default();
        if queue.busy {
            return;
        }
        let Some(PendingWrite { write: Write { config, epoch, change, view, .. }, replies }) = queue.next() else {
            return;
        };
        queue.busy = true;
        let (db, for_write, is_background) = (self.db.clone(), config.clone(), matches!(change, Change::Continue));
        let transaction = async move { commit::write(&db, &for_write, epoch, &change, clock::system_time()).await };
        ctx.spawn(transaction.into_actor(self).map(move |result, writer, ctx| {
            let continuation = Write { config, epoch, lane: Lane::Bulk, change: Change::Continue, view };
            let outcome = match result {
                Ok(committed) => Ok(writer.committed(committed, is_background, continuation, ctx)),
                Err(WriteError::Database(error)) if is_background => {
                    writer.retry_later(&error, continuation, ctx);
                    Err(error.into())
                }
                Err(error) => Err(error),
            };
            replies.into_iter().for_each(|reply| drop(reply.send(outcome.clone())));
            writer.queues.entry(chain).or_default().busy = false;
            writer.run_next(chain, ctx);
        }));
    }

    /// Schedules the retry, and puts the error in the chain's view. The leader reports it from there to the log and the
    /// probes.
    fn retry_later(&mut self, error: &DbError, continuation: Write, ctx: &mut Context<Self>) {
        let chain = continuation.config.id;
        continuation.view.send_modify(|view| Arc::make_mut(view).background_failure = Some(error.to_string()));
        self.queues.entry(chain).or_default().is_resting = true;
        ctx.run_later(BACKGROUND_RETRY, move |writer, ctx| {
            let queue = writer.queues.entry(chain).or_default();
            queue.is_resting = false;
            queue.queue_continuation(continuation);
            writer.run_next(chain, ctx);
        });
    }

    fn committed(
        &mut self,
        committed: Committed,
        is_background: bool,
        continuation: Write,
        ctx: &mut Context<Self>,
    ) -> u64 {
        continuation.view.send_if_modified(|view| {
            let new = ChainView {
                work_made: view.work_made + u64::from(committed.has_new_work),
                background_failure: view
                    .background_failure
                    .clone()
                    .filter(|_| !is_background && committed.is_unfinished),
                ..committed.view
            };
            *std::mem::replace(view, Arc::new(new)) != **view
        });
        if committed.is_unfinished {
            self.queues.entry(continuation.config.id).or_default().queue_continuation(continuation);
        }

        self.unanalyzed_rows += committed.rows_written;
        if self.unanalyzed_rows >= ROWS_PER_ANALYZE && !self.analyzing {
            (self.unanalyzed_rows, self.analyzing) = (0, true);
            let db = self.db.clone();
            let analyze = async move {
                commit::analyze(&db).await.unwrap_or_else(|error| tracing::debug!(%error, "no fresh statistics"))
            };
            ctx.spawn(analyze.into_actor(self).map(|(), writer, _| writer.analyzing = false));
        }
        committed.new_events
    }
}

impl Handler<Write> for DbWriter {
    type Result = ResponseFuture<Outcome>;

    fn handle(&mut self, write: Write, ctx: &mut Context<Self>) -> Self::Result {
        let (chain, (reply, outcome)) = (write.config.id, oneshot::channel());
        let queue = self.queues.entry(chain).or_default();
        let lane = if write.lane == Lane::Live { &mut queue.live } else { &mut queue.backlog };
        // Drop writes whose senders have gone, such as actors that were restarted during an outage.
        lane.retain(|job| job.replies.is_empty() || job.replies.iter().any(|reply| !reply.is_closed()));
        // Log scans go last. Orderbook requests are scarcer, and the next ones wait for their results to be committed.
        let first_scan =
            lane.iter().position(|job| job.write.is_scan()).filter(|_| write.lane != Lane::Live && !write.is_scan());
        lane.insert(first_scan.unwrap_or(lane.len()), PendingWrite { write, replies: vec![reply] });
        self.run_next(chain, ctx);
        Box::pin(async {
            outcome.await.unwrap_or_else(|_| Err(DbError::Unavailable("the writer is being rebuilt".into()).into()))
        })
    }
}
