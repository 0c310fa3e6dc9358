//! Linearizable reads and writes of registers, each read checked for staleness.

mod writes;

use std::sync::Arc;

use bytes::Bytes;
use bytesize::GIB;
use clap::Arg;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_objects::{Register, Runtime};
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::writes::{WriteStamp, Writes};
use super::flags::{IN_FLIGHT, IN_FLIGHT_HELP, PackingFlags, ValueFlags};
use super::items;
use super::scope::ObjectScope;
use crate::command::{SteadyFlags, SteadyWorkload};
use crate::distributed::{Agent, Driver, GeneratorJob, JobKind, LoadSlice, Measured};
use crate::load::{CallStats, LoadWorker, Operation, Outcome};
use crate::workload::payload::Payloads;
use crate::{BenchReport, Error, Load, Result, Summary, Timing, parse};

/// With bytes that make up the size.
type Value = (WriteStamp, Bytes);
/// About what a stamp takes, once encoded.
const STAMP_SIZE: usize = 12;
const OPENED_AT_ONCE: usize = 256;

#[derive(clap::Args)]
pub(crate) struct RegisterWorkload {
    /// Registers, which every view hosts; each call picks one at random
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub(crate) objects: u32,
    /// The share of calls that are linearizable reads; the rest are writes
    #[arg(long, value_name = "SHARE", default_value_t = 1.0, value_parser = parse::share)]
    pub(crate) read_share: f64,
    #[command(flatten)]
    pub(crate) values: ValueFlags,
    #[command(flatten)]
    pub(crate) packing: PackingFlags,
}

impl SteadyWorkload for RegisterWorkload {
    const JOBS: &[JobKind] = &[JobKind::of::<Accesses>()];

    fn describe_clients(flag: Arg) -> Arg {
        flag.visible_alias("views").help("Runtimes, each with a view [default: 1]")
    }

    fn describe_in_flight(flag: Arg) -> Arg {
        flag.help(IN_FLIGHT_HELP)
    }

    fn resolve(&self, flags: &SteadyFlags) -> Result<(Load, u64)> {
        Ok((flags.load(1, IN_FLIGHT)?, GIB))
    }

    async fn run(&self, driver: &Driver, load: Load, timing: Timing) -> Result<BenchReport> {
        let job @ Accesses { size, objects, read_share, .. } = &self.job(driver)?;
        let interval = job.scope.measure(driver, load, timing, job).await?.interval;

        let mut report = BenchReport::new("register", &driver.testbed, interval, Some(*size), 0);
        report.add_fields(json!({ "objects": objects, "read_share": read_share }));
        report.add_fields(json!(self.packing.resolve()));
        report.add_throughput("calls", Some(format!("{:.1}% reads", read_share * 100.0)));
        report.add_line("verified", "every read, against the writes that had ended");
        Ok(report)
    }
}

impl RegisterWorkload {
    fn job(&self, driver: &Driver) -> Result<Accesses> {
        let Self { objects, read_share, values: ValueFlags { size }, packing } = *self;
        items::check_size(size)?;
        let (scope, objects) =
            (ObjectScope::new(&driver.testbed, packing.resolve()), objects as usize);
        Ok(Accesses { scope, size, seed: fastrand::u64(..), objects, read_share, burst: 1 })
    }

    /// Runs beside a view that only writes, `burst` times in each call of `writer`. Gives the calls
    /// of `load`, and of the writer.
    pub(crate) async fn run_beside(
        &self,
        driver: &Driver,
        load: Load,
        timing: Timing,
        writer: Load,
        burst: usize,
    ) -> Result<[Summary; 2]> {
        let job = self.job(driver)?;
        let writing = Accesses { read_share: 0.0, burst, ..job.clone() };
        let slices = driver.slices(&load).into_iter().map(|slice| (slice, &job));
        let slices =
            slices.chain(LoadSlice::deal(&writer, 1).into_iter().map(|slice| (slice, &writing)));
        let measured = driver.measure_each(slices.collect(), timing).await;
        let Measured { all_stats, .. } = job.scope.leave(measured).await?;
        let (own, writers) = all_stats.split_at(all_stats.len() - 1);
        Ok([own, writers].map(|all_stats| CallStats::sum(all_stats).summary()))
    }
}

/// One generator's calls.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Accesses {
    scope: ObjectScope,
    size: usize,
    seed: u64,
    objects: usize,
    read_share: f64,
    /// The writes that one call makes at once.
    burst: usize,
}

impl GeneratorJob for Accesses {
    const NAME: &str = "register";
    type Output = ();

    async fn work(self, agent: &mut Agent) -> Result<()> {
        let fillers = Payloads::seeded(self.size.saturating_sub(STAMP_SIZE), self.seed);
        let writes = (0..self.objects).map(|_| Writes::new(fastrand::u32(..))).collect();
        let calls = Arc::new(RegisterCalls { job: self, fillers, writes });
        agent.serve(|worker| calls.clone().drive(worker)).await
    }
}

struct RegisterCalls {
    job: Accesses,
    fillers: Payloads,
    /// Of each register.
    writes: Vec<Writes>,
}

impl Operation<Vec<Register<Value>>> for RegisterCalls {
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

impl RegisterCalls {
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

    async fn drive(self: Arc<Self>, worker: LoadWorker) -> Result<()> {
        let calls = &*self;
        let open_all = |runtime: Runtime| {
            let open = move |index: usize| {
                let runtime = runtime.clone();
                async move {
                    let register = runtime.open(&calls.job.scope.name(index)).await?;
                    calls.write(&register, &calls.writes[index]).await?;
                    Ok(register)
                }
            };
            stream::iter(0..calls.job.objects)
                .map(open)
                .buffered(OPENED_AT_ONCE)
                .try_collect::<Vec<_>>()
        };
        self.job.scope.clone().repeat(worker, self.clone(), open_all).await
    }
}
