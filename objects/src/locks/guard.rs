//! A caller's claim, from when it is made until it is released.

use std::time::Duration;

use milonga_runtime::{Error, Handle, Transaction};
use tokio::time::Instant;

use super::view::{Change, Table, Update};
use super::{LockError, Patrol};
use crate::lease::{self, Keeper, Lapse, LeaseId, Moment};

/// A claim that is renewed while this lives, and released when it is dropped.
#[derive(Debug)]
pub(super) struct Stake {
    handle: Handle<Table>,
    pub(super) id: LeaseId,
    pub(super) keeper: Keeper,
    is_released: bool,
}

impl Stake {
    pub(super) fn new(handle: &Handle<Table>, id: LeaseId, ttl: Duration, asked: Moment) -> Self {
        let keeper = Keeper::start(handle.clone(), id, ttl, asked);
        Self { handle: handle.clone(), id, keeper, is_released: false }
    }

    /// Says whether it still stood.
    pub(super) async fn release(mut self) -> Result<bool, Error> {
        let answer = self.handle.update(Update(Change::Release(self.id))).await;
        self.is_released = true;
        Ok(answer?.claim.is_some())
    }

    /// The token once it is granted, or none if it has expired first.
    pub(super) async fn granted(&self, patrol: &Patrol) -> Result<Option<u64>, Error> {
        let standing = |table: &Table| match table.claims.get(self.id) {
            Some(claim) => claim.token.map(Some),
            None => Some(None),
        };
        let token = match self.handle.read_stale(standing)? {
            Some(token) => token,
            None => {
                patrol.get_or_init(|| lease::patrol(&self.handle));
                lease::outwait(|| self.handle.wait_for(standing)).await?
            }
        };
        match self.keeper.confirmed().await {
            Ok(()) => Ok(token),
            Err(Lapse::Failed(error)) => Err(error),
            Err(_) => Ok(None),
        }
    }
}

impl Drop for Stake {
    fn drop(&mut self) {
        if !self.is_released {
            // If this fails, the claim runs out.
            drop(self.handle.post(Update(Change::Release(self.id))));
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
    stake: Stake,
    token: u64,
}

impl LockGuard {
    pub(super) fn new(mut stake: Stake, token: u64, longest_hold: Option<Duration>) -> Self {
        longest_hold.into_iter().for_each(|limit| stake.keeper.stop_after(limit));
        Self { stake, token }
    }

    /// The fencing token, which is higher than that of every earlier grant in this table.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// The holder's id, which no other in a table of this name ever has.
    pub fn owner(&self) -> u64 {
        self.stake.id.0
    }

    /// Ends when the holder must stop, which is before another can be granted the locks.
    ///
    /// After [`Lapse::Unconfirmed`] the guard goes on trying, and may have the locks again.
    pub async fn lapsed(&self) -> Lapse {
        self.stake.keeper.lapsed().await
    }

    /// When it lapses, unless a renewal is confirmed first. None if that time has come.
    /// An `Instant` stands still in a suspend, so ask again before each use.
    pub fn deadline(&self) -> Option<std::time::Instant> {
        self.stake.keeper.deadline().map(Instant::into_std)
    }

    /// Makes a transaction commit only if the locks are still held then. If they are lost already,
    /// it is aborted.
    pub async fn require_in(&self, transaction: &mut Transaction) -> Result<(), LockError> {
        let Stake { handle, id, .. } = &self.stake;
        id.stands_in(transaction, handle).await?.then_some(()).ok_or(LockError::Lost)
    }

    /// Gives the locks up, or fails with [`LockError::Lost`] if they had expired.
    pub async fn release(self) -> Result<(), LockError> {
        self.stake.release().await?.then_some(()).ok_or(LockError::Lost)
    }
}
