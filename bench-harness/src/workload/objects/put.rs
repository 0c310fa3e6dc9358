//! Overwriting random keys of a map that is full.

use std::sync::Arc;

use clap::Arg;
use milonga_objects::Runtime;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::flags::{IN_FLIGHT, IN_FLIGHT_HELP, ValueFlags, room_for};
use super::items::{self, FixedKey, KEY_SIZE, Table};
use super::puts::Puts;
use super::scope::{ObjectScope, Packing};
use crate::command::{SteadyFlags, SteadyWorkload};
use crate::distributed::{Agent, Driver, GeneratorJob, JobKind};
use crate::load::{Operation, Outcome};
use crate::words::counted;
use crate::workload::payload::Payloads;
use crate::{BenchReport, Load, Result, Timing};

#[derive(clap::Args)]
pub(crate) struct PutWorkload {
    /// Keys in the map, of 16 bytes each
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    keys: u64,
    #[command(flatten)]
    values: ValueFlags,
    /// Write no checkpoints while measuring, so that the log only grows
    #[arg(long)]
    no_checkpoints: bool,
}

impl SteadyWorkload for PutWorkload {
    const JOBS: &[JobKind] = &[JobKind::of::<Overwrites>()];

    fn describe_in_flight(flag: Arg) -> Arg {
        flag.help(IN_FLIGHT_HELP)
    }

    fn resolve(&self, flags: &SteadyFlags) -> Result<(Load, u64)> {
        let data = self.keys.saturating_mul(self.values.size.saturating_add(KEY_SIZE) as u64);
        Ok((flags.load(1, IN_FLIGHT)?, room_for(data)))
    }

    async fn run(&self, driver: &Driver, load: Load, timing: Timing) -> Result<BenchReport> {
        let Self { keys, values: ValueFlags { size }, no_checkpoints } = *self;
        let scope = ObjectScope::new(&driver.testbed, Packing::default());
        let packing = Packing { no_checkpoints, ..Packing::default() };
        let job = Overwrites { scope: scope.with_packing(packing), keys, size };
        let measure = async {
            Puts::new(keys, size, 0..keys)?.fill(&driver.testbed, (&scope, 0)).await?;
            let interval = driver.measure(load, timing, &job).await?.interval;
            let runtime = scope.runtime().await?;
            items::check_length(&runtime.open_existing(&scope.name(0)).await?, keys).await?;
            runtime.close().await;
            Ok(interval)
        };
        let interval = scope.leave(measure.await).await?;

        let mut report = BenchReport::new("put", &driver.testbed, interval, Some(size), 0);
        report.add_fields(json!({ "keys": keys, "no_checkpoints": no_checkpoints }));
        report.add_throughput("puts", Some(format!("among {}", counted(keys, "key"))));
        report.add_line("verified", "the number of keys, in a new view");
        Ok(report)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Overwrites {
    scope: ObjectScope,
    keys: u64,
    size: usize,
}

impl GeneratorJob for Overwrites {
    const NAME: &str = "put";
    type Output = ();

    async fn work(self, agent: &mut Agent) -> Result<()> {
        let calls = Arc::new(Overwriter { keys: self.keys, values: items::values(self.size)? });
        let drive = |worker| {
            let name = self.scope.name(0);
            let open = |runtime: Runtime| async move { Ok(runtime.open_existing(&name).await?) };
            self.scope.clone().repeat(worker, calls.clone(), open)
        };
        agent.serve(drive).await
    }
}

struct Overwriter {
    keys: u64,
    values: Payloads,
}

impl Operation<Table> for Overwriter {
    async fn perform(&self, map: &Table) -> Result<Outcome> {
        let (key, value) = (fastrand::u64(..self.keys), self.values.next());
        let put = map.put(&FixedKey::numbered(key), &value).await;
        Ok(put.map_or_else(Outcome::failure, |_| Outcome::Acknowledged))
    }
}
