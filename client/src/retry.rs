//! Which failures are worth another try, and when.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_protocol::transport::{CallError, Failure, Routes};
use milonga_protocol::wire::{Epoch, Halt, Offset, Refusal};
use tokio::time::{Instant, timeout_at};

use crate::Error;
use crate::tracker::Tracker;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// How long an append waits for a halt to be lifted, as it soon is after a trim or a restart.
const HALT_GRACE: Duration = Duration::from_secs(1);

/// Why one attempt failed.
pub(crate) enum AttemptError {
    Call(CallError),
    NoSequencer,
    /// The client has not heard of this epoch yet.
    Behind(Epoch),
    Halted(Halt),
    Final(Error),
}

impl From<CallError> for AttemptError {
    fn from(error: CallError) -> Self {
        match error.is(&Refusal::NoRoom { may_pass: false }) {
            true => Self::Halted(Halt::Full),
            false => Self::Call(error),
        }
    }
}

impl From<Error> for AttemptError {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl AttemptError {
    /// A failed read of `offset`, which an error of damage names.
    pub(crate) fn reading(offset: Offset, error: CallError) -> Self {
        match error.is(&Refusal::Corrupt) {
            true => Self::Final(Error::Corrupt(format!(
                "offset {offset}: {error}; read on from {}",
                offset.next()
            ))),
            false => error.into(),
        }
    }

    /// The error that the caller gets if this is the last attempt, and whether it must be.
    fn into_error(self) -> (Error, bool) {
        match self {
            Self::Final(error) => (error, true),
            Self::Halted(halt) => (Error::halted(halt), false),
            Self::NoSequencer => (Error::Unavailable("no sequencer has started".into()), false),
            Self::Behind(epoch) => {
                (Error::Unavailable(format!("no server has epoch {epoch}")), false)
            }
            Self::Call(error) => match error.failure {
                Failure::Refused(Refusal::Full | Refusal::NoRoom { .. }) => (Error::Full, false),
                Failure::Refused(Refusal::StreamLimit) => (Error::StreamLimit, true),
                Failure::Refused(Refusal::Corrupt) => (Error::Corrupt(error.to_string()), true),
                Failure::Refused(Refusal::Forbidden) => (Error::Denied(error.to_string()), true),
                Failure::Tls(_) => (Error::Tls(error.to_string()), false),
                Failure::Refused(Refusal::Invalid(_) | Refusal::OtherCluster) => {
                    (Error::Incompatible(error.to_string()), true)
                }
                _ => (Error::Unavailable(error.to_string()), false),
            },
        }
    }
}

/// The attempts of one call.
pub(crate) struct Retries<'a> {
    tracker: &'a Tracker,
    deadline: Instant,
    pause: Duration,
    halted_since: Option<Instant>,
    last_error: Option<Error>,
}

impl<'a> Retries<'a> {
    pub(crate) fn new(tracker: &'a Tracker, timeout: Duration) -> Self {
        let deadline = Instant::now() + timeout;
        Self { tracker, deadline, pause: FIRST_PAUSE, halted_since: None, last_error: None }
    }

    /// The routes for the next attempt.
    pub(crate) fn routes(&self) -> Arc<Routes> {
        self.tracker.routes.get()
    }

    /// Makes one attempt. Returns the call's result, or none once it is time to try again.
    pub(crate) async fn run<T>(
        &mut self,
        routes: &Routes,
        attempt: impl Future<Output = Result<T, AttemptError>>,
    ) -> Option<Result<T, Error>> {
        let outcome = match routes.layout.halt {
            Some(halt @ Halt::Restoring(_)) => Ok(Err(AttemptError::Halted(halt))),
            _ => timeout_at(self.deadline, attempt).await,
        };
        match outcome {
            Ok(Ok(value)) => Some(Ok(value)),
            Ok(Err(failure)) => self.pause(routes, failure).await.err().map(Err),
            Err(_) => {
                let silence = || Error::Unavailable("it did not answer in time".into());
                Some(Err(self.last_error.take().unwrap_or_else(silence)))
            }
        }
    }

    /// Waits for the next attempt's time, or fails if there is to be none.
    fn pause(
        &mut self,
        routes: &Routes,
        failure: AttemptError,
    ) -> BoxFuture<'_, Result<(), Error>> {
        let epoch = routes.layout.epoch;
        async move {
            let now = Instant::now();
            self.halted_since = matches!(failure, AttemptError::Halted(_))
                .then(|| self.halted_since.unwrap_or(now));
            let deadline =
                self.halted_since.map_or(self.deadline, |at| self.deadline.min(at + HALT_GRACE));
            let (error, is_final) = failure.into_error();
            if is_final || now >= deadline {
                return Err(error);
            }
            self.last_error = Some(error);
            if !self.tracker.is_running() {
                return Err(Error::shut_down());
            }
            let next_epoch = self.tracker.routes.wait_for(|next| next.layout.epoch > epoch);
            self.pause = match timeout_at(deadline.min(now + self.pause), next_epoch).await {
                Ok(()) => FIRST_PAUSE,
                Err(_) => LONGEST_PAUSE.min(self.pause * 2),
            };
            Ok(())
        }
        .boxed()
    }

    /// Repeats an attempt that keeps no state.
    pub(crate) async fn repeat<T, F: Future<Output = Result<T, AttemptError>>>(
        mut self,
        attempt: impl Fn(Arc<Routes>) -> F,
    ) -> Result<T, Error> {
        loop {
            let routes = self.routes();
            if let Some(result) = self.run(&routes, attempt(routes.clone())).await {
                return result;
            }
        }
    }
}
