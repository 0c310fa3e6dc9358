//! Adding to a ledger.

use std::sync::Arc;

use milonga_runtime::limits::MAX_RECORD;
use milonga_runtime::{Error, Handle, OrderedWriter};

use super::LedgerError;
use super::view::{LedgerOp, LedgerOutput, LedgerUpdate, LedgerView, Owner};
use crate::value::Blob;

/// The one writer of a [`Ledger`](super::Ledger). After a failure it adds nothing more.
#[derive(Debug)]
pub struct LedgerWriter {
    updates: OrderedWriter<LedgerView>,
    name: Arc<str>,
    owner: Owner,
    next: u64,
    /// Whether an entry was refused here, so that none may follow it.
    has_gap: bool,
}

impl LedgerWriter {
    /// The most bytes in an entry. After a larger one, the writer can only close or release.
    pub const MAX_ENTRY: usize = MAX_RECORD - 256;

    pub(super) fn new(handle: &Handle<LedgerView>, owner: Owner, next: u64) -> Result<Self, Error> {
        Ok(Self {
            updates: handle.ordered()?,
            name: handle.name().into(),
            owner,
            next,
            has_gap: false,
        })
    }

    fn send(
        &mut self,
        change: LedgerOp,
    ) -> impl Future<Output = Result<LedgerOutput, LedgerError>> + Send + use<> {
        let (output, name) = (self.updates.send(LedgerUpdate(change)), self.name.clone());
        async move { output.await?.accepted_by(&name) }
    }

    /// The number that the next entry will have.
    pub fn next_entry(&self) -> u64 {
        self.next
    }

    /// Queues an entry during this call, and gives a future of its number.
    ///
    /// That comes once the entry is durable, and playback has shown that no fence precedes it.
    pub fn add<E: Into<Vec<u8>>>(
        &mut self,
        entry: E,
    ) -> impl Future<Output = Result<u64, LedgerError>> + Send + use<E> {
        let (number, entry) = (self.next, entry.into());
        let output = match entry.len() {
            _ if self.has_gap => Err(Error::OrderBroken),
            size if size > Self::MAX_ENTRY => Err(Error::TooLarge(size)),
            _ => Ok(self.send(LedgerOp::Add(self.owner, number, Blob(entry)))),
        };
        (self.next, self.has_gap) = (number + 1, output.is_err());
        async move { output?.await.map(|_| number) }
    }

    /// Closes the ledger after the entries that are queued, and gives the number of the last.
    pub async fn close(mut self) -> Result<Option<u64>, LedgerError> {
        Ok(self.send(LedgerOp::Close(Some(self.owner))).await?.last_entry())
    }

    /// Lets another writer go on after the entries that are queued.
    pub async fn release(mut self) -> Result<(), LedgerError> {
        self.send(LedgerOp::Release(self.owner)).await.map(drop)
    }
}
