//! Packing the records of concurrent callers into entries: a state machine with no I/O and no clock.
//!
//! Only records with the same streams share an entry, so that a view fetches nothing of objects
//! that it does not host. They also have one class, so that a full log holds up no delete. No timer
//! waits for company: records gather while earlier entries of their lane are in flight.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use milonga_client::{Class, Error as LogError, Offset};
use milonga_protocol::wire::Streams;
use smallvec::SmallVec;

use super::batch::{Batch, Receipt};
use super::reorder;
use super::waiters::{CALLS_IN_BATCH, PlaybackWaiters};
use crate::ids::{Origin, Position, Ticket};
use crate::playback::Played;
use crate::record::{self, Body};
use crate::{CommitId, Error};

/// An entry takes no record that could bring it past this size.
const ENTRY_BYTES: usize = 64 << 10;
/// The same under contention, when commits are sorted within their entry.
const CONTENDED_ENTRY_BYTES: usize = 256 << 10;
/// With this many entries of a lane in flight, the next waits until it is full.
const EAGER_ENTRIES: usize = 4;

/// What the records of an entry have in common.
pub(crate) type Lane = (Class, Streams);

/// What a record asks of its entry.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Handling {
    Plain,
    /// It is a commit of an object on which many abort, so its entry is sorted.
    Contended,
    /// Its ordered writer has a window of its own, so it takes none of the others' room.
    Ordered,
}

/// The calls of an entry that wait for one replica.
struct Awaited {
    waiters: Arc<PlaybackWaiters>,
    batch: Arc<Batch<Played>>,
    /// The tickets that its calls have. The first also names the batch.
    tickets: std::ops::Range<Ticket>,
}

#[derive(Default)]
pub(super) struct OpenEntry {
    payload: Vec<u8>,
    records: u32,
    is_contended: bool,
    /// The room that its records take.
    bytes: usize,
    /// The calls that wait only for it to be durable.
    durable: Option<Arc<Batch<Position>>>,
    awaited: SmallVec<[Awaited; 1]>,
}

impl OpenEntry {
    /// Gives the room that the record takes.
    fn push(&mut self, ticket: Option<Ticket>, body: &Body<'_>, handling: Handling) -> usize {
        let before = self.payload.len();
        body.encode_into(ticket, &mut self.payload);
        let bytes = if handling == Handling::Ordered { 0 } else { self.payload.len() - before };
        (self.records, self.bytes) = (self.records + 1, self.bytes + bytes);
        self.is_contended |= handling == Handling::Contended;
        bytes
    }

    /// Gives up its payload, as it is to be appended.
    pub(super) fn seal(&mut self, pad_to: usize) -> Vec<u8> {
        let mut payload = std::mem::take(&mut self.payload);
        if self.is_contended {
            let moved_to = reorder::reads_first(&mut payload);
            self.durable.iter().for_each(|batch| batch.renumber(&moved_to));
            self.awaited.iter().for_each(|awaited| awaited.batch.renumber(&moved_to));
        }
        record::pad_entry(&mut payload, pad_to);
        payload
    }

    /// Tells its calls how its append has ended.
    pub(super) fn tell(&self, appended: &Result<Offset, LogError>) {
        match *appended {
            Ok(offset) => {
                if let Some(batch) = &self.durable {
                    batch.answer_rest(|index| Some(Ok(Position { offset, index })));
                }
                for Awaited { waiters, batch, tickets } in &self.awaited {
                    waiters.appended(tickets.start, batch, offset);
                }
            }
            Err(ref error @ LogError::OutcomeUnknown { id, .. }) => self.fail(&|index| {
                Error::from(error.clone()).unknown(id.map(|id| CommitId::within(id, index)))
            }),
            Err(ref error) => self.fail(&|_| error.clone().into()),
        }
    }

    /// Fails each call, with the error for its record's index.
    pub(super) fn fail(&self, error_at: &dyn Fn(u32) -> Error) {
        if let Some(batch) = &self.durable {
            batch.answer_rest(|index| Some(Err(error_at(index))));
        }
        for Awaited { waiters, batch, tickets } in &self.awaited {
            batch.answer_rest(|index| Some(Err(error_at(index))));
            waiters.forget(tickets.start);
        }
    }
}

/// One that is in flight when its executor stops is never told anything. Its replicas end then too,
/// and answer their own calls.
impl Drop for OpenEntry {
    fn drop(&mut self) {
        if let Some(batch) = &self.durable {
            batch.answer_rest(|_| Some(Err(Error::Closed.unknown(None))));
        }
    }
}

