//! How long sessions stand.
//!
//! Reads and pings do not go to the log, which learns from renewals that a client lives. So a
//! request is taken only within a [`grace`] of the last renewal, and others wait that much longer
//! than the timeout to expire a session. Whatever becomes of this gateway, a client that is
//! answered then has its whole timeout. This gateway knows when it last heard from the client, and
//! need not wait so long.

use std::time::Duration;

use milonga_objects::lease::{LeaseId, Moment};
use milonga_objects::namespace::{View, grace};

use super::Hub;
use super::link::End;

/// What a gateway knows of the time of a session that is attached to it.
#[derive(Clone, Copy)]
pub(super) struct Liveness {
    timeout: Duration,
    /// When a request was last there to be taken.
    pub(super) heard: Moment,
    /// When the last renewal that took effect was sent.
    confirmed: Moment,
}

impl Liveness {
    /// That of an attachment that was sent at `asked`, and is answered now.
    pub(super) fn new(timeout: Duration, asked: Moment) -> Self {
        Self { timeout, heard: Moment::now(), confirmed: asked }
    }

    /// How long after that renewal the client was last heard from.
    fn unrecorded(&self) -> Duration {
        self.heard - self.confirmed
    }

    /// Whether the session stands for a whole timeout after the client was last heard from.
    pub(super) fn is_covered(&self) -> bool {
        self.unrecorded() <= grace(self.timeout)
    }

    /// A busy client shares a renewal among many requests, and leaves the log most of a grace.
    fn is_due(&self, now: Moment) -> bool {
        self.heard > self.confirmed && now - self.confirmed >= self.timeout / 5
    }

    /// Whether others could soon expire it. The rest of the grace is its client's time to move.
    fn is_in_doubt(&self, now: Moment) -> bool {
        now - self.confirmed >= self.timeout + grace(self.timeout) / 2
    }
}

impl Hub {
    /// The sessions that should be renewed now.
    pub(crate) fn renewals(&self, now: Moment) -> Vec<LeaseId> {
        let links = self.links.iter().map(|(_, link)| link);
        let due = links.filter(|link| link.is_live() && link.liveness.is_due(now));
        due.map(|link| link.attachment.0).collect()
    }

    /// Notes that a renewal which was sent at this time has been played.
    pub(crate) fn renewed(&mut self, sessions: &[LeaseId], sent: Moment) {
        for id in sessions.iter().filter_map(|session| self.by_session.get(session)) {
            let link = &mut self.links[*id];
            if !link.liveness.is_covered() {
                link.wake.notify_one();
            }
            link.liveness.confirmed = link.liveness.confirmed.max(sent);
        }
    }

    /// If a session is attached here, how long after its last renewal it was heard from, at most.
    pub(crate) fn heard_within(&self, view: &View, session: LeaseId) -> Option<Duration> {
        let (attachment, liveness) = match self.by_session.get(&session) {
            Some(id) => (self.links[*id].attachment, self.links[*id].liveness),
            None => *self.disconnected.get(&session)?,
        };
        // The view is ahead of the hub when it has just started again from a checkpoint.
        view.admits(attachment).is_ok().then(|| liveness.unrecorded())
    }

    /// Ends the links whose sessions could soon expire unknown to this gateway, so that no client
    /// takes an open connection to mean that it still holds its locks.
    pub(crate) fn drop_unconfirmed(&mut self, now: Moment) {
        for (_, link) in &mut self.links {
            if link.liveness.is_in_doubt(now) {
                link.end(End::Unconfirmed);
            }
        }
    }
}
