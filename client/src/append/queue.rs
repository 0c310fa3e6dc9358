//! Forming runs of the entries of concurrent callers.
//!
//! No timer waits for company. Entries gather while earlier runs are in flight.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use milonga_protocol::transport::gather;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::entries::{Entries, OpenEntries, StreamSet};
use super::receipt::{Completion, Receipt};
use super::run::{Order, Run};
use crate::Error;
use crate::context::CallContext;

/// The bytes of the entries that have not ended. Past this, callers wait.
const MAX_HELD: usize = 16 << 20;
/// A run takes no payload that would bring it past this, unless it is ordered. It then stays in the
/// CPU's cache on its way to every unit.
const RUN_BYTES: usize = 256 << 10;
/// An ordered run's rate follows its size.
const ORDERED_RUN_BYTES: usize = 896 << 10;
/// With this many runs in flight, the next waits until it is full.
const EAGER_RUNS: usize = 3;
/// It waits no longer than this for runs that may be stuck.
const LINGER: Duration = Duration::from_millis(10);

/// The run that takes entries.
struct OpenRun {
    entries: OpenEntries,
    completion: Arc<Completion>,
    cost: usize,
}

#[derive(Default)]
struct RunQueue {
    /// Each with the room that it takes.
    full: VecDeque<(Run, usize)>,
    open: Option<OpenRun>,
    /// The entries and the bytes of the last run.
    last_len: (usize, usize),
    /// Why it takes no more entries.
    closed: Option<Error>,
}

struct Shared {
    order: Order,
    queue: Mutex<RunQueue>,
    has_run: Notify,
    room: Semaphore,
}

/// Takes entries, for a task of its own that appends them.
pub(crate) struct Appender {
    shared: Arc<Shared>,
    /// How long a caller waits for room.
    patience: Duration,
    task: JoinHandle<()>,
}

impl Appender {
    pub(crate) fn new(context: CallContext, order: Order) -> Self {
        let (queue, has_run, room) = (Mutex::default(), Notify::new(), Semaphore::new(MAX_HELD));
        let shared = Arc::new(Shared { order, queue, has_run, room });
        // An ordered run that fails ends the wait, by closing the queue.
        let patience = if order == Order::Any { context.timeout } else { Duration::MAX };
        let runtime = context.tracker.runtime.clone();
        Self { task: runtime.spawn(Sender(shared.clone()).run(context)), shared, patience }
    }

    /// Queues an entry, once there is room for it.
    #[inline]
    pub(crate) async fn send(&self, streams: &StreamSet, payload: Bytes) -> Result<Receipt, Error> {
        let cost = streams.cost(&payload)?;
        match self.shared.room.try_acquire_many(cost as u32) {
            Ok(room) => room.forget(),
            Err(_) => self.wait_for_room(cost).await?,
        }
        self.shared.push(streams, payload, cost)
    }

    fn wait_for_room(&self, cost: usize) -> BoxFuture<'_, Result<(), Error>> {
        async move {
            match timeout(self.patience, self.shared.room.acquire_many(cost as u32)).await {
                Ok(Ok(room)) => room.forget(),
                // The queue is closed, and will say why.
                Ok(Err(_)) => {}
                Err(_) => {
                    return Err(Error::Unavailable("earlier appends have left no room".into()));
                }
            }
            Ok(())
        }
        .boxed()
    }

    /// Why it takes no more entries, if it does not.
    pub(super) fn failure(&self) -> Option<Error> {
        self.shared.queue().closed.clone()
    }
}

impl Drop for Appender {
    /// Nobody is left to wait for the calls of a client. But receipts outlive their producer.
    fn drop(&mut self) {
        match self.shared.order {
            Order::Any => self.task.abort(),
            Order::Given => {
                self.shared.queue().closed.get_or_insert(Error::Abandoned);
                self.shared.has_run.notify_one();
            }
        }
    }
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, RunQueue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn push(&self, streams: &StreamSet, payload: Bytes, cost: usize) -> Result<Receipt, Error> {
        let most = if self.order == Order::Any { RUN_BYTES } else { ORDERED_RUN_BYTES };
        let queue = &mut *self.queue();
        if let Some(error) = &queue.closed {
            return Err(if self.order == Order::Any { error.clone() } else { Error::Abandoned });
        }
        if !queue.open.as_ref().is_some_and(|open| open.entries.has_room(streams, &payload, most)) {
            queue.close_run(self.order);
            self.has_run.notify_one();
        }
        if payload.len() > most / 2 && queue.open.is_none() {
            let (entries, completion) = (Entries::of_one(streams, payload), Arc::default());
            queue
                .full
                .push_back((Run::new(entries, self.order, None, Arc::clone(&completion)), cost));
            return Ok(Receipt::new(completion, 0));
        }
        let open = queue.open.get_or_insert_with(|| {
            let entries = OpenEntries::with_capacity(queue.last_len);
            OpenRun { entries, completion: Arc::default(), cost: 0 }
        });
        let receipt = Receipt::new(open.completion.clone(), open.entries.len().0);
        open.entries.push(streams, &payload);
        open.cost += cost;
        Ok(receipt)
    }

    /// The next run, if it is to go beside this many. Otherwise, whether one is waiting.
    fn take(&self, in_flight: usize) -> Result<(Run, usize), bool> {
        let mut queue = self.queue();
        if self.order == Order::Given && in_flight > 0 {
            return Err(false);
        }
        if queue.full.is_empty() && in_flight < EAGER_RUNS {
            queue.close_run(self.order);
        }
        queue.full.pop_front().ok_or(queue.open.is_some())
    }

    /// Takes no more entries, since `failure` happened, and ends those that wait with `error`.
    fn close(&self, failure: Error, error: &Error) {
        let mut queue = self.queue();
        queue.closed.get_or_insert(failure);
        queue.close_run(self.order);
        queue.full.drain(..).for_each(|(mut run, _)| run.end(error.clone()));
        self.room.close();
    }
}

impl RunQueue {
    fn has_ended(&self) -> bool {
        self.closed.is_some() && self.full.is_empty() && self.open.is_none()
    }

    fn close_run(&mut self, order: Order) {
        if let Some(OpenRun { entries, completion, cost }) = self.open.take() {
            self.last_len = entries.len();
            self.full.push_back((Run::new(entries.close(), order, None, completion), cost));
        }
    }
}

/// The task's end of the queue, which it closes however the task ends.
struct Sender(Arc<Shared>);

impl Drop for Sender {
    fn drop(&mut self) {
        self.0.close(Error::shut_down(), &Error::shut_down());
    }
}

impl Sender {
    async fn run(self, context: CallContext) {
        let (shared, context, mut in_flight) = (&*self.0, &context, FuturesUnordered::new());
        let append = |(mut run, cost): (Run, usize)| async move {
            // It is closed before the run's callers hear of the failure.
            if let (Err(failure), Order::Given) = (run.append(context).await, shared.order) {
                shared.close(failure, &Error::Abandoned);
            }
            shared.room.add_permits(cost);
        };
        loop {
            let is_waiting = loop {
                match shared.take(in_flight.len()) {
                    Ok(run) => in_flight.push(append(run)),
                    Err(is_waiting) => break is_waiting,
                }
            };
            if in_flight.is_empty() && shared.queue().has_ended() {
                return;
            }
            tokio::select! {
                biased;
                Some(()) = in_flight.next() => {}
                () = shared.has_run.notified() => gather().await,
                () = async { sleep(LINGER).await }, if is_waiting => {
                    shared.queue().close_run(shared.order);
                }
            }
        }
    }
}
