//! A cluster with the machines that load it, and the steps that their generators take together.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{LocalBoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{TryFutureExt, TryStreamExt};
use milonga_local::Machine;
use tokio::sync::watch;

use super::process::GeneratorProcess;
use super::protocol::{self, Assignment, FromGenerator, ToGenerator, VERSION};
use super::{GeneratorJob, LoadSlice};
use crate::arithmetic::ratio;
use crate::load::CallStats;
use crate::meter::ClusterCounters;
use crate::report::Interval;
use crate::{Error, GeneratorSummary, Load, Result, Testbed, Timing};

/// What a run is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RunStage {
    /// Anything else: starting, storing, checking.
    #[default]
    Preparing,
    /// The warm-up, which takes at least this long.
    WarmingUp(Duration),
    /// The measured interval, which takes this long.
    Measuring(Duration),
}

/// Where a run tells its stage.
pub type Progress = Arc<watch::Sender<RunStage>>;

/// What the generators of a run found.
pub(crate) struct Measured<T> {
    /// Of them all.
    pub(crate) interval: Interval,
    /// Of each that lived, in order.
    pub(crate) all_stats: Vec<CallStats>,
    pub(crate) outputs: Vec<T>,
}

/// A testbed, and where its generators run.
pub(crate) struct Driver {
    /// The cluster.
    pub(crate) testbed: Testbed,
    /// The generators are dealt to these. It is never empty.
    pub(crate) machines: Vec<Machine>,
    /// The most generators that a load's clients are dealt to.
    pub(crate) generators: usize,
    /// Where its runs tell their stages.
    pub(crate) progress: Progress,
}

impl Driver {
    /// One generator on each of the testbed's client hosts, or else one here, running `binary`.
    pub(crate) fn new(testbed: Testbed, binary: &Path) -> Self {
        let machines = match testbed.client_hosts() {
            [] => vec![Machine::this(binary)],
            hosts => hosts.to_vec(),
        };
        Self { testbed, generators: machines.len(), machines, progress: Progress::default() }
    }

