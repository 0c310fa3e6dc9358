//! The threads of a load, and the steps of its run.

use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;
use std::{mem, panic, thread};

use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Load;
use super::lane::{Lane, Phase, Tally};
use crate::error::Doing;
use crate::report::ratio;
use crate::{Error, Result, Summary};

/// A running load. Dropping it abandons the calls in flight.
pub(crate) struct Generator {
    load: Load,
    phase: watch::Sender<Phase>,
    stop: CancellationToken,
    ends: mpsc::UnboundedReceiver<Result<Tally>>,
    /// Of the threads that have ended.
    tallies: Vec<Tally>,
    _abandon: DropGuard,
}

impl Generator {
    /// Runs `drive` for each client, and waits until all have connected. No call is made yet.
    pub(crate) async fn connect<F: Future<Output = Result<()>> + Send + 'static>(
        load: &Load,
        stop: &CancellationToken,
        drive: impl Fn(Lane) -> F,
    ) -> Result<Self> {
        load.validate()?;
        let (phase, abandon) = (watch::Sender::new(Phase::default()), CancellationToken::new());
        let (end, ends) = mpsc::unbounded_channel();
        let mut generator = Self {
            load: *load,
            phase,
            stop: stop.clone(),
            ends,
            tallies: Vec::new(),
            _abandon: abandon.clone().drop_guard(),
        };
        let connected = Arc::new(Semaphore::new(0));
        for thread in 0..load.generator_threads {
            let tally = Arc::<Mutex<Tally>>::default();
            let lanes = (thread..load.clients).step_by(load.generator_threads).map(|index| Lane {
                index,
                load: *load,
                phase: generator.phase.subscribe(),
                connected: connected.clone(),
                tally: tally.clone(),
            });
            let clients: Vec<_> = lanes.map(&drive).collect();
            let (end, abandon) = (end.clone(), abandon.clone());
            let body = move || {
                let take = || mem::take(&mut *tally.lock().unwrap_or_else(PoisonError::into_inner));
                // Nobody listens if the run was abandoned.
                let _ = end.send(run(clients, &abandon).map(|()| take()));
            };
            let builder = thread::Builder::new().name(format!("generator-{thread}"));
            builder.spawn(body).doing("start a generator thread")?;
        }
        drop(end);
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
                more = next_end(&mut self.ends, &mut self.tallies),
                    if self.tallies.len() < self.load.generator_threads => more?,
                () = self.stop.cancelled() => return self.interrupt().await,
            }
        }
    }

    /// Stops making calls, and waits for those in flight. They are counted, and so is their time.
    pub(crate) async fn finish(self) -> Result<Summary> {
        self.phase.send_modify(|phase| phase.draining = true);
        self.complete().await
    }

    /// Waits until the clients have no calls left to make.
    pub(crate) async fn complete(mut self) -> Result<Summary> {
        let (phase, asked) = (*self.phase.borrow(), Instant::now());
        let stop = self.stop.clone();
        if stop.run_until_cancelled(self.join()).await.transpose()?.is_none() {
            return self.interrupt().await;
        }
        let mut summary = Summary::default();
        let mut ended = 0;
        for tally in self.tallies {
            summary.latency_us.merge(&tally.latency);
            summary.errors += tally.errors;
            summary.first_error = summary.first_error.or(tally.first_error);
            ended += tally.ended;
        }
        if let Some((rate, origin)) = self.load.rate.zip(phase.origin) {
            summary.backlog =
                (((asked - origin).as_secs_f64() * rate) as u64).saturating_sub(ended);
        }
        summary.ops = summary.latency_us.count();
        summary.duration_s = phase.measured_from.map_or(0.0, |from| from.elapsed().as_secs_f64());
        summary.ops_per_s = ratio(summary.ops as f64, summary.duration_s).unwrap_or(0.0);
        match summary.first_error {
            Some(why) if summary.ops == 0 => {
                Err(Error::Spoiled(format!("every call failed: {why}")))
            }
            _ => Ok(summary),
        }
    }

    /// Lets the calls in flight end, since an append that is abandoned leaves a hole.
    async fn interrupt<T>(&mut self) -> Result<T> {
        self.phase.send_modify(|phase| phase.draining = true);
        self.join().await.and(Err(Error::Interrupted))
    }

    async fn join(&mut self) -> Result<()> {
        while self.tallies.len() < self.load.generator_threads {
            next_end(&mut self.ends, &mut self.tallies).await?;
        }
        Ok(())
    }
}

async fn next_end(
    ends: &mut mpsc::UnboundedReceiver<Result<Tally>>,
    tallies: &mut Vec<Tally>,
) -> Result<()> {
    let end = ends.recv().await.ok_or_else(|| Error::Spoiled("a generator thread panicked".into()));
    tallies.push(end??);
    Ok(())
}

/// One thread's work.
fn run(
    clients: Vec<impl Future<Output = Result<()>> + Send + 'static>,
    abandon: &CancellationToken,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let all = async { join(clients.into_iter().collect()).await };
    let ended = runtime.doing("start a runtime")?.block_on(abandon.run_until_cancelled(all));
    ended.unwrap_or(Err(Error::Interrupted))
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
