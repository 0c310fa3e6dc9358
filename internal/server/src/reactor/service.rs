//! The contract between a server's logic and whatever runs it.

use std::io;
use std::net::SocketAddr;
use std::time::{Instant, SystemTime};

use bytes::BytesMut;

use crate::reactor::Buffer;

/// A connection of one core. Ids are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

/// What a service wants next from a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// More bytes.
    Read,
    /// No more bytes for now. It is offered the same input again whenever output has been sent.
    Pause,
    /// To close it, once its output has been offered to the socket.
    Close,
}

/// A read or a durable write of whole blocks.
#[derive(Debug)]
pub struct DriveIo {
    /// Which of the server's drives.
    pub drive: usize,
    /// The byte at which it starts.
    pub position: u64,
    /// Whether it writes. A write that completes is durable.
    pub write: bool,
    /// The bytes to write, or the room to read into.
    pub buffer: Buffer,
    /// Tells the service what the I/O was for.
    pub tag: u64,
}

/// What a service can do to the world. `M` is what its cores send each other.
pub trait ServiceHost<M> {
    /// When the current batch of events began.
    fn now(&self) -> Instant;

    /// What the machine's wall clock says, which may be anything.
    fn wall_clock(&self) -> SystemTime {
        SystemTime::now()
    }
    /// Where a connection comes from, if that is known.
    fn peer(&self, _connection: ConnectionId) -> Option<SocketAddr> {
        None
    }
    /// Where to add bytes for a connection, or none if it has closed.
    fn output(&mut self, connection: ConnectionId) -> Option<&mut Vec<u8>>;
    /// The bytes of a connection's output that its socket has not yet taken.
    fn unsent(&self, connection: ConnectionId) -> usize;
    /// Closes a connection now. [`Service::closed`] follows.
    fn close(&mut self, connection: ConnectionId);
    /// Sends a message to a core, which may be this one. Messages between two cores keep their
    /// order.
    fn post(&mut self, core: usize, message: M);
    /// Starts an I/O. I/Os complete in any order.
    fn submit(&mut self, io: DriveIo);
}

/// The logic of one core of a server.
pub trait Service {
    /// What its cores send each other.
    type Message: Send;

    /// A connection was accepted.
    fn opened(&mut self, host: &mut impl ServiceHost<Self::Message>, connection: ConnectionId);

    /// A connection has input. What the service leaves in `input` is offered again.
    fn received(
        &mut self,
        host: &mut impl ServiceHost<Self::Message>,
        connection: ConnectionId,
        input: &mut BytesMut,
    ) -> Flow;

    /// A connection's socket took some of its output.
    fn sent(&mut self, host: &mut impl ServiceHost<Self::Message>, connection: ConnectionId);

    /// A connection has closed.
    fn closed(&mut self, connection: ConnectionId);

    /// A message has come.
    fn message(&mut self, host: &mut impl ServiceHost<Self::Message>, message: Self::Message);

    /// An I/O has moved all of its bytes, or has failed for good. The host has already seen it
    /// through any short transfer or transient error, as [`Transfer`](crate::reactor::Transfer)
    /// does.
    fn completed(
        &mut self,
        host: &mut impl ServiceHost<Self::Message>,
        io: DriveIo,
        result: io::Result<()>,
    );

    /// A batch of events has ended, so what they asked for can now be done together. Returns the
    /// time at which to call this again if nothing happens sooner.
    fn turn(&mut self, host: &mut impl ServiceHost<Self::Message>) -> Option<Instant>;

    /// The server is stopping. Called before each turn from then on, until it returns true.
    fn stop(&mut self) -> bool;
}
