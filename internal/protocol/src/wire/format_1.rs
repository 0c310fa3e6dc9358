//! Entries as format 1 made them. They keep their bytes and checksums wherever they are copied.
//!
//! The body of one that is on streams starts with a `u16` count, that many stream ids, and four
//! varints for each, which nothing reads any more.

use crate::wire::limits::MAX_STREAMS;
use crate::wire::{Offset, Stamp};

/// Junk has this checksum in every format, so that its copies agree whenever they were written.
pub(super) fn checksum(offset: Offset, stamp: Stamp, is_linked: bool, body: &[u8]) -> u32 {
    let (kind, epoch) = match stamp {
        Stamp::Junk => (0, 0),
        Stamp::Data(epoch) => (1 + u8::from(is_linked), epoch.0),
    };
    let mut header = [kind; 17];
    header[..8].copy_from_slice(&offset.0.to_le_bytes());
    header[8..16].copy_from_slice(&epoch.to_le_bytes());
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&header);
    hasher.update(body);
    hasher.finalize()
}

/// The stream ids and the payload of a linked body.
pub(super) fn split_body(body: &[u8]) -> Option<(&[[u8; 16]], &[u8])> {
    let (count, rest) = body.split_first_chunk()?;
    let count = usize::from(u16::from_le_bytes(*count));
    let ids = rest.as_chunks().0.get(..count).filter(|_| (1..=MAX_STREAMS).contains(&count))?;
    let skip = |rest, _| Some(postcard::take_from_bytes::<[u64; 4]>(rest).ok()?.1);
    Some((ids, ids.iter().try_fold(&rest[size_of_val(ids)..], skip)?))
}

/// The streams of a linked body, in rising order.
pub(super) fn streams_in(body: &[u8]) -> Option<Vec<[u8; 16]>> {
    let mut streams = split_body(body)?.0.to_vec();
    streams.sort_unstable();
    streams.dedup();
    Some(streams)
}

/// Whether a linked body is well formed, and names just these streams.
pub(super) fn is_on(body: &[u8], streams: &[[u8; 16]]) -> bool {
    streams_in(body).is_some_and(|named| named == streams)
}
