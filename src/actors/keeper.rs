//! Keeps an actor alive through panics, stops and hangs, which actix's own supervisor does not.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use actix::{
    Actor, ActorContext, Addr, Arbiter, Context, Handler, Message,
    dev::{ContextFut, channel},
};
use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::FutureExt;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep, timeout},
};

use super::vitals::Vitals;
use crate::net::pulse;

const MAILBOX: usize = 64;
/// An actor that has lived this long has put its earlier failures behind it.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);

/// Waits that double from `first` to `longest`, without end.
pub fn backoff(first: Duration, longest: Duration) -> impl Iterator<Item = Duration> {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times().build()
}

#[derive(Message)]
#[rtype(result = "()")]
pub struct Ping;

/// Makes an actor fail for real, to test its supervision. Release builds do not have it.
#[cfg(debug_assertions)]
#[derive(Clone, Copy, Message, serde::Deserialize)]
#[rtype(result = "()")]
#[serde(rename_all = "lowercase")]
pub enum Drill {
    Panic,
    Stop,
    Hang,
}

pub trait Kept: Actor<Context = Context<Self>> + Handler<Ping> {
    #[cfg(debug_assertions)]
    fn drills(address: Addr<Self>) -> actix::Recipient<Drill>;
}

/// Lets a keeper look after this actor.
macro_rules! kept {
    ($actor:ty $(where $name:ident: $bound:path)?) => {
        impl$(<$name: $bound>)? actix::Handler<$crate::actors::keeper::Ping> for $actor {
            type Result = ();

            fn handle(&mut self, _: $crate::actors::keeper::Ping, _: &mut Self::Context) {}
        }

        impl$(<$name: $bound>)? $crate::actors::keeper::Kept for $actor {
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
pub(super) use kept;

/// An actor's address, which stays good when the actor is rebuilt.
pub struct Slot<A: Actor> {
    pub vitals: Arc<Vitals>,
    address: watch::Sender<Option<Addr<A>>>,
}

impl<A: Actor> Clone for Slot<A> {
    fn clone(&self) -> Self {
        Self { vitals: self.vitals.clone(), address: self.address.clone() }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0} was being rebuilt")]
pub struct Rebuilding(&'static str);

#[derive(Clone, Copy)]
pub enum Place {
    /// On the keeper's thread.
    Here,
    /// On a thread of its own, which goes with it, along with every task and connection on it.
    OwnThread,
}

impl<A: Kept> Slot<A> {
    pub fn new(vitals: Arc<Vitals>) -> Self {
        Self { vitals, address: watch::Sender::new(None) }
    }

    /// Each sender awaits its answer, which is what bounds the mailbox.
    pub async fn ask<M>(&self, message: M) -> Result<M::Result, Rebuilding>
    where
        M: Message<Result: Send> + Send + 'static,
        A: Handler<M>,
    {
        let answer = pulse::waiting(async {
            let address = self.address.subscribe().wait_for(Option::is_some).await.ok()?.clone()?;
            let work = self.vitals.work();
            let answer = address.send(message).await.ok()?;
            work.done();
            Some(answer)
        });
        answer.await.ok_or_else(|| Rebuilding(self.vitals.report().name))
    }

    /// Dropped if the actor is away or its mailbox is full.
    pub fn hint<M>(&self, message: M)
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
    pub async fn keep(
        self,
        place: Place,
        hang_timeout: Duration,
        tolerance: usize,
        build: impl Fn() -> A + Clone + Send + 'static,
    ) -> String {
        let waits = || backoff(Duration::from_millis(100), Duration::from_secs(20)).take(tolerance.saturating_sub(1));
        let mut left = waits();
        loop {
            let born = Instant::now();
            let cause = self.live_once(place, hang_timeout, build.clone()).await;
            self.address.send_replace(None);
            self.vitals.died(&cause);
            if born.elapsed() > HEALTHY_AFTER {
                left = waits();
            }
            let Some(wait) = left.next() else {
                return format!("{} keeps failing: {cause}", self.vitals.report().name);
            };
            sleep(wait).await;
        }
    }

    async fn live_once(
        &self,
        place: Place,
        hang_timeout: Duration,
        build: impl FnOnce() -> A + Send + 'static,
    ) -> String {
        let (sender, mailbox) = channel::channel(MAILBOX);
        let address = Addr::new(sender);
        let (report_exit, exit) = oneshot::channel();
        let pulse = self.vitals.pulse.clone();
        let life = move || async move {
            let run = async { Running(Context::with_receiver(mailbox).into_future(build())).run().await };
            let cause = match pulse.scope(AssertUnwindSafe(run).catch_unwind()).await {
                Ok(()) => "it stopped".to_owned(),
                Err(panic) => {
                    let text =
                        panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
                    format!("it panicked: {}", text.unwrap_or("no message"))
                }
            };
            let _ = report_exit.send(cause);
        };
        self.vitals.born();
        let _home = match place {
            Place::Here => Home::Task(actix::spawn(life())),
            Place::OwnThread => {
                let arbiter = Arbiter::new();
                arbiter.spawn_fn(move || drop(actix::spawn(life())));
                Home::Thread(arbiter)
            }
        };
        #[cfg(debug_assertions)]
        self.vitals.drills.lock().replace(A::drills(address.clone()));
        self.address.send_replace(Some(address.clone()));

        let hang = async {
            loop {
                sleep(hang_timeout / 4).await;
                let answers = timeout(hang_timeout, address.send(Ping)).await.is_ok();
                if !answers || self.vitals.stalled_for().max(self.vitals.pulse.part_silent_for()) > hang_timeout {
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

enum Home {
    Task(tokio::task::JoinHandle<()>),
    Thread(Arbiter),
}

impl Drop for Home {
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
    /// A context that is still alive is polled once more when dropped. After a panic that could panic
    /// again, which would abort the process.
    fn drop(&mut self) {
        self.0.ctx().terminate();
    }
}

#[cfg(test)]
mod tests {
    use actix::{AsyncContext, WrapFuture};
    use futures_util::future::{join, pending};

    use super::*;
    use crate::actors::vitals::Roster;

    /// One loop always waits for a server. The other does too, or hangs.
    struct TwoLoops {
        hangs: bool,
    }

    kept!(TwoLoops);

    impl Actor for TwoLoops {
        type Context = Context<Self>;

        fn started(&mut self, ctx: &mut Context<Self>) {
            let hangs = self.hangs;
            let second = async move { if hangs { pending().await } else { pulse::waiting(pending::<()>()).await } };
            let loops = join(pulse::apart(pulse::waiting(pending::<()>())), pulse::apart(second));
            ctx.spawn(loops.map(drop).into_actor(self));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_loop_that_waits_hides_no_loop_that_hangs() {
        for (hangs, expected) in [(false, None), (true, Some("TwoLoops keeps failing: it hung for 3 s"))] {
            let slot = Slot::new(Roster::default().enrol(None, "TwoLoops"));
            let keeping = slot.keep(Place::Here, Duration::from_secs(3), 1, move || TwoLoops { hangs });
            let cause = tokio::task::LocalSet::new().run_until(timeout(Duration::from_secs(60), keeping)).await;
            assert_eq!(cause.ok().as_deref(), expected);
        }
    }
}
