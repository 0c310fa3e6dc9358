//! Transactions that read three keys of a map and write three others. An abort is not retried.

mod attempt;
mod choice;
mod rivals;

use std::future::Pending;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use serde::Serialize;

use self::attempt::{Attempts, KEYS_IN_EACH, View};
pub use self::choice::Distribution;
use super::items::{Contents, KEY_SIZE};
use super::puts::{Ending, FILLING, Puts, require_all};
use super::tenancy::Tenancy;
use crate::load::{Generator, Lane};
use crate::report::ratio;
use crate::workload::Entries;
use crate::{Error, Load, Report, Result, Testbed, Timing};

/// The most of the free space that the maps may take. Checkpoints and history need the rest.
const ROOM: f64 = 0.3;

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How hard. Each client is a view.
    pub load: Load,
    /// How long.
    pub timing: Timing,
    /// Bytes in a value.
    pub size: usize,
    /// What the transactions touch.
    pub mix: Mix,
    /// The most commits that share an entry, if not the runtime's default.
    pub records_per_entry: Option<usize>,
}

/// What the transactions touch.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Mix {
    /// Keys in each map.
    pub keys: u64,
    /// How they are chosen.
    pub distribution: Distribution,
    /// The maps, which are dealt to the views, one each.
    pub partitions: usize,
    /// The share of transactions that make one of their writes in a map that is not their view's.
    pub cross: f64,
    /// Whether those also make one of their reads there, from a view that offers the map.
    pub remote_reads: bool,
}

/// What it found. The report's `ops` and latencies are of the transactions that committed.
#[derive(Debug, Serialize)]
pub struct Details {
    /// What the transactions touched.
    #[serde(flatten)]
    pub mix: Mix,
    /// The cap on the commits that share an entry, if one was set.
    pub records_per_entry: Option<usize>,
    /// Transactions that committed, aborted or failed.
    pub attempts: u64,
    /// Those, over the interval.
    pub attempts_per_s: Option<f64>,
    /// The share of them that committed.
    pub goodput: Option<f64>,
    /// Aborts, in the warm-up too, during which nobody tried to write a key that they read.
    pub needless_aborts: u64,
    /// Views that ended with the same contents as a new view of their map, built from the log.
    pub verified_views: usize,
}

impl Plan {
    /// Checks that it can be run.
    pub fn validate(&self) -> Result<()> {
        let Mix { keys, partitions, cross, remote_reads, .. } = self.mix;
        let problem = if keys < KEYS_IN_EACH as u64 {
            format!("a transaction takes {KEYS_IN_EACH} keys, so a map needs at least that many")
        } else if !(1..=self.load.clients).contains(&partitions) {
            "there must be at least 1 partition, and no more than there are views".into()
        } else if !(0.0..=1.0).contains(&cross) {
            "the share that crosses partitions must be from 0 to 1".into()
        } else if cross > 0.0 && partitions == 1 {
            "a transaction can cross partitions only if there are at least 2".into()
        } else if remote_reads && cross == 0.0 {
            "only transactions that cross partitions read remotely; give them a share".into()
        } else {
            return Ok(());
        };
        Err(Error::Settings(problem))
    }

    /// The bytes of all the maps' keys and values.
    pub fn data(&self) -> u64 {
        let keys = self.mix.keys.saturating_mul(self.mix.partitions as u64);
        keys.saturating_mul(self.size.saturating_add(KEY_SIZE) as u64)
    }
}

/// What the clients share.
struct Run {
    mix: Mix,
    tenancy: Tenancy,
    attempts: Arc<Attempts>,
    /// What each view held at the end.
    contents: Vec<OnceLock<Contents>>,
}

/// Runs the plan.
pub async fn run(testbed: &Testbed, plan: &Plan) -> Result<Report<Details>> {
    plan.validate()?;
    let Plan { load, size, mix, records_per_entry, .. } = *plan;
    Entries { size, streams: 0 }.holding(plan.data(), testbed.free_bytes().await?, ROOM)?;
    let run = Arc::new(Run {
        mix,
        tenancy: Tenancy::new(testbed, records_per_entry),
        attempts: Arc::new(Attempts::new(mix, size)?),
        contents: vec![OnceLock::new(); load.clients],
    });
    let measured = async {
        for map in 0..mix.partitions {
            let puts = Puts::new(mix.keys, size, 0..mix.keys)?;
            let filled = puts.write(testbed, (&run.tenancy, map), &FILLING, Ending::Closed);
            require_all(&filled.await?.0)?;
        }
        let drive = |lane| run.clone().drive(lane);
        let generator = Generator::connect(&load, &testbed.stop, drive).await?;
        let interval = testbed.measure(generator, &plan.timing, None::<Pending<()>>).await?;
        // A transaction whose outcome is unknown may land between two views' last looks.
        let verified = if interval.summary.errors == 0 { run.compare_views().await? } else { 0 };
        Ok((interval, verified))
    };
    let (interval, verified_views) = run.tenancy.leave(measured.await).await?;

    let summary = interval.summary;
    let attempts = summary.ops + summary.aborts + summary.errors;
    let details = Details {
        mix,
        records_per_entry,
        attempts,
        attempts_per_s: ratio(attempts as f64, summary.duration_s),
        goodput: ratio(summary.ops as f64, attempts as f64),
        needless_aborts: run.attempts.needless_aborts.load(Relaxed),
        verified_views,
    };
    let setup = testbed.setup(&load, Some(size), 0, interval.warmup);
    Ok(Report { workload: "tx", summary, details, cost: Some(interval.cost), setup })
}

impl Run {
    async fn drive(self: Arc<Self>, lane: Lane) -> Result<()> {
        let (index, aftermath) = (lane.index(), lane.aftermath());
        let view = Arc::new(self.view(index % self.mix.partitions).await?);
        let home = &view.maps[view.home];
        let mut server = None;
        if self.mix.remote_reads {
            // Every view is in this process.
            server.insert(view.runtime.listen("127.0.0.1:0").await?).offer(home.handle()).await?;
        }
        lane.repeat_through(view.clone(), self.attempts.clone()).await?;
        aftermath.await;
        let held = Contents::of(home).await?;
        self.contents[index].get_or_init(|| held);
        drop(server);
        view.runtime.close().await;
        Ok(())
    }

    async fn view(&self, home: usize) -> Result<View> {
        let (runtime, mut maps) = (self.tenancy.runtime().await?, Vec::new());
        for map in 0..self.mix.partitions {
            let name = self.tenancy.name(map);
            maps.push(match map == home {
                true => runtime.open_existing(&name).await?,
                false => runtime.open_remote(&name).await?,
            });
        }
        Ok(View { runtime, maps, home })
    }

    async fn compare_views(&self) -> Result<usize> {
        let runtime = self.tenancy.runtime().await?;
        for map in 0..self.mix.partitions {
            let stored =
                Contents::of(&runtime.open_existing(&self.tenancy.name(map)).await?).await?;
            for contents in self.contents.iter().skip(map).step_by(self.mix.partitions) {
                stored.confirm(contents.get().expect("every client has ended"), "two views")?;
            }
        }
        runtime.close().await;
        Ok(self.contents.len())
    }
}
