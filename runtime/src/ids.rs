//! Where records are, and whose.

use milonga_client::{Offset, StreamId};
use milonga_protocol::wire::object_streams;
use serde::{Deserialize, Serialize};

/// Where a record is: an entry, and a place among the records that share it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Position {
    pub(crate) offset: Offset,
    pub(crate) index: u32,
}

impl Position {
    pub(crate) const END: Self = Self::first_at(Offset::END);

    pub(crate) const fn first_at(offset: Offset) -> Self {
        Self { offset, index: 0 }
    }

    /// One past the offset of the record before this, which is settled.
    pub(crate) fn settled_end(self) -> Offset {
        if self.index > 0 { self.offset.next() } else { self.offset }
    }

    pub(crate) fn next(self) -> Self {
        Self { index: self.index.saturating_add(1), ..self }
    }
}

/// A point in an object's playback.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PlaybackCursor {
    /// The next record. It is at most one past a settled offset, so no epoch can move it.
    pub(crate) position: Position,
    /// The bytes of history before it, which every view counts alike.
    pub(crate) played: u64,
}

/// Names an object's streams. A deleted object's slot is reused, because a node counts a stream
/// against its limit until the whole log is trimmed past it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ObjectSlot(pub(crate) u32);

impl ObjectSlot {
    /// Updates, commits, verdicts and anchors: all that a view plays.
    pub(crate) fn records(self) -> StreamId {
        object_streams::records(self.0)
    }

    /// Claims and anchors alone, so that a new view finds the last without reading the records.
    pub(crate) fn anchors(self) -> StreamId {
        object_streams::anchors(self.0)
    }

    /// The chunks of checkpoints, apart, so that a running view does not fetch them. Two streams
    /// take turns, so that an unfinished checkpoint can be trimmed without the last whole one.
    pub(crate) fn chunks(self) -> [StreamId; 2] {
        object_streams::chunks(self.0)
    }

    /// The one of those that a checkpoint with this number goes on.
    pub(crate) fn chunks_of(self, number: u64) -> StreamId {
        self.chunks()[(number % 2) as usize]
    }
}

/// One object, from its creation to its deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ObjectId {
    pub(crate) slot: ObjectSlot,
    /// The offset of the record that created it.
    pub(crate) born: Offset,
}

impl ObjectId {
    /// The object that names all the others.
    pub(crate) const DIRECTORY: Self =
        Self { slot: ObjectSlot(object_streams::DIRECTORY), born: Offset(0) };
}

/// One run of a runtime, which marks the entries that it appends.
pub(crate) type Origin = u64;

/// Pairs a record with the call that waits for it, within one origin.
pub(crate) type Ticket = u64;
