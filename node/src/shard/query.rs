//! What a shard holds and lacks in a range.

use std::ops::{Bound, Range};
use std::sync::Arc;

use milonga_protocol::wire::limits::{MAX_RANGES, PAGE};
use milonga_protocol::wire::{
    Gaps, Listing, Marks, Offset, Refusal, StreamId, Stretch, UnitAnswer,
};
use rangemap::{RangeMap, RangeSet};

use super::cache::{HeldIndexes, IndexCache};
use super::lookup::unsure_of;
use super::storage::ShardStorage;
use super::write::WritePath;
use crate::page::{cut, cut_ranges};
use crate::store::catalog::Catalog;
use crate::store::index::SegmentIndex;
use crate::store::open_index::OpenIndex;
use crate::store::segment::{SegmentId, SegmentPlace};

/// A page ends early rather than need more indexes than this.
const SEGMENTS_PER_PAGE: usize = 8;

/// The indexes that have the entries of one page, of one stream or of all.
pub(super) struct PageIndexes<'a> {
    /// The page's offsets.
    pub(super) range: Range<Offset>,
    stream: Option<StreamId>,
    /// Where two have an offset, the later counts.
    closed: Vec<(SegmentPlace, Arc<SegmentIndex>)>,
    open: Option<(SegmentPlace, &'a OpenIndex)>,
}

impl<'a> PageIndexes<'a> {
    /// Those for the start of `range`, or else the segment whose index must be loaded first. The
    /// page ends once any one segment has given it more than it `takes`, as a share of a page.
    pub(super) fn find(
        catalog: &Catalog,
        writes: &'a WritePath,
        (cache, held): (&mut IndexCache, &mut HeldIndexes),
        mut range: Range<Offset>,
        stream: Option<StreamId>,
        takes: impl Fn(&Stretch) -> f64,
    ) -> Result<Self, SegmentId> {
        let end_within = |stretches: &mut dyn Iterator<Item = Stretch>, end| {
            let mut taken = 0.0;
            let mut ends = stretches.map(|stretch| (takes(&stretch), stretch.end()));
            let last = ends.find(|(share, _)| {
                taken += share;
                taken >= 1.0
            });
            last.map_or(end, |(_, end)| end)
        };
        let known = stream.map(|stream| catalog.streams.get(&stream));
        let has_stream = |id| known.is_none_or(|known| known.is_some_and(|it| it.is_in(id)));
        let mut closed = Vec::<(SegmentPlace, _)>::new();
        for (start, id) in catalog.holders(range.clone()).filter(|(_, id)| has_stream(*id)) {
            if start >= range.end || (closed.len() >= SEGMENTS_PER_PAGE && start > range.start) {
                range.end = range.end.min(start);
                break;
            }
            if closed.iter().all(|(place, _)| place.id != id) {
                let index = cache.get_or_held(held, id).ok_or(id)?;
                range.end = end_within(&mut index.stretches(range.clone(), stream), range.end);
                held.push((id, index.clone()));
                closed.push((catalog.segments[&id].place, index));
            }
        }
        closed.sort_unstable_by_key(|(place, _)| catalog.precedence(place.id));
        let open = writes.segment.index().filter(|(_, index)| index.meets(&range));
        if let Some((_, index)) = open {
            range.end = end_within(&mut index.stretches(range.clone(), stream), range.end);
        }
        Ok(Self { range, stream, closed, open })
    }

    /// Those of closed segments.
    pub(super) fn indexes(&self) -> HeldIndexes {
        self.closed.iter().map(|(place, index)| (place.id, index.clone())).collect()
    }

    /// The page's entries, dead or not, in order of offset. Each comes with its segment.
    pub(super) fn stretches(&self) -> Vec<(SegmentPlace, Stretch<'_>)> {
        let (range, stream) = (|| self.range.clone(), self.stream);
        let closed = self.closed.iter().map(|(place, it)| (*place, it.stretches(range(), stream)));
        let open = self.open.map(|(place, it)| (place, it.stretches(range(), stream)));
        let mut found = Vec::new();
        closed.chain(open).for_each(|(place, all)| found.extend(all.map(|it| (place, it))));
        if found.is_sorted_by(|(_, a), (_, b)| a.end() <= b.first) {
            return found;
        }
        let winners = RangeMap::from_iter(found.iter().map(|(_, it)| it.offsets()).zip(0..));
        let won = |(offsets, number): (_, &usize)| {
            let (place, stretch) = found[*number];
            Some((place, stretch.clip(offsets)?))
        };
        winners.iter().filter_map(won).collect()
    }

    /// The offsets of the page that a damaged segment may have held, and whose index lacks.
    pub(super) fn lost(&self, storage: &ShardStorage) -> RangeSet<Offset> {
        let mut lost = RangeSet::new();
        for (place, index) in self.closed.iter().filter(|(_, index)| index.partial) {
            let mut its = RangeSet::from_iter(storage.catalog.segments[&place.id].spans.clone());
            index.stretches(self.range.clone(), None).for_each(|it| its.remove(it.offsets()));
            lost.extend(its.intersection(&RangeSet::from([self.range.clone()])));
        }
        if !lost.is_empty() {
            self.stretches().iter().for_each(|(_, found)| lost.remove(found.offsets()));
        }
        lost
    }
}

