//! The records that have been read and not yet applied, and what their commits wait for.
//!
//! Records are applied in order, so one undecided commit holds up all behind it. Their verdicts
//! must not wait too: if they did, hosts that write each other's objects would decide one commit
//! for each round trip through the log. A verdict waits only for commits that write what it read.

use std::collections::BTreeMap;

use bytes::Bytes;
use milonga_protocol::wire::Streams;
use smallvec::SmallVec;

use crate::ids::{ObjectId, Origin, PlaybackCursor, Position, Ticket};
use crate::key_index::KeyIndex;
use crate::keys::PackedKeys;
use crate::record::CommitVerdict;

/// A record in the queue.
pub(super) struct QueuedRecord {
    pub(super) cursor: PlaybackCursor,
    pub(super) origin: Origin,
    pub(super) record: Bytes,
    pub(super) validation: Validation,
}

/// How far a record is from its outcome. The default is that of one which needs no deciding.
#[derive(Default)]
pub(super) struct Validation {
    /// Whether some read is known to have changed.
    pub(super) refused: bool,
    /// The other objects whose verdicts are needed here and not yet known.
    pub(super) missing: SmallVec<[ObjectId; 1]>,
    /// Whether it is an ordered update, which is decided only when all before it are applied.
    pub(super) ordered: bool,
    /// How many undecided commits write what it read here.
    pub(super) blockers: usize,
    /// The later commits that read what it writes here.
    pub(super) dependents: Vec<Position>,
    /// Set while the log lacks a record that others may need.
    pub(super) unrecorded: Option<Unrecorded>,
}

pub(super) struct Unrecorded {
    pub(super) streams: Streams,
    /// Whether it read here, and this object's verdict has yet to be given.
    pub(super) owes_verdict: bool,
    /// Whether its writer does not host this object.
    pub(super) remote: bool,
    /// Whether the outcome is needed here, and has yet to be reported.
    pub(super) owes_decision: bool,
    /// Set if its writer is this runtime.
    pub(super) ticket: Option<Ticket>,
}

impl Validation {
    pub(super) fn outcome(&self) -> Option<bool> {
        let holds = self.blockers == 0 && self.missing.is_empty() && !self.ordered;
        if self.refused { Some(false) } else { holds.then_some(true) }
    }
}

/// A verdict of this object that is not known to be in the log.
#[derive(Clone, Debug)]
pub(crate) struct OwedVerdict {
    pub(crate) holds: bool,
    pub(crate) streams: Streams,
    pub(crate) remote: bool,
}

/// An outcome that was reached without a decision record.
#[derive(Debug)]
pub(crate) struct Decision {
    pub(crate) verdict: CommitVerdict,
    pub(crate) streams: Streams,
    pub(crate) ticket: Option<Ticket>,
}

#[derive(Default)]
pub(super) struct ApplyQueue {
    records: BTreeMap<Position, QueuedRecord>,
    /// What the records write here.
    pub(super) writes: KeyIndex<Position>,
    pub(super) owed: BTreeMap<Position, OwedVerdict>,
    pub(super) decisions: Vec<Decision>,
    /// Counts the verdicts that were ever owed.
    pub(super) verdicts_given: u64,
}

impl ApplyQueue {
    pub(super) fn front(&self) -> Option<&QueuedRecord> {
        self.records.values().next()
    }

    pub(super) fn pop(&mut self) -> Option<QueuedRecord> {
        self.records.pop_first().map(|(_, queued)| queued)
    }

    /// Checks the reads of the commit at `position` against the records, which are all before it.
    pub(super) fn examine(
        &mut self,
        position: Position,
        validation: &mut Validation,
        keys: PackedKeys<'_>,
        since: Position,
    ) {
        if self.records.is_empty() {
            return;
        }
        for earlier in keys.flat_map(|span| self.writes.overlapping(span, since)) {
            let Some(QueuedRecord { validation: writer, .. }) = self.records.get_mut(&earlier)
            else {
                continue;
            };
            match writer.outcome() {
                Some(false) => {}
                Some(true) => return validation.refused = true,
                None if writer.dependents.last() == Some(&position) => {}
                None => {
                    writer.dependents.push(position);
                    validation.blockers += 1;
                }
            }
        }
    }

    pub(super) fn admit(&mut self, queued: QueuedRecord) {
        let position = queued.cursor.position;
        self.records.insert(position, queued);
        self.advance(position);
    }

    /// Decides the ordered update at `position`.
    pub(super) fn order(&mut self, position: Position, is_next: bool) {
        if let Some(QueuedRecord { validation, .. }) = self.records.get_mut(&position) {
            (validation.ordered, validation.refused) = (false, validation.refused || !is_next);
            self.advance(position);
        }
    }

    /// Takes word on a commit, from the log if it is `recorded`. `own` is this object.
    pub(super) fn hear(&mut self, verdict: CommitVerdict, own: ObjectId, recorded: bool) {
        let is_final = verdict.object.is_none() || !verdict.holds;
        let covers_own = recorded && (is_final || verdict.object == Some(own));
        if covers_own {
            self.owed.remove(&verdict.commit);
        }
        let Some(QueuedRecord { validation, .. }) = self.records.get_mut(&verdict.commit) else {
            return;
        };
        if let Some(unrecorded) = &mut validation.unrecorded {
            unrecorded.owes_verdict &= !covers_own;
            unrecorded.owes_decision &= !(recorded && is_final);
        }
        if validation.outcome().is_none() {
            validation.refused = !verdict.holds;
            validation.missing.retain(|object| !is_final && verdict.object != Some(*object));
            self.advance(verdict.commit);
        }
    }

    /// The verdicts of other objects that are awaited, for commits before `end`.
    pub(super) fn missing(&self, end: Position) -> impl Iterator<Item = (Position, ObjectId)> {
        let open = self.records.range(..end).filter(|(_, queued)| !queued.validation.refused);
        open.flat_map(|(at, queued)| queued.validation.missing.iter().map(|object| (*at, *object)))
    }

    /// Draws the consequences of what is now known about one record.
    fn advance(&mut self, position: Position) {
        let mut changed = SmallVec::<[Position; 4]>::from_slice(&[position]);
        while let Some(position) = changed.pop() {
            let Some(QueuedRecord { validation, .. }) = self.records.get_mut(&position) else {
                continue;
            };
            let outcome = validation.outcome();
            if let Some(unrecorded) = &mut validation.unrecorded {
                // Once any read has changed, "no" is as true of this object as of the commit.
                if unrecorded.owes_verdict && (validation.refused || validation.blockers == 0) {
                    unrecorded.owes_verdict = false;
                    let (streams, remote) = (unrecorded.streams.clone(), unrecorded.remote);
                    self.owed.insert(
                        position,
                        OwedVerdict { holds: !validation.refused, streams, remote },
                    );
                    self.verdicts_given += 1;
                }
                if let Some(holds) = outcome
                    && std::mem::take(&mut unrecorded.owes_decision)
                {
                    self.decisions.push(Decision {
                        verdict: CommitVerdict { commit: position, object: None, holds },
                        streams: unrecorded.streams.clone(),
                        ticket: unrecorded.ticket,
                    });
                }
            }
            let Some(committed) = outcome else { continue };
            for dependent in std::mem::take(&mut validation.dependents) {
                if let Some(QueuedRecord { validation, .. }) = self.records.get_mut(&dependent)
                    && !validation.refused
                {
                    validation.blockers -= 1;
                    validation.refused = committed;
                    changed.push(dependent);
                }
            }
        }
    }
}
