//! Reads, uniformly at random, of a working set that is stored first.

use std::future::Pending;
use std::sync::Arc;

use milonga_client::{Client, Offset, Slot};
use serde::Serialize;

use super::Entries;
use super::appender::{Appender, WhenSpent, wrong_entry};
use crate::load::{Generator, Lane, Operation, Outcome};
use crate::{Load, Report, Result, Testbed, Timing};

/// The most of the free space that the working set may take.
const ROOM: f64 = 0.8;
/// Bytes of appends that are in flight while it is stored, whatever the load of reads will be.
const STORING_BYTES: u64 = 2 << 20;

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How hard.
    pub load: Load,
    /// How long.
    pub timing: Timing,
    /// Of what.
    pub entries: Entries,
    /// Bytes in the working set.
    pub data: u64,
}

/// What it found.
#[derive(Debug, Serialize)]
pub struct Details {
    /// The bytes that were read each second.
    pub payload_bytes_per_s: f64,
    /// Entries in the working set.
    pub entries: usize,
}

struct Reads {
    appender: Arc<Appender>,
    landed: Vec<(Offset, u64)>,
}

impl Operation for Reads {
    async fn perform(&self, client: &Client) -> Result<Outcome> {
        let (offset, number) = self.landed[fastrand::usize(..self.landed.len())];
        match client.read(offset).await {
            Ok(Slot::Data(payload))
                if self.appender.payloads.matches_at_a_glance(number, &payload) =>
            {
                Ok(Outcome::Acknowledged)
            }
            Ok(other) => Err(wrong_entry(offset, &other)),
            Err(error) => Ok(Outcome::Failed(error.to_string())),
        }
    }
}

/// Runs the plan.
pub async fn run(testbed: &Testbed, plan: &Plan) -> Result<Report<Details>> {
    let appender = Appender::new(testbed, plan.entries, WhenSpent::Stop).await?;
    let entries = plan.entries.holding(plan.data, testbed.free_bytes().await?, ROOM)?;
    let measured = async {
        let in_flight = plan.entries.fitting(STORING_BYTES).max(4);
        let storing = Load { clients: 1, in_flight, rate: None, generator_threads: 1 };
        appender.store(testbed, &storing, entries).await?;

        let landed = appender.journal().landed().collect();
        let reads = Arc::new(Reads { appender: appender.clone(), landed });
        let drive = |lane: Lane| lane.repeat(testbed.endpoint.clone(), reads.clone());
        let generator = Generator::connect(&plan.load, &testbed.stop, drive).await?;
        testbed.measure(generator, &plan.timing, None::<Pending<()>>).await
    };
    let interval = appender.leave(measured.await).await?;

    let size = plan.entries.size;
    Ok(Report {
        workload: "read",
        setup: testbed.setup(&plan.load, Some(size), appender.streams.len(), interval.warmup),
        details: Details { payload_bytes_per_s: interval.summary.ops_per_s * size as f64, entries },
        summary: interval.summary,
        cost: Some(interval.cost),
    })
}
