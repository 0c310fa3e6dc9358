//! The threads of a load, and the steps of its run.

use std::ops::Range;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};
use std::{mem, panic};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::lane::{Lane, Phase};
use super::strain::Usage;
use super::{Load, Strain, Tally, apart};
use crate::{Error, Result, Summary};

/// A running load. Dropping it abandons the calls in flight.
pub(crate) struct Generator {
    phase: watch::Sender<Phase>,
    stop: CancellationToken,
    /// The time of day and the CPU's counters when counting began.
    start: Option<(SystemTime, Usage)>,
    strain: Option<Strain>,
    /// When the last call ended.
    idle_from: Option<Instant>,
    measured: CancellationToken,
    threads: FuturesUnordered<BoxFuture<'static, Result<Tally>>>,
    /// Of the threads that have ended.
    tallies: Vec<Tally>,
}

impl Generator {
    /// Runs `drive` for each client, and waits until all have connected. No call is made yet.
    pub(crate) async fn connect<F: Future<Output = Result<()>> + Send + 'static>(
        load: &Load,
        stop: &CancellationToken,
        drive: impl Fn(Lane) -> F,
    ) -> Result<Self> {
        Self::connect_some(load, 0..load.clients, Duration::ZERO, stop, drive).await
    }

    /// The same for some of the clients, whose calls will be counted for about `duration`.
    pub(crate) async fn connect_some<F: Future<Output = Result<()>> + Send + 'static>(
        load: &Load,
        clients: Range<usize>,
        duration: Duration,
        stop: &CancellationToken,
        drive: impl Fn(Lane) -> F,
    ) -> Result<Self> {
        load.validate()?;
        let mut generator = Self {
            phase: watch::Sender::new(Phase::default()),
            stop: stop.clone(),
            start: None,
            strain: None,
            idle_from: None,
            measured: CancellationToken::new(),
            threads: FuturesUnordered::new(),
            tallies: Vec::new(),
        };
        let connected = Arc::new(Semaphore::new(0));
        let threads = load.generator_threads.min(clients.len());
        for thread in 0..threads {
            let tally = Arc::new(Mutex::new(Tally::lasting(duration)));
            let lanes = clients.clone().skip(thread).step_by(threads).map(|index| Lane {
                index,
                load: *load,
                phase: generator.phase.subscribe(),
                connected: connected.clone(),
                measured: generator.measured.clone(),
                tally: tally.clone(),
            });
            let clients: Vec<_> = lanes.map(&drive).collect();
            let work = async move {
                join(clients.into_iter().collect()).await?;
                Ok(mem::take(&mut *tally.lock().unwrap_or_else(PoisonError::into_inner)))
            };
            generator.threads.push(apart(&format!("generator-{thread}"), work)?.boxed());
        }
        generator.during(connected.acquire_many(clients.len() as u32)).await.map(drop)?;
        Ok(generator)
    }

    /// Starts the calls, without counting them.
    pub(crate) fn warm_up(&self) {
        self.phase.send_modify(|phase| phase.origin = Some(Instant::now()));
    }

    /// Counts every call that ends from now on, and starts the calls if need be.
    pub(crate) fn measure(&mut self) {
        self.start = Some((SystemTime::now(), Usage::now()));
        let now = Some(Instant::now());
        self.phase.send_modify(|phase| {
            (phase.origin, phase.measured_from) = (phase.origin.or(now), now);
        });
    }

    /// Waits for `step`, unless the load fails first or is asked to stop.
    pub(crate) async fn during<T>(&mut self, step: impl Future<Output = T>) -> Result<T> {
        let mut step = pin!(step);
        loop {
            tokio::select! {
                done = &mut step => return Ok(done),
                Some(tally) = self.threads.next() => self.tallies.push(tally?),
                () = self.stop.cancelled() => return self.interrupt().await,
            }
        }
    }

    /// Stops making calls, and waits for those in flight. They are counted, and so is their time.
    pub(crate) async fn drain(&mut self) -> Result<()> {
        if let (None, Some((_, before))) = (self.idle_from, &self.start) {
            self.strain = Some(Usage::now().since(before));
        }
        self.end_calls();
        self.until_idle().await.map(drop)
    }

    /// Drains the load, and sums it up.
    pub(crate) async fn finish(mut self) -> Result<Summary> {
        self.drain().await?;
        self.complete().await
    }

    /// Waits until the clients have no calls left to make, and sums up the load.
    pub(crate) async fn complete(self) -> Result<Summary> {
        self.tally().await?.summary().unless_all_failed()
    }

    /// The same, in a form that can be added to other generators'.
    pub(crate) async fn tally(mut self) -> Result<Tally> {
        let idle_from = self.until_idle().await?;
        let stop = self.stop.clone();
        if stop.run_until_cancelled(self.join()).await.transpose()?.is_none() {
            return self.interrupt().await;
        }
        Ok(Tally {
            started_at: self.start.map(|(at, _)| at),
            duration: self.phase.borrow().measured_from.map_or(Duration::ZERO, |at| idle_from - at),
            strains: Vec::from_iter(self.strain),
            ..Tally::sum(&self.tallies)
        })
    }

    fn end_calls(&self) {
        self.phase.send_modify(|phase| _ = phase.draining_from.get_or_insert_with(Instant::now));
    }

    async fn until_idle(&mut self) -> Result<Instant> {
        if self.idle_from.is_none() {
            let lanes = self.phase.clone();
            self.during(lanes.closed()).await?;
        }
        Ok(*self.idle_from.get_or_insert_with(Instant::now))
    }

    /// Lets the calls in flight end, since an append that is abandoned leaves a hole.
    async fn interrupt<T>(&mut self) -> Result<T> {
        self.end_calls();
        self.join().await.and(Err(Error::Interrupted))
    }

    async fn join(&mut self) -> Result<()> {
        self.measured.cancel();
        while let Some(tally) = self.threads.next().await {
            self.tallies.push(tally?);
        }
        Ok(())
    }
}

