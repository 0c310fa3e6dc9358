//! Claiming messages.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::BoxFuture;
use milonga_runtime::{Error, Handle};
use tokio::sync::{Mutex, Notify};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::QueueError;
use super::delivery::{Delivery, MessageClaim};
use super::view::{QueueOp, QueueOutput, QueueUpdate, QueueView};
use crate::lease::{self, KeepAlive, Moment};

/// Claims the messages of a [`Queue`](super::Queue). While it lives, it also takes back those of
/// dead workers, and ends the pauses before retries. Share one among a process's tasks.
#[derive(Debug)]
pub struct Worker<T> {
    state: Arc<WorkerState>,
    types: PhantomData<fn() -> T>,
}

impl<T> Clone for Worker<T> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), types: PhantomData }
    }
}

#[derive(Debug)]
struct WorkerState {
    handle: Handle<QueueView>,
    ttl: Duration,
    /// Of the tasks that wait in one way, only the first watches the queue, so a message wakes one.
    turns: [Mutex<()>; 2],
    /// The claims in flight. No more are sent than there are messages for.
    claiming: AtomicUsize,
    answered: Notify,
    stopped: CancellationToken,
    _expiry_task: AbortOnDropHandle<Error>,
}

/// One of the claims in flight.
struct Claiming<'a>(&'a WorkerState);

impl Drop for Claiming<'_> {
    fn drop(&mut self) {
        self.0.claiming.fetch_sub(1, SeqCst);
        self.0.answered.notify_waiters();
    }
}

impl<T> Worker<T> {
    pub(super) fn new(handle: Handle<QueueView>, ttl: Duration) -> Self {
        Self { state: WorkerState::start(handle, ttl), types: PhantomData }
    }

    /// Waits for a message, without polling and through any failure of the log.
    ///
    /// If the future is dropped just as it gets one, that is delivered again when its claim runs out.
    pub async fn claim(&self) -> Result<Delivery<T>, QueueError> {
        self.state.next(false).await?.map(Delivery::new).ok_or(QueueError::Stopped)
    }

    /// The same, but it gives none once no message is ready, claimed or due for a retry.
    pub async fn claim_until_drained(&self) -> Result<Option<Delivery<T>>, Error> {
        Ok(self.state.next(true).await?.map(Delivery::new))
    }

    /// Has every claim that waits, now or later, give none or [`QueueError::Stopped`]. Unlike
    /// dropping them, it loses no message that is on its way.
    pub fn stop(&self) {
        self.state.stopped.cancel();
    }
}

impl WorkerState {
    fn start(handle: Handle<QueueView>, ttl: Duration) -> Arc<Self> {
        let (turns, claiming, answered, stopped) = Default::default();
        let _expiry_task = lease::expiry_task(&handle);
        Arc::new(Self { handle, ttl, turns, claiming, answered, stopped, _expiry_task })
    }

    fn next(&self, until_drained: bool) -> BoxFuture<'_, Result<Option<MessageClaim>, Error>> {
        Box::pin(async move {
            while let Some((asked, output)) =
                lease::retry_transient(|| self.ask(until_drained)).await?
            {
                // Another process may have been quicker, or the claim have ended on its way.
                if let QueueOutput { message: Some(id), claim: Some((lease, message)) } = output {
                    let handle = self.handle.clone();
                    let keep_alive = KeepAlive::start(handle.clone(), lease, self.ttl, asked);
                    if keep_alive.confirmed().await.is_ok() {
                        return Ok(Some(MessageClaim { handle, lease, keep_alive, id, message }));
                    }
                }
            }
            Ok(None)
        })
    }

    /// Sends one claim, and gives when that was and what came of it.
    async fn ask(&self, until_drained: bool) -> Result<Option<(Moment, QueueOutput)>, Error> {
        let turn = self.stopped.run_until_cancelled(self.take_turn(until_drained)).await;
        let Some(_claiming) = turn.transpose()?.flatten() else { return Ok(None) };
        let (asked, claim) = (Moment::now(), QueueUpdate::placed(QueueOp::Claim(self.ttl)));
        Ok(Some((asked, self.handle.update(claim).await?)))
    }

    /// Waits until a claim is worth sending, or gives none for a queue that is drained.
    async fn take_turn(&self, until_drained: bool) -> Result<Option<Claiming<'_>>, Error> {
        let _turn = self.turns[usize::from(until_drained)].lock().await;
        let has_spare = |view: &QueueView| view.backlog.ready() > self.claiming.load(SeqCst);
        let verdict = |view: &QueueView| match has_spare(view) {
            true => Some(true),
            false => (until_drained && view.is_drained()).then_some(false),
        };
        let mut watch = std::pin::pin!(self.handle.wait_for(verdict));
        loop {
            let answered = self.answered.notified();
            if self.handle.read_stale(has_spare)? {
                break;
            }
            tokio::select! {
                biased;
                () = answered => {}
                is_worthwhile = &mut watch => match is_worthwhile? {
                    true => break,
                    false => return Ok(None),
                },
            }
        }
        self.claiming.fetch_add(1, SeqCst);
        Ok(Some(Claiming(self)))
    }
}
