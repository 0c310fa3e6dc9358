//! The calls that wait for one replica's playback.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use milonga_client::Offset;
use tokio::sync::{Notify, SetOnce};

use super::Wakeups;
use super::batch::{Batch, Receipt};
use crate::directory::Deletion;
use crate::ids::{Position, Ticket};
use crate::playback::Played;
use crate::{CommitId, Error, lock};

/// A batch has this many tickets, from a multiple of it, so a ticket tells its batch and its place.
pub(super) const CALLS_IN_BATCH: Ticket = 1024;

fn first_of_batch(ticket: Ticket) -> Ticket {
    ticket - ticket % CALLS_IN_BATCH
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
    /// The transactions that wait until they are applied.
    transactions: Arc<Batch<()>>,
}

impl SyncRound {
    fn fail(&self, error: &Error) {
        for step in [&self.fed, &self.applied, &self.calm] {
            let _ = step.set(Err(error.clone()));
        }
        self.transactions.answer_rest(|_| Some(Err(error.clone())));
    }
}

struct WaitingBatch {
    calls: Arc<Batch<Played>>,
    /// Where its entry is, once the append has returned.
    offset: Option<Offset>,
}

#[derive(Default)]
struct WaiterTable {
    /// By their first tickets.
    batches: BTreeMap<Ticket, WaitingBatch>,
    next_round: Option<Arc<SyncRound>>,
    /// The rounds of the pass that is under way.
    reading: Vec<Arc<SyncRound>>,
    /// Rounds that wait for playback to get to a position.
    applying: VecDeque<(Position, Arc<SyncRound>)>,
    /// Rounds that wait for the batches up to a ticket.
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
        self.join_round(Arc::clone)
    }

    /// Ends when the next round has been applied, and it is this transaction's turn to begin.
    pub(crate) fn turn(&self) -> Result<Receipt<()>, Error> {
        self.join_round(|round| round.transactions.add(0))
    }

    fn join_round<T>(&self, join: impl FnOnce(&Arc<SyncRound>) -> T) -> Result<T, Error> {
        let mut waiting = lock(&self.waiting);
        if let Some(round) = &waiting.next_round {
            return Ok(join(round));
        }
        waiting.ended.clone().map_or(Ok(()), Err)?;
        let joined = join(waiting.next_round.insert(Arc::default()));
        drop(waiting);
        self.wake.notify_one();
        Ok(joined)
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

    /// Begins the batch whose tickets start at `first`.
    pub(super) fn expect(&self, first: Ticket) -> Result<Arc<Batch<Played>>, Error> {
        let (calls, mut waiting) = (Arc::<Batch<_>>::default(), lock(&self.waiting));
        waiting.ended.clone().map_or(Ok(()), Err)?;
        waiting.batches.insert(first, WaitingBatch { calls: calls.clone(), offset: None });
        Ok(calls)
    }

    /// Whether it is this playback that the ticket's call waits for.
    pub(crate) fn has(&self, ticket: Ticket) -> bool {
        lock(&self.waiting).batches.contains_key(&first_of_batch(ticket))
    }

    /// Takes the offset of a batch's entry, which may have been played already.
    pub(super) fn appended(&self, first: Ticket, calls: &Batch<Played>, offset: Offset) {
        let mut waiting = lock(&self.waiting);
        let WaiterTable { batches, expected, skipped, ended, .. } = &mut *waiting;
        match (batches.get_mut(&first), &*ended) {
            (Some(batch), _) => batch.offset = Some(offset),
            (None, None) => return,
            // Some of them may have joined it after the end.
            (None, Some(error)) => {
                fail(calls, offset, |at| Some(error.unknown(Some(CommitId::at(at)))));
                return;
            }
        }
        if *expected <= offset || ended.is_some() {
            *expected = offset.next().max(*expected);
            self.wake.notify_one();
        }
        if Position::first_at(offset) < *skipped {
            waiting.fail_skipped();
        }
    }

    /// Drops a batch whose append has failed.
    pub(super) fn forget(&self, first: Ticket) {
        let mut waiting = lock(&self.waiting);
        waiting.batches.remove(&first);
        waiting.end_calm_rounds();
        if waiting.ended.is_some() {
            self.wake.notify_one();
        }
    }

    /// Answers the calls that playback has reached, and gives the transactions that can now begin.
    pub(crate) fn played(
        &self,
        replies: Vec<(Ticket, Played)>,
        applied: Position,
        wakeups: &mut Wakeups,
    ) -> Wakeups {
        let (mut replies, mut waiting) = (replies.into_iter().peekable(), lock(&self.waiting));
        while let Some(first) = replies.peek().map(|(ticket, _)| first_of_batch(*ticket)) {
            let answers = std::iter::from_fn(|| {
                let (ticket, played) = replies.next_if(|(it, _)| first_of_batch(*it) == first)?;
                Some(((ticket - first) as usize, played))
            });
            let Some(batch) = waiting.batches.get(&first) else {
                // They wait for another of the replicas that play the entry.
                answers.for_each(drop);
                continue;
            };
            if batch.calls.answer(answers, wakeups) {
                waiting.batches.remove(&first);
            }
        }
        let count = waiting.applying.partition_point(|(goal, _)| *goal <= applied);
        let rounds: Vec<_> = waiting.applying.drain(..count).collect();
        let last = waiting.batches.last_key_value().map(|(last, _)| *last);
        waiting.calming.extend(rounds.iter().map(|(_, round)| (last.unwrap_or(0), round.clone())));
        waiting.end_calm_rounds();
        drop(waiting);
        let mut beginning = Wakeups::default();
        for (_, round) in rounds {
            let _ = round.applied.set(Ok(()));
            round
                .transactions
                .answer((0..round.transactions.len()).map(|at| (at, ())), &mut beginning);
        }
        beginning
    }

    /// Notes that playback starts again at `start`, and will never see the records before it.
    pub(crate) fn skip_to(&self, start: Position) {
        let mut waiting = lock(&self.waiting);
        waiting.skipped = start;
        waiting.fail_skipped();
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
                if waiting.batches.is_empty() {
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
        for WaitingBatch { calls, offset } in std::mem::take(&mut waiting.batches).into_values() {
            let id = |index| offset.map(|offset| CommitId::at(Position { offset, index }));
            calls.answer_rest(|index| Some(Err(error.unknown(id(index)))));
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
        let first = self.batches.keys().next().copied().unwrap_or(Ticket::MAX);
        while let Some((_, round)) = self.calming.pop_front_if(|(last, _)| *last < first) {
            let _ = round.calm.set(Ok(()));
        }
    }

    fn fail_skipped(&mut self) {
        let start = self.skipped;
        self.fail_appended(|position| (position < start).then(|| overtaken(position)));
    }

    fn fail_appended(&mut self, error_at: impl Fn(Position) -> Option<Error>) {
        self.batches.retain(|_, WaitingBatch { calls, offset }| {
            !offset.is_some_and(|offset| fail(calls, offset, &error_at))
        });
        self.end_calm_rounds();
    }
}

/// Fails those calls of an entry that there is an error for, and says whether none is left.
fn fail(
    calls: &Batch<Played>,
    offset: Offset,
    error_at: impl Fn(Position) -> Option<Error>,
) -> bool {
    calls.answer_rest(|index| error_at(Position { offset, index }).map(Err))
}

fn overtaken(position: Position) -> Error {
    let offset = position.offset;
    let why = format!("the record is at offset {offset}, and this view has had to pass over it");
    Error::OutcomeUnknown(why).unknown(Some(CommitId::at(position)))
}
