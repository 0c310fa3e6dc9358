//! Typed calls to one unit, in one epoch.

use std::ops::Range;

use crate::wire::limits::{MAX_PAGE_BYTES, PAGE};
use crate::wire::{
    Audit, Batch, Entry, Epoch, Gaps, Listing, Marks, Offset, Page, PartLimits, Piece, Refusal,
    Reply, Request, Scan, Sealed, Stamp, StreamId, UnitId, UnitOp, Wait, Write, WriteMode,
};
use futures_util::future::{BoxFuture, try_join_all};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::sync::oneshot;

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

/// What [`UnitClient::copy_parts`] found. Any other offset of its range is trimmed.
#[derive(Default)]
pub struct Copied {
    /// The entries that it copied, in rising order.
    pub stamps: Vec<(Range<Offset>, Stamp)>,
    /// Those that the unit lacks, or that must be read by themselves.
    pub missed: Vec<Range<Offset>>,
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
    pub(super) fn call(&self, op: UnitOp) -> impl Future<Output = Result<Reply, CallError>> {
        self.peer.call(Request::Unit { unit: self.id, epoch: self.epoch, op })
    }

    pub(super) fn unexpected<T>(&self) -> Result<T, CallError> {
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

    /// Writes one entry. Returns the stamp that the offset has afterwards, or none if it is trimmed.
    pub async fn write(
        &self,
        offset: Offset,
        mode: WriteMode,
        entry: &Entry,
    ) -> Result<Option<Stamp>, CallError> {
        self.write_batch(mode, Batch::of(offset, entry)).await
    }

    /// Returns the stamp that [`UnitOp::Write`] gives, or none for "trimmed".
    pub async fn write_batch(
        &self,
        mode: WriteMode,
        batch: Batch,
    ) -> Result<Option<Stamp>, CallError> {
        self.begin_write(Write::new(mode, batch), None).await
    }

    /// Sends a write now. `taken` is told if the unit says so.
    pub(crate) fn begin_write(
        &self,
        write: Write,
        taken: Option<oneshot::Sender<()>>,
    ) -> impl Future<Output = Result<Option<Stamp>, CallError>> + use<'_> {
        let op = UnitOp::Write(Write { says_taken: taken.is_some(), ..write });
        let reply = self.peer.send(Request::Unit { unit: self.id, epoch: self.epoch, op }, taken);
        reply.map(|reply| match reply? {
            Reply::Held(stamp) => Ok(Some(stamp)),
            Reply::Trimmed => Ok(None),
            _ => self.unexpected(),
        })
    }

    /// Writes what the unit's chain has already settled, and fails if the unit holds something else.
    pub async fn store(&self, mode: WriteMode, batch: Batch) -> Result<(), CallError> {
        let stamp = batch.stamp();
        match self.write_batch(mode, batch).await? {
            held @ Some(_) if held != stamp => self.unexpected(),
            _ => Ok(()),
        }
    }

    /// A page whose entries have been checked against their writers' checksums. Those that fail are
    /// omitted. Unless the range is empty, the page ends above its start.
    pub async fn scan(&self, scan: Scan) -> Result<Page, CallError> {
        let range = scan.range.clone();
        let Reply::Page(mut page) = self.call(UnitOp::Scan(scan)).await? else {
            return self.unexpected();
        };
        if !(range.is_empty() || page.end > range.start) || !page.batch.is_well_formed() {
            return self.unexpected();
        }
        let damaged = Vec::from_iter(page.batch.damaged());
        if !damaged.is_empty() {
            page.batch = page.batch.filter(|offset| damaged.binary_search(&offset).is_err());
            page.omitted.extend(damaged.into_iter().map(|offset| offset..offset.next()));
        }
        for ranges in [&mut page.gaps, &mut page.omitted, &mut page.clear] {
            ranges.retain(|range| !range.is_empty());
        }
        Ok(*page)
    }

    /// Gives the entries that the unit holds at some consecutive offsets of one chain to each of
    /// `targets` in turn, with all the others of their parts.
    pub fn copy_parts<'a>(
        &'a self,
        mut range: Range<Offset>,
        targets: &'a [Self],
        mode: WriteMode,
        limits: PartLimits,
    ) -> BoxFuture<'a, Result<Copied, CallError>> {
        async move {
            let (mut copied, wanted) = (Copied::default(), range.clone());
            while !range.is_empty() {
                let (page, whole) = self.scan_whole_parts(range.clone()).await?;
                let writes = page.batch.writes(&whole, limits);
                for target in targets {
                    try_join_all(writes.iter().map(|it| target.store(mode, it.clone()))).await?;
                }
                let done = range.start..whole.end.min(wanted.end);
                let stretches = page.batch.stretches().filter_map(|stretch| stretch.clip(&done));
                copied.stamps.extend(stretches.map(|it| (it.offsets(), it.header.stamp)));
                let missed = page.omitted.into_iter().chain(page.gaps);
                let missed = missed.map(|it| it.start.max(done.start)..it.end.min(done.end));
                copied.missed.extend(missed.filter(|it| !it.is_empty()));
                range.start = whole.end;
            }
            Ok(copied)
        }
        .boxed()
    }

    /// A page, and offsets of it that include the start of `range` and divide no part.
    async fn scan_whole_parts(
        &self,
        range: Range<Offset>,
    ) -> Result<(Page, Range<Offset>), CallError> {
        let page = self.scan(Scan::new(range.clone(), MAX_PAGE_BYTES)).await?;
        let mut parts = page.batch.stretches().filter_map(|stretch| stretch.header.offsets());
        match parts.find(|part| part.start < range.start || part.end > page.end) {
            Some(part) if part.start <= range.start && part.end > range.start => {
                let page = self.scan(Scan::new(part.clone(), MAX_PAGE_BYTES)).await?;
                // A part that fits in no page has been scattered by compaction or repairs.
                let whole = part.start..page.end;
                if whole.end > range.start { Ok((page, whole)) } else { self.unexpected() }
            }
            divided => {
                let end = divided.map(|part| part.start).filter(|start| *start > range.start);
                let whole = range.start..end.map_or(page.end, |end| end.min(page.end));
                Ok((page, whole))
            }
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

    /// A page of offsets. Unless `range` is empty, the page ends above its start.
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
            let Marks { log, streams, .. } = source.marks(after).await?;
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

    /// Seals the epoch.
    pub async fn seal(&self) -> Result<Sealed, CallError> {
        match self.call(UnitOp::Seal).await? {
            Reply::Sealed(sealed) if sealed.tail < Offset::END => Ok(sealed),
            _ => self.unexpected(),
        }
    }
}
