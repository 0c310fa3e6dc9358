//! Neighbouring entries that differ only in their bodies: the unit of all work on entries.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::wire::{Checksummer, Form, Offset, Stamp, StreamId};

/// What the entries of one part have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartHeader {
    /// Whose entries they are.
    pub stamp: Stamp,
    /// What their bodies and checksums are made of.
    pub form: Form,
    /// The first offset and the count of the entries that were appended together, if there were
    /// several. Whoever copies one to a unit that lacks it must copy them all.
    pub whole: Option<(Offset, u16)>,
}

impl PartHeader {
    /// That of filled holes.
    pub const JUNK: Self = Self::apart(Stamp::Junk, Form::Bare);

    /// That of entries which need not stay together.
    pub const fn apart(stamp: Stamp, form: Form) -> Self {
        Self { stamp, form, whole: None }
    }

    /// The offsets that must stay together.
    pub fn offsets(&self) -> Option<Range<Offset>> {
        self.whole.map(|(first, count)| first..first.plus(count.into()))
    }
}

/// Where one entry's body ends, counted from some earlier byte, and its checksum.
pub type Row = [u8; 8];

/// The row of these two.
#[inline]
pub fn row(end: u32, checksum: u32) -> Row {
    (u64::from(checksum) << 32 | u64::from(end)).to_le_bytes()
}

#[inline]
fn end_of(row: &Row) -> u32 {
    u64::from_le_bytes(*row) as u32
}

/// Entries at consecutive offsets, with one header and the same streams, whose bodies lie end to
/// end. It is never empty.
#[derive(Clone, Copy, Debug)]
pub struct Stretch<'a> {
    /// What they have in common.
    pub header: PartHeader,
    /// The first one's offset.
    pub first: Offset,
    /// The bytes of the ids of their streams, in rising order.
    pub streams: &'a [[u8; 16]],
    /// Where the first body starts, in a batch or in a zone.
    pub position: u32,
    /// What the first row counts from.
    origin: u32,
    rows: &'a [Row],
}

impl<'a> Stretch<'a> {
    /// The most bytes that a stretch takes in a table, besides its streams and its rows.
    const MAX_LEAD: usize = 64;

    /// `rows` is not empty, and its ends rise from zero.
    #[inline]
    pub fn new(
        header: PartHeader,
        first: Offset,
        streams: &'a [[u8; 16]],
        position: u32,
        rows: &'a [Row],
    ) -> Self {
        Self { header, first, streams, position, origin: 0, rows }
    }

    /// Whether it is as [`Stretch::new`] requires, and no number in it can overflow.
    #[inline]
    pub(super) fn is_sound(&self) -> bool {
        self.rows.last().is_some_and(|last| self.position.checked_add(end_of(last)).is_some())
            && self.rows.is_sorted_by_key(end_of)
            && self.streams.is_sorted_by(|a, b| a < b)
            && self.end() < Offset::END
    }

    /// How many entries it has.
    #[inline]
    pub fn count(&self) -> usize {
        self.rows.len()
    }

    /// One past its last offset.
    #[inline]
    pub fn end(&self) -> Offset {
        self.first.plus(self.count())
    }

    /// Its offsets.
    #[inline]
    pub fn offsets(&self) -> Range<Offset> {
        self.first..self.end()
    }

    /// Its streams.
    #[inline]
    pub fn stream_ids(&self) -> impl ExactSizeIterator<Item = StreamId> + use<'a> {
        self.streams.iter().copied().map(StreamId::from_bytes)
    }

    /// Where its bodies are.
    #[inline]
    pub fn bytes(&self) -> Range<u32> {
        self.position..self.position + self.len_of(self.count())
    }

    /// The bytes of its first `count` bodies.
    #[inline]
    fn len_of(&self, count: usize) -> u32 {
        self.rows[..count].last().map_or(0, |last| end_of(last) - self.origin)
    }

    /// For each entry, where its body is among the stretch's, and its checksum.
    #[inline]
    pub fn rows(&self) -> impl ExactSizeIterator<Item = (Range<usize>, u32)> + use<'a> {
        let (origin, mut start) = (self.origin, 0);
        self.rows.iter().map(move |row| {
            let end = (end_of(row) - origin) as usize;
            (std::mem::replace(&mut start, end)..end, (u64::from_le_bytes(*row) >> 32) as u32)
        })
    }

    /// Its entries in `range`, if it has any there.
    #[inline]
    pub fn clip(&self, range: &Range<Offset>) -> Option<Self> {
        let (first, end) = (range.start.max(self.first), range.end.min(self.end()));
        let [from, to] = (first < end).then(|| [first, end].map(|at| at.since(self.first)))?;
        let (skipped, rows) = (self.len_of(from), &self.rows[from..to]);
        let (position, origin) = (self.position + skipped, self.origin + skipped);
        Some(Self { first, position, origin, rows, ..*self })
    }

    /// Whether all its offsets are in `range`.
    #[inline]
    pub fn is_within(&self, range: &Range<Offset>) -> bool {
        range.start <= self.first && self.end() <= range.end
    }

    /// The same entries, with their bodies at `position`.
    #[must_use]
    #[inline]
    pub fn at(&self, position: u32) -> Self {
        Self { position, ..*self }
    }

    /// The most bytes that a stretch with this many streams and entries takes in a table.
    #[inline]
    pub const fn max_table_len(streams: usize, count: usize) -> usize {
        Self::MAX_LEAD + streams * 16 + count * size_of::<Row>()
    }

    /// The most bytes that it takes in a table.
    #[inline]
    pub fn table_len(&self) -> usize {
        Self::max_table_len(self.streams.len(), self.count())
    }

    /// That, and its bodies.
    pub fn size(&self) -> usize {
        self.table_len() + self.bytes().len()
    }

    /// As many of its first entries as have at most this [size](Stretch::size), of which at most
    /// `table_len` is table.
    pub fn prefix(&self, size: usize, table_len: usize) -> Option<Self> {
        let fits = |count| {
            let table = Self::max_table_len(self.streams.len(), count);
            table <= table_len && table + self.len_of(count) as usize <= size
        };
        let (mut fitting, mut over) = (0, self.count() + 1);
        while over - fitting > 1 {
            let middle = if over > self.count() { self.count() } else { fitting.midpoint(over) };
            *(if fits(middle) { &mut fitting } else { &mut over }) = middle;
        }
        self.clip(&(self.first..self.first.plus(fitting)))
    }

    /// The offsets of the entries that are not intact in `bodies`, which is its own bytes.
    pub fn damaged(&self, bodies: &'a [u8]) -> impl Iterator<Item = Offset> + use<'a> {
        let checksummer = Checksummer::new(self.header.stamp, self.header.form, self.streams);
        let entries = (self.first.0..).map(Offset).zip(self.rows());
        entries.filter_map(move |(offset, (body, checksum))| {
            let verifies = |body| checksummer.verifies(offset, body, checksum);
            (!bodies.get(body).is_some_and(verifies)).then_some(offset)
        })
    }
}
