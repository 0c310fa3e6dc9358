//! Asking a unit for many entries at once.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::wire::{Batch, Offset, StreamId, Wait};

/// See [`UnitOp::Scan`](crate::wire::UnitOp::Scan).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scan {
    /// Where to look.
    pub range: Range<Offset>,
    /// Only the entries on this stream.
    pub stream: Option<StreamId>,
    /// About the most that the page's batch may take, up to
    /// [`MAX_PAGE_BYTES`](crate::wire::limits::MAX_PAGE_BYTES). That is divided among the
    /// shards that may have offsets there, and an eighth of it may be table. With zero the page has no entries, and tells only
    /// what the unit lacks.
    pub bytes: u32,
    /// An offset of one of the unit's chains.
    pub awaited: Offset,
    /// How long to wait first, while the unit does not hold `awaited`.
    pub wait: Wait,
}

impl Scan {
    /// One of the whole log, that does not wait.
    pub fn new(range: Range<Offset>, bytes: u32) -> Self {
        Self { awaited: range.start, range, stream: None, bytes, wait: Wait::NONE }
    }
}

/// What a unit has from the start of a range. Each offset of its chains there is in the batch, in
/// a gap or omitted, or else is dead or not on the stream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    /// The live entries that it holds durably. It has not verified them.
    pub batch: Batch,
    /// The offsets that it has never durably held, in rising order.
    pub gaps: Vec<Range<Offset>>,
    /// A gap below this may be of an entry that it has lost.
    pub unsure_below: Offset,
    /// Entries that must be read by themselves, since they are too large or may be damaged.
    pub omitted: Vec<Range<Offset>>,
    /// Some ranges, of any chains, in which backpointers show that the stream was granted nothing.
    pub clear: Vec<Range<Offset>>,
    /// The page is complete below this offset.
    pub end: Offset,
    /// The trim mark of the log or of the stream, whichever is higher.
    pub trimmed: Offset,
    /// The stream may have had a mark as high as this, which the unit has forgotten.
    pub forgotten: Offset,
}
