//! Locks that are leases, with fencing tokens.

mod guard;
mod request;
mod view;

use std::future::pending;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use milonga_runtime::{Error, Handle, Open};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

pub use self::guard::LockGuard;
use self::guard::Stake;
pub use self::request::{LockMode, LockRequest};
use self::view::{Change, Table, Update};
use crate::lease::{self, LeaseId, Moment};

/// Expires the dead, from the first time that a caller has to wait.
type Patrol = OnceLock<AbortOnDropHandle<Error>>;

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
    handle: Handle<Table>,
    patrol: Arc<Patrol>,
}

impl Open for Locks {
    type Object = Table;

    fn from_handle(handle: Handle<Table>) -> Self {
        Self { handle, patrol: Arc::default() }
    }
}

/// Why a call on [`Locks`] failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LockError {
    /// The holder was expired, and another may have had the lock since.
    #[error("the lock has been lost")]
    Lost,
    /// The request is out of bounds. The field is the cause.
    #[error("{0}")]
    Invalid(String),
    /// The runtime failed. A claim that this leaves behind runs out by itself.
    #[error(transparent)]
    Runtime(#[from] Error),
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
    pub fn handle(&self) -> &Handle<Table> {
        &self.handle
    }

    /// Waits for the locks, without polling. A name stands for that lock, exclusively.
    ///
    /// One append gets it a place, which it keeps through any failure of the log. Dropping the future
    /// gives that up or, during the append, leaves it to run out.
    pub async fn acquire(&self, request: impl Into<LockRequest>) -> Result<LockGuard, LockError> {
        self.wait(&request.into(), pending()).await?.ok_or(LockError::Lost)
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
        self.wait(&request.into(), sleep(patience)).await
    }

    /// Takes the locks unless a living holder or waiter is in the way.
    ///
    /// To know that, it watches them until one renews or all have ended. So a refusal takes up to
    /// a third of their time to live, and a dead holder's place the whole of it.
    pub async fn try_acquire(
        &self,
        request: impl Into<LockRequest>,
    ) -> Result<Option<LockGuard>, LockError> {
        let request = request.into();
        let asked = match self.ask(&request, false).await? {
            Err(blockers) if all_expire(&self.handle, &blockers).await? => {
                self.ask(&request, false).await?
            }
            asked => asked,
        };
        let Ok(stake) = asked else { return Ok(None) };
        Ok(stake
            .granted(&self.patrol)
            .await?
            .map(|token| LockGuard::new(stake, token, request.longest_hold)))
    }

    /// Every holder and waiter, by lock and then in the order that they asked. One that has died
    /// is listed until another wants its lock.
    pub async fn list(&self) -> Result<Vec<LockClaim>, Error> {
        let table = self.handle.read(Table::clone).await?;
        let lines =
            table.locks.iter().flat_map(|(name, it)| it.all.iter().map(move |id| (name, id)));
        let describe = |(name, id): (&String, &LeaseId)| {
            let claim = table.claims.get(*id)?;
            let (mode, label) = (*claim.locks.get(name)?, claim.label.clone());
            Some(LockClaim { name: name.clone(), mode, owner: id.0, token: claim.token, label })
        };
        Ok(lines.filter_map(describe).collect())
    }

    /// Makes a claim, or else gives those in the way of one that does not wait.
    async fn ask(
        &self,
        request: &LockRequest,
        waits: bool,
    ) -> Result<Result<Stake, Vec<LeaseId>>, LockError> {
        let (ttl, asked) = (request.ttl, Moment::now());
        let ask = Change::Ask { claim: request.claim()?, ttl, waits };
        let answer = self.handle.update(Update::placed(&self.handle, ask)).await?;
        Ok(answer.claim.map(|id| Stake::new(&self.handle, id, ttl, asked)).ok_or(answer.blockers))
    }

    /// Gives none once `impatience` ends. A waiter that was expired asks again.
    async fn wait(
        &self,
        request: &LockRequest,
        impatience: impl Future<Output = ()>,
    ) -> Result<Option<LockGuard>, LockError> {
        let mut impatience = std::pin::pin!(impatience);
        while let Ok(stake) = self.ask(request, true).await? {
            let token = tokio::select! {
                biased;
                token = stake.granted(&self.patrol) => token?,
                () = &mut impatience => break,
            };
            if let Some(token) = token {
                return Ok(Some(LockGuard::new(stake, token, request.longest_hold)));
            }
        }
        Ok(None)
    }
}

/// Says whether all these claims end before any is renewed.
async fn all_expire(handle: &Handle<Table>, claims: &[LeaseId]) -> Result<bool, Error> {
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
