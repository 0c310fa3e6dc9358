//! When a command must be dead, on a clock that all processes share and that runs on in a suspend.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::sys::timerfd::{self, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::time::ClockId;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

/// The time since boot.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Deadline(Duration);

impl Deadline {
    /// None has passed already. The shared clock is read first, so a pause or a suspend here only
    /// makes it earlier.
    pub(crate) fn of(end: impl Fn() -> Option<Instant>) -> Self {
        Self(clock() + end().map_or(Duration::ZERO, |end| end.duration_since(Instant::now())))
    }

    pub(crate) fn left(self) -> Duration {
        self.0.saturating_sub(clock())
    }
}

fn clock() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().expect("Linux has this clock").into()
}

/// Unlike tokio's, it fires as soon as the machine wakes if its time came during a suspend.
pub(crate) struct Timer {
    timer: TimerFd,
    /// The same descriptor, which reads like a pipe.
    expirations: Receiver,
}

impl Timer {
    pub(crate) fn new() -> io::Result<Self> {
        let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
        let timer = TimerFd::new(timerfd::ClockId::CLOCK_BOOTTIME, flags)?;
        let expirations = Receiver::from_owned_fd_unchecked(timer.as_fd().try_clone_to_owned()?)?;
        Ok(Self { timer, expirations })
    }

    /// Its future can be dropped.
    pub(crate) async fn wait(&mut self, deadline: Deadline) -> io::Result<()> {
        let expiration = Expiration::OneShot(deadline.0.into());
        self.timer.set(expiration, TimerSetTimeFlags::TFD_TIMER_ABSTIME)?;
        self.expirations.read_u64().await.map(drop)
    }
}
