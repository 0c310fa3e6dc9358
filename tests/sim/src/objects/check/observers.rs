//! Ordered writers, views of the past, subscriptions and feeds, against the order of updates.

use super::timeline::Timeline;
use super::verdict::{Verdict, require};
use crate::objects::history::{History, Outcome, Stretch, Watch};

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

pub(super) fn feeds(history: &History, timeline: &Timeline) -> Verdict {
    history.stretches.iter().try_for_each(|Stretch { table, from, commits }| {
        let updates = timeline.updates.iter().zip(&timeline.states);
        let updates = updates
            .filter(|((place, update), _)| update.table == *table && place.offset() >= from.start)
            .map(|((place, it), state)| {
                (*place, *it, it.change.apply(&mut state.rows(*table).clone()))
            });
        let updates = Vec::from_iter(updates);
        let mut expected = updates.chunk_by(|one, next| one.1.op == next.1.op).skip(from.taken);
        commits.iter().try_for_each(|commit| {
            let expected = expected.next().unwrap_or_default();
            require(commit == expected, || format!("after {from:?}: {commit:?}, not {expected:?}"))
        })
    })
}
