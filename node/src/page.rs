//! Where pages end, which shards make and the router merges.

use std::ops::Range;

use milonga_protocol::wire::limits::{MAX_RANGES, PAGE};
use milonga_protocol::wire::{Offset, Stamp};

/// Makes `entries` a page that is complete below `end` or less, and returns where it does end.
pub(crate) fn cut(entries: &mut Vec<(Offset, Stamp)>, end: Offset) -> Offset {
    entries.retain(|(offset, _)| *offset < end);
    entries.sort_by_key(|(offset, _)| *offset);
    let end = entries.get(PAGE).map_or(end, |(offset, _)| *offset);
    entries.truncate(PAGE);
    end
}

/// The same for ranges.
pub(crate) fn cut_ranges(ranges: &mut Vec<Range<Offset>>, end: Offset) -> Offset {
    ranges.sort_by_key(|range| range.start);
    let end = ranges.get(MAX_RANGES).map_or(end, |first_left| first_left.start.min(end));
    ranges.truncate(MAX_RANGES);
    ranges.iter_mut().for_each(|range| range.end = range.end.min(end));
    ranges.retain(|range| !range.is_empty());
    end
}
