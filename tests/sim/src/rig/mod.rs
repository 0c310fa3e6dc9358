//! One real node on one thread, a step at a time.

mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use fastrand::Rng;
use milonga_node::{RecoveredUnit, Router, UnitError};
use milonga_protocol::wire::frame::{self, CallId};
use milonga_protocol::wire::handshake::{ConnectionRole, Greeting};
use milonga_protocol::wire::{ClusterId, ProcessId, Reply, Request, Timestamp, UnitOp};
use milonga_server::reactor::{DriveIo, Flow, Service};
use milonga_server::shell::{ServerCore, ServerIdentity};

use self::world::{CONNECTION, World};
use crate::SimDrive;

/// A node that is still busy after this many steps, with no new request, will never be done.
const MAX_STEPS: usize = 1_000_000;

/// The node that a [`Rig`] runs.
#[derive(Clone, Copy, Debug)]
pub struct RigConfig {
    /// Its cluster.
    pub cluster: ClusterId,
    /// Its cores.
    pub cores: usize,
    /// Its memory for indexes.
    pub index_cache_bytes: usize,
}

/// The cores of a node, on simulated drives, with one control connection to each.
///
/// A seed picks which core runs next, how its input is split, whose message comes first and which
/// I/O ends. Time stands still until [`Rig::advance`]. Dropping the rig stops the node dead, and
/// [`SimDrive::power_cut`] or [`SimDrive::kill`] then says what became of its writes.
///
/// # Panics
/// If the node hangs up, sends what is not a reply, or answers a request twice. If it says
/// [`Reply::Taken`] twice, after its answer, or when it was not asked to.
pub struct Rig {
    cores: Vec<Core>,
    world: World<<ServerCore<Router> as Service>::Message>,
    rng: Rng,
    next_call: CallId,
    unanswered: BTreeSet<CallId>,
    /// Those of the unanswered that may yet get [`Reply::Taken`].
    untaken: BTreeSet<CallId>,
    taken: BTreeSet<CallId>,
    replies: BTreeMap<CallId, Reply>,
    /// Says which I/Os must not end for now.
    held: Box<dyn Fn(&DriveIo) -> bool>,
    stopping: bool,
}

struct Core {
    server: ServerCore<Router>,
    /// When it wants a turn, even if nothing has happened.
    due: Option<Instant>,
    paused: bool,
    stopped: bool,
}

/// Something that can happen to a core.
#[derive(Clone, Copy)]
enum Event {
    Input,
    Sent,
    Message { from: usize },
    Completion(usize),
}

impl Rig {
    /// What the node's wall clock always says.
    pub const WALL_CLOCK: Timestamp = Timestamp(1_700_000_000_000_000);

    /// Recovers `drives`, and starts a node on them.
    pub fn start(drives: &[SimDrive], config: RigConfig, seed: u64) -> Result<Self, UnitError> {
        let recover = |(n, drive): (_, &SimDrive)| {
            RecoveredUnit::recover(drive, &format!("drive-{n}"), config.cluster)
        };
        let units = drives.iter().enumerate().map(recover).collect::<Result<_, _>>()?;
        let mut rng = Rng::with_seed(seed);
        let process = ProcessId::from_bytes(rng.u128(..).to_le_bytes());
        let identity = ServerIdentity { cluster: config.cluster, process, pid: 1 };
        let servers = milonga_node::cores(identity, units, config.cores, config.index_cache_bytes);

        let mut world = World::new(drives.to_vec(), config.cores);
        let greeting = Greeting::new(ConnectionRole::Control, Some(config.cluster));
        let connect = |(core, mut server): (usize, ServerCore<Router>)| {
            world.core = core;
            server.open_to_all();
            server.opened(&mut world, CONNECTION);
            server.received(&mut world, CONNECTION, &mut greeting.encode()[..].into());
            assert_eq!(mem::take(&mut world.port().output).len(), Greeting::LEN);
            let due = server.turn(&mut world);
            Core { server, due, paused: false, stopped: false }
        };
        Ok(Self {
            cores: servers.into_iter().enumerate().map(connect).collect(),
            world,
            rng,
            next_call: 0,
            unanswered: BTreeSet::new(),
            untaken: BTreeSet::new(),
            taken: BTreeSet::new(),
            replies: BTreeMap::new(),
            held: Box::new(|_| false),
            stopping: false,
        })
    }

    /// Puts a request on the connection to some core.
    pub fn send(&mut self, request: &Request) -> CallId {
        self.next_call += 1;
        self.unanswered.insert(self.next_call);
        if matches!(request, Request::Unit { op: UnitOp::Write(write), .. } if write.says_taken) {
            self.untaken.insert(self.next_call);
        }
        let mut bytes = Vec::new();
        frame::encode(self.next_call, request, &mut bytes);
        self.world.ports[self.rng.usize(..self.cores.len())].travelling.extend(bytes);
        self.next_call
    }

    /// Sends a request, and runs until nothing more can happen.
    ///
    /// # Panics
    /// If that leaves it unanswered.
    pub fn call(&mut self, request: &Request) -> Reply {
        let call = self.send(request);
        self.settle();
        self.take_reply(call).unwrap_or_else(|| panic!("no answer to {request:?}"))
    }

