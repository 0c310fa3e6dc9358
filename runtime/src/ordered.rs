//! Pipelined updates that apply in the order sent.
//!
//! An append that loses its offset takes a later one, so entries can land out of order. Each
//! update carries a number, and playback applies only the writer's next. Once one is rejected, no
//! later number of that run can ever follow it, so the writer sends them all again as a new run,
//! under new numbers, and none can apply twice.

use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use milonga_protocol::transport::answer;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use crate::limits::MAX_QUEUED;
use crate::pipeline::Receipt;
use crate::playback::Played;
use crate::raw_handle::RawHandle;
use crate::record::{Commit, Encoded, WriterOrder};
use crate::replica::ReplicaHandle;
use crate::{Error, Object, Runtime};

/// Updates past this many bytes in flight wait their turn, which bounds what one loss resends.
const WINDOW: usize = 16 << 20;
/// About the memory that an update takes beside its bytes, in the queue and in its reply's channel.
const OVERHEAD: usize = 512;

struct Queued {
    update: Encoded,
    reply: oneshot::Sender<Result<Played, Error>>,
    _room: OwnedSemaphorePermit,
}

/// Sends updates that apply once each, in the order of the calls, and are answered in that order.
///
/// If one fails, none after it is applied unless that one was, and the writer takes no more.
pub struct OrderedWriter<O> {
    raw: Arc<RawHandle>,
    /// None once an update could not be encoded.
    queue: Option<mpsc::UnboundedSender<Queued>>,
    room: Arc<Semaphore>,
    object: PhantomData<fn() -> O>,
}

impl<O> fmt::Debug for OrderedWriter<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OrderedWriter").field("name", &self.raw.name).finish_non_exhaustive()
    }
}

impl<O: Object> OrderedWriter<O> {
    pub(crate) fn new(raw: Arc<RawHandle>) -> Result<Self, Error> {
        let room = Arc::new(Semaphore::new(MAX_QUEUED));
        Ok(Self { queue: Some(OrderedPipeline::start(&raw)?), raw, room, object: PhantomData })
    }

    /// Queues an update during this call, and gives a future of its output. The update is applied
    /// even if that future or the writer is dropped, or the runtime is then closed. It is refused
    /// if [too many](MAX_QUEUED) have not been answered.
    pub fn send(
        &mut self,
        update: O::Update,
    ) -> impl Future<Output = Result<O::Output, Error>> + Send + use<O> {
        let told = enqueue(&self.raw, &mut self.queue, &self.room, self.raw.encode::<O>(&update));
        // Its sender is dropped only with the executor.
        let played =
            answer(told.map(|told| told.unwrap_or_else(|_| Err(Error::Closed.unknown(None)))));
        let raw = self.raw.clone();
        async move {
            let replica = raw.hosted()?;
            match played.await {
                // A new writer would not help.
                Err(Error::OrderBroken) if replica.is_deleted() => Err(replica.deleted()),
                played => Ok(replica.output::<O>(played?)?.1),
            }
        }
    }

    /// Refuses every later update. An object calls this when it cannot even build one.
    pub fn refuse_more(&mut self) {
        self.queue = None;
    }
}

/// Gives what becomes of an update. If it cannot be queued, none after it can.
fn enqueue(
    raw: &RawHandle,
    queue: &mut Option<mpsc::UnboundedSender<Queued>>,
    room: &Arc<Semaphore>,
    update: Result<Encoded, Error>,
) -> oneshot::Receiver<Result<Played, Error>> {
    let (reply, played) = oneshot::channel();
    let update = update.and_then(|update| {
        let room = room.clone().try_acquire_many_owned((update.bytes.len() + OVERHEAD) as u32);
        Ok((update, room.map_err(|_| Error::overrun())?))
    });
    let (reply, refusal) = match (update, &queue) {
        (Err(error), _) => (reply, error),
        (Ok(_), None) => (reply, Error::OrderBroken),
        (Ok((update, _room)), Some(queue)) => match queue.send(Queued { update, reply, _room }) {
            Ok(()) => return played,
            Err(unsent) if raw.runtime.core().closing.is_cancelled() => {
                (unsent.0.reply, Error::Closed)
            }
            Err(unsent) => (unsent.0.reply, Error::OrderBroken),
        },
    };
    *queue = None;
    let _ = reply.send(Err(refusal));
    played
}

struct OrderedPipeline {
    replica: Arc<ReplicaHandle>,
    /// The next update's.
    order: WriterOrder,
    sent: VecDeque<(Queued, Receipt<Played>)>,
    bytes: usize,
}

impl OrderedPipeline {
    fn start(raw: &RawHandle) -> Result<mpsc::UnboundedSender<Queued>, Error> {
        let (replica, core) = (raw.hosted()?.clone(), raw.runtime.core());
        let (queue, queued) = mpsc::unbounded_channel();
        let order = WriterOrder { writer: core.random(), number: 0, starts_run: true };
        let pipeline = Self { replica, order, sent: VecDeque::new(), bytes: 0 };
        core.writers.spawn_on(pipeline.run(raw.runtime.clone(), queued), &core.executor);
        Ok(queue)
    }

    /// It holds the runtime open until the writer is dropped and all that was queued is answered.
    async fn run(mut self, runtime: Runtime, mut queued: mpsc::UnboundedReceiver<Queued>) {
        let mut closing = pin!(runtime.core().closing.cancelled());
        let mut is_drained = false;
        loop {
            let is_open = !queued.is_closed();
            let first = OptionFuture::from(self.sent.front_mut().map(|(_, played)| played));
            tokio::select! {
                biased;
                Some(played) = first => match played {
                    Ok(Played::Rejected) => self.resend(),
                    Ok(played @ Played::Applied(..)) => self.answer(Ok(played)),
                    ended => break self.answer(ended),
                },
                next = queued.recv(), if self.bytes < WINDOW && !is_drained => match next {
                    Some(next) => self.send(next),
                    None => is_drained = true,
                },
                () = &mut closing, if is_open => queued.close(),
                else => return,
            }
        }
        // Each of those in flight applies only if all before it did, whatever its caller was told.
        queued.close();
        while let Some((_, played)) = self.sent.front_mut() {
            let played = played.await.and_then(|played| match played {
                Played::Rejected => Err(Error::OrderBroken),
                _ => Ok(played),
            });
            self.answer(played);
        }
        while let Some(unsent) = queued.recv().await {
            let _ = unsent.reply.send(Err(Error::OrderBroken));
        }
    }

    fn send(&mut self, mut queued: Queued) {
        // In another class's lane it would overtake those in flight, and be rejected.
        if let Some((last, _)) = self.sent.back() {
            queued.update.class = queued.update.class.min(last.update.class);
        }
        let order = Some(self.order);
        let commit = Commit { order, ..Commit::of(queued.update.write(self.replica.id)) };
        let played = self.replica.commit(commit).unwrap_or_else(Receipt::failed);
        (self.order.number, self.order.starts_run) = (self.order.number + 1, false);
        self.bytes += queued.update.bytes.len();
        self.sent.push_back((queued, played));
    }

    fn answer(&mut self, played: Result<Played, Error>) {
        if let Some((queued, _)) = self.sent.pop_front() {
            self.bytes -= queued.update.bytes.len();
            let _ = queued.reply.send(played);
        }
    }

    /// Starts a new run from the first in flight, which was rejected. All before it are applied.
    fn resend(&mut self) {
        self.order.starts_run = true;
        self.bytes = 0;
        for (queued, _) in std::mem::take(&mut self.sent) {
            self.send(queued);
        }
    }
}
