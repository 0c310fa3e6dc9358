//! The time that a new process takes to open a large map, as its writer left it.
//!
//! No checkpoint is asked for. The map has those that its writer made by itself.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::items::{Contents, Key, Table};
pub use super::puts::Ending;
use super::puts::{Puts, require_all};
use super::tenancy::{Packing, Tenancy};
use crate::load::apart;
use crate::report::millis;
use crate::{Error, Load, Report, Result, Summary, Testbed};

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How the map is written.
    pub load: Load,
    /// Keys in the map.
    pub keys: u64,
    /// Bytes in a value.
    pub size: usize,
    /// How many times each key has been written when the history is long. At least 2.
    pub history: u32,
}

/// What it found. The report's summary is of writing the maps.
#[derive(Debug, Serialize)]
pub struct Details {
    /// Keys in the map.
    pub keys: u64,
    /// Each opening. Its view was compared with the writer's.
    pub openings: Vec<Opening>,
}

/// One opening of the map.
#[derive(Debug, Serialize)]
pub struct Opening {
    /// How many times each key had been written.
    pub history: u64,
    /// How the last writer had ended.
    pub writer: Ending,
    /// From before the connection to the cluster until a key had been read.
    pub open_ms: f64,
}

/// Runs the plan.
pub async fn run(testbed: &mut Testbed, plan: &Plan) -> Result<Report<Details>> {
    testbed.own()?;
    let Plan { load, keys, size, history } = *plan;
    let (tenancy, long) = (Tenancy::new(testbed, Packing::default()), u64::from(history));
    // One more pass over the long map costs far less than a second long map.
    let stages = [
        (0, 0..1, Ending::Closed),
        (1, 0..1, Ending::Dropped),
        (1, 1..long, Ending::Dropped),
        (1, long..long + 1, Ending::Closed),
    ];
    let (mut summary, mut openings) = (Summary::default(), Vec::new());
    for (map, passes, writer) in stages {
        let numbers = passes.start.saturating_mul(keys)..passes.end.saturating_mul(keys);
        let puts = Puts::new(keys, size, numbers)?;
        let (written, contents) = puts.write(testbed, (&tenancy, map), &load, writer).await?;
        require_all(&written)?;
        summary.extend(&written);
        let (took, found) = apart("opener", open(tenancy.clone(), map, keys))?.await?;
        contents.confirm(&found, "the writer and a new view")?;
        openings.push(Opening { history: passes.end, writer, open_ms: millis(took) });
    }
    let setup = testbed.setup(&load, Some(size), 0);
    Ok(Report { workload: "open", summary, details: Details { keys, openings }, cost: None, setup })
}

async fn open(tenancy: Tenancy, map: usize, keys: u64) -> Result<(Duration, Contents)> {
    let start = Instant::now();
    let runtime = tenancy.runtime().await?;
    let map: Table = runtime.open_existing(&tenancy.name(map)).await?;
    map.get(&Key::numbered(0)).await?;
    let opened = (start.elapsed(), Contents::of(&map).await?);
    let found = map.len().await?;
    if found as u64 != keys {
        return Err(Error::Violation(format!("a map has {found} of its {keys} keys")));
    }
    // A claim to a checkpoint that was left unfinished would hold back the next writer's.
    runtime.close().await;
    Ok(opened)
}
