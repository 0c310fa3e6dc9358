//! Overwriting a map that fills a quarter of the drives, many times over, beside an idle object and
//! any streams under retention.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use milonga_client::StreamId;
use milonga_local::ServerRole;
use milonga_objects::{Retention, Streams};
use milonga_protocol::wire::Fullness;
use milonga_runtime::Runtime;
use serde::Serialize;
use serde_json::json;
use tokio::time::sleep;

use super::flags::{IN_FLIGHT, ValueFlags};
use super::items::{KEY_SIZE, MapContents};
use super::puts::{Ending, Puts};
use super::scope::{ObjectScope, Packing};
use crate::arithmetic::ratio;
use crate::command::{BenchContext, LoadFlags, StandaloneWorkload, TemporaryFlags};
use crate::meter::{ClusterCounters, largest_server_bytes, own_resident_bytes};
use crate::report::Interval;
use crate::report::text::factor;
use crate::words::{counted, rounded};
use crate::workload::appender::new_streams;
use crate::{BenchReport, Result, Testbed};

const IDLE: usize = 0;
const BUSY: usize = 1;
const IDLE_KEYS: u64 = 100;
/// The share of the drives that the busy map's keys and values fill.
const FILL: f64 = 0.25;
/// The share that the streams keep, together.
const RETAINED: f64 = 0.1;
/// The equal parts of the writing that the report tells apart.
const SAMPLES: usize = 20;
const LOOK_EVERY: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(crate) struct ChurnWorkload {
    /// How many times the drives' capacity is written
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    times: u32,
    #[command(flatten)]
    values: ValueFlags,
    /// Writes in flight
    #[arg(long, value_name = "N", default_value_t = IN_FLIGHT)]
    in_flight: usize,
    /// Also append each value to one of this many streams, which keep a tenth of the capacity
    #[arg(long, value_name = "N", default_value_t = 0)]
    streams: u16,
}

/// The worst that was seen during a twentieth of the writing. One that passed between two looks
/// is left out.
#[derive(Clone, Copy, Debug, Serialize)]
struct ChurnSample {
    /// Which it is, from 0.
    number: usize,
    /// The writes that had begun by its last look, and when they were first seen to have.
    writes: u64,
    at_s: f64,
    /// The memory of the largest node.
    node_rss_bytes: u64,
    /// That of the largest sequencer, with its controller and its keeper.
    sequencer_rss_bytes: u64,
    /// The memory of the process that hosts the map.
    host_rss_bytes: u64,
    /// The size of the layout, as JSON.
    layout_bytes: u64,
    /// The room on the fullest unit.
    free_bytes: u64,
    /// Whether the log or a unit had only its reserve left.
    full: bool,
}

impl ChurnSample {
    fn worsen(&mut self, later: Self) {
        *self = Self {
            node_rss_bytes: self.node_rss_bytes.max(later.node_rss_bytes),
            host_rss_bytes: self.host_rss_bytes.max(later.host_rss_bytes),
            sequencer_rss_bytes: self.sequencer_rss_bytes.max(later.sequencer_rss_bytes),
            layout_bytes: self.layout_bytes.max(later.layout_bytes),
            at_s: if later.writes > self.writes { later.at_s } else { self.at_s },
            free_bytes: self.free_bytes.min(later.free_bytes),
            full: self.full || later.full,
            ..later
        };
    }
}

