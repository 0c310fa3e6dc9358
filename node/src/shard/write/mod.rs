//! A write's way through a shard, once its offset is known to be free.
//!
//! | Step | Where the write is afterwards |
//! |---|---|
//! | [`WritePath::accept`] | In the queue of `pending`, which holds back other requests for its offset. |
//! | [`WritePath::flush`], once a turn | In a frame of the open `segment`, on its way to the drive. |
//! | [`WritePath::frame_written`] | Durable, and acknowledged. |

mod pending;
mod segment;
mod streams;

use std::mem;
use std::ops::Range;

use milonga_protocol::wire::{
    Entry, Epoch, Offset, Refusal, Stamp, StreamId, UnitAck, UnitOp, WriteMode,
};

use self::pending::{AcceptedWrite, PendingWrites};
pub(super) use self::segment::SegmentWriter;
use self::streams::StreamCount;
use super::context::ShardContext;
use super::disk::CompletedWrite;
use super::lookup::Lookup;
use super::reply_to::ReplyTo;
use super::request::ShardRequest;
use super::storage::ShardStorage;
use crate::store::catalog::Catalog;
use crate::store::packer::space_for;

pub(super) struct WritePath {
    pending: PendingWrites,
    pub(super) segment: SegmentWriter,
    pub(super) streams: StreamCount,
}

/// Why a write breaks the protocol, if it does.
pub(super) fn check(
    storage: &ShardStorage,
    epoch: Epoch,
    offset: Offset,
    mode: WriteMode,
    entry: &Entry,
) -> Result<(), &'static str> {
    let layout = storage.catalog.layout.as_ref().ok_or("the unit has no layout")?;
    let is_token = entry.stamp == Stamp::Data(epoch) && offset >= layout.base;
    if offset.next() >= Offset::END {
        Err("the offset is past the end of the log")
    } else if layout.share_of(offset).is_some_and(|share| !share.chain.is_held_by(storage.unit())) {
        Err("the unit is not in the chain of that offset")
    } else if mode == WriteMode::Propose && entry.stamp != Stamp::Junk && !is_token {
        Err("a head takes only junk, or data with a token of its epoch")
    } else if entry.verify(offset).is_err() {
        Err("the entry is malformed or fails its checksum")
    } else if space_for(entry) > storage.geometry().zone_bytes as usize {
        Err("the entry is larger than the unit's zones")
    } else {
        Ok(())
    }
}

/// The reserve is for finishing what a unit's own chains have begun. An append that is refused
/// goes no further, so no more can need completing than were in flight. A copy to a joining unit
/// that is refused goes to another.
fn spares_reserve(storage: &ShardStorage, offset: Offset, mode: WriteMode, entry: &Entry) -> bool {
    match mode {
        WriteMode::Propose | WriteMode::Relay => entry.stamp != Stamp::Junk,
        WriteMode::Complete => false,
        WriteMode::Repair => {
            let share = storage.catalog.layout.as_ref().and_then(|layout| layout.share_of(offset));
            share.is_some_and(|it| it.chain.joining.contains(&storage.unit()))
        }
    }
}

impl WritePath {
    pub(super) fn new(catalog: &Catalog) -> Self {
        let (pending, streams) = Default::default();
        Self { pending, segment: SegmentWriter::new(catalog), streams }
    }

    /// Takes a write, if there is room for it and its streams.
    pub(super) fn accept(
        &mut self,
        cx: &mut impl ShardContext,
        storage: &mut ShardStorage,
        ShardRequest { reply_to, op, .. }: ShardRequest,
        is_replacement: bool,
    ) {
        let UnitOp::Write { offset, mode, entry } = op else { return };
        let spares_reserve = spares_reserve(storage, offset, mode, &entry);
        if (spares_reserve && storage.is_full())
            || (mode == WriteMode::Repair && storage.catalog.zones.free.is_empty())
        {
            return cx.answer(reply_to, Refusal::Full);
        }
        let owed = mode != WriteMode::Propose;
        if entry.linked && !self.admit_streams(storage, || entry.streams(), owed) {
            return cx.answer(reply_to, Refusal::StreamLimit);
        }
        self.pending.add(AcceptedWrite { reply_to, offset, entry, spares_reserve }, is_replacement);
    }

