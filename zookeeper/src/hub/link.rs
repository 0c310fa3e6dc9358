//! One connection that has a session.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use milonga_objects::lease::Moment;
use milonga_objects::namespace::Identity;
use milonga_objects::namespace::record::{Attachment, Update};
use tokio::sync::Notify;

use super::liveness::Liveness;
use crate::limits::{MAX_BACKLOG, WINDOW};
use crate::protocol::request::Form;
use crate::protocol::{Event, Malformed, reply};

/// Why a connection ends.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum End {
    #[error("its session was closed")]
    Closed,
    #[error("its session has expired")]
    Expired,
    #[error("its session has moved")]
    Moved,
    #[error("its client is silent, or the log has not confirmed its session in time")]
    Unconfirmed,
    #[error("the gateway has lost the log")]
    NoLog,
    #[error("the gateway's view has started again from a checkpoint")]
    Restarted,
    #[error("its client has seen zxid {0:#x}, which this namespace has not reached")]
    Ahead(i64),
    #[error("the gateway is stopping")]
    Stopping,
    #[error("its TLS handshake failed: {0}")]
    Tls(String),
    #[error("a reader's certificate may send only four-letter words")]
    ReadOnly,
    #[error("a {0}'s certificate may not use a gateway")]
    Role(milonga_protocol::tls::Role),
    #[error("its credentials are refused")]
    AuthFailed,
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it has passed the limit on {0}")]
    Over(&'static str),
    #[error(transparent)]
    Runtime(#[from] milonga_objects::Error),
    #[error("its socket has closed: {0}")]
    Socket(std::io::ErrorKind),
}

impl From<std::io::Error> for End {
    fn from(error: std::io::Error) -> Self {
        Self::Socket(error.kind())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Serving,
    /// It has asked to close its session, and no later request counts.
    Closing,
    /// It ends once its last reply is sent.
    Draining(End),
    Ended(End),
}

/// A request that is not answered yet.
pub(super) struct Waiting {
    pub(super) xid: i32,
    pub(super) turn: Turn,
    /// What it counts for in the window.
    pub(super) bytes: usize,
    pub(super) since: Moment,
}

pub(super) enum Turn {
    Write(Form),
    /// The packet of a read that follows a write.
    Read(Box<[u8]>),
    Close,
}

pub(crate) struct Link {
    pub(crate) peer: SocketAddr,
    pub(super) attachment: Attachment,
    pub(super) liveness: Liveness,
    pub(super) ids: Vec<Identity>,
    /// How many of them had been gathered when the digests among them last went to the log.
    recorded_ids: usize,
    pub(super) phase: Phase,
    /// In the order received. The first is never a read.
    pub(super) queue: VecDeque<Waiting>,
    /// The sum of their bytes.
    owed: usize,
    /// The largest write since the queue was last empty, which a read behind it may return.
    pub(super) largest_write: usize,
    pub(super) outbox: Vec<u8>,
    /// Tells its task that there is something to send or to do.
    pub(crate) wake: Arc<Notify>,
}

impl Link {
    /// The link of an attachment that was sent at `asked`.
    pub(crate) fn new(
        peer: SocketAddr,
        attachment: Attachment,
        timeout: Duration,
        asked: Moment,
    ) -> Self {
        Self {
            peer,
            attachment,
            liveness: Liveness::new(timeout, asked),
            ids: vec![Identity::ip(peer.ip())],
            recorded_ids: 0,
            phase: Phase::Serving,
            queue: VecDeque::new(),
            owed: 0,
            largest_write: 0,
            outbox: Vec::new(),
            wake: Arc::default(),
        }
    }

    pub(crate) fn queued(&self) -> usize {
        self.queue.len()
    }

    /// The update that gives the namespace those of its digests that it lacks, if there are any.
    pub(super) fn identify(&mut self) -> Option<Update> {
        let recorded = std::mem::replace(&mut self.recorded_ids, self.ids.len());
        let digests = self.ids[recorded..].iter().filter(|identity| identity.is_digest());
        let ids = Vec::from_iter(digests.map(|identity| identity.id.clone()));
        (!ids.is_empty()).then(|| Update::Identify(self.attachment, ids))
    }

    /// The identities that the namespace does not hold, which each batch must therefore carry.
    pub(super) fn unrecorded_ids(&self) -> Vec<Identity> {
        let (earlier, later) = self.ids.split_at(self.recorded_ids);
        earlier.iter().filter(|identity| !identity.is_digest()).chain(later).cloned().collect()
    }

    pub(super) fn takes_requests(&self) -> bool {
        self.phase == Phase::Serving && self.owed + self.outbox.len() < WINDOW
    }

    pub(super) fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Serving | Phase::Closing)
    }

    pub(super) fn wait(&mut self, xid: i32, turn: Turn, bytes: usize) {
        let bytes = bytes + size_of::<Waiting>();
        self.owed += bytes;
        self.queue.push_back(Waiting { xid, turn, bytes, since: self.liveness.heard });
    }

    /// The first request, if it is `wanted`.
    pub(super) fn next_if(&mut self, wanted: impl Fn(&Turn) -> bool) -> Option<Waiting> {
        let waiting = self.queue.pop_front_if(|waiting| wanted(&waiting.turn))?;
        self.owed -= waiting.bytes;
        if self.queue.is_empty() {
            self.largest_write = 0;
        }
        Some(waiting)
    }

    pub(super) fn tell(&mut self, event: Event, path: &str) {
        if self.is_live() && self.has_room() {
            reply::event(&mut self.outbox, event, path);
            self.wake.notify_one();
        }
    }

    /// Whether the outbox can take more. If it cannot, the link ends.
    pub(super) fn has_room(&mut self) -> bool {
        let has_room = self.outbox.len() <= MAX_BACKLOG;
        if !has_room {
            self.end(End::Over("unread replies and events"));
        }
        has_room
    }

    pub(super) fn end(&mut self, why: End) {
        if !matches!(self.phase, Phase::Ended(_)) {
            self.phase = Phase::Ended(why);
            self.wake.notify_one();
        }
        (self.queue, self.outbox) = Default::default();
    }
}
