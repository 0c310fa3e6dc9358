//! A message that a worker has claimed.

use std::fmt;
use std::marker::PhantomData;

use futures_util::future::BoxFuture;
use milonga_runtime::limits::MAX_NAME;
use milonga_runtime::{Error, Handle, Transaction};
use serde::de::DeserializeOwned;

use super::backlog::{Id, StoredMessage};
use super::view::{QueueOp, QueueUpdate, QueueView};
use super::{QueueError, submit};
use crate::lease::{KeepAlive, Lapse, LeaseId};

/// A message that is claimed, and stays so while this lives. If it is dropped with no answer, the
/// message is delivered again when the claim runs out.
#[must_use = "a message is delivered again unless it is acknowledged"]
pub struct Delivery<T> {
    claim: MessageClaim,
    types: PhantomData<fn() -> T>,
}

/// A [`Delivery`] without its type.
pub(super) struct MessageClaim {
    pub(super) handle: Handle<QueueView>,
    pub(super) lease: LeaseId,
    pub(super) keep_alive: KeepAlive,
    pub(super) id: Id,
    pub(super) message: StoredMessage,
}

impl MessageClaim {
    /// Applies an update that ends the claim, or fails if that has run out.
    async fn end(&self, op: QueueOp) -> Result<(), QueueError> {
        submit(&self.handle, QueueUpdate(op)).await?.map(drop).ok_or(QueueError::Lost(self.id))
    }

    fn ack_in<'a>(
        &'a self,
        transaction: &'a mut Transaction,
    ) -> BoxFuture<'a, Result<(), QueueError>> {
        Box::pin(async {
            if !self.lease.stands_in(transaction, &self.handle).await? {
                return Err(QueueError::Lost(self.id));
            }
            Ok(transaction.write(&self.handle, QueueUpdate(QueueOp::Ack(self.lease)))?)
        })
    }
}

impl<T> fmt::Debug for Delivery<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("id", &self.claim.id).finish_non_exhaustive()
    }
}

impl<T> Delivery<T> {
    pub(super) fn new(claim: MessageClaim) -> Self {
        Self { claim, types: PhantomData }
    }

    /// What its push returned.
    pub fn id(&self) -> u64 {
        self.claim.id
    }

    /// Its group.
    pub fn group(&self) -> Option<&str> {
        self.claim.message.group.as_deref()
    }

    /// Which delivery of the message this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.claim.message.failures.saturating_add(1)
    }

    /// What was pushed. If that is not a `T`, [fail](Delivery::fail) the message.
    pub fn body(&self) -> Result<T, Error>
    where
        T: DeserializeOwned,
    {
        self.claim.message.body.decode()
    }

    /// Ends when the worker must stop, which is before another can get the message.
    pub async fn lapsed(&self) -> Lapse {
        self.claim.keep_alive.lapsed().await
    }

    /// When it lapses, unless a renewal is confirmed first. None if that time has come.
    /// An `Instant` stands still in a suspend, so ask again before each use.
    pub fn deadline(&self) -> Option<std::time::Instant> {
        self.claim.keep_alive.deadline().map(tokio::time::Instant::into_std)
    }

    /// Says that the message is done, and lets its group go on.
    pub async fn ack(self) -> Result<(), QueueError> {
        self.claim.end(QueueOp::Ack(self.claim.lease)).await
    }

    /// Acknowledges it in a transaction, which commits only if the claim still stands. So the rest
    /// of that transaction happens exactly once.
    pub async fn ack_in(&self, transaction: &mut Transaction) -> Result<(), QueueError> {
        self.claim.ack_in(transaction).await
    }

    /// Has it retried after a pause, or makes it a dead letter if this was its last attempt. The
    /// first 1,024 bytes of the cause are kept.
    pub async fn fail(self, cause: impl fmt::Display) -> Result<(), QueueError> {
        let mut cause = cause.to_string();
        cause.truncate(cause.floor_char_boundary(MAX_NAME));
        self.claim.end(QueueOp::Fail(self.claim.lease, cause)).await
    }

    /// Makes it ready again, as if it had not been delivered.
    pub async fn put_back(self) -> Result<(), QueueError> {
        self.claim.end(QueueOp::PutBack(self.claim.lease)).await
    }
}
