//! From a connection's bytes to a handler's requests.

use std::collections::VecDeque;
use std::io;
use std::time::Instant;

use crate::reactor::{ConnectionId, DriveIo, Flow, Service, ServiceHost};
use bytes::{Buf, BytesMut};
use milonga_protocol::tls::{Admission, Role};
use milonga_protocol::wire::handshake::{ConnectionRole, Greeting, HandshakeError};
use milonga_protocol::wire::{
    Clients, FORMAT, Introduction, Refusal, Reply, Request, Rights, frame,
};

use crate::shell::clients::Roster;
use crate::shell::context::{SOFT_STATE_CORE, Sessions};
use crate::shell::limits::{HANDSHAKE_TIMEOUT, MAX_CONNECTIONS, MAX_ORPHANED};
use crate::shell::session::ClientSession;
use crate::shell::soft_state::SoftState;
use crate::shell::{Caller, Context, ServerIdentity, ShellMessage};

/// What is particular to one kind of server, on one core. The methods mirror [`Service`]'s.
pub trait Handler {
    /// What its cores send each other.
    type Message: Send;

    /// A request has come. Any layout in it is valid and of this cluster.
    fn request(&mut self, cx: &mut Context<Self::Message>, caller: Caller, request: Request);

    /// A message has come.
    fn message(&mut self, cx: &mut Context<Self::Message>, message: Self::Message);

    /// An I/O that it submitted has ended.
    fn completed(
        &mut self,
        _cx: &mut Context<Self::Message>,
        _io: DriveIo,
        _result: io::Result<()>,
    ) {
    }

    /// A batch of events has ended. Returns when to call this again if nothing happens sooner.
    fn turn(&mut self, cx: &mut Context<Self::Message>) -> Option<Instant>;

    /// The server is stopping. Called until it returns true.
    fn stop(&mut self) -> bool {
        true
    }
}

/// One core of a server. A connection has no rights until its certificate grants some, or
/// [`ServerCore::open_to_all`] does.
pub struct ServerCore<H> {
    handler: H,
    greeting: Greeting,
    cores: usize,
    /// What a connection is granted for merely connecting.
    public_rights: Option<Rights>,
    pub(crate) sessions: Sessions,
    /// New connections, by when they must have sent their greeting.
    handshakes: VecDeque<(Instant, ConnectionId)>,
    soft_state: SoftState,
    roster: Roster,
}

impl<H: Handler> ServerCore<H> {
    /// The cores of a server, one for each handler.
    pub fn cores(identity: ServerIdentity, handlers: Vec<H>) -> Vec<Self> {
        let cores = handlers.len();
        let core = |(core, handler)| Self {
            handler,
            greeting: Greeting::new(ConnectionRole::Server, Some(identity.cluster)),
            cores,
            public_rights: None,
            sessions: Sessions {
                core,
                open: Default::default(),
                orphaned: 0,
                meter: Default::default(),
            },
            handshakes: VecDeque::new(),
            soft_state: SoftState::default(),
            roster: Roster::default(),
        };
        handlers.into_iter().enumerate().map(core).collect()
    }

    /// Grants every right to whoever connects, as there is no telling peers apart without TLS.
    pub fn open_to_all(&mut self) {
        self.public_rights = Some(Rights::Admin);
    }

    /// Grants a connection the rights of its certificate.
    pub(crate) fn admit(&mut self, connection: ConnectionId, admission: &Admission) {
        if let Some(session) = self.sessions.open.get_mut(&connection) {
            session.rights = admission.role().and_then(Role::rights);
            session.record.certificate = admission.certificate();
        }
    }

    pub(crate) fn hang_up(&self, why: &dyn std::fmt::Display) -> Flow {
        tracing::debug!("closing a connection: {why}");
        self.sessions.meter.turned_away.add(1);
        Flow::Close
    }

    /// Reads the peer's greeting. The result is none until all of it has come.
    fn greet(
        &self,
        host: &mut impl ServiceHost<ShellMessage<H::Message>>,
        connection: ConnectionId,
        input: &mut BytesMut,
    ) -> Result<Option<ConnectionRole>, HandshakeError> {
        let Some(peer) = Greeting::decode(input).transpose() else { return Ok(None) };
        // From the greeting, a peer that is about to be refused learns why.
        if matches!(peer, Ok(_) | Err(HandshakeError::Tls))
            && let Some(output) = host.output(connection)
        {
            output.extend(self.greeting.encode());
        }
        let peer = peer?;
        input.advance(Greeting::LEN);
        self.greeting.agree(&peer).map(|_| Some(peer.role))
    }

