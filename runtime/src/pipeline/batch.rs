//! Where the calls of one entry wait, so that none has a channel of its own.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};

use tokio::task::coop::poll_proceed;

use super::Wakeups;
use crate::{Error, lock};

enum Stage<T> {
    Waiting(Option<Waker>),
    Done(T),
    Failed(Box<Error>),
    Taken,
}

struct Call<T> {
    /// Of its record, in the entry.
    index: u32,
    stage: Stage<T>,
}

struct Calls<T> {
    all: Vec<Call<T>>,
    waiting: usize,
}

impl<T> Calls<T> {
    /// Only a call's first answer counts.
    fn answer(&mut self, place: usize, result: Result<T, Error>) -> Option<Waker> {
        let stage = &mut self.all.get_mut(place)?.stage;
        let Stage::Waiting(waker) = stage else { return None };
        let waker = waker.take();
        *stage = result.map_or_else(|error| Stage::Failed(error.into()), Stage::Done);
        self.waiting -= 1;
        waker
    }
}

/// Calls that each get a `T`. A call's *place* is the number of those that were added before it.
pub(super) struct Batch<T>(Mutex<Calls<T>>);

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self(Mutex::new(Calls { all: Vec::new(), waiting: 0 }))
    }
}

impl<T> Batch<T> {
    /// Adds the call whose record has this index.
    pub(super) fn add(self: &Arc<Self>, index: u32) -> Receipt<T> {
        let mut calls = lock(&self.0);
        calls.all.push(Call { index, stage: Stage::Waiting(None) });
        calls.waiting += 1;
        Receipt { batch: self.clone(), place: calls.all.len() - 1 }
    }

    /// Follows the sorting of the entry, given each record's new index.
    pub(super) fn renumber(&self, moved_to: &[u32]) {
        lock(&self.0).all.iter_mut().for_each(|call| call.index = moved_to[call.index as usize]);
    }

    /// Answers the calls at some places, and says whether all have now been answered.
    pub(super) fn answer(
        &self,
        answers: impl Iterator<Item = (usize, T)>,
        wakeups: &mut Wakeups,
    ) -> bool {
        let mut calls = lock(&self.0);
        wakeups.extend(answers.filter_map(|(place, answer)| calls.answer(place, Ok(answer))));
        calls.waiting == 0
    }

    pub(super) fn len(&self) -> usize {
        lock(&self.0).all.len()
    }

    /// Gives each call that waits any result for its record's index, and says whether all have now
    /// been answered.
    pub(super) fn answer_rest(&self, result_at: impl Fn(u32) -> Option<Result<T, Error>>) -> bool {
        let (mut calls, mut wakeups) = (lock(&self.0), Wakeups::default());
        for place in 0..calls.all.len() {
            if let Call { index, stage: Stage::Waiting(_) } = calls.all[place] {
                wakeups.extend(result_at(index).and_then(|result| calls.answer(place, result)));
            }
        }
        let is_answered = calls.waiting == 0;
        drop(calls);
        is_answered
    }
}

/// Gives what came of a record. That is appended whether or not this is awaited.
pub(crate) struct Receipt<T> {
    batch: Arc<Batch<T>>,
    place: usize,
}

impl<T> Receipt<T> {
    /// For a record that was not queued.
    pub(crate) fn failed(error: Error) -> Self {
        let receipt = Arc::<Batch<T>>::default().add(0);
        lock(&receipt.batch.0).answer(0, Err(error));
        receipt
    }
}

impl<T> Future for Receipt<T> {
    type Output = Result<T, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let stage = &mut lock(&self.batch.0).all[self.place].stage;
        match stage {
            Stage::Waiting(Some(waker)) => waker.clone_from(cx.waker()),
            Stage::Waiting(none) => *none = Some(cx.waker().clone()),
            _ => {
                // Failures can come at once and for ever, so they must let other tasks run.
                if let Stage::Failed(_) = stage {
                    ready!(poll_proceed(cx)).made_progress();
                }
                return Poll::Ready(match std::mem::replace(stage, Stage::Taken) {
                    Stage::Done(answer) => Ok(answer),
                    Stage::Failed(error) => Err(*error),
                    _ => unreachable!("a receipt is not polled after it has ended"),
                });
            }
        }
        Poll::Pending
    }
}
