//! A caller's claim, from when it is made until it is released.

use std::sync::OnceLock;
use std::time::Duration;

use futures_util::future::BoxFuture;
use milonga_runtime::{Error, Handle, Transaction};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::error::LockError;
use super::view::{LocksOp, LocksUpdate, LocksView};
use crate::lease::{self, KeepAlive, Lapse, LeaseId, Moment};

/// Expires the dead, from the first time that a caller has to wait.
pub(super) type ExpiryTask = OnceLock<AbortOnDropHandle<Error>>;

/// A claim that is renewed while this lives, and released when it is dropped.
#[derive(Debug)]
pub(super) struct LeasedClaim {
    handle: Handle<LocksView>,
    pub(super) id: LeaseId,
    pub(super) keep_alive: KeepAlive,
    is_released: bool,
}

impl LeasedClaim {
    pub(super) fn new(
        handle: &Handle<LocksView>,
        id: LeaseId,
        ttl: Duration,
        asked: Moment,
    ) -> Self {
        let keep_alive = KeepAlive::start(handle.clone(), id, ttl, asked);
        Self { handle: handle.clone(), id, keep_alive, is_released: false }
    }

    /// Says whether it still stood.
    fn release(self) -> BoxFuture<'static, Result<bool, Error>> {
        async fn release(mut claim: LeasedClaim) -> Result<bool, Error> {
            let output = claim.handle.update(LocksUpdate(LocksOp::Release(claim.id))).await;
            claim.is_released = true;
            Ok(output?.claim.is_some())
        }
        Box::pin(release(self))
    }

    fn stands_in<'a>(
        &'a self,
        transaction: &'a mut Transaction,
    ) -> BoxFuture<'a, Result<bool, Error>> {
        Box::pin(self.id.stands_in(transaction, &self.handle))
    }

    /// The token once it is granted, or none if it has expired first.
    pub(super) async fn granted(&self, expiry_task: &ExpiryTask) -> Result<Option<u64>, Error> {
        let standing = |table: &LocksView| match table.claims.get(self.id) {
            Some(claim) => claim.token.map(Some),
            None => Some(None),
        };
        let token = match self.handle.read_stale(standing)? {
            Some(token) => token,
            None => {
                expiry_task.get_or_init(|| lease::expiry_task(&self.handle));
                lease::retry_transient(|| self.handle.wait_for(standing)).await?
            }
        };
        match self.keep_alive.confirmed().await {
            Ok(()) => Ok(token),
            Err(Lapse::Failed(error)) => Err(error),
            Err(_) => Ok(None),
        }
    }
}

impl Drop for LeasedClaim {
    fn drop(&mut self) {
        if !self.is_released {
            // If this fails, the claim runs out.
            drop(self.handle.post(LocksUpdate(LocksOp::Release(self.id))));
        }
    }
}

/// Locks that are held. Dropping it releases them in the background.
///
/// A holder can lose them at any time, as when it is paused. So watch [`LockGuard::lapsed`], and
/// guard what matters with [`LockGuard::require_in`] or the [token](LockGuard::token).
#[derive(Debug)]
#[must_use = "dropping a guard releases its locks"]
pub struct LockGuard {
    claim: LeasedClaim,
    token: u64,
}

impl LockGuard {
    pub(super) fn new(mut claim: LeasedClaim, token: u64, longest_hold: Option<Duration>) -> Self {
        longest_hold.into_iter().for_each(|limit| claim.keep_alive.stop_after(limit));
        Self { claim, token }
    }

    /// The fencing token, which is higher than that of every earlier grant in this table.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// The holder's id, which no other in a table of this name ever has.
    pub fn owner(&self) -> u64 {
        self.claim.id.0
    }

    /// Ends when the holder must stop, which is before another can be granted the locks.
    ///
    /// After [`Lapse::Unconfirmed`] the guard goes on trying, and may have the locks again.
    pub async fn lapsed(&self) -> Lapse {
        self.claim.keep_alive.lapsed().await
    }

    /// When it lapses, unless a renewal is confirmed first. None if that time has come.
    /// An `Instant` stands still in a suspend, so ask again before each use.
    pub fn deadline(&self) -> Option<std::time::Instant> {
        self.claim.keep_alive.deadline().map(Instant::into_std)
    }

    /// Makes a transaction commit only if the locks are still held then. If they are lost already,
    /// it is aborted.
    pub async fn require_in(&self, transaction: &mut Transaction) -> Result<(), LockError> {
        self.claim.stands_in(transaction).await?.then_some(()).ok_or(LockError::Lost)
    }

    /// Gives the locks up, or fails with [`LockError::Lost`] if they had expired.
    pub async fn release(self) -> Result<(), LockError> {
        self.claim.release().await?.then_some(()).ok_or(LockError::Lost)
    }
}
