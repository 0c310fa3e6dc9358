//! The entries of one run, before they have offsets.

use std::cmp::Reverse;
use std::ops::Range;

use bytes::Bytes;
use milonga_protocol::wire::limits::{
    MAX_PART, MAX_PART_BYTES, MAX_PART_TABLE, MAX_PAYLOAD, MAX_RUN_STREAMS, MAX_STREAMS, MIN_ZONE,
};
use milonga_protocol::wire::{Class, Row, StreamId, Stretch};
use smallvec::SmallVec;

use super::payloads::{OpenPayloads, Payloads};
use crate::Error;

const DRIVE_BLOCK: usize = 4096;

/// The bytes of the ids of an entry's streams, in rising order and within the limit.
pub(crate) struct StreamSet(SmallVec<[[u8; 16]; 4]>);

impl StreamSet {
    #[inline]
    pub(crate) fn new(streams: &[StreamId]) -> Result<Self, Error> {
        let mut ids = SmallVec::from_iter(streams.iter().map(|stream| stream.to_bytes()));
        if ids.len() > 1 {
            ids.sort_unstable();
            ids.dedup();
        }
        if streams.contains(&StreamId::NONE) {
            return Err(Error::NoStream);
        }
        if ids.len() > MAX_STREAMS { Err(Error::TooManyStreams(ids.len())) } else { Ok(Self(ids)) }
    }

    /// The memory that an entry on these takes while it waits, if it is within the limit.
    #[inline]
    pub(super) fn cost(&self, payload: &[u8]) -> Result<usize, Error> {
        match payload.len() {
            len @ ..=MAX_PAYLOAD => Ok(len + Stretch::max_table_len(self.0.len(), 1)),
            len => Err(Error::TooLarge(len)),
        }
    }
}

/// What a run knows of its entries besides their payloads. Entries are numbered from zero.
#[derive(Default)]
pub(super) struct Entries {
    /// Where each one's payload ends.
    ends: Vec<u32>,
    /// For each group of neighbours on the same streams, where it ends here and in `links`.
    groups: Vec<(usize, usize)>,
    links: Vec<[u8; 16]>,
}

/// A run that takes entries.
#[derive(Default)]
pub(super) struct OpenEntries {
    entries: Entries,
    payloads: OpenPayloads,
}

impl OpenEntries {
    /// With room for as many entries and bytes as the last run had.
    pub(super) fn with_capacity((count, bytes): (usize, usize)) -> Self {
        let entries = Entries { ends: Vec::with_capacity(count), ..Entries::default() };
        Self { entries, payloads: OpenPayloads::with_capacity(bytes) }
    }

    /// How many entries it has, and how many bytes it has copied.
    pub(super) fn len(&self) -> (usize, usize) {
        (self.entries.len(), self.payloads.copied())
    }

    /// Whether it can take another entry, and keep its payloads to `bytes`.
    pub(super) fn has_room(&self, streams: &StreamSet, payload: &[u8], bytes: usize) -> bool {
        self.entries.len() < MAX_PART
            && self.payloads.len() + payload.len() <= bytes
            && self.entries.links.len() + streams.0.len() <= MAX_RUN_STREAMS
    }

    pub(super) fn push(&mut self, streams: &StreamSet, payload: Bytes) {
        self.payloads.push(payload);
        self.entries.push(streams, self.payloads.len());
    }

    pub(super) fn close(self) -> (Entries, Payloads) {
        (self.entries, self.payloads.close())
    }
}

impl Entries {
    pub(super) fn of_one(streams: &StreamSet, payload: Bytes) -> (Self, Payloads) {
        let mut open = OpenEntries::default();
        open.push(streams, payload);
        open.close()
    }

    fn push(&mut self, streams: &StreamSet, end: usize) {
        self.ends.push(end as u32);
        let last = self.groups.len().checked_sub(1);
        // Comparing empty slices as bytes costs some processors 100 ns, for their dangling pointers.
        match last.filter(|last| self.group(*last).1.iter().eq(&streams.0)) {
            Some(last) => self.groups[last].0 += 1,
            None => {
                self.links.extend_from_slice(&streams.0);
                self.groups.push((self.ends.len(), self.links.len()));
            }
        }
    }

    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    /// Where the payloads of some entries are.
    #[inline]
    pub(super) fn bytes(&self, entries: Range<usize>) -> Range<usize> {
        let start = |entry: usize| entry.checked_sub(1).map_or(0, |last| self.ends[last] as usize);
        start(entries.start)..start(entries.end)
    }

