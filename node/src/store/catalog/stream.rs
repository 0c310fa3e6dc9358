//! What the catalog knows of one stream.

use std::collections::BTreeMap;
use std::mem;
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
}

impl StreamInfo {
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
        extend(runs, segment..segment.next(), living);
    }

    /// Forgets freed segments. With `coarse`, what is left of each kind becomes one run.
    pub(super) fn tidy(&mut self, living: &Living, coarse: bool) {
        for runs in &mut self.segments {
            for run in mem::take(runs).into_iter().filter(|run| has_living(run, living)) {
                match runs.last_mut() {
                    Some(last) if coarse => last.end = run.end,
                    _ => extend(runs, run, living),
                }
            }
        }
    }
}

/// Adds later segments, to the last run if no living segment is between.
fn extend(runs: &mut Runs, run: Range<SegmentId>, living: &Living) {
    match runs.last_mut() {
        Some(last) if last.end == run.start || !has_living(&(last.end..run.start), living) => {
            last.end = run.end
        }
        _ => runs.push(run),
    }
}

fn has_living(run: &Range<SegmentId>, living: &Living) -> bool {
    living.range(run.start..).next().is_some_and(|(id, _)| *id < run.end)
}