/// Waits for every task, or for the first that fails.
pub(super) async fn join(mut tasks: JoinSet<Result<()>>) -> Result<()> {
    while let Some(ended) = tasks.join_next().await {
        ended.unwrap_or_else(|error| panic::resume_unwind(error.into_panic()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOAD: Load = Load { generator_threads: 2, ..Load::closed(3, 1) };

    #[tokio::test]
    async fn the_warm_up_is_not_counted() {
        let (warmed, measured) = (Arc::new(Semaphore::new(0)), CancellationToken::new());
        let drive = |lane: Lane| {
            let (warmed, measured) = (warmed.clone(), measured.clone());
            async move {
                lane.begin().await?;
                lane.recorder().acknowledged(Instant::now() - Duration::from_secs(9));
                warmed.add_permits(1);
                measured.cancelled().await;
                lane.recorder().acknowledged(Instant::now());
                Ok(())
            }
        };
        let mut generator = Generator::connect(&LOAD, &<_>::default(), drive).await.unwrap();
        generator.warm_up();
        drop(generator.during(warmed.acquire_many(3)).await.unwrap());
        generator.measure();
        measured.cancel();
        let summary = generator.complete().await.unwrap();
        assert_eq!((summary.ops, summary.latency_us.quantile(1.0).as_secs()), (3, 0));
    }

    #[tokio::test]
    async fn one_wrong_answer_ends_the_run() {
        let drive = async |lane: Lane| {
            lane.begin().await?;
            match lane.index {
                2 => Err(Error::Violation("wrong".into())),
                _ => std::future::pending().await,
            }
        };
        let mut generator = Generator::connect(&LOAD, &<_>::default(), drive).await.unwrap();
        generator.measure();
        let ended = generator.during(std::future::pending::<()>()).await;
        assert!(matches!(ended, Err(Error::Violation(_))));
    }
}
