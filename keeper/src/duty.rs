//! Beginning a task again whenever it ends.

use std::cell::Cell;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use milonga_client::Error as LogError;
use milonga_objects::Error;
use tokio::time::{Instant, sleep};

use crate::LatestCensus;

const PAUSE: Duration = Duration::from_millis(200);
/// A panic is likely to come again, and each is printed.
const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(10);
const WARNING_PERIOD: Duration = Duration::from_secs(60);

/// One of a keeper's tasks, and the account of its failures.
pub(crate) struct Duty<'a> {
    /// It follows "cannot".
    what: &'static str,
    census: &'a LatestCensus,
    warned: Cell<Option<Instant>>,
}

impl<'a> Duty<'a> {
    pub(crate) fn new(what: &'static str, census: &'a LatestCensus) -> Self {
        Self { what, census, warned: Cell::new(None) }
    }

    pub(crate) async fn repeat<T, F>(&self, attempt: impl Fn() -> F) -> Infallible
    where
        F: Future<Output = Result<T, Error>>,
    {
        loop {
            // All that a panic can leave half changed is the attempt's own, and goes with it.
            let outcome = AssertUnwindSafe(Box::pin(attempt())).catch_unwind().await;
            let pause = if outcome.is_ok() { PAUSE } else { PAUSE_AFTER_PANIC };
            match outcome.ok().map(Result::err) {
                Some(None) => {}
                Some(Some(error)) => self.report(&error),
                None => {
                    self.census.count_failure();
                    tracing::error!("the keeper cannot {}: it panicked, and will retry", self.what);
                }
            }
            sleep(pause).await;
        }
    }

    pub(crate) fn report(&self, error: &Error) {
        self.census.count_failure();
        // The controller tells of an outage, and says more.
        let is_outage =
            matches!(error, Error::Log(LogError::Unavailable(_)) | Error::OutcomeUnknown(_));
        if is_outage || self.warned.get().is_some_and(|at| at.elapsed() < WARNING_PERIOD) {
            return tracing::debug!("the keeper cannot {}: {error}", self.what);
        }
        self.warned.set(Some(Instant::now()));
        tracing::warn!("the keeper cannot {}, and will retry: {error}", self.what);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_duty_begins_again_after_a_failure_and_later_after_a_panic() {
        let (census, began) = (LatestCensus::default(), Instant::now());
        census.begin();
        let starts = std::cell::RefCell::new(Vec::new());
        let attempt = || async {
            starts.borrow_mut().push(began.elapsed());
            let number = starts.borrow().len();
            match number {
                1 => Err(Error::Closed),
                2 => panic!("on purpose"),
                _ => std::future::pending::<Result<(), Error>>().await,
            }
        };
        let duty = Duty::new("work", &census);
        timeout(2 * PAUSE_AFTER_PANIC, duty.repeat(attempt)).await.unwrap_err();
        assert_eq!(*starts.borrow(), [Duration::ZERO, PAUSE, PAUSE + PAUSE_AFTER_PANIC]);
        assert_eq!(census.get().unwrap().failures, 2);
    }
}
