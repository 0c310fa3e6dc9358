//! The time from letting go of data until the log has its space back.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::Bytes;
use bytesize::ByteSize;
use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_objects::{Envelope, Queue};
use milonga_protocol::wire::SpaceOp;
use milonga_runtime::Runtime;
use serde::Serialize;
use serde_json::json;
use tokio::time::sleep;

use super::flags::{IN_FLIGHT, room_for};
use super::items::{self, FixedKey, Table, check_length};
use super::puts::{Ending, Puts, UNWRITTEN};
use super::scope::{ObjectScope, Packing};
use crate::arithmetic::millis;
use crate::command::{BenchContext, LoadFlags, StandaloneWorkload, TemporaryFlags};
use crate::report::Interval;
use crate::report::text::milliseconds;
use crate::{BenchReport, Load, Result, Summary, Testbed, parse};

const VALUE: usize = 16 << 10;
/// The keys of the map that is overwritten under a hold.
const HOT_KEYS: u64 = 16;
/// As a backup's.
const HOLD: Duration = Duration::from_secs(5);
const RENEWAL: Duration = Duration::from_secs(1);
const CLAIM_TTL: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(crate) struct ReclaimWorkload {
    /// How much is written before each way of letting go
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = parse::size)]
    data: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
enum Way {
    /// Every key of a map is deleted.
    Delete,
    /// Every message of a queue is acknowledged.
    Drain,
    /// The hold ends under which a map was overwritten. That has no host by then.
    Hold,
}

#[derive(Debug, Serialize)]
struct Reclaimed {
    way: Way,
    /// How much less was free, once the data was written.
    taken_bytes: u64,
    /// From the end of the last call that let go, until three quarters of that was back.
    back_ms: Option<f64>,
}

/// Each way has a cluster of its own. The report's summary is of writing the maps.
impl StandaloneWorkload for ReclaimWorkload {
    async fn run(&self, context: &BenchContext, temporary: &TemporaryFlags) -> Result<BenchReport> {
        let (load, count) =
            (LoadFlags::default().resolve(1, IN_FLIGHT)?, self.data.div_ceil(VALUE as u64).max(1));
        context.note("writing, letting go, and waiting for the space");
        let (mut summary, mut all, mut last) = (Summary::default(), Vec::new(), None);
        for way in [Way::Delete, Way::Drain, Way::Hold] {
            drop(last.take());
            let testbed = &*last.insert(temporary.start(context, room_for(self.data)).await?);
            let scope = ObjectScope::new(testbed, Packing::default());
            let trial = Trial { testbed, runtime: scope.runtime().await?, scope, load, count };
            let before = trial.free_bytes().await?;
            let taken_bytes = before.saturating_sub(trial.store(way, &mut summary).await?);
            trial.let_go(way).await?;
            let back = trial.time_until(before - taken_bytes / 4).await?;
            all.push(Reclaimed { way, taken_bytes, back_ms: back.map(millis) });
        }

        let (testbed, interval) = (last.expect("each way has one"), Interval::new(load, summary));
        let mut report = BenchReport::new("reclaim", &testbed, interval, Some(VALUE), 0);
        report.add_fields(json!({ "reclaimed": all }));
        report.add_throughput("writes", None);
        for Reclaimed { way, taken_bytes, back_ms } in all {
            let after = match way {
                Way::Delete => "the last delete",
                Way::Drain => "the last acknowledgement",
                Way::Hold => "the end of a backup",
            };
            let back = back_ms.map_or(format!("over {PATIENCE:?}"), milliseconds);
            report.add_line(
                "space back",
                format!("{back} after {after}, of {}", ByteSize(taken_bytes)),
            );
            if back_ms.is_none() {
                report.failure = Some(format!("the space did not come back after {after}"));
            }
        }
        Ok(report)
    }
}

/// One object, with `count` values written to it.
struct Trial<'a> {
    testbed: &'a Testbed,
    scope: ObjectScope,
    runtime: Runtime,
    load: Load,
    count: u64,
}

impl Trial<'_> {
    async fn free_bytes(&self) -> Result<u64> {
        Ok(self.testbed.space().await?.free)
    }

    /// Gives what is free afterwards.
    async fn store(&self, way: Way, summary: &mut Summary) -> Result<u64> {
        match way {
            Way::Delete => summary.extend(&self.put(self.count).await?),
            Way::Drain => self.push().await?,
            Way::Hold => tokio::select! {
                biased;
                Err(error) = self.hold() => return Err(error),
                written = self.put(HOT_KEYS) => summary.extend(&written?),
            },
        }
        self.free_bytes().await
    }

    async fn put(&self, keys: u64) -> Result<Summary> {
        let (puts, map) = (Puts::new(keys, VALUE, 0..self.count)?, (&self.scope, 0));
        let (summary, _) = puts.write(self.testbed, map, self.load, Ending::Closed).await?;
        summary.unless_any_failed(UNWRITTEN)
    }

    async fn push(&self) -> Result<()> {
        let queue: Queue<Bytes> = self.runtime.open(&self.scope.name(0)).await?;
        let values = items::values(VALUE)?;
        let push = async |nth| queue.push(Envelope::default(), &values.get(nth)).await.map(drop);
        Ok(stream::iter(0..self.count).map(Ok).try_for_each_concurrent(IN_FLIGHT, push).await?)
    }

    async fn hold(&self) -> Result<Infallible> {
        let (layout, dialer) = (self.testbed.layout().await?, self.testbed.endpoint.dialer());
        let sequencers = Vec::from_iter(layout.sequencers.iter().map(|it| dialer.peer(it.clone())));
        loop {
            try_join_all(sequencers.iter().map(|it| it.space(SpaceOp::Hold(HOLD.into())))).await?;
            sleep(RENEWAL).await;
        }
    }

    async fn let_go(&self, way: Way) -> Result<()> {
        let name = &self.scope.name(0);
        match way {
            Way::Delete => {
                let map: Table = self.runtime.open_existing(name).await?;
                let delete = async |nth| map.delete(&FixedKey::numbered(nth)).await.map(drop);
                stream::iter(0..self.count)
                    .map(Ok)
                    .try_for_each_concurrent(IN_FLIGHT, delete)
                    .await?;
                check_length(&map, 0).await
            }
            Way::Drain => {
                let queue: Queue<Bytes> = self.runtime.open_existing(name).await?;
                let worker = queue.worker(CLAIM_TTL)?;
                let work = async |_| {
                    while let Some(delivery) = worker.claim_until_drained().await? {
                        delivery.ack().await?;
                    }
                    Ok(())
                };
                join_all((0..IN_FLIGHT).map(work)).await.into_iter().collect()
            }
            Way::Hold => Ok(()),
        }
    }

    /// How long it is until this much is free, unless that is too long.
    async fn time_until(&self, wanted: u64) -> Result<Option<Duration>> {
        let start = Instant::now();
        while self.free_bytes().await? < wanted {
            if start.elapsed() > PATIENCE {
                return Ok(None);
            }
            sleep(LOOK_EVERY).await;
        }
        Ok(Some(start.elapsed()))
    }
}
