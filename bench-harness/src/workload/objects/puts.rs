//! Plain writes of a map's keys, each in turn.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use serde::Serialize;

use super::items::{self, Contents, Key, Table};
use super::tenancy::Tenancy;
use crate::load::{Generator, Lane, Operation, Outcome};
use crate::workload::payload::Payloads;
use crate::{Error, Load, Result, Summary, Testbed};

/// How a map is filled when that is not what is measured.
pub(super) const FILLING: Load = Load::closed(1, 1024);

/// How a writer ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It closes its runtime, which writes a checkpoint if one is due.
    Closed,
    /// It stops dead, wherever its checkpoints had got to.
    Dropped,
}

/// Numbered writes. Each goes to the key of its number, modulo the count of keys.
pub(super) struct Puts {
    keys: u64,
    values: Arc<Payloads>,
    next: AtomicU64,
    end: u64,
}

impl Operation<Table> for Puts {
    async fn perform(&self, map: &Table) -> Result<Outcome> {
        let number = self.next.fetch_add(1, Relaxed);
        if number >= self.end {
            return Ok(Outcome::Exhausted);
        }
        let key = Key::numbered(number % self.keys);
        Ok(Outcome::of(map.put(&key, &self.values.get(number)).await))
    }
}

impl Puts {
    pub(super) fn new(keys: u64, size: usize, numbers: Range<u64>) -> Result<Arc<Self>> {
        if keys == 0 {
            return Err(Error::Settings("a map needs at least 1 key".into()));
        }
        let (values, next) = (Arc::new(items::values(size)?), numbers.start.into());
        Ok(Arc::new(Self { keys, values, next, end: numbers.end }))
    }

    /// The writes that are left, to be made again elsewhere.
    pub(super) fn fork(&self) -> Arc<Self> {
        Arc::new(Self { values: self.values.clone(), next: self.reached().into(), ..*self })
    }

    /// The number of the next write.
    pub(super) fn reached(&self) -> u64 {
        self.next.load(Relaxed).min(self.end)
    }

    /// Makes every write through one new host of the map, and says what its view then held.
    pub(super) async fn write(
        self: &Arc<Self>,
        testbed: &Testbed,
        (tenancy, map): (&Tenancy, usize),
        load: &Load,
        ending: Ending,
    ) -> Result<(Summary, Contents)> {
        if load.clients != 1 {
            return Err(Error::Settings("this workload has exactly 1 client".into()));
        }
        let contents = Arc::new(OnceLock::new());
        let drive = |lane: Lane| {
            let (puts, tenancy, contents) = (self.clone(), tenancy.clone(), contents.clone());
            async move {
                let (runtime, aftermath) = (tenancy.runtime().await?, lane.aftermath());
                let map: Arc<Table> = Arc::new(runtime.open(&tenancy.name(map)).await?);
                lane.repeat_through(map.clone(), puts).await?;
                aftermath.await;
                let held = Contents::of(&map).await?;
                contents.get_or_init(|| held);
                if ending == Ending::Closed {
                    runtime.close().await;
                }
                Ok(())
            }
        };
        let mut generator = Generator::connect(load, &testbed.stop, drive).await?;
        generator.measure();
        let summary = generator.complete().await?;
        Ok((summary, contents.get().expect("the client has ended").clone()))
    }
}

/// Fails unless every write was acknowledged.
pub(super) fn require_all(summary: &Summary) -> Result<()> {
    match &summary.first_error {
        Some(why) => Err(Error::Spoiled(format!("its map could not be written: {why}"))),
        None => Ok(()),
    }
}
