//! Pages of what a shard holds and lacks.

use std::cmp::Reverse;
use std::ops::{Bound, Range};

use milonga_protocol::wire::limits::PAGE;
use milonga_protocol::wire::{Gaps, Listing, Marks, Offset, Refusal, StreamId, UnitAnswer};

use super::cache::{HeldIndexes, IndexCache};
use super::lookup::unsure_of;
use super::storage::ShardStorage;
use super::write::WritePath;
use crate::page::cut;
use crate::store::catalog::Catalog;
use crate::store::segment::SegmentId;

/// A page ends early rather than need more indexes than this.
const SEGMENTS_PER_PAGE: usize = 8;

/// A page of entries, or else the segment whose index must be loaded first.
pub(super) fn list(
    storage: &ShardStorage,
    writes: &WritePath,
    cache: &mut IndexCache,
    held: &mut HeldIndexes,
    range: &Range<Offset>,
    stream: Option<StreamId>,
) -> Result<UnitAnswer, SegmentId> {
    let catalog = &storage.catalog;
    let trimmed = catalog.mark(stream);
    let mut kept = range.start.max(trimmed)..range.end;
    let mut entries = Vec::new();
    if !kept.is_empty() {
        let segments = page_segments(catalog, &mut kept, stream);
        // A listing says that nothing else is there, which a shard in doubt cannot.
        let unsure = kept.start..kept.end.min(catalog.doubt_below().max(catalog.lost_below));
        let gap = first_gaps(storage, writes, unsure, 1).pop();
        if let Some(refusal) = gap.and_then(|gap| unsure_of(catalog, gap)) {
            return Ok(refusal.into());
        }
        entries = writes.list(&kept, stream);
        for segment in segments {
            let index = cache.get_or_held(held, segment).ok_or(segment)?;
            if index.partial {
                return Ok(Refusal::Corrupt.into());
            }
            entries.extend(index.list(&kept, stream, PAGE + 1));
            held.push((segment, index));
        }
    }
    let end = cut(&mut entries, kept.end, |(offset, _)| *offset);
    Ok(UnitAnswer::Listing(Listing { entries, end, trimmed }))
}

/// The segments for a page of `range`, latest first. Shortens the range if there are many.
fn page_segments(
    catalog: &Catalog,
    range: &mut Range<Offset>,
    stream: Option<StreamId>,
) -> Vec<SegmentId> {
    let stream = stream.map(|stream| catalog.streams.get(&stream));
    let has_stream = |id| stream.is_none_or(|known| known.is_some_and(|stream| stream.is_in(id)));
    let mut segments = Vec::new();
    for (start, id) in catalog.holders(range.clone()).filter(|(_, id)| has_stream(*id)) {
        if segments.len() >= SEGMENTS_PER_PAGE && start > range.start {
            range.end = start;
            break;
        }
        segments.push(id);
    }
    segments.sort_unstable_by_key(|id| Reverse(catalog.precedence(*id)));
    segments.dedup();
    segments
}

/// The first `limit` of the shard's own offsets in `range` that it has never durably held.
fn first_gaps(
    storage: &ShardStorage,
    writes: &WritePath,
    range: Range<Offset>,
    limit: usize,
) -> Vec<Offset> {
    let (catalog, owner) = (&storage.catalog, storage.owner());
    let range = range.start.max(catalog.trimmed)..range.end;
    let shares = catalog.layout.iter().flat_map(|layout| layout.shares());
    let mut gaps = Vec::new();
    for share in shares.filter(|share| share.chain.is_held_by(storage.unit())) {
        let Some(part) = share.clip(&range) else { continue };
        let offsets = catalog.written.gaps(&part).flat_map(|gap| owner.offsets(&share, gap));
        gaps.extend(offsets.filter(|offset| !writes.holds(*offset)).take(limit));
        gaps.sort_unstable();
        gaps.truncate(limit);
    }
    gaps
}

pub(super) fn gaps(storage: &ShardStorage, writes: &WritePath, range: Range<Offset>) -> UnitAnswer {
    let mut offsets = first_gaps(storage, writes, range.clone(), PAGE + 1);
    let end = cut(&mut offsets, range.end, |offset| *offset);
    UnitAnswer::Gaps(Gaps { offsets, end })
}

pub(super) fn marks(catalog: &Catalog, after: Option<StreamId>) -> UnitAnswer {
    let (log, from) = (catalog.trimmed, after.map_or(Bound::Unbounded, Bound::Excluded));
    let later = catalog.streams.range((from, Bound::Unbounded));
    let marks = later.map(|(id, stream)| (*id, stream.trimmed)).filter(|(_, mark)| *mark > log);
    UnitAnswer::Marks(Marks { log, streams: marks.take(PAGE).collect() })
}
