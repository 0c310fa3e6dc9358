//! When each call of an open loop is due.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

/// One connection's turns in a fixed rate, which it takes in rotation with the others.
#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub(super) origin: Instant,
    pub(super) rate: f64,
    /// The number of its next call, among those of all connections.
    pub(super) next: u64,
    pub(super) connections: u64,
}

impl Schedule {
    /// Computed from the origin, so that neither rounding nor a late call moves a later one.
    fn due(&self) -> Instant {
        self.origin + Duration::from_secs_f64(self.next as f64 / self.rate)
    }

    fn take(&mut self, now: Instant) -> Option<Instant> {
        let due = Some(self.due()).filter(|due| *due <= now)?;
        self.next += self.connections;
        Some(due)
    }
}

/// A schedule, with a timer of the kernel's. Tokio's own rounds up to a millisecond, which would
/// be added to every latency.
pub(crate) struct Pacer {
    schedule: Schedule,
    timer: TimerFd,
    /// The timer again, which reads like a pipe that gets 8 bytes when it expires.
    expiries: pipe::Receiver,
}

impl Pacer {
    pub(super) fn new(schedule: Schedule) -> io::Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
        let expiries =
            pipe::Receiver::from_owned_fd_unchecked(timer.as_fd().try_clone_to_owned()?)?;
        Ok(Self { schedule, timer, expiries })
    }

    /// Takes the next turn if it has come, and says when it was due.
    pub(crate) fn take(&mut self, now: Instant) -> Option<Instant> {
        self.schedule.take(now)
    }

    /// Waits for the next turn, without taking it.
    pub(crate) async fn wait(&mut self) -> io::Result<()> {
        let left = self.schedule.due().saturating_duration_since(Instant::now());
        // A time of zero would disarm the timer.
        if !left.is_zero() {
            self.timer.set(Expiration::OneShot(left.into()), TimerSetTimeFlags::empty())?;
            self.expiries.read_u64().await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_missed_in_a_stall_keep_the_times_they_were_due() {
        let origin = Instant::now();
        let mut second_of_two = Schedule { origin, rate: 4.0, next: 1, connections: 2 };
        assert_eq!(second_of_two.take(origin), None);
        let late = origin + Duration::from_millis(1300);
        let turns = std::iter::from_fn(|| second_of_two.take(late));
        assert_eq!(Vec::from_iter(turns.map(|due| (due - origin).as_millis())), [250, 750, 1250]);
    }

    #[tokio::test]
    async fn a_wait_never_ends_before_its_turn() {
        let schedule = Schedule { origin: Instant::now(), rate: 2000.0, next: 0, connections: 1 };
        let mut pacer = Pacer::new(schedule).unwrap();
        for _ in 0..10 {
            pacer.wait().await.unwrap();
            assert!(pacer.take(Instant::now()).is_some());
        }
    }
}
