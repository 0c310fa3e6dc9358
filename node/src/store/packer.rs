//! Laying out a segment of moved entries.
//!
//! Nothing refers to such a segment until all of it is durable. So it is never open, and a crash
//! leaves nothing to recover.

use std::mem;

use milonga_protocol::wire::{Batch, BatchBuilder, Offset, Row, Stretch, row};
use rangemap::RangeSet;

use super::Superblock;
use super::frame::{self, DurableMark, FrameShape, Origin};
use super::index::SegmentIndex;
use super::open_index::OpenIndex;
use super::record::EntryRecord;
use super::segment::SegmentPlace;

/// The bytes of a segment that holds only batches of this shape.
pub(crate) fn space_for(shape: FrameShape) -> usize {
    shape.len() + SegmentIndex::max_len(shape.index_len)
}

/// The most that an entry adds to a frame, if it begins a stretch and a batch.
pub(crate) fn shape_alone(record: &EntryRecord, body: &[u8]) -> FrameShape {
    let index_len = Stretch::max_table_len(record.streams.len(), 1);
    let bytes = FrameShape::bytes_of(index_len + body.len());
    FrameShape { stretches: 1, entries: 1, index_len, bytes }
}

/// What is moved in place of a damaged body: a short one that fails the entry's checksum.
pub(crate) fn placeholder(record: &EntryRecord) -> Vec<u8> {
    let mut body = Vec::new();
    while record.matches(&body) {
        body.push(0);
    }
    body
}

pub(crate) struct Packer {
    superblock: Superblock,
    pub(crate) place: SegmentPlace,
    /// Where the next frame goes, and in the end the index.
    pub(crate) end: u32,
    index: OpenIndex,
    /// Every offset that it has been given.
    offsets: RangeSet<Offset>,
    /// The entries of the next frame, and the most that they can take.
    staged: Vec<BatchBuilder>,
    shape: FrameShape,
}

impl Packer {
    pub(crate) fn new(superblock: Superblock, place: SegmentPlace) -> Self {
        let (index, offsets, staged, shape) = Default::default();
        Self { superblock, place, end: place.start, index, offsets, staged, shape }
    }

    /// Adds an entry to the next frame, if that leaves room for the index. Two segments can hold
    /// the same entry, and the second is not needed.
    pub(crate) fn add(&mut self, record: &EntryRecord, body: &[u8]) -> bool {
        let (offset, rows) = (record.offset, [row(body.len() as u32, record.checksum)]);
        if self.offsets.contains(&offset) {
            return true;
        }
        let entry = Stretch::new(record.header, offset, &record.streams, 0, &rows);
        let shape = match self.staged.last().is_some_and(|last| last.goes_on_with(&entry)) {
            true => {
                let (index_len, bytes) = (size_of::<Row>(), size_of::<Row>() + body.len());
                self.shape + FrameShape { stretches: 0, entries: 1, index_len, bytes }
            }
            false => self.shape + shape_alone(record, body),
        };
        let geometry = self.superblock.geometry;
        let room = (geometry.zone_bytes - self.end) as usize;
        if self.index.stored_len_with(shape, geometry).is_none_or(|len| shape.len() + len > room) {
            return false;
        }
        let open = self.staged.pop_if(|last| last.end() <= offset);
        self.staged.push_mut(open.unwrap_or_default()).push(&entry, body);
        self.offsets.insert(entry.offsets());
        self.shape = shape;
        true
    }

    /// The bytes of the next frame; zero if it has no entry.
    pub(crate) fn frame_len(&self) -> usize {
        let bytes = self.staged.iter().map(|batch| FrameShape::bytes_of(batch.size())).sum();
        if self.staged.is_empty() { 0 } else { FrameShape { bytes, ..self.shape }.len() }
    }

    /// Fills `frame`, which has [`Packer::frame_len`] bytes and belongs at [`Packer::end`].
    pub(crate) fn encode_frame(&mut self, frame: &mut [u8]) {
        let origin =
            Origin { salt: self.superblock.salt, segment: self.place.id, position: self.end };
        // Whoever scans this frame has found the segment in the catalog, so none of it is torn.
        let mark = DurableMark { durable: u32::MAX, tail: self.index.tail() };
        let batches: Vec<Batch> =
            mem::take(&mut self.staged).into_iter().map(BatchBuilder::finish).collect();
        frame::encode(frame, origin, mark, batches.iter(), |_, placed| {
            self.index.insert(placed, &[])
        });
        self.shape = FrameShape::default();
        self.end += frame.len() as u32;
    }

    /// The index of the frames so far.
    pub(crate) fn index(&self) -> SegmentIndex {
        self.index.close()
    }
}
