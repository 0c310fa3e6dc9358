//! One core of a node: takes each request to the shards that it is for, and their replies back.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::TryRecvError;
use std::time::{Duration, Instant, SystemTime};

use milonga_protocol::wire::limits::MAX_PAGE_BYTES;
use milonga_protocol::wire::{
    Entry, Layout, Refusal, Reply, Request, UnitAck, UnitAnswer, UnitId, UnitOp, UnitStatus, Wait,
};
use milonga_server::reactor::DriveIo;
use milonga_server::shell::{Caller, Context, Handler, ServerCore, ServerIdentity};
use slab::Slab;

use crate::merge::Fanout;
use crate::missing::MissingDrive;
use crate::open::{DriveOpener, OpeningDrive};
use crate::placement::{CoreAssignment, ShardAddress, ShardAssignor, UnitRoute};
use crate::shard::{Durable, ReplyTo, Shard, ShardContext, ShardRequest, slot_of};
use crate::{OpenError, RecoveredUnit};

/// Drives that one core can be opening at once, and how often it looks whether they are ready.
const MAX_ATTACHING: usize = 32;
const ATTACH_POLL: Duration = Duration::from_millis(5);
/// How often it looks for a missing drive, which may never come.
const MISSING_POLL: Duration = Duration::from_millis(50);

type Cx<'a, 'b> = &'a mut Context<'b, NodeMessage>;

/// What the cores of a node send each other.
pub struct NodeMessage(ToRouter);

enum ToRouter {
    /// For the shard in a slot, as the next three are.
    Request(usize, ShardRequest),
    Status(usize, ReplyTo),
    Fail(usize),
    Retire(usize, ReplyTo),
    /// One shard's reply, for the fan-out with a key.
    Merge(usize, Reply),
    Attach(Box<CoreAssignment>),
    Forget(UnitId),
}

fn post(cx: Cx, core: usize, message: ToRouter) {
    cx.post(core, NodeMessage(message));
}

fn reply(cx: Cx, to: ReplyTo, reply: Reply) {
    match to {
        ReplyTo::Caller(caller) => cx.reply(caller, reply),
        ReplyTo::Fanout { core, key, .. } => post(cx, core, ToRouter::Merge(key, reply)),
    }
}

impl ShardContext for Context<'_, NodeMessage> {
    fn now(&self) -> Instant {
        Context::now(self)
    }

    fn wall_clock(&self) -> SystemTime {
        Context::wall_clock(self)
    }

    fn say_taken(&mut self, to: &ReplyTo) {
        if let ReplyTo::Caller(caller) = to {
            Context::say_taken(self, caller);
        }
    }

    fn acknowledge(&mut self, to: Durable<ReplyTo>, ack: UnitAck) {
        reply(self, to.into_inner(), ack.into());
    }

    fn answer(&mut self, to: ReplyTo, answer: impl Into<UnitAnswer>) {
        reply(self, to, answer.into().into());
    }

    fn send_entry(&mut self, caller: Caller, entry: Entry, body: &[u8]) {
        self.reply_entry(caller, entry, body);
    }

    fn defer(&mut self, caller: Caller, request: Request, bytes: usize) {
        Context::defer(self, caller, request, bytes);
    }

    fn publish(&mut self, layout: Arc<Layout>) {
        Context::publish(self, layout);
    }

    fn submit(&mut self, io: DriveIo) {
        Context::submit(self, io);
    }
}

/// One core of a node.
pub struct Router {
    identity: ServerIdentity,
    core: usize,
    units: Vec<UnitRoute>,
    /// By slot.
    shards: BTreeMap<usize, Shard>,
    fanouts: Slab<Fanout>,
    assignor: ShardAssignor,
    opener: Option<DriveOpener>,
    attaching: Vec<(Caller, OpeningDrive)>,
    /// Those who wait for the shard in a slot to let go of its drive.
    detaching: Vec<(usize, ReplyTo)>,
    /// Only the first core has any.
    missing: Vec<MissingDrive>,
}

/// The cores of a node that has only `units`, with their shards spread among them.
///
/// The index of a unit is the [`DriveIo::drive`] of its I/O.
pub fn cores(
    identity: ServerIdentity,
    units: Vec<RecoveredUnit>,
    count: usize,
    index_cache_bytes: usize,
) -> Vec<ServerCore<Router>> {
    routers(identity, units, count, index_cache_bytes, None, Vec::new())
}

pub(crate) fn routers(
    identity: ServerIdentity,
    units: Vec<RecoveredUnit>,
    cores: usize,
    index_cache_bytes: usize,
    opener: Option<DriveOpener>,
    missing: Vec<MissingDrive>,
) -> Vec<ServerCore<Router>> {
    let shards: usize = units.iter().map(|unit| unit.shards.len()).sum();
    let assignor = ShardAssignor { cores, cache_bytes: index_cache_bytes / shards.max(1) };
    let router = |core| Router {
        identity,
        core,
        units: Vec::new(),
        shards: BTreeMap::new(),
        fanouts: Slab::new(),
        assignor,
        opener: opener.clone(),
        attaching: Vec::new(),
        detaching: Vec::new(),
        missing: Vec::new(),
    };
    let mut routers: Vec<_> = (0..cores).map(router).collect();
    for unit in units {
        let assignments = assignor.assign(unit, &routers[0].units);
        routers.iter_mut().zip(assignments).for_each(|(router, its)| router.take(its));
    }
    routers[0].missing = missing;
    ServerCore::cores(identity, routers)
}

