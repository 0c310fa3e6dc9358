//! What an index says of one entry.

use std::ops::Range;

use bytes::Bytes;
use milonga_protocol::wire::{Checksummer, Entry, Offset, PartHeader, Stretch};
use milonga_server::reactor::BLOCK;

/// An entry less its body, and where the body is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EntryRecord {
    pub(crate) offset: Offset,
    pub(crate) header: PartHeader,
    pub(crate) streams: Vec<[u8; 16]>,
    pub(crate) checksum: u32,
    /// From the start of the zone.
    pub(crate) position: u32,
    pub(crate) len: u32,
}

impl EntryRecord {
    /// Those of a stretch's entries.
    pub(crate) fn each_of(stretch: Stretch<'_>) -> impl Iterator<Item = Self> {
        (stretch.first.0..).zip(stretch.rows()).map(move |(offset, (body, checksum))| Self {
            offset: Offset(offset),
            header: stretch.header,
            streams: stretch.streams.to_vec(),
            checksum,
            position: stretch.position + body.start as u32,
            len: body.len() as u32,
        })
    }

    pub(crate) fn matches(&self, body: &[u8]) -> bool {
        let checksummer = Checksummer::new(self.header.stamp, self.header.form, &self.streams);
        checksummer.sum(self.offset, body) == self.checksum
    }

    /// Where its body ends.
    pub(crate) fn end(&self) -> u32 {
        self.position.saturating_add(self.len)
    }

    /// The bytes of the zone to read for its body, from the start of a block.
    pub(crate) fn blocks(&self) -> Range<u32> {
        self.position - self.position % BLOCK as u32..self.end()
    }

    /// Its body, if that is intact in the bytes of its [`EntryRecord::blocks`]. An empty one needs
    /// none.
    pub(crate) fn body_in<'a>(&self, blocks: &'a [u8]) -> Option<&'a [u8]> {
        let start = if self.len == 0 { 0 } else { self.position as usize % BLOCK };
        Some(&blocks[start..][..self.len as usize]).filter(|body| self.matches(body))
    }

    /// The entry, with no body yet.
    pub(crate) fn into_entry(self) -> Entry {
        let Self { header: PartHeader { stamp, form, .. }, streams, checksum, .. } = self;
        Entry { stamp, form, streams, checksum, body: Bytes::new() }
    }
}
