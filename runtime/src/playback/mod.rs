//! Playing one object's stream: a state machine with no I/O and no clock.
//!
//! A commit holds if no key that it read was written between its snapshot and its own position.
//! That needs only the keys which records name outside their payloads, so playback reaches the
//! same verdicts with a view or without one, from the start or from a checkpoint.

mod contention;
mod queue;
mod state;
mod table;
mod taps;
mod versions;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use milonga_client::Offset;
use smallvec::SmallVec;

use self::contention::Contention;
use self::queue::{ApplyQueue, QueuedRecord, Unrecorded, Validation};
pub(crate) use self::queue::{Decision, OwedVerdict};
pub(crate) use self::state::{CheckpointTurn, PlaybackState};
use self::taps::Taps;
pub(crate) use self::taps::{AppliedCommit, Fork};
use crate::ids::{ObjectId, Origin, PlaybackCursor, Position, Ticket};
use crate::record::{self, Body, CheckpointStep, Commit, CommitVerdict, LogRecord};
use crate::view::{DynView, Output};
use crate::{Error, Place, Span, lease_registry};

/// What an entry counts for in history besides its records: it costs a read, however small it is.
const ENTRY_WEIGHT: u64 = 512;
/// Records that are decoded before the first of them is applied.
const LOOK_AHEAD: usize = 16;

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
pub(crate) struct ObjectSnapshot {
    pub(crate) cursor: PlaybackCursor,
    pub(crate) state: PlaybackState,
    pub(crate) view: Option<Box<dyn DynView>>,
}

pub(crate) struct Playback {
    id: ObjectId,
    /// This runtime.
    origin: Origin,
    pub(crate) state: PlaybackState,
    pub(crate) view: Option<Box<dyn DynView>>,
    /// The next record to be read.
    fed: PlaybackCursor,
    /// Records from here on count only as word on earlier ones.
    stop: Position,
    /// The horizon and the deletion as of `fed`, where `state` has them as of the queue's front.
    horizon: Position,
    deleted: bool,
    /// The longest lease that stood in the view when the object was deleted.
    pub(crate) longest_lease: Duration,
    /// The view's weight in the last checkpoint, and in the one that has been claimed.
    pub(crate) stored_weight: Option<u64>,
    claimed_weight: Option<u64>,
    queue: ApplyQueue,
    /// For the calls that wait.
    pub(crate) replies: Vec<(Ticket, Played)>,
    pub(crate) taps: Taps,
    pub(crate) contention: Contention,
}

