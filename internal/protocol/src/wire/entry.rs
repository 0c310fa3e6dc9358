//! What an offset holds, and its checksum.

use bytes::Bytes;
use crc32fast::Hasher;
use serde::{Deserialize, Serialize};

use crate::wire::limits::{MAX_BODY, MAX_STREAMS};
use crate::wire::{Epoch, Offset, StreamId, Timestamp, format_1};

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

/// What an entry's body and checksum are made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    /// The body is the payload. The checksum also covers this time, and the entry's streams.
    Timed(Timestamp),
    /// Junk, or an entry of format 1 on no stream. The body is the payload.
    Bare,
    /// An entry of format 1 on streams. Its body names them, before the payload.
    Linked,
}

impl Form {
    /// When the entry's offset was granted, if it says.
    pub fn time(self) -> Option<Timestamp> {
        if let Self::Timed(time) = self { Some(time) } else { None }
    }

    /// The payload in a body that has been verified.
    pub fn payload(self, body: &[u8]) -> &[u8] {
        match self {
            Self::Timed(_) | Self::Bare => body,
            Self::Linked => format_1::split_body(body).map_or(&[], |(_, payload)| payload),
        }
    }
}

/// The bytes of an entry do not have the form that its header claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the entry is malformed or fails its checksum")]
pub struct MalformedEntry;

/// Makes and checks the checksums of entries that have the same stamp, form and streams. It
/// hashes those once, so that an entry costs only its body.
#[derive(Clone, Copy)]
pub struct Checksummer<'a> {
    stamp: Stamp,
    form: Form,
    streams: &'a [[u8; 16]],
    shared: u32,
}

impl<'a> Checksummer<'a> {
    /// For the entries that have these in common.
    pub fn new(stamp: Stamp, form: Form, streams: &'a [[u8; 16]]) -> Self {
        let mut hasher = Hasher::new();
        if let (Stamp::Data(epoch), Form::Timed(time)) = (stamp, form) {
            hasher.update([epoch.0, time.0].map(u64::to_le_bytes).as_flattened());
            hasher.update(streams.as_flattened());
        }
        Self { stamp, form, streams, shared: hasher.finalize() }
    }

    /// The checksum of one entry. It covers the offset, so that an entry which is read from the
    /// wrong place fails too.
    #[inline]
    pub fn sum(&self, offset: Offset, body: &[u8]) -> u32 {
        let Form::Timed(_) = self.form else {
            return format_1::checksum(offset, self.stamp, self.form == Form::Linked, body);
        };
        let place = offset.0 as u32 ^ (offset.0 >> 32) as u32;
        let mut hasher = Hasher::new_with_initial(self.shared ^ place);
        hasher.update(body);
        hasher.finalize()
    }

    /// Whether these make a whole entry, that was made for `offset`.
    #[inline]
    pub fn verifies(&self, offset: Offset, body: &[u8], checksum: u32) -> bool {
        let is_well_formed = match (self.stamp, self.form) {
            (Stamp::Data(_), Form::Timed(_)) => self.streams.len() <= MAX_STREAMS,
            (Stamp::Data(_), Form::Bare) => self.streams.is_empty(),
            (Stamp::Data(_), Form::Linked) => format_1::is_on(body, self.streams),
            (Stamp::Junk, form) => form == Form::Bare && self.streams.is_empty() && body.is_empty(),
        };
        is_well_formed && body.len() <= MAX_BODY && self.sum(offset, body) == checksum
    }
}

/// One entry by itself. Many travel as a [`Batch`](crate::wire::Batch).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Whose entry it is.
    pub stamp: Stamp,
    /// What its body and checksum are made of.
    pub form: Form,
    /// The bytes of the ids of its streams, in rising order.
    pub streams: Vec<[u8; 16]>,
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
        Self::new(offset, Stamp::Junk, Form::Bare, Vec::new(), Bytes::new())
    }

    /// The entry for a token.
    pub fn data(
        offset: Offset,
        epoch: Epoch,
        time: Timestamp,
        streams: &[StreamId],
        payload: Bytes,
    ) -> Self {
        let mut streams = Vec::from_iter(streams.iter().map(|stream| stream.to_bytes()));
        streams.sort_unstable();
        streams.dedup();
        Self::new(offset, Stamp::Data(epoch), Form::Timed(time), streams, payload)
    }

    fn new(offset: Offset, stamp: Stamp, form: Form, streams: Vec<[u8; 16]>, body: Bytes) -> Self {
        let checksum = Checksummer::new(stamp, form, &streams).sum(offset, &body);
        Self { stamp, form, streams, checksum, body }
    }

    /// An entry as format 1 stored it, which is yet to be verified.
    pub fn of_format_1(stamp: Stamp, is_linked: bool, checksum: u32, body: Bytes) -> Self {
        let (form, streams) = match is_linked {
            true => (Form::Linked, format_1::streams_in(&body).unwrap_or_default()),
            false => (Form::Bare, Vec::new()),
        };
        Self { stamp, form, streams, checksum, body }
    }

    /// Checks that this is a whole entry, made for `offset`.
    pub fn verify(&self, offset: Offset) -> Result<(), MalformedEntry> {
        let checksummer = Checksummer::new(self.stamp, self.form, &self.streams);
        checksummer.verifies(offset, &self.body, self.checksum).then_some(()).ok_or(MalformedEntry)
    }

    /// The streams that the entry is on.
    pub fn streams(&self) -> impl ExactSizeIterator<Item = StreamId> {
        self.streams.iter().copied().map(StreamId::from_bytes)
    }

    /// What was appended, once the entry has been verified.
    pub fn payload(&self) -> &[u8] {
        self.form.payload(&self.body)
    }
}
