//! Pages of what a shard holds and lacks.

use std::cmp::Reverse;
use std::ops::{Bound, Range};

use milonga_protocol::wire::limits::PAGE;
use milonga_protocol::wire::{Gaps, Listing, Marks, Offset, Refusal, Reply, StreamId};

use super::{Job, Shard};
use crate::gather::cut;
use crate::router::Cx;
use crate::store::segment::SegmentId;

/// A page ends early rather than need more indexes than this.
const SEGMENTS_PER_PAGE: usize = 8;

impl Shard {
    pub(super) fn list(
        &mut self,
        cx: Cx,
        mut job: Job,
        range: Range<Offset>,
        stream: Option<StreamId>,
    ) {
        let trimmed = self.catalog.mark(stream);
        let mut kept = range.start.max(trimmed)..range.end;
        let mut entries = Vec::new();
        if !kept.is_empty() {
            let segments = self.page_segments(&mut kept, stream);
            // A listing says that nothing else is there, which a shard in doubt cannot.
            let unsure =
                kept.start..kept.end.min(self.catalog.doubt_below().max(self.catalog.lost_below));
            if let Some(refusal) = self.gaps(unsure, 1).first().and_then(|gap| self.unsure_of(*gap))
            {
                return job.answer(cx, refusal);
            }
            if let Some((_, index)) = self.writer.index() {
                entries = index.list(&kept, stream);
                entries.retain(|(offset, _)| !self.intake.is_first_write(*offset));
            }
            for segment in segments {
                let Some(index) = self.cache.get_or_held(&job.indexes, segment) else {
                    return self.loads.want(segment, Some(job));
                };
                if index.partial {
                    return job.answer(cx, Refusal::Corrupt);
                }
                entries.extend(index.list(&kept, stream, PAGE + 1));
                job.indexes.push((segment, index));
            }
        }
        let end = cut(&mut entries, kept.end, |(offset, _)| *offset);
        job.answer(cx, Reply::Listing(Listing { entries, end, trimmed }));
    }

    /// The segments for a page of `range`, latest first. Shortens the range if there are many.
    fn page_segments(&self, range: &mut Range<Offset>, stream: Option<StreamId>) -> Vec<SegmentId> {
        let stream = stream.map(|stream| self.catalog.streams.get(&stream));
        let has_stream =
            |id| stream.is_none_or(|known| known.is_some_and(|stream| stream.is_in(id)));
        let mut segments = Vec::new();
        for (start, id) in self.catalog.holders(range.clone()).filter(|(_, id)| has_stream(*id)) {
            if segments.len() >= SEGMENTS_PER_PAGE && start > range.start {
                range.end = start;
                break;
            }
            segments.push(id);
        }
        segments.sort_unstable_by_key(|id| Reverse(self.catalog.precedence(*id)));
        segments.dedup();
        segments
    }

    /// The first `limit` of the shard's own offsets in `range` that it has never durably held.
    fn gaps(&self, range: Range<Offset>, limit: usize) -> Vec<Offset> {
        let (range, unit) =
            (range.start.max(self.catalog.trimmed)..range.end, self.setup.superblock.unit);
        let open = self.writer.index().map(|(_, index)| index);
        let lacks = |offset: &Offset| {
            open.is_none_or(|open| open.get(*offset).is_none())
                || self.intake.is_first_write(*offset)
        };
        let shares = self.catalog.layout.iter().flat_map(|layout| layout.shares());
        let mut gaps = Vec::new();
        for share in shares.filter(|share| share.chain.is_held_by(unit)) {
            let Some(part) = share.clip(&range) else { continue };
            let offsets =
                self.catalog.written.gaps(&part).flat_map(|gap| self.owner().offsets(&share, gap));
            gaps.extend(offsets.filter(lacks).take(limit));
            gaps.sort_unstable();
            gaps.truncate(limit);
        }
        gaps
    }

    pub(super) fn gap_page(&self, range: Range<Offset>) -> Reply {
        let mut offsets = self.gaps(range.clone(), PAGE + 1);
        let end = cut(&mut offsets, range.end, |offset| *offset);
        Reply::Gaps(Gaps { offsets, end })
    }

    pub(super) fn marks(&self, after: Option<StreamId>) -> Reply {
        let log = self.catalog.trimmed;
        let later = self
            .catalog
            .streams
            .range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let marks = later.map(|(id, stream)| (*id, stream.trimmed)).filter(|(_, mark)| *mark > log);
        Reply::Marks(Marks { log, streams: marks.take(PAGE).collect() })
    }
}
