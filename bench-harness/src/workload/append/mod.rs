//! Appends in steady state: the oldest entries are trimmed as new ones land.

mod callers;
mod laps;

use std::sync::Arc;

use bytesize::GIB;
use milonga_local::Endpoint;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

use self::laps::Laps;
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
const MAX_BATCH: u64 = 1 << 16;
/// By default there are this many batches in flight at least, so that one's steps overlap another's.
const LEAST_BATCHES: usize = 4;
/// A lap has a call for each 64 that its client has in flight, so a light load is all remembered.
const IN_FLIGHT_PER_LAP_CALL: usize = 64;
const MAX_LAP_CALLS: usize = 32;
/// The laps in flight hold back the trims, so they are at most this fraction of what is kept.
const KEPT_PER_LAP_IN_FLIGHT: usize = 16;

#[derive(clap::Args)]
pub(crate) struct AppendWorkload {
    // A block of a preallocated file costs more the first time that it is written.
    /// Go on warming up until the drives are reusing blocks that they have written before
    #[arg(long)]
    steady: bool,
    #[command(flatten)]
    entries: EntrySpec,
    #[command(flatten)]
    style: AppendStyle,
}

/// How entries are appended, if not by one call each.
#[derive(Clone, Copy, Serialize, Deserialize, clap::Args)]
#[group(multiple = false)]
struct AppendStyle {
    /// Append N entries with each call. The report and --rate then count entries
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MAX_BATCH))]
    batch: Option<u64>,
    /// Make each client an ordered producer, with --in-flight entries that it has sent
    #[arg(long)]
    ordered: bool,
    /// Have each client append one entry at a time to a stream of its own, and time each until
    /// another client that follows the stream has it
    #[arg(long, conflicts_with = "streams")]
    follow: bool,
}

impl SteadyWorkload for AppendWorkload {
    const JOBS: &[JobKind] = &[JobKind::of::<Appends>()];

    fn resolve(&self, flags: &SteadyFlags) -> Result<(Load, u64)> {
        let (AppendStyle { batch, follow, .. }, entries) = (self.style, self.entries);
        let in_flight = match batch {
            _ if follow => 1,
            Some(batch) => entries.appends_in_flight().div_ceil(batch as usize).max(LEAST_BATCHES),
            None => entries.appends_in_flight(),
        };
        let load = entries.full_load(flags, in_flight)?;
        let in_flight = if follow { 1 } else { load.in_flight };
        Ok((
            Load { ops_per_call: batch.unwrap_or(1), in_flight, ..load },
            GIB.max(entries.room_for_streams()),
        ))
    }

    async fn run(&self, driver: &Driver, load: Load, timing: Timing) -> Result<BenchReport> {
        let (&Self { steady, entries, style }, testbed) = (self, &driver.testbed);
        let (copies, generators) = (testbed.layout().await?.copies, driver.slices(&load).len());
        let kept =
            entries.fitting_under(&load, MAX_LIVE_BYTES.min(testbed.free_bytes().await? / 4));
        let batch = load.ops_per_call as usize;
        let lap_calls = (load.in_flight / IN_FLIGHT_PER_LAP_CALL)
            .min(kept / batch / KEPT_PER_LAP_IN_FLIGHT / (load.clients * load.in_flight))
            .clamp(1, MAX_LAP_CALLS);
        let window = kept / generators / (lap_calls * batch);
        if window == 0 {
            let why = "the drives have too little room for calls of this size; use larger ones";
            return Err(Error::Settings(why.into()));
        }
        let shared = testbed.is_shared() || generators > 1;
        let streams = if style.follow { load.clients } else { entries.streams };
        let entries =
            EntrySpec { streams: streams.div_ceil(generators).max(shared.into()), ..entries };
        let sample = SAMPLE.div_ceil(generators);
        let job = Appends { entries, style, shared, lap_calls, window, steady, sample };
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
            "ordered": style.ordered,
            "followed": style.follow,
            "copies": copies,
            "write_amplification": by_units,
            "kernel_write_amplification": by_kernel,
            "live_bytes": window * lap_calls * batch * generators * size,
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
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Appends {
    entries: EntrySpec,
    style: AppendStyle,
    /// Whether it must leave the entries of others alone.
    shared: bool,
    /// The calls in each of a caller's [`Laps`].
    lap_calls: usize,
    /// Laps that it keeps untrimmed.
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
        let Self { entries, shared, window, steady, sample, .. } = self;
        let endpoint = agent.endpoint.clone();
        let appender = CheckedAppender::on(&endpoint, shared, entries, WhenSpent::Wait).await?;
        appender.allow(2 * window);
        let measured = async {
            let drive = |worker: LoadWorker| -> Task {
                Box::pin(self.drive(worker, endpoint.clone(), appender.clone()))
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

impl Appends {
    async fn drive(
        self,
        worker: LoadWorker,
        endpoint: Endpoint,
        appender: Arc<CheckedAppender>,
    ) -> Result<()> {
        let (client, in_flight) = (Arc::new(endpoint.client().await?), worker.in_flight());
        let AppendStyle { batch, ordered, follow } = self.style;
        let batch = batch.map(|batch| batch as usize);
        let own_stream = appender.stream_of(worker.index() as u64).first().copied();
        let callers = worker.run_callers(if ordered { 1 } else { in_flight }, move |caller| {
            let laps = Laps::new(appender.clone(), self.lap_calls, batch.unwrap_or(1));
            let client = client.clone();
            if ordered {
                let producer = client.producer(own_stream.as_slice());
                Box::pin(callers::produce(producer, caller, laps, in_flight))
            } else if let Some(stream) = own_stream.filter(|_| follow) {
                Box::pin(callers::append_followed(client, endpoint.clone(), stream, caller, laps))
            } else if let Some(batch) = batch {
                Box::pin(callers::append_batches(client, caller, laps, batch))
            } else {
                Box::pin(callers::append_each(client, caller, laps))
            }
        });
        callers.await
    }
}

/// Trims all but the last `window` laps, until it fails.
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
