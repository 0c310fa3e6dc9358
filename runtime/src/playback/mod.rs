//! Playing one object's stream: a state machine with no I/O and no clock.
//!
//! A commit holds if no key that it read was written between its snapshot and its own position.
//! That needs only the keys which records name outside their payloads, so playback reaches the
//! same verdicts with a view or without one, from the start or from a checkpoint.

mod docket;
mod state;
mod table;
mod versions;
mod view;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use milonga_client::Offset;

use self::docket::{Case, Docket, Trial, Unrecorded};
pub(crate) use self::docket::{Decision, Owed};
pub(crate) use self::state::{State, Turn};
pub(crate) use self::view::{Blank, Output, Renewer, Typed, View};
use crate::ids::{Cursor, ObjectId, Origin, Position, Ticket};
use crate::record::{self, Body, Chore, Commit, Record, Verdict};
use crate::{Error, Place, lender};

/// What an entry counts for in history besides its records: it costs a read, however small it is.
const ENTRY_WEIGHT: u64 = 512;

/// What became of a record that a call waits for.
pub(crate) enum Played {
    /// It took effect. A plain update has an output.
    Applied(Offset, Option<Output>),
    /// It conflicted, came out of order or lost a race.
    Rejected,
    /// Its object was deleted before it.
    Void,
    /// It is a plain update by a build whose values are older than the object's.
    Outdated,
}

/// An object at one point of its history.
#[derive(Default)]
pub(crate) struct Cut {
    pub(crate) cursor: Cursor,
    pub(crate) state: State,
    pub(crate) view: Option<Box<dyn View>>,
}

pub(crate) struct Playback {
    id: ObjectId,
    /// This runtime.
    origin: Origin,
    pub(crate) state: State,
    pub(crate) view: Option<Box<dyn View>>,
    /// The next record to be read.
    fed: Cursor,
    /// Records from here on count only as word on earlier ones.
    stop: Position,
    /// The horizon and the deletion as of `fed`, where `state` has them as of the docket's front.
    horizon: Position,
    deleted: bool,
    /// The longest lease that stood in the view when the object was deleted.
    pub(crate) longest_lease: Duration,
    docket: Docket,
    /// For the calls that wait.
    pub(crate) replies: Vec<(Ticket, Played)>,
}

impl Playback {
    pub(crate) fn new(id: ObjectId, origin: Origin, cut: Cut, stop: Position) -> Self {
        let Cut { cursor: fed, state, view } = cut;
        let (horizon, deleted) = (state.versions.floor(), state.deleted);
        let (longest_lease, docket, replies) = Default::default();
        Self {
            id,
            origin,
            state,
            view,
            fed,
            stop,
            horizon,
            deleted,
            longest_lease,
            docket,
            replies,
        }
    }

    pub(crate) fn fed(&self) -> Position {
        self.fed.position
    }

    /// The next record to be applied.
    pub(crate) fn applied(&self) -> Cursor {
        self.docket.front().map_or(self.fed, |case| case.cursor)
    }

    /// Whether an undecided commit holds playback up.
    pub(crate) fn is_blocked(&self) -> bool {
        self.docket.front().is_some()
    }

    pub(crate) fn cut(&self) -> Cut {
        let view = self.view.as_ref().map(|view| view.fork());
        Cut { cursor: self.applied(), state: self.state.clone(), view }
    }

    /// This object's verdicts that are not known to be in the log.
    pub(crate) fn owed(&self) -> &BTreeMap<Position, Owed> {
        &self.docket.owed
    }

    /// Rises with every verdict that becomes owed.
    pub(crate) fn verdicts_given(&self) -> u64 {
        self.docket.verdicts_given
    }

    /// Notes that a verdict of this object has been appended.
    pub(crate) fn paid(&mut self, commit: Position) {
        self.docket.owed.remove(&commit);
    }

