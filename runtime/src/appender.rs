//! Packs the records of concurrent callers into entries.
//!
//! Only records with the same streams share an entry, so that a view fetches nothing of objects
//! that it does not host. No timer waits for company: records gather while earlier entries of
//! their streams are in flight.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use milonga_client::{Client, Offset};
use milonga_protocol::transport::gather;
use milonga_protocol::wire::Streams;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use crate::ids::{Origin, Ticket};
use crate::record::{Body, Commit, LogRecord};
use crate::waiters::{PlaybackWaiters, outcome};
use crate::{Config, Error, lock, record};

/// An entry takes no record that would bring it past this size.
const ENTRY_BYTES: usize = 64 << 10;
/// With this many entries of the same streams in flight, the next waits until it is full.
const EAGER_ENTRIES: usize = 4;
const MAX_IN_FLIGHT: usize = 512;

/// Who is told how a record's append ended.
pub(crate) enum AppendListener {
    Nobody,
    Caller(oneshot::Sender<Result<Offset, Error>>),
    /// A call that goes on to wait for the record to be played.
    Ticket(Arc<PlaybackWaiters>, Ticket),
}

impl AppendListener {
    fn tell(self, result: &Result<Offset, Error>) {
        match self {
            Self::Nobody => {}
            Self::Caller(caller) => drop(caller.send(result.clone())),
            Self::Ticket(waiters, ticket) => waiters.appended(ticket, result),
        }
    }
}

struct OpenEntry {
    entry: Vec<u8>,
    listeners: Vec<AppendListener>,
}

#[derive(Default)]
struct StreamQueue {
    /// All but the last are full.
    waiting: VecDeque<OpenEntry>,
    in_flight: usize,
}

#[derive(Default)]
struct StreamQueues {
    queues: BTreeMap<Streams, StreamQueue>,
    /// The queues that may have an entry to send. It can hold one twice.
    ready: VecDeque<Streams>,
    closed: bool,
}

pub(crate) struct RecordAppender {
    origin: Origin,
    records_per_entry: usize,
    pad_to: usize,
    queues: Mutex<StreamQueues>,
    wake: Notify,
}

impl RecordAppender {
    pub(crate) fn new(origin: Origin, config: &Config) -> Self {
        let Config { records_per_entry, pad_to, .. } = *config;
        Self { origin, records_per_entry, pad_to, queues: Mutex::default(), wake: Notify::new() }
    }

    /// Queues an encoded record. Records with the same streams are sent in the order queued.
    pub(crate) fn submit(&self, streams: &Streams, record: &[u8], listener: AppendListener) {
        let mut guard = lock(&self.queues);
        let StreamQueues { queues, ready, closed: false } = &mut *guard else {
            drop(guard);
            return listener.tell(&Err(Error::Closed));
        };
        let queue = queues.entry(streams.clone()).or_default();
        let has_room = |batch: &&mut OpenEntry| {
            batch.listeners.len() < self.records_per_entry
                && batch.entry.len() + record.len() <= ENTRY_BYTES
        };
        if let Some(batch) = queue.waiting.back_mut().filter(has_room) {
            batch.entry.extend_from_slice(record);
            return batch.listeners.push(listener);
        }
        let mut entry = record::begin_entry(self.origin, record.len());
        entry.extend_from_slice(record);
        queue.waiting.push_back(OpenEntry { entry, listeners: vec![listener] });
        ready.push_back(streams.clone());
        drop(guard);
        self.wake.notify_one();
    }

    /// Queues an encoded record now, and gives its offset once it is durable.
    pub(crate) fn append(
        &self,
        streams: &Streams,
        record: &[u8],
    ) -> impl Future<Output = Result<Offset, Error>> + use<> {
        let (caller, result) = oneshot::channel();
        self.submit(streams, record, AppendListener::Caller(caller));
        outcome(result)
    }

    /// [`RecordAppender::append`], for a commit whose playback no call waits for.
    pub(crate) fn commit(
        &self,
        commit: Commit<'_>,
    ) -> Result<impl Future<Output = Result<Offset, Error>> + use<>, Error> {
        let streams = commit.streams();
        let record = LogRecord { ticket: None, body: Body::Commit(commit) }.encode()?;
        Ok(self.append(&streams, &record))
    }

    /// Appends until `stop`, and then until all that was queued has been answered.
    pub(crate) async fn run(&self, client: &Client, stop: &CancellationToken) {
        let append = |streams: Streams, mut batch: OpenEntry| async move {
            record::pad_entry(&mut batch.entry, self.pad_to);
            let result = client.multiappend(&streams, batch.entry).await.map_err(Error::from);
            self.finish(streams, result.as_ref().err());
            batch.listeners.into_iter().for_each(|listener| listener.tell(&result));
        };
        let (mut in_flight, mut stopping) = (FuturesUnordered::new(), false);
        loop {
            while in_flight.len() < MAX_IN_FLIGHT
                && let Some((streams, batch)) = self.take()
            {
                in_flight.push(append(streams, batch));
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

    fn take(&self) -> Option<(Streams, OpenEntry)> {
        let StreamQueues { queues, ready, .. } = &mut *lock(&self.queues);
        loop {
            let streams = ready.pop_front()?;
            let Some(queue) = queues.get_mut(&streams) else { continue };
            if (queue.waiting.len() > 1 || queue.in_flight < EAGER_ENTRIES)
                && let Some(batch) = queue.waiting.pop_front()
            {
                queue.in_flight += 1;
                if !queue.waiting.is_empty() {
                    ready.push_back(streams.clone());
                }
                return Some((streams, batch));
            }
        }
    }

    fn finish(&self, streams: Streams, failure: Option<&Error>) {
        let mut guard = lock(&self.queues);
        let StreamQueues { queues, ready, .. } = &mut *guard;
        let Some(queue) = queues.get_mut(&streams) else { return };
        queue.in_flight -= 1;
        // What is queued behind a failure would only wait as long again, to fail in the same way.
        let unsent = failure.map(|error| (std::mem::take(&mut queue.waiting), error.clone()));
        if !queue.waiting.is_empty() {
            ready.push_back(streams);
        } else if queue.in_flight == 0 {
            queues.remove(&streams);
        }
        drop(guard);
        if let Some((batches, error)) = unsent {
            let result = Err(error.harmless());
            batches.into_iter().flat_map(|batch| batch.listeners).for_each(|n| n.tell(&result));
        }
    }
}
