//! Reads, uniformly at random, of a working set that is stored first.

use std::sync::Arc;

use bytesize::MIB;
use milonga_client::{Client, Offset, Slot};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::appender::{CheckedAppender, WhenSpent, wrong_entry};
use super::entries::{EntrySpec, room_for};
use super::payload::Payloads;
use crate::command::{SteadyFlags, SteadyWorkload};
use crate::distributed::{Agent, Driver, GeneratorJob, JobKind};
use crate::load::{LoadWorker, Operation, Outcome};
use crate::report::text::bandwidth;
use crate::words::grouped;
use crate::{BenchReport, Load, Result, Timing, parse};

/// The most of the free space that the working set may take.
const ROOM: f64 = 0.8;
/// Bytes of appends that are in flight while it is stored, whatever the load of reads will be.
const STORING_BYTES: u64 = 2 << 20;

#[derive(clap::Args)]
pub(crate) struct ReadWorkload {
    /// The size of the working set [default: 256MiB, divided by the scale]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    data: Option<u64>,
    #[command(flatten)]
    entries: EntrySpec,
}

impl ReadWorkload {
    /// The bytes in the working set, on drives that are `scale` times slower than real ones.
    fn data(&self, scale: f64) -> u64 {
        self.data.unwrap_or(((256 * MIB) as f64 / scale) as u64)
    }
}

impl SteadyWorkload for ReadWorkload {
    const JOBS: &[JobKind] = &[JobKind::of::<Reads>()];

    fn resolve(&self, flags: &SteadyFlags) -> Result<(Load, u64)> {
        let load = self.entries.full_load(flags)?;
        Ok((load, room_for(self.data(flags.cluster.temporary.platform.open()?.scale()))))
    }

    async fn run(&self, driver: &Driver, load: Load, timing: Timing) -> Result<BenchReport> {
        let (testbed, entries @ EntrySpec { size, .. }) = (&driver.testbed, self.entries);
        let appender = CheckedAppender::new(testbed, entries, WhenSpent::Stop).await?;
        let count =
            entries.holding(self.data(testbed.scale()), testbed.free_bytes().await?, ROOM)?;
        let measured = async {
            let in_flight = entries.fitting(STORING_BYTES).max(4);
            appender.store(testbed, &Load::closed(1, in_flight), count).await?;
            let landed = appender.history().landed().collect();
            driver
                .measure(load, timing, &Reads { size, seed: appender.payloads.seed(), landed })
                .await
        };
        let interval = appender.leave(measured.await).await?.interval;

        let mut report =
            BenchReport::new("read", testbed, interval, Some(size), appender.streams.len());
        let bytes_per_s = report.summary.ops_per_s * size as f64;
        report.add_fields(json!({ "payload_bytes_per_s": bytes_per_s, "entries": count }));
        report.add_throughput("reads", Some(bandwidth(bytes_per_s)));
        report.add_line("verified", format!("every read, of {} entries", grouped(count as u64)));
        Ok(report)
    }
}

/// One generator's reads.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reads {
    size: usize,
    seed: u64,
    /// Each entry's offset, and the number of its payload.
    landed: Vec<(Offset, u64)>,
}

impl GeneratorJob for Reads {
    const NAME: &str = "read";
    type Output = ();

    async fn work(self, agent: &mut Agent) -> Result<()> {
        let (payloads, endpoint) = (Payloads::seeded(self.size, self.seed), agent.endpoint.clone());
        let set = Arc::new(WorkingSet { payloads, landed: self.landed });
        agent.serve(|worker: LoadWorker| worker.repeat(endpoint.clone(), set.clone())).await
    }
}

struct WorkingSet {
    payloads: Payloads,
    landed: Vec<(Offset, u64)>,
}

impl Operation for WorkingSet {
    async fn perform(&self, client: &Client) -> Result<Outcome> {
        let (offset, number) = self.landed[fastrand::usize(..self.landed.len())];
        match client.read(offset).await {
            Ok(Slot::Data(payload)) if self.payloads.matches_at_a_glance(number, &payload) => {
                Ok(Outcome::Acknowledged)
            }
            Ok(other) => Err(wrong_entry(offset, &other)),
            Err(error) => Ok(Outcome::failure(error)),
        }
    }
}
