//! A server that only sends back what it gets, on the loop that real servers run.

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use bytes::BytesMut;
use milonga_server::reactor::{ConnectionId, DriveIo, Drives, Flow, Reactor, Service, ServiceHost};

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

    /// Returns once the reactor is stopped.
    pub(crate) fn serve(self) -> io::Result<()> {
        self.reactor.run(&Drives::default(), vec![Echo]).map_err(io::Error::other)
    }
}

struct Echo;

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

    fn stop(&mut self) -> bool {
        true
    }

    fn turn(&mut self, _: &mut impl ServiceHost<()>) -> Option<Instant> {
        None
    }

    fn opened(&mut self, _: &mut impl ServiceHost<()>, _: ConnectionId) {}

    fn sent(&mut self, _: &mut impl ServiceHost<()>, _: ConnectionId) {}

    fn closed(&mut self, _: ConnectionId) {}

    fn message(&mut self, _: &mut impl ServiceHost<()>, (): ()) {}

    fn completed(&mut self, _: &mut impl ServiceHost<()>, _: DriveIo, _: io::Result<()>) {}
}
