//! What a handler can do.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use milonga_reactor::{ConnectionId, DriveIo, Host};
use milonga_wire::frame::{self, CallId};
use milonga_wire::{Layout, Reply, Request};

use crate::board;
use crate::session::Session;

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
}

impl Caller {
    /// The bytes set aside for an entry or a layout in the reply. For more, see
    /// [`Context::defer`].
    pub fn allowance(&self) -> usize {
        self.allowance
    }
}

/// What the cores of a [`Server`](crate::Server) send each other. `M` is the handler's part.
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
        if let Some(session) = self.sessions.open.get_mut(&caller.connection)
            && let Some(output) = self.host.output(caller.connection)
        {
            session.release(&caller);
            frame::encode(caller.id, &reply, output);
        }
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