/// Writes that a full log refused are among the report's errors. At the end, both objects are
/// checked from a new runtime.
impl StandaloneWorkload for ChurnWorkload {
    async fn run(&self, context: &BenchContext, temporary: &TemporaryFlags) -> Result<BenchReport> {
        let Self { times, values: ValueFlags { size }, in_flight, streams } = *self;
        let (load, options) =
            (LoadFlags::default().resolve(1, in_flight)?, temporary.options(context, 0)?);
        let copies = options.shape.copies;
        let testbed = &temporary.start_with(options).await?;
        context.note(&format!("writing {times} times what the drives hold"));

        let (scope, capacity_bytes) =
            (ObjectScope::new(testbed, Packing::default()), testbed.free_bytes().await?);
        let each = size.saturating_add(KEY_SIZE) as u64;
        let keys = (capacity_bytes as f64 * FILL) as u64 / each;
        let each = each + if streams > 0 { size as u64 } else { 0 };
        let count = capacity_bytes.saturating_mul(times.into()).div_ceil(each);

        let idle =
            Puts::new(IDLE_KEYS, KEY_SIZE, 0..IDLE_KEYS)?.fill(testbed, (&scope, IDLE)).await?;

        let runtime = scope.runtime().await?;
        let retained = retain(&runtime, streams, (capacity_bytes as f64 * RETAINED) as u64).await?;
        let (puts, mut samples) = (Puts::beside(retained, keys, size, 0..count)?, Vec::new());
        let before = ClusterCounters::take(testbed).await?;
        let (summary, busy) = tokio::select! {
            written = puts.write(testbed, (&scope, BUSY), load, Ending::Closed) => written?,
            Err(error) = watch(testbed, &puts, count, &mut samples) => return Err(error),
        };
        let interval =
            Interval::between(load, summary, &before, &ClusterCounters::take(testbed).await?);

        for (map, contents) in [(IDLE, idle), (BUSY, busy)] {
            let found = MapContents::of(&runtime.open_existing(&scope.name(map)).await?).await?;
            contents.confirm(&found, "the writer and a new view")?;
        }

        let mut report = BenchReport::new("churn", testbed, interval, Some(size), streams.into());
        let (payload_bytes, cost) = (report.summary.ops * each, report.cost.as_ref());
        let amplification = |bytes: u64| ratio(bytes as f64, payload_bytes as f64 * copies as f64);
        let by_all = cost.and_then(|cost| amplification(cost.drive_bytes));
        let by_compaction = cost.and_then(|cost| amplification(cost.compaction_bytes));
        let was_full = samples.iter().any(|sample| sample.full);
        let least_free = samples.iter().map(|sample| sample.free_bytes).min();
        let [node, sequencer, host, layout]: [fn(&ChurnSample) -> u64; 4] = [
            |it| it.node_rss_bytes,
            |it| it.sequencer_rss_bytes,
            |it| it.host_rss_bytes,
            |it| it.layout_bytes,
        ];
        let rates = [0, 1, 2, 3].map(|quarter| rate(&samples, quarter));
        let rate_kept = rates[3].zip(rates[1]).and_then(|(last, second)| ratio(last, second));
        report.add_fields(json!({
            "capacity_bytes": capacity_bytes,
            "keys": keys,
            "payload_bytes": payload_bytes,
            "write_amplification": by_all,
            "compaction_amplification": by_compaction,
            "was_full": was_full,
            "least_free_bytes": least_free,
            "node_rss_growth": growth(&samples, node),
            "sequencer_rss_growth": growth(&samples, sequencer),
            "host_rss_growth": growth(&samples, host),
            "layout_growth": growth(&samples, layout),
            "quarter_ops_per_s": rates,
            "rate_kept": rate_kept,
            "stretches": samples,
        }));

        report.add_throughput("writes", Some(format!("over {}", counted(keys, "key"))));
        let (rates, kept) =
            (rates.map(|it| it.map_or("unknown".into(), rounded)), factor(rate_kept));
        report.add_line(
            "by quarter",
            format!("{} a second; last over second {kept}", rates.join(", ")),
        );
        let [written, capacity, least] =
            [payload_bytes, capacity_bytes, least_free.unwrap_or(0)].map(ByteSize);
        let room = if was_full { "FULL at times".into() } else { format!("{least} always free") };
        report.add_line("written", format!("{written} to a log of {capacity}, {room}"));
        let [all, moved] = [by_all, by_compaction].map(factor);
        report.add_line(
            "drive writes",
            format!("{all} per payload byte and copy, {moved} by compaction"),
        );
        for (label, bytes) in
            [("node memory", node), ("sequencer", sequencer), ("host memory", host)]
        {
            let mebibytes = Vec::from_iter(samples.iter().map(|it| (bytes(it) >> 20).to_string()));
            let growth = factor(growth(&samples, bytes));
            report.add_line(label, format!("{} MiB; growth {growth}", mebibytes.join(" ")));
        }
        let largest = ByteSize(samples.iter().map(layout).max().unwrap_or(0));
        let layout_growth = factor(growth(&samples, layout));
        report.add_line("layout", format!("{largest} at most; growth {layout_growth}"));
        report.add_line(
            "verified",
            "new views of the busy map and the idle one, against the writers'",
        );
        Ok(report)
    }
}

/// Makes `count` streams, which together keep `bytes`.
async fn retain(runtime: &Runtime, count: u16, bytes: u64) -> Result<Vec<StreamId>> {
    let (streams, ids) = (Streams::new(runtime), new_streams(count.into()));
    for id in &ids {
        _ = streams.retain(*id, Retention::FOREVER.with_size(bytes.div_ceil(count.into()))).await?;
    }
    Ok(ids)
}

/// Looks at the drives and at memory during `count` writes, until that fails.
async fn watch(
    testbed: &Testbed,
    puts: &Puts,
    count: u64,
    samples: &mut Vec<ChurnSample>,
) -> Result<Infallible> {
    let (start, client) = (Instant::now(), testbed.endpoint.client().await?);
    loop {
        let layout = testbed.layout().await?;
        let (units, space) = (testbed.units(&layout).await, client.space().await?);
        let writes = puts.reached();
        let seen = ChurnSample {
            number: (writes.min(count - 1) * SAMPLES as u64 / count) as usize,
            writes,
            at_s: start.elapsed().as_secs_f64(),
            node_rss_bytes: largest_server_bytes(testbed, ServerRole::Node)?,
            sequencer_rss_bytes: largest_server_bytes(testbed, ServerRole::Sequencer)?,
            layout_bytes: json!(*layout).to_string().len() as u64,
            host_rss_bytes: own_resident_bytes()?,
            free_bytes: units.values().map(|unit| unit.free_bytes).min().unwrap_or(0),
            full: space.fullness >= Fullness::Full || units.values().any(|unit| unit.full),
        };
        match samples.last_mut().filter(|last| last.number == seen.number) {
            Some(last) => last.worsen(seen),
            None => samples.push(seen),
        }
        sleep(LOOK_EVERY).await;
    }
}

/// The writes a second in a quarter of the writing, from 0.
fn rate(samples: &[ChurnSample], quarter: usize) -> Option<f64> {
    let before = |quarter| samples.iter().rfind(|it| it.number * 4 / SAMPLES < quarter);
    let (first, last) = (before(quarter).or(samples.first())?, before(quarter + 1)?);
    ratio((last.writes - first.writes) as f64, last.at_s - first.at_s)
}

/// The peak in the last quarter of the writing, over that in the second.
///
/// The first quarter is left out, since the map and its history are still growing then.
fn growth(samples: &[ChurnSample], bytes: impl Fn(&ChurnSample) -> u64) -> Option<f64> {
    let peak =
        |quarter| samples.iter().filter(|it| it.number * 4 / SAMPLES == quarter).map(&bytes).max();
    ratio(peak(3)? as f64, peak(1)? as f64)
}
