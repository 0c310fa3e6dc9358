//! The holder's clock.

use std::future::poll_fn;
use std::ops::{Add, Sub};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::environment;

/// tokio's timers stop in a suspend, so a wait looks at the clock at least this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// A time on a monotonic clock that, unlike that of an [`Instant`], runs on while the machine is
/// suspended. Observers on other machines count that time, so a holder must too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(Duration);

impl Moment {
    /// The present.
    pub fn now() -> Self {
        Self(environment::since_boot())
    }

    /// The time until then, or none if it has come.
    pub(super) fn left(self) -> Option<Duration> {
        self.0.checked_sub(Self::now().0).filter(|left| !left.is_zero())
    }

    /// Ends when it has come. Every poll looks at the clock, so a task that has just woken from a
    /// suspend learns of it before it does anything else.
    pub(super) async fn passed(self) {
        let mut timer = pin!(sleep(Duration::ZERO));
        poll_fn(|cx| {
            while let Some(left) = self.left() {
                timer.as_mut().reset(Instant::now() + left.min(LONGEST_SLEEP));
                std::task::ready!(timer.as_mut().poll(cx));
            }
            Poll::Ready(())
        })
        .await;
    }

    /// What `future` gives, unless this time comes first.
    pub(super) async fn limit<T>(self, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = future => Some(output),
            () = self.passed() => None,
        }
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0.saturating_add(time))
    }
}

/// Zero if the other is later.
impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

/// For an instant in the past. It is too late by the length of any suspend since then.
impl From<Instant> for Moment {
    fn from(instant: Instant) -> Self {
        Self(Self::now().0.saturating_sub(instant.elapsed()))
    }
}
