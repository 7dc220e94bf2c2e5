//! Rebuilds an actor after a panic, a stop or a hang. actix's own supervisor handles only stops.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use actix::{
    Actor, ActorContext, Addr, Arbiter, Context, Handler, Message,
    dev::{ContextFut, channel},
};
use futures_util::FutureExt;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep, timeout},
};

use super::{
    health::ActorHealth,
    retry::{Rebuilding, backoff},
};
use crate::net::heartbeat;

const MAILBOX: usize = 64;
/// Once an actor has run this long, its earlier failures no longer count.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);

#[derive(Message)]
#[rtype(result = "()")]
pub struct Ping;

pub trait Restartable: Actor<Context = Context<Self>> + Handler<Ping> {
    #[cfg(debug_assertions)]
    fn drills(address: Addr<Self>) -> actix::Recipient<super::drill::Drill>;
}

/// Implements [`Restartable`] for an actor.
macro_rules! restartable {
    ($actor:ty $(where $name:ident: $bound:path)?) => {
        impl$(<$name: $bound>)? actix::Handler<$crate::actors::restarter::Ping> for $actor {
            type Result = ();

            fn handle(&mut self, _: $crate::actors::restarter::Ping, _: &mut Self::Context) {}
        }

        impl$(<$name: $bound>)? $crate::actors::restarter::Restartable for $actor {
            #[cfg(debug_assertions)]
            fn drills(address: actix::Addr<Self>) -> actix::Recipient<$crate::actors::Drill> {
                address.recipient()
            }
        }

        #[cfg(debug_assertions)]
        impl$(<$name: $bound>)? actix::Handler<$crate::actors::Drill> for $actor {
            type Result = ();

            fn handle(&mut self, drill: $crate::actors::Drill, ctx: &mut Self::Context) {
                match drill {
                    $crate::actors::Drill::Panic => panic!("a drill"),
                    $crate::actors::Drill::Stop => actix::ActorContext::stop(ctx),
                    $crate::actors::Drill::Hang => actix::AsyncContext::wait(ctx, actix::fut::wrap_future(std::future::pending())),
                }
            }
        }
    };
}
pub(super) use restartable;

/// An actor's address, which stays valid when the actor is rebuilt.
pub struct Slot<A: Actor> {
    pub health: Arc<ActorHealth>,
    address: watch::Sender<Option<Addr<A>>>,
}

impl<A: Actor> Clone for Slot<A> {
    fn clone(&self) -> Self {
        Self { health: self.health.clone(), address: self.address.clone() }
    }
}

#[derive(Clone, Copy)]
pub enum Placement {
    /// On the restarter's thread.
    Here,
    /// On its own thread. When the actor ends, so do the thread and every task and connection on it.
    OwnThread,
}

impl<A: Restartable> Slot<A> {
    pub fn new(health: Arc<ActorHealth>) -> Self {
        Self { health, address: watch::Sender::new(None) }
    }

    /// Sends a message and waits for the reply. Every sender waits, which is what bounds the mailbox.
    pub async fn ask<M>(&self, message: M) -> Result<M::Result, Rebuilding>
    where
        M: Message<Result: Send> + Send + 'static,
        A: Handler<M>,
    {
        let answer = heartbeat::waiting(async {
            let address = self.address.subscribe().wait_for(Option::is_some).await.ok()?.clone()?;
            let work = self.health.work();
            let answer = address.send(message).await.ok()?;
            work.done();
            Some(answer)
        });
        answer.await.ok_or_else(|| Rebuilding(self.health.report().name))
    }

    /// Sends a message without waiting. It is dropped if the actor is being rebuilt or its mailbox is full.
    pub fn try_send<M>(&self, message: M)
    where
        M: Message<Result = ()> + Send + 'static,
        A: Handler<M>,
    {
        if let Some(address) = &*self.address.borrow() {
            let _ = address.try_send(message);
        }
    }

    /// Rebuilds the actor each time it dies. Returns, with the last cause, only once it has died
    /// `tolerance` times in a row. Dropping this future ends the actor.
    pub async fn supervise(
        self,
        placement: Placement,
        hang_timeout: Duration,
        tolerance: usize,
        build: impl Fn() -> A + Clone + Send + 'static,
    ) -> String {
        let waits = || backoff(Duration::from_millis(100), Duration::from_secs(20)).take(tolerance.saturating_sub(1));
        let mut left = waits();
        loop {
            let started_at = Instant::now();
            let cause = self.run_once(placement, hang_timeout, build.clone()).await;
            self.address.send_replace(None);
            self.health.died(&cause);
            if started_at.elapsed() > HEALTHY_AFTER {
                left = waits();
            }
            let Some(wait) = left.next() else {
                return format!("{} keeps failing: {cause}", self.health.report().name);
            };
            sleep(wait).await;
        }
    }

