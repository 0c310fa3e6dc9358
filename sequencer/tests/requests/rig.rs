//! A sequencer's cores on one thread, with a clock that only the test moves.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use milonga_protocol::wire::handshake::{ConnectionRole, Greeting};
use milonga_protocol::wire::{Reply, Request, frame};
use milonga_sequencer::SequencerCore;
use milonga_server::reactor::{ConnectionId, DriveIo, Flow, Service, ServiceHost};
use milonga_server::shell::{ServerCore, ServerIdentity};

use crate::common::{CLUSTER, PROCESS};

type Message = <ServerCore<SequencerCore> as Service>::Message;

/// Each core has one connection.
const CONNECTION: ConnectionId = ConnectionId(1);

struct World {
    now: Instant,
    /// The core that is running.
    core: usize,
    outputs: Vec<Vec<u8>>,
    inbox: VecDeque<(usize, Message)>,
}

impl ServiceHost<Message> for World {
    fn now(&self) -> Instant {
        self.now
    }

    fn output(&mut self, _: ConnectionId) -> Option<&mut Vec<u8>> {
        Some(&mut self.outputs[self.core])
    }

    fn unsent(&self, _: ConnectionId) -> usize {
        0
    }

    fn close(&mut self, _: ConnectionId) {
        panic!("the connection was closed");
    }

    fn post(&mut self, core: usize, message: Message) {
        self.inbox.push_back((core, message));
    }

    fn submit(&mut self, _: DriveIo) {
        panic!("a sequencer has no drive");
    }
}

/// A core runs only when a real one would: for input, for a message, or at the time that it asked
/// for.
pub(crate) struct Rig {
    cores: Vec<ServerCore<SequencerCore>>,
    deadlines: Vec<Option<Instant>>,
    world: World,
    /// How many messages the cores have sent.
    pub(crate) messages: usize,
    /// How many turns they have taken.
    pub(crate) turns: usize,
}

impl Rig {
    pub(crate) fn new(count: usize, max_streams: usize) -> Self {
        let identity = ServerIdentity { cluster: CLUSTER, process: PROCESS, pid: 7 };
        let mut cores = milonga_sequencer::cores(identity, count, max_streams);
        let outputs = vec![Vec::new(); count];
        let mut world = World { now: Instant::now(), core: 0, outputs, inbox: VecDeque::new() };
        for (index, core) in cores.iter_mut().enumerate() {
            world.core = index;
            core.open_to_all();
            core.opened(&mut world, CONNECTION);
            let greeting = Greeting::new(ConnectionRole::Control, Some(CLUSTER)).encode();
            core.received(&mut world, CONNECTION, &mut greeting[..].into());
            world.outputs[index].clear();
        }
        Self { cores, deadlines: vec![None; count], world, messages: 0, turns: 0 }
    }

    /// Gives a core requests, numbered from zero, and leaves its batch of events open.
    pub(crate) fn receive(&mut self, core: usize, requests: &[Request]) {
        let mut input = Vec::new();
        (0..).zip(requests).for_each(|(id, request)| frame::encode(id, request, &mut input));
        self.world.core = core;
        let flow = self.cores[core].received(&mut self.world, CONNECTION, &mut input[..].into());
        assert_eq!(flow, Flow::Read);
    }

    /// Ends a core's batch, runs all that follows at this instant, and takes the core's replies.
    pub(crate) fn finish(&mut self, core: usize) -> Vec<Reply> {
        self.turn(core);
        self.pass(Duration::ZERO);
        self.replies(core)
    }

    pub(crate) fn batch(&mut self, core: usize, requests: &[Request]) -> Vec<Reply> {
        self.receive(core, requests);
        self.finish(core)
    }

    pub(crate) fn call(&mut self, core: usize, request: Request) -> Reply {
        let [reply] = self.batch(core, &[request]).try_into().expect("one reply");
        reply
    }

    /// Does something on a core that read the clock `lag` ago.
    pub(crate) fn lagging<T>(&mut self, lag: Duration, action: impl FnOnce(&mut Self) -> T) -> T {
        self.world.now -= lag;
        let result = action(self);
        self.world.now += lag;
        result
    }

    /// Moves the clock, and runs the cores until all are idle.
    pub(crate) fn pass(&mut self, time: Duration) {
        self.world.now += time;
        loop {
            let is_due = |at: &Option<Instant>| at.is_some_and(|at| at <= self.world.now);
            if let Some(core) = self.deadlines.iter().position(is_due) {
                self.turn(core);
            } else if let Some((core, message)) = self.world.inbox.pop_front() {
                self.messages += 1;
                self.world.core = core;
                self.cores[core].message(&mut self.world, message);
                self.turn(core);
            } else {
                return;
            }
        }
    }

    /// Takes what a core has answered, in the order in which it did.
    pub(crate) fn replies(&mut self, core: usize) -> Vec<Reply> {
        let mut output = BytesMut::from(&self.world.outputs[core][..]);
        self.world.outputs[core].clear();
        std::iter::from_fn(|| frame::decode(&mut output).unwrap()).map(|(_, reply)| reply).collect()
    }

    fn turn(&mut self, core: usize) {
        self.turns += 1;
        assert!(self.turns < 100_000, "a core never goes idle");
        self.world.core = core;
        self.deadlines[core] = self.cores[core].turn(&mut self.world);
    }
}
