//! Appends that are remembered, so that they can be checked and trimmed.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_client::{Client, Offset, Reader, Slot, StreamId};
use milonga_local::Endpoint;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::sleep;

use super::EntrySpec;
use super::audit::{AuditResult, LogAudit};
use super::guest::after_removal;
use super::history::{AppendHistory, AppendStatus};
use super::payload::Payloads;
use crate::load::{Generator, LoadWorker, Operation, Outcome};
use crate::{Error, Load, Result, Summary, Testbed};

/// Reads or trims that are made at once, outside the measured load.
const UPKEEP_IN_FLIGHT: usize = 64;
/// How often the history is looked at. Waking on each append would cost the generator more.
pub(super) const POLL: Duration = Duration::from_millis(10);

/// Streams that nobody else uses.
pub(super) fn new_streams(count: usize) -> Vec<StreamId> {
    (0..count).map(|_| StreamId::random()).collect()
}

/// What an appender does once it has used its allowance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WhenSpent {
    /// Waits for [`CheckedAppender::allow`].
    Wait,
    Stop,
}

pub(super) struct CheckedAppender {
    pub(super) payloads: Payloads,
    pub(super) streams: Vec<StreamId>,
    /// Whether others use the log, so that only `streams` may be trimmed.
    shared: bool,
    /// The tail before the first append.
    start: Offset,
    allowance: Semaphore,
    when_spent: WhenSpent,
    history: Mutex<AppendHistory>,
    /// For checks and trims, apart from the load's connections.
    pub(super) client: Client,
}

impl Operation for CheckedAppender {
    async fn perform(&self, client: &Client) -> Result<Outcome> {
        if !self.spend().await {
            return Ok(Outcome::Exhausted);
        }
        let number = self.history().begin();
        let appended =
            client.multiappend_timed(self.stream_of(number), self.payloads.get(number)).await;
        let status = match appended {
            Ok((offset, _)) => AppendStatus::Acknowledged(offset),
            Err(milonga_client::Error::OutcomeUnknown { offset, .. }) => {
                AppendStatus::Unknown(offset)
            }
            Err(_) => AppendStatus::NotDone,
        };
        self.history().settle(number, status, Instant::now());
        Ok(appended.map_or_else(Outcome::failure, |(_, times)| Outcome::Appended(times)))
    }
}

impl CheckedAppender {
    /// An appender with no allowance yet.
    pub(super) async fn new(
        testbed: &Testbed,
        entries: EntrySpec,
        when_spent: WhenSpent,
    ) -> Result<Arc<Self>> {
        Self::on(&testbed.endpoint, testbed.is_shared(), entries, when_spent).await
    }

