//! One client's part of a load.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use milonga_client::Client;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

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

    fn failed(&mut self, error: &milonga_client::Error) {
        self.tally.ended += 1;
        if self.measuring {
            self.tally.errors += 1;
            self.tally.first_error.get_or_insert_with(|| error.to_string());
        }
    }
}

/// How a call ended.
pub(crate) enum Outcome {
    Acknowledged,
    /// It is counted, and the run goes on.
    Failed(milonga_client::Error),
    /// There was no call left to make.
    Exhausted,
}

/// A call that a load is made of. An error ends the run.
pub(crate) trait Operation: Send + Sync + 'static {
    fn perform(&self, client: &Client) -> impl Future<Output = Result<Outcome>> + Send;
}

/// What a workload needs to drive one client.
pub(crate) struct Lane {
    pub(super) index: usize,
    pub(super) load: Load,
    pub(super) phase: watch::Receiver<Phase>,
    pub(super) connected: Arc<Semaphore>,
    /// Shared only within a thread, so never contended.
    pub(super) tally: Arc<Mutex<Tally>>,
}

impl Lane {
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

    /// Connects a client and repeats `operation`, on one lasting task for each call in flight.
    pub(crate) async fn repeat(self, to: Endpoint, operation: Arc<impl Operation>) -> Result<()> {
        let client = to.client().await?;
        let pacer = self.begin().await?.map(tokio::sync::Mutex::new);
        let shared = Arc::new((self, client, pacer));
        let mut callers = JoinSet::new();
        for _ in 0..shared.0.in_flight() {
            let (shared, operation) = (shared.clone(), operation.clone());
            callers.spawn(async move {
                let (lane, client, pacer) = &*shared;
                lane.call_until_drained(client, pacer.as_ref(), &*operation).await
            });
        }
        super::generator::join(callers).await
    }

    async fn call_until_drained(
        &self,
        client: &Client,
        pacer: Option<&tokio::sync::Mutex<Pacer>>,
        operation: &impl Operation,
    ) -> Result<()> {
        while let Some(due) = self.next_turn(pacer).await? {
            match operation.perform(client).await? {
                Outcome::Acknowledged => self.recorder().acknowledged(due.elapsed()),
                Outcome::Failed(error) => {
                    self.recorder().failed(&error);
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