    /// About what some entries take on a drive: each is in a frame's table and in an index, and a
    /// frame ends with its block. Those that add must not outrun their line between two counts of
    /// the drives, so they also answer for the ends of zones, which a part may not fit in.
    pub(super) fn stored_bytes(&self, entries: Range<usize>, class: Class) -> u32 {
        let tables = |(group, streams): (Range<usize>, &[_])| {
            2 * Stretch::max_table_len(streams.len(), group.len())
        };
        let tables: usize = self.groups(entries.clone()).map(tables).sum();
        let stored = self.bytes(entries.clone()).len() + tables + DRIVE_BLOCK;
        let part = match class {
            Class::Adds if stored <= MAX_PART_BYTES as usize => stored,
            Class::Adds => entries
                .map(|entry| self.bytes(entry..entry + 1).len())
                .fold(MAX_PART_BYTES as usize, usize::max),
            Class::Frees | Class::Checkpoint => 0,
        };
        u32::try_from(stored + stored * part / (MIN_ZONE - part)).unwrap_or(u32::MAX)
    }

    fn group(&self, number: usize) -> (Range<usize>, &[[u8; 16]]) {
        let (first, link) = number.checked_sub(1).map_or((0, 0), |before| self.groups[before]);
        let (end, links_end) = self.groups[number];
        (first..end, &self.links[link..links_end])
    }

    /// Some entries, as groups of neighbours that are on the same streams.
    pub(super) fn groups(
        &self,
        entries: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, &[[u8; 16]])> {
        let first = self.groups.partition_point(|(end, _)| *end <= entries.start);
        let groups = (first..self.groups.len()).map(|number| self.group(number));
        let clip = move |all: Range<usize>| all.start.max(entries.start)..all.end.min(entries.end);
        groups.map(move |(all, streams)| (clip(all), streams)).take_while(|(it, _)| !it.is_empty())
    }

    /// The streams of some entries in rising order, each with the place among them of its last.
    pub(super) fn streams(&self, entries: Range<usize>) -> Vec<(StreamId, u32)> {
        let mut streams = Vec::new();
        for (group, ids) in self.groups(entries.clone()) {
            let last = (group.end - 1 - entries.start) as u32;
            streams.extend(ids.iter().map(|id| (StreamId::from_bytes(*id), last)));
        }
        streams.sort_unstable_by_key(|(id, last)| {
            (u128::from_be_bytes(id.to_bytes()), Reverse(*last))
        });
        streams.dedup_by_key(|(id, _)| *id);
        streams
    }

    /// The first of some entries, and as many more as make a part of at most `bytes`.
    pub(super) fn part(&self, entries: Range<usize>, bytes: usize) -> Range<usize> {
        let mut table = 0;
        for (group, streams) in self.groups(entries.clone()) {
            table += Stretch::max_table_len(streams.len(), 0);
            for entry in group {
                table += size_of::<Row>();
                let size = table + self.bytes(entries.start..entry + 1).len();
                if entry > entries.start && (size > bytes || table > MAX_PART_TABLE) {
                    return entries.start..entry;
                }
            }
        }
        entries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_appends_that_fill_a_zone_have_answered_for_all_of_it() {
        for size in [100, 300_000, 1 << 20, 2_800_000, MAX_PAYLOAD] {
            let (entries, _) = Entries::of_one(&StreamSet::new(&[]).unwrap(), vec![0; size].into());
            let [adds, bare] =
                [Class::Adds, Class::Frees].map(|it| entries.stored_bytes(0..1, it) as usize);
            // Each rounds down by less than a byte.
            assert!((adds + 1) * (MIN_ZONE / bare) >= MIN_ZONE, "{size}");
        }
    }
}
