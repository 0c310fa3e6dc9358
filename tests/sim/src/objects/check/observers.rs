//! Ordered writers, views of the past and subscriptions, against the order of updates.

use super::timeline::Timeline;
use super::verdict::{Verdict, require};
use crate::objects::history::{History, Outcome, Watch};

pub(super) fn writers(history: &History, timeline: &Timeline) -> Verdict {
    history.runs.iter().try_for_each(|run| {
        let point = |op: &_| timeline.span(*op).map_or(usize::MAX, |span| span.start);
        let points = Vec::from_iter(run.iter().map(point));
        require(points.is_sorted(), || format!("calls {run:?} were applied at {points:?}"))
    })
}

pub(super) fn past(history: &History, timeline: &Timeline) -> Verdict {
    let point_of = |offset| timeline.updates.partition_point(|(place, _)| place.offset() < offset);
    for (began, now) in &history.nows {
        let mut later = timeline.updates[point_of(*now)..].iter().map(|it| &history.ops[it.1.op]);
        let missed = later.find(|op| op.outcome == Outcome::Done && op.ended < *began);
        require(missed.is_none(), || format!("the present was {now}, below {missed:?}"))?;
    }
    history.glimpses.iter().try_for_each(|glimpse| {
        let rows = timeline.states[point_of(glimpse.offset)].rows(glimpse.table);
        require(*rows == glimpse.rows, || format!("{glimpse:?} should have shown {rows:?}"))
    })
}

pub(super) fn subscriptions(history: &History, timeline: &Timeline) -> Verdict {
    history.watches.iter().try_for_each(|Watch { table, start, changes }| {
        let updates = timeline.updates.iter().filter(|(_, update)| update.table == *table);
        let mut rows = start.rows.clone();
        let expected = updates.skip(start.applied).take(changes.len());
        let expected = expected.map(|(place, it)| (*place, *it, it.change.apply(&mut rows)));
        let expected = Vec::from_iter(expected);
        require(*changes == expected, || format!("after {start:?}: {changes:?}, not {expected:?}"))
    })
}
