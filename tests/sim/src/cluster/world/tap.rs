//! A wiretap on a server's sockets: it traces and counts every message, and carries out a [`Bug`].
//!
//! [`Bug`]: crate::cluster::Bug

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use bytes::BytesMut;
use milonga_protocol::wire::frame::{self, CallId, Message};
use milonga_protocol::wire::handshake::Greeting;
use milonga_protocol::wire::{
    Condition, Offset, Refusal, Reply, Request, Stamp, UnitId, UnitOp, Write, WriteMode,
};
use milonga_server::reactor::ConnectionId;

use super::{Machine, World};
use crate::cluster::Milestone;

/// One direction of a connection.
#[derive(Default)]
struct Lane {
    /// How much of the greeting has passed.
    greeted: usize,
    partial: BytesMut,
}

impl Lane {
    /// Takes bytes, and returns those that belong to the greeting.
    fn feed(&mut self, bytes: &[u8]) -> Vec<u8> {
        let (greeting, frames) = bytes.split_at(bytes.len().min(Greeting::LEN - self.greeted));
        self.greeted += greeting.len();
        self.partial.extend_from_slice(frames);
        greeting.to_vec()
    }

    fn next<M: Message>(&mut self) -> Option<(CallId, M)> {
        frame::decode(&mut self.partial).expect("both ends speak the protocol")
    }
}

struct Line {
    peer: Machine,
    requests: Lane,
    replies: Lane,
    unanswered: BTreeMap<CallId, Request>,
}

pub(super) struct Tap {
    world: Rc<World>,
    machine: Machine,
    lines: BTreeMap<ConnectionId, Line>,
    /// The entries that this process has called corrupt.
    corrupt: BTreeSet<(UnitId, Offset)>,
    /// Whether it has had a restart that no controller has yet looked into.
    is_in_doubt: bool,
}

impl Tap {
    pub(super) fn new(world: Rc<World>, machine: Machine) -> Self {
        let is_in_doubt = world.fabric.state().condition(machine).starts > 1;
        Self { world, machine, lines: BTreeMap::new(), corrupt: BTreeSet::new(), is_in_doubt }
    }

    pub(super) fn opened(&mut self, id: ConnectionId, peer: Machine) {
        let (requests, replies, unanswered) = Default::default();
        self.lines.insert(id, Line { peer, requests, replies, unanswered });
    }

    pub(super) fn closed(&mut self, id: ConnectionId) {
        self.lines.remove(&id);
    }

    /// What the server gets for `bytes`. A reply that a bug gives for it goes to `output`.
    pub(super) fn inbound(
        &mut self,
        id: ConnectionId,
        bytes: &[u8],
        output: &mut Vec<u8>,
    ) -> Vec<u8> {
        self.trace(id, bytes);
        let line = self.lines.get_mut(&id).expect("the connection is open");
        let mut passed = line.requests.feed(bytes);
        while let Some((call, mut request)) = line.requests.next::<Request>() {
            self.world.tampering.borrow().iter().for_each(|it| it.request(&mut request));
            line.unanswered.insert(call, request.clone());
            if let Request::Unit { op: UnitOp::Write(write), .. } = &request
                && write.mode == WriteMode::Propose
            {
                self.world.history.borrow_mut().note_proposal(&write.batch);
            }
            match self
                .world
                .bug
                .map_or(Ok(request.clone()), |bug| bug.intercept(request, !self.is_in_doubt))
            {
                Ok(request) => frame::encode(call, &request, &mut passed),
                Err(reply) => frame::encode(call, &reply, output),
            }
        }
        passed
    }

    /// What the caller gets for `bytes`.
    pub(super) fn outbound(&mut self, id: ConnectionId, bytes: &[u8]) -> Vec<u8> {
        self.trace(id, bytes);
        let mut line = self.lines.remove(&id).expect("the connection is open");
        let mut passed = line.replies.feed(bytes);
        while let Some((call, mut reply)) = line.replies.next() {
            let request = match reply {
                Reply::Taken => line.unanswered.get(&call).cloned(),
                _ => line.unanswered.remove(&call),
            };
            let request = request.expect("a request has one last reply");
            if let Some(bug) = self.world.bug {
                reply = bug.distort(&request, reply);
            }
            self.world.tampering.borrow().iter().for_each(|it| it.reply(&mut reply));
            self.log(line.peer, &request, &reply);
            self.count(&request, &reply);
            frame::encode(call, &reply, &mut passed);
        }
        self.lines.insert(id, line);
        passed
    }

    fn trace(&self, id: ConnectionId, bytes: &[u8]) {
        let mut trace = self.world.trace.borrow_mut();
        trace.update(&(self.world.now.get().as_millis() << 64 | u128::from(id.0)).to_le_bytes());
        trace.update(bytes);
    }

    fn log(&self, peer: Machine, request: &Request, reply: &Reply) {
        let (machine, brief) =
            (self.machine, |it: &dyn std::fmt::Debug| format!("{:.240}", format!("{it:?}")));
        match request {
            Request::Status | Request::Gossip(_) | Request::Layout { .. } => {
                tracing::trace!("{peer} -> {machine}: {request:?} = {reply:?}");
            }
            _ => tracing::debug!("{peer} -> {machine}: {} = {}", brief(request), brief(reply)),
        }
    }

    fn count(&mut self, request: &Request, reply: &Reply) {
        let Request::Unit { unit, op, .. } = request else { return };
        let milestone = match (op, reply) {
            (op, Reply::Refused(Refusal::Corrupt)) => {
                if let UnitOp::Read { offset, .. } | UnitOp::Verify(offset) = op {
                    self.corrupt.insert((*unit, *offset));
                }
                Milestone::Corruption
            }
            (_, Reply::Refused(Refusal::Full)) => Milestone::FullDrive,
            (_, Reply::Taken) => Milestone::Taken,
            (UnitOp::Write(write), Reply::Held(stamp)) if write.batch.stamp() == Some(*stamp) => {
                return self.count_stored(*unit, write);
            }
            (UnitOp::Discard(ranges), Reply::Done)
                if ranges.iter().all(|range| range.end < Offset::END) =>
            {
                Milestone::Discard
            }
            (_, Reply::Audit(audit)) if audit.condition != Condition::Intact => Milestone::Audit,
            (UnitOp::EndDoubt { .. }, Reply::Done) => {
                self.is_in_doubt = false;
                Milestone::Doubt
            }
            _ => return,
        };
        self.world.note(milestone);
    }

    fn count_stored(&mut self, unit: UnitId, Write { mode, batch, .. }: &Write) {
        let count = batch.stretches().map(|stretch| stretch.count() as u64).sum();
        let is_repair = |at: Range<Offset>| self.corrupt.remove(&(unit, at.start));
        let (milestone, count) = match mode {
            WriteMode::Propose if batch.stamp() == Some(Stamp::Junk) => (Milestone::Fill, count),
            WriteMode::Propose if batch.stretches().count() > 1 => (Milestone::MixedPart, 1),
            WriteMode::Propose if count > 1 => (Milestone::Part, 1),
            WriteMode::Repair if batch.offsets().is_some_and(is_repair) => (Milestone::Repair, 1),
            WriteMode::Repair | WriteMode::Copy => (Milestone::Copy, count),
            _ => return,
        };
        self.world.coverage.borrow_mut().note_many(milestone, count);
    }
}
