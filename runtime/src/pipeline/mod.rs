//! The way of a record, from its call to its outcome.
//!
//! | Step | Where | Done once for |
//! |---|---|---|
//! | 1. [`Pipeline::play`] encodes it into the open entry of its lane, and gives a [`Receipt`] | `lanes`, `batch` | A record |
//! | 2. [`Pipeline::run`] takes the entry, sorts it under contention, and appends it | `lanes`, `reorder` | An entry |
//! | 3. Its replica is told the offset, and reads up to there, its own entries from memory | `waiters` | An entry |
//! | 4. Playback judges and applies it, as it does everyone's | [`playback`](crate::playback) | A record |
//! | 5. The record's ticket leads its outcome to the receipt | `waiters`, `batch` | An entry |
//!
//! A call that has no view to wait for uses [`Pipeline::append`], and ends at step 2. Only this
//! file does I/O. A lock of one file is taken before those of the next: `lanes`, `waiters`, `batch`.

mod batch;
mod lanes;
mod reorder;
mod waiters;
mod wakeups;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use milonga_client::{Class, Client, Error as LogError, Offset};
use milonga_protocol::transport::gather;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

pub(crate) use self::batch::Receipt;
pub(crate) use self::lanes::{Handling, Lane};
use self::lanes::{Lanes, OpenEntry};
pub(crate) use self::waiters::PlaybackWaiters;
pub(crate) use self::wakeups::Wakeups;
use crate::ids::{Origin, Position};
use crate::limits::MAX_QUEUED;
use crate::playback::Played;
use crate::record::{Body, Commit};
use crate::{Config, Error, lock};

/// With this many bytes of records that are not yet durable, the callers of busy objects wait.
const ROOM: usize = 16 << 20;
const MAX_IN_FLIGHT: usize = 512;

pub(crate) struct Pipeline {
    pad_to: usize,
    lanes: Mutex<Lanes>,
    has_entry: Notify,
    /// [`Lanes::bytes`], for callers to read without the lock.
    queued: AtomicUsize,
    has_room: Notify,
    failures: watch::Sender<Option<LogError>>,
}

impl Pipeline {
    pub(crate) fn new(origin: Origin, config: &Config) -> Self {
        let lanes = Mutex::new(Lanes::new(origin, config.records_per_entry));
        let (has_entry, queued, has_room, failures) = Default::default();
        Self { pad_to: config.pad_to, lanes, has_entry, queued, has_room, failures }
    }

    /// Waits while too much is queued, unless little of that is in the caller's `lane`. So a
    /// flood of writes holds up no lease.
    pub(crate) async fn room(&self, lane: impl FnOnce() -> Lane) {
        if self.queued.load(Relaxed) >= ROOM {
            self.wait_for_room(lane()).await;
        }
    }

    fn wait_for_room(&self, lane: Lane) -> BoxFuture<'_, ()> {
        async move {
            if !lock(&self.lanes).is_busy(&lane) {
                return;
            }
            while self.queued.load(Relaxed) >= ROOM {
                self.has_room.notified().await;
            }
            // Each caller wakes the next, so no more are woken than there is room for.
            self.has_room.notify_one();
        }
        .boxed()
    }

    /// Queues a record now, and gives what the playback that `waiters` wait for makes of it.
    ///
    /// Those of one lane are sent in the order queued, but for commits that read something, in an
    /// entry that is sorted.
    pub(crate) fn play(
        &self,
        lane: &Lane,
        body: &Body<'_>,
        handling: Handling,
        waiters: &Arc<PlaybackWaiters>,
    ) -> Result<Receipt<Played>, Error> {
        self.queue(body, |lanes| lanes.push_awaited(lane, body, handling, waiters))
    }

    /// Queues a record now, and says where it is once it is durable.
    pub(crate) fn append(&self, lane: &Lane, body: Body<'_>) -> Result<Receipt<Position>, Error> {
        self.queue(&body, |lanes| Ok(lanes.push(lane, &body)))
    }

    /// [`Pipeline::append`], for a commit.
    pub(crate) fn commit(&self, commit: Commit<'_>) -> Result<Receipt<Position>, Error> {
        self.append(&commit.lane(), Body::Commit(commit))
    }

    fn queue<T>(
        &self,
        body: &Body<'_>,
        push: impl FnOnce(&mut Lanes) -> Result<Receipt<T>, Error>,
    ) -> Result<Receipt<T>, Error> {
        body.check_size()?;
        let mut lanes = lock(&self.lanes);
        if lanes.is_closed || lanes.bytes() >= MAX_QUEUED {
            let refusal = if lanes.is_closed { Error::Closed } else { Error::overrun() };
            return Ok(Receipt::failed(refusal));
        }
        let was_ready = lanes.is_ready();
        let receipt = push(&mut lanes);
        self.queued.store(lanes.bytes(), Relaxed);
        let is_ready = lanes.is_ready();
        drop(lanes);
        if is_ready && !was_ready {
            self.has_entry.notify_one();
        }
        receipt
    }

    /// Ends with the next append that fails.
    pub(crate) async fn next_failure(&self) -> Error {
        let mut failures = self.failures.subscribe();
        let _ = failures.changed().await;
        failures.borrow().clone().map_or(Error::Closed, Error::from)
    }

    /// Appends until `stop`, and then until all that was queued has been answered.
    pub(crate) async fn run(&self, client: &Client, stop: &CancellationToken) {
        let _closing = Closing(self);
        let [frees, checkpoints] =
            &[Class::Frees, Class::Checkpoint].map(|it| client.with_class(it));
        let append = |lane: Lane, mut entry: OpenEntry| async move {
            let client = match lane.0 {
                Class::Adds => client,
                Class::Frees => frees,
                Class::Checkpoint => checkpoints,
            };
            let appended = client.multiappend(&lane.1, entry.seal(self.pad_to)).await;
            self.finish(lane, &entry, appended);
        };
        let (mut in_flight, mut stopping) = (FuturesUnordered::new(), false);
        let take = || lock(&self.lanes).poll_entry();
        loop {
            while in_flight.len() < MAX_IN_FLIGHT
                && let Some((lane, entry)) = take()
            {
                in_flight.push(append(lane, entry));
            }
            if stopping && in_flight.is_empty() {
                return;
            }
            tokio::select! {
                biased;
                Some(()) = in_flight.next() => {}
                () = self.has_entry.notified() => gather().await,
                () = stop.cancelled(), if !stopping => {
                    (stopping, lock(&self.lanes).is_closed) = (true, true);
                }
            }
        }
    }

    fn finish(&self, lane: Lane, entry: &OpenEntry, appended: Result<Offset, LogError>) {
        let mut lanes = lock(&self.lanes);
        let unsent = lanes.handle_appended(lane, entry, appended.is_ok());
        self.queued.store(lanes.bytes(), Relaxed);
        drop(lanes);
        self.has_room.notify_one();
        if let Err(failure) = &appended {
            self.failures.send_replace(Some(failure.clone()));
            let error = Error::from(failure.clone()).harmless();
            unsent.iter().for_each(|entry| entry.fail(&|_| error.clone()));
        }
        entry.tell(&appended);
    }
}

/// Refuses what is queued and all that follows, even if the executor stops first.
struct Closing<'a>(&'a Pipeline);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        let unsent = lock(&self.0.lanes).abandon();
        self.0.queued.store(0, Relaxed);
        self.0.has_room.notify_one();
        unsent.for_each(|entry| entry.fail(&|_| Error::Closed));
    }
}
