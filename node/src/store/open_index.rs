//! The index of a segment that is still being written.

use std::iter;
use std::ops::Range;

use foldhash::HashMap;
use milonga_protocol::wire::{Offset, Stamp, StreamId};

use super::frame::FrameShape;
use super::index::SegmentIndex;
use super::record::EntryRecord;

#[derive(Default)]
pub(crate) struct OpenIndex {
    /// In the order written.
    records: Vec<EntryRecord>,
    /// The latest record of each offset.
    by_offset: HashMap<Offset, u32>,
    /// Each stream's last link. A list for each would be an allocation for most entries, when
    /// streams are many.
    by_stream: HashMap<StreamId, u32>,
    /// In order of record.
    links: Vec<StreamLink>,
    tail: Offset,
}

/// One record's place on one stream.
#[derive(Clone, Copy)]
struct StreamLink {
    stream: StreamId,
    record: u32,
    /// The stream's link before this one.
    earlier: Option<u32>,
}

impl OpenIndex {
    /// With room for this many records, since growing would hash them all again and again.
    pub(crate) fn with_capacity(records: usize) -> Self {
        let by_offset = HashMap::with_capacity_and_hasher(records, Default::default());
        Self { records: Vec::with_capacity(records), by_offset, ..Self::default() }
    }

    pub(crate) fn len(&self) -> usize {
        self.records.len()
    }

    pub(crate) fn insert(&mut self, record: EntryRecord, streams: impl Iterator<Item = StreamId>) {
        let number = self.records.len() as u32;
        self.records.push(record);
        self.by_offset.insert(record.offset, number);
        self.tail = self.tail.max(record.offset.next());
        for stream in streams {
            let link = self.links.len() as u32;
            let earlier = self.by_stream.insert(stream, link);
            self.links.push(StreamLink { stream, record: number, earlier });
        }
    }

    /// The records of a stream, the last first.
    fn members(&self, stream: StreamId) -> impl Iterator<Item = u32> {
        let link = |number: u32| self.links[number as usize];
        let last = self.by_stream.get(&stream).copied().map(link);
        // An entry may name a stream twice, and must not then count twice towards a page.
        let mut later = None;
        iter::successors(last, move |it| it.earlier.map(link))
            .map(|link| link.record)
            .filter(move |record| later.replace(*record) != Some(*record))
    }

    pub(crate) fn get(&self, offset: Offset) -> Option<EntryRecord> {
        // Most lookups are for a new offset, above all of these.
        let number = (offset < self.tail).then(|| self.by_offset.get(&offset))??;
        Some(self.records[*number as usize])
    }

    /// In no order.
    pub(crate) fn streams(&self) -> impl Iterator<Item = StreamId> {
        self.by_stream.keys().copied()
    }

    /// The streams of the entry at `offset`.
    pub(crate) fn streams_of(&self, offset: Offset) -> Vec<StreamId> {
        let Some(number) = self.by_offset.get(&offset) else { return Vec::new() };
        let links = &self.links[self.links.partition_point(|link| link.record < *number)..];
        links.iter().take_while(|link| link.record == *number).map(|link| link.stream).collect()
    }

    /// One past the highest offset.
    pub(crate) fn tail(&self) -> Offset {
        self.tail
    }

    /// The most bytes that the stored index can take with a further frame, unless that frame
    /// would give the segment more than `max_entries`.
    pub(crate) fn stored_len_with(&self, frame: FrameShape, max_entries: usize) -> Option<usize> {
        let entries = self.records.len() + frame.entries;
        (entries <= max_entries)
            .then(|| SegmentIndex::max_len(entries, self.links.len() + frame.links))
    }

    fn latest(&self, number: u32) -> Option<&EntryRecord> {
        let none_replaced = self.by_offset.len() == self.records.len();
        Some(&self.records[number as usize])
            .filter(|record| none_replaced || self.by_offset[&record.offset] == number)
    }

    /// The entries in `range`, of one stream or of all, in no order.
    pub(crate) fn list(
        &self,
        range: &Range<Offset>,
        stream: Option<StreamId>,
    ) -> Vec<(Offset, Stamp)> {
        let listed = |number: u32| {
            let wanted = range.contains(&self.records[number as usize].offset);
            wanted.then(|| self.latest(number))?.map(|record| (record.offset, record.stamp))
        };
        match stream {
            _ if range.start >= self.tail => Vec::new(),
            Some(stream) => self.members(stream).filter_map(listed).collect(),
            None => (0..self.records.len() as u32).filter_map(listed).collect(),
        }
    }

    /// The compact form. The same frames always give the same one.
    pub(crate) fn close(&self) -> SegmentIndex {
        let latest = |number| self.latest(number).copied();
        let mut records: Vec<_> = (0..self.records.len() as u32).filter_map(latest).collect();
        records.sort_by_key(|record| record.offset);
        let mut streams = Vec::from_iter(self.streams());
        streams.sort_unstable();
        let offsets = |stream| self.members(stream).filter_map(latest).map(|record| record.offset);
        SegmentIndex::new(&records, streams.into_iter().map(|stream| (stream, offsets(stream))))
    }
}