    async fn run_once(
        &self,
        placement: Placement,
        hang_timeout: Duration,
        build: impl FnOnce() -> A + Send + 'static,
    ) -> String {
        let (sender, mailbox) = channel::channel(MAILBOX);
        let address = Addr::new(sender);
        let (report_exit, exit) = oneshot::channel();
        let heartbeat = self.health.heartbeat.clone();
        let life = move || async move {
            let run = async { Running(Context::with_receiver(mailbox).into_future(build())).run().await };
            let cause = match heartbeat.scope(AssertUnwindSafe(run).catch_unwind()).await {
                Ok(()) => "it stopped".to_owned(),
                Err(panic) => {
                    let text =
                        panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
                    format!("it panicked: {}", text.unwrap_or("no message"))
                }
            };
            let _ = report_exit.send(cause);
        };
        self.health.started();
        let _host = match placement {
            Placement::Here => Host::Task(actix::spawn(life())),
            Placement::OwnThread => {
                let arbiter = Arbiter::new();
                arbiter.spawn_fn(move || drop(actix::spawn(life())));
                Host::Thread(arbiter)
            }
        };
        #[cfg(debug_assertions)]
        self.health.drills.lock().replace(A::drills(address.clone()));
        self.address.send_replace(Some(address.clone()));

        let hang = async {
            loop {
                sleep(hang_timeout / 4).await;
                let answers = timeout(hang_timeout, address.send(Ping)).await.is_ok();
                if !answers || self.health.stalled_for().max(self.health.heartbeat.part_silent_for()) > hang_timeout {
                    return;
                }
            }
        };
        tokio::select! {
            cause = exit => cause.unwrap_or_else(|_| "its thread ended".into()),
            () = hang => format!("it hung for {} s", hang_timeout.as_secs()),
        }
    }
}

enum Host {
    Task(tokio::task::JoinHandle<()>),
    Thread(Arbiter),
}

impl Drop for Host {
    fn drop(&mut self) {
        match self {
            Self::Task(task) => task.abort(),
            Self::Thread(arbiter) => drop(arbiter.stop()),
        }
    }
}

struct Running<A: Actor<Context = Context<A>>>(ContextFut<A, Context<A>>);

impl<A: Actor<Context = Context<A>>> Running<A> {
    async fn run(mut self) {
        (&mut self.0).await;
    }
}

impl<A: Actor<Context = Context<A>>> Drop for Running<A> {
    /// actix polls a live context once more when it is dropped. After a panic that could panic again and abort the
    /// process, so the context is terminated first.
    fn drop(&mut self) {
        self.0.ctx().terminate();
    }
}

#[cfg(test)]
mod tests {
    use actix::{AsyncContext, WrapFuture};
    use futures_util::future::{join, pending};

    use super::*;
    use crate::actors::registry::ActorRegistry;

    /// An actor with two loops. One always waits for a server, and the other either does the same or hangs.
    struct TwoLoops {
        hangs: bool,
    }

    restartable!(TwoLoops);

    impl Actor for TwoLoops {
        type Context = Context<Self>;

        fn started(&mut self, ctx: &mut Context<Self>) {
            let hangs = self.hangs;
            let second = async move { if hangs { pending().await } else { heartbeat::waiting(pending::<()>()).await } };
            let loops = join(heartbeat::isolated(heartbeat::waiting(pending::<()>())), heartbeat::isolated(second));
            ctx.spawn(loops.map(drop).into_actor(self));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_loop_that_waits_hides_no_loop_that_hangs() {
        for (hangs, expected) in [(false, None), (true, Some("TwoLoops keeps failing: it hung for 3 s"))] {
            let slot = Slot::new(ActorRegistry::default().register(None, "TwoLoops"));
            let keeping = slot.supervise(Placement::Here, Duration::from_secs(3), 1, move || TwoLoops { hangs });
            let cause = tokio::task::LocalSet::new().run_until(timeout(Duration::from_secs(60), keeping)).await;
            assert_eq!(cause.ok().as_deref(), expected);
        }
    }
}
