//! Claiming messages.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use milonga_runtime::{Error, Handle};
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::Delivery;
use super::view::{Answer, Change, Update, Work};
use crate::lease::{self, Keeper};

/// The pause before it looks again, after the log has failed it for the client's whole timeout.
const RETRY: Duration = Duration::from_millis(100);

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
    _police: AbortOnDropHandle<Error>,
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
        let watched = handle.clone();
        let police = tokio::spawn(async move { lease::police(&watched).await });
        let (turns, claiming, answered) = Default::default();
        let _police = AbortOnDropHandle::new(police);
        let shared = Shared { handle, ttl, turns, claiming, answered, _police };
        Self { shared: Arc::new(shared), types: PhantomData }
    }

    /// Waits for a message, without polling and through any failure of the log.
    ///
    /// If the future is dropped just as it gets one, that is delivered again when its claim runs out.
    pub async fn claim(&self) -> Result<Delivery<T>, Error> {
        loop {
            if let Some(delivery) = self.next(false).await? {
                return Ok(delivery);
            }
        }
    }

    /// The same, but it gives none once no message is ready, claimed or due for a retry.
    pub async fn claim_until_drained(&self) -> Result<Option<Delivery<T>>, Error> {
        self.next(true).await
    }

    async fn next(&self, until_drained: bool) -> Result<Option<Delivery<T>>, Error> {
        let Shared { handle, ttl, .. } = &*self.shared;
        loop {
            let attempt = async {
                let Some(_claiming) = self.shared.take_turn(until_drained).await? else {
                    return Ok(None);
                };
                let asked = Instant::now();
                Ok(Some((asked, handle.update(Update(Change::Claim(*ttl))).await?)))
            };
            match attempt.await {
                Ok(Some((asked, Answer { message: Some(id), claim: Some((lease, letter)) }))) => {
                    let keeper = Keeper::start(handle.clone(), lease, *ttl, asked);
                    return Ok(Some(Delivery::new(handle.clone(), lease, keeper, id, letter)));
                }
                // Another process was quicker.
                Ok(Some(_)) => {}
                Ok(None) => return Ok(None),
                Err(error) if lease::is_passing(&error) => sleep(RETRY).await,
                Err(error) => return Err(error),
            }
        }
    }
}

impl Shared {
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
