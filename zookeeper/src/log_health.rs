//! Whether a gateway has the log, which is to it what a quorum is to a ZooKeeper server.

use std::time::Duration;

use milonga_objects::lease::Moment;

/// An idle gateway calls the log this many times in the time for which it may go unanswered.
pub(crate) const PROBES_PER_TIMEOUT: u32 = 10;

/// A call on the log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LogCall {
    Read,
    Write,
}

/// When the log last answered. A state machine with no I/O and no clock.
pub(crate) struct LogHealth {
    timeout: Duration,
    answered: Moment,
    /// A log that takes no writes may still be read, so only a write clears a write's failure.
    write_has_failed: bool,
    is_lost: bool,
}

impl LogHealth {
    pub(crate) fn new(timeout: Duration, now: Moment) -> Self {
        Self { timeout, answered: now, write_has_failed: false, is_lost: false }
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.is_lost
    }

    /// The call that is due, if the gateway has none of its own to make. A read stores nothing.
    pub(crate) fn probe(&self, now: Moment) -> Option<LogCall> {
        let call = if self.write_has_failed { LogCall::Write } else { LogCall::Read };
        (now - self.answered >= self.timeout / PROBES_PER_TIMEOUT).then_some(call)
    }

    pub(crate) fn answered(&mut self, call: LogCall, now: Moment) {
        self.write_has_failed &= call != LogCall::Write;
        if !self.write_has_failed {
            self.answered = now;
            if std::mem::take(&mut self.is_lost) {
                tracing::info!("the log answers again, and clients are served");
            }
        }
    }

    pub(crate) fn failed(&mut self, call: LogCall) {
        self.write_has_failed |= call == LogCall::Write;
    }

    /// Gives the log up if it has been silent for too long.
    pub(crate) fn expire(&mut self, now: Moment) {
        if now - self.answered >= self.timeout && !std::mem::replace(&mut self.is_lost, true) {
            let timeout = self.timeout;
            tracing::warn!("the log has not answered for {timeout:?}; no client is served");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_that_can_only_be_read_is_lost_until_a_write_succeeds() {
        let (timeout, start) = (Duration::from_secs(10), Moment::now());
        let (mut log_health, later) = (LogHealth::new(timeout, start), start + timeout);
        log_health.failed(LogCall::Write);
        log_health.answered(LogCall::Read, later);
        log_health.expire(later);
        assert!(log_health.is_lost() && log_health.probe(later) == Some(LogCall::Write));
        log_health.answered(LogCall::Write, later);
        assert!(!log_health.is_lost() && log_health.probe(later).is_none());
        assert!(log_health.probe(later + timeout) == Some(LogCall::Read));
    }
}
