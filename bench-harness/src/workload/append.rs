//! Appends in steady state: the oldest entries are trimmed as new ones land.

use bytesize::GIB;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::Entries;
use super::appender::{Appender, POLL, WhenSpent};
use crate::crew::{Job, Post};
use crate::load::Lane;
use crate::report::ratio;
use crate::{Error, Load, Report, Result, Rig, Timing};

/// The most that is kept. With a quarter of the free space as the other bound, and appends that
/// wait when twice this is untrimmed, the drives never fill.
const MAX_LIVE_BYTES: u64 = GIB;
/// Trims in the time that it takes to replace all that is kept.
const TRIMS_PER_PASS: usize = 8;
/// Entries that are read back.
const SAMPLE: usize = 1000;

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How hard.
    pub load: Load,
    /// How long.
    pub timing: Timing,
    /// Of what.
    pub entries: Entries,
    /// Whether the warm-up goes on until the drives are reusing blocks. A block of a preallocated
    /// file costs more the first time that it is written.
    pub steady: bool,
}

/// What it found.
#[derive(Debug, Serialize)]
pub struct Details {
    /// The bytes that were acknowledged each second.
    pub payload_bytes_per_s: f64,
    /// The copies of each.
    pub copies: usize,
    /// Bytes written to the drives for each payload byte and copy, by the units' count. On a
    /// shared cluster it includes what others wrote.
    ///
    /// The appends in flight when the warm-up ends are partly written already, so this is low by
    /// at most their share of `ops`.
    pub write_amplification: Option<f64>,
    /// The same by the kernel's count, for a temporary cluster.
    pub kernel_write_amplification: Option<f64>,
    /// The payload that was kept untrimmed.
    pub live_bytes: u64,
    /// Entries that were read back, and found to be what was appended.
    pub verified: usize,
}

/// One generator's appends.
#[derive(Serialize, Deserialize)]
pub(crate) struct Appends {
    entries: Entries,
    /// Whether it must leave the entries of others alone.
    shared: bool,
    /// Entries that it keeps untrimmed.
    window: usize,
    steady: bool,
    /// The most of those that it reads back.
    sample: usize,
}

impl Job for Appends {
    const NAME: &str = "append";
    /// How many it read back.
    type Evidence = usize;

    async fn work(self, post: &mut Post) -> Result<usize> {
        let Self { entries, shared, window, steady, sample } = self;
        let endpoint = post.endpoint.clone();
        let appender = Appender::on(&endpoint, shared, entries, WhenSpent::Wait).await?;
        appender.allow(2 * window);
        let measured = async {
            let drive = |lane: Lane| lane.repeat(endpoint.clone(), appender.clone());
            let warmed = appender.reach(if steady { 2 * window } else { 0 });
            tokio::select! {
                served = post.serve_once_warm(drive, warmed) => served?,
                Err(error) = keep_trimmed(&appender, window) => return Err(error),
            }
            appender.check_sample(&appender.client, sample).await
        };
        appender.leave(measured.await).await
    }
}

/// Runs the plan.
pub async fn run(rig: &Rig, plan: &Plan) -> Result<Report<Details>> {
    let (Plan { load, timing, entries, steady }, testbed) = (*plan, &rig.testbed);
    entries.validate()?;
    let (copies, generators) = (testbed.layout().await?.copies, rig.seats(&load).len());
    let window = entries.fitting(MAX_LIVE_BYTES.min(testbed.free_bytes().await? / 4)) / generators;
    if window == 0 {
        let why = "the drives have too little room for entries of this size; use larger ones";
        return Err(Error::Settings(why.into()));
    }
    let shared = testbed.is_shared() || generators > 1;
    let entries =
        Entries { streams: entries.streams.div_ceil(generators).max(shared.into()), ..entries };
    let job = Appends { entries, shared, window, steady, sample: SAMPLE.div_ceil(generators) };
    let measured = rig.measure(&load, &timing, &job).await?;
    let (interval, verified) = (measured.interval, measured.evidence.iter().sum());

    let size = plan.entries.size;
    let stored = interval.summary.ops as f64 * (size * copies) as f64;
    let amplification = |written: u64| ratio(written as f64, stored);
    let details = Details {
        payload_bytes_per_s: interval.summary.ops_per_s * size as f64,
        copies,
        write_amplification: amplification(interval.cost.drive_bytes),
        kernel_write_amplification: interval.cost.kernel_drive_bytes.and_then(amplification),
        live_bytes: (window * generators * size) as u64,
        verified,
    };
    let setup = testbed.setup(&load, Some(size), entries.streams * generators);
    Ok(interval.report("append", details, setup))
}

/// Trims all but the last `window` entries, until it fails.
async fn keep_trimmed(appender: &Appender, window: usize) -> Result<std::convert::Infallible> {
    loop {
        let forgotten = appender.journal().forget(window, window.div_ceil(TRIMS_PER_PASS));
        match forgotten {
            Some((count, below)) => {
                appender.trim(below).await?;
                appender.allow(count);
            }
            None => sleep(POLL).await,
        }
    }
}