    /// See [`StreamCount::admit`].
    pub(super) fn admit_streams<I: Iterator<Item = StreamId>>(
        &mut self,
        storage: &mut ShardStorage,
        streams: impl Fn() -> I,
        owed: bool,
    ) -> bool {
        self.streams.admit(storage, streams, owed, || {
            let queued = self.pending.queue().iter().flat_map(|write| write.entry.streams());
            let written = self.segment.index().into_iter().flat_map(|(_, index)| index.streams());
            queued.chain(written).collect()
        })
    }

    /// Puts the queued writes in frames, closing and opening segments as they need. One that is
    /// stopping closes the last. Writes wait for a zone to be freed only if they `may_stall`.
    pub(super) fn flush(
        &mut self,
        cx: &mut impl ShardContext,
        storage: &mut ShardStorage,
        is_stopping: bool,
        may_stall: bool,
    ) {
        if storage.is_full() {
            for _ in 0..self.pending.queue().len() {
                match self.pending.dequeue() {
                    Some(write) if write.spares_reserve => self.refuse_as_full(cx, write),
                    Some(write) => self.pending.enqueue(write),
                    None => {}
                }
            }
        }
        self.segment.write_frames(storage, &mut self.pending, is_stopping);
        for write in self.segment.open_next(cx.now(), storage, &mut self.pending, may_stall) {
            self.refuse_as_full(cx, write);
        }
    }

    fn refuse_as_full(&mut self, cx: &mut impl ShardContext, write: AcceptedWrite) {
        cx.answer(write.reply_to, Refusal::Full);
        self.pending.end(write.offset);
        self.streams.invalidate();
    }

    /// Acknowledges the writes that this has made durable, and shows each offset to `readable`.
    pub(super) fn frame_written(
        &mut self,
        cx: &mut impl ShardContext,
        written: CompletedWrite,
        mut readable: impl FnMut(Offset),
    ) {
        self.segment.frame_written(written, |write| {
            let (reply_to, entry) = write.unzip();
            let (offset, stamp) = *entry;
            cx.acknowledge(reply_to, UnitAck::Held(stamp));
            self.pending.end(offset);
            readable(offset);
        });
    }

    /// See [`SegmentWriter::mark_last_frame`].
    pub(super) fn mark_last_frame(&mut self, storage: &mut ShardStorage) {
        self.segment.mark_last_frame(storage, &mut self.pending);
    }

    /// Puts a request aside until the write of `offset` has ended.
    pub(super) fn wait_for(&mut self, offset: Offset, request: ShardRequest) {
        self.pending.wait_for(offset, request);
    }

    /// The requests that were put aside, and must now be run again.
    pub(super) fn take_unblocked(&mut self) -> Vec<ShardRequest> {
        mem::take(&mut self.pending.unblocked)
    }

    /// Where an offset is, if it is pending or in the open segment.
    pub(super) fn lookup(&self, offset: Offset) -> Option<Lookup> {
        if self.pending.has(offset) {
            return Some(Lookup::InFlight);
        }
        self.segment.locate(offset).map(Lookup::At)
    }

    /// Whether the open segment has an offset that the shard durably holds.
    pub(super) fn holds(&self, offset: Offset) -> bool {
        self.segment.index().is_some_and(|(_, index)| index.get(offset).is_some())
            && !self.pending.is_first_write(offset)
    }

    /// All such offsets in `range`, of one stream or of all, in no order.
    pub(super) fn list(
        &self,
        range: &Range<Offset>,
        stream: Option<StreamId>,
    ) -> Vec<(Offset, Stamp)> {
        let Some((_, index)) = self.segment.index() else { return Vec::new() };
        let mut entries = index.list(range, stream);
        entries.retain(|(offset, _)| !self.pending.is_first_write(*offset));
        entries
    }

    pub(super) fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Whether all that it took is durable, refused, or with the journal.
    pub(super) fn is_drained(&self) -> bool {
        self.pending.is_empty() && !self.segment.holds_changes()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.pending.is_empty() && self.segment.is_idle()
    }

    pub(super) fn abandon(&mut self) -> impl Iterator<Item = ReplyTo> {
        self.pending.abandon().chain(self.segment.abandon())
    }
}