impl Router {
    /// Asks every one of `shards`, and answers `caller` once they all have.
    fn fan_out(
        &mut self,
        cx: Cx,
        caller: Caller,
        shards: &[ShardAddress],
        message: impl Fn(usize, ReplyTo) -> ToRouter,
    ) {
        let (core, has_waited) = (self.core, caller.has_waited());
        let key = self.fanouts.insert(Fanout::new(caller, shards.len()));
        for shard in shards {
            post(cx, shard.core, message(shard.slot, ReplyTo::Fanout { core, key, has_waited }));
        }
    }

    fn run(&mut self, cx: Cx, slot: usize, request: ShardRequest) {
        match self.shards.get_mut(&slot) {
            Some(shard) => shard.run(cx, request),
            // Another core has heard of a new drive before this one.
            None => cx.answer(request.reply_to, Refusal::UnknownUnit),
        }
    }

    fn status(&self, units: Vec<UnitStatus>) -> Reply {
        Reply::Status(Box::new(self.identity.status(None, units)))
    }

    fn take(&mut self, CoreAssignment { route, shards }: CoreAssignment) {
        self.units.retain(|old| old.id != route.id && old.path != route.path);
        self.units.push(route);
        self.shards.extend(shards);
    }

    fn attach(&mut self, cx: Cx, caller: Caller, path: String) {
        match self.opener.as_ref().filter(|_| self.attaching.len() < MAX_ATTACHING) {
            Some(opener) => self.attaching.push((caller, opener.open(path.into(), Duration::ZERO))),
            None => cx.reply(caller, Reply::invalid("the node cannot open another drive now")),
        }
    }

    /// Serves the drives that have been opened. Returns when to look again.
    fn poll_drives(&mut self, cx: Cx) -> Option<Instant> {
        for (caller, opening) in std::mem::take(&mut self.attaching) {
            match opening.try_recv().map(|unit| self.serve(cx, unit?)) {
                Err(TryRecvError::Empty) => self.attaching.push((caller, opening)),
                Err(TryRecvError::Disconnected) => cx.reply(caller, Refusal::OutOfService.into()),
                Ok(result) => {
                    cx.reply(caller, result.map_or_else(Reply::invalid, |()| Reply::Done))
                }
            }
        }
        for missing in std::mem::take(&mut self.missing) {
            match missing.opening.try_recv().map(|unit| self.serve(cx, unit?)) {
                Err(TryRecvError::Empty) => self.missing.push(missing),
                Ok(Err(error)) => tracing::error!("{error}"),
                Ok(Ok(())) | Err(TryRecvError::Disconnected) => {}
            }
        }
        let poll = (!self.attaching.is_empty()).then(|| cx.now() + ATTACH_POLL);
        poll.or((!self.missing.is_empty()).then(|| cx.now() + MISSING_POLL))
    }

    fn serve(&self, cx: Cx, unit: RecoveredUnit) -> Result<(), OpenError> {
        let mut open = self.units.iter().filter(|other| other.handle.strong_count() > 0);
        if let Some(first) = open.find(|other| other.id == unit.id()) {
            return Err(OpenError::Duplicate(first.path.clone(), unit.path));
        }
        tracing::info!(unit = %unit.id(), "now serving {}", unit.path);
        for (core, assignment) in self.assignor.assign(unit, &self.units).into_iter().enumerate() {
            post(cx, core, ToRouter::Attach(Box::new(assignment)));
        }
        Ok(())
    }

    fn detach(&mut self, cx: Cx, caller: Caller, id: UnitId) {
        let Some(shards) = self.units.iter().find(|it| it.id == id).map(|it| it.shards.clone())
        else {
            return cx.reply(caller, Reply::Done);
        };
        // Each core forgets the unit first, or one shard that has stopped would fail the others.
        (0..self.assignor.cores).for_each(|core| post(cx, core, ToRouter::Forget(id)));
        self.fan_out(cx, caller, &shards, ToRouter::Retire);
    }
}

impl Handler for Router {
    type Message = NodeMessage;

