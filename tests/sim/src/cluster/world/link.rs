//! A turmoil socket that obeys the fabric.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use milonga_protocol::transport::{Network, Socket};
use milonga_protocol::wire::Address;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use turmoil::net::{TcpListener, TcpStream};

use super::fabric::State;
use super::machine::PORT;
use super::{Fabric, Machine, Power};
use crate::cluster::TICK;

/// One end of a connection. Bytes that meet a partition arrive when it ends, as retransmitted ones
/// do, even if their sender has long given up.
pub(super) struct Link {
    stream: TcpStream,
    fabric: Fabric,
    machine: Machine,
    pub(super) peer: Machine,
    /// The peer's outages when the connection was made. After one more, it has forgotten it.
    outages: u32,
    /// To wait to read, and to write.
    tickets: [u64; 2],
}

impl Link {
    fn new(stream: TcpStream, interface: &Interface, (peer, outages): (Machine, u32)) -> Self {
        let Interface { fabric, machine } = interface.clone();
        let tickets = [(); 2].map(|()| fabric.state().ticket());
        Self { stream, fabric, machine, peer, outages, tickets }
    }
}

/// A machine's way onto the network.
#[derive(Clone)]
pub(in crate::cluster) struct Interface {
    pub(in crate::cluster) fabric: Fabric,
    pub(in crate::cluster) machine: Machine,
}

/// Where turmoil has a machine's server. Each client has a port of the script's host.
fn socket_of(machine: Machine) -> (String, u16) {
    match machine {
        Machine::Client(number) => ("script".into(), PORT + number as u16),
        _ => (machine.to_string(), PORT),
    }
}

impl Interface {
    /// The connections that others make to this machine.
    pub(in crate::cluster) async fn listen(
        self,
    ) -> BoxStream<'static, io::Result<Box<dyn Socket>>> {
        let listener = TcpListener::bind(("0.0.0.0", socket_of(self.machine).1)).await;
        let listener = listener.expect("the port is free");
        Box::pin(stream::unfold((self, listener), async |(this, listener)| {
            let link = async { this.accept(listener.accept().await?.0).await }.await;
            Some((link.map(|link| Box::new(link) as Box<dyn Socket>), (this, listener)))
        }))
    }

    /// Clients share one turmoil host, since each host costs CPU in every tick. So a caller's
    /// first bytes say who it is.
    pub(super) async fn accept(&self, mut stream: TcpStream) -> io::Result<Link> {
        let number = stream.read_u32().await?;
        let caller = self.fabric.state().callers[number as usize];
        Ok(Link::new(stream, self, caller))
    }

    async fn dial(&self, address: &Address) -> io::Result<Link> {
        let (Self { fabric, machine }, peer) = (self, Machine::at(address));
        let (mut stream, server) = loop {
            fabric
                .until(|state| state.reaches(*machine, peer) && state.reaches(peer, *machine))
                .await;
            let server = fabric.state().condition(peer);
            let has_left = matches!(peer, Machine::Node(_) | Machine::Sequencer(_))
                && *address != peer.address_after(fabric.state().renumberings);
            if server.power == Power::Killed || has_left {
                tokio::time::sleep(TICK).await;
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            let has_stopped = |state: &State| {
                let now = state.condition(peer);
                now.power != Power::Running || now.starts != server.starts
            };
            tokio::select! {
                biased;
                () = fabric.until(has_stopped) => {}
                stream = TcpStream::connect(socket_of(peer)) => break (stream?, server),
            }
        };
        let number = {
            let mut state = fabric.state();
            let caller = (*machine, state.condition(*machine).outages);
            state.callers.push(caller);
            state.callers.len() - 1
        };
        stream.write_u32(number as u32).await?;
        Ok(Link::new(stream, self, (peer, server.outages)))
    }
}

impl Network for Interface {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        let dial = async { Ok(Box::new(self.dial(address).await?) as Box<dyn Socket>) };
        Box::pin(self.fabric.while_awake(self.machine, dial))
    }
}

impl AsyncRead for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let outages = ready!(self.fabric.poll(cx, self.tickets[0], |state| {
            let can_hear =
                state.reaches(self.peer, self.machine) && !state.condition(self.machine).paused;
            can_hear.then(|| state.condition(self.peer).outages)
        }));
        if outages != self.outages {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Link {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let is_awake = |state: &State| (!state.condition(self.machine).paused).then_some(());
        ready!(self.fabric.poll(cx, self.tickets[1], is_awake));
        match Pin::new(&mut self.stream).poll_write(cx, bytes) {
            // A reset is for the reader to find, once the fabric lets it through.
            Poll::Ready(Err(_)) => Poll::Ready(Ok(bytes.len())),
            other => other,
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
