//! What a frame's table and an index say of one entry.

use std::ops::Range;

use milonga_protocol::wire::{Entry, Epoch, Offset, Stamp};
use milonga_server::reactor::BLOCK;

/// An entry less its body, and where the body is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EntryRecord {
    pub(crate) offset: Offset,
    pub(crate) stamp: Stamp,
    pub(crate) linked: bool,
    pub(crate) checksum: u32,
    /// From the start of the zone.
    pub(crate) position: u32,
    pub(crate) len: u32,
}

impl EntryRecord {
    pub(crate) fn matches(&self, body: &[u8]) -> bool {
        Entry::checksum(self.offset, self.stamp, self.linked, body) == self.checksum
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

    /// 0 for junk, 1 for data on no stream, 2 for linked data; and the epoch of data.
    pub(crate) fn kind(&self) -> (u8, Option<Epoch>) {
        match self.stamp {
            Stamp::Junk => (0, None),
            Stamp::Data(epoch) => (1 + u8::from(self.linked), Some(epoch)),
        }
    }
}

/// The stamp of a [`EntryRecord::kind`], and whether it is linked.
pub(crate) fn from_kind(kind: u8, epoch: Epoch) -> Option<(Stamp, bool)> {
    match kind {
        0 => Some((Stamp::Junk, false)),
        1 | 2 => Some((Stamp::Data(epoch), kind == 2)),
        _ => None,
    }
}
