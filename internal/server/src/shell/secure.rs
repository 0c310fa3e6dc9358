//! TLS, between a server and its host. The server sees only plain bytes, and none of a connection
//! until its certificate has set its rights, or after that certificate has been revoked.

use std::io::{self, BufRead, ErrorKind, Write};
use std::mem;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::reactor::{ConnectionId, DriveIo, Flow, Service, ServiceHost};
use bytes::{Buf, BytesMut};
use foldhash::HashMap;
use milonga_protocol::tls::{Admission, Credentials, Handshake};
use rustls::ServerConnection;

use crate::shell::{Handler, ServerCore, ShellMessage};

/// An output buffer that grew past this is not kept.
const MAX_KEPT_OUTPUT: usize = 1 << 20;
/// The longest that an idle core keeps a connection whose certificate is no longer trusted.
const WITHDRAWAL_DELAY: Duration = Duration::from_secs(1);

enum TlsStage {
    Handshake(Handshake),
    Admitted(Admission),
}

struct TlsConnection {
    tls: ServerConnection,
    stage: TlsStage,
    /// Decrypted, and not yet taken by the server. It leaves while the server reads it.
    input: BytesMut,
    /// Written by the server, and not yet encrypted.
    output: Vec<u8>,
    is_listed: bool,
}

impl TlsConnection {
    /// Takes all of `received`.
    fn decrypt(&mut self, received: &mut BytesMut) -> io::Result<()> {
        self.input.reserve(received.len());
        while !received.is_empty() {
            if self.tls.read_tls(&mut received.reader())? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            let mut ready =
                self.tls.process_new_packets().map_err(io::Error::other)?.plaintext_bytes_to_read();
            let mut reader = self.tls.reader();
            while ready > 0 {
                let record = reader.fill_buf()?;
                self.input.extend_from_slice(record);
                let taken = record.len();
                reader.consume(taken);
                ready -= taken;
            }
        }
        Ok(())
    }

    fn encrypt(&mut self, sink: &mut Vec<u8>) -> io::Result<()> {
        self.tls.writer().write_all(&self.output)?;
        self.output.clear();
        self.output.shrink_to(MAX_KEPT_OUTPUT);
        while self.tls.wants_write() {
            self.tls.write_tls(sink)?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct TlsConnections {
    open: HashMap<ConnectionId, TlsConnection>,
    /// Those that may have something to send.
    listed: Vec<ConnectionId>,
}

/// The host that the server sees.
struct Plain<'a, H> {
    host: &'a mut H,
    connections: &'a mut TlsConnections,
}

impl<H> Plain<'_, H> {
    fn flush<M>(&mut self, connection: ConnectionId)
    where
        H: ServiceHost<M>,
    {
        let Some(secured) = self.connections.open.get_mut(&connection) else { return };
        secured.is_listed = false;
        if self.host.output(connection).is_some_and(|sink| secured.encrypt(sink).is_err()) {
            self.host.close(connection);
        }
    }
}

impl<M, H: ServiceHost<M>> ServiceHost<M> for Plain<'_, H> {
    fn now(&self) -> Instant {
        self.host.now()
    }

    fn wall_clock(&self) -> std::time::SystemTime {
        self.host.wall_clock()
    }

    fn peer(&self, connection: ConnectionId) -> Option<SocketAddr> {
        self.host.peer(connection)
    }

    fn output(&mut self, connection: ConnectionId) -> Option<&mut Vec<u8>> {
        let secured = self.connections.open.get_mut(&connection)?;
        if !mem::replace(&mut secured.is_listed, true) {
            self.connections.listed.push(connection);
        }
        Some(&mut secured.output)
    }

    fn unsent(&self, connection: ConnectionId) -> usize {
        let plain =
            self.connections.open.get(&connection).map_or(0, |secured| secured.output.len());
        plain + self.host.unsent(connection)
    }

    fn close(&mut self, connection: ConnectionId) {
        self.flush(connection);
        self.host.close(connection);
    }

    fn post(&mut self, core: usize, message: M) {
        self.host.post(core, message);
    }

    fn submit(&mut self, io: DriveIo) {
        self.host.submit(io);
    }
}

/// One core of a server that speaks TLS. The server's own limits on connections and on the time
/// to greet cover the handshake.
pub(crate) struct Secure<H> {
    server: ServerCore<H>,
    credentials: Credentials,
    /// What [`Credentials::withdrawals`] was when the connections were last checked.
    withdrawals: u64,
    connections: TlsConnections,
}

