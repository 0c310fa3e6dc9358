//! A message in a worker's hands.

use std::fmt;
use std::marker::PhantomData;

use milonga_runtime::limits::MAX_NAME;
use milonga_runtime::{Error, Handle, Transaction};
use serde::de::DeserializeOwned;

use super::QueueError;
use super::backlog::{Id, Letter};
use super::view::{Change, Update, Work};
use crate::lease::{Keeper, Lapse, LeaseId};

/// A message that is claimed, and stays so while this lives. If it is dropped with no answer, the
/// message is delivered again when the claim runs out.
#[must_use = "a message is delivered again unless it is acknowledged"]
pub struct Delivery<T> {
    handle: Handle<Work>,
    lease: LeaseId,
    keeper: Keeper,
    id: Id,
    letter: Letter,
    types: PhantomData<fn() -> T>,
}

impl<T> fmt::Debug for Delivery<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("id", &self.id).finish_non_exhaustive()
    }
}

impl<T> Delivery<T> {
    pub(super) fn new(
        handle: Handle<Work>,
        lease: LeaseId,
        keeper: Keeper,
        id: Id,
        letter: Letter,
    ) -> Self {
        Self { handle, lease, keeper, id, letter, types: PhantomData }
    }

    /// What its push returned.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Its group.
    pub fn group(&self) -> Option<&str> {
        self.letter.group.as_deref()
    }

    /// Which delivery of the message this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.letter.failures.saturating_add(1)
    }

    /// What was pushed. If that is not a `T`, [fail](Delivery::fail) the message.
    pub fn body(&self) -> Result<T, Error>
    where
        T: DeserializeOwned,
    {
        self.letter.body.decode()
    }

    /// Ends when the worker must stop, which is before another can get the message.
    pub async fn lapsed(&self) -> Lapse {
        self.keeper.lapsed().await
    }

    /// When it lapses, unless a renewal is confirmed first. None if that time has come.
    /// An `Instant` stands still in a suspend, so ask again before each use.
    pub fn deadline(&self) -> Option<std::time::Instant> {
        self.keeper.deadline().map(tokio::time::Instant::into_std)
    }

    /// Says that the message is done, and lets its group go on.
    pub async fn ack(self) -> Result<(), QueueError> {
        self.answer(Change::Ack(self.lease)).await
    }

    /// Acknowledges it in a transaction, which commits only if the claim still stands. So the rest
    /// of that transaction happens exactly once.
    pub async fn ack_in(&self, transaction: &mut Transaction) -> Result<(), QueueError> {
        if !self.lease.stands_in(transaction, &self.handle).await? {
            return Err(QueueError::Lost(self.id));
        }
        Ok(transaction.write(&self.handle, Update(Change::Ack(self.lease)))?)
    }

    /// Has it retried after a pause, or makes it a dead letter if this was its last attempt. The
    /// first 1,024 bytes of the cause are kept.
    pub async fn fail(self, cause: impl fmt::Display) -> Result<(), QueueError> {
        let mut cause = cause.to_string();
        cause.truncate(cause.floor_char_boundary(MAX_NAME));
        self.answer(Change::Fail(self.lease, cause)).await
    }

    /// Makes it ready again, as if it had not been delivered.
    pub async fn put_back(self) -> Result<(), QueueError> {
        self.answer(Change::PutBack(self.lease)).await
    }

    async fn answer(&self, change: Change) -> Result<(), QueueError> {
        self.handle.update(Update(change)).await?.message.map(drop).ok_or(QueueError::Lost(self.id))
    }
}
