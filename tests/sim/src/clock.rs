//! The clocks and passwords of `milonga-objects`, as a seed must replay them.

use std::cell::Cell;
use std::time::Duration;

use milonga_objects::environment::{self, Environment};
use tokio::time::Instant;

thread_local! {
    /// A simulation has one thread.
    static SUSPENDED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

#[derive(Default)]
struct Simulated {
    /// When the clock was first read.
    boot: Option<Instant>,
    passwords: u128,
}

impl Environment for Simulated {
    fn since_boot(&mut self) -> Duration {
        self.boot.get_or_insert_with(Instant::now).elapsed() + SUSPENDED.get()
    }

    fn since_1970(&mut self) -> Duration {
        self.since_boot()
    }

    fn password(&mut self) -> [u8; 16] {
        self.passwords += 1;
        self.passwords.to_be_bytes()
    }
}

/// From now on this thread's clocks follow tokio's, and its passwords count up from 1.
pub(crate) fn simulate() {
    SUSPENDED.set(Duration::ZERO);
    environment::replace(Some(Box::new(Simulated::default())));
}

/// Passes time as a suspend does: tokio's clock sees none of it.
pub fn suspend(time: Duration) {
    SUSPENDED.set(SUSPENDED.get() + time);
}
