//! A write's way through a shard, once `admit` has found its offsets free.
//!
//! | Step | Where the write is afterwards |
//! |---|---|
//! | [`WritePath::accept`] | In the queue of `pending`, which holds back other requests for its offsets. |
//! | [`WritePath::flush`], once a turn | In a frame of the open `segment`, on its way to the drive: *taken*. |
//! | [`WritePath::frame_written`] | Durable, and acknowledged. |

pub(super) mod admit;
mod pending;
mod segment;
mod streams;

use std::collections::BTreeSet;
use std::mem;
use std::ops::Range;

use milonga_protocol::wire::{Offset, Refusal, Stamp, StreamId, UnitAck, Write, WriteMode};

use self::admit::CheckedWrite;
use self::pending::{AcceptedWrite, PendingWrites};
pub(super) use self::segment::SegmentWriter;
pub(super) use self::streams::StreamCount;
use super::context::ShardContext;
use super::disk::CompletedWrite;
use super::lookup::Lookup;
use super::reply_to::ReplyTo;
use super::request::ShardRequest;
use super::storage::ShardStorage;
use super::streams::Names;
use crate::store::catalog::Catalog;

pub(super) struct WritePath {
    pending: PendingWrites,
    pub(super) segment: SegmentWriter,
    pub(super) streams: StreamCount,
    pub(super) names: Names,
}

/// The reserve is for finishing what a unit's own chains have begun. An append that is refused
/// goes no further, so no more can need completing than were in flight. A copy to a joining unit
/// that is refused goes to another, and a merge of extents can wait.
fn spares_reserve(storage: &ShardStorage, mode: WriteMode, write: &CheckedWrite) -> bool {
    match mode {
        WriteMode::Propose | WriteMode::Relay => write.stamp != Stamp::Junk,
        WriteMode::Complete => false,
        WriteMode::Copy | WriteMode::Repair => {
            let layout = storage.catalog.layout.as_ref();
            let share = layout.and_then(|layout| layout.share_of(write.offsets.start));
            let first = write.offsets.start..write.offsets.start.next();
            let is_merged = layout.is_some_and(|it| it.is_merging_to(storage.unit(), &first));
            share.is_some_and(|it| it.chain.joining.contains(&storage.unit()))
                || (mode == WriteMode::Copy && is_merged)
        }
    }
}

fn streams_of(write: &Write) -> impl Iterator<Item = StreamId> {
    write.batch.stretches().flat_map(|stretch| stretch.stream_ids())
}

fn unlisted(pending: &PendingWrites, segment: &SegmentWriter) -> BTreeSet<StreamId> {
    let queued = pending.queue().iter().flat_map(|it| streams_of(&it.write));
    queued.chain(segment.index().into_iter().flat_map(|(_, index)| index.streams())).collect()
}

impl WritePath {
    pub(super) fn new(catalog: &Catalog) -> Self {
        let (pending, streams) = Default::default();
        Self { pending, segment: SegmentWriter::new(catalog), streams, names: Names::new() }
    }

    /// Finds room for a write and its streams. Returns whether it must leave the reserve to others.
    pub(super) fn find_room(
        &mut self,
        storage: &mut ShardStorage,
        write: &Write,
        checked: &CheckedWrite,
    ) -> Result<bool, Refusal> {
        let spares_reserve = spares_reserve(storage, write.mode, checked);
        let is_copy = matches!(write.mode, WriteMode::Copy | WriteMode::Repair);
        if (spares_reserve && storage.is_full())
            || (is_copy && storage.catalog.zones.free.is_empty())
        {
            return Err(Refusal::Full);
        }
        match self.admit_streams(storage, || streams_of(write), write.mode != WriteMode::Propose) {
            true => Ok(spares_reserve),
            false => Err(Refusal::StreamLimit),
        }
    }

    /// Takes a write that has found room, and whose offsets are all to be stored.
    pub(super) fn accept(
        &mut self,
        (reply_to, ack): (ReplyTo, UnitAck),
        write: Write,
        checked: CheckedWrite,
        spares_reserve: bool,
    ) {
        let CheckedWrite { stamp, offsets, shape } = checked;
        let write = Write { says_taken: write.says_taken && ack == UnitAck::Held(stamp), ..write };
        self.pending.add(AcceptedWrite { reply_to, ack, write, offsets, shape, spares_reserve });
    }

    /// See [`StreamCount::admit`].
    pub(super) fn admit_streams<I: Iterator<Item = StreamId>>(
        &mut self,
        storage: &mut ShardStorage,
        streams: impl Fn() -> I,
        owed: bool,
    ) -> bool {
        // Those of the open segment have been admitted, and are the quickest to look up.
        let open = self.segment.index();
        let others =
            || streams().filter(|id| !open.is_some_and(|(_, index)| index.has_stream(*id)));
        let new =
            self.streams.admit(storage, others, owed, || unlisted(&self.pending, &self.segment));
        new.map(|new| new.into_iter().for_each(|id| self.names.admitted(storage, id))).is_some()
    }

    /// The streams of the entries that are in no closed segment.
    pub(super) fn unlisted_streams(&self) -> BTreeSet<StreamId> {
        unlisted(&self.pending, &self.segment)
    }

    /// Makes the count of streams exact.
    pub(super) fn recount_streams(&mut self, storage: &mut ShardStorage) {
        self.streams.recount(storage, self.unlisted_streams());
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
        self.segment.write_frames(cx, storage, &mut self.pending, is_stopping);
        for write in self.segment.open_next(cx.now(), storage, &mut self.pending, may_stall) {
            self.refuse_as_full(cx, write);
        }
    }

    fn refuse_as_full(&mut self, cx: &mut impl ShardContext, write: AcceptedWrite) {
        cx.answer(write.reply_to, Refusal::Full);
        self.pending.end(&write.offsets);
        self.streams.invalidate();
    }

    /// Acknowledges the writes that this has made durable, and shows their offsets to `readable`.
    pub(super) fn frame_written(
        &mut self,
        cx: &mut impl ShardContext,
        written: CompletedWrite,
        mut readable: impl FnMut(Range<Offset>),
    ) {
        self.segment.frame_written(written, |write| {
            let (reply_to, stored) = write.unzip();
            let (offsets, ack) = stored.into_inner();
            cx.acknowledge(reply_to, ack);
            self.pending.end(&offsets);
            readable(offsets);
        });
    }

    /// See [`SegmentWriter::mark_last_frame`].
    pub(super) fn mark_last_frame(&mut self, storage: &mut ShardStorage) {
        self.segment.mark_last_frame(storage);
    }

    /// Puts a request aside until the first write in flight that reaches `offset` has ended.
    pub(super) fn wait_for(&mut self, offset: Offset, request: ShardRequest) {
        self.pending.wait_for(offset, request);
    }

    /// The requests that were put aside, and must now be run again.
    pub(super) fn take_unblocked(&mut self) -> Vec<ShardRequest> {
        mem::take(&mut self.pending.unblocked)
    }

    /// Where an offset is, if it is pending or in the open segment.
    pub(super) fn lookup(&self, offset: Offset) -> Option<Lookup> {
        if self.is_writing(&(offset..offset.next())) {
            return Some(Lookup::InFlight);
        }
        self.segment.locate(offset).map(Lookup::At)
    }

    /// Whether a write is in flight among these offsets.
    pub(super) fn is_writing(&self, offsets: &Range<Offset>) -> bool {
        self.pending.meets(offsets)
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
