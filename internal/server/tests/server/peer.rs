//! A blocking client.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::BytesMut;
use milonga_protocol::wire::frame::{self, CallId};
use milonga_protocol::wire::handshake::Greeting;
use milonga_protocol::wire::{Reply, Request};

/// Turns a hang into a failure. It is less than the longest wait, so a lost wake-up is one too.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);

pub(crate) struct Peer {
    socket: TcpStream,
    input: BytesMut,
    calls: CallId,
}

impl Peer {
    pub(crate) fn connect(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { socket, input: BytesMut::new(), calls: 0 }
    }

    /// The same connection, to send on while another thread receives.
    pub(crate) fn sender(&self) -> Self {
        Self { socket: self.socket.try_clone().unwrap(), input: BytesMut::new(), calls: self.calls }
    }

    /// Where the server sees it come from.
    pub(crate) fn address(&self) -> SocketAddr {
        self.socket.local_addr().unwrap()
    }

    /// Gives the server's greeting.
    pub(crate) fn greet(&mut self, greeting: Greeting) -> Greeting {
        self.write(&greeting.encode());
        let mut answer = [0; Greeting::LEN];
        self.socket.read_exact(&mut answer).unwrap();
        Greeting::decode(&answer).unwrap().unwrap()
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).unwrap();
    }

    /// Sends requests, whose ids count up from zero over the life of the connection.
    pub(crate) fn send(&mut self, requests: impl IntoIterator<Item = Request>) {
        let mut output = Vec::new();
        for request in requests {
            frame::encode(self.calls, &request, &mut output);
            self.calls += 1;
        }
        self.write(&output);
    }

    /// The next reply, or none once the server has hung up.
    pub(crate) fn receive(&mut self) -> Option<(CallId, Reply)> {
        let mut bytes = [0; 1 << 16];
        loop {
            if let Some(reply) = frame::decode(&mut self.input).unwrap() {
                return Some(reply);
            }
            match self.socket.read(&mut bytes) {
                Ok(0) => return None,
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return None,
                count => self.input.extend_from_slice(&bytes[..count.unwrap()]),
            }
        }
    }

    /// Makes a call, whose reply must be the next to come.
    pub(crate) fn call(&mut self, request: Request) -> Reply {
        self.send([request]);
        let (id, reply) = self.receive().expect("the server hung up");
        assert_eq!(id, self.calls - 1);
        reply
    }

    pub(crate) fn stop_sending(&mut self) {
        self.socket.shutdown(std::net::Shutdown::Write).unwrap();
    }
}
