//! Calls, against the order in which they took effect.

use super::timeline::Timeline;
use super::verdict::{Verdict, require};
use crate::objects::history::{History, Outcome};
use crate::objects::model::{Change, Step};

/// A deletion can take with it the last updates of its table, before any view has played them.
pub(super) fn outcomes(history: &History, timeline: &Timeline) -> Verdict {
    history.ops.iter().enumerate().try_for_each(|(id, op)| {
        let updates = &timeline.updates[timeline.span(id).unwrap_or_default()];
        let lasting = |writes: &mut dyn Iterator<Item = (u8, Change)>| {
            let mut writes =
                Vec::from_iter(writes.filter(|it| !history.doomed.contains_key(&it.0)));
            writes.sort_by_key(|(table, _)| *table);
            writes
        };
        let is_whole = updates.iter().all(|(_, update)| update.op == id)
            && lasting(&mut updates.iter().map(|(_, it)| (it.table, it.change)))
                == lasting(&mut op.writes());
        let is_true = match op.outcome {
            Outcome::Done => is_whole,
            Outcome::NotDone | Outcome::Conflict => updates.is_empty(),
            Outcome::Unknown => is_whole || updates.is_empty(),
        };
        require(is_true, || format!("call {id}, {op:?}, was applied as {updates:?}"))
    })
}

pub(super) fn commits(history: &History, timeline: &Timeline) -> Verdict {
    history.ops.iter().enumerate().try_for_each(|(id, op)| {
        let Some(span) = timeline.span(id) else { return Ok(()) };
        let (window, state) = (timeline.window(history, op), &timeline.states[span.start]);
        require(window.contains(&span.start), || {
            format!("call {id}, {op:?}, took effect at {span:?}, outside {window:?}")
        })?;
        require(state.after(&op.steps).is_some(), || {
            format!("call {id}, {op:?}, took effect on {state:?}")
        })
    })
}

pub(super) fn snapshots(history: &History, timeline: &Timeline) -> Verdict {
    history.ops.iter().enumerate().try_for_each(|(id, op)| {
        require(timeline.span(id).is_some() || timeline.snapshot(history, op).is_some(), || {
            let window = timeline.window(history, op);
            format!("call {id}, {op:?}, read no state among the points {window:?}")
        })
    })
}

/// A horizon is a reason too, and nothing shows from outside where it stands.
pub(super) fn aborts(history: &History, timeline: &Timeline) -> Verdict {
    let ops = history.ops.iter().enumerate().filter(|_| !history.has_horizons);
    ops.filter(|(_, op)| op.outcome == Outcome::Conflict).try_for_each(|(id, op)| {
        let Some(snapshot) = timeline.snapshot(history, op) else { return Ok(()) };
        let since = &timeline.updates[snapshot..*timeline.window(history, op).end()];
        let has_changed = |step: &Step| match *step {
            _ if history.doomed.contains_key(&step.table()) => true,
            Step::Write(..) => false,
            Step::Read(table, query, _) => {
                // To read through its own `Clear`, it reads every key.
                let reads_all = op.writes().any(|write| write == (table, Change::Clear));
                let mut changes = since.iter().filter(|(_, update)| update.table == table);
                changes.any(|(_, update)| reads_all || update.change.touches(query))
            }
        };
        require(op.steps.iter().any(has_changed), || {
            format!("call {id}, {op:?}, aborted, and nothing that it read had changed")
        })
    })
}

pub(super) fn readers(history: &History) -> Verdict {
    history.starved.first().map_or(Ok(()), |id| {
        Err(format!("call {id}, {:?}, should have read from a snapshot", history.ops[*id]))
    })
}

pub(super) fn settlements(history: &History, timeline: &Timeline) -> Verdict {
    let is_seen =
        |id: usize| history.ops[id].writes().any(|it| !history.doomed.contains_key(&it.0));
    history.settlements.iter().try_for_each(|&(id, answer)| {
        let applied = timeline.offset(id);
        require(answer == applied || (applied.is_none() && !is_seen(id)), || {
            format!("call {id} was applied at {applied:?}, and settled as {answer:?}")
        })
    })?;
    history.untraced.iter().try_for_each(|id| {
        require(timeline.span(*id).is_none(), || format!("call {id} was applied, and forgotten"))
    })
}
