//! Forming runs of the entries of concurrent callers.
//!
//! No timer waits for company. Entries gather while earlier runs are in flight.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use milonga_protocol::transport::gather;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout};

use super::entries::StreamSet;
use super::lane::{ClosedRun, Lane, thread_number};
use super::receipt::{Receipt, Wakeups};
use super::run::Order;
use crate::Error;
use crate::context::CallContext;

/// The bytes of the entries that have not ended. Past this, callers wait.
const MAX_HELD: usize = 16 << 20;
/// A lane takes this much more of that room than it needs, so that it seldom has to ask.
const ROOM_AHEAD: usize = 32 << 10;
const MAX_LANES: usize = 16;
/// With this many runs in flight, the next waits until it is full.
const EAGER_RUNS: usize = 3;
/// It waits no longer than this for runs that are stuck, or that other lanes keep filling.
const LINGER: Duration = Duration::from_millis(10);

/// Callers that are woken before other tasks get a turn. The connections, and so the runs in flight,
/// would otherwise wait behind thousands.
const WAKEUPS_AT_ONCE: usize = 128;

#[repr(align(128))]
struct CacheAligned<T>(T);

#[derive(Default)]
struct RunQueue {
    runs: VecDeque<ClosedRun>,
    /// Why it takes no more entries.
    failure: Option<Error>,
    /// Whether the task is to end once it has sent all.
    is_dropped: bool,
}

/// A lane is locked before the queue.
struct Shared {
    order: Order,
    lanes: Vec<CacheAligned<Mutex<Lane>>>,
    queue: Mutex<RunQueue>,
    has_run: Notify,
    room: Semaphore,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
        let runtime = context.tracker.runtime.clone();
        let (lanes, patience) = match order {
            Order::Any => (2 * runtime.metrics().num_workers() - 1, context.timeout),
            // A run that fails ends the wait, by closing the queue.
            Order::Given => (1, Duration::MAX),
        };
        let lane = |_| CacheAligned(Mutex::new(Lane::new(order)));
        let lanes = (0..lanes.next_power_of_two().min(MAX_LANES)).map(lane).collect();
        let (queue, has_run, room) = (Mutex::default(), Notify::new(), Semaphore::new(MAX_HELD));
        let shared = Arc::new(Shared { order, lanes, queue, has_run, room });
        Self { task: runtime.spawn(Sender(shared.clone()).run(context)), shared, patience }
    }

    /// Queues an entry, once there is room for it.
    #[inline]
    pub(crate) async fn send(&self, streams: &StreamSet, payload: Bytes) -> Result<Receipt, Error> {
        let cost = streams.cost(&payload)?;
        match self.shared.push(streams, payload, cost, 0) {
            Ok(pushed) => pushed,
            Err(payload) => self.send_later(streams, payload, cost).await,
        }
    }

    fn send_later<'a>(
        &'a self,
        streams: &'a StreamSet,
        payload: Bytes,
        cost: usize,
    ) -> BoxFuture<'a, Result<Receipt, Error>> {
        let no_room = || Error::Unavailable("earlier appends have left no room".into());
        async move {
            let room = timeout(self.patience, self.shared.room.acquire_many(cost as u32)).await;
            // If there is none, the lane is closed, and will say why.
            room.map_err(|_| no_room())?.into_iter().for_each(|room| room.forget());
            self.shared.push(streams, payload, cost, cost).unwrap_or_else(|_| Err(no_room()))
        }
        .boxed()
    }

    /// The error of the first ordered entry that has failed.
    pub(super) fn failure(&self) -> Option<Error> {
        lock(&self.shared.queue).failure.clone()
    }
}

impl Drop for Appender {
    /// Nobody is left to wait for the calls of a client. But receipts outlive their producer.
    fn drop(&mut self) {
        match self.shared.order {
            Order::Any => self.task.abort(),
            Order::Given => {
                lock(&self.shared.queue).is_dropped = true;
                self.shared.has_run.notify_one();
            }
        }
    }
}