    fn request(&mut self, cx: Cx, caller: Caller, request: Request) {
        let (unit, epoch, mut op) = match request {
            Request::Unit { unit, epoch, op } => (unit, epoch, op),
            Request::Status if self.units.is_empty() => {
                return cx.reply(caller, self.status(Vec::new()));
            }
            Request::Status => {
                let shards: Vec<_> =
                    self.units.iter().flat_map(|unit| &unit.shards).copied().collect();
                return self.fan_out(cx, caller, &shards, ToRouter::Status);
            }
            Request::Attach(path) => return self.attach(cx, caller, path),
            Request::Detach(id) => return self.detach(cx, caller, id),
            _ => return cx.reply(caller, Reply::invalid("this server is a node, not a sequencer")),
        };
        let Some(UnitRoute { shards, geometry, .. }) = self.units.iter().find(|it| it.id == unit)
        else {
            return cx.reply(caller, Refusal::UnknownUnit.into());
        };
        let shard_of = |offset| shards[geometry.shard_of(offset) as usize];
        let shard = match &mut op {
            UnitOp::Read { offset, .. } | UnitOp::Verify(offset) => shard_of(*offset),
            UnitOp::Write(write) => {
                shard_of(write.batch.stretches().next().map(|it| it.first).unwrap_or_default())
            }
            UnitOp::Scan(scan) if scan.wait != Wait::NONE => shard_of(scan.awaited),
            UnitOp::Scan(scan) if scan.range.end <= geometry.block_of(scan.range.start).end => {
                shard_of(scan.range.start)
            }
            // A seal is answered only once every shard has it, so any one can say that none was.
            UnitOp::Confirm | UnitOp::Note(_) => shards[0],
            UnitOp::Audit(piece) => match shards.get(piece.shard as usize) {
                Some(shard) => *shard,
                None => return cx.reply(caller, Reply::invalid("the unit has no such shard")),
            },
            _ if shards.len() == 1 => shards[0],
            op => {
                if let UnitOp::Scan(scan) = op {
                    let blocks = scan.range.end.since(geometry.block_of(scan.range.start).start);
                    let sharing = blocks.div_ceil(geometry.block as usize).clamp(1, shards.len());
                    scan.bytes = scan.bytes.min(MAX_PAGE_BYTES).div_ceil(sharing as u32);
                }
                let message =
                    |slot, to| ToRouter::Request(slot, ShardRequest::new(to, epoch, op.clone()));
                return self.fan_out(cx, caller, &shards.clone(), message);
            }
        };
        let request = ShardRequest::new(ReplyTo::Caller(caller), epoch, op);
        if shard.core == self.core {
            self.run(cx, shard.slot, request);
        } else {
            post(cx, shard.core, ToRouter::Request(shard.slot, request));
        }
    }

    fn message(&mut self, cx: Cx, NodeMessage(message): NodeMessage) {
        match message {
            ToRouter::Request(slot, request) => self.run(cx, slot, request),
            ToRouter::Fail(slot) => drop(self.shards.entry(slot).and_modify(|it| it.fail(cx))),
            ToRouter::Status(slot, to) => {
                let shard = self.shards.get(&slot).map(|shard| shard.status(cx.now()));
                reply(cx, to, self.status(Vec::from_iter(shard)));
            }
            ToRouter::Merge(key, part) => {
                if let Some(reply) = self.fanouts[key].add(part) {
                    cx.reply(self.fanouts.remove(key).caller, reply);
                }
            }
            ToRouter::Attach(assignment) => self.take(*assignment),
            ToRouter::Forget(id) => self.units.retain(|unit| unit.id != id),
            ToRouter::Retire(slot, to) => match self.shards.get_mut(&slot) {
                Some(shard) => {
                    shard.retire();
                    self.detaching.push((slot, to));
                }
                None => cx.answer(to, Refusal::UnknownUnit),
            },
        }
    }

    fn completed(&mut self, cx: Cx, io: DriveIo, result: io::Result<()>) {
        if let Some(shard) = self.shards.get_mut(&slot_of(&io)) {
            work(cx, &self.units, shard, |cx, shard| shard.completed(cx, io, result));
        }
    }

    fn turn(&mut self, cx: Cx) -> Option<Instant> {
        let poll = self.poll_drives(cx);
        let turn = |shard| work(cx, &self.units, shard, |cx, shard| shard.turn(cx));
        let deadline = self.shards.values_mut().filter_map(turn).chain(poll).min();
        for (_, to) in self.detaching.extract_if(.., |(slot, _)| self.shards[slot].is_closed()) {
            reply(cx, to, Reply::Done);
        }
        deadline
    }

    fn stop(&mut self) -> bool {
        self.shards.values_mut().map(Shard::stop).filter(|stopped| !stopped).count() == 0
    }
}

/// Lets a shard work. If that takes it out of service, the rest of its unit goes too.
fn work<T>(
    cx: Cx,
    units: &[UnitRoute],
    shard: &mut Shard,
    act: impl FnOnce(Cx, &mut Shard) -> T,
) -> T {
    let had_failed = shard.has_failed();
    let result = act(cx, shard);
    if shard.has_failed() && !had_failed {
        let unit = units.iter().filter(|unit| unit.drive == shard.drive());
        for other in unit.flat_map(|unit| &unit.shards) {
            post(cx, other.core, ToRouter::Fail(other.slot));
        }
    }
    result
}
