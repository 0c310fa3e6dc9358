//! The streams that `milonga-runtime` keeps objects on, as far as a client's trim must know them.
//!
//! Only a runtime can read what each object needs, so it leaves its answer in the log, as the trim
//! mark of [`CLEARED`]. A mark can be raised when the log is too full for an entry.

use std::ops::RangeInclusive;

use crate::wire::StreamId;

/// No name gives such an id: a named stream is a version 5 UUID, and byte 6 here says 6.
const PREFIX: &[u8; 11] = b"milonga:obj";

/// The ids of all of them, and of no other stream.
pub const ALL: RangeInclusive<StreamId> = stream(0, 0)..=stream(u8::MAX, u32::MAX);

/// The slot of the directory of objects.
pub const DIRECTORY: u32 = 0;

/// It has no entries. No object needs anything below its mark, which stays true, because what an
/// object needs only rises and new ones begin at the tail.
pub const CLEARED: StreamId = stream(b's', DIRECTORY);

/// What the log's history is timed on.
pub const AGES: StreamId = stream(b't', DIRECTORY);

/// The stream of a slot's records.
pub const fn records(slot: u32) -> StreamId {
    stream(b'r', slot)
}

/// The stream of a slot's claims and anchors.
pub const fn anchors(slot: u32) -> StreamId {
    stream(b'a', slot)
}

/// The two streams of a slot's checkpoints.
pub const fn chunks(slot: u32) -> [StreamId; 2] {
    [stream(b'c', slot), stream(b'd', slot)]
}

const fn stream(letter: u8, slot: u32) -> StreamId {
    let mut bytes = [letter; 16];
    *bytes.first_chunk_mut().unwrap() = *PREFIX;
    *bytes.last_chunk_mut().unwrap() = slot.to_be_bytes();
    StreamId::from_bytes(bytes)
}

/// Whether a stream is one of these.
pub fn contains(stream: StreamId) -> bool {
    stream.to_bytes().starts_with(PREFIX)
}

/// The slot that one of these belongs to. [`CLEARED`] and [`AGES`] are the directory's.
pub fn slot_of(stream: StreamId) -> Option<u32> {
    let slot = stream.to_bytes().last_chunk().copied().map(u32::from_be_bytes);
    slot.filter(|_| contains(stream))
}
