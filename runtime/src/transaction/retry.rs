//! Running a transaction until it commits.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Transaction;
use crate::{Error, Offset, Runtime};

const LONGEST_BACKOFF: Duration = Duration::from_millis(250);

impl Runtime {
    /// Runs `body` in a transaction and commits it, again after each conflict, with a random and
    /// growing pause. It gives up with [`Error::Conflict`] after [`Config::retry_for`].
    ///
    /// If `body` fails for any other reason, nothing is written. An unknown outcome is not retried.
    ///
    /// Each attempt runs a clone of `body`, so it can borrow anything but not mutably. With an
    /// `AsyncFnMut`, the compiler could not show that the caller's future is `Send`.
    ///
    /// [`Config::retry_for`]: crate::Config::retry_for
    pub async fn transact<T, E: From<Error>>(
        &self,
        body: impl AsyncFnOnce(&mut Transaction) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        Ok(self.transact_with_offset(body).await?.1)
    }

    /// [`Runtime::transact`], which also gives the offset of the commit, if there were writes.
    pub async fn transact_with_offset<T, E: From<Error>>(
        &self,
        body: impl AsyncFnOnce(&mut Transaction) -> Result<T, E> + Clone,
    ) -> Result<(Option<Offset>, T), E> {
        let deadline = Instant::now() + self.core().config.retry_for;
        let mut backoff = Duration::ZERO;
        loop {
            let mut transaction = self.begin();
            let result = body.clone()(&mut transaction).await;
            // The body may have wrapped a conflict in an error of its own, or dropped it.
            if transaction.failure != Some(Error::Conflict) {
                let value = result?;
                match transaction.commit().await {
                    Err(Error::Conflict) => {}
                    outcome => return Ok((outcome?, value)),
                }
            }
            if Instant::now() >= deadline {
                return Err(Error::Conflict.into());
            }
            if !backoff.is_zero() {
                sleep(Duration::from_micros(self.core().random() % backoff.as_micros() as u64))
                    .await;
            }
            backoff = (backoff * 2).clamp(Duration::from_millis(1), LONGEST_BACKOFF);
        }
    }
}
