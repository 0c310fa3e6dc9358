//! The clocks and the randomness that these objects take from their machine. A simulation replaces
//! them, so that a seed replays exactly. This is not part of the stable interface.

use std::cell::RefCell;
use std::time::{Duration, SystemTime};

use nix::time::ClockId;
use tokio::time::Instant;

#[derive(Default)]
struct Simulated {
    /// When the clock was first read.
    boot: Option<Instant>,
    suspended: Duration,
    passwords: u128,
}

thread_local! {
    /// A simulation has one thread.
    static SIMULATED: RefCell<Option<Simulated>> = const { RefCell::new(None) };
}

/// From now on this thread's clocks follow tokio's, and its passwords count up from 1.
pub fn simulate() {
    SIMULATED.set(Some(Simulated::default()));
}

/// In a simulation, passes time as a suspend does: tokio's clock sees none of it.
pub fn suspend(time: Duration) {
    SIMULATED.with_borrow_mut(|it| it.as_mut().expect("this is a simulation").suspended += time);
}

fn simulated_time() -> Option<Duration> {
    SIMULATED.with_borrow_mut(|simulated| {
        let Simulated { boot, suspended, .. } = simulated.as_mut()?;
        Some(boot.get_or_insert_with(Instant::now).elapsed() + *suspended)
    })
}

/// It counts the time that the machine was suspended, which an [`Instant`] does not.
pub(crate) fn since_boot() -> Duration {
    let real = || ClockId::CLOCK_BOOTTIME.now().expect("Linux has this clock").into();
    simulated_time().unwrap_or_else(real)
}

pub(crate) fn since_1970() -> Duration {
    simulated_time().unwrap_or_else(|| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

pub(crate) fn password() -> [u8; 16] {
    SIMULATED.with_borrow_mut(|simulated| match simulated {
        Some(Simulated { passwords, .. }) => {
            *passwords += 1;
            passwords.to_be_bytes()
        }
        None => uuid::Uuid::new_v4().into_bytes(),
    })
}
