//! One client's part of a load.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use milonga_client::Client;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Load;
use super::pacer::{Pacer, Schedule};
use crate::error::Doing;
use crate::{Endpoint, Latency, Result};

/// A call that fails at once must not be repeated at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(10);

/// How far a run has got.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Phase {
    /// When the first call was due. None while clients connect.
    pub(super) origin: Option<Instant>,
    /// Since when calls that end have been counted.
    pub(super) measured_from: Option<Instant>,
    /// Whether no more calls may begin.
    pub(super) draining: bool,
}

/// What the clients of one thread have seen.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) latency: Latency,
    pub(super) aborts: u64,
    pub(super) errors: u64,
    pub(super) first_error: Option<String>,
    /// Calls that ended in any way, in the warm-up too.
    pub(super) ended: u64,
}

/// Counts calls that have just ended.
pub(crate) struct Recorder<'a> {
    tally: MutexGuard<'a, Tally>,
    measuring: bool,
}

impl Recorder<'_> {
    pub(crate) fn acknowledged(&mut self, latency: Duration) {
        self.tally.ended += 1;
        if self.measuring {
            self.tally.latency.record(latency);
        }
    }

    fn aborted(&mut self) {
        self.tally.ended += 1;
        self.tally.aborts += u64::from(self.measuring);
    }

    fn failed(&mut self, why: String) {
        self.tally.ended += 1;
        if self.measuring {
            self.tally.errors += 1;
            self.tally.first_error.get_or_insert(why);
        }
    }
}

/// How a call ended.
#[derive(Debug)]
pub enum Outcome {
    /// It was done.
    Acknowledged,
    /// It was a transaction, and met a conflict.
    Aborted,
    /// It failed for this reason. That is counted, and the run goes on.
    Failed(String),
    /// There was no call left to make.
    Exhausted,
}

impl Outcome {
    /// The outcome of a call whose answer needs no check.
    pub fn of<T>(result: Result<T, impl ToString>) -> Self {
        result.map_or_else(|error| Self::Failed(error.to_string()), |_| Self::Acknowledged)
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
    /// Which of the clients it is.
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
        let origin = self.reach(|phase| phase.origin.is_some() || phase.draining).await.origin;
        let schedule = self.load.rate.zip(origin).map(|(rate, origin)| Schedule {
            origin,
            rate,
            next: self.index as u64,
            connections: self.load.clients as u64,
        });
        schedule.map(Pacer::new).transpose().doing("make a timer")
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.phase.borrow().draining
    }

    /// Waits for the pacer's next turn or for the end of the run, whichever is first.
    pub(crate) async fn wait_for(&self, pacer: &mut Pacer) -> Result<()> {
        tokio::select! {
            biased;
            waited = pacer.wait() => waited.doing("wait for a timer"),
            _ = self.reach(|phase| phase.draining) => Ok(()),
        }
    }

    async fn reach(&self, reached: impl FnMut(&Phase) -> bool) -> Phase {
        let abandoned = Phase { draining: true, ..Phase::default() };
        self.phase.clone().wait_for(reached).await.map_or(abandoned, |phase| *phase)
    }

    pub(crate) fn recorder(&self) -> Recorder<'_> {
        let measuring = self.phase.borrow().measured_from.is_some();
        Recorder { tally: self.tally.lock().unwrap_or_else(PoisonError::into_inner), measuring }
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
        super::generator::join(callers).await
    }

    async fn call_until_drained<C>(
        &self,
        client: &C,
        pacer: Option<&tokio::sync::Mutex<Pacer>>,
        operation: &impl Operation<C>,
    ) -> Result<()> {
        while let Some(due) = self.next_turn(pacer).await? {
            match operation.perform(client).await? {
                Outcome::Acknowledged => self.recorder().acknowledged(due.elapsed()),
                Outcome::Aborted => self.recorder().aborted(),
                Outcome::Failed(why) => {
                    self.recorder().failed(why);
                    sleep(PAUSE_AFTER_ERROR).await;
                }
                Outcome::Exhausted => break,
            }
        }
        Ok(())
    }

    /// When the caller's next call was due, or none if the run is over.
    async fn next_turn(
        &self,
        pacer: Option<&tokio::sync::Mutex<Pacer>>,
    ) -> Result<Option<Instant>> {
        let Some(pacer) = pacer else { return Ok((!self.is_draining()).then(Instant::now)) };
        let mut pacer = pacer.lock().await;
        while !self.is_draining() {
            if let Some(due) = pacer.take(Instant::now()) {
                return Ok(Some(due));
            }
            self.wait_for(&mut pacer).await?;
        }
        Ok(None)
    }
}