    fn check(
        &self,
        role: ConnectionRole,
        rights: Option<Rights>,
        request: &Request,
    ) -> Result<(), Reply> {
        if rights < Some(request.needs()) {
            return Err(Refusal::Forbidden.into());
        }
        if request.is_control() && role != ConnectionRole::Control {
            return Err(Reply::invalid("only a control connection may ask this"));
        }
        if let Request::Announce(layout)
        | Request::Unit { op: milonga_protocol::wire::UnitOp::Install(layout), .. } = request
        {
            layout.validate().map_err(Reply::invalid)?;
            if Some(layout.cluster) != self.greeting.cluster {
                return Err(Reply::invalid("the layout is of another cluster"));
            }
            if layout.format > FORMAT {
                return Err(Reply::invalid(format!(
                    "the cluster has enabled format {}, and this server knows only {FORMAT}; upgrade it",
                    layout.format
                )));
            }
        }
        Ok(())
    }

    fn dispatch(
        &mut self,
        host: &mut impl ServiceHost<ShellMessage<H::Message>>,
        caller: Caller,
        request: Request,
    ) {
        let cx = &mut Context { host, sessions: &mut self.sessions };
        match request {
            Request::Layout { .. }
            | Request::Gossip(_)
            | Request::Reports
            | Request::RequestFill(_)
            | Request::FillRequests(_)
            | Request::EpochAge(_)
                if cx.sessions.core != SOFT_STATE_CORE =>
            {
                cx.host.post(SOFT_STATE_CORE, ShellMessage::SoftState(caller, request));
            }
            Request::Layout { after, wait } => self.soft_state.layout(cx, caller, after, wait),
            Request::Gossip(report) => cx.reply(caller, self.soft_state.gossip(cx.now(), report)),
            Request::Reports => cx.reply(caller, self.soft_state.reports(cx.now())),
            Request::RequestFill(range) => self.soft_state.request_fill(cx, caller, range),
            Request::FillRequests(wait) => self.soft_state.fill_requests(cx, caller, wait),
            Request::EpochAge(epoch) => {
                cx.reply(caller, self.soft_state.epoch_age(cx.now(), epoch))
            }
            Request::Introduce(it) if it.program.len() > Clients::MAX_NAME => {
                cx.reply(caller, Reply::invalid("the program's name is too long"));
            }
            Request::Introduce(introduction) => {
                if let Some(session) = cx.sessions.open.get_mut(&caller.connection) {
                    session.record.introduction = Some(introduction);
                }
                cx.reply(caller, Reply::Done);
            }
            Request::Clients => {
                let server = Introduction::own().process;
                let clients = Clients { server, busiest: Vec::new(), left_out: 0 };
                self.list_clients(host, caller, Box::new(clients));
            }
            request => self.handler.request(cx, caller, request),
        }
    }

    /// Adds this core's clients, and passes the list on until it has been to every core.
    fn list_clients(
        &mut self,
        host: &mut impl ServiceHost<ShellMessage<H::Message>>,
        caller: Caller,
        mut clients: Box<Clients>,
    ) {
        self.roster.list(&mut self.sessions.open, host.now(), &mut clients);
        let next = (self.sessions.core + 1) % self.cores;
        if next == caller.core {
            Context { host, sessions: &mut self.sessions }.reply(caller, Reply::Clients(*clients));
        } else {
            host.post(next, ShellMessage::Clients(caller, clients));
        }
    }

    fn readmit(
        &mut self,
        host: &mut impl ServiceHost<ShellMessage<H::Message>>,
        connection: ConnectionId,
    ) {
        while let Some(session) = self.sessions.open.get_mut(&connection)
            && let Some((caller, request)) = session.readmit(host.unsent(connection))
        {
            self.dispatch(host, caller, request);
        }
    }
}

impl<H: Handler> Service for ServerCore<H> {
    type Message = ShellMessage<H::Message>;