    pub(crate) fn take_decisions(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.docket.decisions)
    }

    /// The verdicts of other objects that are awaited, for commits before `end`.
    pub(crate) fn missing(&self, end: Position) -> impl Iterator<Item = (Position, ObjectId)> {
        self.docket.missing(end)
    }

    /// Takes verdicts that did not come from the log.
    pub(crate) fn learn(
        &mut self,
        verdicts: impl IntoIterator<Item = Verdict>,
    ) -> Result<(), Error> {
        verdicts.into_iter().for_each(|verdict| self.docket.hear(verdict, self.id, false));
        self.drain()
    }

    /// Takes the stream's next entry. After an error the view is unusable.
    pub(crate) fn feed(&mut self, offset: Offset, entry: &Bytes) -> Result<(), Error> {
        let malformed = |why| Error::Decode(format!("offset {offset}: {why}"));
        let (origin, records) = record::split_entry(entry).map_err(malformed)?;
        let mut position = Position::first_at(offset);
        for bytes in records {
            if position >= self.fed.position {
                let cursor = Cursor { position, ..self.fed };
                self.fed = Cursor {
                    position: position.next(),
                    played: cursor.played + bytes.len() as u64,
                };
                let record = Record::decode(bytes).map_err(malformed)?;
                self.take(cursor, origin, record, || entry.slice_ref(bytes))?;
            }
            position = position.next();
        }
        self.fed.position = Position::first_at(offset.next());
        self.fed.played += ENTRY_WEIGHT;
        Ok(())
    }

    fn take(
        &mut self,
        cursor: Cursor,
        origin: Origin,
        record: Record<'_>,
        bytes: impl FnOnce() -> Bytes,
    ) -> Result<(), Error> {
        let ticket = record.ticket.filter(|_| origin == self.origin);
        let trial = match &record.body {
            Body::Verdict(verdict) => {
                self.docket.hear(*verdict, self.id, true);
                return self.drain();
            }
            _ if cursor.position >= self.stop => return Ok(()),
            Body::Commit(commit) => self.judge(cursor.position, commit, ticket),
            Body::Chore(object, chore) => {
                if let (true, Chore::Claim { horizon, .. }) = (*object == self.id, chore) {
                    self.horizon = self.horizon.max(*horizon);
                }
                Trial::default()
            }
        };
        if let (Some(holds), None, false) = (trial.outcome(), &trial.unrecorded, self.is_blocked())
        {
            return self.apply(cursor, origin, record, holds);
        }
        if let Body::Commit(commit) = &record.body {
            for write in commit.writes_to(self.id) {
                self.docket.writes.insert(cursor.position, write.keys);
            }
        }
        self.docket.admit(Case { cursor, origin, record: bytes(), trial });
        self.drain()
    }

    fn judge(&mut self, position: Position, commit: &Commit<'_>, ticket: Option<Ticket>) -> Trial {
        let mut trial = Trial::default();
        let read = commit.reads.iter().find(|read| read.object == self.id);
        let writes_here = commit.writes_to(self.id).next().is_some();
        if let Some(read) = read {
            trial.refused = self.deleted
                || (commit.snapshot < self.horizon && !read.keys.is_empty())
                || self.state.versions.changed(read.keys, commit.snapshot);
            if !trial.refused {
                self.docket.examine(position, &mut trial, read.keys, commit.snapshot);
            }
        }
        if commit.needs_verdicts() {
            let owes_decision = writes_here || ticket.is_some();
            let others = commit.reads.iter().map(|read| read.object).filter(|id| *id != self.id);
            trial.missing.extend(others.filter(|_| owes_decision));
            trial.unrecorded = Some(Unrecorded {
                streams: commit.streams(),
                owes_verdict: read.is_some(),
                remote: read.is_some_and(|read| read.remote),
                owes_decision,
                ticket,
            });
        }
        trial.ordered = commit.order.is_some() && writes_here;
        if let Some(order) = commit.order.filter(|_| trial.ordered && !self.is_blocked()) {
            (trial.ordered, trial.refused) = (false, trial.refused || !self.state.is_next(order));
        }
        // A deletion reads nothing, so it is certain as soon as it is seen.
        self.deleted |= commit.writes_to(self.id).any(|write| write.update.is_none());
        trial
    }

    /// Applies the docket's cases up to the first that is undecided.
    fn drain(&mut self) -> Result<(), Error> {
        while let Some(case) = self.docket.front() {
            let (cursor, origin, outcome) = (case.cursor, case.origin, case.trial.outcome());
            if outcome.is_none() && !case.trial.ordered {
                break;
            }
            let bytes = case.record.clone();
            let record = Record::decode(&bytes).map_err(Error::Decode)?;
            if let Body::Commit(commit) = &record.body {
                if let (None, Some(order)) = (outcome, commit.order) {
                    self.docket.order(cursor.position, self.state.is_next(order));
                    continue;
                }
                for write in commit.writes_to(self.id) {
                    self.docket.writes.remove(cursor.position, write.keys);
                }
            }
            self.docket.pop();
            self.apply(cursor, origin, record, outcome == Some(true))?;
        }
        Ok(())
    }

    fn apply(
        &mut self,
        cursor: Cursor,
        origin: Origin,
        record: Record<'_>,
        holds: bool,
    ) -> Result<(), Error> {
        let Cursor { position, played } = cursor;
        let ticket = record.ticket.filter(|_| origin == self.origin);
        let outcome = match record.body {
            _ if !holds => Played::Rejected,
            Body::Commit(commit) => {
                self.commit(cursor, &commit, record.ticket.is_some(), ticket.is_some())?
            }
            Body::Chore(object, chore) if object == self.id => {
                let turn = Turn { position, played, clock: 0, holder: Some(origin), takeovers: 0 };
                match self.state.apply(chore, turn) {
                    _ if self.state.deleted => Played::Void,
                    true => Played::Applied(position.offset, None),
                    false => Played::Rejected,
                }
            }
            _ => return Ok(()),
        };
        self.replies.extend(ticket.map(|ticket| (ticket, outcome)));
        Ok(())
    }

    fn commit(
        &mut self,
        cursor: Cursor,
        commit: &Commit<'_>,
        has_ticket: bool,
        awaited: bool,
    ) -> Result<Played, Error> {
        let Cursor { position, played } = cursor;
        if self.state.deleted && commit.reads.is_empty() {
            return Ok(Played::Void);
        }
        // Only an update whose writer waits to hear can be refused. Any other was acknowledged.
        if let ([], [write], true) = (&commit.reads[..], &commit.writes[..], has_ticket)
            && write.update.is_some()
            && write.version.values < self.state.values_version
        {
            return Ok(Played::Outdated);
        }
        let (id, wanted, mut output) = (self.id, awaited && commit.reads.is_empty(), None);
        for (write, index) in commit.writes.iter().zip(0..).filter(|(write, _)| write.object == id)
        {
            self.state.versions.write(write.keys, position);
            self.state.version = self.state.version.max(write.version.object);
            self.state.values_version = self.state.values_version.max(write.version.values);
            if let Some(order) = commit.order {
                self.state.count(order, position);
            }
            match (write.update, &mut self.view) {
                (None, view) => {
                    self.state.deleted = true;
                    if let Some(last) = view.take() {
                        self.longest_lease = lender::longest_lease(&*last);
                    }
                }
                (Some([]), _) | (Some(_), None) => {}
                (Some(update), Some(view)) => {
                    let place = Place { position, write: index, size: update.len() as u32, played };
                    output = view.apply(update, place, wanted).map_err(|error| match error {
                        Error::Decode(why) => {
                            Error::Decode(format!("offset {}: {why}", position.offset))
                        }
                        _ => error,
                    })?;
                }
            }
        }
        Ok(Played::Applied(position.offset, output))
    }
}
