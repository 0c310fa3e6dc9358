//! How long sessions stand.
//!
//! Reads and pings do not go to the log, which learns from renewals that a client lives. So a
//! request is taken only within a [`grace`] of the last renewal, and others wait that much longer
//! than the timeout to expire a session. Whatever becomes of this gateway, a client that is
//! answered then has its whole timeout. This gateway knows when it last heard from the client, and
//! need not wait so long.

use std::time::Duration;

use milonga_objects::lease::Moment;
use milonga_objects::namespace::server::grace;

/// What a gateway knows of the time of a session that is attached to it.
#[derive(Clone, Copy)]
pub(super) struct Liveness {
    pub(super) timeout: Duration,
    /// When a request was last there to be taken.
    pub(super) heard: Moment,
    /// When the last renewal that took effect was sent.
    pub(super) confirmed: Moment,
}

impl Liveness {
    /// That of an attachment that was sent at `asked`, and is answered now.
    pub(super) fn new(timeout: Duration, asked: Moment) -> Self {
        Self { timeout, heard: Moment::now(), confirmed: asked }
    }

    /// How long after that renewal the client was last heard from.
    pub(super) fn unrecorded(&self) -> Duration {
        self.heard - self.confirmed
    }

    /// Whether the session stands for a whole timeout after the client was last heard from.
    pub(super) fn is_covered(&self) -> bool {
        self.unrecorded() <= grace(self.timeout)
    }

    /// A busy client shares a renewal among many requests, and leaves the log most of a grace.
    pub(super) fn is_due(&self, now: Moment) -> bool {
        self.heard > self.confirmed && now - self.confirmed >= self.timeout / 5
    }

    /// Whether others could soon expire it. The rest of the grace is its client's time to move.
    pub(super) fn is_in_doubt(&self, now: Moment) -> bool {
        now - self.confirmed >= self.timeout + grace(self.timeout) / 2
    }
}
