//! One client's part of a load.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use milonga_client::{AppendTimes, Client, Error as LogError};
use milonga_local::{Doing, Endpoint};
use milonga_runtime::Error as ObjectError;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::pacer::{Pacer, Schedule};
use super::{Load, Step, Tally};
use crate::Result;

/// A call that fails at once must not be repeated at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(10);

/// How long an open loop goes on sending the calls that were due before its end. They are its
/// slowest, so dropping them would hide a stall.
const GRACE: Duration = Duration::from_secs(1);

/// How far a run has got.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Phase {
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
    tally: Option<(MutexGuard<'a, Tally>, Duration)>,
}

impl Recorder<'_> {
    pub(crate) fn acknowledged(&mut self, due: Instant) {
        if let Some((tally, at)) = &mut self.tally {
            tally.timeline.record(*at, self.now - due);
        }
    }

    fn count(&mut self, count: impl FnOnce(&mut Tally)) {
        if let Some((tally, _)) = &mut self.tally {
            count(tally);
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
pub(crate) struct Lane {
    pub(super) index: usize,
    pub(super) load: Load,
    pub(super) phase: watch::Receiver<Phase>,
    pub(super) connected: Arc<Semaphore>,
    pub(super) measured: CancellationToken,
    /// Shared only within a thread, so never contended.
    pub(super) tally: Arc<Mutex<Tally>>,
}

impl Lane {
    /// Which of the load's clients it is, over all generators.
    pub(crate) fn index(&self) -> usize {
        self.index
    }

    /// Ends once every client's calls are over and measured. What follows costs the run nothing.
    pub(crate) fn aftermath(&self) -> impl Future<Output = ()> + use<> {
        self.measured.clone().cancelled_owned()
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.load.in_flight
    }

    /// Says that the client is connected, and waits for the run to start. An open loop gets the
    /// pacer that it must obey.
    pub(crate) async fn begin(&self) -> Result<Option<Pacer>> {
        self.connected.add_permits(1);
        let phase = self.reach(|phase| phase.origin.or(phase.draining_from).is_some()).await;
        let schedule = phase.origin.and_then(|origin| {
            Schedule::new(origin, &self.load, self.index, RandomState::new().hash_one(()))
        });
        Ok(schedule.map(Pacer::new).transpose().doing("make a timer")?)
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.phase.borrow().draining_from.is_some()
    }

    /// Takes an open loop's next turn if it has come, and says when it was due.
    pub(crate) fn take_turn(&self, pacer: &mut Pacer, now: Instant) -> Option<Instant> {
        let draining_from = self.phase.borrow().draining_from;
        let Some(end) = draining_from else { return pacer.take(now) };
        let due = if now < end + GRACE { pacer.take(end) } else { None };
        due.inspect(|_| self.recorder().count(|tally| tally.backlog += 1))
    }

    /// Counts the turns that an open loop never took.
    pub(crate) fn end(&self, pacer: &Pacer) {
        let owed = self.phase.borrow().draining_from.map_or(0, |end| pacer.owed(end));
        self.recorder().count(|tally| {
            tally.backlog += owed;
            tally.unsent += owed;
        });
    }

    /// Waits for the pacer's next turn or for the end of the run, whichever is first.
    pub(crate) async fn wait_for(&self, pacer: &mut Pacer) -> Result<()> {
        tokio::select! {
            biased;
            waited = pacer.wait() => Ok(waited.doing("wait for a timer")?),
            _ = self.reach(|phase| phase.draining_from.is_some()) => Ok(()),
        }
    }

    async fn reach(&self, reached: impl FnMut(&Phase) -> bool) -> Phase {
        let abandoned = |_| Phase { draining_from: Some(Instant::now()), ..Phase::default() };
        self.phase.clone().wait_for(reached).await.map_or_else(abandoned, |phase| *phase)
    }

    pub(crate) fn recorder(&self) -> Recorder<'_> {
        let (from, now) = (self.phase.borrow().measured_from, Instant::now());
        let tally = || self.tally.lock().unwrap_or_else(PoisonError::into_inner);
        Recorder { now, tally: from.map(|from| (tally(), now - from)) }
    }

    /// Connects a client of the log, and repeats `operation` through it.
    pub(crate) async fn repeat(self, to: Endpoint, operation: Arc<impl Operation>) -> Result<()> {
        self.repeat_through(Arc::new(to.client().await?), operation).await
    }

    /// Repeats `operation`, on one lasting task for each call in flight.
    pub(crate) async fn repeat_through<C: Send + Sync + 'static>(
        self,
        client: Arc<C>,
        operation: Arc<impl Operation<C>>,
    ) -> Result<()> {
        let pacer = self.begin().await?.map(tokio::sync::Mutex::new);
        let shared = Arc::new((self, client, pacer));
        let mut callers = JoinSet::new();
        for _ in 0..shared.0.in_flight() {
            let (shared, operation) = (shared.clone(), operation.clone());
            callers.spawn(async move {
                let (lane, client, pacer) = &*shared;
                lane.call_until_drained(&**client, pacer.as_ref(), &*operation).await
            });
        }
        super::generator::join(callers).await?;
        if let (lane, _, Some(pacer)) = &*shared {
            lane.end(&*pacer.lock().await);
        }
        Ok(())
    }

    async fn call_until_drained<C>(
        &self,
        client: &C,
        pacer: Option<&tokio::sync::Mutex<Pacer>>,
        operation: &impl Operation<C>,
    ) -> Result<()> {
        while let Some(due) = self.next_turn(pacer).await? {
            let queued = pacer.map(|_| due.elapsed());
            let outcome = operation.perform(client).await?;
            let timed_out = matches!(outcome, Outcome::TimedOut(_));
            match outcome {
                Outcome::Acknowledged => self.acknowledged(due, queued, None),
                Outcome::Appended(laps) => self.acknowledged(due, queued, Some(laps)),
                Outcome::Aborted => self.recorder().count(|tally| tally.aborts += 1),
                Outcome::Failed(why) | Outcome::TimedOut(why) => {
                    self.recorder().count(|tally| tally.fail(why, timed_out));
                    sleep(PAUSE_AFTER_ERROR).await;
                }
                Outcome::Exhausted => break,
            }
        }
        Ok(())
    }

    fn acknowledged(&self, due: Instant, queued: Option<Duration>, laps: Option<AppendTimes>) {
        let mut recorder = self.recorder();
        recorder.acknowledged(due);
        recorder.count(|tally| {
            if let Some(queued) = queued {
                tally.step(Step::Queue, queued);
            }
            if let Some(AppendTimes { token, head, tail, .. }) = laps {
                tally.step(Step::Token, token);
                tally.step(Step::Head, head);
                tally.step(Step::Tail, tail);
            }
        });
    }

    /// When the caller's next call was due, or none if the run is over.
    async fn next_turn(
        &self,
        pacer: Option<&tokio::sync::Mutex<Pacer>>,
    ) -> Result<Option<Instant>> {
        let Some(pacer) = pacer else { return Ok((!self.is_draining()).then(Instant::now)) };
        let mut pacer = pacer.lock().await;
        loop {
            let (is_over, due) = (self.is_draining(), self.take_turn(&mut pacer, Instant::now()));
            if is_over || due.is_some() {
                return Ok(due);
            }
            self.wait_for(&mut pacer).await?;
        }
    }
}
