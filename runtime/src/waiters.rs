//! The calls that wait for one replica's playback.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use milonga_client::Offset;
use milonga_protocol::transport::answer;
use tokio::sync::{Notify, SetOnce, oneshot};

use crate::directory::Deletion;
use crate::ids::{Position, Ticket};
use crate::playback::Played;
use crate::{CommitId, Error, lock};

/// What a call that has queued a record is told. Its sender is dropped only with the executor.
pub(crate) fn outcome<T>(
    receiver: oneshot::Receiver<Result<T, Error>>,
) -> impl Future<Output = Result<T, Error>> {
    answer(receiver.map(|told| told.unwrap_or_else(|_| Err(Error::Closed.unknown(None)))))
}

/// One check of the tail, shared by all who asked for it before it was sent.
#[derive(Default)]
pub(crate) struct SyncRound {
    /// Set once every record below that tail has been read.
    pub(crate) fed: SetOnce<Result<(), Error>>,
    /// Set once they have all been applied.
    pub(crate) applied: SetOnce<Result<(), Error>>,
    /// Set once the calls that were then in flight have ended too.
    pub(crate) calm: SetOnce<Result<(), Error>>,
}

impl SyncRound {
    fn fail(&self, error: &Error) {
        for step in [&self.fed, &self.applied, &self.calm] {
            let _ = step.set(Err(error.clone()));
        }
    }
}

struct Waiter {
    reply: oneshot::Sender<Result<Played, Error>>,
    /// Where its record is, once the append has returned.
    position: Option<Position>,
}

#[derive(Default)]
struct WaiterTable {
    tickets: BTreeMap<Ticket, Waiter>,
    next_round: Option<Arc<SyncRound>>,
    /// The rounds of the pass that is under way.
    reading: Vec<Arc<SyncRound>>,
    /// Rounds that wait for playback to get to a position.
    applying: VecDeque<(Position, Arc<SyncRound>)>,
    /// Rounds that wait for the calls up to a ticket.
    calming: VecDeque<(Ticket, Arc<SyncRound>)>,
    /// One past the last offset that is known to hold a waiter's record.
    expected: Offset,
    /// Playback has skipped the records below this, by starting from a checkpoint.
    skipped: Position,
    ended: Option<Error>,
}

#[derive(Default)]
pub(crate) struct PlaybackWaiters {
    waiting: Mutex<WaiterTable>,
    wake: Notify,
}

impl PlaybackWaiters {
    /// The next round, which has not been sent yet.
    pub(crate) fn round(&self) -> Result<Arc<SyncRound>, Error> {
        let mut waiting = lock(&self.waiting);
        if let Some(round) = &waiting.next_round {
            return Ok(round.clone());
        }
        waiting.ended.clone().map_or(Ok(()), Err)?;
        let round = waiting.next_round.insert(Arc::default()).clone();
        drop(waiting);
        self.wake.notify_one();
        Ok(round)
    }

    /// Ends once someone needs more than the records before `fed`.
    pub(crate) async fn demand(&self, fed: Position) {
        let is_needed =
            |waiting: &WaiterTable| waiting.next_round.is_some() || waiting.expected > fed.offset;
        while !is_needed(&lock(&self.waiting)) {
            self.wake.notified().await;
        }
    }

    /// The last offset that a call waits for, unless someone needs a check of the tail.
    pub(crate) fn last_awaited(&self) -> Option<Offset> {
        let waiting = lock(&self.waiting);
        // A pass that a trim cut short has left its rounds.
        let has_rounds = waiting.next_round.is_some() || !waiting.reading.is_empty();
        waiting.expected.0.checked_sub(1).map(Offset).filter(|_| !has_rounds)
    }

    pub(crate) fn begin_pass(&self) {
        let WaiterTable { next_round, reading, .. } = &mut *lock(&self.waiting);
        reading.extend(next_round.take());
    }

    pub(crate) fn end_pass(&self, fed: Position) {
        let WaiterTable { reading, applying, .. } = &mut *lock(&self.waiting);
        for round in reading.drain(..) {
            let _ = round.fed.set(Ok(()));
            applying.push_back((fed, round));
        }
    }

    /// Registers a call, before its record is queued.
    pub(crate) fn expect(
        &self,
        ticket: Ticket,
    ) -> Result<oneshot::Receiver<Result<Played, Error>>, Error> {
        let (reply, receiver) = oneshot::channel();
        let mut waiting = lock(&self.waiting);
        waiting.ended.clone().map_or(Ok(()), Err)?;
        waiting.tickets.insert(ticket, Waiter { reply, position: None });
        Ok(receiver)
    }

    pub(crate) fn has(&self, ticket: Ticket) -> bool {
        lock(&self.waiting).tickets.contains_key(&ticket)
    }

