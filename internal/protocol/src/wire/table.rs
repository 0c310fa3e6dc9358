//! The bytes that describe entries, in a message, in a frame and in a segment's index.
//!
//! A table is stretches in rising order. Each is a [`Lead`], its streams' ids unless they are
//! those of the one before, a `u16` count, and that many [rows](Row).

use serde::{Deserialize, Serialize};

use crate::wire::stretch::row;
use crate::wire::{Offset, PartHeader, Row, Stretch, pack};

/// How a stretch differs from the one before it.
#[derive(Serialize, Deserialize)]
struct Lead {
    header: Option<PartHeader>,
    /// From the end of its offsets.
    distance: u64,
    /// From the end of its bodies.
    shift: i32,
    streams: Option<u16>,
}

/// Makes a table. A stretch that goes on from the one before becomes part of it.
#[derive(Clone, Default)]
pub struct TableWriter {
    bytes: Vec<u8>,
    header: Option<PartHeader>,
    streams: Vec<[u8; 16]>,
    /// The offset and the position that follow the last entry.
    next: (Offset, u32),
    /// Where the last stretch's count is, and where its bodies start.
    count_at: usize,
    start: u32,
}

impl TableWriter {
    /// Whether the last stretch can take entries that have these, and begin as this one does.
    pub fn goes_on_with(&self, stretch: &Stretch) -> bool {
        self.next == (stretch.first, stretch.position)
            && self.header == Some(stretch.header)
            && self.has_streams(stretch.streams)
            && self.count() + stretch.count() <= u16::MAX.into()
    }

    /// Comparing empty slices as bytes costs some processors 100 ns, for their dangling pointers.
    fn has_streams(&self, streams: &[[u8; 16]]) -> bool {
        self.streams.iter().eq(streams)
    }

    fn count(&self) -> usize {
        (self.bytes.len() - self.count_at - size_of::<u16>()) / size_of::<Row>()
    }

    /// Adds entries, which must be above all so far.
    pub fn push(&mut self, stretch: &Stretch) {
        if !self.goes_on_with(stretch) {
            self.begin(stretch.header, stretch.first, stretch.streams, stretch.position);
        }
        self.extend(stretch.rows().map(|(body, checksum)| (body.len(), checksum)));
    }

    /// Begins a stretch, which [`TableWriter::extend`] must then give an entry.
    pub fn begin(
        &mut self,
        header: PartHeader,
        first: Offset,
        streams: &[[u8; 16]],
        position: u32,
    ) {
        let has_streams = self.has_streams(streams);
        let lead = Lead {
            header: Some(header).filter(|header| self.header != Some(*header)),
            distance: first.0.checked_sub(self.next.0.0).expect("a table's offsets rise"),
            shift: position.wrapping_sub(self.next.1).cast_signed(),
            streams: (!has_streams).then_some(streams.len() as u16),
        };
        pack(&lead, &mut self.bytes);
        if !has_streams {
            self.bytes.extend_from_slice(streams.as_flattened());
            streams.clone_into(&mut self.streams);
        }
        (self.header, self.next, self.start) = (Some(header), (first, position), position);
        self.count_at = self.bytes.len();
        self.bytes.extend_from_slice(&[0; 2]);
    }

    /// Adds entries to the last stretch, from the length and the checksum of each.
    #[inline]
    pub fn extend(&mut self, entries: impl ExactSizeIterator<Item = (usize, u32)>) {
        self.bytes.reserve(entries.len() * size_of::<Row>());
        self.next.0 = self.next.0.plus(entries.len());
        for (len, checksum) in entries {
            self.next.1 += len as u32;
            self.bytes.extend_from_slice(&row(self.next.1 - self.start, checksum));
        }
        let count = u16::try_from(self.count()).expect("a stretch has at most 65,535 entries");
        self.bytes[self.count_at..][..2].copy_from_slice(&count.to_le_bytes());
    }

    /// The offset that follows the last entry.
    pub fn end(&self) -> Offset {
        self.next.0
    }

    /// The bytes of the table so far.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The table.
    pub fn finish(self) -> Vec<u8> {
        self.bytes
    }
}

/// The stretches of a table, up to the first that is malformed.
#[derive(Clone)]
pub struct TableReader<'a> {
    rest: &'a [u8],
    /// Those of the last stretch, and the offset and the position that follow it.
    header: Option<PartHeader>,
    streams: &'a [[u8; 16]],
    next: (Offset, u32),
}

impl<'a> TableReader<'a> {
    /// Any bytes are safe to read.
    pub fn new(table: &'a [u8]) -> Self {
        Self { rest: table, header: None, streams: &[], next: (Offset(0), 0) }
    }

    /// Whether it has given all of the table.
    pub fn is_done(&self) -> bool {
        self.rest.is_empty()
    }
}

impl<'a> Iterator for TableReader<'a> {
    type Item = Stretch<'a>;

    #[inline]
    fn next(&mut self) -> Option<Stretch<'a>> {
        let (lead, mut rest) = postcard::take_from_bytes::<Lead>(self.rest).ok()?;
        if lead.header.is_some() {
            self.header = lead.header;
        }
        let streams = match lead.streams {
            Some(count) => rest.split_off(..usize::from(count) * 16)?.as_chunks().0,
            None => self.streams,
        };
        let (count, mut rest) = rest.split_first_chunk()?;
        let rows = rest.split_off(..usize::from(u16::from_le_bytes(*count)) * size_of::<Row>())?;
        let first = Offset(self.next.0.0.checked_add(lead.distance)?);
        let position = self.next.1.wrapping_add_signed(lead.shift);
        let stretch = Stretch::new(self.header?, first, streams, position, rows.as_chunks().0);
        if !stretch.is_sound() {
            return None;
        }
        (self.rest, self.streams, self.next) =
            (rest, streams, (stretch.end(), stretch.bytes().end));
        Some(stretch)
    }
}
