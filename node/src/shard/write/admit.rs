//! Judging a write: whether it keeps to the protocol, and which of its entries are to be stored.

use std::ops::Range;

use milonga_protocol::wire::limits::{MAX_PAGE_TABLE, MAX_PART};
use milonga_protocol::wire::{
    Batch, Epoch, Layout, Offset, Refusal, Stamp, StreamId, Stretch, UnitAck, UnitId, Write,
    WriteMode,
};

use crate::shard::durable::Durable;
use crate::shard::lookup::Lookup;
use crate::shard::storage::ShardStorage;
use crate::store::catalog::Catalog;
use crate::store::frame::FrameShape;
use crate::store::packer::space_for;
use crate::store::segment::{EntryLocation, SegmentId};

/// What a write that keeps to the protocol has.
pub(crate) struct CheckedWrite {
    pub(crate) stamp: Stamp,
    /// From its first to its last.
    pub(crate) offsets: Range<Offset>,
    pub(crate) shape: FrameShape,
}

impl CheckedWrite {
    /// None unless the batch has entries, all intact and with one stamp, and a table that a page
    /// could hold.
    fn of(batch: &Batch) -> Option<Self> {
        let (stamp, first) = batch.stretches().next().map(|it| (it.header.stamp, it.first))?;
        let bytes = FrameShape::bytes_of(batch.table.len() + batch.body.len());
        let (mut shape, mut end) = (FrameShape { bytes, ..FrameShape::default() }, first);
        let is_sound = batch.is_well_formed_and(|it| {
            let (entries, index_len) = (it.count(), it.table_len());
            (shape, end) =
                (shape + FrameShape { stretches: 1, entries, index_len, bytes: 0 }, it.end());
            (it.header.stamp == stamp && shape.index_len <= MAX_PAGE_TABLE)
                && !it.streams.contains(&StreamId::NONE.to_bytes())
                && it.damaged(batch.bodies(it)).next().is_none()
        });
        is_sound.then_some(Self { stamp, offsets: first..end, shape })
    }
}

/// Checks that a batch is sound, and that an empty segment could take it.
pub(crate) fn check_limits(
    storage: &ShardStorage,
    batch: &Batch,
) -> Result<CheckedWrite, &'static str> {
    let malformed = "an entry is malformed, past the end of the log, fails its checksum, is on \
                     the stream that stands for none, or has another stamp than the first; or the \
                     table is too long";
    let checked = CheckedWrite::of(batch).ok_or(malformed)?;
    let (shape, geometry) = (checked.shape, storage.geometry());
    let fits = space_for(shape) <= geometry.zone_bytes as usize
        && shape.stretches <= geometry.max_segment_stretches();
    if fits { Ok(checked) } else { Err("the entry is larger than the unit's zones") }
}

/// Checks a write, or says why it breaks the protocol.
pub(crate) fn check(
    storage: &ShardStorage,
    epoch: Epoch,
    Write { mode, batch, backpointers, .. }: &Write,
) -> Result<CheckedWrite, &'static str> {
    let layout = storage.catalog.layout.as_ref().ok_or("the unit has no layout")?;
    let checked = check_limits(storage, batch)?;
    let (CheckedWrite { stamp, offsets, shape }, geometry) = (&checked, storage.geometry());
    let is_dense = shape.entries == offsets.end.since(offsets.start);
    let is_token = *stamp == Stamp::Data(epoch) && offsets.start >= layout.base;
    let is_merged =
        |offsets: &_| *mode == WriteMode::Copy && layout.is_merging_to(storage.unit(), offsets);
    let has = |offsets: Range<Offset>| {
        has_offsets(layout, storage.unit(), offsets.clone()) || is_merged(&offsets)
    };
    if offsets.end > geometry.block_of(offsets.start).end.min(offsets.start.plus(MAX_PART)) {
        Err("the entries are too far apart for one write")
    } else if !has(offsets.clone()) && !batch.stretches().all(|stretch| has(stretch.offsets())) {
        Err("the unit is not in the chain of that offset")
    } else if *mode == WriteMode::Propose && *stamp != Stamp::Junk && !(is_token && is_dense) {
        Err("a head takes only junk, or data with a token of its epoch")
    } else if *mode == WriteMode::Repair && shape.entries > 1 {
        Err("a repair has one entry")
    } else if !backpointers.is_sorted_by(|a, b| a.0 < b.0) {
        Err("backpointers must be in rising order of stream")
    } else {
        Ok(checked)
    }
}

/// Whether each of these offsets is of one of the unit's chains, or has left the layout.
fn has_offsets(layout: &Layout, unit: UnitId, mut offsets: Range<Offset>) -> bool {
    offsets.start = offsets.start.max(layout.start());
    while let Some(share) = layout.share_of(offsets.start)
        && let Some(own) = share.within(offsets.clone()).next()
    {
        if !share.chain.is_held_by(unit) {
            return false;
        }
        offsets.start = own.end;
    }
    true
}

/// Whether a proposal may be below a mark that the shard has forgotten, and so would outlive the
/// later entries of its stream. Its writer takes new offsets.
pub(crate) fn is_overtaken(catalog: &Catalog, write: &Write, checked: &CheckedWrite) -> bool {
    let is_below =
        |it: Stretch| it.stream_ids().any(|id| it.first < catalog.forgotten_of(Some(id)));
    checked.offsets.start < catalog.forgotten
        && write.mode == WriteMode::Propose
        && write.batch.stretches().any(is_below)
}

/// What to do about a write of which the shard may already have something.
pub(crate) enum Verdict {
    /// Store the entries at these offsets, and then give this reply.
    Store(Vec<Offset>, UnitAck),
    /// Store nothing, and give the stamp of this entry.
    Held(Durable<EntryLocation>),
    Trimmed,
    Refused(Refusal),
    NeedsIndex(SegmentId),
}

/// Looks at each offset of a write, none of which is in flight.
pub(crate) fn judge(
    Write { mode, batch, .. }: &Write,
    stamp: Stamp,
    mut lookup: impl FnMut(Offset) -> Lookup,
) -> Verdict {
    let (mut free, mut own, mut other, mut is_trimmed) = (Vec::new(), None, None, false);
    for offset in batch.stretches().flat_map(|it| it.first.0..it.end().0).map(Offset) {
        match (lookup(offset), mode) {
            (Lookup::NeedsIndex(segment), _) => return Verdict::NeedsIndex(segment),
            // Only a head decides what an offset holds. Whatever was lost, the rest are told it.
            (Lookup::Unsure(why), WriteMode::Propose) => return Verdict::Refused(why),
            (Lookup::Unwritten | Lookup::Unsure(_), _)
            | (Lookup::Dropped, WriteMode::Copy | WriteMode::Repair) => free.push(offset),
            (Lookup::Trimmed | Lookup::Dropped, _) => is_trimmed = true,
            (Lookup::At(at), _) if at.record.header.stamp == stamp => own = Some(at),
            (Lookup::At(at), _) => other = other.or(Some(at)),
            (Lookup::InFlight, _) => unreachable!("a write waits for those that it meets"),
        }
    }
    let ack = match &other {
        Some(at) => UnitAck::Held(at.record.header.stamp),
        None if is_trimmed => UnitAck::Trimmed,
        None => UnitAck::Held(stamp),
    };
    let has_lost =
        *mode == WriteMode::Propose && stamp != Stamp::Junk && ack != UnitAck::Held(stamp);
    if !free.is_empty() && !has_lost {
        return Verdict::Store(free, ack);
    }
    other.or(own.filter(|_| !is_trimmed)).map_or(Verdict::Trimmed, Verdict::Held)
}
