//! When each call of an open loop is due.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::Exp1;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::{Arrivals, Load};

/// Setting a timer costs as much as many calls. So turns that are closer together than this are
/// taken several at a time, and each is still timed from when it was due.
const SHORTEST_WAIT: Duration = Duration::from_micros(20);

/// One client's turns in an open loop. No late call ever moves a later one.
#[derive(Clone, Debug)]
pub(super) struct Schedule {
    origin: Instant,
    /// The mean time between two turns, in seconds.
    gap: f64,
    /// When the next is due, in gaps from the origin.
    next: f64,
    /// None for even gaps.
    random: Option<SmallRng>,
}

impl Schedule {
    /// At a fixed rate the clients take turns in rotation. Poisson clients are independent, and
    /// their sum is a Poisson process too.
    pub(super) fn new(origin: Instant, load: &Load, client: usize, seed: u64) -> Option<Self> {
        let clients = load.clients as f64;
        let mut random =
            (load.arrivals == Arrivals::Poisson).then(|| SmallRng::seed_from_u64(seed));
        let next = random.as_mut().map_or(client as f64 / clients, |random| random.sample(Exp1));
        Some(Self { origin, gap: clients * load.ops_per_call as f64 / load.rate?, next, random })
    }

    fn due(&self) -> Instant {
        self.origin + Duration::from_secs_f64(self.next * self.gap)
    }

    fn take(&mut self, now: Instant) -> Option<Instant> {
        let due = Some(self.due()).filter(|due| *due <= now)?;
        self.next += self.random.as_mut().map_or(1.0, |random| random.sample(Exp1));
        Some(due)
    }

    /// The turns that were due by `end` and have not been taken; for Poisson, their expected count.
    fn owed(&self, end: Instant) -> u64 {
        let late = end.checked_duration_since(self.due());
        late.map_or(0, |late| 1 + (late.as_secs_f64() / self.gap) as u64)
    }
}

/// A schedule, with a timer of the kernel's. Tokio's own rounds up to a millisecond, which would
/// be added to every latency.
pub(crate) struct CallPacer {
    schedule: Schedule,
    timer: TimerFd,
    /// The timer again, which reads like a pipe that gets 8 bytes when it expires.
    expiries: pipe::Receiver,
}

impl CallPacer {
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

    pub(super) fn owed(&self, end: Instant) -> u64 {
        self.schedule.owed(end)
    }

    /// Waits for the next turn, without taking it.
    pub(crate) async fn wait(&mut self) -> io::Result<()> {
        let left = self.schedule.due().saturating_duration_since(Instant::now());
        // A time of zero would disarm the timer.
        if !left.is_zero() {
            let is_dense = self.schedule.gap < SHORTEST_WAIT.as_secs_f64();
            let left = if is_dense { left.max(SHORTEST_WAIT) } else { left };
            self.timer.set(Expiration::OneShot(left.into()), TimerSetTimeFlags::empty())?;
            self.expiries.read_u64().await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(clients: usize, rate: f64, arrivals: Arrivals) -> Load {
        Load { rate: Some(rate), arrivals, ..Load::closed(clients, 1) }
    }

    #[test]
    fn poisson_gaps_are_exponential_and_add_up_to_the_rate() {
        let (origin, load) = (Instant::now(), open(4, 1000.0, Arrivals::Poisson));
        let turns = |client| {
            let mut schedule = Schedule::new(origin, &load, client, client as u64).unwrap();
            std::iter::from_fn(move || schedule.take(origin + Duration::from_secs(100)))
        };
        let mut all: Vec<_> = (0..4).flat_map(turns).collect();
        all.sort();
        assert!((99_000..101_000).contains(&all.len()), "{}", all.len());
        for millis in [1, 3] {
            let longer =
                all.array_windows().filter(|[a, b]| *b - *a > Duration::from_millis(millis));
            let share = longer.count() as f64 / all.len() as f64;
            assert!((share - (-(millis as f64)).exp()).abs() < 0.005, "{share} over {millis} ms");
        }
    }

    #[test]
    fn turns_missed_in_a_stall_keep_the_times_they_were_due() {
        let origin = Instant::now();
        let mut second_of_two =
            Schedule::new(origin, &open(2, 4.0, Arrivals::Fixed), 1, 0).unwrap();
        assert_eq!(second_of_two.take(origin), None);
        let late = origin + Duration::from_millis(1300);
        assert_eq!(second_of_two.owed(late), 3);
        let turns = std::iter::from_fn(|| second_of_two.take(late));
        assert_eq!(Vec::from_iter(turns.map(|due| (due - origin).as_millis())), [250, 750, 1250]);
    }

    #[tokio::test]
    async fn a_wait_never_ends_before_its_turn() {
        let schedule =
            Schedule::new(Instant::now(), &open(1, 2000.0, Arrivals::Fixed), 0, 0).unwrap();
        let mut pacer = CallPacer::new(schedule).unwrap();
        for _ in 0..10 {
            pacer.wait().await.unwrap();
            assert!(pacer.take(Instant::now()).is_some());
        }
    }
}
