//! What an offset holds, as a user gets it.

use bytes::Bytes;
use milonga_protocol::wire::{Entry, Stamp};

/// A payload this small is copied out of the receive buffer, which it would otherwise keep alive.
const COPY_BELOW: usize = 64 << 10;

/// What an offset holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Slot {
    /// An entry's payload.
    Data(Bytes),
    /// A hole that was filled. It will never hold data.
    Junk,
    /// Nothing yet. This is only a hint: [`Client::fill`](crate::Client::fill) gives the final
    /// answer.
    Unwritten,
    /// Whatever it held has been dropped.
    Trimmed,
}

impl Slot {
    pub(crate) fn settled(entry: Option<Entry>) -> Self {
        match entry {
            None => Self::Trimmed,
            Some(entry) if entry.stamp == Stamp::Junk => Self::Junk,
            Some(entry) => Self::Data(keep(&entry.body, entry.payload())),
        }
    }
}

/// A payload that lies in `buffer`, as bytes that the user can keep.
pub(crate) fn keep(buffer: &Bytes, payload: &[u8]) -> Bytes {
    if payload.len() < COPY_BELOW {
        Bytes::copy_from_slice(payload)
    } else {
        buffer.slice_ref(payload)
    }
}