impl Shared {
    /// Queues an entry that brings this much `room`, or gives its payload back if there is too little.
    fn push(
        &self,
        streams: &StreamSet,
        payload: Bytes,
        cost: usize,
        room: usize,
    ) -> Result<Result<Receipt, Error>, Bytes> {
        let mut lane = lock(&self.lanes[thread_number() & (self.lanes.len() - 1)].0);
        if lane.is_closed {
            return Ok(Err(if self.order == Order::Any {
                Error::shut_down()
            } else {
                Error::Abandoned
            }));
        }
        lane.room += room;
        if lane.room < cost {
            let more = cost - lane.room + ROOM_AHEAD;
            let Ok(room) = self.room.try_acquire_many(more as u32) else { return Err(payload) };
            room.forget();
            lane.room += more;
        }
        Ok(Ok(lane.push(streams, payload, cost, |full| {
            lock(&self.queue).runs.extend(full.into_iter().flatten());
            self.has_run.notify_one();
        })))
    }

    /// Makes a run of whatever each lane has.
    fn close_runs(&self) {
        for CacheAligned(lane) in &self.lanes {
            let mut lane = lock(lane);
            lane.close_run().into_iter().for_each(|run| lock(&self.queue).runs.push_back(run));
        }
    }

    /// The next run, if one is to go beside this many.
    fn take(&self, in_flight: usize) -> Option<ClosedRun> {
        if self.order == Order::Given && in_flight > 0 {
            return None;
        }
        if in_flight < EAGER_RUNS && lock(&self.queue).runs.is_empty() {
            self.close_runs();
        }
        lock(&self.queue).runs.pop_front()
    }

    /// Whether entries wait that could go without the runs in flight.
    fn is_lingering(&self) -> bool {
        self.order == Order::Any && self.lanes.iter().any(|lane| !lock(&lane.0).is_empty())
    }

    /// Takes no more entries, since `failure` happened, and ends those that wait with `error`.
    fn close(&self, failure: Error, error: &Error) {
        lock(&self.queue).failure.get_or_insert(failure);
        self.lanes.iter().for_each(|lane| lock(&lane.0).is_closed = true);
        self.close_runs();
        let waiting = std::mem::take(&mut lock(&self.queue).runs);
        waiting.into_iter().for_each(|(mut run, _)| run.end(error.clone()));
        self.room.close();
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
        let append = |(mut run, cost): ClosedRun| async move {
            // It is closed before the run's callers hear of the failure.
            if let (Err(failure), Order::Given) = (run.append(context).await, shared.order) {
                shared.close(failure, &Error::Abandoned);
            }
            shared.room.add_permits(cost);
            run.report()
        };
        let (mut wakeups, mut linger_until) = (Wakeups::default(), None);
        loop {
            // Read first, so that no entry can come between the last look and the end.
            let is_dropped = lock(&shared.queue).is_dropped;
            if linger_until.take_if(|until| *until <= Instant::now()).is_some() {
                shared.close_runs();
            }
            while let Some(run) = shared.take(in_flight.len()) {
                in_flight.push(append(run));
            }
            let is_lingering = in_flight.len() >= EAGER_RUNS && shared.is_lingering();
            linger_until =
                is_lingering.then(|| linger_until.unwrap_or_else(|| Instant::now() + LINGER));
            if is_dropped && in_flight.is_empty() {
                return;
            }
            if wakeups.wake(WAKEUPS_AT_ONCE) {
                gather().await;
                while let Some(Some(ended)) = in_flight.next().now_or_never() {
                    wakeups.add(ended);
                }
                continue;
            }
            tokio::select! {
                biased;
                Some(ended) = in_flight.next() => wakeups.add(ended),
                () = shared.has_run.notified() => gather().await,
                Some(()) = async { OptionFuture::from(linger_until.map(sleep_until)).await } => {}
            }
        }
    }
}
