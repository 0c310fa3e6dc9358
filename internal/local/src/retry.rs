//! Waiting, within a bound, for something that sends no notice.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{Error, Result};

/// Short enough not to show in a time that is reported in milliseconds.
const POLL: Duration = Duration::from_millis(2);

/// Repeats `attempt` until it succeeds, and gives its last error once `patience` has run out.
pub async fn retry<T, E, F: Future<Output = Result<T, E>>>(
    patience: Duration,
    mut attempt: impl FnMut() -> F,
) -> Result<T, E> {
    let start = Instant::now();
    loop {
        match attempt().await {
            // The pause grows with the wait, so that a long one costs the servers little.
            Err(_) if start.elapsed() < patience => sleep(POLL.max(start.elapsed() / 64)).await,
            result => return result,
        }
    }
}

/// The same, for an attempt that fails with what it saw instead. `what` says what did not happen.
pub async fn wait_for<T, F: Future<Output = Result<T, String>>>(
    what: &'static str,
    patience: Duration,
    attempt: impl FnMut() -> F,
) -> Result<T> {
    retry(patience, attempt).await.map_err(|why| Error::TimedOut { what, patience, why })
}
