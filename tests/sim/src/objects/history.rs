//! What the clients of a run asked, and what they were told.

use std::collections::{BTreeMap, BTreeSet};

use milonga_runtime::{Error, History as Kept, Offset, Place};
use tokio::time::Instant;

use super::model::{Change, OpId, Rows, Step, TableId};
use super::table::{Table, Update, has};
use super::{Bug, Milestone};

/// Orders the starts and ends of calls.
pub(super) type Moment = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Done,
    /// It was refused, or it was dropped before it could send anything.
    NotDone,
    Conflict,
    Unknown,
}

/// A read, an update or a transaction.
#[derive(Clone, Debug)]
pub(super) struct Op {
    pub(super) steps: Vec<Step>,
    pub(super) began: Moment,
    /// While its outcome is unknown, never.
    pub(super) ended: Moment,
    pub(super) outcome: Outcome,
}

impl Op {
    pub(super) fn writes(&self) -> impl Iterator<Item = (TableId, Change)> {
        self.steps.iter().filter_map(|step| match step {
            Step::Write(table, change) => Some((*table, *change)),
            Step::Read(..) => None,
        })
    }
}

/// What a view of the past showed.
#[derive(Debug)]
pub(super) struct Glimpse {
    pub(super) table: TableId,
    pub(super) offset: Offset,
    pub(super) rows: Rows,
}

/// What a subscriber read, and the changes that it was then given.
pub(super) struct Watch {
    pub(super) table: TableId,
    pub(super) start: Table,
    pub(super) changes: Vec<(Place, Update, Option<u64>)>,
}

#[derive(Default)]
pub(super) struct History {
    clock: Moment,
    pub(super) ops: Vec<Op>,
    /// The updates of each ordered writer, as it sent them.
    pub(super) runs: Vec<Vec<OpId>>,
    /// When `Runtime::now` was called, and what it said.
    pub(super) nows: Vec<(Moment, Offset)>,
    /// Offsets that the log had not passed at these times.
    pub(super) tails: Vec<(Instant, Offset)>,
    pub(super) glimpses: Vec<Glimpse>,
    pub(super) watches: Vec<Watch>,
    /// The tables that someone has set out to delete, and when that was done.
    pub(super) doomed: BTreeMap<TableId, Moment>,
    /// Whether versions of keys expire during the run.
    pub(super) has_horizons: bool,
    /// The errors that no fault explains.
    pub(super) surprises: Vec<String>,
    pub(super) hangs: BTreeSet<&'static str>,
    pub(super) milestones: BTreeMap<Milestone, u64>,
}

impl History {
    pub(super) fn tick(&mut self) -> Moment {
        self.clock += 1;
        self.clock
    }

    pub(super) fn note(&mut self, milestone: Milestone) {
        *self.milestones.entry(milestone).or_default() += 1;
    }

    /// Whether a table that keeps this much may by now have forgotten how it was at an offset.
    pub(super) fn may_forget(&self, kept: Kept, offset: Offset) -> bool {
        match kept {
            Kept::All => false,
            Kept::For(span) => {
                self.tails.iter().all(|(time, tail)| *tail > offset || time.elapsed() >= span)
            }
            _ => true,
        }
    }

    pub(super) fn begin(&mut self) -> OpId {
        let (began, ended) = (self.tick(), self.tick());
        self.ops.push(Op { steps: Vec::new(), began, ended, outcome: Outcome::NotDone });
        self.ops.len() - 1
    }

    pub(super) fn step(&mut self, op: OpId, step: Step) {
        self.ops[op].ended = self.tick();
        self.ops[op].steps.push(step);
    }

    /// Notes that the writes of a call are about to be sent.
    pub(super) fn send(&mut self, op: OpId) {
        (self.ops[op].ended, self.ops[op].outcome) = (Moment::MAX, Outcome::Unknown);
    }

    pub(super) fn end(&mut self, op: OpId, result: Result<Milestone, Error>) {
        tracing::info!("call {op}: {:?} = {result:?}", self.ops[op].steps);
        let outcome = match result {
            Ok(milestone) => {
                self.note(milestone);
                Outcome::Done
            }
            Err(Error::Conflict) => {
                self.note(Milestone::Conflict);
                Outcome::Conflict
            }
            Err(Error::OutcomeUnknown(_)) if !has(Bug::UnknownCalledNotDone) => {
                return self.note(Milestone::Unknown);
            }
            Err(error) => {
                self.explain(error);
                Outcome::NotDone
            }
        };
        (self.ops[op].ended, self.ops[op].outcome) = (self.tick(), outcome);
    }

    /// Notes an error, unless a fault or a deletion is its cause.
    pub(super) fn explain(&mut self, error: Error) {
        use milonga_client::Error::{TooFewUnits, Unavailable};
        match &error {
            Error::Log(Unavailable(_) | TooFewUnits)
            | Error::OutcomeUnknown(_)
            | Error::NotOffered { .. }
            | Error::OrderBroken => {}
            Error::Deleted(name) | Error::NotFound(name)
                if name.parse().is_ok_and(|table: TableId| self.doomed.contains_key(&table)) => {}
            _ => self.surprises.push(error.to_string()),
        }
    }
}
