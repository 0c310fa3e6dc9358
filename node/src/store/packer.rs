//! Laying out a segment of moved entries.
//!
//! Nothing refers to such a segment until all of it is durable. So it is never open, and a crash
//! leaves nothing to recover.

use std::mem;

use milonga_protocol::wire::{Entry, Offset, StreamId};

use super::Superblock;
use super::frame::{self, DurableMark, FrameShape, Origin};
use super::index::SegmentIndex;
use super::open_index::OpenIndex;
use super::record::EntryRecord;
use super::segment::SegmentPlace;

/// The bytes of a segment that holds only this entry.
pub(crate) fn space_for(entry: &Entry) -> usize {
    let shape = FrameShape::default().with(entry);
    shape.len() + SegmentIndex::max_len(shape.entries, shape.links)
}

/// The most bytes that an entry takes in a packed segment, apart from rounding to blocks.
pub(crate) fn weight(record: &EntryRecord, links: usize) -> u32 {
    let overhead = frame::rows_len(1, links) + SegmentIndex::max_rows_len(1, links);
    record.len.saturating_add(overhead as u32)
}

/// What is moved in place of an entry whose body is damaged: its stamp, checksum and streams, and
/// a body that fails that checksum.
pub(crate) fn placeholder(record: &EntryRecord, streams: &[StreamId]) -> Entry {
    let EntryRecord { offset, stamp, linked, checksum, .. } = *record;
    let links: Vec<_> = streams.iter().map(|stream| (*stream, Default::default())).collect();
    let mut body =
        Entry::data(offset, Default::default(), &links, Default::default()).body.to_vec();
    while record.matches(&body) {
        body.push(0);
    }
    Entry { stamp, linked, checksum, body: body.into() }
}

pub(crate) struct Packer {
    superblock: Superblock,
    pub(crate) place: SegmentPlace,
    /// Where the next frame goes, and in the end the index.
    pub(crate) end: u32,
    index: OpenIndex,
    /// The entries of the next frame.
    staged: Vec<(Offset, Entry)>,
    shape: FrameShape,
}

impl Packer {
    pub(crate) fn new(superblock: Superblock, place: SegmentPlace) -> Self {
        let (index, shape) = Default::default();
        Self { superblock, place, end: place.start, index, staged: Vec::new(), shape }
    }

    /// Adds an entry to the next frame, if that leaves room for the index.
    pub(crate) fn add(&mut self, offset: Offset, entry: Entry) -> bool {
        let (geometry, shape) = (self.superblock.geometry, self.shape.with(&entry));
        let room = (geometry.zone_bytes - self.end) as usize;
        let index_len = self.index.stored_len_with(shape, geometry.max_segment_entries());
        let fits = index_len.is_some_and(|index_len| shape.len() + index_len <= room);
        if fits {
            self.shape = shape;
            self.staged.push((offset, entry));
        }
        fits
    }

    /// The bytes of the next frame; zero if it has no entry.
    pub(crate) fn frame_len(&self) -> usize {
        if self.staged.is_empty() { 0 } else { self.shape.len() }
    }

    /// Fills `frame`, which has [`Packer::frame_len`] bytes and belongs at [`Packer::end`].
    pub(crate) fn encode_frame(&mut self, frame: &mut [u8]) {
        let origin =
            Origin { salt: self.superblock.salt, segment: self.place.id, position: self.end };
        // Whoever scans this frame has found the segment in the catalog, so none of it is torn.
        let mark = DurableMark { durable: u32::MAX, tail: self.index.tail() };
        let entries = self.staged.iter().map(|(offset, entry)| (*offset, entry));
        frame::encode(frame, origin, mark, mem::take(&mut self.shape), entries, |record, entry| {
            self.index.insert(record, entry.streams());
        });
        self.staged.clear();
        self.end += frame.len() as u32;
    }

    /// The index of the frames so far.
    pub(crate) fn index(&self) -> SegmentIndex {
        self.index.close()
    }
}
