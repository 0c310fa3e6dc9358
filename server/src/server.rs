//! From a connection's bytes to a handler's requests.

use std::collections::VecDeque;
use std::io;
use std::time::Instant;

use bytes::{Buf, BytesMut};
use milonga_reactor::{ConnectionId, DriveIo, Flow, Host, Service};
use milonga_wire::handshake::{Greeting, Role};
use milonga_wire::{ClusterId, ProcessId, Reply, Request, frame};

use crate::board::{self, Board};
use crate::context::{Letter, Sessions};
use crate::limits::{HANDSHAKE_TIMEOUT, MAX_CONNECTIONS, MAX_ORPHANED};
use crate::session::Session;
use crate::{Caller, Context, Mail};

/// Who a server is.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// Its cluster.
    pub cluster: ClusterId,
    /// This run of it.
    pub process: ProcessId,
    /// Its process id on its machine.
    pub pid: u32,
}

impl Identity {
    /// A new identity for this process.
    pub fn new(cluster: ClusterId) -> Self {
        Self { cluster, process: ProcessId::random(), pid: std::process::id() }
    }
}

/// What is particular to one kind of server, on one core. The methods mirror [`Service`]'s.
pub trait Handler {
    /// What its cores send each other.
    type Mail: Send;

    /// A request has come. Any layout in it is valid and of this cluster.
    fn request(&mut self, cx: &mut Context<Self::Mail>, caller: Caller, request: Request);

    /// Mail has come.
    fn mail(&mut self, cx: &mut Context<Self::Mail>, mail: Self::Mail);

    /// An I/O that it submitted has ended.
    fn completed(&mut self, _cx: &mut Context<Self::Mail>, _io: DriveIo, _result: io::Result<()>) {}

    /// A batch of events has ended. Returns when to call this again if nothing happens sooner.
    fn turn(&mut self, cx: &mut Context<Self::Mail>) -> Option<Instant>;

    /// The server is stopping. Called until it returns true.
    fn stop(&mut self) -> bool {
        true
    }
}

/// One core of a server.
pub struct Server<H> {
    handler: H,
    greeting: Greeting,
    max_connections: usize,
    sessions: Sessions,
    /// New connections, by when they must have sent their greeting.
    handshakes: VecDeque<(Instant, ConnectionId)>,
    board: Board,
}

impl<H: Handler> Server<H> {
    /// The cores of a server, one for each handler.
    pub fn cores(cluster: ClusterId, handlers: Vec<H>) -> Vec<Self> {
        let max_connections = MAX_CONNECTIONS / handlers.len().max(1);
        let core = |(core, handler)| Self {
            handler,
            greeting: Greeting::new(Role::Server, Some(cluster)),
            max_connections,
            sessions: Sessions { core, open: Default::default(), orphaned: 0 },
            handshakes: VecDeque::new(),
            board: Board::default(),
        };
        handlers.into_iter().enumerate().map(core).collect()
    }

    /// Reads the peer's greeting. The result is none until all of it has come.
    fn greet(
        &self,
        host: &mut impl Host<Mail<H::Mail>>,
        connection: ConnectionId,
        input: &mut BytesMut,
    ) -> Result<Option<Role>, milonga_wire::handshake::HandshakeError> {
        let Some(peer) = Greeting::decode(input)? else { return Ok(None) };
        input.advance(Greeting::LEN);
        if let Some(output) = host.output(connection) {
            output.extend(self.greeting.encode());
        }
        self.greeting.agree(&peer).map(|_| Some(peer.role))
    }

    fn check(&self, role: Role, request: &Request) -> Result<(), Reply> {
        if request.is_control() && role != Role::Control {
            return Err(Reply::invalid("only a control connection may ask this"));
        }
        if let Request::Announce(layout)
        | Request::Unit { op: milonga_wire::UnitOp::Install(layout), .. } = request
        {
            layout.validate().map_err(Reply::invalid)?;
            if Some(layout.cluster) != self.greeting.cluster {
                return Err(Reply::invalid("the layout is of another cluster"));
            }
        }
        Ok(())
    }

    fn dispatch(&mut self, host: &mut impl Host<Mail<H::Mail>>, caller: Caller, request: Request) {
        let cx = &mut Context { host, sessions: &mut self.sessions };
        match request {
            Request::Layout { .. } | Request::Gossip(_) if cx.sessions.core != board::CORE => {
                cx.host.post(board::CORE, Mail(Letter::Board(caller, request)));
            }
            Request::Layout { after, wait } => self.board.layout(cx, caller, after, wait),
            Request::Gossip(report) => cx.reply(caller, self.board.gossip(cx.now(), report)),
            request => self.handler.request(cx, caller, request),
        }
    }

