//! The loop of one core.

use std::collections::VecDeque;
use std::io;
use std::mem;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Weak;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use foldhash::HashMap;

use crate::reactor::connection::AcceptedSocket;
use crate::reactor::inbox::{Inbox, InboxItem};
use crate::reactor::pace::Held;
use crate::reactor::ring::{Ring, RingOp};
use crate::reactor::{ConnectionId, Drive, DriveIo, Drives, Flow, Service, ServiceHost, Stopper};
use milonga_protocol::transport::{Permit, Quota};

/// Completions that are handled before their output is sent. A longer batch would leave the peer
/// and the drive idle meanwhile, and its bytes would fall out of the CPU's cache.
const BATCH: usize = 48;
/// How soon to try again when a core's inbox is full.
const INBOX_RETRY: Duration = Duration::from_micros(100);
/// How soon to accept again after a failure, which is usually a lack of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// What the cores of a server share.
pub(crate) struct ServerShared<'a, M> {
    pub(crate) listener: &'a TcpListener,
    pub(crate) quota: &'a Quota,
    pub(crate) drives: &'a Drives,
    pub(crate) inboxes: Vec<Inbox<M>>,
    pub(crate) stopper: &'a Stopper,
}

/// The [`ServiceHost`] of one core. It only collects what the service asks for, so that all of a
/// batch goes to the kernel in one system call.
struct CoreHost<M> {
    now: Instant,
    connections: HashMap<ConnectionId, AcceptedSocket>,
    with_output: Vec<ConnectionId>,
    to_close: Vec<ConnectionId>,
    to_submit: Vec<DriveIo>,
    /// For each core, what its inbox has not taken. That comes from requests that were admitted, so
    /// it is as bounded as those.
    outboxes: Vec<VecDeque<InboxItem<M>>>,
}

impl<M> ServiceHost<M> for CoreHost<M> {
    fn now(&self) -> Instant {
        self.now
    }

    fn peer(&self, id: ConnectionId) -> Option<SocketAddr> {
        self.connections.get(&id)?.socket().peer_addr().ok()
    }

    fn output(&mut self, id: ConnectionId) -> Option<&mut Vec<u8>> {
        let connection = self.connections.get_mut(&id)?;
        if !mem::replace(&mut connection.listed, true) {
            self.with_output.push(id);
        }
        Some(&mut connection.output)
    }

    fn unsent(&self, id: ConnectionId) -> usize {
        self.connections
            .get(&id)
            .map_or(0, |connection| connection.output.len() + connection.sending)
    }

    fn close(&mut self, id: ConnectionId) {
        self.to_close.push(id);
    }

    fn post(&mut self, core: usize, message: M) {
        self.outboxes[core].push_back(InboxItem::Message(message));
    }

    fn submit(&mut self, io: DriveIo) {
        self.to_submit.push(io);
    }
}

pub(crate) struct EventLoop<'a, S: Service> {
    index: usize,
    shared: &'a ServerShared<'a, S::Message>,
    ring: Ring,
    core: CoreHost<S::Message>,
    service: S,
    known_drives: Vec<Weak<Drive>>,
    held: Held,
    opened: u64,
    accepted: usize,
    /// When to start accepting, if this core should be and is not.
    accept_at: Option<Instant>,
}

impl<'a, S: Service> EventLoop<'a, S> {
    pub(crate) fn new(
        index: usize,
        shared: &'a ServerShared<'a, S::Message>,
        ring: Ring,
        service: S,
    ) -> Self {
        let now = Instant::now();
        let core = CoreHost {
            now,
            connections: HashMap::default(),
            with_output: Vec::new(),
            to_close: Vec::new(),
            to_submit: Vec::new(),
            outboxes: shared.inboxes.iter().map(|_| VecDeque::new()).collect(),
        };
        let accept_at = (index == 0).then_some(now);
        Self {
            index,
            shared,
            ring,
            core,
            service,
            known_drives: Vec::new(),
            held: Held::default(),
            opened: 0,
            accepted: 0,
            accept_at,
        }
    }

    pub(crate) fn run(mut self) -> io::Result<()> {
        let ServerShared { stopper, inboxes, .. } = self.shared;
        let (doorbell, inbox) = (stopper.doorbell(self.index), &inboxes[self.index]);
        self.ring.start(RingOp::Doorbell(doorbell.fd(), Box::default()));
        loop {
            let stopping = stopper.is_stopping();
            if !stopper.may_go_on() || (stopping && self.service.stop()) {
                return Ok(());
            }
            let deadline = self.service.turn(&mut self.core);
            self.act();
            let is_stuck = self.send_messages();

            let retry = is_stuck.then(|| self.core.now + INBOX_RETRY);
            let deadline =
                [deadline, retry, self.accept_at, self.held.next_due()].into_iter().flatten().min();
            let idle =
                doorbell.may_sleep(|| !inbox.is_empty() || stopper.is_stopping() != stopping);
            let timeout = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            self.ring.wait(if idle { timeout } else { Some(Duration::ZERO) })?;
            doorbell.awake();

            self.core.now = Instant::now();
            for _ in 0..BATCH {
                let Some((operation, result)) = self.ring.completion() else { break };
                self.complete(operation, result)?;
            }
            while let Some(io) = self.held.release(self.core.now) {
                self.service.completed(&mut self.core, io, Ok(()));
            }
            for item in (0..inbox.len()).map_while(|_| inbox.pop()) {
                match item {
                    InboxItem::Connection(stream, permit) => self.adopt(stream, permit),
                    InboxItem::Message(message) => self.service.message(&mut self.core, message),
                }
            }
        }
    }

