//! Packs the records of concurrent callers into entries.
//!
//! Only records with the same streams share an entry, so that a view fetches nothing of objects
//! that it does not host. They also have one class, so that a full log holds up no delete. No timer
//! waits for company: records gather while earlier entries of their kind are in flight. Once enough
//! have gathered, callers wait for room.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use milonga_client::{Class, Client, Error as LogError, Offset};
use milonga_protocol::transport::gather;
use milonga_protocol::wire::Streams;
use tokio::sync::{Notify, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::ids::{Origin, Position, Ticket};
use crate::limits::MAX_QUEUED;
use crate::record::{Body, Commit, LogRecord};
use crate::waiters::{PlaybackWaiters, outcome};
use crate::{CommitId, Config, Error, lock, record, reorder};

/// An entry takes no record that would bring it past this size.
const ENTRY_BYTES: usize = 64 << 10;
/// The same under contention, when commits are sorted within their entry.
const CONTENDED_ENTRY_BYTES: usize = 256 << 10;
/// With this many bytes of records that are not yet durable, the callers of busy objects wait.
const ROOM: usize = 16 << 20;
/// With this many entries of the same streams in flight, the next waits until it is full.
const EAGER_ENTRIES: usize = 4;
const MAX_IN_FLIGHT: usize = 512;

/// Who is told how a record's append ended.
pub(crate) enum AppendListener {
    Nobody,
    Caller(oneshot::Sender<Result<Position, Error>>),
    /// A call that goes on to wait for the record to be played.
    Ticket(Arc<PlaybackWaiters>, Ticket),
}

impl AppendListener {
    fn tell(self, result: Result<Position, Error>) {
        match self {
            Self::Nobody => {}
            Self::Caller(caller) => drop(caller.send(result)),
            Self::Ticket(waiters, ticket) => waiters.appended(ticket, result),
        }
    }
}

/// What a record asks of the appender.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Handling {
    Plain,
    /// It is a commit of an object on which many abort, so its entry is sorted.
    Contended,
    /// Its ordered writer has a window of its own, so it takes none of the others' room.
    Ordered,
}

/// What the records of an entry have in common.
pub(crate) type Lane = (Class, Streams);

#[derive(Default)]
struct OpenEntry {
    entry: Vec<u8>,
    listeners: Vec<AppendListener>,
    is_contended: bool,
    /// The room that its records take.
    bytes: usize,
}

impl OpenEntry {
    fn tell(self, appended: &Result<Offset, LogError>) {
        for (listener, index) in self.listeners.into_iter().zip(0..) {
            listener.tell(match appended {
                Ok(offset) => Ok(Position { offset: *offset, index }),
                Err(error @ LogError::OutcomeUnknown { id, .. }) => {
                    Err(Error::from(error.clone())
                        .unknown(id.map(|id| CommitId::within(id, index))))
                }
                Err(error) => Err(error.clone().into()),
            });
        }
    }
}

#[derive(Default)]
struct StreamQueue {
    /// All but the last are full.
    waiting: VecDeque<OpenEntry>,
    in_flight: usize,
}

#[derive(Default)]
struct StreamQueues {
    queues: BTreeMap<Lane, StreamQueue>,
    /// The queues that may have an entry to send. It can hold one twice.
    ready: VecDeque<Lane>,
    closed: bool,
}

pub(crate) struct RecordAppender {
    origin: Origin,
    records_per_entry: usize,
    pad_to: usize,
    queues: Mutex<StreamQueues>,
    wake: Notify,
    /// The room taken by the entries that wait or are in flight.
    queued: AtomicUsize,
    has_room: Notify,
    failures: watch::Sender<Option<LogError>>,
}

impl RecordAppender {
    pub(crate) fn new(origin: Origin, config: &Config) -> Self {
        let Config { records_per_entry, pad_to, .. } = *config;
        let (queues, wake, queued, has_room, failures) = Default::default();
        Self { origin, records_per_entry, pad_to, queues, wake, queued, has_room, failures }
    }

    /// Waits while too much is queued, unless little of that is in the caller's `lane`. So a
    /// flood of writes holds up no lease.
    pub(crate) async fn room(&self, lane: impl FnOnce() -> Lane) {
        if self.queued.load(SeqCst) >= ROOM {
            self.wait_for_room(lane()).await;
        }
    }