impl Playback {
    pub(crate) fn new(
        id: ObjectId,
        origin: Origin,
        snapshot: ObjectSnapshot,
        stop: Position,
    ) -> Self {
        let ObjectSnapshot { cursor: fed, state, view } = snapshot;
        let (horizon, deleted) = (state.versions.floor(), state.deleted);
        let (longest_lease, queue, replies, taps, contention) = Default::default();
        let weight = view.as_ref().and_then(|view| view.weight());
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
            stored_weight: weight,
            claimed_weight: weight,
            queue,
            replies,
            taps,
            contention,
        }
    }

    pub(crate) fn fed(&self) -> Position {
        self.fed.position
    }

    /// The next record to be applied.
    #[inline]
    pub(crate) fn applied(&self) -> PlaybackCursor {
        self.queue.front().map_or(self.fed, |queued| queued.cursor)
    }

    /// Whether an undecided commit holds playback up.
    #[inline]
    pub(crate) fn is_blocked(&self) -> bool {
        self.queue.front().is_some()
    }

    pub(crate) fn snapshot(&self) -> ObjectSnapshot {
        let view = self.view.as_ref().map(|view| view.fork());
        ObjectSnapshot { cursor: self.applied(), state: self.state.clone(), view }
    }

    /// Promises a copy of the view at `position`, unless it is past that.
    pub(crate) fn fork_at(&mut self, position: Position) -> Option<Fork> {
        let fork = (self.applied().position <= position).then(Fork::default)?;
        self.taps.forks.push((position, fork.clone()));
        Some(fork)
    }

    /// Makes the copies that were promised up to `position`. Every record before it is applied.
    pub(crate) fn make_forks(&mut self, position: Position) {
        self.taps.fork(position, self.view.as_deref());
    }

    /// This object's verdicts that are not known to be in the log.
    pub(crate) fn owed(&self) -> &BTreeMap<Position, OwedVerdict> {
        &self.queue.owed
    }

    /// Rises with every verdict that becomes owed.
    pub(crate) fn verdicts_given(&self) -> u64 {
        self.queue.verdicts_given
    }

    /// Notes that a verdict of this object has been appended.
    pub(crate) fn recorded(&mut self, commit: Position) {
        self.queue.owed.remove(&commit);
    }

    pub(crate) fn take_decisions(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.queue.decisions)
    }

    /// The verdicts of other objects that are awaited, for commits before `end`.
    pub(crate) fn missing(&self, end: Position) -> impl Iterator<Item = (Position, ObjectId)> {
        self.queue.missing(end)
    }

    /// Takes verdicts that did not come from the log.
    pub(crate) fn learn(
        &mut self,
        verdicts: impl IntoIterator<Item = CommitVerdict>,
    ) -> Result<(), Error> {
        verdicts.into_iter().for_each(|verdict| self.queue.hear(verdict, self.id, false));
        self.drain()
    }

    /// Takes the stream's next entry. After an error the view is unusable.
    pub(crate) fn feed(&mut self, offset: Offset, entry: &Bytes) -> Result<(), Error> {
        let malformed = |why| Error::Decode(format!("offset {offset}: {why}"));
        let (origin, records) = record::split_entry(entry).map_err(malformed)?;
        let mut position = Position::first_at(offset);
        let mut decoded = Vec::new();
        for group in records.chunks(LOOK_AHEAD) {
            decoded.resize_with(group.len(), LogRecord::default);
            for (record, bytes) in decoded.iter_mut().zip(group) {
                record.decode_from(bytes).map_err(malformed)?;
            }
            self.prefetch(&decoded);
            for (bytes, record) in group.iter().zip(&decoded) {
                if position >= self.fed.position {
                    let cursor = PlaybackCursor { position, ..self.fed };
                    let played = cursor.played + bytes.len() as u64;
                    self.fed = PlaybackCursor { position: position.next(), played };
                    self.take(cursor, origin, record, || entry.slice_ref(bytes))?;
                }
                position = position.next();
            }
        }
        self.fed.position = Position::first_at(offset.next());
        if let Some(last) = self.taps.commits.last_mut().filter(|last| last.next == position) {
            last.next = self.fed.position;
        }
        self.fed.played += ENTRY_WEIGHT;
        Ok(())
    }

    fn prefetch(&self, records: &[LogRecord<'_>]) {
        let (Some(view), [_, _, ..]) = (&self.view, records) else { return };
        let mut keys = SmallVec::<[&[u8]; 4 * LOOK_AHEAD]>::new();
        for record in records {
            let Body::Commit(commit) = &record.body else { continue };
            for span in commit.writes_to(self.id).flat_map(|write| write.keys) {
                if let (Span::Key(key), true) = (span, keys.len() < keys.inline_size()) {
                    keys.push(key);
                }
            }
        }
        view.prefetch(&keys);
    }

    fn take(
        &mut self,
        cursor: PlaybackCursor,
        origin: Origin,
        record: &LogRecord<'_>,
        bytes: impl FnOnce() -> Bytes,
    ) -> Result<(), Error> {
        let ticket = record.ticket.filter(|_| origin == self.origin);
        let validation = match &record.body {
            Body::Verdict(verdict) => {
                self.queue.hear(*verdict, self.id, true);
                return self.drain();
            }
            _ if cursor.position >= self.stop => return Ok(()),
            Body::Commit(commit) => self.validate(cursor.position, commit, origin, ticket),
            Body::Checkpoint(object, step) => {
                if let (true, CheckpointStep::Claim { horizon, .. }) = (*object == self.id, step) {
                    self.horizon = self.horizon.max(*horizon);
                }
                Validation::default()
            }
        };
        if let (Some(holds), None, false) =
            (validation.outcome(), &validation.unrecorded, self.is_blocked())
        {
            return self.apply(cursor, origin, record, holds);
        }
        if let Body::Commit(commit) = &record.body {
            for write in commit.writes_to(self.id) {
                self.queue.writes.insert(cursor.position, write.keys);
            }
        }
        self.queue.admit(QueuedRecord { cursor, origin, record: bytes(), validation });
        self.drain()
    }

    fn validate(
        &mut self,
        position: Position,
        commit: &Commit<'_>,
        origin: Origin,
        ticket: Option<Ticket>,
    ) -> Validation {
        let mut validation = Validation::default();
        let read = commit.reads.iter().find(|read| read.object == self.id);
        let writes_here = commit.writes_to(self.id).next().is_some();
        if let Some(read) = read {
            let changed = self.state.versions.first_changed(read.keys, commit.snapshot);
            if let Some(span) = changed.filter(|_| origin != self.origin)
                && commit.writes_to(self.id).any(|write| write.keys.overlaps(span))
            {
                self.contention.add_rival(span);
            }
            validation.refused = self.deleted
                || (commit.snapshot < self.horizon && !read.keys.is_empty())
                || changed.is_some();
            if !validation.refused {
                self.queue.examine(position, &mut validation, read.keys, commit.snapshot);
            }
        }
        if commit.needs_verdicts() {
            let owes_decision = writes_here || ticket.is_some();
            let others = commit.reads.iter().map(|read| read.object).filter(|id| *id != self.id);
            validation.missing.extend(others.filter(|_| owes_decision));
            validation.unrecorded = Some(Unrecorded {
                streams: commit.streams(),
                owes_verdict: read.is_some(),
                remote: read.is_some_and(|read| read.remote),
                owes_decision,
                ticket,
            });
        }
        validation.ordered = commit.order.is_some() && writes_here;
        if let Some(order) = commit.order.filter(|_| validation.ordered && !self.is_blocked()) {
            (validation.ordered, validation.refused) =
                (false, validation.refused || !self.state.is_next(order));
        }
        // A deletion reads nothing, so it is certain as soon as it is seen.
        self.deleted |= commit.writes_to(self.id).any(|write| write.update.is_none());
        validation
    }

    /// Applies the queue's records up to the first that is undecided.
    fn drain(&mut self) -> Result<(), Error> {
        while let Some(queued) = self.queue.front() {
            let (cursor, origin, outcome) =
                (queued.cursor, queued.origin, queued.validation.outcome());
            if outcome.is_none() && !queued.validation.ordered {
                break;
            }
            let bytes = queued.record.clone();
            let record = LogRecord::decode(&bytes).map_err(Error::Decode)?;
            if let Body::Commit(commit) = &record.body {
                if let (None, Some(order)) = (outcome, commit.order) {
                    self.queue.order(cursor.position, self.state.is_next(order));
                    continue;
                }
                for write in commit.writes_to(self.id) {
                    self.queue.writes.remove(cursor.position, write.keys);
                }
            }
            self.queue.pop();
            self.apply(cursor, origin, &record, outcome == Some(true))?;
        }
        Ok(())
    }

    fn apply(
        &mut self,
        cursor: PlaybackCursor,
        origin: Origin,
        record: &LogRecord<'_>,
        holds: bool,
    ) -> Result<(), Error> {
        let PlaybackCursor { position, played } = cursor;
        let ticket = record.ticket.filter(|_| origin == self.origin);
        if let (Body::Commit(commit), Some(_)) = (&record.body, ticket)
            && !commit.reads.is_empty()
        {
            self.contention.count(holds);
        }
        let outcome = match &record.body {
            _ if !holds => Played::Rejected,
            Body::Commit(commit) => {
                self.commit(cursor, commit, record.ticket.is_some(), ticket.is_some())?
            }
            Body::Checkpoint(object, step) if *object == self.id => {
                let turn = CheckpointTurn {
                    position,
                    played,
                    clock: 0,
                    holder: Some(origin),
                    takeovers: 0,
                };
                match self.state.apply(step.clone(), turn) {
                    _ if self.state.deleted => Played::Void,
                    true => {
                        self.weigh(step);
                        Played::Applied(position.offset, None)
                    }
                    false => Played::Rejected,
                }
            }
            _ => return Ok(()),
        };
        self.replies.extend(ticket.map(|ticket| (ticket, outcome)));
        Ok(())
    }

    /// Follows a step that has won. A checkpoint is taken just after its claim.
    fn weigh(&mut self, step: &CheckpointStep) {
        match step {
            CheckpointStep::Claim { .. } => {
                self.claimed_weight = self.view.as_ref().and_then(|view| view.weight());
            }
            CheckpointStep::Anchor(_) => self.stored_weight = self.claimed_weight,
            CheckpointStep::Keep(_) => {}
        }
    }

    fn commit(
        &mut self,
        cursor: PlaybackCursor,
        commit: &Commit<'_>,
        has_ticket: bool,
        awaited: bool,
    ) -> Result<Played, Error> {
        let PlaybackCursor { position, played } = cursor;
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
        if !self.taps.forks.is_empty() {
            self.make_forks(position);
        }
        let mut tapped =
            self.taps.commits_from.filter(|from| position >= *from).map(|_| Vec::new());
        let wanted = tapped.is_some() || (awaited && commit.reads.is_empty());
        let (id, mut output) = (self.id, None);
        for (write, index) in commit.writes.iter().zip(0..).filter(|(write, _)| write.object == id)
        {
            self.state.versions.write(write.keys, position);
            self.state.last_write = Some(position);
            self.state.version = self.state.version.max(write.version.object);
            if self.state.values_version < write.version.values {
                self.state.values_version = write.version.values;
                self.taps.values_version.fetch_max(write.version.values, Ordering::Release);
            }
            if let Some(order) = commit.order {
                self.state.count(order, position);
            }
            match (write.update, &mut self.view) {
                (None, view) => {
                    self.state.deleted = true;
                    if let Some(last) = view.take() {
                        self.longest_lease = lease_registry::longest_lease(&*last);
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
                    if let Some(updates) = &mut tapped {
                        updates.extend(output.take().map(|output| (place, update.into(), output)));
                    }
                }
            }
        }
        if let Some(updates) = tapped {
            self.taps.commits.push(AppliedCommit { next: position.next(), updates });
        }
        Ok(Played::Applied(position.offset, output))
    }
}
