//! Linearizable reads and writes of registers, each read checked for staleness.

mod writes;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_objects::{Register, Runtime};
use serde::{Deserialize, Serialize};

use self::writes::{Stamp, Writes};
use super::items;
use super::tenancy::{Packing, Tenancy};
use crate::crew::{Job, Measured, Post, Seat};
use crate::load::{Lane, Operation, Outcome, Tally};
use crate::workload::payload::Payloads;
use crate::{Error, Load, Report, Result, Rig, Summary, Timing};

/// With bytes that make up the size.
type Value = (Stamp, Bytes);
/// About what a stamp takes, once encoded.
const STAMP_SIZE: usize = 12;
const OPENED_AT_ONCE: usize = 256;

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How hard. Each client is a view.
    pub load: Load,
    /// How long.
    pub timing: Timing,
    /// Bytes in a value, of which 12 number it.
    pub size: usize,
    /// The registers. Every view hosts them all, and each call picks one at random.
    pub objects: usize,
    /// The share of calls that are reads, from 0 to 1.
    pub read_share: f64,
    /// How writes share entries.
    pub packing: Packing,
}

/// What it found.
#[derive(Debug, Serialize)]
pub struct Details {
    /// The registers.
    pub objects: usize,
    /// The chance that each call had of being a read.
    pub read_share: f64,
    /// How writes shared entries.
    #[serde(flatten)]
    pub packing: Packing,
}

/// One generator's calls.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Accesses {
    tenancy: Tenancy,
    size: usize,
    seed: u64,
    objects: usize,
    read_share: f64,
    /// The writes that one call makes at once.
    burst: usize,
}

impl Job for Accesses {
    const NAME: &str = "register";
    type Evidence = ();

    async fn work(self, post: &mut Post) -> Result<()> {
        let fillers = Payloads::seeded(self.size.saturating_sub(STAMP_SIZE), self.seed);
        let writes = (0..self.objects).map(|_| Writes::new(fastrand::u32(..))).collect();
        let calls = Arc::new(Calls { job: self, fillers, writes });
        post.serve(|lane| calls.clone().drive(lane)).await
    }
}

struct Calls {
    job: Accesses,
    fillers: Payloads,
    /// Of each register.
    writes: Vec<Writes>,
}

impl Operation<Vec<Register<Value>>> for Calls {
    async fn perform(&self, registers: &Vec<Register<Value>>) -> Result<Outcome> {
        let chosen = fastrand::usize(..registers.len());
        let (register, writes) = (&registers[chosen], &self.writes[chosen]);
        if fastrand::f64() >= self.job.read_share {
            let written = match self.job.burst {
                1 => self.write(register, writes).await,
                burst => {
                    try_join_all((0..burst).map(|_| self.write(register, writes))).await.map(drop)
                }
            };
            return Ok(written.map_or_else(Outcome::failure, |()| Outcome::Acknowledged));
        }
        let floors = writes.floors();
        match register.get().await {
            Ok(Some((stamp, filler)))
                if stamp.is_fresh(&floors)
                    && self.fillers.matches_at_a_glance(stamp.1, &filler) =>
            {
                writes.learn(stamp);
                Ok(Outcome::Acknowledged)
            }
            Ok(found) => Err(Error::Violation(format!(
                "a read gave {:?}, which is stale or was never written",
                found.map(|(stamp, _)| stamp)
            ))),
            Err(error) => Ok(Outcome::failure(error)),
        }
    }
}

impl Calls {
    async fn write(
        &self,
        register: &Register<Value>,
        writes: &Writes,
    ) -> Result<(), milonga_runtime::Error> {
        let stamp = writes.begin();
        register.set(&(stamp, self.fillers.get(stamp.1))).await?;
        writes.acknowledge(stamp);
        Ok(())
    }

    async fn drive(self: Arc<Self>, lane: Lane) -> Result<()> {
        let calls = &*self;
        let open_all = |runtime: Runtime| {
            let open = move |index: usize| {
                let runtime = runtime.clone();
                async move {
                    let register = runtime.open(&calls.job.tenancy.name(index)).await?;
                    calls.write(&register, &calls.writes[index]).await?;
                    Ok(register)
                }
            };
            stream::iter(0..calls.job.objects)
                .map(open)
                .buffered(OPENED_AT_ONCE)
                .try_collect::<Vec<_>>()
        };
        self.job.tenancy.clone().repeat(lane, self.clone(), open_all).await
    }
}

impl Plan {
    fn job(&self, rig: &Rig) -> Result<Accesses> {
        let Self { size, objects, read_share, packing, .. } = *self;
        items::check_size(size)?;
        let tenancy = Tenancy::new(&rig.testbed, packing);
        Ok(Accesses { tenancy, size, seed: fastrand::u64(..), objects, read_share, burst: 1 })
    }
}

/// Runs the plan.
pub async fn run(rig: &Rig, plan: &Plan) -> Result<Report<Details>> {
    let job = plan.job(rig)?;
    let measured = rig.measure(&plan.load, &plan.timing, &job).await;
    let interval = job.tenancy.leave(measured).await?.interval;
    let details =
        Details { objects: plan.objects, read_share: plan.read_share, packing: plan.packing };
    Ok(interval.report("register", details, rig.testbed.setup(&plan.load, Some(plan.size), 0)))
}

/// Runs the plan beside a view that only writes, `burst` times in each call of `writer`. Gives the
/// calls of the plan, and of the writer.
pub(crate) async fn run_beside(
    rig: &Rig,
    plan: &Plan,
    writer: &Load,
    burst: usize,
) -> Result<[Summary; 2]> {
    let job = plan.job(rig)?;
    let writing = Accesses { read_share: 0.0, burst, ..job.clone() };
    let seats = rig.seats(&plan.load).into_iter().map(|seat| (seat, &job));
    let seats = seats.chain(Seat::deal(writer, 1).into_iter().map(|seat| (seat, &writing)));
    let measured = rig.measure_each(seats, &plan.timing).await;
    let Measured { tallies, .. } = job.tenancy.leave(measured).await?;
    let (own, writers) = tallies.split_at(tallies.len() - 1);
    Ok([own, writers].map(|tallies| Tally::sum(tallies).summary()))
}
