//! Locks that are leases, with fencing tokens.

mod error;
mod guard;
mod request;
mod view;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use milonga_runtime::{AnyHandle, AsHandle, Error, Handle, Open};
use tokio::time::sleep;

pub use self::error::LockError;
pub use self::guard::LockGuard;
use self::guard::{ExpiryTask, LeasedClaim};
pub use self::request::LockRequest;
pub use self::view::LockMode;
use self::view::{LocksOp, LocksUpdate, LocksView};
use crate::lease::{self, LeaseId, Moment};

/// A table of locks, each known by its name. Callers are served in the order that they asked.
///
/// ```no_run
/// # use milonga_objects::{Counter, LockError, Locks, Runtime};
/// # async fn example(runtime: Runtime, runs: Counter) -> Result<(), LockError> {
/// let locks: Locks = runtime.open("locks").await?;
/// let guard = locks.acquire("nightly").await?;
/// runtime
///     .transact(async |tx| {
///         guard.require_in(tx).await?;
///         Ok::<_, LockError>(runs.add_in(tx, 1)?)
///     })
///     .await?;
/// guard.release().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Locks {
    handle: Handle<LocksView>,
    expiry_task: Arc<ExpiryTask>,
}

impl AsHandle for Locks {
    fn as_handle(&self) -> AnyHandle<'_> {
        self.handle.as_handle()
    }
}

impl Open for Locks {
    type Object = LocksView;

    fn from_handle(handle: Handle<LocksView>) -> Self {
        Self { handle, expiry_task: Arc::default() }
    }
}

/// One holder of a lock, or one waiter.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockClaim {
    /// The lock.
    pub name: String,
    /// How it is wanted.
    pub mode: LockMode,
    /// See [`LockGuard::owner`].
    pub owner: u64,
    /// The fencing token, or none for a waiter.
    pub token: Option<u64>,
    /// See [`LockRequest::label`].
    pub label: String,
}

impl Locks {
    /// The handle beneath, for checkpoints and history.
    /// Its view, update and output types are not part of the stable interface.
    pub fn handle(&self) -> &Handle<LocksView> {
        &self.handle
    }

    /// Waits for the locks, without polling. A name stands for that lock, exclusively.
    ///
    /// One append gets it a place, which it keeps through any failure of the log. Dropping the future
    /// gives that up or, during the append, leaves it to run out.
    pub async fn acquire(&self, request: impl Into<LockRequest>) -> Result<LockGuard, LockError> {
        self.wait(request.into(), None).await?.ok_or(LockError::Lost)
    }

    /// Waits for the locks for `patience`, or as long as it takes to get a place, and then gives none.
    ///
    /// A dead holder is watched for as long as this handle lives. A process that does not stay must
    /// go on to [`Locks::try_acquire`], or none may ever see that holder run out.
    pub async fn acquire_within(
        &self,
        request: impl Into<LockRequest>,
        patience: Duration,
    ) -> Result<Option<LockGuard>, LockError> {
        self.wait(request.into(), Some(patience)).await
    }

    /// Takes the locks unless a living holder or waiter is in the way.
    ///
    /// To know that, it watches them until one renews or all have ended. So a refusal takes up to
    /// a third of their time to live, and a dead holder's place the whole of it.
    pub async fn try_acquire(
        &self,
        request: impl Into<LockRequest>,
    ) -> Result<Option<LockGuard>, LockError> {
        self.take_if_free(request.into()).await
    }

    /// Every holder and waiter, by lock and then in the order that they asked. One that has died
    /// is listed until another wants its lock.
    pub async fn list(&self) -> Result<Vec<LockClaim>, Error> {
        let table = self.handle.read(LocksView::clone).await?;
        let queues =
            table.locks.iter().flat_map(|(name, it)| it.all.iter().map(move |id| (name, id)));
        let describe = |(name, id): (&String, &LeaseId)| {
            let claim = table.claims.get(*id)?;
            let (mode, label) = (*claim.locks.get(name)?, claim.label.clone());
            Some(LockClaim { name: name.clone(), mode, owner: id.0, token: claim.token, label })
        };
        Ok(queues.filter_map(describe).collect())
    }

    /// Makes a claim, or else gives those in the way of one that does not wait.
    async fn ask(
        &self,
        request: &LockRequest,
        waits: bool,
    ) -> Result<Result<LeasedClaim, Vec<LeaseId>>, LockError> {
        let (ttl, asked) = (request.ttl, Moment::now());
        let ask = LocksOp::Ask { claim: request.claim()?, ttl, waits };
        let output = self.handle.update(LocksUpdate::placed(ask)).await?;
        Ok(output
            .claim
            .map(|id| LeasedClaim::new(&self.handle, id, ttl, asked))
            .ok_or(output.blockers))
    }

    /// Gives none once `patience` is spent. A waiter that was expired asks again.
    fn wait(&self, request: LockRequest, patience: Option<Duration>) -> Acquisition<'_> {
        Box::pin(async move {
            let mut deadline = std::pin::pin!(OptionFuture::from(patience.map(sleep)));
            while let Ok(claim) = self.ask(&request, true).await? {
                let token = tokio::select! {
                    biased;
                    token = claim.granted(&self.expiry_task) => token?,
                    _ = &mut deadline, if patience.is_some() => break,
                };
                if let Some(token) = token {
                    return Ok(Some(LockGuard::new(claim, token, request.longest_hold)));
                }
            }
            Ok(None)
        })
    }

    fn take_if_free(&self, request: LockRequest) -> Acquisition<'_> {
        Box::pin(async move {
            let asked = match self.ask(&request, false).await? {
                Err(blockers) if all_expire(&self.handle, &blockers).await? => {
                    self.ask(&request, false).await?
                }
                asked => asked,
            };
            let Ok(claim) = asked else { return Ok(None) };
            Ok(claim
                .granted(&self.expiry_task)
                .await?
                .map(|token| LockGuard::new(claim, token, request.longest_hold)))
        })
    }
}

type Acquisition<'a> = BoxFuture<'a, Result<Option<LockGuard>, LockError>>;

/// Says whether all these claims end before any is renewed.
async fn all_expire(handle: &Handle<LocksView>, claims: &[LeaseId]) -> Result<bool, Error> {
    let mut watches = FuturesUnordered::from_iter(
        claims.iter().map(|id| lease::expire_unless_renewed(handle, *id)),
    );
    while let Some(has_ended) = watches.next().await {
        if !has_ended? {
            return Ok(false);
        }
    }
    Ok(true)
}
