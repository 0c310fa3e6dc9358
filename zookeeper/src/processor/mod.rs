//! All that one thread of a gateway knows of its connections: a state machine with no I/O.
//!
//! Connections call their own thread's while they read the view, and playback calls every thread's
//! after each update. The runtime lets no reader overlap playback, so a reply, a watch and an event
//! each have one place in the order of the log, on whichever thread they are made.

mod admit;
mod cnxn;
mod liveness;
mod played;
mod reads;
mod sessions;
mod stats;
#[cfg(test)]
mod tests;
mod watches;

use std::sync::Arc;

use foldhash::HashMap;
use milonga_objects::lease::LeaseId;
use milonga_objects::namespace::Refusal;
use milonga_objects::namespace::server::{Attachment, NamespaceView};
use slab::Slab;
use tokio::sync::Notify;

pub(crate) use self::admit::{Buffers, packet_length};
pub(crate) use self::cnxn::{CnxnId, ServerCnxn};
use self::liveness::Liveness;
pub(crate) use self::stats::{CnxnStats, Traffic};
use self::watches::WatchManager;
use crate::disconnect::DisconnectReason;

#[derive(Default)]
pub(crate) struct RequestProcessor {
    pub(crate) cnxns: Slab<ServerCnxn>,
    /// The connection of each session that is attached here.
    by_session: HashMap<LeaseId, CnxnId>,
    /// The sessions that are still attached here, and whose connections have left.
    disconnected: HashMap<LeaseId, (Attachment, Liveness)>,
    /// Tells the task that renews sessions that a request waits for it.
    renew_now: Arc<Notify>,
    pub(crate) watches: WatchManager,
    /// That of the connections that have left.
    pub(crate) departed: Traffic,
    /// As of the last update that was seen. If the view's differs, some were not.
    zxid: i64,
    is_stopping: bool,
}

impl RequestProcessor {
    pub(crate) fn new(renew_now: Arc<Notify>) -> Self {
        Self { renew_now, ..Self::default() }
    }

    /// Starts from this view. Any connection may have missed an event, and its client catches up by
    /// connecting again.
    pub(crate) fn restart(&mut self, view: &NamespaceView) {
        self.zxid = view.zxid();
        self.by_session.clear();
        self.disconnected.clear();
        self.end_all(&DisconnectReason::Restarted);
    }

    pub(crate) fn end_all(&mut self, why: &DisconnectReason) {
        self.cnxns.iter_mut().for_each(|(_, cnxn)| cnxn.end(why.clone()));
    }

    /// Has each connection end once it has been answered all that it has asked.
    pub(crate) fn stop(&mut self) {
        self.is_stopping = true;
        self.cnxns.iter().for_each(|(_, cnxn)| cnxn.wake.notify_one());
    }

    pub(crate) fn join(
        &mut self,
        view: &NamespaceView,
        cnxn: ServerCnxn,
    ) -> Result<CnxnId, DisconnectReason> {
        let too_late = |why| {
            if why == Refusal::SessionMoved {
                DisconnectReason::Moved
            } else {
                DisconnectReason::Expired
            }
        };
        view.admits(cnxn.attachment).map_err(too_late)?;
        let session = cnxn.attachment.0;
        let id = self.cnxns.insert(cnxn);
        self.by_session.insert(session, id);
        Ok(id)
    }

    /// Forgets a connection and its watches. Its session stands, and may come back.
    pub(crate) fn leave(&mut self, id: CnxnId) {
        let ServerCnxn { attachment, liveness, stats, .. } = self.cnxns.remove(id);
        self.departed.add(&stats.traffic);
        if self.by_session.get(&attachment.0) == Some(&id) {
            self.by_session.remove(&attachment.0);
            self.disconnected.insert(attachment.0, (attachment, liveness));
        }
        self.watches.forget(id);
    }

    /// Forgets a session that has ended or moved, and gives its connection if it has one.
    fn detach(&mut self, session: LeaseId) -> Option<CnxnId> {
        self.disconnected.remove(&session);
        self.by_session.remove(&session)
    }
}