    /// Carries out what the service asked for.
    fn act(&mut self) {
        if self.accept_at.take_if(|at| *at <= self.core.now).is_some() {
            self.ring.start(RingOp::Accept(self.shared.listener.as_raw_fd(), None));
        }
        for id in self.core.to_close.drain(..) {
            if let Some(connection) = self.core.connections.remove(&id) {
                connection.shut_down();
                self.service.closed(id);
            }
        }
        for id in self.core.with_output.drain(..) {
            let Some(connection) = self.core.connections.get_mut(&id) else { continue };
            connection.listed = false;
            if let Some(output) = connection.take_output() {
                self.ring.start(RingOp::Send(id, connection.socket(), output, 0));
            }
        }
        for io in self.core.to_submit.drain(..) {
            let drive = self.shared.drives.get(&mut self.known_drives, io.drive);
            let pacer = drive.as_ref().and_then(|drive| drive.pacer());
            let due = pacer.map(|pacer| pacer.book(self.core.now, io.write, io.buffer.len()));
            self.ring.start(RingOp::Drive(io, drive, due));
        }
    }

    /// Moves messages to their inboxes, and says whether any did not fit.
    fn send_messages(&mut self) -> bool {
        let mut stuck = false;
        for (core, outbox) in self.core.outboxes.iter_mut().enumerate() {
            if outbox.is_empty() {
                continue;
            }
            while let Some(item) = outbox.pop_front() {
                if let Err(item) = self.shared.inboxes[core].push(item) {
                    outbox.push_front(item);
                    stuck = true;
                    break;
                }
            }
            self.shared.stopper.doorbell(core).ring();
        }
        stuck
    }

    fn complete(&mut self, operation: RingOp, result: io::Result<usize>) -> io::Result<()> {
        match (operation, result) {
            (RingOp::Accept(_, stream), result) => self.accepted(stream, result),
            (operation @ RingOp::Doorbell(..), result) => {
                result?;
                self.ring.start(operation);
            }
            (RingOp::Receive(id, _, input), Ok(count @ 1..)) => {
                if let Some(connection) = self.core.connections.get_mut(&id) {
                    connection.received(count);
                    self.offer(id, input);
                }
            }
            (RingOp::Send(id, _, output, from), Ok(count @ 1..)) => {
                self.sent(id, output, from + count);
            }
            (RingOp::Receive(id, ..) | RingOp::Send(id, ..), _) => self.core.close(id),
            (RingOp::Drive(io, _, Some(due)), Ok(_)) => self.held.hold(io, due),
            (RingOp::Drive(io, ..), result) => {
                self.service.completed(&mut self.core, io, result.map(drop));
            }
        }
        Ok(())
    }

    /// Gives connections to the cores in turn.
    fn accepted(&mut self, stream: Option<TcpStream>, result: io::Result<usize>) {
        self.accept_at = Some(self.core.now);
        if let Some(stream) = stream {
            let peer = stream.peer_addr().ok();
            let Some(permit) = peer.and_then(|peer| self.shared.quota.admit(peer.ip())) else {
                return;
            };
            let core = self.accepted % self.core.outboxes.len();
            self.accepted += 1;
            self.core.outboxes[core].push_back(InboxItem::Connection(stream, permit));
        } else if let Err(error) = result {
            tracing::warn!("cannot accept a connection: {error}");
            self.accept_at = Some(self.core.now + ACCEPT_RETRY);
        }
    }

    fn adopt(&mut self, stream: TcpStream, permit: Permit) {
        // Setting options fails only on a socket that its peer has already reset.
        let Ok(connection) = AcceptedSocket::new(stream, permit) else { return };
        self.opened += 1;
        let id = ConnectionId(self.opened);
        self.core.connections.insert(id, connection);
        self.service.opened(&mut self.core, id);
        self.offer(id, BytesMut::new());
    }

    fn offer(&mut self, id: ConnectionId, mut input: BytesMut) {
        let flow = self.service.received(&mut self.core, id, &mut input);
        let Some(connection) = self.core.connections.get_mut(&id) else { return };
        match flow {
            Flow::Read => {
                connection.make_room(&mut input);
                self.ring.start(RingOp::Receive(id, connection.socket(), input));
            }
            Flow::Pause => connection.paused = Some(input),
            Flow::Close => self.core.close(id),
        }
    }

    fn sent(&mut self, id: ConnectionId, output: Vec<u8>, done: usize) {
        let Some(connection) = self.core.connections.get_mut(&id) else { return };
        connection.sending = output.len() - done;
        let paused = connection.paused.take();
        if connection.sending > 0 {
            self.ring.start(RingOp::Send(id, connection.socket(), output, done));
        } else {
            connection.recycle(output);
            // Lists the connection, for whatever was added while this send was in flight.
            self.core.output(id);
        }
        self.service.sent(&mut self.core, id);
        if let Some(input) = paused {
            self.offer(id, input);
        }
    }
}
