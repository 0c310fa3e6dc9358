//! A reactor on a thread of its own.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use milonga_server::reactor::{
    ConnectionId, Drive, DriveIo, Flow, Reactor, ReactorError, Service, ServiceHost, Stopper,
    Threads,
};

/// Turns a hang into a failure.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// One of the calls of [`Service`], so that a test's service can be a closure.
pub(crate) enum Event<'a, M> {
    /// With the service's answer, which is to read on unless it changes that.
    Received(ConnectionId, &'a mut BytesMut, &'a mut Flow),
    Message(M),
    Completed(DriveIo, io::Result<()>),
    /// With the service's answer.
    Turn(&'a mut Option<Instant>),
}

type Behaviour<M> = Box<dyn FnMut(&mut dyn ServiceHost<M>, Event<M>) + Send>;

pub(crate) struct Script<M>(Behaviour<M>);

impl<M> Script<M> {
    pub(crate) fn new(on: impl FnMut(&mut dyn ServiceHost<M>, Event<M>) + Send + 'static) -> Self {
        Self(Box::new(on))
    }
}

impl<M: Send> Service for Script<M> {
    type Message = M;

    fn opened(&mut self, _: &mut impl ServiceHost<M>, _: ConnectionId) {}

    fn received(
        &mut self,
        host: &mut impl ServiceHost<M>,
        id: ConnectionId,
        input: &mut BytesMut,
    ) -> Flow {
        let mut flow = Flow::Read;
        self.0(host, Event::Received(id, input, &mut flow));
        flow
    }

    fn sent(&mut self, _: &mut impl ServiceHost<M>, _: ConnectionId) {}

    fn closed(&mut self, _: ConnectionId) {}

    fn message(&mut self, host: &mut impl ServiceHost<M>, message: M) {
        self.0(host, Event::Message(message));
    }

    fn completed(&mut self, host: &mut impl ServiceHost<M>, io: DriveIo, result: io::Result<()>) {
        self.0(host, Event::Completed(io, result));
    }

    fn turn(&mut self, host: &mut impl ServiceHost<M>) -> Option<Instant> {
        let mut deadline = None;
        self.0(host, Event::Turn(&mut deadline));
        deadline
    }

    fn stop(&mut self) -> bool {
        true
    }
}

pub(crate) fn bind(threads: usize) -> Reactor {
    let threads = Threads { count: threads.try_into().unwrap(), cpus: Vec::new() };
    Reactor::bind("127.0.0.1:0", threads).unwrap()
}

/// Stops when it is dropped.
pub(crate) struct Running {
    address: SocketAddr,
    stopper: Stopper,
    thread: Option<JoinHandle<Result<(), ReactorError>>>,
}

impl Running {
    pub(crate) fn start<M: Send + 'static>(drives: Vec<Drive>, cores: Vec<Script<M>>) -> Self {
        let reactor = bind(cores.len());
        let (address, stopper) = (reactor.address().unwrap(), reactor.stopper());
        let run = move || {
            let numbered = milonga_server::reactor::Drives::default();
            let _open: Vec<_> = drives.into_iter().map(|drive| numbered.add(drive)).collect();
            reactor.run(&numbered, cores)
        };
        Self { address, stopper, thread: Some(thread::spawn(run)) }
    }

    pub(crate) fn connect(&self) -> TcpStream {
        let socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        socket
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stopper.stop();
        let ended = self.thread.take().unwrap().join();
        assert!(
            matches!(ended, Ok(Ok(()))) || thread::panicking(),
            "the reactor failed: {ended:?}"
        );
    }
}
