//! A cluster with the machines that load it, and the steps that their generators take together.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{TryFutureExt, TryStreamExt};
use milonga_local::Machine;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::member::Member;
use super::protocol::{Assignment, News, Order, VERSION};
use super::{Job, Measured, Seat};
use crate::load::{Interval, Tally};
use crate::meter::Reading;
use crate::report::ratio;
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

/// A testbed, and where its generators run.
pub struct Rig {
    /// The cluster.
    pub testbed: Testbed,
    /// The generators are dealt to these. It is never empty.
    pub machines: Vec<Machine>,
    /// The most generators that a load's clients are dealt to.
    pub generators: usize,
    /// Where its runs tell their stages.
    pub progress: Progress,
}

impl Rig {
    /// One generator on each of the testbed's client hosts, or else one here, running `binary`.
    pub fn new(testbed: Testbed, binary: &Path) -> Self {
        let machines = match testbed.client_hosts() {
            [] => vec![Machine::this(binary)],
            hosts => hosts.to_vec(),
        };
        Self { testbed, generators: machines.len(), machines, progress: Progress::default() }
    }

    /// Frees a temporary cluster's space for another run. On a given one, each run tidies up.
    pub async fn clear(&self) -> Result<()> {
        if !self.testbed.is_shared() {
            let client = self.testbed.endpoint.client().await?;
            client.trim_destroying_objects(client.check().await?).await?;
        }
        Ok(())
    }

    pub(crate) fn seats(&self, load: &Load) -> Vec<Seat> {
        Seat::deal(load, self.generators)
    }

    /// Gives every generator of `load` the same job.
    pub(crate) async fn measure<J: Job>(
        &self,
        load: &Load,
        timing: &Timing,
        job: &J,
    ) -> Result<Measured<J::Evidence>> {
        self.measure_each(self.seats(load).into_iter().map(|seat| (seat, job)), timing).await
    }

    /// Starts a generator for each seat, and leads them through one run.
    pub(crate) async fn measure_each<'a, J: Job + 'a>(
        &self,
        seats: impl IntoIterator<Item = (Seat, &'a J)>,
        timing: &Timing,
    ) -> Result<Measured<J::Evidence>> {
        let (mut crew, mut jobs) = (Vec::new(), Vec::new());
        for ((seat, job), machine) in seats.into_iter().zip(self.machines.iter().cycle()) {
            crew.push(Member::start(machine, seat)?);
            jobs.push(job);
        }
        let led = self.testbed.stop.run_until_cancelled(self.lead(&mut crew, jobs, timing)).await;
        self.progress.send_replace(Stage::Preparing);
        let mut complaints =
            join_all(crew.iter_mut().map(Member::dismiss)).await.into_iter().flatten();
        // Entries that stay behind matter more to the user than their own Ctrl-C.
        led.unwrap_or_else(|| Err(complaints.next().unwrap_or(Error::Interrupted)))
    }

    async fn lead<J: Job>(
        &self,
        crew: &mut [Member],
        jobs: Vec<&J>,
        timing: &Timing,
    ) -> Result<Measured<J::Evidence>> {
        let assign = async |(member, job): (&mut Member, &J)| {
            let assignment = Assignment {
                version: VERSION.into(),
                job: J::NAME.into(),
                endpoint: self.testbed.endpoint.clone(),
                timing: *timing,
                seat: member.seat.clone(),
            };
            member.tell(&assignment).await;
            member.tell(job).await;
        };
        join_all(crew.iter_mut().zip(jobs).map(assign)).await;
        let mut crew = Vec::from_iter(crew);
        muster(&mut crew).await?;

        self.progress.send_replace(Stage::WarmingUp(timing.warmup));
        let start = Instant::now();
        order(&mut crew, &Order::WarmUp).await;
        gather(&mut crew, |news: News<()>| matches!(news, News::Warm).then_some(())).await?;
        let (warmup, before) = (start.elapsed(), Reading::take(&self.testbed).await?);

        order(&mut crew, &Order::Measure).await;
        self.progress.send_replace(Stage::Measuring(timing.duration));
        crew.retain(|member| member.seat.dies_after.is_none());
        gather(&mut crew, |news: News<()>| matches!(news, News::Drained).then_some(())).await?;
        self.progress.send_replace(Stage::Preparing);
        let after = Reading::take(&self.testbed).await?;

        order(&mut crew, &Order::Finish).await;
        let done = |news| match news {
            News::Done(tally, evidence) => Some((*tally, evidence)),
            _ => None,
        };
        let (tallies, evidence): (Vec<Tally>, _) =
            gather(&mut crew, done).await?.into_iter().unzip();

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
        Ok(Measured { interval: Interval { summary, cost, warmup }, tallies, evidence })
    }
}

/// Passes the generators' offers round, until all have connected.
async fn muster(crew: &mut [&mut Member]) -> Result<()> {
    loop {
        let offer = |news: News<()>| match news {
            News::Offer(offers) => Some(offers),
            News::Ready => Some(Vec::new()),
            _ => None,
        };
        match gather(crew, offer).await?.concat() {
            offers if offers.is_empty() => return Ok(()),
            offers => order(crew, &Order::Offers(offers)).await,
        }
    }
}

async fn order(crew: &mut [&mut Member], order: &Order) {
    join_all(crew.iter_mut().map(|member| member.tell(order))).await;
}

/// The next news of each, which must be `expected`. The first failure ends the wait.
async fn gather<E: DeserializeOwned, T>(
    crew: &mut [&mut Member],
    expected: impl Fn(News<E>) -> Option<T>,
) -> Result<Vec<T>> {
    let hear = async |member: &mut &mut Member| {
        expected(member.hear().await?).ok_or_else(|| member.broken("it spoke out of turn"))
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
