//! TLS, between a server and its host. The server sees only plain bytes, and none of a connection
//! until its certificate has set its rights, or after that certificate has been revoked.

use std::io::{self, BufRead, ErrorKind, Write};
use std::mem;
use std::time::{Duration, Instant};

use crate::reactor::{ConnectionId, DriveIo, Flow, Host, Service};
use bytes::{Buf, BytesMut};
use foldhash::HashMap;
use milonga_protocol::tls::{Admission, Credentials, Handshake, Role};
use rustls::ServerConnection;

use crate::shell::{Handler, Mail, Server};

/// An output buffer that grew past this is not kept.
const MAX_KEPT_OUTPUT: usize = 1 << 20;
/// The longest that an idle core keeps a connection whose certificate is no longer trusted.
const WITHDRAWAL_DELAY: Duration = Duration::from_secs(1);

enum Stage {
    Handshake(Handshake),
    Admitted(Admission),
}

struct Link {
    tls: ServerConnection,
    stage: Stage,
    /// Decrypted, and not yet taken by the server. It leaves while the server reads it.
    input: BytesMut,
    /// Written by the server, and not yet encrypted.
    output: Vec<u8>,
    is_listed: bool,
}

impl Link {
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
struct Links {
    open: HashMap<ConnectionId, Link>,
    /// Those that may have something to send.
    listed: Vec<ConnectionId>,
}

/// The host that the server sees.
struct Plain<'a, H> {
    host: &'a mut H,
    links: &'a mut Links,
}

impl<H> Plain<'_, H> {
    fn flush<M>(&mut self, connection: ConnectionId)
    where
        H: Host<M>,
    {
        let Some(link) = self.links.open.get_mut(&connection) else { return };
        link.is_listed = false;
        if self.host.output(connection).is_some_and(|sink| link.encrypt(sink).is_err()) {
            self.host.close(connection);
        }
    }
}

impl<M, H: Host<M>> Host<M> for Plain<'_, H> {
    fn now(&self) -> Instant {
        self.host.now()
    }

    fn output(&mut self, connection: ConnectionId) -> Option<&mut Vec<u8>> {
        let link = self.links.open.get_mut(&connection)?;
        if !mem::replace(&mut link.is_listed, true) {
            self.links.listed.push(connection);
        }
        Some(&mut link.output)
    }

    fn unsent(&self, connection: ConnectionId) -> usize {
        let plain = self.links.open.get(&connection).map_or(0, |link| link.output.len());
        plain + self.host.unsent(connection)
    }

    fn close(&mut self, connection: ConnectionId) {
        self.flush(connection);
        self.host.close(connection);
    }

    fn post(&mut self, core: usize, mail: M) {
        self.host.post(core, mail);
    }

    fn submit(&mut self, io: DriveIo) {
        self.host.submit(io);
    }
}

/// One core of a server that speaks TLS. The server's own limits on connections and on the time
/// to greet cover the handshake.
pub(crate) struct Secure<H> {
    server: Server<H>,
    credentials: Credentials,
    /// What [`Credentials::withdrawals`] was when the links were last checked.
    withdrawals: u64,
    links: Links,
}

impl<H: Handler> Secure<H> {
    pub(crate) fn new(server: Server<H>, credentials: Credentials) -> Self {
        Self { server, credentials, withdrawals: 0, links: Links::default() }
    }

    fn close_withdrawn(&mut self, host: &mut impl Host<Mail<H::Mail>>) {
        let withdrawals = self.credentials.withdrawals();
        if mem::replace(&mut self.withdrawals, withdrawals) == withdrawals {
            return;
        }
        for (connection, link) in &self.links.open {
            if let Stage::Admitted(admission) = &link.stage
                && let Err(error) = admission.check()
            {
                self.server.hang_up(&error);
                host.close(*connection);
            }
        }
    }

    fn receive(
        &mut self,
        host: &mut impl Host<Mail<H::Mail>>,
        connection: ConnectionId,
        received: &mut BytesMut,
    ) -> io::Result<Flow> {
        let link = self.links.open.get_mut(&connection).ok_or(ErrorKind::NotConnected)?;
        link.decrypt(received)?;
        match &link.stage {
            Stage::Handshake(_) if link.tls.is_handshaking() => return Ok(Flow::Read),
            Stage::Handshake(handshake) => {
                let admission = handshake.admit_client(&link.tls)?;
                self.server.grant(connection, admission.role().and_then(Role::rights));
                link.stage = Stage::Admitted(admission);
            }
            Stage::Admitted(admission) => admission.check()?,
        }
        let mut input = mem::take(&mut link.input);
        let plain = &mut Plain { host, links: &mut self.links };
        let flow = self.server.received(plain, connection, &mut input);
        self.links.open.entry(connection).and_modify(|link| link.input = input);
        Ok(flow)
    }
}

impl<H: Handler> Service for Secure<H> {
    type Mail = Mail<H::Mail>;

    fn opened(&mut self, host: &mut impl Host<Self::Mail>, connection: ConnectionId) {
        let handshake = self.credentials.handshake();
        let Ok(mut tls) = ServerConnection::new(handshake.accepting()) else {
            return host.close(connection);
        };
        // The connection's budget bounds what is unsent.
        tls.set_buffer_limit(None);
        let (input, output) = Default::default();
        let link =
            Link { tls, stage: Stage::Handshake(handshake), input, output, is_listed: false };
        self.links.open.insert(connection, link);
        self.server.opened(&mut Plain { host, links: &mut self.links }, connection);
    }

    fn received(
        &mut self,
        host: &mut impl Host<Self::Mail>,
        connection: ConnectionId,
        input: &mut BytesMut,
    ) -> Flow {
        let flow = self.receive(host, connection, input);
        let flow = flow.unwrap_or_else(|error| self.server.hang_up(&error));
        // The handshake has words of its own, and an alert must leave before the socket closes.
        let link = self.links.open.get(&connection);
        if flow == Flow::Close || link.is_some_and(|link| link.tls.wants_write()) {
            Plain { host, links: &mut self.links }.flush(connection);
        }
        flow
    }

    fn sent(&mut self, host: &mut impl Host<Self::Mail>, connection: ConnectionId) {
        self.server.sent(&mut Plain { host, links: &mut self.links }, connection);
    }

    fn closed(&mut self, connection: ConnectionId) {
        self.links.open.remove(&connection);
        self.server.closed(connection);
    }

    fn mail(&mut self, host: &mut impl Host<Self::Mail>, mail: Self::Mail) {
        self.server.mail(&mut Plain { host, links: &mut self.links }, mail);
    }

    fn completed(&mut self, host: &mut impl Host<Self::Mail>, io: DriveIo, result: io::Result<()>) {
        self.server.completed(&mut Plain { host, links: &mut self.links }, io, result);
    }

    /// All of a batch's replies to one connection are encrypted together, so that they share
    /// records.
    fn turn(&mut self, host: &mut impl Host<Self::Mail>) -> Option<Instant> {
        self.close_withdrawn(host);
        let next_check = (!self.links.open.is_empty()).then(|| host.now() + WITHDRAWAL_DELAY);
        let mut plain = Plain { host, links: &mut self.links };
        let deadline = self.server.turn(&mut plain);
        while let Some(connection) = plain.links.listed.pop() {
            plain.flush(connection);
        }
        deadline.into_iter().chain(next_check).min()
    }

    fn stop(&mut self) -> bool {
        self.server.stop()
    }
}
