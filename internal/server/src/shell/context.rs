//! What a handler can do.

use std::sync::Arc;
use std::time::Instant;

use crate::reactor::{ConnectionId, DriveIo, Host};
use bytes::Bytes;
use foldhash::HashMap;
use milonga_protocol::wire::frame::{self, CallId};
use milonga_protocol::wire::{Entry, Layout, Reply, Request};

use crate::shell::board;
use crate::shell::meter::{Kind, Meter};
use crate::shell::session::Session;

/// The right, and the duty, to answer one request. It can be sent to another core.
#[derive(Debug)]
#[must_use = "every request must be answered"]
pub struct Caller {
    pub(crate) core: usize,
    pub(crate) connection: ConnectionId,
    pub(crate) id: CallId,
    pub(crate) allowance: usize,
    /// Zero for a request that is counted as waiting.
    pub(crate) charge: usize,
    pub(crate) kind: Kind,
    pub(crate) since: Instant,
}

impl Caller {
    /// The bytes set aside for an entry or a layout in the reply. For more, see
    /// [`Context::defer`].
    pub fn allowance(&self) -> usize {
        self.allowance
    }
}

/// What the cores of a [`Server`](crate::shell::Server) send each other. `M` is the handler's part.
pub struct Mail<M>(pub(crate) Letter<M>);

pub(crate) enum Letter<M> {
    Reply(Caller, Reply),
    Defer(Caller, Request, usize),
    Board(Caller, Request),
    Publish(Arc<Layout>),
    Handler(M),
}

/// The state of one core that replies touch.
pub(crate) struct Sessions {
    pub(crate) core: usize,
    pub(crate) open: HashMap<ConnectionId, Session>,
    /// What closed connections are still charged.
    pub(crate) orphaned: usize,
    pub(crate) meter: Arc<Meter>,
}

impl Sessions {
    /// The caller's session. If that has closed, its request ends here.
    pub(crate) fn of(&mut self, caller: &Caller) -> Option<&mut Session> {
        let session = self.open.get_mut(&caller.connection);
        if session.is_none() {
            self.orphaned -= caller.charge;
        }
        session
    }
}

/// A handler's way to the world, on one core.
pub struct Context<'a, M> {
    pub(crate) host: &'a mut dyn Host<Mail<M>>,
    pub(crate) sessions: &'a mut Sessions,
}

impl<M> Context<'_, M> {
    /// When the current batch of events began.
    pub fn now(&self) -> Instant {
        self.host.now()
    }

    /// Answers a request.
    pub fn reply(&mut self, caller: Caller, reply: Reply) {
        if caller.core != self.sessions.core {
            return self.host.post(caller.core, Mail(Letter::Reply(caller, reply)));
        }
        if let Reply::Refused(refusal) = &reply {
            self.sessions.meter.refused(refusal);
        }
        if let Some(output) = self.output(&caller) {
            frame::encode(caller.id, &reply, output);
        }
    }

    /// Answers with an entry whose body is `body`. On the caller's own core that is copied once.
    pub fn reply_entry(&mut self, caller: Caller, entry: Entry, body: &[u8]) {
        if caller.core != self.sessions.core {
            self.reply(caller, Reply::Entry(Entry { body: Bytes::copy_from_slice(body), ..entry }));
        } else if let Some(output) = self.output(&caller) {
            frame::encode_with_body(caller.id, &Reply::Entry(entry), body, output);
        }
    }

    /// Ends a request of this core, and returns where its reply goes, unless its caller has gone.
    fn output(&mut self, caller: &Caller) -> Option<&mut Vec<u8>> {
        self.sessions.meter.answered(caller.kind, self.now() - caller.since);
        self.sessions.of(caller)?.release(caller);
        self.host.output(caller.connection)
    }

    /// Gives a request back, to be handled afresh once its connection has room for `bytes`.
    pub fn defer(&mut self, caller: Caller, request: Request, bytes: usize) {
        self.host.post(caller.core, Mail(Letter::Defer(caller, request, bytes)));
    }

    /// Offers a layout to clients, unless a later one is on offer.
    pub fn publish(&mut self, layout: Arc<Layout>) {
        self.host.post(board::CORE, Mail(Letter::Publish(layout)));
    }

    /// Sends mail to the handler of a core.
    pub fn post(&mut self, core: usize, mail: M) {
        self.host.post(core, Mail(Letter::Handler(mail)));
    }

    /// Starts an I/O.
    pub fn submit(&mut self, io: DriveIo) {
        self.host.submit(io);
    }
}
