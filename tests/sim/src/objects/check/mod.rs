//! The runtime's guarantees, as checks over a history.

mod observers;
mod search;
mod timeline;
mod transactions;
mod verdict;

use std::collections::BTreeMap;

use self::timeline::Timeline;
use self::verdict::{Verdict, require};
use super::Milestone;
use super::history::{History, Outcome};
use super::model::Step;
use super::table::Journal;

/// One of the checks that a history goes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    /// Every call ends, and calls succeed again after the faults.
    Liveness,
    /// Every error has a cause, and a deleted object cannot be read or written.
    Errors,
    /// Every view applies the same updates to the same state, from a checkpoint or not.
    Views,
    /// What was done is applied once and whole, and what was not done is never applied.
    Outcomes,
    /// Each key is a linearizable register.
    Linearizable,
    /// Commits take effect in an order that respects time, each on the state that it read.
    Serializable,
    /// Any other call, even one that aborts, reads a state that was current while it ran.
    Snapshots,
    /// A transaction aborts only if something that it read has changed.
    Aborts,
    /// An ordered writer's updates apply in the order sent, with none left out.
    Writers,
    /// A view of the past has exactly the updates below its offset.
    Past,
    /// A subscription gives exactly the updates after its read.
    Subscriptions,
    /// A snapshot never conflicts, and `transact` retries a reader at most once for each object.
    Readers,
    /// A feed gives exactly the commits after its position, each whole.
    Feeds,
    /// A write is settled as applied, and at its offset, exactly if it was.
    Settlements,
}

/// Every check that fails, with the first thing that it found. Most need the journal.
pub(super) fn violations(
    history: &mut History,
    journal: Option<&Journal>,
) -> BTreeMap<Check, String> {
    let mut verdicts = vec![
        (Check::Liveness, nothing_hangs(history)),
        (Check::Errors, errors(history)),
        (Check::Readers, transactions::readers(history)),
    ];
    let mut ops = history.ops.clone();
    match journal.map(Timeline::of) {
        None => verdicts.push((Check::Serializable, search::whole(&ops, history))),
        Some(Err(violation)) => verdicts.push((Check::Views, Err(violation))),
        Some(Ok(timeline)) => {
            verdicts.extend([
                (Check::Outcomes, transactions::outcomes(history, &timeline)),
                (Check::Serializable, transactions::commits(history, &timeline)),
                (Check::Snapshots, transactions::snapshots(history, &timeline)),
                (Check::Aborts, transactions::aborts(history, &timeline)),
                (Check::Writers, observers::writers(history, &timeline)),
                (Check::Past, observers::past(history, &timeline)),
                (Check::Subscriptions, observers::subscriptions(history, &timeline)),
                (Check::Feeds, observers::feeds(history, &timeline)),
                (Check::Settlements, transactions::settlements(history, &timeline)),
            ]);
            let sorted = history.crowds.iter().filter(|crowd| timeline.is_reordered(crowd));
            history.milestones.insert(Milestone::Sorted, sorted.count() as u64);
            // What no view applied cannot explain a read, and would only slow the search.
            for (id, op) in ops.iter_mut().enumerate() {
                if op.outcome == Outcome::Unknown && timeline.span(id).is_none() {
                    op.outcome = Outcome::NotDone;
                }
            }
        }
    }
    // A crowd has too many orders to search, and the timeline has judged each of its calls.
    if history.crowds.is_empty() {
        verdicts.push((Check::Linearizable, search::each_key(&ops, history)));
    }
    verdicts.into_iter().filter_map(|(check, verdict)| Some((check, verdict.err()?))).collect()
}

fn nothing_hangs(history: &History) -> Verdict {
    require(history.hangs.is_empty(), || format!("no success or no end: {:?}", history.hangs))
}

fn errors(history: &History) -> Verdict {
    history.surprises.first().cloned().map_or(Ok(()), Err)?;
    history.ops.iter().try_for_each(|op| {
        let is_gone =
            |step: &&Step| history.doomed.get(&step.table()).is_some_and(|gone| *gone < op.began);
        op.steps.iter().filter(is_gone).try_for_each(|step| match step {
            Step::Read(..) => Err(format!("{op:?} read a deleted object")),
            Step::Write(..) => {
                require(op.outcome != Outcome::Done, || format!("{op:?} wrote a deleted object"))
            }
        })
    })
}
