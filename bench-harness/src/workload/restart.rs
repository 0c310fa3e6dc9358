//! A node's memory, and the time that a cluster takes to serve after `kill -9`, for an amount of
//! stored data.

use std::time::Instant;

use serde::Serialize;

use super::Entries;
use super::appender::{Appender, WhenSpent};
use crate::meter::largest_node_bytes;
use crate::report::millis;
use crate::{Load, Report, Result, Testbed};

/// The most of the free space that the data may take.
const ROOM: f64 = 0.85;
/// One restart takes milliseconds, and so varies a lot.
const RESTARTS: usize = 5;
/// Appended before each kill, so that each restart has an open segment to recover.
const FRESH_BYTES: u64 = 4 << 20;
/// Entries that are read back from all over the log, which makes the nodes load their indexes.
const SAMPLE: usize = 4000;

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How the data is stored.
    pub load: Load,
    /// Of what.
    pub entries: Entries,
    /// Bytes to store.
    pub data: u64,
}

/// What it found. The report's summary is of storing the data.
#[derive(Debug, Serialize)]
pub struct Details {
    /// The payload that was stored.
    pub data_bytes: u64,
    /// The memory of the largest node once it was stored.
    pub node_rss_loaded_bytes: u64,
    /// The same after the restarts, and reads from all over the log.
    pub node_rss_restarted_bytes: u64,
    /// The median of `serve_ms_each`.
    pub serve_ms: f64,
    /// From the death of every server until a new client had appended, and had read the oldest
    /// entry and the newest.
    pub serve_ms_each: Vec<f64>,
    /// Entries that were read back after the last restart, and found to be what was appended.
    pub verified: usize,
}

/// Runs the plan.
pub async fn run(testbed: &mut Testbed, plan: &Plan) -> Result<Report<Details>> {
    testbed.own()?;
    let appender = Appender::new(testbed, plan.entries, WhenSpent::Stop).await?;
    let count = plan.entries.holding(plan.data, testbed.free_bytes().await?, ROOM)?;
    let summary = appender.store(testbed, &plan.load, count).await?;
    let node_rss_loaded_bytes = largest_node_bytes(testbed)?;

    let mut times = Vec::new();
    for _ in 0..RESTARTS {
        appender.store(testbed, &plan.load, plan.entries.fitting(FRESH_BYTES)).await?;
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

    let serve_ms_each = times.iter().copied().map(millis).collect();
    times.sort();
    let details = Details {
        data_bytes: (count * plan.entries.size) as u64,
        node_rss_loaded_bytes,
        node_rss_restarted_bytes: largest_node_bytes(testbed)?,
        serve_ms: millis(times[RESTARTS / 2]),
        serve_ms_each,
        verified,
    };
    let size = Some(plan.entries.size);
    let setup = testbed.setup(&plan.load, size, appender.streams.len());
    Ok(Report { workload: "restart", summary, details, cost: None, setup })
}
