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

use super::process::Member;
use super::protocol::{self, Assignment, News, Order, VERSION};
use super::{Job, Seat};
use crate::arithmetic::ratio;
use crate::load::Tally;
use crate::meter::Reading;
use crate::report::Interval;
use crate::{Error, Load, Result, Share, Testbed, Timing};

/// What a run is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// Anything else: starting, storing, checking.
    #[default]
    Preparing,
    /// The warm-up, which takes at least this long.
    WarmingUp(Duration),
    /// The measured interval, which takes this long.
    Measuring(Duration),
}

/// Where a run tells its stage.
pub type Progress = Arc<watch::Sender<Stage>>;

/// What the generators of a run found.
pub(crate) struct Measured<T> {
    /// Of them all.
    pub(crate) interval: Interval,
    /// Of each that lived, in order.
    pub(crate) tallies: Vec<Tally>,
    pub(crate) outputs: Vec<T>,
}

/// A testbed, and where its generators run.
pub(crate) struct Rig {
    /// The cluster.
    pub(crate) testbed: Testbed,
    /// The generators are dealt to these. It is never empty.
    pub(crate) machines: Vec<Machine>,
    /// The most generators that a load's clients are dealt to.
    pub(crate) generators: usize,
    /// Where its runs tell their stages.
    pub(crate) progress: Progress,
}

impl Rig {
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

    pub(crate) fn seats(&self, load: &Load) -> Vec<Seat> {
        Seat::deal(load, self.generators)
    }

    /// Gives every generator of `load` the same job.
    pub(crate) async fn measure<J: Job>(
        &self,
        load: Load,
        timing: Timing,
        job: &J,
    ) -> Result<Measured<J::Output>> {
        let jobs = self.seats(&load).into_iter().map(|seat| (seat, job));
        self.measure_each(jobs.collect(), timing).await
    }

    /// Starts a generator for each job, and leads them through one run. The first job's load is
    /// the one that is reported.
    pub(crate) async fn measure_each<J: Job>(
        &self,
        jobs: Vec<(Seat, &J)>,
        timing: Timing,
    ) -> Result<Measured<J::Output>> {
        let jobs = jobs.into_iter().map(|(seat, job)| (seat, protocol::line(job))).collect();
        let Measured { interval, tallies, outputs } = self.run(J::NAME, jobs, timing).await?;
        let outputs: Result<_, _> = outputs.iter().map(|json| serde_json::from_str(json)).collect();
        let unreadable = |why| Error::Spoiled(format!("a generator's output is unreadable: {why}"));
        Ok(Measured { interval, tallies, outputs: outputs.map_err(unreadable)? })
    }

    /// The same, with jobs and outputs as JSON.
    fn run(
        &self,
        name: &'static str,
        jobs: Vec<(Seat, String)>,
        timing: Timing,
    ) -> LocalBoxFuture<'_, Result<Measured<String>>> {
        Box::pin(async move {
            let (mut crew, mut assignments) = (Vec::new(), Vec::new());
            for ((seat, job), machine) in jobs.into_iter().zip(self.machines.iter().cycle()) {
                crew.push(Member::start(machine, seat.clone())?);
                let (version, endpoint) = (VERSION.into(), self.testbed.endpoint.clone());
                let assignment = Assignment { version, job: name.into(), endpoint, timing, seat };
                assignments.push(protocol::line(&assignment) + &job);
            }
            let leading = self.lead(&mut crew, &assignments, timing);
            let led = self.testbed.stop.run_until_cancelled(leading).await;
            self.progress.send_replace(Stage::Preparing);
            let mut errors =
                join_all(crew.iter_mut().map(Member::dismiss)).await.into_iter().flatten();
            // Entries that stay behind matter more to the user than their own Ctrl-C.
            led.unwrap_or_else(|| Err(errors.next().unwrap_or(Error::Interrupted)))
        })
    }

    async fn lead(
        &self,
        crew: &mut [Member],
        assignments: &[String],
        timing: Timing,
    ) -> Result<Measured<String>> {
        let (load, mut crew) = (crew[0].seat.load, Vec::from_iter(crew));
        tell_each(&mut crew, assignments).await;
        exchange_offers(&mut crew).await?;

        self.progress.send_replace(Stage::WarmingUp(timing.warmup));
        let start = Instant::now();
        broadcast(&mut crew, &Order::WarmUp).await;
        gather(&mut crew, |message| matches!(message, News::Warm)).await?;
        let (warmup, before) = (start.elapsed(), Reading::take(&self.testbed).await?);

        broadcast(&mut crew, &Order::Measure).await;
        self.progress.send_replace(Stage::Measuring(timing.duration));
        crew.retain(|member| member.seat.dies_after.is_none());
        gather(&mut crew, |message| matches!(message, News::Drained)).await?;
        self.progress.send_replace(Stage::Preparing);
        let after = Reading::take(&self.testbed).await?;

        broadcast(&mut crew, &Order::Finish).await;
        let (mut tallies, mut outputs) = (Vec::new(), Vec::new());
        for last in gather(&mut crew, |message| matches!(message, News::Done(..))).await? {
            if let News::Done(tally, output) = last {
                tallies.push(*tally);
                outputs.push(output);
            }
        }

        let mut summary = Tally::sum(&tallies).summary().unless_all_failed()?;
        summary.generators.extend(crew.iter().zip(&tallies).map(|(member, tally)| Share {
            host: member.host.clone(),
            clients: member.seat.clients.len(),
            ops: tally.ops(),
            strain: tally.strains.first().copied().unwrap_or_default(),
        }));
        let mut cost = after.since(&before, summary.ops);
        let cpu_s: f64 = summary.generators.iter().map(|share| share.strain.cpu_s).sum();
        cost.generator_cpu_us_per_op = ratio(cpu_s * 1e6, summary.ops as f64);
        Ok(Measured {
            interval: Interval { load, warmup, summary, cost: Some(cost) },
            tallies,
            outputs,
        })
    }
}

/// Passes the generators' offers round, until all have connected.
async fn exchange_offers(crew: &mut [&mut Member]) -> Result<()> {
    loop {
        let mut offers = Vec::new();
        for message in gather(crew, |it| matches!(it, News::Offer(_) | News::Ready)).await? {
            if let News::Offer(more) = message {
                offers.extend(more);
            }
        }
        if offers.is_empty() {
            return Ok(());
        }
        broadcast(crew, &Order::Offers(offers)).await;
    }
}

async fn broadcast(crew: &mut [&mut Member], step: &Order) {
    tell_each(crew, &vec![protocol::line(step); crew.len()]).await;
}

async fn tell_each(crew: &mut [&mut Member], lines: &[String]) {
    join_all(crew.iter_mut().zip(lines).map(|(member, lines)| member.tell(lines))).await;
}

/// The next message of each, which must be `expected`. The first failure ends the wait.
async fn gather(crew: &mut [&mut Member], expected: fn(&News) -> bool) -> Result<Vec<News>> {
    let hear = async |member: &mut &mut Member| {
        Some(member.hear().await?)
            .filter(expected)
            .ok_or_else(|| member.broken("it spoke out of turn"))
    };
    // Unordered, since a long `try_join_all` reports a failure only after those before it end.
    let all: FuturesUnordered<_> = crew
        .iter_mut()
        .enumerate()
        .map(|(nth, member)| hear(member).map_ok(move |it| (nth, it)))
        .collect();
    let heard: BTreeMap<_, _> = all.try_collect().await?;
    Ok(heard.into_values().collect())
}