/// A page of offsets, or else the segment whose index must be loaded first.
pub(super) fn list(
    storage: &ShardStorage,
    writes: &WritePath,
    indexes: (&mut IndexCache, &mut HeldIndexes),
    range: &Range<Offset>,
    stream: Option<StreamId>,
) -> Result<UnitAnswer, SegmentId> {
    let catalog = &storage.catalog;
    let trimmed = catalog.mark(stream);
    let mut kept = range.start.max(trimmed)..range.end;
    let mut entries = Vec::new();
    if !kept.is_empty() {
        let takes = |stretch: &Stretch| stretch.count() as f64 / (PAGE + 1) as f64;
        let page = PageIndexes::find(catalog, writes, indexes, kept, stream, takes)?;
        kept = page.range.clone();
        // A listing says that nothing else is there, which a shard in doubt cannot.
        let unsure = kept.start..kept.end.min(catalog.unsure_below());
        let gap = first_gaps(storage, writes, unsure, 1).pop();
        if let Some(refusal) = gap.and_then(|gap| unsure_of(catalog, gap.start)) {
            return Ok(refusal.into());
        }
        if page.closed.iter().any(|(_, index)| index.partial) {
            return Ok(Refusal::Corrupt.into());
        }
        let each = |(_, it): (_, Stretch)| {
            let stamp = it.header.stamp;
            (it.first.0..it.end().0).map(move |offset| (Offset(offset), stamp))
        };
        entries.extend(page.stretches().into_iter().flat_map(each).take(PAGE + 1));
    }
    let end = cut(&mut entries, kept.end);
    Ok(UnitAnswer::Listing(Listing {
        entries,
        end,
        trimmed,
        forgotten: catalog.forgotten_of(stream),
    }))
}

/// The first `limit` ranges of the shard's own offsets in some rising `ranges`.
pub(super) fn own_offsets<I: Iterator<Item = Range<Offset>>>(
    storage: &ShardStorage,
    ranges: impl Fn(Range<Offset>) -> I,
    limit: usize,
) -> Vec<Range<Offset>> {
    let (shares, mut own) = (storage.catalog.layout.iter().flat_map(|it| it.shares()), Vec::new());
    for share in shares.filter(|share| share.chain.is_held_by(storage.unit())) {
        let its = ranges(share.range.clone()).flat_map(|it| storage.owner().within(&share, it));
        own.extend(its.take(limit));
        own.sort_unstable_by_key(|range| range.start);
        own.truncate(limit);
    }
    own
}

/// The first `limit` ranges of the shard's own offsets in `range` that it has never durably held.
pub(super) fn first_gaps(
    storage: &ShardStorage,
    writes: &WritePath,
    range: Range<Offset>,
    limit: usize,
) -> Vec<Range<Offset>> {
    let (catalog, none) = (&storage.catalog, RangeSet::new());
    let open = writes.segment.index().map_or(&none, |(_, index)| index.held());
    let start = range.start.max(catalog.trimmed);
    let gaps = |extent: Range<Offset>| {
        let closed = gaps_in(&catalog.written, start.max(extent.start)..range.end.min(extent.end));
        closed.flat_map(|gap| gaps_in(open, gap))
    };
    own_offsets(storage, gaps, limit)
}

/// [`RangeSet::gaps`], for a range that is not kept elsewhere, and may be empty.
fn gaps_in(
    set: &RangeSet<Offset>,
    mut range: Range<Offset>,
) -> impl Iterator<Item = Range<Offset>> {
    std::iter::from_fn(move || {
        let gap = (!range.is_empty()).then(|| set.gaps(&range).next())??;
        range.start = gap.end;
        Some(gap)
    })
}

pub(super) fn gaps(storage: &ShardStorage, writes: &WritePath, range: Range<Offset>) -> UnitAnswer {
    let mut ranges = first_gaps(storage, writes, range.clone(), MAX_RANGES + 1);
    let end = cut_ranges(&mut ranges, range.end);
    UnitAnswer::Gaps(Gaps { ranges, end })
}

pub(super) fn marks(catalog: &Catalog, after: Option<StreamId>) -> UnitAnswer {
    let (log, from) = (catalog.trimmed, after.map_or(Bound::Unbounded, Bound::Excluded));
    let later = catalog.streams.range((from, Bound::Unbounded));
    let marks = later.map(|(id, stream)| (*id, stream.trimmed)).filter(|(_, mark)| *mark > log);
    UnitAnswer::Marks(Marks {
        log,
        forgotten: catalog.forgotten,
        streams: marks.take(PAGE).collect(),
    })
}
