//! What units count and remember of streams.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use serde::{Deserialize, Serialize};

use crate::wire::{Offset, StreamId, Stretch, object_streams};

impl StreamId {
    /// Whether a unit may [forget](super::unit#at-the-limit-on-streams) it once it is trimmed away.
    #[doc(hidden)]
    pub fn is_forgettable(self) -> bool {
        self != Self::NONE && !object_streams::contains(self)
    }
}

/// The streams whose ids lie between two bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamRange {
    /// The lower.
    pub start: Bound<StreamId>,
    /// The upper.
    pub end: Bound<StreamId>,
}

impl StreamRange {
    /// The same as a range of ids.
    pub fn new(ids: impl RangeBounds<StreamId>) -> Self {
        Self { start: ids.start_bound().cloned(), end: ids.end_bound().cloned() }
    }

    /// Those of its streams that a map has, in order. Its bounds may cross.
    pub fn within<T>(self, map: &BTreeMap<StreamId, T>) -> impl Iterator<Item = (StreamId, &T)> {
        let later = map.range((self.start, Bound::Unbounded)).map(|(id, value)| (*id, value));
        later.take_while(move |(id, _)| (Bound::Unbounded, self.end).contains(id))
    }
}

/// Some entries of one stream. There is at least one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// How many.
    pub entries: u64,
    /// The bytes of their bodies.
    pub bytes: u64,
    /// The lowest offset.
    pub first: Offset,
    /// The highest.
    pub last: Offset,
}

impl Usage {
    /// That of a stretch.
    #[inline]
    pub fn of(stretch: &Stretch) -> Self {
        let (entries, bytes) = (stretch.count() as u64, stretch.bytes().len() as u64);
        Self { entries, bytes, first: stretch.first, last: Offset(stretch.end().0 - 1) }
    }

    /// That of all these together.
    pub fn sum(parts: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut parts = parts.into_iter();
        let mut sum = parts.next()?;
        parts.for_each(|part| sum.add(part));
        Some(sum)
    }

    /// Takes in other entries.
    pub fn add(&mut self, other: Self) {
        self.entries = self.entries.saturating_add(other.entries);
        self.bytes = self.bytes.saturating_add(other.bytes);
        (self.first, self.last) = (self.first.min(other.first), self.last.max(other.last));
    }
}

/// See [`UnitOp::Usage`](crate::wire::UnitOp::Usage).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsagePage {
    /// In rising order. A page with fewer than [`PAGE`](crate::wire::limits::PAGE) is the last.
    pub streams: Vec<(StreamId, Usage)>,
    /// Whether the unit has lost entries that it cannot count.
    pub is_damaged: bool,
}

/// See [`UnitOp::Measure`](crate::wire::UnitOp::Measure).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measured {
    /// How far it went.
    pub end: Offset,
    /// The entries below there, if there are any.
    pub usage: Option<Usage>,
    /// Whether some shards went further than others, so that it has later entries too. Asking again
    /// up to `end` cures that.
    pub is_uneven: bool,
}

impl Measured {
    /// What two shards, or two units, have together.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self {
            end: self.end.min(other.end),
            usage: Usage::sum([self.usage, other.usage].into_iter().flatten()),
            is_uneven: self.is_uneven || other.is_uneven || self.end != other.end,
        }
    }
}
