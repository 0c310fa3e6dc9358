//! One client's part of a load.

use std::hash::{BuildHasher, RandomState};
use std::panic;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use milonga_client::{AppendTimes, Client, Error as LogError};
use milonga_local::{Doing, Endpoint};
use milonga_runtime::Error as ObjectError;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::pacer::{CallPacer, Schedule};
use super::{CallStats, CallStep, Load};
use crate::Result;

/// A call that fails at once must not be repeated at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(10);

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
    pub(crate) fn acknowledged(&mut self, due: Instant) {
        if let Some((stats, at)) = &mut self.stats {
            stats.timeline.record(*at, self.now - due);
        }
    }

    fn count(&mut self, count: impl FnOnce(&mut CallStats)) {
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
    /// Shared only within a thread, so never contended.
    pub(super) stats: Arc<Mutex<CallStats>>,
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
        due.inspect(|_| self.recorder().count(|stats| stats.backlog += 1))
    }

    /// Counts the turns that an open loop never took.
    pub(crate) fn end(&self, pacer: &CallPacer) {
        let owed = self.phase.borrow().draining_from.map_or(0, |end| pacer.owed(end));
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

    pub(crate) fn recorder(&self) -> Recorder<'_> {
        let (from, now) = (self.phase.borrow().measured_from, Instant::now());
        let stats = || self.stats.lock().unwrap_or_else(PoisonError::into_inner);
        Recorder { now, stats: from.map(|from| (stats(), now - from)) }
    }

    /// Connects a client of the log, and repeats `operation` through it.
    pub(crate) async fn repeat(self, to: Endpoint, operation: Arc<impl Operation>) -> Result<()> {
        self.repeat_through(Arc::new(to.client().await?), operation).await
    }

    /// Repeats `operation`, on one lasting task for each call in flight. Only the loop around the
    /// call is compiled for each operation, and it allocates nothing.
    pub(crate) fn repeat_through<C: Send + Sync + 'static>(
        self,
        client: Arc<C>,
        operation: Arc<impl Operation<C>>,
    ) -> Task {
        self.run_callers(Box::new(move |schedule| {
            let (client, operation) = (client.clone(), operation.clone());
            Box::pin(async move {
                while let Some(call) = schedule.next().await? {
                    match operation.perform(&client).await? {
                        Outcome::Exhausted => break,
                        outcome => schedule.record(call, outcome).await,
                    }
                }
                Ok(())
            })
        }))
    }

    fn run_callers(self, caller: Box<dyn Fn(Arc<CallSchedule>) -> Task + Send>) -> Task {
        Box::pin(async move {
            let pacer = self.begin().await?.map(tokio::sync::Mutex::new);
            let schedule = Arc::new(CallSchedule { worker: self, pacer });
            let callers =
                (0..schedule.worker.in_flight()).map(|_| caller(schedule.clone())).collect();
            run_tasks(callers).await?;
            if let Some(pacer) = &schedule.pacer {
                schedule.worker.end(&*pacer.lock().await);
            }
            Ok(())
        })
    }
}

/// What the callers of one client share.
struct CallSchedule {
    worker: LoadWorker,
    pacer: Option<tokio::sync::Mutex<CallPacer>>,
}

/// A call that is being made.
struct DueCall {
    due: Instant,
    /// In an open loop, how late it was made.
    queued: Option<Duration>,
}

impl CallSchedule {
    /// Waits until a call is to be made. Gives none if the run is over.
    async fn next(&self) -> Result<Option<DueCall>> {
        let Self { worker, pacer } = self;
        let Some(pacer) = pacer else {
            return Ok(
                (!worker.is_draining()).then(|| DueCall { due: Instant::now(), queued: None })
            );
        };
        let mut pacer = pacer.lock().await;
        loop {
            let (is_over, due) =
                (worker.is_draining(), worker.take_turn(&mut pacer, Instant::now()));
            if is_over || due.is_some() {
                return Ok(due.map(|due| DueCall { due, queued: Some(due.elapsed()) }));
            }
            worker.wait_for(&mut pacer).await?;
        }
    }

    async fn record(&self, call: DueCall, outcome: Outcome) {
        let timed_out = matches!(outcome, Outcome::TimedOut(_));
        match outcome {
            Outcome::Acknowledged => self.acknowledged(call, None),
            Outcome::Appended(times) => self.acknowledged(call, Some(times)),
            Outcome::Aborted => self.worker.recorder().count(|stats| stats.aborts += 1),
            Outcome::Failed(why) | Outcome::TimedOut(why) => {
                self.worker.recorder().count(|stats| stats.fail(why, timed_out));
                sleep(PAUSE_AFTER_ERROR).await;
            }
            Outcome::Exhausted => {}
        }
    }

    fn acknowledged(&self, DueCall { due, queued }: DueCall, times: Option<AppendTimes>) {
        let mut recorder = self.worker.recorder();
        recorder.acknowledged(due);
        recorder.count(|stats| {
            if let Some(queued) = queued {
                stats.step(CallStep::Queue, queued);
            }
            if let Some(AppendTimes { token, head, tail, .. }) = times {
                stats.step(CallStep::Token, token);
                stats.step(CallStep::Head, head);
                stats.step(CallStep::Tail, tail);
            }
        });
    }
}
