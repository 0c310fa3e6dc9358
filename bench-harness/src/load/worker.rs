//! One client's part of a load.

use std::hash::{BuildHasher, RandomState};
use std::panic;
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use milonga_client::{AppendTimes, Client, Error as LogError};
use milonga_local::Doing;
use milonga_runtime::Error as ObjectError;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::pacer::{CallPacer, Schedule};
use super::stats::ThreadStats;
use super::{CallStats, Load};
use crate::Result;

/// How long an open loop goes on sending the calls that were due before its end. They are its
/// slowest, so dropping them would hide a stall.
const GRACE: Duration = Duration::from_secs(1);

/// What drives one client, or one of its calls in flight, from the start of a run to its end.
pub(crate) type Task = BoxFuture<'static, Result<()>>;

/// Spawns `tasks`, and waits for all of them or for the first that fails.
pub(super) async fn run_tasks(tasks: Vec<Task>) -> Result<()> {
    let mut tasks = JoinSet::from_iter(tasks);
    while let Some(ended) = tasks.join_next().await {
        ended.unwrap_or_else(|error| panic::resume_unwind(error.into_panic()))?;
    }
    Ok(())
}

/// How far a run has got.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RunPhase {
    /// When the first call was due. None while clients connect.
    pub(super) origin: Option<Instant>,
    /// Since when calls that end have been counted.
    pub(super) measured_from: Option<Instant>,
    /// Since when no more calls fall due.
    pub(super) draining_from: Option<Instant>,
}

/// Counts calls that have just ended, unless they are of the warm-up.
pub(crate) struct Recorder<'a> {
    now: Instant,
    /// With the time since counting began.
    stats: Option<(MutexGuard<'a, CallStats>, Duration)>,
}

impl Recorder<'_> {
    /// Each of the call's `ops` gets its latency.
    pub(crate) fn acknowledged(&mut self, due: Instant, ops: u64) {
        if let Some((stats, at)) = &mut self.stats {
            stats.timeline.record(*at, self.now - due, ops);
        }
    }

    pub(super) fn count(&mut self, count: impl FnOnce(&mut CallStats)) {
        if let Some((stats, _)) = &mut self.stats {
            count(stats);
        }
    }
}

/// How a call ended.
#[derive(Debug)]
pub enum Outcome {
    /// It was done.
    Acknowledged,
    /// It was an append, and was done in these steps.
    Appended(AppendTimes),
    /// It was a transaction, and met a conflict.
    Aborted,
    /// It failed for this reason. That is counted, and the run goes on.
    Failed(String),
    /// The same, for one that the cluster did not answer in time.
    TimedOut(String),
    /// There was no call left to make.
    Exhausted,
}

impl Outcome {
    /// The outcome of a call whose answer needs no check.
    pub fn of<T>(result: Result<T, impl ToString>) -> Self {
        result.map_or_else(|error| Self::Failed(error.to_string()), |_| Self::Acknowledged)
    }

    /// The outcome of a call to the log or to an object that failed.
    pub(crate) fn failure(error: impl Into<ObjectError>) -> Self {
        match error.into() {
            error @ (ObjectError::OutcomeUnknown(_)
            | ObjectError::Log(LogError::Unavailable(_))) => Self::TimedOut(error.to_string()),
            error => Self::Failed(error.to_string()),
        }
    }
}

/// A call that a load is made of, through a client of type `C`.
pub trait Operation<C = Client>: Send + Sync + 'static {
    /// Makes one call. An error ends the run.
    fn perform(&self, client: &C) -> impl Future<Output = Result<Outcome>> + Send;
}

/// What a workload needs to drive one client. Its calls are over when this is dropped.
pub(crate) struct LoadWorker {
    pub(super) index: usize,
    pub(super) load: Load,
    pub(super) phase: watch::Receiver<RunPhase>,
    pub(super) connected: Arc<Semaphore>,
    pub(super) measured: CancellationToken,
    pub(super) stats: Arc<ThreadStats>,
}

impl LoadWorker {
    /// Which of the load's clients it is, over all generators.
    pub(crate) fn index(&self) -> usize {
        self.index
    }

    /// Ends once every client's calls are over and measured. What follows costs the run nothing.
    pub(crate) fn all_measured(&self) -> impl Future<Output = ()> + use<> {
        self.measured.clone().cancelled_owned()
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.load.in_flight
    }

    /// Says that the client is connected, and waits for the run to start. An open loop gets the
    /// pacer that it must obey.
    pub(crate) async fn begin(&self) -> Result<Option<CallPacer>> {
        self.connected.add_permits(1);
        let phase = self.reach(|phase| phase.origin.or(phase.draining_from).is_some()).await;
        let schedule = phase.origin.and_then(|origin| {
            Schedule::new(origin, &self.load, self.index, RandomState::new().hash_one(()))
        });
        Ok(schedule.map(CallPacer::new).transpose().doing("make a timer")?)
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.phase.borrow().draining_from.is_some()
    }

    /// Takes an open loop's next turn if it has come, and says when it was due.
    pub(crate) fn take_turn(&self, pacer: &mut CallPacer, now: Instant) -> Option<Instant> {
        let draining_from = self.phase.borrow().draining_from;
        let Some(end) = draining_from else { return pacer.take(now) };
        let due = if now < end + GRACE { pacer.take(end) } else { None };
        due.inspect(|_| self.recorder().count(|stats| stats.backlog += self.load.ops_per_call))
    }

    /// Counts the turns that an open loop never took.
    pub(crate) fn end(&self, pacer: &CallPacer) {
        let owed = self.phase.borrow().draining_from.map_or(0, |end| pacer.owed(end));
        let owed = owed.saturating_mul(self.load.ops_per_call);
        self.recorder().count(|stats| {
            stats.backlog += owed;
            stats.unsent += owed;
        });
    }

    /// Waits for the pacer's next turn or for the end of the run, whichever is first.
    pub(crate) async fn wait_for(&self, pacer: &mut CallPacer) -> Result<()> {
        tokio::select! {
            biased;
            waited = pacer.wait() => Ok(waited.doing("wait for a timer")?),
            _ = self.reach(|phase| phase.draining_from.is_some()) => Ok(()),
        }
    }

    async fn reach(&self, reached: impl FnMut(&RunPhase) -> bool) -> RunPhase {
        let abandoned = |_| RunPhase { draining_from: Some(Instant::now()), ..RunPhase::default() };
        self.phase.clone().wait_for(reached).await.map_or_else(abandoned, |phase| *phase)
    }

    /// For calls that have just ended.
    pub(crate) fn recorder(&self) -> Recorder<'_> {
        let measured_from = self.phase.borrow().measured_from;
        self.recorder_at(Instant::now(), measured_from)
    }

    pub(super) fn recorder_at(&self, now: Instant, measured_from: Option<Instant>) -> Recorder<'_> {
        Recorder { now, stats: measured_from.map(|from| (self.stats.of_this_thread(), now - from)) }
    }
}