impl<H: Handler> Secure<H> {
    pub(crate) fn new(server: ServerCore<H>, credentials: Credentials) -> Self {
        Self { server, credentials, withdrawals: 0, connections: TlsConnections::default() }
    }

    fn close_withdrawn(&mut self, host: &mut impl ServiceHost<ShellMessage<H::Message>>) {
        let withdrawals = self.credentials.withdrawals();
        if mem::replace(&mut self.withdrawals, withdrawals) == withdrawals {
            return;
        }
        for (connection, secured) in &self.connections.open {
            if let TlsStage::Admitted(admission) = &secured.stage
                && let Err(error) = admission.check()
            {
                self.server.hang_up(&error);
                host.close(*connection);
            }
        }
    }

    fn receive(
        &mut self,
        host: &mut impl ServiceHost<ShellMessage<H::Message>>,
        connection: ConnectionId,
        received: &mut BytesMut,
    ) -> io::Result<Flow> {
        let secured = self.connections.open.get_mut(&connection).ok_or(ErrorKind::NotConnected)?;
        secured.decrypt(received)?;
        match &secured.stage {
            TlsStage::Handshake(_) if secured.tls.is_handshaking() => return Ok(Flow::Read),
            TlsStage::Handshake(handshake) => {
                let admission = handshake.admit_client(&secured.tls)?;
                self.server.admit(connection, &admission);
                secured.stage = TlsStage::Admitted(admission);
            }
            TlsStage::Admitted(admission) => admission.check()?,
        }
        let mut input = mem::take(&mut secured.input);
        let plain = &mut Plain { host, connections: &mut self.connections };
        let flow = self.server.received(plain, connection, &mut input);
        self.connections.open.entry(connection).and_modify(|secured| secured.input = input);
        Ok(flow)
    }
}

impl<H: Handler> Service for Secure<H> {
    type Message = ShellMessage<H::Message>;

    fn opened(&mut self, host: &mut impl ServiceHost<Self::Message>, connection: ConnectionId) {
        let handshake = self.credentials.handshake();
        let Ok(mut tls) = ServerConnection::new(handshake.accepting()) else {
            return host.close(connection);
        };
        // The connection's budget bounds what is unsent.
        tls.set_buffer_limit(None);
        let (input, output) = Default::default();
        let secured = TlsConnection {
            tls,
            stage: TlsStage::Handshake(handshake),
            input,
            output,
            is_listed: false,
        };
        self.connections.open.insert(connection, secured);
        self.server.opened(&mut Plain { host, connections: &mut self.connections }, connection);
    }

    fn received(
        &mut self,
        host: &mut impl ServiceHost<Self::Message>,
        connection: ConnectionId,
        input: &mut BytesMut,
    ) -> Flow {
        let flow = self.receive(host, connection, input);
        let flow = flow.unwrap_or_else(|error| self.server.hang_up(&error));
        // The handshake has words of its own, and an alert must leave before the socket closes.
        let secured = self.connections.open.get(&connection);
        if flow == Flow::Close || secured.is_some_and(|secured| secured.tls.wants_write()) {
            Plain { host, connections: &mut self.connections }.flush(connection);
        }
        flow
    }

    fn sent(&mut self, host: &mut impl ServiceHost<Self::Message>, connection: ConnectionId) {
        self.server.sent(&mut Plain { host, connections: &mut self.connections }, connection);
    }

    fn closed(&mut self, connection: ConnectionId) {
        self.connections.open.remove(&connection);
        self.server.closed(connection);
    }

    fn message(&mut self, host: &mut impl ServiceHost<Self::Message>, message: Self::Message) {
        self.server.message(&mut Plain { host, connections: &mut self.connections }, message);
    }

    fn completed(
        &mut self,
        host: &mut impl ServiceHost<Self::Message>,
        io: DriveIo,
        result: io::Result<()>,
    ) {
        self.server.completed(&mut Plain { host, connections: &mut self.connections }, io, result);
    }

    /// All of a batch's replies to one connection are encrypted together, so that they share
    /// records.
    fn turn(&mut self, host: &mut impl ServiceHost<Self::Message>) -> Option<Instant> {
        self.close_withdrawn(host);
        let next_check = (!self.connections.open.is_empty()).then(|| host.now() + WITHDRAWAL_DELAY);
        let mut plain = Plain { host, connections: &mut self.connections };
        let deadline = self.server.turn(&mut plain);
        while let Some(connection) = plain.connections.listed.pop() {
            plain.flush(connection);
        }
        deadline.into_iter().chain(next_check).min()
    }

    fn stop(&mut self) -> bool {
        self.server.stop()
    }
}
