//! When an observer may expire a lease: a state machine with no I/O and no clock.
//!
//! The observer looks at the log in rounds. A read shows only that the log can be read, so once a
//! lease is half spent, which a living holder does not allow, each round is an append. A round
//! that comes late, because the log or the observer stalled, starts the time again.

use std::time::Duration;

use tokio::time::Instant;

use super::Expiry;

/// The pause between rounds is this share of the shortest lease, within these bounds.
const ROUNDS_PER_LEASE: u32 = 16;
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

struct LeaseTimer {
    expiry: Expiry,
    since: Instant,
    /// How late a round can be without counting as a stall. It doubles with each, so that a dead
    /// holder is expired in the end however slow the log is.
    tolerance: Duration,
}

/// What a round has found.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct NextRound {
    /// How long to wait before the next.
    pub(super) pause: Duration,
    /// What the next must append, if a read will not do.
    pub(super) append: Option<Vec<Expiry>>,
}

#[derive(Default)]
pub(super) struct LeaseTimers {
    /// In the order of their leases.
    running: Vec<LeaseTimer>,
    next_round: Option<Instant>,
}

impl LeaseTimers {
    /// Takes the terms that stood, in the order of their leases, in a round that has just ended.
    pub(super) fn round(
        &mut self,
        terms: impl IntoIterator<Item = (Expiry, Duration)>,
        now: Instant,
    ) -> NextRound {
        let lateness = self.next_round.map_or(Duration::ZERO, |due| now.duration_since(due));
        let mut earlier = std::mem::take(&mut self.running).into_iter().peekable();
        let mut plan = NextRound { pause: LONGEST_PAUSE, append: None };
        for (expiry, ttl) in terms {
            while earlier.next_if(|timer| timer.expiry.lease < expiry.lease).is_some() {}
            let timer = match earlier.next_if(|timer| timer.expiry == expiry) {
                None => LeaseTimer { expiry, since: now, tolerance: SHORTEST_PAUSE.max(ttl / 4) },
                Some(timer) if lateness > timer.tolerance => {
                    LeaseTimer { expiry, since: now, tolerance: timer.tolerance * 2 }
                }
                Some(timer) => timer,
            };
            let spent = now.duration_since(timer.since);
            if spent >= ttl / 2 {
                plan.append.get_or_insert_default().extend((spent >= ttl).then_some(expiry));
            }
            plan.pause = plan.pause.min(SHORTEST_PAUSE.max(ttl / ROUNDS_PER_LEASE));
            self.running.push(timer);
        }
        if plan.append.as_ref().is_some_and(|expiries| !expiries.is_empty()) {
            plan.pause = Duration::ZERO;
        }
        self.next_round = Some(now + plan.pause);
        plan
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lease::LeaseId;

    const TTL: Duration = Duration::from_millis(1600);

    /// Makes rounds on one lease until it is due, and says how long that took. `delay` is how
    /// long a round takes, given its start and whether it appends.
    fn time_to_expiry(
        renewals: impl Fn(Duration) -> u64,
        delay: impl Fn(Duration, bool) -> Duration,
    ) -> Duration {
        let (mut timers, start, mut elapsed) =
            (LeaseTimers::default(), Instant::now(), Duration::ZERO);
        loop {
            let expiry = Expiry { lease: LeaseId(1), renewals: renewals(elapsed) };
            let NextRound { pause, append } = timers.round([(expiry, TTL)], start + elapsed);
            if append == Some(vec![expiry]) {
                return elapsed;
            }
            elapsed += pause + delay(elapsed + pause, append.is_some());
        }
    }

    #[test]
    fn a_lease_runs_from_the_sight_of_its_last_renewal() {
        assert_eq!(time_to_expiry(|_| 0, |_, _| Duration::ZERO), TTL);
        assert_eq!(time_to_expiry(|at| u64::from(at >= TTL), |_, _| Duration::ZERO), 2 * TTL);
    }

    #[test]
    fn a_stall_of_appends_alone_starts_the_time_again() {
        let back = 3 * TTL;
        let delay = |at, appends| if appends { back.saturating_sub(at) } else { Duration::ZERO };
        assert_eq!(time_to_expiry(|_| 0, delay), back + TTL);
    }

    #[test]
    fn a_log_that_is_always_slow_still_expires_the_dead() {
        assert!(time_to_expiry(|_| 0, |_, _| 2 * TTL) < 12 * TTL);
    }
}