    /// Takes the result of a call's append. Its record may have been played already.
    pub(crate) fn appended(&self, ticket: Ticket, result: Result<Position, Error>) {
        let mut waiting = lock(&self.waiting);
        if waiting.ended.is_some() {
            self.wake.notify_one();
        }
        let error = match result {
            Ok(position) if position < waiting.skipped => overtaken(position),
            Ok(position) => {
                let Some(waiter) = waiting.tickets.get_mut(&ticket) else { return };
                waiter.position = Some(position);
                if waiting.expected <= position.offset {
                    waiting.expected = position.offset.next();
                    self.wake.notify_one();
                }
                return;
            }
            Err(error) => error,
        };
        if let Some(waiter) = waiting.tickets.remove(&ticket) {
            let _ = waiter.reply.send(Err(error));
            waiting.end_calm_rounds();
        }
    }

    /// Answers the calls that playback has reached.
    pub(crate) fn played(&self, replies: Vec<(Ticket, Played)>, applied: Position) {
        let mut waiting = lock(&self.waiting);
        let find = |(ticket, played)| Some((waiting.tickets.remove(&ticket)?, played));
        let answered: Vec<_> = replies.into_iter().filter_map(find).collect();
        let count = waiting.applying.partition_point(|(goal, _)| *goal <= applied);
        let rounds: Vec<_> = waiting.applying.drain(..count).collect();
        let last = waiting.tickets.last_key_value().map(|(last, _)| *last);
        waiting.calming.extend(rounds.iter().map(|(_, round)| (last.unwrap_or(0), round.clone())));
        waiting.end_calm_rounds();
        // Callers are woken outside the lock, since their next step is to take it.
        drop(waiting);
        for (waiter, played) in answered {
            let _ = waiter.reply.send(Ok(played));
        }
        for (_, round) in rounds {
            let _ = round.applied.set(Ok(()));
        }
    }

    /// Notes that playback starts again at `start`, and will never see the records before it.
    pub(crate) fn skip_to(&self, start: Position) {
        let mut waiting = lock(&self.waiting);
        waiting.skipped = start;
        waiting.fail_appended(|position| (position < start).then(|| overtaken(position)));
    }

    /// Fails every call that waits only for playback. Those still being appended hear from that.
    pub(crate) fn fail(&self, error: &Error) {
        let mut waiting = lock(&self.waiting);
        waiting.fail_rounds(error);
        waiting.fail_appended(|position| Some(error.unknown(Some(CommitId::at(position)))));
    }

    /// Why it takes no more calls, which can be known before playback has ended.
    pub(crate) fn ended(&self) -> Option<Error> {
        lock(&self.waiting).ended.clone()
    }

    pub(crate) fn has_ended(&self) -> bool {
        lock(&self.waiting).ended.is_some()
    }

    /// Fails every call, for a deletion that was trimmed before it could be played. It waits for
    /// the appends in flight, because only a record's offset tells that it was not applied.
    pub(crate) async fn end_at(&self, deletion: Deletion, error: &Error) {
        let error_at = |Position { offset, .. }| {
            Some(if deletion.voids(offset) { error.clone() } else { error.unknown(None) })
        };
        loop {
            {
                let mut waiting = lock(&self.waiting);
                waiting.ended.get_or_insert_with(|| error.clone());
                waiting.fail_rounds(error);
                waiting.fail_appended(error_at);
                if waiting.tickets.is_empty() {
                    return;
                }
            }
            self.wake.notified().await;
        }
    }

    /// Fails every call, now and from now on.
    pub(crate) fn end(&self, error: &Error) {
        let mut waiting = lock(&self.waiting);
        waiting.ended.get_or_insert_with(|| error.clone());
        waiting.fail_rounds(error);
        for waiter in std::mem::take(&mut waiting.tickets).into_values() {
            let _ = waiter.reply.send(Err(error.unknown(waiter.position.map(CommitId::at))));
        }
    }
}

impl WaiterTable {
    fn fail_rounds(&mut self, error: &Error) {
        let applying = self.applying.drain(..).map(|(_, round)| round);
        let calming = self.calming.drain(..).map(|(_, round)| round);
        let rounds =
            calming.chain(applying).chain(self.reading.drain(..)).chain(self.next_round.take());
        rounds.for_each(|round| round.fail(error));
    }

    fn end_calm_rounds(&mut self) {
        let first = self.tickets.keys().next().copied().unwrap_or(Ticket::MAX);
        while let Some((_, round)) = self.calming.pop_front_if(|(last, _)| *last < first) {
            let _ = round.calm.set(Ok(()));
        }
    }

    fn fail_appended(&mut self, error_at: impl Fn(Position) -> Option<Error>) {
        for (ticket, waiter) in std::mem::take(&mut self.tickets) {
            match waiter.position.and_then(&error_at) {
                Some(error) => drop(waiter.reply.send(Err(error))),
                None => drop(self.tickets.insert(ticket, waiter)),
            }
        }
        self.end_calm_rounds();
    }
}

fn overtaken(position: Position) -> Error {
    let offset = position.offset;
    let why = format!("the record is at offset {offset}, and this view has had to pass over it");
    Error::OutcomeUnknown(why).unknown(Some(CommitId::at(position)))
}
