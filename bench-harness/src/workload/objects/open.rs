//! The time that a new process takes to open a large map, as its writer left it.
//!
//! No checkpoint is asked for. The map has those that its writer made by itself.

use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::json;

use super::flags::{LOADING_IN_FLIGHT, ValueFlags, room_for};
use super::items::{FixedKey, KEY_SIZE, MapContents, Table, check_length};
use super::puts::{Ending, Puts, UNWRITTEN};
use super::scope::{ObjectScope, Packing};
use crate::arithmetic::millis;
use crate::command::{BenchContext, LoadFlags, StandaloneWorkload, TemporaryFlags};
use crate::load::on_own_thread;
use crate::report::Interval;
use crate::report::text::milliseconds;
use crate::words::counted;
use crate::{BenchReport, Result, Summary};

#[derive(clap::Args)]
pub(crate) struct OpenWorkload {
    /// Keys in the map, of 16 bytes each
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    keys: u64,
    #[command(flatten)]
    values: ValueFlags,
    /// How many times each key is written to make a long history
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(2..))]
    history: u32,
}

/// The report's summary is of writing the maps.
impl StandaloneWorkload for OpenWorkload {
    async fn run(&self, context: &BenchContext, temporary: &TemporaryFlags) -> Result<BenchReport> {
        let Self { keys, values: ValueFlags { size }, history } = *self;
        let (load, long) =
            (LoadFlags::default().resolve(1, LOADING_IN_FLIGHT)?, u64::from(history));
        // There are two maps.
        let data = keys.saturating_mul(size.saturating_add(KEY_SIZE) as u64).saturating_mul(2);
        let testbed = &temporary.start(context, room_for(data)).await?;
        context.note(&format!("writing each key {} times, and opening", long + 2));

        let scope = ObjectScope::new(testbed, Packing::default());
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
            let (written, contents) = puts.write(testbed, (&scope, map), load, writer).await?;
            summary.extend(&written.unless_any_failed(UNWRITTEN)?);
            let (took, found) = on_own_thread("opener", open(scope.clone(), map, keys))?.await?;
            contents.confirm(&found, "the writer and a new view")?;
            openings.push(TimedOpen { history: passes.end, writer, open_ms: millis(took) });
        }

        let mut report =
            BenchReport::new("open", testbed, Interval::new(load, summary), Some(size), 0);
        report.add_fields(json!({ "keys": keys, "openings": openings }));
        report.add_throughput("writes", Some(format!("over {}", counted(keys, "key"))));
        for TimedOpen { history, writer, open_ms } in openings {
            let end = if writer == Ending::Closed { "closed" } else { "was dropped" };
            let (took, writes) = (milliseconds(open_ms), counted(history, "write"));
            report.add_line(
                "opened in",
                format!("{took}, after {writes} a key and a writer that {end}"),
            );
        }
        report.add_line("verified", "each new view, against the writer's");
        Ok(report)
    }
}

/// One opening of the map.
#[derive(Debug, Serialize)]
struct TimedOpen {
    /// How many times each key had been written.
    history: u64,
    /// How the last writer had ended.
    writer: Ending,
    /// From before the connection to the cluster until a key had been read.
    open_ms: f64,
}

async fn open(scope: ObjectScope, map: usize, keys: u64) -> Result<(Duration, MapContents)> {
    let start = Instant::now();
    let runtime = scope.runtime().await?;
    let map: Table = runtime.open_existing(&scope.name(map)).await?;
    map.get(&FixedKey::numbered(0)).await?;
    let opened = (start.elapsed(), MapContents::of(&map).await?);
    check_length(&map, keys).await?;
    // A claim to a checkpoint that was left unfinished would hold back the next writer's.
    runtime.close().await;
    Ok(opened)
}