    fn readmit(&mut self, host: &mut impl Host<Mail<H::Mail>>, connection: ConnectionId) {
        while let Some(session) = self.sessions.open.get_mut(&connection)
            && let Some((caller, request)) = session.readmit(host.unsent(connection))
        {
            self.dispatch(host, caller, request);
        }
    }
}

impl<H: Handler> Service for Server<H> {
    type Mail = Mail<H::Mail>;

    fn opened(&mut self, host: &mut impl Host<Self::Mail>, connection: ConnectionId) {
        if self.sessions.open.len() < self.max_connections {
            self.sessions.open.insert(connection, Session::default());
            self.handshakes.push_back((host.now() + HANDSHAKE_TIMEOUT, connection));
        } else {
            host.close(connection);
        }
    }

    fn received(
        &mut self,
        host: &mut impl Host<Self::Mail>,
        connection: ConnectionId,
        input: &mut BytesMut,
    ) -> Flow {
        let hang_up = |error: &dyn std::error::Error| {
            tracing::debug!("closing a connection: {error}");
            Flow::Close
        };
        while let Some(session) = self.sessions.open.get_mut(&connection) {
            let Some(role) = session.role else {
                match self.greet(host, connection, input) {
                    Ok(None) => return Flow::Read,
                    Ok(Some(Role::Client)) if self.sessions.orphaned > MAX_ORPHANED => {
                        return Flow::Close;
                    }
                    Ok(role) => self.sessions.open.entry(connection).or_default().role = role,
                    Err(error) => return hang_up(&error),
                }
                continue;
            };
            if !session.has_room(host.unsent(connection)) {
                return Flow::Pause;
            }
            let (id, mut request) = match frame::decode(input) {
                Ok(Some(call)) => call,
                Ok(None) => return Flow::Read,
                Err(error) => return hang_up(&error),
            };
            let caller = session.admit(self.sessions.core, connection, id, &mut request);
            match self.check(role, &request) {
                Ok(()) => self.dispatch(host, caller, request),
                Err(reply) => Context { host, sessions: &mut self.sessions }.reply(caller, reply),
            }
        }
        Flow::Close
    }

    fn sent(&mut self, host: &mut impl Host<Self::Mail>, connection: ConnectionId) {
        self.readmit(host, connection);
    }

    fn closed(&mut self, connection: ConnectionId) {
        let session = self.sessions.open.remove(&connection);
        self.sessions.orphaned += session.map_or(0, |session| session.in_progress());
    }

    fn mail(&mut self, host: &mut impl Host<Self::Mail>, Mail(letter): Self::Mail) {
        let cx = &mut Context { host, sessions: &mut self.sessions };
        match letter {
            Letter::Reply(caller, reply) => cx.reply(caller, reply),
            Letter::Publish(layout) => self.board.publish(cx, layout),
            Letter::Handler(mail) => self.handler.mail(cx, mail),
            Letter::Board(caller, request) => self.dispatch(host, caller, request),
            Letter::Defer(caller, request, bytes) => {
                let connection = caller.connection;
                if let Some(session) = self.sessions.of(&caller) {
                    session.defer(caller, request, bytes);
                    self.readmit(host, connection);
                }
            }
        }
    }

    fn completed(&mut self, host: &mut impl Host<Self::Mail>, io: DriveIo, result: io::Result<()>) {
        self.handler.completed(&mut Context { host, sessions: &mut self.sessions }, io, result);
    }

    fn turn(&mut self, host: &mut impl Host<Self::Mail>) -> Option<Instant> {
        while let Some(&(deadline, connection)) = self.handshakes.front() {
            if self.sessions.open.get(&connection).is_some_and(|session| session.role.is_none()) {
                if deadline > host.now() {
                    break;
                }
                host.close(connection);
            }
            self.handshakes.pop_front();
        }
        let handshake = self.handshakes.front().map(|(deadline, _)| *deadline);
        let cx = &mut Context { host, sessions: &mut self.sessions };
        [self.handler.turn(cx), self.board.turn(cx), handshake].into_iter().flatten().min()
    }

    fn stop(&mut self) -> bool {
        self.handler.stop()
    }
}
