//! What the clients of a run asked, and what they were told.

use std::collections::{BTreeMap, BTreeSet};

use milonga_runtime::{Error, History as Kept, Offset, Place};
use tokio::time::Instant;

use super::model::{Change, OpId, Rows, Step, TableId};
use super::table::{Table, Update, has};
use super::{Bug, Milestone, WriteKind};
use crate::cluster::Machine;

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
    /// None until its writes are sent.
    pub(super) sent: Option<WriteKind>,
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

/// An update as a subscription or a feed gives it, with its output.
pub(super) type Applied = (Place, Update, Option<u64>);

/// What a subscriber read, and the changes that it was then given.
pub(super) struct Watch {
    pub(super) table: TableId,
    pub(super) start: Table,
    pub(super) changes: Vec<Applied>,
}

/// How far the readers of a table's feed have come.
#[derive(Clone, Debug)]
pub(super) struct Bookmark {
    /// Where the first began.
    pub(super) start: Offset,
    /// How many commits they have taken since.
    pub(super) taken: usize,
    pub(super) position: String,
    /// Who took the last.
    pub(super) reader: Option<Machine>,
}

impl Bookmark {
    pub(super) fn at(start: Offset) -> Self {
        Self { start, taken: 0, position: start.to_string(), reader: None }
    }
}

/// What one feed gave.
pub(super) struct Stretch {
    pub(super) table: TableId,
    pub(super) from: Bookmark,
    pub(super) commits: Vec<Vec<Applied>>,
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
    pub(super) bookmarks: BTreeMap<TableId, Bookmark>,
    pub(super) stretches: Vec<Stretch>,
    /// Transactions that were committed together, in the order of their calls.
    pub(super) crowds: Vec<Vec<OpId>>,
    /// Reads that met a conflict which a snapshot should have spared them.
    pub(super) starved: Vec<OpId>,
    /// The ids of the calls whose outcomes were unknown, as text.
    pub(super) ids: BTreeMap<OpId, String>,
    /// Each answer that settling one of those gave.
    pub(super) settlements: Vec<(OpId, Option<Offset>)>,
    /// Those that were said to be forgotten, though their objects have that history.
    pub(super) untraced: Vec<OpId>,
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
        self.ops.push(Op {
            steps: Vec::new(),
            began,
            ended,
            outcome: Outcome::NotDone,
            sent: None,
        });
        self.ops.len() - 1
    }

    pub(super) fn step(&mut self, op: OpId, step: Step) {
        self.ops[op].ended = self.tick();
        self.ops[op].steps.push(step);
    }

    /// Notes that the writes of a call are about to be sent.
    pub(super) fn send(&mut self, op: OpId, kind: WriteKind) {
        (self.ops[op].ended, self.ops[op].outcome) = (Moment::MAX, Outcome::Unknown);
        self.ops[op].sent = Some(kind);
    }

    /// Ends an attempt of `transact`, which can lose its turn with nothing changed.
    pub(super) fn abandon(&mut self, op: OpId) {
        (self.ops[op].ended, self.ops[op].outcome) = (self.tick(), Outcome::NotDone);
    }

    /// Notes an answer. The first ends the call, so every check holds it to that.
    pub(super) fn settle(&mut self, op: OpId, applied: Option<Offset>) {
        tracing::info!("call {op} is settled: {applied:?}");
        self.settlements.push((op, applied));
        let Op { outcome: Outcome::Unknown, sent: Some(kind), .. } = self.ops[op] else { return };
        let (outcome, milestone) = match applied {
            Some(_) => (Outcome::Done, Milestone::SettledApplied(kind)),
            None => (Outcome::NotDone, Milestone::SettledUnapplied(kind)),
        };
        (self.ops[op].ended, self.ops[op].outcome) = (self.tick(), outcome);
        self.note(milestone);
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
            Err(error @ Error::OutcomeUnknown(_)) if !has(Bug::UnknownCalledNotDone) => {
                self.ids.extend(error.commit_id().map(|id| (op, id.to_string())));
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
