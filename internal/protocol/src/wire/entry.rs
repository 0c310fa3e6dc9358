//! What an offset holds.

use bytes::{BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::wire::limits::{BACKPOINTERS, MAX_BODY, MAX_STREAMS};
use crate::wire::{Backpointers, Epoch, Offset, StreamId, pack};

/// Tells apart the entries that could ever be at one offset.
///
/// A sequencer grants an offset once in an epoch, so the offset and the epoch of its token are a
/// unique id for an append. That id costs the index nothing per entry, unlike a random one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stamp {
    /// A hole that was filled.
    Junk,
    /// The append that was granted the offset in this epoch.
    Data(Epoch),
}

/// An entry's streams, each with the offsets that were granted to it just before.
pub type Links = Vec<(StreamId, Backpointers)>;

/// The bytes of an entry do not have the form that its header claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the entry is malformed or fails its checksum")]
pub struct MalformedEntry;

/// An entry as it travels and is stored.
///
/// The body of an entry on no stream is its payload alone, so that 4 KiB fills exactly one block.
/// A linked body starts with a `u16` count, that many stream ids, and then for each stream
/// [`BACKPOINTERS`] distances back from the entry, as varints with zero for none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Whose entry it is.
    pub stamp: Stamp,
    /// Whether the body starts with links.
    pub linked: bool,
    /// CRC-32 of the offset and the other fields, computed by the writer.
    #[serde(with = "postcard::fixint::le")]
    pub checksum: u32,
    /// Travels after the message, so that decoding does not copy it.
    #[serde(skip)]
    pub body: Bytes,
}

impl Entry {
    /// The entry that fills a hole at `offset`.
    pub fn junk(offset: Offset) -> Self {
        Self::new(offset, Stamp::Junk, false, Bytes::new())
    }

    /// The entry for a token. `links` has at most [`MAX_STREAMS`] streams.
    pub fn data(
        offset: Offset,
        epoch: Epoch,
        links: &[(StreamId, Backpointers)],
        payload: Bytes,
    ) -> Self {
        if links.is_empty() {
            return Self::new(offset, Stamp::Data(epoch), false, payload);
        }
        assert!(links.len() <= MAX_STREAMS);
        let mut body = Vec::with_capacity(2 + links.len() * 32 + payload.len());
        body.put_u16_le(links.len() as u16);
        for (stream, _) in links {
            body.put_slice(&stream.to_bytes());
        }
        for (_, backpointers) in links {
            pack(&backpointers.distances(offset), &mut body);
        }
        body.put_slice(&payload);
        Self::new(offset, Stamp::Data(epoch), true, body.into())
    }

    fn new(offset: Offset, stamp: Stamp, linked: bool, body: Bytes) -> Self {
        Self { stamp, linked, checksum: Self::checksum(offset, stamp, linked, &body), body }
    }

    /// The checksum of an entry with these parts. It covers the offset, so that an entry which
    /// is read from the wrong place fails too.
    pub fn checksum(offset: Offset, stamp: Stamp, linked: bool, body: &[u8]) -> u32 {
        let (kind, epoch) = match stamp {
            Stamp::Junk => (0, 0),
            Stamp::Data(epoch) => (1 + u8::from(linked), epoch.0),
        };
        let mut header = [kind; 17];
        header[..8].copy_from_slice(&offset.0.to_le_bytes());
        header[8..16].copy_from_slice(&epoch.to_le_bytes());
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&header);
        hasher.update(body);
        hasher.finalize()
    }

    /// Checks that this is a whole entry, made for `offset`.
    pub fn verify(&self, offset: Offset) -> Result<(), MalformedEntry> {
        let well_formed = match self.stamp {
            Stamp::Junk => !self.linked && self.body.is_empty(),
            Stamp::Data(_) if self.linked => self.walk(offset, |_, _| ()).is_ok(),
            Stamp::Data(_) => true,
        };
        let intact = self.body.len() <= MAX_BODY
            && self.checksum == Self::checksum(offset, self.stamp, self.linked, &self.body);
        if well_formed && intact { Ok(()) } else { Err(MalformedEntry) }
    }

    /// The streams that the entry is on.
    pub fn streams(&self) -> impl ExactSizeIterator<Item = StreamId> {
        self.streams_in(&self.body)
    }

    /// The streams that the entry is on, given its body.
    pub fn streams_in<'a>(
        &self,
        body: &'a [u8],
    ) -> impl ExactSizeIterator<Item = StreamId> + use<'a> {
        self.stream_ids(body).unwrap_or_default().iter().map(|id| StreamId::from_bytes(*id))
    }

    /// Splits the entry at `offset` into its links and its payload.
    pub fn open(&self, offset: Offset) -> Result<(Links, Bytes), MalformedEntry> {
        let mut links = Links::new();
        let payload = self.walk(offset, |stream, pointers| links.push((stream, pointers)))?;
        Ok((links, self.body.slice_ref(payload)))
    }

    fn stream_ids<'a>(&self, body: &'a [u8]) -> Option<&'a [[u8; 16]]> {
        let (count, rest) = body.split_first_chunk().filter(|_| self.linked)?;
        let count = usize::from(u16::from_le_bytes(*count));
        rest.as_chunks().0.get(..count).filter(|_| (1..=MAX_STREAMS).contains(&count))
    }

    /// Shows each link to `visit`, and returns the payload.
    fn walk(
        &self,
        offset: Offset,
        mut visit: impl FnMut(StreamId, Backpointers),
    ) -> Result<&[u8], MalformedEntry> {
        if !self.linked {
            return Ok(&self.body);
        }
        let ids = self.stream_ids(&self.body).ok_or(MalformedEntry)?;
        let mut rest = &self.body[2 + size_of_val(ids)..];
        for id in ids {
            let distances: [u64; BACKPOINTERS];
            (distances, rest) = postcard::take_from_bytes(rest).map_err(|_| MalformedEntry)?;
            let mut backpointers = Backpointers::default();
            for distance in distances.into_iter().rev().filter(|&distance| distance != 0) {
                let target = Offset(offset.0.checked_sub(distance).ok_or(MalformedEntry)?);
                if backpointers.newest().is_some_and(|older| older >= target) {
                    return Err(MalformedEntry);
                }
                backpointers.push(target);
            }
            visit(StreamId::from_bytes(*id), backpointers);
        }
        Ok(rest)
    }
}
