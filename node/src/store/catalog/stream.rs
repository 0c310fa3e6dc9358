//! What the catalog knows of one stream.

use std::collections::BTreeMap;
use std::ops::Range;

use milonga_protocol::wire::Offset;
use serde::{Deserialize, Serialize};

use crate::store::segment::{Segment, SegmentId};

type Living = BTreeMap<SegmentId, Segment>;
type Runs = Vec<Range<SegmentId>>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct StreamInfo {
    pub(crate) trimmed: Offset,
    /// Rising runs of the segments that hold it, appended and moved. A busy stream has one run of
    /// each, and an idle one few.
    segments: [Runs; 2],
    /// Before the shard learnt of it, it may have had a mark as high as this.
    pub(super) forgotten: Offset,
    pub(crate) name: Option<Box<str>>,
    /// The segment that was to be opened next, when it was first found to be in none.
    #[serde(skip)]
    vacant_at: Option<SegmentId>,
}

impl StreamInfo {
    pub(super) fn new(forgotten: Offset) -> Self {
        Self { forgotten, ..Self::default() }
    }

    /// The greatest living segment below `before` that it may be in.
    pub(crate) fn last_before<'a>(
        &self,
        before: SegmentId,
        living: &'a Living,
    ) -> Option<&'a Segment> {
        let runs =
            self.segments.iter().flatten().rev().filter(|run| run.start < run.end.min(before));
        let mut lasts =
            runs.filter_map(|run| living.range(run.start..run.end.min(before)).next_back());
        lasts.next().map(|(_, segment)| segment)
    }

    /// Whether it is in a living segment from one of these on: an appended one, and a moved one.
    pub(crate) fn is_in_any_since(&self, since: [SegmentId; 2], living: &Living) -> bool {
        self.segments.iter().zip(since).any(|(runs, since)| {
            runs.iter().any(|run| has_living(&(run.start.max(since)..run.end), living))
        })
    }

    /// Whether its name must stay though it is in no closed segment. Its entries may be in the
    /// open one, or on their way to the `next`.
    pub(super) fn awaits_entries(&mut self, next: SegmentId) -> bool {
        self.name.is_some() && next <= self.vacant_at.get_or_insert(next).next()
    }

    pub(crate) fn is_in(&self, segment: SegmentId) -> bool {
        let runs = &self.segments[usize::from(segment.is_moved())];
        let run = runs.partition_point(|run| run.end <= segment);
        runs.get(run).is_some_and(|run| run.contains(&segment))
    }

    pub(super) fn is_in_any(&self) -> bool {
        self.segments.iter().any(|runs| !runs.is_empty())
    }

    /// Notes that the latest segment of its kind holds the stream.
    pub(super) fn add(&mut self, segment: SegmentId, living: &Living) {
        let runs = &mut self.segments[usize::from(segment.is_moved())];
        match runs.last_mut() {
            Some(last) if reaches(last, segment, living) => last.end = segment.next(),
            _ => runs.push(segment..segment.next()),
        }
        self.vacant_at = None;
    }

    /// Forgets freed segments. With `coarse`, what is left of each kind becomes one run.
    pub(super) fn tidy(&mut self, living: &Living, coarse: bool) {
        for runs in &mut self.segments {
            runs.retain(|run| has_living(run, living));
            runs.dedup_by(|run, last| {
                let joins = coarse || reaches(last, run.start, living);
                if joins {
                    last.end = run.end;
                }
                joins
            });
            runs.shrink_to(4 * runs.len());
        }
    }
}

/// Whether no living segment is between a run and a later one.
fn reaches(run: &Range<SegmentId>, later: SegmentId, living: &Living) -> bool {
    run.end == later || !has_living(&(run.end..later), living)
}

fn has_living(run: &Range<SegmentId>, living: &Living) -> bool {
    living.range(run.start..).next().is_some_and(|(id, _)| *id < run.end)
}
