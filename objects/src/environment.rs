//! The clocks and the randomness that these objects take from their machine.
//!
//! A lease is timed on a clock that runs on while the machine is suspended, which tokio's does not.
//! So a test that pauses tokio's clock, or a simulation that must replay exactly, gives its thread
//! an [`Environment`] of its own:
//!
//! ```
//! use std::time::Duration;
//!
//! use milonga_objects::environment::{self, Environment};
//! use tokio::time::Instant;
//!
//! struct FollowsTokio(Instant);
//!
//! impl Environment for FollowsTokio {
//!     fn since_boot(&mut self) -> Duration {
//!         self.0.elapsed()
//!     }
//! }
//!
//! environment::replace(Some(Box::new(FollowsTokio(Instant::now()))));
//! ```

use std::cell::RefCell;
use std::time::{Duration, SystemTime};

use nix::time::ClockId;

/// What the objects ask of their machine. Each default is the machine's own answer.
///
/// No method may call these objects.
pub trait Environment {
    /// The clock of a [`Moment`](crate::lease::Moment). It must never fall, and must count any time
    /// for which the process was suspended, or a holder may act on a lease that it has lost.
    fn since_boot(&mut self) -> Duration {
        ClockId::CLOCK_BOOTTIME.now().expect("Linux has this clock").into()
    }

    /// The wall clock. It stamps messages, columns and nodes, and ends TTL nodes.
    fn since_1970(&mut self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    /// The password of a new session. Whoever can guess it can take the session over.
    fn password(&mut self) -> [u8; 16] {
        uuid::Uuid::new_v4().into_bytes()
    }
}

struct ThisMachine;

impl Environment for ThisMachine {}

thread_local! {
    static REPLACEMENT: RefCell<Option<Box<dyn Environment>>> = const { RefCell::new(None) };
}

/// Sets this thread's environment, and gives the one that it had. None is the machine's own.
///
/// Times from two environments cannot be compared, so call this while the thread holds no lease,
/// and only where tokio's runtime has one thread.
pub fn replace(environment: Option<Box<dyn Environment>>) -> Option<Box<dyn Environment>> {
    REPLACEMENT.replace(environment)
}

fn ask<T>(question: impl Fn(&mut dyn Environment) -> T) -> T {
    REPLACEMENT.with_borrow_mut(|replacement| match replacement {
        Some(environment) => question(environment.as_mut()),
        None => question(&mut ThisMachine),
    })
}

pub(crate) fn since_boot() -> Duration {
    ask(|environment| environment.since_boot())
}

pub(crate) fn since_1970() -> Duration {
    ask(|environment| environment.since_1970())
}

pub(crate) fn password() -> [u8; 16] {
    ask(|environment| environment.password())
}
