//! Appends in steady state: the oldest entries are trimmed as new ones land.

use bytesize::GIB;
use serde::Serialize;
use tokio::time::sleep;

use super::Entries;
use super::appender::{Appender, POLL, WhenSpent};
use crate::report::ratio;
use crate::{Error, Load, Report, Result, Testbed, Timing};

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

/// Runs the plan.
pub async fn run(testbed: &Testbed, plan: &Plan) -> Result<Report<Details>> {
    let appender = Appender::new(testbed, plan.entries, WhenSpent::Wait).await?;
    let copies = testbed.layout().await?.copies;
    let window = plan.entries.fitting(MAX_LIVE_BYTES.min(testbed.free_bytes().await? / 4));
    if window == 0 {
        let why = "the drives have too little room for entries of this size; use larger ones";
        return Err(Error::Settings(why.into()));
    }
    appender.allow(2 * window);

    let measured = async {
        let generator = appender.connect(testbed, &plan.load).await?;
        let warmed = plan.steady.then(|| appender.reach(2 * window));
        let interval = tokio::select! {
            interval = testbed.measure(generator, &plan.timing, warmed) => interval?,
            Err(error) = keep_trimmed(&appender, window) => return Err(error),
        };
        Ok((interval, appender.check_sample(&appender.client, SAMPLE).await?))
    };
    let (interval, verified) = appender.leave(measured.await).await?;

    let size = plan.entries.size;
    let stored = interval.summary.ops as f64 * (size * copies) as f64;
    let amplification = |written: u64| ratio(written as f64, stored);
    let details = Details {
        payload_bytes_per_s: interval.summary.ops_per_s * size as f64,
        copies,
        write_amplification: amplification(interval.cost.drive_bytes),
        kernel_write_amplification: interval.cost.kernel_drive_bytes.and_then(amplification),
        live_bytes: (window * size) as u64,
        verified,
    };
    Ok(Report {
        workload: "append",
        setup: testbed.setup(&plan.load, Some(size), appender.streams.len(), interval.warmup),
        summary: interval.summary,
        details,
        cost: Some(interval.cost),
    })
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
