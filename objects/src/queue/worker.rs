//! Claiming messages.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use milonga_runtime::{Error, Handle};
use tokio::sync::{Mutex, Notify};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::view::{Answer, Change, Update, Work};
use super::{Delivery, QueueError};
use crate::lease::{self, Keeper, Moment};

/// Claims the messages of a [`Queue`](super::Queue). While it lives, it also takes back those of
/// dead workers, and ends the pauses before retries. Share one among a process's tasks.
#[derive(Debug)]
pub struct Worker<T> {
    shared: Arc<Shared>,
    types: PhantomData<fn() -> T>,
}

impl<T> Clone for Worker<T> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), types: PhantomData }
    }
}

#[derive(Debug)]
struct Shared {
    handle: Handle<Work>,
    ttl: Duration,
    /// Of the tasks that wait in one way, only the first watches the queue, so a message wakes one.
    turns: [Mutex<()>; 2],
    /// The claims in flight. No more are sent than there are messages for.
    claiming: AtomicUsize,
    answered: Notify,
    stopped: CancellationToken,
    _patrol: AbortOnDropHandle<Error>,
}

/// One of the claims in flight.
struct Claiming<'a>(&'a Shared);

impl Drop for Claiming<'_> {
    fn drop(&mut self) {
        self.0.claiming.fetch_sub(1, SeqCst);
        self.0.answered.notify_waiters();
    }
}

impl<T> Worker<T> {
    pub(super) fn new(handle: Handle<Work>, ttl: Duration) -> Self {
        let ((turns, claiming, answered, stopped), _patrol) =
            (Default::default(), lease::patrol(&handle));
        let shared = Shared { handle, ttl, turns, claiming, answered, stopped, _patrol };
        Self { shared: Arc::new(shared), types: PhantomData }
    }

    /// Waits for a message, without polling and through any failure of the log.
    ///
    /// If the future is dropped just as it gets one, that is delivered again when its claim runs out.
    pub async fn claim(&self) -> Result<Delivery<T>, QueueError> {
        self.next(false).await?.ok_or(QueueError::Stopped)
    }

    /// The same, but it gives none once no message is ready, claimed or due for a retry.
    pub async fn claim_until_drained(&self) -> Result<Option<Delivery<T>>, Error> {
        self.next(true).await
    }

    /// Has every claim that waits, now or later, give none or [`QueueError::Stopped`]. Unlike
    /// dropping them, it loses no message that is on its way.
    pub fn stop(&self) {
        self.shared.stopped.cancel();
    }

    async fn next(&self, until_drained: bool) -> Result<Option<Delivery<T>>, Error> {
        let Shared { handle, ttl, .. } = &*self.shared;
        while let Some((asked, answer)) = lease::outwait(|| self.shared.ask(until_drained)).await? {
            // Another process may have been quicker, or the answer so slow that the claim has ended.
            if let Answer { message: Some(id), claim: Some((lease, letter)) } = answer {
                let keeper = Keeper::start(handle.clone(), lease, *ttl, asked);
                if keeper.confirmed().await.is_ok() {
                    return Ok(Some(Delivery::new(handle.clone(), lease, keeper, id, letter)));
                }
            }
        }
        Ok(None)
    }
}

impl Shared {
    /// Sends one claim, and gives when that was and what came of it.
    async fn ask(&self, until_drained: bool) -> Result<Option<(Moment, Answer)>, Error> {
        let turn = self.stopped.run_until_cancelled(self.take_turn(until_drained)).await;
        let Some(_claiming) = turn.transpose()?.flatten() else { return Ok(None) };
        let (asked, claim) = (Moment::now(), Update::placed(&self.handle, Change::Claim(self.ttl)));
        Ok(Some((asked, self.handle.update(claim).await?)))
    }

    /// Waits until a claim is worth sending, or gives none for a queue that is drained.
    async fn take_turn(&self, until_drained: bool) -> Result<Option<Claiming<'_>>, Error> {
        let _turn = self.turns[usize::from(until_drained)].lock().await;
        let has_spare = |work: &Work| work.backlog.ready() > self.claiming.load(SeqCst);
        let verdict = |work: &Work| match has_spare(work) {
            true => Some(true),
            false => (until_drained && work.is_drained()).then_some(false),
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
