//! Plain writes of a map's keys, each in turn.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use futures_util::future::LocalBoxFuture;
use milonga_client::StreamId;
use serde::Serialize;

use super::items::{self, FixedKey, MapContents, Table};
use super::scope::ObjectScope;
use crate::load::{Generator, LoadWorker, Operation, Outcome, Task};
use crate::workload::payload::Payloads;
use crate::{Error, Load, Result, Summary, Testbed};

/// What spoils a run in which a write fails.
pub(super) const UNWRITTEN: &str = "its map could not be written";

/// How a writer ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Ending {
    /// It closes its runtime, which writes a checkpoint if one is due.
    Closed,
    /// It stops dead, wherever its checkpoints had got to.
    Dropped,
}

/// Numbered writes. Each goes to the key of its number, modulo the count of keys.
pub(super) struct Puts {
    keys: u64,
    values: Arc<Payloads>,
    /// If there are any, each value is also appended to one of these, in turn.
    streams: Vec<StreamId>,
    next: AtomicU64,
    end: u64,
}

impl Operation<Table> for Puts {
    async fn perform(&self, map: &Table) -> Result<Outcome> {
        let number = self.next.fetch_add(1, Relaxed);
        if number >= self.end {
            return Ok(Outcome::Exhausted);
        }
        let (key, value) = (FixedKey::numbered(number % self.keys), self.values.get(number));
        if let Some(nth) = (number as usize).checked_rem(self.streams.len()) {
            let (client, stream) = (map.handle().runtime().client(), &self.streams[nth..=nth]);
            // Boxed, so that it does not enlarge the future of a plain write.
            if let Err(error) = Box::pin(client.multiappend(stream, value.clone())).await {
                return Ok(Outcome::failure(error));
            }
        }
        Ok(Outcome::of(map.put(&key, &value).await))
    }
}

impl Puts {
    pub(super) fn new(keys: u64, size: usize, numbers: Range<u64>) -> Result<Arc<Self>> {
        Self::beside(Vec::new(), keys, size, numbers)
    }

    /// Writes that each go to one of `streams` too.
    pub(super) fn beside(
        streams: Vec<StreamId>,
        keys: u64,
        size: usize,
        numbers: Range<u64>,
    ) -> Result<Arc<Self>> {
        if keys == 0 {
            return Err(Error::Settings("a map needs at least 1 key".into()));
        }
        let (values, next) = (Arc::new(items::values(size)?), numbers.start.into());
        Ok(Arc::new(Self { keys, values, streams, next, end: numbers.end }))
    }

    /// The writes that are left, to be made again elsewhere.
    pub(super) fn fork(&self) -> Arc<Self> {
        let (values, streams) = (self.values.clone(), self.streams.clone());
        Arc::new(Self { values, streams, next: self.reached().into(), ..*self })
    }

    /// The number of the next write.
    pub(super) fn reached(&self) -> u64 {
        self.next.load(Relaxed).min(self.end)
    }

    /// Makes every write through one new host of the map, which is the only client of `load`,
    /// and says what its view then held.
    pub(super) fn write<'a>(
        self: &'a Arc<Self>,
        testbed: &'a Testbed,
        (scope, map): (&'a ObjectScope, usize),
        load: Load,
        ending: Ending,
    ) -> LocalBoxFuture<'a, Result<(Summary, MapContents)>> {
        Box::pin(async move {
            let contents = Arc::new(OnceLock::new());
            let drive = |worker| {
                self.clone().drive(worker, (scope.clone(), map), ending, Some(contents.clone()))
            };
            let mut generator = Generator::connect(&load, &testbed.stop, drive).await?;
            generator.measure();
            let summary = generator.complete().await?;
            Ok((summary, contents.get().expect("the client has ended").clone()))
        })
    }

    /// Makes the writes through a new host of the map. It then notes what its view holds in
    /// `contents`, if that is given.
    pub(super) fn drive(
        self: Arc<Self>,
        worker: LoadWorker,
        (scope, map): (ObjectScope, usize),
        ending: Ending,
        contents: Option<Arc<OnceLock<MapContents>>>,
    ) -> Task {
        Box::pin(async move {
            let (runtime, all_measured) = (scope.runtime().await?, worker.all_measured());
            let map: Arc<Table> = Arc::new(runtime.open(&scope.name(map)).await?);
            worker.repeat_through(map.clone(), self).await?;
            all_measured.await;
            if let Some(contents) = contents {
                let held = MapContents::of(&map).await?;
                contents.get_or_init(|| held);
            }
            if ending == Ending::Closed {
                runtime.close().await;
            }
            Ok(())
        })
    }

    /// Makes every write when that is not what is measured, and fails unless all land.
    pub(super) async fn fill(
        self: &Arc<Self>,
        testbed: &Testbed,
        map: (&ObjectScope, usize),
    ) -> Result<MapContents> {
        let (summary, contents) =
            self.write(testbed, map, Load::closed(1, 1024), Ending::Closed).await?;
        summary.unless_any_failed(UNWRITTEN).map(|_| contents)
    }
}
