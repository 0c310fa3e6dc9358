//! Reads, uniformly at random, of a working set that is stored first.

use std::sync::Arc;

use milonga_client::{Client, Offset, Slot};
use serde::{Deserialize, Serialize};

use super::Entries;
use super::appender::{Appender, WhenSpent, wrong_entry};
use super::payload::Payloads;
use crate::crew::{Job, Post};
use crate::load::{Lane, Operation, Outcome};
use crate::{Load, Report, Result, Rig, Timing};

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

/// One generator's reads.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reads {
    size: usize,
    seed: u64,
    /// Each entry's offset, and the number of its payload.
    landed: Vec<(Offset, u64)>,
}

impl Job for Reads {
    const NAME: &str = "read";
    type Evidence = ();

    async fn work(self, post: &mut Post) -> Result<()> {
        let (payloads, endpoint) = (Payloads::seeded(self.size, self.seed), post.endpoint.clone());
        let set = Arc::new(WorkingSet { payloads, landed: self.landed });
        post.serve(|lane: Lane| lane.repeat(endpoint.clone(), set.clone())).await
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

/// Runs the plan.
pub async fn run(rig: &Rig, plan: &Plan) -> Result<Report<Details>> {
    let (testbed, size) = (&rig.testbed, plan.entries.size);
    let appender = Appender::new(testbed, plan.entries, WhenSpent::Stop).await?;
    let entries = plan.entries.holding(plan.data, testbed.free_bytes().await?, ROOM)?;
    let measured = async {
        let in_flight = plan.entries.fitting(STORING_BYTES).max(4);
        appender.store(testbed, &Load::closed(1, in_flight), entries).await?;
        let landed = appender.journal().landed().collect();
        let reads = Reads { size, seed: appender.payloads.seed(), landed };
        rig.measure(&plan.load, &plan.timing, &reads).await
    };
    let interval = appender.leave(measured.await).await?.interval;

    let payload_bytes_per_s = interval.summary.ops_per_s * size as f64;
    let setup = testbed.setup(&plan.load, Some(size), appender.streams.len());
    Ok(interval.report("read", Details { payload_bytes_per_s, entries }, setup))
}
