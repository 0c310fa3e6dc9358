//! The log's guarantees, as checks over a history.
//!
//! They know nothing of epochs or chains, only what callers were told and which entries they
//! proposed together.

mod entries;
mod evidence;
mod order;
mod readers;
mod registers;
mod times;
mod trims;

use std::collections::BTreeMap;
use std::sync::Arc;

use milonga_client::Error;
use milonga_protocol::wire::Layout;

use self::evidence::{Verdict, ensure};
use self::trims::Trims;
use super::history::{Answer, Call, History, Order};

/// One of the checks that every history goes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    /// Epochs rise, and the base never falls.
    Bases,
    /// Every error has a cause.
    Errors,
    /// An offset holds one thing, an entry has one offset, and one that was not done has none.
    Entries,
    /// Every unit of a chain holds each acknowledged append.
    Copies,
    /// A tail is above every append that returned before it was asked for.
    Tails,
    /// Only what was trimmed is dropped, and all that was.
    Trims,
    /// A reader gives every entry, in order.
    Readers,
    /// Each offset is a linearizable write-once register.
    Registers,
    /// A part is in the log whole or not at all, unless a drive was damaged.
    Parts,
    /// A producer's entries are in order, and none follows one that is not in the log.
    Producers,
    /// A conditional append follows the entry that it expected, and a loser was right to lose.
    Conditions,
    /// An append that was settled as not done is not in the log.
    Settlements,
    /// Times never fall, and keep to the true date.
    Times,
    /// A seek by time passes every earlier entry, and no other.
    Seeks,
}

/// Every check that fails, with the first thing that it found.
pub(super) fn violations(history: &History, layouts: &[Arc<Layout>]) -> BTreeMap<Check, String> {
    let mut verdicts = vec![
        (Check::Bases, bases_never_fall(layouts)),
        (Check::Errors, errors_are_honest(history)),
        (Check::Copies, entries::are_on_every_unit(history)),
        (Check::Tails, tails_cover_acknowledged_appends(history)),
        (Check::Registers, registers::are_linearizable(history)),
        (Check::Times, times::rise_and_are_true(history)),
    ];
    match entries::contents(history) {
        Ok(contents) => {
            let trims = Trims::of(history);
            verdicts.extend([
                (Check::Parts, entries::parts_are_whole(history, &contents, &trims)),
                (Check::Settlements, entries::agree_with_settlements(history, &contents, &trims)),
                (Check::Producers, order::producers_keep_it(history, &contents)),
                (Check::Conditions, order::conditions_hold(history, &contents, &trims)),
                (Check::Seeks, times::divide_the_log(history, &contents, &trims)),
            ]);
            verdicts.push((Check::Trims, trims.explain_reads(history, &contents)));
            verdicts.push((Check::Readers, readers::miss_nothing(history, &contents, &trims)));
        }
        Err(violation) => verdicts.push((Check::Entries, Err(violation))),
    }
    verdicts.into_iter().filter_map(|(check, verdict)| Some((check, verdict.err()?))).collect()
}

fn bases_never_fall(layouts: &[Arc<Layout>]) -> Verdict {
    for [last, next] in layouts.array_windows() {
        ensure!(
            next.epoch > last.epoch,
            "epoch {} was agreed after epoch {}",
            next.epoch,
            last.epoch
        );
        ensure!(
            next.base >= last.base,
            "the base fell from {} to {} in epoch {}",
            last.base,
            next.base,
            next.epoch
        );
    }
    Ok(())
}

/// No run damages the last good copy of an acknowledged entry, or goes past a limit.
fn errors_are_honest(history: &History) -> Verdict {
    for (index, op) in history.ops.iter().enumerate() {
        let is_conditional = matches!(op.call, Call::Append { order: Order::Expects(..), .. });
        let is_excused = match &op.result {
            None | Some(Ok(_)) => true,
            Some(Err(Error::Trimmed { .. })) => is_conditional || matches!(op.call, Call::Next(_)),
            Some(Err(Error::ConditionFailed { .. })) => is_conditional,
            Some(Err(Error::Corrupt(_))) => history.is_lost_to_damage(index),
            Some(Err(Error::Abandoned)) => {
                let before = |entry: &usize| match history.ops[*entry].call {
                    Call::Append { order: Order::Follows(before), .. } => Some(before),
                    _ => None,
                };
                let mut earlier = std::iter::successors(before(&index), before);
                before(&index).is_some_and(|entry| history.ops[entry].acknowledged().is_none())
                    || earlier.any(|entry| history.is_lost_to_damage(entry))
            }
            Some(Err(Error::OutcomeUnknown { id, offset, .. })) => {
                !matches!(op.call, Call::Append { .. })
                    || id.is_some_and(|id| id.offset() == *offset)
            }
            Some(Err(Error::BeyondTail { offset, .. })) => history
                .ops
                .iter()
                .all(|append| append.ended > op.began || append.acknowledged() < Some(*offset)),
            Some(Err(error)) => {
                matches!(error, Error::Unavailable(_) | Error::Full | Error::TooFewUnits)
            }
        };
        ensure!(is_excused, "nothing explains the error of {op:?}");
    }
    Ok(())
}

fn tails_cover_acknowledged_appends(history: &History) -> Verdict {
    for check in &history.ops {
        let (Call::Check, Some(Answer::Offset(tail))) = (&check.call, check.answer()) else {
            continue;
        };
        for append in history.ops.iter().filter(|append| append.ended < check.began) {
            ensure!(
                append.acknowledged() < Some(tail),
                "a stale tail: {check:?} came after {append:?}"
            );
        }
    }
    Ok(())
}