    fn opened(&mut self, host: &mut impl ServiceHost<Self::Message>, connection: ConnectionId) {
        if self.sessions.open.len() < MAX_CONNECTIONS / self.cores {
            let record = self.roster.enter(host.peer(connection), host.now());
            self.sessions.open.insert(connection, ClientSession::new(self.public_rights, record));
            self.sessions.meter.opened.add(1);
            self.handshakes.push_back((host.now() + HANDSHAKE_TIMEOUT, connection));
        } else {
            self.hang_up(&"there are too many");
            host.close(connection);
        }
    }

    fn received(
        &mut self,
        host: &mut impl ServiceHost<Self::Message>,
        connection: ConnectionId,
        input: &mut BytesMut,
    ) -> Flow {
        while let Some(session) = self.sessions.open.get_mut(&connection) {
            let Some(role) = session.role else {
                // Any peer can greet as a controller.
                let may_control = session.rights >= Some(Rights::Admin);
                match self.greet(host, connection, input) {
                    Ok(None) => return Flow::Read,
                    Ok(Some(role))
                        if self.sessions.orphaned > MAX_ORPHANED
                            && !(role == ConnectionRole::Control && may_control) =>
                    {
                        return self.hang_up(&"closed connections still hold too much");
                    }
                    Ok(role) => self.sessions.open.entry(connection).or_default().role = role,
                    Err(error) => return self.hang_up(&error),
                }
                continue;
            };
            if !session.has_room(host.unsent(connection)) {
                return Flow::Pause;
            }
            let unread = input.len();
            let (id, mut request) = match frame::decode(input) {
                Ok(Some(call)) => call,
                Ok(None) => return Flow::Read,
                Err(error) => return self.hang_up(&error),
            };
            session.traffic.requests += 1;
            session.traffic.bytes_in += (unread - input.len()) as u64;
            let caller =
                session.admit(self.sessions.core, connection, id, host.now(), &mut request);
            let rights = session.rights;
            match self.check(role, rights, &request) {
                Ok(()) => self.dispatch(host, caller, request),
                Err(reply) => Context { host, sessions: &mut self.sessions }.reply(caller, reply),
            }
        }
        Flow::Close
    }

    fn sent(&mut self, host: &mut impl ServiceHost<Self::Message>, connection: ConnectionId) {
        self.readmit(host, connection);
    }

    fn closed(&mut self, connection: ConnectionId) {
        if let Some(session) = self.sessions.open.remove(&connection) {
            self.sessions.orphaned += session.in_progress();
            self.sessions.meter.closed.add(1);
        }
    }

    fn message(&mut self, host: &mut impl ServiceHost<Self::Message>, message: Self::Message) {
        let cx = &mut Context { host, sessions: &mut self.sessions };
        match message {
            ShellMessage::Reply(caller, reply) => cx.reply(caller, reply),
            ShellMessage::Taken(connection, id) => cx.write_taken(connection, id),
            ShellMessage::Publish(layout) => self.soft_state.publish(cx, layout),
            ShellMessage::Handler(message) => self.handler.message(cx, message),
            ShellMessage::SoftState(caller, request) => self.dispatch(host, caller, request),
            ShellMessage::Clients(caller, clients) => self.list_clients(host, caller, clients),
            ShellMessage::Defer(caller, request, bytes) => {
                let connection = caller.connection;
                if let Some(session) = self.sessions.of(&caller) {
                    session.defer(caller, request, bytes);
                    self.readmit(host, connection);
                }
            }
        }
    }

    fn completed(
        &mut self,
        host: &mut impl ServiceHost<Self::Message>,
        io: DriveIo,
        result: io::Result<()>,
    ) {
        self.handler.completed(&mut Context { host, sessions: &mut self.sessions }, io, result);
    }

    fn turn(&mut self, host: &mut impl ServiceHost<Self::Message>) -> Option<Instant> {
        while let Some(&(deadline, connection)) = self.handshakes.front() {
            if self.sessions.open.get(&connection).is_some_and(|session| session.role.is_none()) {
                if deadline > host.now() {
                    break;
                }
                self.hang_up(&"it is slow to greet");
                host.close(connection);
            }
            self.handshakes.pop_front();
        }
        let handshake = self.handshakes.front().map(|(deadline, _)| *deadline);
        let cx = &mut Context { host, sessions: &mut self.sessions };
        [self.handler.turn(cx), self.soft_state.turn(cx), handshake].into_iter().flatten().min()
    }

    fn stop(&mut self) -> bool {
        self.handler.stop()
    }
}
