//! What a handler can do.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use crate::reactor::{ConnectionId, DriveIo, ServiceHost};
use bytes::Bytes;
use foldhash::HashMap;
use milonga_protocol::wire::frame::{self, CallId};
use milonga_protocol::wire::{Clients, Entry, Layout, Reply, Request};

use crate::shell::Caller;
use crate::shell::meter::Meter;
use crate::shell::session::ClientSession;

/// The core that keeps the layout, and the rest of the soft state.
pub(crate) const SOFT_STATE_CORE: usize = 0;

/// What the cores of a [`ServerCore`](crate::shell::ServerCore) send each other. `M` is the
/// handler's part.
pub enum ShellMessage<M> {
    /// For the core that has the caller's connection.
    Reply(Caller, Reply),
    /// The same, for [`Context::say_taken`].
    Taken(ConnectionId, CallId),
    /// The same, for [`Context::defer`].
    Defer(Caller, Request, usize),
    /// A request for the core that keeps the soft state.
    SoftState(Caller, Request),
    /// A layout, for that core too.
    Publish(Arc<Layout>),
    /// A list of clients, for the next core to add its own to.
    Clients(Caller, Box<Clients>),
    /// For the core's handler.
    Handler(M),
}

/// The state of one core that replies touch.
pub(crate) struct Sessions {
    pub(crate) core: usize,
    pub(crate) open: HashMap<ConnectionId, ClientSession>,
    /// What closed connections are still charged.
    pub(crate) orphaned: usize,
    pub(crate) meter: Arc<Meter>,
}

impl Sessions {
    /// The caller's session. If that has closed, its request ends here.
    pub(crate) fn of(&mut self, caller: &Caller) -> Option<&mut ClientSession> {
        let session = self.open.get_mut(&caller.connection);
        if session.is_none() {
            self.orphaned -= caller.charge;
        }
        session
    }
}

/// A handler's way to the world, on one core.
pub struct Context<'a, M> {
    pub(crate) host: &'a mut dyn ServiceHost<ShellMessage<M>>,
    pub(crate) sessions: &'a mut Sessions,
}

impl<M> Context<'_, M> {
    /// When the current batch of events began.
    pub fn now(&self) -> Instant {
        self.host.now()
    }

    /// What the machine's wall clock says.
    pub fn wall_clock(&self) -> SystemTime {
        self.host.wall_clock()
    }

    /// Sends [`Reply::Taken`], after which the request must still be answered.
    pub fn say_taken(&mut self, caller: &Caller) {
        match caller.core == self.sessions.core {
            true => self.write_taken(caller.connection, caller.id),
            false => self.host.post(caller.core, ShellMessage::Taken(caller.connection, caller.id)),
        }
    }

    pub(crate) fn write_taken(&mut self, connection: ConnectionId, id: CallId) {
        if let Some(output) = self.host.output(connection) {
            frame::encode(id, &Reply::Taken, output);
        }
    }

    /// Answers a request.
    pub fn reply(&mut self, caller: Caller, reply: Reply) {
        if caller.core != self.sessions.core {
            return self.host.post(caller.core, ShellMessage::Reply(caller, reply));
        }
        self.answer(&caller, &reply, |output| frame::encode(caller.id, &reply, output));
    }

    /// Answers with an entry whose body is `body`. On the caller's own core that is copied once.
    pub fn reply_entry(&mut self, caller: Caller, entry: Entry, body: &[u8]) {
        if caller.core != self.sessions.core {
            self.reply(caller, Reply::Entry(Entry { body: Bytes::copy_from_slice(body), ..entry }));
        } else {
            let reply = &Reply::Entry(entry);
            self.answer(&caller, reply, |to| frame::encode_with_body(caller.id, reply, body, to));
        }
    }

    /// Ends a request of this core, and has `encode` write its reply, unless its caller has gone.
    fn answer(&mut self, caller: &Caller, reply: &Reply, encode: impl FnOnce(&mut Vec<u8>)) {
        self.sessions.meter.answered(caller.kind, self.now() - caller.since);
        if let Reply::Refused(refusal) = reply {
            self.sessions.meter.refused(refusal);
        }
        let Some(session) = self.sessions.of(caller) else { return };
        session.release(caller);
        match reply {
            Reply::Refused(_) => session.traffic.refusals += 1,
            _ => session.traffic.tokens += u64::from(caller.tokens),
        }
        if let Some(output) = self.host.output(caller.connection) {
            let before = output.len();
            encode(output);
            session.traffic.bytes_out += (output.len() - before) as u64;
        }
    }

    /// Gives a request back, to be handled afresh once its connection has room for `bytes`.
    pub fn defer(&mut self, caller: Caller, request: Request, bytes: usize) {
        self.host.post(caller.core, ShellMessage::Defer(caller, request, bytes));
    }

    /// Offers a layout to clients, unless a later one is on offer.
    pub fn publish(&mut self, layout: Arc<Layout>) {
        self.host.post(SOFT_STATE_CORE, ShellMessage::Publish(layout));
    }

    /// Sends a message to the handler of a core.
    pub fn post(&mut self, core: usize, message: M) {
        self.host.post(core, ShellMessage::Handler(message));
    }

    /// Starts an I/O.
    pub fn submit(&mut self, io: DriveIo) {
        self.host.submit(io);
    }
}
