//! Appends in steady state: the oldest entries are trimmed as new ones land.

use bytesize::GIB;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

use super::EntrySpec;
use super::appender::{CheckedAppender, POLL, WhenSpent};
use crate::arithmetic::ratio;
use crate::command::{SteadyFlags, SteadyWorkload};
use crate::distributed::{Agent, Driver, GeneratorJob, JobKind, Measured};
use crate::load::{LoadWorker, Task};
use crate::report::text::bandwidth;
use crate::{BenchReport, Error, Load, Result, Timing};

/// The most that is kept. With a quarter of the free space as the other bound, and appends that
/// wait when twice this is untrimmed, the drives never fill.
const MAX_LIVE_BYTES: u64 = GIB;
/// Trims in the time that it takes to replace all that is kept.
const TRIMS_PER_PASS: usize = 8;
/// Entries that are read back.
const SAMPLE: usize = 1000;

#[derive(clap::Args)]
pub(crate) struct AppendWorkload {
    // A block of a preallocated file costs more the first time that it is written.
    /// Go on warming up until the drives are reusing blocks that they have written before
    #[arg(long)]
    steady: bool,
    #[command(flatten)]
    entries: EntrySpec,
}

impl SteadyWorkload for AppendWorkload {
    const JOBS: &[JobKind] = &[JobKind::of::<Appends>()];

    fn resolve(&self, flags: &SteadyFlags) -> Result<(Load, u64)> {
        Ok((self.entries.full_load(flags)?, GIB))
    }

    async fn run(&self, driver: &Driver, load: Load, timing: Timing) -> Result<BenchReport> {
        let (&Self { steady, entries }, testbed) = (self, &driver.testbed);
        let (copies, generators) = (testbed.layout().await?.copies, driver.slices(&load).len());
        let window =
            entries.fitting(MAX_LIVE_BYTES.min(testbed.free_bytes().await? / 4)) / generators;
        if window == 0 {
            let why = "the drives have too little room for entries of this size; use larger ones";
            return Err(Error::Settings(why.into()));
        }
        let shared = testbed.is_shared() || generators > 1;
        let entries = EntrySpec {
            streams: entries.streams.div_ceil(generators).max(shared.into()),
            ..entries
        };
        let job = Appends { entries, shared, window, steady, sample: SAMPLE.div_ceil(generators) };
        let Measured { interval, outputs, .. } = driver.measure(load, timing, &job).await?;
        let (size, verified) = (entries.size, outputs.iter().sum::<usize>());
        let mut report =
            BenchReport::new("append", testbed, interval, Some(size), entries.streams * generators);

        // The appends in flight when the warm-up ends are partly written already, so these are
        // low by at most their share of the calls. On a shared cluster they count others' writes.
        let (summary, cost) = (&report.summary, report.cost.as_ref());
        let amplification =
            |written| ratio(written as f64, summary.ops as f64 * (size * copies) as f64);
        let by_units = cost.and_then(|cost| amplification(cost.drive_bytes));
        let by_kernel = cost.and_then(|cost| amplification(cost.kernel_drive_bytes?));
        let payload_bytes_per_s = summary.ops_per_s * size as f64;
        report.add_fields(json!({
            "payload_bytes_per_s": payload_bytes_per_s,
            "copies": copies,
            "write_amplification": by_units,
            "kernel_write_amplification": by_kernel,
            "live_bytes": window * generators * size,
            "verified": verified,
        }));
        let bytes = format!("{} × {copies} copies", bandwidth(payload_bytes_per_s));
        report.add_throughput("appends", Some(bytes));
        report.add_read_back(verified as u64);
        if let Some(units) = by_units {
            let kernel =
                by_kernel.map_or(String::new(), |by| format!(" (the kernel says {by:.3})"));
            report.add_line(
                "drive writes",
                format!("{units:.3} bytes per payload byte and copy{kernel}"),
            );
        }
        Ok(report)
    }
}

/// One generator's appends.
#[derive(Serialize, Deserialize)]
pub(crate) struct Appends {
    entries: EntrySpec,
    /// Whether it must leave the entries of others alone.
    shared: bool,
    /// Entries that it keeps untrimmed.
    window: usize,
    steady: bool,
    /// The most of those that it reads back.
    sample: usize,
}

impl GeneratorJob for Appends {
    const NAME: &str = "append";
    /// How many it read back.
    type Output = usize;

    async fn work(self, agent: &mut Agent) -> Result<usize> {
        let Self { entries, shared, window, steady, sample } = self;
        let endpoint = agent.endpoint.clone();
        let appender = CheckedAppender::on(&endpoint, shared, entries, WhenSpent::Wait).await?;
        appender.allow(2 * window);
        let measured = async {
            let drive = |worker: LoadWorker| -> Task {
                Box::pin(worker.repeat(endpoint.clone(), appender.clone()))
            };
            let warmed = appender.reach(if steady { 2 * window } else { 0 });
            tokio::select! {
                served = agent.serve_once_warm(&drive, Box::pin(warmed)) => served?,
                Err(error) = keep_trimmed(&appender, window) => return Err(error),
            }
            appender.check_sample(&appender.client, sample).await
        };
        appender.leave(measured.await).await
    }
}

/// Trims all but the last `window` entries, until it fails.
async fn keep_trimmed(
    appender: &CheckedAppender,
    window: usize,
) -> Result<std::convert::Infallible> {
    loop {
        let forgotten = appender.history().forget(window, window.div_ceil(TRIMS_PER_PASS));
        match forgotten {
            Some((count, below)) => {
                appender.trim(below).await?;
                appender.allow(count);
            }
            None => sleep(POLL).await,
        }
    }
}
