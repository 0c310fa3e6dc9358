//! The index of a closed segment: 16 bytes an entry in memory, and 4 more for each of its streams.

use std::ops::Range;

use milonga_protocol::wire::{Epoch, Offset, Stamp, StreamId};
use milonga_server::reactor::BLOCK;
use serde::{Deserialize, Serialize};

use super::record::{EntryRecord, from_kind};

const KIND_SHIFT: u32 = 30;
/// The kind of a slot whose entry was discarded. It is never stored.
const VOID: u32 = 3 << KIND_SHIFT;

/// Neighbouring slots whose data has one epoch and whose offsets are close.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct SlotRun {
    first_slot: u32,
    first_offset: Offset,
    epoch: Epoch,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct IndexSlot {
    /// From its run's first offset.
    distance: u32,
    position: u32,
    /// The kind is in the top two bits.
    kind_and_len: u32,
    #[serde(with = "postcard::fixint::le")]
    checksum: u32,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SegmentIndex {
    runs: Vec<SlotRun>,
    /// In order of offset.
    slots: Vec<IndexSlot>,
    /// In order of stream, each with its part of `members`.
    streams: Vec<(StreamId, Range<u32>)>,
    /// Slot numbers, rising within each stream.
    members: Vec<u32>,
    /// Whether it was pieced together after damage, and lacks some of the segment's entries.
    #[serde(skip)]
    pub(crate) partial: bool,
}

impl SegmentIndex {
    /// `records` is in order of offset, and `streams` in order of stream.
    pub(crate) fn new(
        records: &[EntryRecord],
        streams: impl Iterator<Item = (StreamId, impl Iterator<Item = Offset>)>,
    ) -> Self {
        let mut index = Self { slots: Vec::with_capacity(records.len()), ..Self::default() };
        for record in records {
            let (kind, epoch) = record.kind();
            let run = index.runs.last().filter(|run| epoch.is_none_or(|epoch| epoch == run.epoch));
            let distance =
                run.and_then(|run| u32::try_from(record.offset.0 - run.first_offset.0).ok());
            if distance.is_none() {
                let (first_slot, epoch) = (index.slots.len() as u32, epoch.unwrap_or_default());
                index.runs.push(SlotRun { first_slot, first_offset: record.offset, epoch });
            }
            index.slots.push(IndexSlot {
                distance: distance.unwrap_or(0),
                position: record.position,
                kind_and_len: u32::from(kind) << KIND_SHIFT | record.len,
                checksum: record.checksum,
            });
        }
        for (stream, offsets) in streams {
            let start = index.members.len();
            for offset in offsets {
                index.members.push(index.slot_from(offset) as u32);
            }
            if index.members.len() > start {
                index.members[start..].sort_unstable();
                index.streams.push((stream, start as u32..index.members.len() as u32));
            }
        }
        index
    }

    /// The most whole blocks that [`SegmentIndex::encode`] can give, as bytes: every entry starts a
    /// run, every link is to a new stream, and every varint is at its longest.
    pub(crate) fn max_len(entries: usize, links: usize) -> usize {
        (20 + Self::max_rows_len(entries, links)).next_multiple_of(BLOCK)
    }

    /// The part of [`SegmentIndex::max_len`] that grows with the entries.
    pub(crate) fn max_rows_len(entries: usize, links: usize) -> usize {
        entries * (25 + 19) + links * (27 + 5)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a vector takes every write")
    }

    /// The index in `bytes`, if every number in it points where it should, and every body ends
    /// by `frames_end`.
    pub(crate) fn decode(bytes: &[u8], frames_end: u32) -> Option<Self> {
        let mut index: Self = postcard::from_bytes(bytes).ok()?;
        index.slots.shrink_to_fit();
        index.members.shrink_to_fit();
        let slots = index.slots.len();
        let sound = index.runs.first().is_some_and(|run| run.first_slot == 0)
            && index.runs.is_sorted_by(|a, b| a.first_slot < b.first_slot)
            && index
                .runs
                .iter()
                .all(|run| (run.first_slot as usize) < slots && run.first_offset < Offset::END)
            && index
                .slots
                .iter()
                .all(|slot| slot.position.saturating_add(slot.kind_and_len & !VOID) <= frames_end)
            && index.members.iter().all(|slot| (*slot as usize) < slots)
            && index.streams.iter().all(|(_, part)| {
                part.start <= part.end && part.end as usize <= index.members.len()
            });
        sound.then_some(index)
    }

    /// The memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>()
            + size_of_val(&*self.runs)
            + size_of_val(&*self.slots)
            + size_of_val(&*self.streams)
            + size_of_val(&*self.members)
    }

    /// The entries that it was made with, forgotten ones included.
    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    /// The first slot at or above `offset`.
    fn slot_from(&self, offset: Offset) -> usize {
        let after = self.runs.partition_point(|run| run.first_offset <= offset);
        let Some(run) = after.checked_sub(1).map(|run| self.runs[run]) else { return 0 };
        let end = self.runs.get(after).map_or(self.slots.len(), |next| next.first_slot as usize);
        let (start, distance) =
            (run.first_slot as usize, offset.0.saturating_sub(run.first_offset.0));
        let slots = &self.slots[start..end];
        // A shard that has every offset finds its slot at once. A search misses the cache a dozen
        // times.
        match slots.get(distance as usize) {
            Some(slot) if u64::from(slot.distance) == distance => start + distance as usize,
            _ => start + slots.partition_point(|slot| u64::from(slot.distance) < distance),
        }
    }

    fn record(&self, number: usize) -> Option<EntryRecord> {
        let IndexSlot { distance, position, kind_and_len, checksum } = *self.slots.get(number)?;
        let run = self.runs[self.runs.partition_point(|run| run.first_slot as usize <= number) - 1];
        let (stamp, linked) = from_kind((kind_and_len >> KIND_SHIFT) as u8, run.epoch)?;
        let offset = Offset(run.first_offset.0 + u64::from(distance));
        Some(EntryRecord { offset, stamp, linked, checksum, position, len: kind_and_len & !VOID })
    }

    pub(crate) fn get(&self, offset: Offset) -> Option<EntryRecord> {
        self.record(self.slot_from(offset)).filter(|record| record.offset == offset)
    }

    /// In order of offset.
    pub(crate) fn records(&self) -> impl DoubleEndedIterator<Item = EntryRecord> {
        (0..self.slots.len()).filter_map(|number| self.record(number))
    }

    fn members(&self, part: &Range<u32>) -> &[u32] {
        &self.members[part.start as usize..part.end as usize]
    }

    /// Each stream, with its last offset here.
    pub(crate) fn streams(&self) -> impl Iterator<Item = (StreamId, Offset)> {
        self.streams.iter().filter_map(|(stream, part)| {
            let last =
                self.members(part).iter().rev().find_map(|slot| self.record(*slot as usize))?;
            Some((*stream, last.offset))
        })
    }

    /// The streams of the entry at `offset`.
    pub(crate) fn streams_of(&self, offset: Offset) -> Vec<StreamId> {
        let slot = self.slot_from(offset) as u32;
        let has_it = |part| self.members(part).binary_search(&slot).is_ok();
        self.streams.iter().filter(|(_, part)| has_it(part)).map(|(stream, _)| *stream).collect()
    }

    /// The entries that are on no stream, or at or above the `mark` of one of theirs, in order of
    /// offset. Each comes with the count of its streams.
    pub(crate) fn kept(
        &self,
        mark: impl Fn(StreamId) -> Offset,
    ) -> impl Iterator<Item = (EntryRecord, usize)> {
        let mut slots = vec![(0_u32, false); self.slots.len()];
        for (stream, part) in &self.streams {
            let first_kept = self.slot_from(mark(*stream));
            for slot in self.members(part).iter().map(|slot| *slot as usize) {
                let (links, is_kept) = &mut slots[slot];
                *links += 1;
                *is_kept |= slot >= first_kept;
            }
        }
        let kept = slots.into_iter().enumerate().filter(|(_, (links, kept))| *links == 0 || *kept);
        kept.filter_map(|(number, (links, _))| Some((self.record(number)?, links as usize)))
    }

    /// The first `limit` entries in `range`, of one stream or of all.
    pub(crate) fn list(
        &self,
        range: &Range<Offset>,
        stream: Option<StreamId>,
        limit: usize,
    ) -> Vec<(Offset, Stamp)> {
        let slots = self.slot_from(range.start)..self.slot_from(range.end);
        let listed = |number| self.record(number).map(|record| (record.offset, record.stamp));
        let Some(stream) = stream else { return slots.filter_map(listed).take(limit).collect() };
        let Ok(found) = self.streams.binary_search_by_key(&stream, |(id, _)| *id) else {
            return Vec::new();
        };
        let members = self.members(&self.streams[found].1);
        let members = &members[members.partition_point(|slot| (*slot as usize) < slots.start)..];
        let numbers =
            members.iter().map(|slot| *slot as usize).take_while(|slot| *slot < slots.end);
        numbers.filter_map(listed).take(limit).collect()
    }

    /// Forgets the entries in `range`.
    pub(crate) fn void(&mut self, range: &Range<Offset>) {
        for number in self.slot_from(range.start)..self.slot_from(range.end) {
            self.slots[number].kind_and_len = VOID;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn an_index_whose_entry_reaches_past_its_frames_is_damaged() {
        let decodes = |position, len| {
            let (offset, stamp) = (Offset(5), Stamp::Data(Epoch(1)));
            let record = EntryRecord { offset, stamp, linked: false, checksum: 0, position, len };
            SegmentIndex::decode(
                &SegmentIndex::new(&[record], iter::empty::<(_, iter::Empty<_>)>()).encode(),
                8192,
            )
            .is_some()
        };
        assert!(decodes(4096, 4096) && decodes(8192, 0));
        assert!(!decodes(4096, 4097) && !decodes(0, (1 << 30) - 1) && !decodes(u32::MAX, 1));
    }

    #[test]
    fn an_entry_takes_16_bytes_of_memory_and_4_more_on_a_stream() {
        let bytes = |entries: u64, linked: u64| {
            let (stamp, checksum, position, len) = (Stamp::Data(Epoch(1)), 0, 0, 0);
            let record =
                |offset| EntryRecord { offset, stamp, linked: true, checksum, position, len };
            let records = Vec::from_iter((0..entries).map(Offset).map(record));
            let stream = (StreamId::named("s"), (0..linked).map(Offset));
            SegmentIndex::new(&records, iter::once(stream)).bytes()
        };
        assert_eq!(bytes(2000, 1) - bytes(1000, 1), 1000 * 16);
        assert_eq!(bytes(2000, 2000) - bytes(2000, 1000), 1000 * 4);
    }
}
