//! Typed calls to one unit, in one epoch.

use std::ops::Range;

use crate::wire::limits::PAGE;
use crate::wire::{
    Audit, Entry, Epoch, Gaps, Listing, Marks, Offset, Piece, Refusal, Reply, Request, Stamp,
    StreamId, UnitId, UnitOp, Wait, WriteMode,
};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::transport::{CallError, Failure, Peer};

/// Trim marks that are raised at once.
const TRIMS_IN_FLIGHT: usize = 128;

/// What an offset holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found<T = Entry> {
    /// Data or junk.
    Entry(T),
    /// Nothing yet.
    Unwritten,
    /// Nothing ever again.
    Trimmed,
}

/// A unit, as the holder of one layout calls it. [`UnitOp`] describes each call.
#[derive(Clone)]
pub struct UnitClient {
    /// Its node.
    pub peer: Peer,
    /// Its identity.
    pub id: UnitId,
    /// The epoch of every call.
    pub epoch: Epoch,
}

impl UnitClient {
    fn call(&self, op: UnitOp) -> impl Future<Output = Result<Reply, CallError>> {
        self.peer.call(Request::Unit { unit: self.id, epoch: self.epoch, op })
    }

    fn unexpected<T>(&self) -> Result<T, CallError> {
        Err(self.peer.error(Failure::Unexpected))
    }

    /// Makes any call whose reply is [`Reply::Done`].
    pub async fn perform(&self, op: UnitOp) -> Result<(), CallError> {
        match self.call(op).await? {
            Reply::Done => Ok(()),
            _ => self.unexpected(),
        }
    }

    /// Succeeds if the epoch stands.
    pub async fn confirm(&self) -> Result<(), CallError> {
        match self.call(UnitOp::Confirm).await? {
            Reply::Confirmed => Ok(()),
            _ => self.unexpected(),
        }
    }

    /// Returns the stamp of the entry that has the offset afterwards, or none if it is trimmed.
    pub async fn write(
        &self,
        offset: Offset,
        mode: WriteMode,
        entry: &Entry,
    ) -> Result<Option<Stamp>, CallError> {
        match self.call(UnitOp::Write { offset, mode, entry: entry.clone() }).await? {
            Reply::Held(stamp) => Ok(Some(stamp)),
            Reply::Trimmed => Ok(None),
            _ => self.unexpected(),
        }
    }

    /// Reads an entry and checks it against its writer's checksum.
    pub async fn read(&self, offset: Offset, wait: Wait) -> Result<Found, CallError> {
        match self.call(UnitOp::Read { offset, wait }).await? {
            Reply::Entry(entry) => match entry.verify(offset) {
                Ok(()) => Ok(Found::Entry(entry)),
                Err(_) => Err(self.peer.error(Failure::Refused(Refusal::Corrupt))),
            },
            Reply::Unwritten => Ok(Found::Unwritten),
            Reply::Trimmed => Ok(Found::Trimmed),
            _ => self.unexpected(),
        }
    }

    /// Has the unit read and check an entry, and gives its stamp and its checksum.
    pub async fn verify(&self, offset: Offset) -> Result<Found<(Stamp, u32)>, CallError> {
        match self.call(UnitOp::Verify(offset)).await? {
            Reply::Intact(stamp, checksum) => Ok(Found::Entry((stamp, checksum))),
            Reply::Unwritten => Ok(Found::Unwritten),
            Reply::Trimmed => Ok(Found::Trimmed),
            _ => self.unexpected(),
        }
    }

    /// Has the unit check a piece of its drive.
    pub async fn audit(&self, piece: Piece) -> Result<Audit, CallError> {
        match self.call(UnitOp::Audit(piece)).await? {
            Reply::Audit(audit) => Ok(audit),
            _ => self.unexpected(),
        }
    }

    /// A page of entries. Unless `range` is empty, the page ends above its start.
    pub async fn list(
        &self,
        range: Range<Offset>,
        stream: Option<StreamId>,
    ) -> Result<Listing, CallError> {
        match self.call(UnitOp::List { range: range.clone(), stream }).await? {
            Reply::Listing(page) if range.is_empty() || page.end > range.start => Ok(page),
            _ => self.unexpected(),
        }
    }

    /// A page of gaps. Unless `range` is empty, the page ends above its start.
    pub async fn gaps(&self, range: Range<Offset>) -> Result<Gaps, CallError> {
        match self.call(UnitOp::Gaps(range.clone())).await? {
            Reply::Gaps(page) if range.is_empty() || page.end > range.start => Ok(page),
            _ => self.unexpected(),
        }
    }

    /// A page of trim marks.
    pub async fn marks(&self, after: Option<StreamId>) -> Result<Marks, CallError> {
        match self.call(UnitOp::Marks(after)).await? {
            Reply::Marks(page) => Ok(page),
            _ => self.unexpected(),
        }
    }

    /// Raises every trim mark to that of `source`.
    pub async fn take_marks(&self, source: &Self) -> Result<(), CallError> {
        let mut after = None;
        loop {
            let Marks { log, streams } = source.marks(after).await?;
            let marks = streams.iter().map(|&(stream, below)| (Some(stream), below));
            let trim = |(stream, below)| self.perform(UnitOp::Trim { stream, below });
            let trims = Vec::from_iter(marks.chain([(None, log)]).map(trim));
            stream::iter(trims).buffer_unordered(TRIMS_IN_FLIGHT).try_collect::<()>().await?;
            match streams.get(PAGE - 1) {
                Some((last, _)) => after = Some(*last),
                None => return Ok(()),
            }
        }
    }

    /// Seals the epoch, and returns the unit's tail.
    pub async fn seal(&self) -> Result<Offset, CallError> {
        match self.call(UnitOp::Seal).await? {
            Reply::Sealed { tail } if tail < Offset::END => Ok(tail),
            _ => self.unexpected(),
        }
    }
}
