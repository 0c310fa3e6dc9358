//! One connection that has a session.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use milonga_objects::lease::{LeaseId, Moment};
use milonga_objects::namespace::Identity;
use milonga_objects::namespace::server::{Attachment, Requester};
use tokio::sync::Notify;

use super::liveness::Liveness;
use super::stats::CnxnStats;
use crate::auth::Gate;
use crate::disconnect::DisconnectReason;
use crate::limits::SizeLimits;
use crate::protocol::request::ReplyShape;
use crate::protocol::{Event, reply};

/// Names a connection until its task leaves.
pub(crate) type CnxnId = usize;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum CnxnPhase {
    Serving,
    /// Its task is answering a packet of its login, and no later request is taken meanwhile.
    Authenticating,
    /// It has asked to close its session, and no later request counts.
    Closing,
    /// It ends once its last reply is sent.
    Draining(DisconnectReason),
    Ended(DisconnectReason),
}

/// A request that is not answered yet.
pub(super) struct PendingRequest {
    pub(super) xid: i32,
    pub(super) kind: PendingKind,
    /// What it counts for in the window.
    pub(super) bytes: usize,
    pub(super) since: Moment,
}

pub(super) enum PendingKind {
    Write(ReplyShape),
    /// The packet of a read that follows a write.
    Read(Box<[u8]>),
    Close,
}

pub(crate) struct ServerCnxn {
    pub(crate) peer: SocketAddr,
    pub(super) attachment: Attachment,
    pub(super) liveness: Liveness,
    pub(super) requester: Requester,
    /// Picks the packets that its authenticator must answer.
    pub(super) gate: Gate,
    pub(super) limits: SizeLimits,
    pub(super) phase: CnxnPhase,
    /// In the order received. The first is never a read.
    pub(super) queue: VecDeque<PendingRequest>,
    /// The sum of their bytes.
    owed: usize,
    /// The largest write since the queue was last empty, which a read behind it may return.
    pub(super) largest_write: usize,
    pub(super) outbox: Vec<u8>,
    pub(crate) stats: CnxnStats,
    /// Tells its task that there is something to send or to do.
    pub(crate) wake: Arc<Notify>,
}

impl ServerCnxn {
    /// The connection of an attachment that was sent at `asked`.
    pub(crate) fn new(
        peer: SocketAddr,
        attachment: Attachment,
        timeout: Duration,
        asked: Moment,
        limits: SizeLimits,
    ) -> Self {
        Self {
            peer,
            attachment,
            liveness: Liveness::new(timeout, asked),
            requester: Requester::new(Some(attachment), Identity::ip(peer.ip())),
            gate: Gate::default(),
            limits,
            phase: CnxnPhase::Serving,
            queue: VecDeque::new(),
            owed: 0,
            largest_write: 0,
            outbox: Vec::new(),
            stats: CnxnStats::new(asked),
            wake: Arc::default(),
        }
    }

    /// Gives its later requests those of these identities that it lacks, and this gate.
    pub(crate) fn authorize(&mut self, identities: &[Identity], gate: Gate) {
        for identity in identities {
            if !self.requester.identities().contains(identity) {
                self.requester.add_identity(identity.clone());
            }
        }
        self.gate = gate;
    }

    pub(crate) fn session(&self) -> LeaseId {
        self.attachment.0
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.liveness.timeout
    }

    pub(crate) fn queued(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn takes_requests(&self) -> bool {
        self.phase == CnxnPhase::Serving && self.owed + self.outbox.len() < self.limits.window
    }

    pub(super) fn is_live(&self) -> bool {
        matches!(self.phase, CnxnPhase::Serving | CnxnPhase::Authenticating | CnxnPhase::Closing)
    }

    pub(super) fn wait(&mut self, xid: i32, kind: PendingKind, bytes: usize) {
        let bytes = bytes + size_of::<PendingRequest>();
        self.owed += bytes;
        self.queue.push_back(PendingRequest { xid, kind, bytes, since: self.liveness.heard });
    }

    /// The first request, if it is `wanted`.
    pub(super) fn next_if(
        &mut self,
        wanted: impl Fn(&PendingKind) -> bool,
    ) -> Option<PendingRequest> {
        let pending = self.queue.pop_front_if(|pending| wanted(&pending.kind))?;
        self.owed -= pending.bytes;
        if self.queue.is_empty() {
            self.largest_write = 0;
        }
        Some(pending)
    }

    pub(super) fn tell(&mut self, event: Event, path: &str) {
        if self.is_live() && self.has_room() {
            reply::event(&mut self.outbox, event, path);
            self.stats.traffic.events += 1;
            self.wake.notify_one();
        }
    }

    /// Whether the outbox can take more. If it cannot, the connection ends.
    pub(super) fn has_room(&mut self) -> bool {
        let has_room = self.outbox.len() <= self.limits.backlog;
        if !has_room {
            self.end(DisconnectReason::Over("unread replies and events"));
        }
        has_room
    }

    pub(super) fn end(&mut self, why: DisconnectReason) {
        if !matches!(self.phase, CnxnPhase::Ended(_)) {
            self.phase = CnxnPhase::Ended(why);
            self.wake.notify_one();
        }
        (self.queue, self.outbox) = Default::default();
    }
}
