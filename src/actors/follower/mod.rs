//! Fetches a chain's logs: at the tip, in history, and a second time once they are final.

mod false_tip;
mod following;
mod history;
mod owner_trades;
mod pace;
mod reorg;
mod second_look;
mod tip;
mod upkeep;

use std::{rc::Rc, sync::Arc, time::Duration};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, WrapFuture};
use following::Following;
use futures_util::future::join_all;

use super::{
    context::ChainContext,
    health::ActorHealth,
    restarter::{Slot, restartable},
    stream_actor::StreamActor,
    streams::STREAMS,
};

pub struct Follower(Rc<Following>);

restartable!(Follower);

impl Follower {
    pub fn new(
        context: Arc<ChainContext>,
        streams: [Slot<StreamActor>; STREAMS.len()],
        health: Arc<ActorHealth>,
    ) -> Self {
        let block_interval = context.config.block_interval().min(Duration::from_secs(1)).into();
        Self(Rc::new(Following {
            context,
            streams,
            health,
            interval_meter: Default::default(),
            block_interval,
            orphan: None.into(),
            crowded_from: None.into(),
            announced_backfill: false.into(),
            announcements: Default::default(),
        }))
    }
}

impl Actor for Follower {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let following = self.0.clone();
        let run = async move {
            let background = join_all([
                Box::pin(following.scan(history::Group::Registry)) as futures_util::future::LocalBoxFuture<'_, ()>,
                Box::pin(following.scan(history::Group::Settlement)),
                Box::pin(following.look_again()),
                Box::pin(following.scan_owners()),
                Box::pin(following.complete_partial_scans()),
                Box::pin(following.complete_stored_events()),
                Box::pin(following.announcements.listen(&following.context.config)),
            ]);
            tokio::select! {
                biased;
                deposed = following.follow_tip() => following.health.stopping(deposed),
                _ = background => {}
            }
        };
        ctx.spawn(run.into_actor(self).map(|(), _, ctx| ctx.stop()));
    }
}
