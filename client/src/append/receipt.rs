//! How a caller learns what came of its entry.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{fmt, mem};

use milonga_protocol::wire::Offset;
use tokio::time::Instant;

use super::AppendId;
use crate::Error;

/// The time that one append spent in each step.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct AppendTimes {
    /// Getting an offset from the sequencer, with any wait for a run and any offset that was lost.
    pub token: Duration,
    /// From then until the head of the chain had taken the entry.
    pub head: Duration,
    /// From then until every copy was durable.
    pub tail: Duration,
}

/// What came of some neighbouring entries of a run.
#[derive(Clone)]
pub(super) enum Outcome {
    /// They have consecutive offsets, from this one.
    Done(Offset),
    NotDone(Error),
    /// The id of the first, and the cause.
    Unknown(AppendId, String),
}

impl Outcome {
    /// That of the entry at this place among them.
    pub(super) fn result(&self, place: usize) -> Result<Offset, Error> {
        match self {
            Self::Done(first) => Ok(first.plus(place)),
            Self::NotDone(error) => Err(error.clone()),
            Self::Unknown(first, cause) => Err(first.plus(place).unknown(cause)),
        }
    }
}

/// What came of a whole run.
pub(super) struct RunReport {
    /// For each of its entries, in order.
    pub(super) outcomes: Vec<(Range<usize>, Outcome)>,
    /// When its last offsets were granted, when a head took some, and when it ended.
    pub(super) steps: [Instant; 3],
}

/// Where a run's callers wait for its report.
#[derive(Default)]
pub(super) struct Completion {
    report: OnceLock<RunReport>,
    wakers: Mutex<Vec<Waker>>,
}

impl Completion {
    /// Only the first report counts.
    pub(super) fn complete(&self, report: RunReport) -> Wakeups {
        let _ = self.report.set(report);
        Wakeups(mem::take(&mut *self.wakers.lock().unwrap_or_else(PoisonError::into_inner)).into())
    }
}

/// Callers whose runs have ended. They are woken when this is dropped, if not before.
#[derive(Default)]
pub(super) struct Wakeups(VecDeque<Waker>);

impl Wakeups {
    pub(super) fn add(&mut self, mut later: Self) {
        self.0.append(&mut later.0);
    }

    /// Wakes the first few, and says whether any are left.
    pub(super) fn wake(&mut self, count: usize) -> bool {
        self.0.drain(..count.min(self.0.len())).for_each(Waker::wake);
        !self.0.is_empty()
    }
}

impl Drop for Wakeups {
    fn drop(&mut self) {
        self.wake(usize::MAX);
    }
}

/// Gives the offset of an entry that was [sent](crate::Producer::send), once every copy is durable.
/// The entry is appended whether or not this is awaited.
pub struct Receipt {
    run: Arc<Completion>,
    entry: u32,
    /// Its place among the run's wakers.
    waker: Option<u32>,
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt").field("result", &self.result()).finish()
    }
}

impl Clone for Receipt {
    fn clone(&self) -> Self {
        Self::new(self.run.clone(), self.entry as usize)
    }
}

impl Receipt {
    pub(super) fn new(run: Arc<Completion>, entry: usize) -> Self {
        Self { run, entry: entry as u32, waker: None }
    }

    fn result(&self) -> Option<Result<Offset, Error>> {
        let (outcomes, entry) = (&self.run.report.get()?.outcomes, self.entry as usize);
        let (entries, outcome) = &outcomes[outcomes.partition_point(|(it, _)| it.end <= entry)];
        Some(outcome.result(entry - entries.start))
    }

    /// Where the time has gone since a call `began`, once it has ended.
    pub(crate) fn times(&self, began: Instant) -> AppendTimes {
        let [granted, taken, ended] = self.run.report.get().map_or([began; 3], |it| it.steps);
        AppendTimes { token: granted - began, head: taken - granted, tail: ended - taken }
    }
}

impl Future for Receipt {
    type Output = Result<Offset, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if self.run.report.get().is_none() {
            let Self { run, waker, .. } = &mut *self;
            let mut wakers = run.wakers.lock().unwrap_or_else(PoisonError::into_inner);
            // The report is set before the wakers are taken.
            if run.report.get().is_none() {
                match *waker {
                    Some(place) => wakers[place as usize].clone_from(cx.waker()),
                    None => {
                        *waker = Some(wakers.len() as u32);
                        wakers.push(cx.waker().clone());
                    }
                }
                return Poll::Pending;
            }
        }
        self.result().map_or(Poll::Pending, Poll::Ready)
    }
}
