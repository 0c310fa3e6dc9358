//! What a reader has read.

use bytes::Bytes;
use milonga_protocol::wire::Offset;

/// An entry, as a [`Reader`](crate::Reader) gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Where it is in the log.
    pub offset: Offset,
    /// What was appended.
    pub payload: Bytes,
}

/// All the entries from a reader's position up to `end`.
pub(super) struct EntryPage {
    pub(super) entries: Vec<Entry>,
    pub(super) end: Offset,
}