    fn wait_for_room(&self, lane: Lane) -> BoxFuture<'_, ()> {
        async move {
            let is_busy =
                |queue: &StreamQueue| queue.in_flight + queue.waiting.len() > EAGER_ENTRIES;
            if !lock(&self.queues).queues.get(&lane).is_some_and(is_busy) {
                return;
            }
            while self.queued.load(SeqCst) >= ROOM {
                self.has_room.notified().await;
            }
            // Each caller wakes the next, so no more are woken than there is room for.
            self.has_room.notify_one();
        }
        .boxed()
    }

    /// Queues an encoded record. Those of one lane are sent in the order queued, but
    /// for commits that read something, in an entry that is sorted.
    pub(crate) fn submit(
        &self,
        lane: &Lane,
        record: &[u8],
        listener: AppendListener,
        handling: Handling,
    ) {
        if self.queued.load(SeqCst) >= MAX_QUEUED {
            return listener.tell(Err(Error::overrun()));
        }
        let mut guard = lock(&self.queues);
        let StreamQueues { queues, ready, closed: false } = &mut *guard else {
            drop(guard);
            return listener.tell(Err(Error::Closed));
        };
        let queue = queues.entry(lane.clone()).or_default();
        let is_contended = handling == Handling::Contended;
        let most = if is_contended { CONTENDED_ENTRY_BYTES } else { ENTRY_BYTES };
        let is_new = !queue.waiting.back().is_some_and(|batch| {
            batch.listeners.len() < self.records_per_entry
                && batch.entry.len() + record.len() <= most
        });
        if is_new {
            // Behind a full entry, this one is likely to fill too.
            let room = queue.waiting.back().map_or(0, |full| full.entry.len().min(most));
            let entry = record::begin_entry(self.origin, room.max(record.len()));
            queue.waiting.push_back(OpenEntry { entry, ..OpenEntry::default() });
            ready.push_back(lane.clone());
        }
        let batch = queue.waiting.back_mut().expect("there is one with room");
        let bytes = if handling == Handling::Ordered { 0 } else { record.len() };
        batch.entry.extend_from_slice(record);
        batch.listeners.push(listener);
        (batch.is_contended, batch.bytes) =
            (batch.is_contended | is_contended, batch.bytes + bytes);
        self.queued.fetch_add(bytes, SeqCst);
        drop(guard);
        if is_new {
            self.wake.notify_one();
        }
    }

    /// Queues an encoded record now, and says where it is once it is durable.
    pub(crate) fn append(
        &self,
        lane: &Lane,
        record: &[u8],
    ) -> impl Future<Output = Result<Position, Error>> + use<> {
        let (caller, result) = oneshot::channel();
        self.submit(lane, record, AppendListener::Caller(caller), Handling::Plain);
        outcome(result)
    }

    /// [`RecordAppender::append`], for a commit whose playback no call waits for.
    pub(crate) fn commit(
        &self,
        commit: Commit<'_>,
    ) -> Result<impl Future<Output = Result<Position, Error>> + use<>, Error> {
        let lane = commit.lane();
        let record = LogRecord { ticket: None, body: Body::Commit(commit) }.encode()?;
        Ok(self.append(&lane, &record))
    }

    /// Ends with the next append that fails.
    pub(crate) async fn next_failure(&self) -> Error {
        let mut failures = self.failures.subscribe();
        let _ = failures.changed().await;
        failures.borrow().clone().map_or(Error::Closed, Error::from)
    }

    /// Appends until `stop`, and then until all that was queued has been answered.
    pub(crate) async fn run(&self, client: &Client, stop: &CancellationToken) {
        let [frees, checkpoints] =
            &[Class::Frees, Class::Checkpoint].map(|it| client.with_class(it));
        let append = |lane: Lane, mut batch: OpenEntry| async move {
            let mut entry = std::mem::take(&mut batch.entry);
            if batch.is_contended {
                reorder::reads_first(&mut entry, &mut batch.listeners);
            }
            record::pad_entry(&mut entry, self.pad_to);
            let client = match lane.0 {
                Class::Adds => client,
                Class::Frees => frees,
                Class::Checkpoint => checkpoints,
            };
            let appended = client.multiappend(&lane.1, entry).await;
            self.finish(lane, batch.bytes, appended.as_ref().err());
            batch.tell(&appended);
        };
        let (mut in_flight, mut stopping) = (FuturesUnordered::new(), false);
        loop {
            while in_flight.len() < MAX_IN_FLIGHT
                && let Some((lane, batch)) = self.take()
            {
                in_flight.push(append(lane, batch));
            }
            if stopping && in_flight.is_empty() {
                return;
            }
            tokio::select! {
                biased;
                Some(()) = in_flight.next() => {}
                () = self.wake.notified() => gather().await,
                () = stop.cancelled(), if !stopping => {
                    stopping = true;
                    lock(&self.queues).closed = true;
                }
            }
        }
    }

    fn take(&self) -> Option<(Lane, OpenEntry)> {
        let StreamQueues { queues, ready, .. } = &mut *lock(&self.queues);
        loop {
            let lane = ready.pop_front()?;
            let Some(queue) = queues.get_mut(&lane) else { continue };
            if (queue.waiting.len() > 1 || queue.in_flight < EAGER_ENTRIES)
                && let Some(batch) = queue.waiting.pop_front()
            {
                queue.in_flight += 1;
                if !queue.waiting.is_empty() {
                    ready.push_back(lane.clone());
                }
                return Some((lane, batch));
            }
        }
    }

    fn finish(&self, lane: Lane, mut bytes: usize, failure: Option<&LogError>) {
        let mut guard = lock(&self.queues);
        let StreamQueues { queues, ready, .. } = &mut *guard;
        let Some(queue) = queues.get_mut(&lane) else { return };
        queue.in_flight -= 1;
        // What is queued behind a failure would only wait as long again, to fail in the same way.
        let unsent =
            failure.map(|error| (std::mem::take(&mut queue.waiting), Error::from(error.clone())));
        if !queue.waiting.is_empty() {
            ready.push_back(lane);
        } else if queue.in_flight == 0 {
            queues.remove(&lane);
        }
        drop(guard);
        if let Some((batches, error)) = unsent {
            self.failures.send_replace(failure.cloned());
            let error = error.harmless();
            for batch in batches {
                bytes += batch.bytes;
                batch.listeners.into_iter().for_each(|listener| listener.tell(Err(error.clone())));
            }
        }
        self.queued.fetch_sub(bytes, SeqCst);
        self.has_room.notify_one();
    }
}
