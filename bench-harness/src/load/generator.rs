//! The threads of a load, and the steps of its run.

use std::ops::Range;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;
use std::{mem, panic};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::lane::{Lane, Phase, Tally};
use super::{Load, apart};
use crate::report::ratio;
use crate::{Error, Result, Summary};

/// A running load. Dropping it abandons the calls in flight.
pub(crate) struct Generator {
    load: Load,
    phase: watch::Sender<Phase>,
    stop: CancellationToken,
    /// From when the last calls were waited for until they had ended.
    ending: Option<Range<Instant>>,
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
        load.validate()?;
        let mut generator = Self {
            load: *load,
            phase: watch::Sender::new(Phase::default()),
            stop: stop.clone(),
            ending: None,
            measured: CancellationToken::new(),
            threads: FuturesUnordered::new(),
            tallies: Vec::new(),
        };
        let connected = Arc::new(Semaphore::new(0));
        for thread in 0..load.generator_threads {
            let tally = Arc::<Mutex<Tally>>::default();
            let lanes = (thread..load.clients).step_by(load.generator_threads).map(|index| Lane {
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
        generator.during(connected.acquire_many(load.clients as u32)).await.map(drop)?;
        Ok(generator)
    }

    /// Starts the calls, without counting them.
    pub(crate) fn warm_up(&self) {
        self.phase.send_modify(|phase| phase.origin = Some(Instant::now()));
    }

    /// Counts every call that ends from now on, and starts the calls if need be.
    pub(crate) fn measure(&self) {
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
        self.phase.send_modify(|phase| phase.draining = true);
        self.until_idle().await.map(drop)
    }

    /// Drains the load, and sums it up.
    pub(crate) async fn finish(mut self) -> Result<Summary> {
        self.drain().await?;
        self.complete().await
    }

    /// Waits until the clients have no calls left to make, and sums up the load.
    pub(crate) async fn complete(mut self) -> Result<Summary> {
        let ending = self.until_idle().await?;
        let phase = *self.phase.borrow();
        let stop = self.stop.clone();
        if stop.run_until_cancelled(self.join()).await.transpose()?.is_none() {
            return self.interrupt().await;
        }
        let mut summary = Summary::default();
        let mut ended = 0;
        for tally in self.tallies {
            summary.latency_us.merge(&tally.latency);
            summary.aborts += tally.aborts;
            summary.errors += tally.errors;
            summary.first_error = summary.first_error.or(tally.first_error);
            ended += tally.ended;
        }
        if let Some((rate, origin)) = self.load.rate.zip(phase.origin) {
            summary.backlog =
                (((ending.start - origin).as_secs_f64() * rate) as u64).saturating_sub(ended);
        }
        summary.ops = summary.latency_us.count();
        summary.duration_s =
            phase.measured_from.map_or(0.0, |from| (ending.end - from).as_secs_f64());
        summary.ops_per_s = ratio(summary.ops as f64, summary.duration_s).unwrap_or(0.0);
        match summary.first_error {
            Some(why) if summary.ops == 0 => {
                Err(Error::Spoiled(format!("every call failed: {why}")))
            }
            _ => Ok(summary),
        }
    }

    async fn until_idle(&mut self) -> Result<Range<Instant>> {
        if let Some(ending) = &self.ending {
            return Ok(ending.clone());
        }
        let (asked, lanes) = (Instant::now(), self.phase.clone());
        self.during(lanes.closed()).await?;
        Ok(self.ending.insert(asked..Instant::now()).clone())
    }

    /// Lets the calls in flight end, since an append that is abandoned leaves a hole.
    async fn interrupt<T>(&mut self) -> Result<T> {
        self.phase.send_modify(|phase| phase.draining = true);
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
    use std::time::Duration;

    use super::*;

    const LOAD: Load = Load { clients: 3, in_flight: 1, rate: None, generator_threads: 2 };

    #[tokio::test]
    async fn the_warm_up_is_not_counted() {
        let (warmed, measured) = (Arc::new(Semaphore::new(0)), CancellationToken::new());
        let drive = |lane: Lane| {
            let (warmed, measured) = (warmed.clone(), measured.clone());
            async move {
                lane.begin().await?;
                lane.recorder().acknowledged(Duration::from_secs(9));
                warmed.add_permits(1);
                measured.cancelled().await;
                lane.recorder().acknowledged(Duration::from_millis(1));
                Ok(())
            }
        };
        let mut generator = Generator::connect(&LOAD, &<_>::default(), drive).await.unwrap();
        generator.warm_up();
        drop(generator.during(warmed.acquire_many(3)).await.unwrap());
        generator.measure();
        measured.cancel();
        let summary = generator.complete().await.unwrap();
        assert_eq!((summary.ops, summary.latency_us.quantile(1.0).as_millis()), (3, 1));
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
