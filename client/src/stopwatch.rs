//! Where an append's time goes.

use std::time::Duration;

use tokio::time::Instant;

/// The time that one append spent in each step, retries included.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct AppendTimes {
    /// Getting an offset from the sequencer.
    pub token: Duration,
    /// Writing to the head of the chain.
    pub head: Duration,
    /// Writing to the rest of it.
    pub tail: Duration,
}

#[derive(Clone, Copy)]
pub(crate) enum AppendStep {
    Token,
    Head,
    Tail,
}

/// The default one is off, and reads no clock.
#[derive(Default)]
pub(crate) struct Stopwatch {
    is_on: bool,
    running: Option<(AppendStep, Instant)>,
    times: AppendTimes,
}

impl Stopwatch {
    pub(crate) fn on() -> Self {
        Self { is_on: true, ..Self::default() }
    }

    pub(crate) fn start(&mut self, at: Instant) {
        self.running = self.is_on.then_some((AppendStep::Token, at));
    }

    /// Charges the time so far to the current step, and what follows to `next`.
    pub(crate) fn enter(&mut self, next: AppendStep) {
        let Some((step, since)) = self.running else { return };
        let now = Instant::now();
        *match step {
            AppendStep::Token => &mut self.times.token,
            AppendStep::Head => &mut self.times.head,
            AppendStep::Tail => &mut self.times.tail,
        } += now - since;
        self.running = Some((next, now));
    }

    pub(crate) fn stop(mut self) -> AppendTimes {
        self.enter(AppendStep::Tail);
        self.times
    }
}