    /// Frees a temporary cluster's space for another run. On a given one, each run tidies up.
    pub(crate) fn clear(&self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async move {
            if !self.testbed.is_shared() {
                let client = self.testbed.endpoint.client().await?;
                client.trim_destroying_objects(client.check().await?).await?;
            }
            Ok(())
        })
    }

    pub(crate) fn slices(&self, load: &Load) -> Vec<LoadSlice> {
        LoadSlice::deal(load, self.generators)
    }

    /// Gives every generator of `load` the same job.
    pub(crate) async fn measure<J: GeneratorJob>(
        &self,
        load: Load,
        timing: Timing,
        job: &J,
    ) -> Result<Measured<J::Output>> {
        let jobs = self.slices(&load).into_iter().map(|slice| (slice, job));
        self.measure_each(jobs.collect(), timing).await
    }

    /// Starts a generator for each job, and leads them through one run. The first job's load is
    /// the one that is reported.
    pub(crate) async fn measure_each<J: GeneratorJob>(
        &self,
        jobs: Vec<(LoadSlice, &J)>,
        timing: Timing,
    ) -> Result<Measured<J::Output>> {
        let jobs = jobs.into_iter().map(|(slice, job)| (slice, protocol::line(job))).collect();
        let Measured { interval, all_stats, outputs } = self.run(J::NAME, jobs, timing).await?;
        let outputs: Result<_, _> = outputs.iter().map(|json| serde_json::from_str(json)).collect();
        let unreadable = |why| Error::Spoiled(format!("a generator's output is unreadable: {why}"));
        Ok(Measured { interval, all_stats, outputs: outputs.map_err(unreadable)? })
    }

    /// The same, with jobs and outputs as JSON.
    fn run(
        &self,
        name: &'static str,
        jobs: Vec<(LoadSlice, String)>,
        timing: Timing,
    ) -> LocalBoxFuture<'_, Result<Measured<String>>> {
        Box::pin(async move {
            let (mut processes, mut assignments) = (Vec::new(), Vec::new());
            for ((slice, job), machine) in jobs.into_iter().zip(self.machines.iter().cycle()) {
                processes.push(GeneratorProcess::start(machine, slice.clone())?);
                let (version, endpoint) = (VERSION.into(), self.testbed.endpoint.clone());
                let assignment = Assignment { version, job: name.into(), endpoint, timing, slice };
                assignments.push(protocol::line(&assignment) + &job);
            }
            let leading = self.lead(&mut processes, &assignments, timing);
            let led = self.testbed.stop.run_until_cancelled(leading).await;
            self.progress.send_replace(RunStage::Preparing);
            let mut errors = join_all(processes.iter_mut().map(GeneratorProcess::shut_down))
                .await
                .into_iter()
                .flatten();
            // Entries that stay behind matter more to the user than their own Ctrl-C.
            led.unwrap_or_else(|| Err(errors.next().unwrap_or(Error::Interrupted)))
        })
    }

    async fn lead(
        &self,
        processes: &mut [GeneratorProcess],
        assignments: &[String],
        timing: Timing,
    ) -> Result<Measured<String>> {
        let (load, mut processes) = (processes[0].slice.load, Vec::from_iter(processes));
        send_each(&mut processes, assignments).await;
        exchange_offers(&mut processes).await?;

        self.progress.send_replace(RunStage::WarmingUp(timing.warmup));
        let start = Instant::now();
        broadcast(&mut processes, &ToGenerator::WarmUp).await;
        gather(&mut processes, |message| matches!(message, FromGenerator::Warm)).await?;
        let (warmup, before) = (start.elapsed(), ClusterCounters::take(&self.testbed).await?);

        broadcast(&mut processes, &ToGenerator::Measure).await;
        self.progress.send_replace(RunStage::Measuring(timing.duration));
        processes.retain(|process| process.slice.dies_after.is_none());
        gather(&mut processes, |message| matches!(message, FromGenerator::Drained)).await?;
        self.progress.send_replace(RunStage::Preparing);
        let after = ClusterCounters::take(&self.testbed).await?;

        broadcast(&mut processes, &ToGenerator::Finish).await;
        let (mut all_stats, mut outputs) = (Vec::new(), Vec::new());
        for last in
            gather(&mut processes, |message| matches!(message, FromGenerator::Done(..))).await?
        {
            if let FromGenerator::Done(stats, output) = last {
                all_stats.push(*stats);
                outputs.push(output);
            }
        }

        let mut summary = CallStats::sum(&all_stats).summary().unless_all_failed()?;
        summary.generators.extend(processes.iter().zip(&all_stats).map(|(process, stats)| {
            GeneratorSummary {
                host: process.host.clone(),
                clients: process.slice.clients.len(),
                ops: stats.ops(),
                cpu_use: stats.cpu_uses.first().copied().unwrap_or_default(),
            }
        }));
        let mut cost = after.since(&before, summary.ops);
        let cpu_s: f64 = summary.generators.iter().map(|share| share.cpu_use.cpu_s).sum();
        cost.generator_cpu_us_per_op = ratio(cpu_s * 1e6, summary.ops as f64);
        Ok(Measured {
            interval: Interval { load, warmup, summary, cost: Some(cost) },
            all_stats,
            outputs,
        })
    }
}

/// Passes the generators' offers round, until all have connected.
async fn exchange_offers(processes: &mut [&mut GeneratorProcess]) -> Result<()> {
    loop {
        let mut offers = Vec::new();
        for message in
            gather(processes, |it| matches!(it, FromGenerator::Offer(_) | FromGenerator::Ready))
                .await?
        {
            if let FromGenerator::Offer(more) = message {
                offers.extend(more);
            }
        }
        if offers.is_empty() {
            return Ok(());
        }
        broadcast(processes, &ToGenerator::Offers(offers)).await;
    }
}

async fn broadcast(processes: &mut [&mut GeneratorProcess], step: &ToGenerator) {
    send_each(processes, &vec![protocol::line(step); processes.len()]).await;
}

async fn send_each(processes: &mut [&mut GeneratorProcess], lines: &[String]) {
    join_all(processes.iter_mut().zip(lines).map(|(process, lines)| process.send(lines))).await;
}

/// The next message of each, which must be `expected`. The first failure ends the wait.
async fn gather(
    processes: &mut [&mut GeneratorProcess],
    expected: fn(&FromGenerator) -> bool,
) -> Result<Vec<FromGenerator>> {
    let receive = async |process: &mut &mut GeneratorProcess| {
        Some(process.receive().await?)
            .filter(expected)
            .ok_or_else(|| process.broken("it spoke out of turn"))
    };
    // Unordered, since a long `try_join_all` reports a failure only after those before it end.
    let all: FuturesUnordered<_> = processes
        .iter_mut()
        .enumerate()
        .map(|(nth, process)| receive(process).map_ok(move |it| (nth, it)))
        .collect();
    let heard: BTreeMap<_, _> = all.try_collect().await?;
    Ok(heard.into_values().collect())
}
