//! Which of the sessions that are attached here to renew, and which to give up.

use std::time::Duration;

use milonga_objects::lease::{LeaseId, Moment};
use milonga_objects::namespace::server::NamespaceView;

use super::RequestProcessor;
use crate::disconnect::DisconnectReason;

impl RequestProcessor {
    /// The sessions that should be renewed now.
    pub(crate) fn renewals(&self, now: Moment) -> Vec<LeaseId> {
        let cnxns = self.cnxns.iter().map(|(_, cnxn)| cnxn);
        let due = cnxns.filter(|cnxn| cnxn.is_live() && cnxn.liveness.is_due(now));
        due.map(|cnxn| cnxn.attachment.0).collect()
    }

    /// Notes that a renewal which was sent at this time has been played.
    pub(crate) fn renewed(&mut self, sessions: &[LeaseId], sent: Moment) {
        for id in sessions.iter().filter_map(|session| self.by_session.get(session)) {
            let cnxn = &mut self.cnxns[*id];
            if !cnxn.liveness.is_covered() {
                cnxn.wake.notify_one();
            }
            cnxn.liveness.confirmed = cnxn.liveness.confirmed.max(sent);
        }
    }

    /// If a session is attached here, how long after its last renewal it was heard from, at most.
    pub(crate) fn heard_within(&self, view: &NamespaceView, session: LeaseId) -> Option<Duration> {
        let (attachment, liveness) = match self.by_session.get(&session) {
            Some(id) => (self.cnxns[*id].attachment, self.cnxns[*id].liveness),
            None => *self.disconnected.get(&session)?,
        };
        // The view is ahead of the processor when it has just started again from a checkpoint.
        view.admits(attachment).is_ok().then(|| liveness.unrecorded())
    }

    /// Ends the connections whose sessions could soon expire unknown to this gateway, so that no
    /// client takes an open connection to mean that it still holds its locks.
    pub(crate) fn drop_unconfirmed(&mut self, now: Moment) {
        for (_, cnxn) in &mut self.cnxns {
            if cnxn.liveness.is_in_doubt(now) {
                cnxn.end(DisconnectReason::Unconfirmed);
            }
        }
    }
}
