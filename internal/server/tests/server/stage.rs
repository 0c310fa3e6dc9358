//! A server whose handler does as little as a test needs.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use milonga_protocol::wire::handshake::{ConnectionRole, Greeting};
use milonga_protocol::wire::*;
use milonga_server::reactor::{Reactor, ReactorError, Stopper, Threads};
use milonga_server::shell::{Caller, Context, Handler, ServerCore};

use crate::peer::{PATIENCE, Peer};

pub(crate) const CLUSTER: ClusterId = ClusterId::from_bytes([1; 16]);
const UNIT: UnitId = UnitId::from_bytes([2; 16]);

pub(crate) fn unit(op: UnitOp) -> Request {
    Request::Unit { unit: UNIT, epoch: Epoch(1), op }
}

/// Is answered at once.
pub(crate) fn ping() -> Request {
    unit(UnitOp::Confirm)
}

/// Gives an entry of `len` bytes. With a wait, it is held instead.
pub(crate) fn read(len: usize, wait: Duration) -> Request {
    unit(UnitOp::Read { offset: Offset(len as u64), wait: wait.into() })
}

/// A write of an entry of `len` bytes. It is held until a [`release`].
pub(crate) fn write(len: usize) -> Request {
    unit(UnitOp::write(Offset(0), WriteMode::Propose, &entry(len)))
}

fn entry(len: usize) -> Entry {
    Entry::data(Offset(0), Epoch(1), Timestamp(0), &[], vec![0; len].into())
}

/// Answers what is held, and holds nothing from then on.
pub(crate) fn release() -> Request {
    unit(UnitOp::Trim { stream: None, below: Offset(0) })
}

/// A valid layout, of a little over `padding` bytes.
pub(crate) fn layout(epoch: u64, padding: usize) -> Layout {
    let mut layout = Layout::of_one(CLUSTER, UNIT, "127.0.0.1:1".parse().unwrap());
    layout.members[0].path = "x".repeat(padding);
    Layout { epoch: Epoch(epoch), ..layout }
}

/// Does all of its work on the last core, as a node does on a shard's.
struct Worker {
    last_core: usize,
    held: Option<Vec<Caller>>,
    entry_bytes: Arc<AtomicUsize>,
}

impl Worker {
    fn hold(&mut self, cx: &mut Context<(Caller, Request)>, caller: Caller) {
        match &mut self.held {
            Some(held) => held.push(caller),
            None => cx.reply(caller, Reply::Done),
        }
    }
}

impl Handler for Worker {
    type Message = (Caller, Request);

    fn request(&mut self, cx: &mut Context<Self::Message>, caller: Caller, request: Request) {
        cx.post(self.last_core, (caller, request));
    }

    fn message(&mut self, cx: &mut Context<Self::Message>, (caller, request): Self::Message) {
        match request {
            Request::Unit { op: UnitOp::Read { offset, wait: Wait::NONE }, .. } => {
                let len = offset.0 as usize;
                if len > caller.allowance() {
                    return cx.defer(caller, request, len);
                }
                self.entry_bytes.fetch_add(len, SeqCst);
                cx.reply(caller, Reply::Entry(entry(len)));
            }
            Request::Unit { op: UnitOp::Read { .. } | UnitOp::Scan(_), .. } => {
                self.hold(cx, caller)
            }
            Request::Unit { op: UnitOp::Write(write), .. } => {
                self.entry_bytes.fetch_add(write.batch.body.len(), SeqCst);
                if write.says_taken {
                    cx.say_taken(&caller);
                }
                self.hold(cx, caller);
            }
            Request::Unit { op: UnitOp::Trim { .. }, .. } => {
                for caller in self.held.take().into_iter().flatten().chain([caller]) {
                    cx.reply(caller, Reply::Done);
                }
            }
            Request::Announce(layout) => {
                cx.publish(layout);
                cx.reply(caller, Reply::Done);
            }
            _ => cx.reply(caller, Reply::Done),
        }
    }

    fn turn(&mut self, _: &mut Context<Self::Message>) -> Option<Instant> {
        None
    }
}

/// A running server. It stops when it is dropped, and fails the test if it panicked.
pub(crate) struct Stage {
    pub(crate) address: SocketAddr,
    entry_bytes: Arc<AtomicUsize>,
    stopper: Stopper,
    thread: Option<JoinHandle<Result<(), ReactorError>>>,
}

impl Stage {
    pub(crate) fn start(cores: usize) -> Self {
        Self::start_with(cores, ServerCore::open_to_all)
    }

    /// One that was never told to grant anything.
    pub(crate) fn start_closed() -> Self {
        Self::start_with(1, |_| ())
    }

    fn start_with(cores: usize, prepare: fn(&mut ServerCore<Worker>)) -> Self {
        let threads = Threads { count: cores.try_into().unwrap(), cpus: Vec::new() };
        let reactor = Reactor::bind("127.0.0.1:0", threads).unwrap();
        let (address, stopper) = (reactor.address().unwrap(), reactor.stopper());
        let entry_bytes = Arc::<AtomicUsize>::default();
        let worker = |_| Worker {
            last_core: cores - 1,
            held: Some(Vec::new()),
            entry_bytes: entry_bytes.clone(),
        };
        let mut cores = ServerCore::cores(
            milonga_server::shell::ServerIdentity::new(CLUSTER),
            (0..cores).map(worker).collect(),
        );
        cores.iter_mut().for_each(prepare);
        let thread = Some(thread::spawn(move || reactor.run(&Default::default(), cores)));
        Self { address, entry_bytes, stopper, thread }
    }

    /// Connections go to the cores in turn.
    pub(crate) fn connect(&self, role: ConnectionRole) -> Peer {
        let mut peer = Peer::connect(self.address);
        peer.greet(Greeting::new(role, Some(CLUSTER)));
        peer
    }

    /// The bytes of the entries that the handler has been given or has made, once they are at
    /// least `least` and have stood still while another client was served many times over.
    pub(crate) fn settled_entry_bytes(&self, least: usize) -> usize {
        let (mut other, deadline) =
            (self.connect(ConnectionRole::Client), Instant::now() + PATIENCE);
        loop {
            let before = self.entry_bytes.load(SeqCst);
            (0..100).for_each(|_| assert_eq!(other.call(ping()), Reply::Done));
            if before >= least && before == self.entry_bytes.load(SeqCst) {
                return before;
            }
            assert!(Instant::now() < deadline, "only {before} bytes were admitted");
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.stopper.stop();
        let ended = self.thread.take().unwrap().join();
        assert!(matches!(ended, Ok(Ok(()))) || thread::panicking(), "the server failed: {ended:?}");
    }
}