#[derive(Default)]
struct Queue {
    /// All but the last are full.
    waiting: VecDeque<OpenEntry>,
    in_flight: usize,
}

pub(super) struct Lanes {
    origin: Origin,
    records_per_entry: usize,
    queues: BTreeMap<Lane, Queue>,
    /// The queues that may have an entry to send. It can hold one twice.
    ready: VecDeque<Lane>,
    next_ticket: Ticket,
    bytes: usize,
    pub(super) is_closed: bool,
}

impl Lanes {
    pub(super) fn new(origin: Origin, records_per_entry: usize) -> Self {
        let (queues, ready, next_ticket, bytes, is_closed) = Default::default();
        Self { origin, records_per_entry, queues, ready, next_ticket, bytes, is_closed }
    }

    /// The room taken by the entries that wait or are in flight.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn is_busy(&self, lane: &Lane) -> bool {
        self.queues.get(lane).is_some_and(|it| it.in_flight + it.waiting.len() > EAGER_ENTRIES)
    }

    /// Whether [`Lanes::poll_entry`] may give one.
    pub(super) fn is_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Adds a record whose call waits until it is durable.
    pub(super) fn push(&mut self, lane: &Lane, body: &Body<'_>) -> Receipt<Position> {
        let entry = self.entry_for(lane, body, Handling::Plain);
        let receipt = entry.durable.get_or_insert_default().add(entry.records);
        self.bytes += entry.push(None, body, Handling::Plain);
        receipt
    }

    /// Adds a record whose call waits until it is played. It fails if playback has ended.
    pub(super) fn push_awaited(
        &mut self,
        lane: &Lane,
        body: &Body<'_>,
        handling: Handling,
        waiters: &Arc<PlaybackWaiters>,
    ) -> Result<Receipt<Played>, Error> {
        let first = self.next_ticket;
        let entry = self.entry_for(lane, body, handling);
        let has_room = |it: &Awaited| {
            Arc::ptr_eq(&it.waiters, waiters) && it.tickets.end < it.tickets.start + CALLS_IN_BATCH
        };
        let found = entry.awaited.iter().rposition(has_room);
        if found.is_none() {
            let batch = waiters.expect(first)?;
            entry.awaited.push(Awaited { waiters: waiters.clone(), batch, tickets: first..first });
        }
        let nth = found.unwrap_or(entry.awaited.len() - 1);
        let Awaited { batch, tickets, .. } = &mut entry.awaited[nth];
        let (receipt, ticket) = (batch.add(entry.records), Some(tickets.end));
        tickets.end += 1;
        self.bytes += entry.push(ticket, body, handling);
        self.next_ticket += if found.is_none() { CALLS_IN_BATCH } else { 0 };
        Ok(receipt)
    }

    /// The lane's last entry, which is a new one if the record would not fit.
    #[inline]
    fn entry_for(&mut self, lane: &Lane, body: &Body<'_>, handling: Handling) -> &mut OpenEntry {
        let waiting = &mut self.queues.entry(lane.clone()).or_default().waiting;
        let is_contended = handling == Handling::Contended;
        let most = if is_contended { CONTENDED_ENTRY_BYTES } else { ENTRY_BYTES };
        let size = body.size_bound();
        let fits = |entry: &OpenEntry| {
            (entry.records as usize) < self.records_per_entry && entry.payload.len() + size <= most
        };
        if !waiting.back().is_some_and(fits) {
            // Behind a full entry, this one is likely to fill too.
            let room = waiting.back().map_or(0, |full| full.payload.len().min(most));
            let mut entry = OpenEntry::default();
            entry.payload = record::begin_entry(self.origin, room.max(size));
            waiting.push_back(entry);
            self.ready.push_back(lane.clone());
        }
        waiting.back_mut().expect("there is one with room")
    }

    /// The next entry to append.
    pub(super) fn poll_entry(&mut self) -> Option<(Lane, OpenEntry)> {
        loop {
            let lane = self.ready.pop_front()?;
            let Some(queue) = self.queues.get_mut(&lane) else { continue };
            // The call that began one may have been refused.
            while queue.waiting.pop_front_if(|entry| entry.records == 0).is_some() {}
            if (queue.waiting.len() > 1 || queue.in_flight < EAGER_ENTRIES)
                && let Some(entry) = queue.waiting.pop_front()
            {
                queue.in_flight += 1;
                if !queue.waiting.is_empty() {
                    self.ready.push_back(lane.clone());
                }
                return Some((lane, entry));
            }
            if queue.in_flight == 0 {
                self.queues.remove(&lane);
            }
        }
    }

    /// Takes the end of an entry's append. After a failure it gives what was queued behind, which
    /// would only wait as long again, to fail in the same way.
    pub(super) fn handle_appended(
        &mut self,
        lane: Lane,
        entry: &OpenEntry,
        is_done: bool,
    ) -> VecDeque<OpenEntry> {
        let queue = self.queues.get_mut(&lane).expect("it has an entry in flight");
        queue.in_flight -= 1;
        let unsent = if is_done { VecDeque::new() } else { std::mem::take(&mut queue.waiting) };
        self.bytes -= unsent.iter().chain([entry]).map(|entry| entry.bytes).sum::<usize>();
        if !queue.waiting.is_empty() {
            self.ready.push_back(lane);
        } else if queue.in_flight == 0 {
            self.queues.remove(&lane);
        }
        unsent
    }

    /// Closes, and gives up the entries that were not sent.
    pub(super) fn abandon(&mut self) -> impl Iterator<Item = OpenEntry> + use<> {
        self.is_closed = true;
        std::mem::take(&mut self.queues).into_values().flat_map(|queue| queue.waiting)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::record::{CommitVerdict, LogRecord};

    const LANE: Lane = (Class::Adds, Streams::new_const());

    fn body() -> Body<'static> {
        Body::Verdict(CommitVerdict { commit: Position::default(), object: None, holds: true })
    }

    fn tickets_in(entry: &mut OpenEntry) -> Vec<Ticket> {
        let payload = entry.seal(0);
        let records = record::split_entry(&payload).unwrap().1.into_iter();
        records.filter_map(|it| LogRecord::decode(it).unwrap().ticket).collect()
    }

    #[test]
    fn each_call_gets_the_outcome_of_its_own_record_from_its_own_replica() {
        let (mut lanes, replicas) = (Lanes::new(7, usize::MAX), [Arc::default(), Arc::default()]);
        // The first replica has more calls than a batch takes.
        let replica_of = |nth: u64| &replicas[usize::from(nth % 100 == 99)];
        let call = |nth| lanes.push_awaited(&LANE, &body(), Handling::Plain, replica_of(nth));
        let receipts = Vec::from_iter((0..1500).map(call));
        let durable = lanes.push(&LANE, &body());
        let (_, mut entry) = lanes.poll_entry().unwrap();
        let tickets = tickets_in(&mut entry);
        entry.tell(&Ok(Offset(3)));
        assert_eq!(durable.now_or_never(), Some(Ok(Position { offset: Offset(3), index: 1500 })));

        for (replica, base) in replicas.iter().zip([0, 10_000]) {
            let reply = |(ticket, nth): (&_, _)| (*ticket, Played::Applied(Offset(nth), None));
            replica.played(
                tickets.iter().zip(base..).map(reply).collect(),
                Position::default(),
                &mut <_>::default(),
            );
            assert!(!tickets.iter().any(|ticket| replica.has(*ticket)));
        }
        for (receipt, nth) in receipts.into_iter().zip(0..) {
            let expected = Offset(nth + if nth % 100 == 99 { 10_000 } else { 0 });
            let played = receipt.unwrap().now_or_never();
            assert!(matches!(played, Some(Ok(Played::Applied(at, _))) if at == expected), "{nth}");
        }
    }

    #[test]
    fn a_call_that_meets_the_end_of_playback_is_refused_or_told_that_its_outcome_is_unknown() {
        let (mut lanes, replica) = (Lanes::new(7, usize::MAX), Arc::<PlaybackWaiters>::default());
        let call =
            |lanes: &mut Lanes| lanes.push_awaited(&LANE, &body(), Handling::Plain, &replica);
        let before = call(&mut lanes).unwrap();
        replica.end(&Error::Closed);
        let after = call(&mut lanes).unwrap();
        let (lane, entry) = lanes.poll_entry().unwrap();
        assert!(matches!(call(&mut lanes), Err(Error::Closed)));
        assert!(lanes.poll_entry().is_none(), "no entry is sent for that");

        assert!(lanes.handle_appended(lane, &entry, true).is_empty());
        entry.tell(&Ok(Offset(3)));
        for receipt in [before, after] {
            assert!(matches!(receipt.now_or_never(), Some(Err(Error::OutcomeUnknown(_)))));
        }
        assert!(lanes.bytes() == 0 && lanes.queues.is_empty());
    }
}