    /// The same, on a log that others use too if it is `shared`.
    pub(super) fn on(
        endpoint: &Endpoint,
        shared: bool,
        entries: EntrySpec,
        when_spent: WhenSpent,
    ) -> LocalBoxFuture<'_, Result<Arc<Self>>> {
        Box::pin(async move {
            entries.validate()?;
            let client = endpoint.client().await?;
            Ok(Arc::new(Self {
                payloads: Payloads::new(entries.size),
                streams: new_streams(entries.streams.max(shared.into())),
                shared,
                start: client.check().await?,
                allowance: Semaphore::new(0),
                when_spent,
                history: Mutex::default(),
                client,
            }))
        })
    }

    pub(super) fn history(&self) -> MutexGuard<'_, AppendHistory> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets `count` more appends begin.
    pub(super) fn allow(&self, count: usize) {
        self.allowance.add_permits(count);
    }

    /// Uses up the allowance for one append, and says whether there was any.
    pub(super) async fn spend(&self) -> bool {
        let permit = match self.when_spent {
            WhenSpent::Wait => self.allowance.acquire().await.ok(),
            WhenSpent::Stop => self.allowance.try_acquire().ok(),
        };
        permit.map(SemaphorePermit::forget).is_some()
    }

    /// The streams take turns, if there are any.
    pub(super) fn stream_of(&self, turn: u64) -> &[StreamId] {
        let index = (turn as usize).checked_rem(self.streams.len());
        index.map_or(&[], |index| &self.streams[index..=index])
    }

    pub(super) fn is_spent(&self) -> bool {
        self.allowance.available_permits() == 0
    }

    /// Waits until `count` appends have begun.
    pub(super) async fn reach(&self, count: usize) {
        while self.history().begun() < count as u64 {
            sleep(POLL).await;
        }
    }

    pub(super) async fn connect(
        self: &Arc<Self>,
        testbed: &Testbed,
        load: &Load,
    ) -> Result<Generator> {
        let drive = |worker: LoadWorker| worker.repeat(testbed.endpoint.clone(), self.clone());
        Generator::connect(load, &testbed.stop, drive).await
    }

    /// Appends `count` more entries as fast as `load`'s clients can, and fails unless all land.
    pub(super) fn store<'a>(
        self: &'a Arc<Self>,
        testbed: &'a Testbed,
        load: &'a Load,
        count: usize,
    ) -> LocalBoxFuture<'a, Result<Summary>> {
        Box::pin(async move {
            assert!(self.when_spent == WhenSpent::Stop);
            self.allow(count);
            let mut generator = self.connect(testbed, &Load { rate: None, ..*load }).await?;
            generator.measure();
            generator.complete().await?.unless_any_failed("its data could not be stored")
        })
    }

    /// Reads back up to `count` of the entries that are kept, the oldest and the newest among
    /// them, and compares every byte. Says how many it read.
    pub(super) fn check_sample<'a>(
        &'a self,
        client: &'a Client,
        count: usize,
    ) -> LocalBoxFuture<'a, Result<usize>> {
        Box::pin(async move {
            let landed: Vec<_> = self.history().landed().collect();
            let count = count.min(landed.len());
            let sample =
                (0..count).map(|nth| landed[nth * (landed.len() - 1) / (count - 1).max(1)]);
            let check = async |(offset, number)| match client.read(offset).await? {
                Slot::Data(payload) if self.payloads.matches(number, &payload) => Ok(()),
                other => Err(wrong_entry(offset, &other)),
            };
            stream::iter(sample).map(Ok).try_for_each_concurrent(UPKEEP_IN_FLIGHT, check).await?;
            Ok(count)
        })
    }

    /// Compares all that `reader` gives with the appends that are kept.
    pub(super) fn audit(&self, mut reader: Reader) -> LocalBoxFuture<'_, Result<AuditResult>> {
        Box::pin(async move {
            let mut audit = LogAudit::new(&self.history(), &self.payloads);
            while let Some(record) = reader.next().await? {
                audit.see(record.offset, &record.payload);
            }
            Ok(audit.verdict())
        })
    }

    /// Drops this appender's entries below an offset.
    pub(super) async fn trim(&self, below: Offset) -> Result<()> {
        if !self.shared {
            return Ok(self.client.trim_destroying_objects(below).await?);
        }
        let trim = |stream: &StreamId| self.client.trim_stream(*stream, below);
        let streams = stream::iter(&self.streams).map(Ok);
        Ok(streams.try_for_each_concurrent(UPKEEP_IN_FLIGHT, trim).await?)
    }

    /// Leaves a shared log with no entry or hole of this appender's, and passes on how its
    /// workload ended.
    pub(super) async fn leave<T>(&self, ended: Result<T>) -> Result<T> {
        if !self.shared {
            return ended;
        }
        after_removal(ended, self.remove_everything().await, "its entries could not be trimmed")
    }

    fn remove_everything(&self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let (mut end, all_landed) = {
                let history = self.history();
                (history.end, history.acknowledged == history.begun())
            };
            if !all_landed {
                // An append that failed may hold a token. A reader fills each hole that it passes.
                end = self.client.check().await?;
                let mut from = self.start;
                while let Err(error) = read_to_tail(&self.client, from).await {
                    let milonga_client::Error::Trimmed { below, .. } = error else { Err(error)? };
                    from = below;
                }
            }
            self.trim(end).await
        })
    }
}

async fn read_to_tail(client: &Client, from: Offset) -> Result<(), milonga_client::Error> {
    let mut reader = client.read_log(Some(from));
    while reader.next().await?.is_some() {}
    Ok(())
}

/// The error for an acknowledged entry that reads as something else.
pub(super) fn wrong_entry(offset: Offset, found: &Slot) -> Error {
    let found = match found {
        Slot::Data(_) => "other bytes",
        Slot::Junk => "junk",
        Slot::Unwritten => "unwritten",
        Slot::Trimmed => "trimmed",
    };
    Error::Violation(format!("the entry that was acknowledged at offset {offset} reads as {found}"))
}
