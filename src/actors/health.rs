//! Each actor's health, as the supervisor and the API see it. It is kept across the actor's restarts.

use std::{
    any::Any,
    fmt::Display,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::Serialize;

use super::retry::{LONGEST_RETRY, RetryReason};
use crate::{
    clock,
    domain::ids::WallTime,
    net::{faults::PATIENCE, heartbeat::Heartbeat},
};

/// An error that keeps coming back is logged this often.
const REPEAT_LOG_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_WITHIN: Duration = LONGEST_RETRY.saturating_add(Duration::from_secs(3));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ActorState {
    Starting,
    Running,
    /// Another process leads its chain.
    Standby,
    Paused,
    /// Waiting to be rebuilt.
    Restarting,
    Stopped,
}

/// One actor, at one moment.
#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ActorReport {
    pub name: &'static str,
    /// Null for the actors that all chains share.
    #[schema(required)]
    pub chain: Option<String>,
    pub state: ActorState,
    /// How often it was rebuilt, for whatever reason.
    pub restarts: u64,
    /// Messages, turns or steps that it has finished.
    pub messages_handled: u64,
    /// Messages that are queued or in hand.
    pub work_waiting: u64,
    /// The time spent on the handled messages, in seconds.
    pub handling_seconds: f64,
    /// When it last finished something, in Unix seconds.
    #[schema(value_type = Option<u64>, required)]
    pub last_progress: Option<WallTime>,
    #[schema(required)]
    pub last_error: Option<String>,
    /// When that error was, in Unix seconds.
    #[schema(value_type = Option<u64>, required)]
    pub last_error_at: Option<WallTime>,
}

pub struct ActorHealth {
    pub(super) report: Mutex<ActorReport>,
    backlog: Mutex<u64>,
    logged_at: Mutex<Option<Instant>>,
    stop_reason: Mutex<Option<StopReason>>,
    database_failures: Mutex<Option<Failures>>,
    /// For a chain that this process leads, its current faults. They are kept here too, since the database may be down.
    pub(super) faults: Mutex<Vec<String>>,
    pub heartbeat: Heartbeat,
    #[cfg(debug_assertions)]
    pub drills: Mutex<Option<actix::Recipient<super::drill::Drill>>>,
}

enum StopReason {
    Failure(String),
    AskedToRestart,
}

/// A series of database failures in close succession.
struct Failures {
    first: Instant,
    last: Instant,
    message: String,
    worked_since: bool,
}

impl Failures {
    /// Whether the series is still going on. An actor may do several things, so one success does not end it: the
    /// failing work must also have had time to be retried.
    fn is_ongoing(&self) -> bool {
        !self.worked_since || self.last.elapsed() < RETRY_WITHIN
    }
}

impl ActorHealth {
    pub(super) fn new(chain: Option<&str>, name: &'static str) -> Self {
        let report = ActorReport {
            name,
            chain: chain.map(Into::into),
            state: ActorState::Starting,
            restarts: 0,
            messages_handled: 0,
            work_waiting: 0,
            handling_seconds: 0.0,
            last_progress: None,
            last_error: None,
            last_error_at: None,
        };
        Self {
            report: report.into(),
            backlog: 0.into(),
            logged_at: None.into(),
            stop_reason: None.into(),
            database_failures: None.into(),
            faults: Mutex::default(),
            heartbeat: Heartbeat::default(),
            #[cfg(debug_assertions)]
            drills: None.into(),
        }
    }

    pub fn report(&self) -> ActorReport {
        let report = self.report.lock().clone();
        ActorReport { work_waiting: report.work_waiting.max(*self.backlog.lock()), ..report }
    }

    /// Sets the amount of work that is queued in the database. It is reported as waiting, but never taken for a hang.
    pub fn set_backlog(&self, count: u64) {
        *self.backlog.lock() = count;
    }

    pub fn set_state(&self, state: ActorState) {
        self.report.lock().state = state;
    }

    /// Records that the actor was started or rebuilt.
    pub fn started(&self) {
        *self.database_failures.lock() = None;
        let mut report = self.report.lock();
        report.restarts += u64::from(report.state != ActorState::Starting);
        report.state = ActorState::Running;
        self.heartbeat.beat();
    }

    /// Starts a piece of work, which counts as waiting until the returned guard is dropped.
    pub fn work(self: &Arc<Self>) -> Work {
        let mut report = self.report.lock();
        if report.work_waiting == 0 {
            self.heartbeat.beat();
        }
        report.work_waiting += 1;
        Work { health: self.clone(), began: Instant::now() }
    }

    /// How long the actor has had work without sending a heartbeat.
    pub fn stalled_for(&self) -> Duration {
        if self.report.lock().work_waiting > 0 { self.heartbeat.silent_for() } else { Duration::ZERO }
    }

    pub fn failed(&self, error: impl Display + Any) {
        if let Some(RetryReason::Database(error)) = (&error as &dyn Any).downcast_ref() {
            let (mut failures, now) = (self.database_failures.lock(), Instant::now());
            let first = failures.take().filter(Failures::is_ongoing).map_or(now, |failures| failures.first);
            *failures = Some(Failures { first, last: now, message: error.to_string(), worked_since: false });
        }
        let (error, mut report) = (format!("{error:#}"), self.report.lock());
        let mut logged_at = self.logged_at.lock();
        let repeated = report.last_error.as_ref() == Some(&error);
        if logged_at.is_none_or(|at| at.elapsed() > if repeated { REPEAT_LOG_INTERVAL } else { Duration::from_secs(1) })
        {
            tracing::warn!(chain = report.chain, actor = report.name, error, "trying again");
            *logged_at = Some(Instant::now());
        }
        (report.last_error, report.last_error_at) = (Some(error), Some(clock::now()));
    }

    /// The database's error, if it has kept failing this actor's work.
    pub(super) fn database_fault(&self) -> Option<String> {
        let failures = self.database_failures.lock();
        let lasting = failures.as_ref().filter(|run| run.is_ongoing() && run.last - run.first >= PATIENCE);
        lasting.map(|run| run.message.clone())
    }

    /// Records why the actor is about to stop.
    pub fn stopping(&self, reason: impl Display) {
        *self.stop_reason.lock() = Some(StopReason::Failure(format!("{reason:#}")));
    }

    /// Records that the actor is about to stop because an operator asked, so that it is not logged as a failure.
    pub fn stopping_on_request(&self) {
        *self.stop_reason.lock() = Some(StopReason::AskedToRestart);
    }

    pub fn died(&self, cause: &str) {
        let stop_reason = self.stop_reason.lock().take();
        let mut report = self.report.lock();
        report.state = ActorState::Restarting;
        let cause = match stop_reason {
            Some(StopReason::AskedToRestart) => {
                return tracing::info!(chain = report.chain, "restarting, as an operator asked");
            }
            Some(StopReason::Failure(reason)) => format!("{cause}: {reason}"),
            None => cause.to_owned(),
        };
        tracing::error!(chain = report.chain, actor = report.name, cause, "an actor is being rebuilt");
        (report.last_error, report.last_error_at) = (Some(cause), Some(clock::now()));
    }
}

pub struct Work {
    health: Arc<ActorHealth>,
    began: Instant,
}

impl Work {
    pub fn done(self) {
        self.health.database_failures.lock().iter_mut().for_each(|failures| failures.worked_since = true);
        let mut report = self.health.report.lock();
        report.messages_handled += 1;
        report.handling_seconds += self.began.elapsed().as_secs_f64();
        report.last_progress = Some(clock::now());
        self.health.heartbeat.beat();
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.health.report.lock().work_waiting -= 1;
    }
}
