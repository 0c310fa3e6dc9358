//! A server that only sends back what it gets, on the loop that real servers run.

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use bytes::BytesMut;
use milonga_server::reactor::{
    ConnectionId, DriveIo, Drives, Flow, Reactor, Service, ServiceHost, Stopper,
};

use crate::loopback::one_loop;

pub(crate) struct EchoServer {
    pub(crate) address: SocketAddr,
    pub(crate) reactor: Reactor,
}

impl EchoServer {
    pub(crate) fn bind() -> io::Result<Self> {
        let reactor = one_loop()?;
        Ok(Self { address: reactor.address()?, reactor })
    }

    /// Returns once so many connections have closed, or the reactor is stopped.
    pub(crate) fn serve(self, connections: usize) -> io::Result<()> {
        let echo = Echo { left: connections, stopper: self.reactor.stopper() };
        self.reactor.run(&Drives::default(), vec![echo]).map_err(io::Error::other)
    }
}

struct Echo {
    left: usize,
    stopper: Stopper,
}

impl Service for Echo {
    type Message = ();

    fn received(
        &mut self,
        host: &mut impl ServiceHost<()>,
        id: ConnectionId,
        input: &mut BytesMut,
    ) -> Flow {
        if let Some(output) = host.output(id) {
            output.extend_from_slice(input);
        }
        input.clear();
        Flow::Read
    }

    fn closed(&mut self, _: ConnectionId) {
        self.left = self.left.saturating_sub(1);
        if self.left == 0 {
            self.stopper.stop();
        }
    }

    fn stop(&mut self) -> bool {
        true
    }

    fn turn(&mut self, _: &mut impl ServiceHost<()>) -> Option<Instant> {
        None
    }

    fn opened(&mut self, _: &mut impl ServiceHost<()>, _: ConnectionId) {}

    fn sent(&mut self, _: &mut impl ServiceHost<()>, _: ConnectionId) {}

    fn message(&mut self, _: &mut impl ServiceHost<()>, (): ()) {}

    fn completed(&mut self, _: &mut impl ServiceHost<()>, _: DriveIo, _: io::Result<()>) {}
}
