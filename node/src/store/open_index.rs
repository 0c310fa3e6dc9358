//! The index of a segment that is still being written.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use milonga_wire::{Offset, Stamp, StreamId};

use super::frame::{Record, Shape};
use super::index::Index;

#[derive(Default)]
pub(crate) struct OpenIndex {
    /// In the order written.
    records: Vec<Record>,
    /// The latest record of each offset.
    by_offset: HashMap<Offset, u32>,
    by_stream: BTreeMap<StreamId, Vec<u32>>,
    links: usize,
    tail: Offset,
}

impl OpenIndex {
    pub(crate) fn insert(&mut self, record: Record, streams: impl Iterator<Item = StreamId>) {
        let number = self.records.len() as u32;
        self.records.push(record);
        self.by_offset.insert(record.offset, number);
        self.tail = self.tail.max(record.offset.next());
        for stream in streams {
            let members = self.by_stream.entry(stream).or_default();
            // An entry may name a stream twice, and must not then count twice towards a page.
            if members.last() != Some(&number) {
                members.push(number);
                self.links += 1;
            }
        }
    }

    pub(crate) fn get(&self, offset: Offset) -> Option<Record> {
        // Most lookups are for a new offset, above all of these.
        let number = (offset < self.tail).then(|| self.by_offset.get(&offset))??;
        Some(self.records[*number as usize])
    }

    pub(crate) fn streams(&self) -> impl Iterator<Item = StreamId> {
        self.by_stream.keys().copied()
    }

    /// The streams of the entry at `offset`.
    pub(crate) fn streams_of(&self, offset: Offset) -> Vec<StreamId> {
        let Some(number) = self.by_offset.get(&offset) else { return Vec::new() };
        let streams = self.by_stream.iter().filter(|(_, all)| all.binary_search(number).is_ok());
        streams.map(|(stream, _)| *stream).collect()
    }

    /// One past the highest offset.
    pub(crate) fn tail(&self) -> Offset {
        self.tail
    }

    /// The most bytes that the stored index can take with a further frame, unless that frame
    /// would give the segment more than `max_entries`.
    pub(crate) fn stored_len_with(&self, frame: Shape, max_entries: usize) -> Option<usize> {
        let entries = self.records.len() + frame.entries;
        (entries <= max_entries).then(|| Index::max_len(entries, self.links + frame.links))
    }

    fn latest(&self, number: u32) -> Option<&Record> {
        Some(&self.records[number as usize])
            .filter(|record| self.by_offset[&record.offset] == number)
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
            Some(stream) => self
                .by_stream
                .get(&stream)
                .into_iter()
                .flatten()
                .copied()
                .filter_map(listed)
                .collect(),
            None => (0..self.records.len() as u32).filter_map(listed).collect(),
        }
    }

    /// The compact form. The same frames always give the same one.
    pub(crate) fn close(&self) -> Index {
        let latest = |number| self.latest(number).copied();
        let mut records: Vec<_> = (0..self.records.len() as u32).filter_map(latest).collect();
        records.sort_by_key(|record| record.offset);
        let members = |numbers: &Vec<u32>| -> Vec<Offset> {
            numbers.iter().filter_map(|number| Some(latest(*number)?.offset)).collect()
        };
        Index::new(
            &records,
            self.by_stream.iter().map(|(stream, numbers)| (*stream, members(numbers))),
        )
    }
}
