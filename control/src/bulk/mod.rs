//! Moving many settled entries, for rebuilds and backups. The work is by the page and the stretch.
//!
//! Every unit of their chain holds these entries, so no part of them can be half kept any more. They
//! lose the mark that keeps a part together, which lets many small parts share a write.

mod batches;
mod covers;
mod read;
mod read_ahead;

use std::ops::Range;

use milonga_protocol::wire::Offset;
use rangemap::RangeSet;

pub(crate) use self::batches::{count, select};
pub(crate) use self::covers::GapCounter;
pub(crate) use self::read::{Entries, read};
pub(crate) use self::read_ahead::{Pace, ReadAhead};

/// The offsets of ranges from a server, which may be empty.
pub(crate) fn set_of(ranges: impl IntoIterator<Item = Range<Offset>>) -> RangeSet<Offset> {
    ranges.into_iter().filter(|range| !range.is_empty()).collect()
}
