//! The threads of a load, and the steps of its run.

use std::ops::Range;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, LocalBoxFuture, maybe_done};
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::cpu::CpuCounters;
use super::own_thread::on_own_runtime;
use super::stats::ThreadStats;
use super::worker::{LoadWorker, RunPhase, Task, run_tasks};
use super::{CallStats, CpuUse, Load};
use crate::{Error, HostInfo, Result, Summary};

/// A running load. Dropping it abandons the calls in flight.
pub(crate) struct Generator {
    phase: watch::Sender<RunPhase>,
    stop: CancellationToken,
    /// The time of day and the CPU's counters when counting began.
    start: Option<(SystemTime, CpuCounters)>,
    cpu_use: Option<CpuUse>,
    /// When the last call ended.
    idle_from: Option<Instant>,
    measured: CancellationToken,
    threads: FuturesUnordered<BoxFuture<'static, Result<Vec<CallStats>>>>,
    /// Of the threads that have ended.
    all_stats: Vec<CallStats>,
}

impl Generator {
    /// Runs `drive` for each client, and waits until all have connected. No call is made yet.
    pub(crate) async fn connect<F: Future<Output = Result<()>> + Send + 'static>(
        load: &Load,
        stop: &CancellationToken,
        drive: impl Fn(LoadWorker) -> F,
    ) -> Result<Self> {
        Self::connect_some(load, 0..load.clients, Duration::ZERO, stop, &|worker| {
            Box::pin(drive(worker))
        })
        .await
    }

    /// The same for some of the clients, whose calls will be counted for about `duration`.
    pub(crate) fn connect_some<'a>(
        load: &'a Load,
        clients: Range<usize>,
        duration: Duration,
        stop: &'a CancellationToken,
        drive: &'a dyn Fn(LoadWorker) -> Task,
    ) -> LocalBoxFuture<'a, Result<Self>> {
        Box::pin(async move {
            load.validate()?;
            let mut generator = Self {
                phase: watch::Sender::new(RunPhase::default()),
                stop: stop.clone(),
                start: None,
                cpu_use: None,
                idle_from: None,
                measured: CancellationToken::new(),
                threads: FuturesUnordered::new(),
                all_stats: Vec::new(),
            };
            let connected = Arc::new(Semaphore::new(0));
            let threads = load.generator_threads.min(clients.len());
            let pool = load.multi_threaded.then(|| HostInfo::current().cpus);
            for thread in 0..threads {
                let stats = Arc::new(ThreadStats::new(pool.unwrap_or(1), duration));
                let workers =
                    clients.clone().skip(thread).step_by(threads).map(|index| LoadWorker {
                        index,
                        load: *load,
                        phase: generator.phase.subscribe(),
                        connected: connected.clone(),
                        measured: generator.measured.clone(),
                        stats: stats.clone(),
                    });
                let clients: Vec<_> = workers.map(drive).collect();
                let work = async move {
                    run_tasks(clients).await?;
                    Ok(stats.take())
                };
                generator.threads.push(on_own_runtime(&format!("generator-{thread}"), pool, work)?);
            }
            generator.during(connected.acquire_many(clients.len() as u32)).await.map(drop)?;
            Ok(generator)
        })
    }

    /// Starts the calls, without counting them.
    pub(crate) fn warm_up(&self) {
        self.phase.send_modify(|phase| phase.origin = Some(Instant::now()));
    }

    /// Counts every call that ends from now on, and starts the calls if need be.
    pub(crate) fn measure(&mut self) {
        self.start = Some((SystemTime::now(), CpuCounters::now()));
        let now = Some(Instant::now());
        self.phase.send_modify(|phase| {
            (phase.origin, phase.measured_from) = (phase.origin.or(now), now);
        });
    }

    /// Waits for `step`, unless the load fails first or is asked to stop.
    pub(crate) async fn during<T>(&mut self, step: impl Future<Output = T>) -> Result<T> {
        let mut step = pin!(maybe_done(step));
        self.until(step.as_mut()).await?;
        Ok(step.take_output().expect("the step has ended"))
    }

    /// Counts the calls for `duration`, and then drains them.
    pub(crate) async fn measure_for(&mut self, duration: Duration) -> Result<()> {
        self.measure();
        self.during(sleep(duration)).await?;
        self.drain().await
    }

    async fn until(&mut self, mut step: Pin<&mut (dyn Future<Output = ()> + '_)>) -> Result<()> {
        loop {
            tokio::select! {
                () = &mut step => return Ok(()),
                Some(stats) = self.threads.next() => self.all_stats.extend(stats?),
                () = self.stop.cancelled() => return self.interrupt().await,
            }
        }
    }

    /// Stops making calls, and waits for those in flight. They are counted, and so is their time.
    pub(crate) async fn drain(&mut self) -> Result<()> {
        if let (None, Some((_, before))) = (self.idle_from, &self.start) {
            self.cpu_use = Some(CpuCounters::now().since(before));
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
        self.stats().await?.summary().unless_all_failed()
    }

    /// The same, in a form that can be added to other generators'.
    pub(crate) async fn stats(mut self) -> Result<CallStats> {
        let idle_from = self.until_idle().await?;
        let stop = self.stop.clone();
        if stop.run_until_cancelled(self.join()).await.transpose()?.is_none() {
            return self.interrupt().await;
        }
        Ok(CallStats {
            started_at: self.start.map(|(at, _)| at),
            duration: self.phase.borrow().measured_from.map_or(Duration::ZERO, |at| idle_from - at),
            cpu_uses: Vec::from_iter(self.cpu_use),
            ..CallStats::sum(&self.all_stats)
        })
    }

    fn end_calls(&self) {
        self.phase.send_modify(|phase| _ = phase.draining_from.get_or_insert_with(Instant::now));
    }

    async fn until_idle(&mut self) -> Result<Instant> {
        if self.idle_from.is_none() {
            let workers = self.phase.clone();
            self.during(workers.closed()).await?;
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
        while let Some(stats) = self.threads.next().await {
            self.all_stats.extend(stats?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Arrivals, CallStep, Operation, Outcome};

    const LONG_AGO: Duration = Duration::from_secs(10);
    const LOAD: Load = Load { generator_threads: 2, ..Load::closed(3, 1) };

    #[tokio::test]
    async fn the_warm_up_is_not_counted() {
        let (warmed, measured) = (Arc::new(Semaphore::new(0)), CancellationToken::new());
        let drive = |worker: LoadWorker| {
            let (warmed, measured) = (warmed.clone(), measured.clone());
            async move {
                worker.begin().await?;
                worker.recorder().acknowledged(Instant::now(), 1);
                warmed.add_permits(1);
                measured.cancelled().await;
                worker.recorder().acknowledged(Instant::now() - LONG_AGO, 1);
                Ok(())
            }
        };
        let mut generator = Generator::connect(&LOAD, &<_>::default(), drive).await.unwrap();
        generator.warm_up();
        drop(generator.during(warmed.acquire_many(3)).await.unwrap());
        generator.measure();
        measured.cancel();
        let summary = generator.complete().await.unwrap();
        assert_eq!(summary.ops, 3);
        assert!(summary.latency_us.quantile(0.01) > LONG_AGO / 2, "they are the later calls");
    }

    /// So many calls, each of which ends at once.
    struct Instantly(Semaphore);

    impl Operation<()> for Instantly {
        async fn perform(&self, (): &()) -> Result<Outcome> {
            Ok(if self.0.forget_permits(1) == 1 {
                Outcome::Acknowledged
            } else {
                Outcome::Exhausted
            })
        }
    }

    #[tokio::test]
    async fn every_call_that_fell_due_in_a_stall_is_timed_from_then() {
        for arrivals in [Arrivals::Fixed, Arrivals::Poisson] {
            let load = Load { rate: Some(1000.0), arrivals, ..Load::closed(1, 1) };
            let calls = Arc::new(Instantly(Semaphore::new(100)));
            let drive = |worker: LoadWorker| worker.repeat_through(Arc::new(()), calls.clone());
            let generator = Generator::connect(&load, &<_>::default(), drive).await.unwrap();
            // The schedule began long ago, and the client has been held up ever since.
            let now = Instant::now();
            let (origin, measured_from) = (Some(now - LONG_AGO), Some(now));
            generator.phase.send_replace(RunPhase { origin, measured_from, draining_from: None });

            let summary = generator.complete().await.unwrap();
            for latency in [&summary.latency_us, &summary.steps_us[&CallStep::Queue]] {
                assert_eq!(latency.count(), 100);
                assert!(latency.quantile(0.01) > LONG_AGO * 9 / 10, "{arrivals:?}");
            }
        }
    }

    #[tokio::test]
    async fn every_operation_of_a_call_is_counted_on_either_runtime() {
        for multi_threaded in [false, true] {
            let load = Load { ops_per_call: 7, multi_threaded, ..Load::closed(2, 8) };
            let calls = Arc::new(Instantly(Semaphore::new(1000)));
            let drive = |worker: LoadWorker| worker.repeat_through(Arc::new(()), calls.clone());
            let mut generator = Generator::connect(&load, &<_>::default(), drive).await.unwrap();
            generator.measure();
            assert_eq!(generator.complete().await.unwrap().ops, 7000);
        }
    }

    #[tokio::test]
    async fn one_wrong_answer_ends_the_run() {
        let drive = async |worker: LoadWorker| {
            worker.begin().await?;
            match worker.index {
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
