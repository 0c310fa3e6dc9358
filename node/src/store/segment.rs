//! What the catalog knows of one segment.

use std::cmp::Reverse;
use std::ops::Range;

use milonga_protocol::wire::{Offset, StreamId};
use milonga_server::reactor::BLOCK;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::index::SegmentIndex;
use super::record::EntryRecord;

/// The most ranges that describe a segment's offsets.
const MAX_SPANS: usize = 8;
/// A smaller gap between a segment's offsets is not worth a span.
const MIN_GAP: u64 = 1 << 12;

/// Counts up in each shard, and never names two segments. Moved segments have numbers of their own,
/// so recovery cannot take the frames of an unfinished move for those of the open segment.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct SegmentId(pub(crate) u64);

impl SegmentId {
    pub(crate) const FIRST_MOVED: Self = Self(1 << 48);

    pub(crate) fn is_moved(self) -> bool {
        self >= Self::FIRST_MOVED
    }

    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Where a segment starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SegmentPlace {
    pub(crate) id: SegmentId,
    pub(crate) zone: u32,
    pub(crate) start: u32,
}

/// Where an entry is stored.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct EntryLocation {
    pub(crate) segment: SegmentId,
    pub(crate) zone: u32,
    pub(crate) record: EntryRecord,
}

/// One reason why a segment is alive: an entry that its stream, or the log, has not dropped.
///
/// Only a trim that passes the pin makes it worth loading the index to look for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pin {
    /// None if the entry is on no stream.
    pub(crate) stream: Option<StreamId>,
    pub(crate) offset: Offset,
}

/// The bytes that entries take once they are moved: their bodies, and their table both in the
/// copy's frames and as its index. The padding of the frames that they came in is left behind.
pub(crate) fn copy_len(bodies: usize, table_len: usize) -> u32 {
    u32::try_from(bodies + 2 * table_len).unwrap_or(u32::MAX)
}

/// What is alive of some entries.
#[derive(Clone, Copy, Default)]
pub(crate) struct Weight {
    /// The [bytes](copy_len) of a copy of those that survive.
    pub(crate) live: u32,
    pub(crate) survivors: usize,
    pub(crate) dead: usize,
}

/// A closed segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub(crate) place: SegmentPlace,
    /// How recent its entries are: its own id, or for a moved one the highest rank of its sources.
    pub(crate) rank: SegmentId,
    /// Where its frames end and its index starts.
    pub(crate) index_at: u32,
    pub(crate) index_len: u32,
    pub(crate) index_checksum: u32,
    /// Rising ranges that hold all its offsets. There are several so that one late fill does not
    /// make the segment seem to hold everything since.
    pub(crate) spans: Vec<Range<Offset>>,
    /// Offsets that were discarded or moved out after it was closed.
    pub(crate) void: RangeSet<Offset>,
    /// None until its index has been examined.
    pub(crate) pin: Option<Pin>,
    /// The bytes that a copy of its live entries would take, when it was made or last weighed.
    pub(crate) live: u32,
    /// Whether entries may have died since.
    pub(crate) stale: bool,
    /// Whether its index and some of its frames were found damaged, so that entries are missing.
    pub(crate) partial: bool,
}

impl Segment {
    /// The segment whose index, `encoded`, is stored at `index_at`; none if it has no entries.
    pub(crate) fn new(
        place: SegmentPlace,
        index_at: u32,
        index: &SegmentIndex,
        encoded: &[u8],
    ) -> Option<Self> {
        let (first, end) = (index.iter().next()?.first, index.iter().next_back()?.end());
        let gaps = index.iter().zip(index.iter().skip(1)).map(|(a, b)| a.end()..b.first);
        let mut gaps = Vec::from_iter(gaps.filter(|gap| gap.end.0 - gap.start.0 >= MIN_GAP));
        gaps.sort_by_key(|gap| Reverse(gap.end.0 - gap.start.0));
        let mut spans = RangeSet::from([first..end]);
        gaps.into_iter().take(MAX_SPANS - 1).for_each(|gap| spans.remove(gap));
        let bodies = index.iter().map(|stretch| stretch.bytes().len()).sum();
        Some(Self {
            place,
            rank: place.id,
            index_at,
            index_len: encoded.len() as u32,
            index_checksum: crc32fast::hash(encoded),
            spans: spans.into_iter().collect(),
            void: RangeSet::new(),
            pin: None,
            live: copy_len(bodies, encoded.len()),
            stale: false,
            partial: false,
        })
    }

    /// Where the next segment of its zone can start.
    pub(crate) fn end(&self) -> u32 {
        self.index_at.saturating_add(self.index_len).min(1 << 31).next_multiple_of(BLOCK as u32)
    }

    /// The bytes that it takes.
    pub(crate) fn len(&self) -> u32 {
        self.end() - self.place.start
    }

    /// Drops its entries in a range that is not empty.
    pub(crate) fn forget(&mut self, range: Range<Offset>) {
        self.void.insert(range);
        (self.pin, self.stale) = (None, true);
    }

    /// Whether `bytes` starts with its index, undamaged.
    pub(crate) fn has_index(&self, bytes: &[u8]) -> bool {
        bytes
            .get(..self.index_len as usize)
            .is_some_and(|index| crc32fast::hash(index) == self.index_checksum)
    }

    /// Its index, from the blocks at `index_at`.
    pub(crate) fn decode_index(&self, bytes: &[u8]) -> Option<SegmentIndex> {
        let bytes = self.has_index(bytes).then(|| &bytes[..self.index_len as usize])?;
        Some(SegmentIndex::decode(bytes, self.index_at)?.without(&self.void))
    }
}
