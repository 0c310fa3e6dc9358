//! A node's memory, and the time that a cluster takes to serve after `kill -9`, for an amount of
//! stored data.

use std::time::Instant;

use bytesize::{ByteSize, GIB};
use milonga_local::ServerRole;
use serde_json::json;

use super::appender::{CheckedAppender, WhenSpent};
use super::entries::{EntrySpec, room_for};
use crate::arithmetic::millis;
use crate::command::{BenchContext, LoadFlags, StandaloneWorkload, TemporaryFlags};
use crate::meter::largest_server_bytes;
use crate::report::Interval;
use crate::report::text::milliseconds;
use crate::{BenchReport, Result, parse};

/// The most of the free space that the data may take.
const ROOM: f64 = 0.85;
/// One restart takes milliseconds, and so varies a lot.
const RESTARTS: usize = 5;
/// Appended before each kill, so that each restart has an open segment to recover.
const FRESH_BYTES: u64 = 4 << 20;
/// Entries that are read back from all over the log, which makes the nodes load their indexes.
const SAMPLE: usize = 4000;

#[derive(clap::Args)]
pub(crate) struct RestartWorkload {
    /// How much to store [default: 1GiB, divided by the scale]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    data: Option<u64>,
    #[command(flatten)]
    entries: EntrySpec,
}

/// The report's summary is of storing the data.
impl StandaloneWorkload for RestartWorkload {
    async fn run(&self, context: &BenchContext, temporary: &TemporaryFlags) -> Result<BenchReport> {
        let entries = self.entries;
        entries.validate()?;
        let load = LoadFlags::default().resolve(1, entries.in_flight())?;
        let data = self.data.unwrap_or((GIB as f64 / temporary.platform.open()?.scale()) as u64);
        let mut testbed = temporary.start(context, room_for(data)).await?;
        context.note("storing, then killing and restarting every server");
        let appender = CheckedAppender::new(&testbed, entries, WhenSpent::Stop).await?;
        let count = entries.holding(data, testbed.free_bytes().await?, ROOM)?;
        let summary = appender.store(&testbed, &load, count).await?;
        let loaded = ByteSize(largest_server_bytes(&testbed, ServerRole::Node)?);

        // From the death of every server until a new client has appended, and has read the oldest
        // entry and the newest.
        let mut times = Vec::new();
        for _ in 0..RESTARTS {
            appender.store(&testbed, &load, entries.fitting(FRESH_BYTES)).await?;
            let cluster = testbed.own()?;
            cluster.kill_all();
            let killed = Instant::now();
            cluster.start_all().await?;
            let client = cluster.client().await?;
            client.append("restarted").await?;
            appender.check_sample(&client, 2).await?;
            times.push(killed.elapsed());
        }
        let verified = appender.check_sample(&appender.client, SAMPLE).await?;
        let restarted = ByteSize(largest_server_bytes(&testbed, ServerRole::Node)?);

        let each = Vec::from_iter(times.iter().copied().map(millis));
        times.sort();
        let (median, stored) =
            (millis(times[RESTARTS / 2]), ByteSize((count * entries.size) as u64));
        let (interval, streams) = (Interval::new(load, summary), appender.streams.len());
        let mut report =
            BenchReport::new("restart", &testbed, interval, Some(entries.size), streams);
        report.add_fields(json!({
            "data_bytes": stored.0,
            "node_rss_loaded_bytes": loaded.0,
            "node_rss_restarted_bytes": restarted.0,
            "serve_ms": median,
            "serve_ms_each": each,
            "verified": verified,
        }));
        report.add_throughput("appends", Some(format!("storing {stored}")));
        report.add_line("node memory", format!("{loaded} once stored, {restarted} once restarted"));
        let each = Vec::from_iter(each.into_iter().map(milliseconds)).join(", ");
        report.add_line("serving after", format!("{}, the median of {each}", milliseconds(median)));
        report.add_read_back(verified as u64);
        Ok(report)
    }
}
