//! Overwriting a map that fills a quarter of the drives, many times over, beside an idle object.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::time::sleep;

use super::items::{Contents, KEY_SIZE};
use super::puts::{Ending, FILLING, Puts, require_all};
use super::tenancy::{Packing, Tenancy};
use crate::load::Interval;
use crate::meter::{Reading, largest_node_bytes, own_resident_bytes};
use crate::report::ratio;
use crate::{Load, Report, Result, Testbed};

const IDLE: usize = 0;
const BUSY: usize = 1;
const IDLE_KEYS: u64 = 100;
/// The share of the drives that the busy map's keys and values fill.
const FILL: f64 = 0.25;
/// The equal parts of the writing that the report tells apart.
const STRETCHES: usize = 20;
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How the map is written.
    pub load: Load,
    /// Bytes in a value.
    pub size: usize,
    /// The keys and values that are written, in multiples of the drives' capacity.
    pub times: u32,
}

/// What it found. Writes that a full drive refused are among the report's errors.
#[derive(Debug, Serialize)]
pub struct Details {
    /// The room that the empty log had.
    pub capacity_bytes: u64,
    /// Keys in the map.
    pub keys: u64,
    /// The keys and values that were acknowledged.
    pub payload_bytes: u64,
    /// Bytes written to the drives for each of those and each copy, with checkpoints and compaction.
    pub write_amplification: Option<f64>,
    /// The part of that which compaction wrote.
    pub compaction_amplification: Option<f64>,
    /// Whether a unit was ever seen to have only its reserve left.
    pub was_full: bool,
    /// The least room that a unit was seen to have.
    pub least_free_bytes: Option<u64>,
    /// The nodes' peak memory in the last quarter of the writing, over that in the second.
    pub node_rss_growth: Option<f64>,
    /// The same for the process that hosts the map.
    pub host_rss_growth: Option<f64>,
    /// The course of the run. A stretch that passed between two looks is left out.
    pub stretches: Vec<Stretch>,
}

/// The worst that was seen during a twentieth of the writing.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Stretch {
    /// Which it is, from 0.
    pub number: usize,
    /// When it was last looked at.
    pub at_s: f64,
    /// The memory of the largest node.
    pub node_rss_bytes: u64,
    /// The memory of the process that hosts the map.
    pub host_rss_bytes: u64,
    /// The room on the fullest unit.
    pub free_bytes: u64,
    /// Whether a unit had only its reserve left.
    pub full: bool,
}

impl Stretch {
    fn worsen(&mut self, later: Self) {
        *self = Self {
            node_rss_bytes: self.node_rss_bytes.max(later.node_rss_bytes),
            host_rss_bytes: self.host_rss_bytes.max(later.host_rss_bytes),
            free_bytes: self.free_bytes.min(later.free_bytes),
            full: self.full || later.full,
            ..later
        };
    }
}

/// Runs the plan, and then checks both objects from a new runtime.
pub async fn run(testbed: &mut Testbed, plan: &Plan) -> Result<Report<Details>> {
    let copies = testbed.own()?.options().shape.copies;
    let (testbed, Plan { load, size, times }) = (&*testbed, *plan);
    let (tenancy, capacity_bytes) =
        (Tenancy::new(testbed, Packing::default()), testbed.free_bytes().await?);
    let each = size.saturating_add(KEY_SIZE) as u64;
    let keys = (capacity_bytes as f64 * FILL) as u64 / each;
    let count = capacity_bytes.saturating_mul(times.into()).div_ceil(each);

    let puts = Puts::new(IDLE_KEYS, KEY_SIZE, 0..IDLE_KEYS)?;
    let (filled, idle) = puts.write(testbed, (&tenancy, IDLE), &FILLING, Ending::Closed).await?;
    require_all(&filled)?;

    let (puts, mut stretches) = (Puts::new(keys, size, 0..count)?, Vec::new());
    let stretch = || (puts.reached().min(count - 1) * STRETCHES as u64 / count) as usize;
    let before = Reading::take(testbed).await?;
    let (summary, busy) = tokio::select! {
        written = puts.write(testbed, (&tenancy, BUSY), &load, Ending::Closed) => written?,
        Err(error) = watch(testbed, stretch, &mut stretches) => return Err(error),
    };
    let cost = Reading::take(testbed).await?.since(&before, summary.ops);

    let runtime = tenancy.runtime().await?;
    for (map, contents) in [(IDLE, idle), (BUSY, busy)] {
        let found = Contents::of(&runtime.open_existing(&tenancy.name(map)).await?).await?;
        contents.confirm(&found, "the writer and a new view")?;
    }

    let payload_bytes = summary.ops * each;
    let amplification = |bytes: u64| ratio(bytes as f64, payload_bytes as f64 * copies as f64);
    let details = Details {
        capacity_bytes,
        keys,
        payload_bytes,
        write_amplification: amplification(cost.drive_bytes),
        compaction_amplification: amplification(cost.compaction_bytes),
        was_full: stretches.iter().any(|stretch| stretch.full),
        least_free_bytes: stretches.iter().map(|stretch| stretch.free_bytes).min(),
        node_rss_growth: growth(&stretches, |stretch| stretch.node_rss_bytes),
        host_rss_growth: growth(&stretches, |stretch| stretch.host_rss_bytes),
        stretches,
    };
    let interval = Interval { summary, cost, warmup: Duration::ZERO };
    Ok(interval.report("churn", details, testbed.setup(&load, Some(size), 0)))
}

/// Looks at the drives and at memory, until that fails.
async fn watch(
    testbed: &Testbed,
    stretch: impl Fn() -> usize,
    stretches: &mut Vec<Stretch>,
) -> Result<Infallible> {
    let (start, layout) = (Instant::now(), testbed.layout().await?);
    loop {
        let units = testbed.units(&layout).await;
        let seen = Stretch {
            number: stretch(),
            at_s: start.elapsed().as_secs_f64(),
            node_rss_bytes: largest_node_bytes(testbed)?,
            host_rss_bytes: own_resident_bytes()?,
            free_bytes: units.values().map(|unit| unit.free_bytes).min().unwrap_or(0),
            full: units.values().any(|unit| unit.full),
        };
        match stretches.last_mut().filter(|last| last.number == seen.number) {
            Some(last) => last.worsen(seen),
            None => stretches.push(seen),
        }
        sleep(LOOK_EVERY).await;
    }
}

/// The first quarter is left out, since the map and its history are still growing then.
fn growth(stretches: &[Stretch], bytes: impl Fn(&Stretch) -> u64) -> Option<f64> {
    let peak = |quarter| {
        stretches.iter().filter(|it| it.number * 4 / STRETCHES == quarter).map(&bytes).max()
    };
    ratio(peak(3)? as f64, peak(1)? as f64)
}
