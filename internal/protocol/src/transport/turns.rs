//! How callers, and the task that serves them, take turns on tokio's scheduler.

use tokio::task::coop::{consume_budget, unconstrained};
use tokio::task::yield_now;

/// For a task that has been woken to serve a caller: lets the others who are ready ask first.
///
/// The multi-threaded runtime runs a woken task next, ahead of them, so each would be a batch.
pub async fn gather() {
    yield_now().await;
}

/// Waits for another task's answer, outside tokio's budget for this one.
///
/// That budget lets a task take 128 answers a turn. One that has N calls in flight, as in
/// `FuturesUnordered`, would poll all the rest in vain each time, at a cost of N² / 256. No other
/// task is starved: the answers run out, since only another task can give more. A failure can come
/// at once and for ever, so that does spend the budget.
pub async fn answer<T, E>(pending: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let answer = unconstrained(pending).await;
    if answer.is_err() {
        consume_budget().await;
    }
    answer
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::poll_fn;

    use futures_util::stream::FuturesUnordered;
    use futures_util::{FutureExt, StreamExt};
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn answers_that_come_together_are_polled_once_each() {
        const CALLS: usize = 4096;
        let polls = &Cell::new(0);
        let call = |_| {
            let (sender, mut receiver) = oneshot::channel();
            sender.send(()).unwrap();
            answer(poll_fn(move |cx| {
                polls.set(polls.get() + 1);
                receiver.poll_unpin(cx)
            }))
        };
        assert_eq!((0..CALLS).map(call).collect::<FuturesUnordered<_>>().count().await, CALLS);
        assert_eq!(polls.get(), CALLS);
    }

    #[tokio::test]
    async fn a_caller_that_only_fails_lets_other_tasks_run() {
        let other = tokio::spawn(async {});
        for _ in 0..4096 {
            answer(async { Err::<(), ()>(()) }).await.unwrap_err();
        }
        assert!(other.is_finished());
    }
}
