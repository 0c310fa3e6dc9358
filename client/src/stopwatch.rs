//! Where an append's time goes.

use std::time::Duration;

use tokio::time::Instant;

/// The time that one append spent in each step, retries included. For Milonga's benchmarks: this
/// is not part of the stable interface.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Laps {
    /// Getting an offset from the sequencer.
    pub token: Duration,
    /// Writing to the head of the chain.
    pub head: Duration,
    /// Writing to the rest of it.
    pub tail: Duration,
}

#[derive(Clone, Copy)]
pub(crate) enum Step {
    Token,
    Head,
    Tail,
}

/// One that is not running reads no clock.
#[derive(Default)]
pub(crate) struct Stopwatch {
    running: Option<(Step, Instant)>,
    laps: Laps,
}

impl Stopwatch {
    pub(crate) fn started(at: Instant) -> Self {
        Self { running: Some((Step::Token, at)), laps: Laps::default() }
    }

    /// Charges the time so far to the current step, and what follows to `next`.
    pub(crate) fn enter(&mut self, next: Step) {
        let Some((step, since)) = self.running else { return };
        let now = Instant::now();
        *match step {
            Step::Token => &mut self.laps.token,
            Step::Head => &mut self.laps.head,
            Step::Tail => &mut self.laps.tail,
        } += now - since;
        self.running = Some((next, now));
    }

    pub(crate) fn stop(mut self) -> Laps {
        self.enter(Step::Tail);
        self.laps
    }
}