    /// The reply to a call, if it has come.
    pub fn take_reply(&mut self, call: CallId) -> Option<Reply> {
        self.replies.remove(&call)
    }

    /// All the replies that have come.
    pub fn take_replies(&mut self) -> BTreeMap<CallId, Reply> {
        mem::take(&mut self.replies)
    }

    /// The writes that have been [taken](Reply::Taken) since this was last called.
    pub fn take_taken(&mut self) -> BTreeSet<CallId> {
        mem::take(&mut self.taken)
    }

    /// How many requests have had no reply.
    pub fn unanswered(&self) -> usize {
        self.unanswered.len()
    }

    /// The I/Os that have begun and not ended.
    pub fn in_flight(&self) -> impl Iterator<Item = &DriveIo> {
        self.world.ports.iter().flat_map(|port| &port.ios).map(|in_flight| in_flight.io())
    }

    /// Lets no I/O end that `held` picks, until the next call of this.
    pub fn hold(&mut self, held: impl Fn(&DriveIo) -> bool + 'static) {
        self.held = Box::new(held);
    }

    /// Moves the clock on.
    pub fn advance(&mut self, time: Duration) {
        self.world.now += time;
    }

    /// Asks the node to stop cleanly. It has, once [`Rig::has_stopped`].
    pub fn begin_stop(&mut self) {
        self.stopping = true;
        self.cores.iter_mut().for_each(|core| core.due = Some(self.world.now));
    }

    /// Whether every core has stopped cleanly.
    pub fn has_stopped(&self) -> bool {
        self.cores.iter().all(|core| core.stopped)
    }

    /// Runs until nothing more can happen without a request or the clock.
    pub fn settle(&mut self) {
        assert!((0..MAX_STEPS).any(|_| !self.step()), "the node never comes to rest");
    }

    /// Gives one core a batch of events and then a turn. False if no core has anything to do.
    pub fn step(&mut self) -> bool {
        let is_ready = |&number: &usize| {
            let core = &self.cores[number];
            let is_due = core.due.is_some_and(|due| due <= self.world.now);
            !core.stopped && (is_due || !self.events(number).is_empty())
        };
        let ready: Vec<_> = (0..self.cores.len()).filter(is_ready).collect();
        let Some(number) = self.rng.choice(ready) else { return false };
        self.world.core = number;
        for _ in 0..1 << self.rng.u32(..4) {
            let Some(event) = self.rng.choice(self.events(number)) else { break };
            self.deliver(event);
        }
        let core = &mut self.cores[number];
        core.stopped = self.stopping && core.server.stop();
        if !core.stopped {
            core.due = core.server.turn(&mut self.world);
        }
        true
    }

    fn events(&self, core: usize) -> Vec<Event> {
        let port = &self.world.ports[core];
        let input = !port.travelling.is_empty() && !self.cores[core].paused;
        let sockets = [(input, Event::Input), (!port.output.is_empty(), Event::Sent)];
        let message = port.inbox.iter().enumerate();
        let message = message.map(|(from, queue)| (!queue.is_empty(), Event::Message { from }));
        let ios = port.ios.iter().enumerate();
        let ios = ios.map(|(index, it)| (!(self.held)(it.io()), Event::Completion(index)));
        let all = sockets.into_iter().chain(message).chain(ios);
        all.filter_map(|(possible, event)| possible.then_some(event)).collect()
    }

    fn deliver(&mut self, event: Event) {
        let (core, world) = (&mut self.cores[self.world.core], &mut self.world);
        match event {
            Event::Input => {
                let port = world.port();
                let all = port.travelling.len();
                let count = if self.rng.bool() { all } else { self.rng.usize(1..=all) };
                port.input.extend_from_slice(&port.travelling.make_contiguous()[..count]);
                port.travelling.drain(..count);
                self.offer();
            }
            Event::Sent => {
                let mut output = BytesMut::from(&mem::take(&mut world.port().output)[..]);
                while !output.is_empty() {
                    let (call, reply) = frame::decode(&mut output).unwrap().expect("a whole frame");
                    let was_untaken = self.untaken.remove(&call);
                    if reply == Reply::Taken {
                        assert!(was_untaken, "call {call} is taken out of turn");
                        self.taken.insert(call);
                        continue;
                    }
                    assert!(self.unanswered.remove(&call), "a second reply to {call}: {reply:?}");
                    self.replies.insert(call, reply);
                }
                core.server.sent(world, CONNECTION);
                if core.paused {
                    self.offer();
                }
            }
            Event::Message { from } => {
                let message = world.port().inbox[from].pop_front().expect("it was there");
                core.server.message(world, message);
            }
            Event::Completion(index) => {
                let in_flight = world.port().ios.swap_remove(index);
                let (io, result) = world.drives[in_flight.io().drive].complete(in_flight);
                core.server.completed(world, io, result);
            }
        }
    }

    fn offer(&mut self) {
        let core = &mut self.cores[self.world.core];
        let mut input = mem::take(&mut self.world.port().input);
        let flow = core.server.received(&mut self.world, CONNECTION, &mut input);
        assert_ne!(flow, Flow::Close, "the node hung up on a peer that kept to the protocol");
        core.paused = flow == Flow::Pause;
        self.world.port().input = input;
    }
}
