//! One core of a node: takes each request to the shards that it is for.

use std::io;
use std::time::Instant;

use milonga_reactor::DriveIo;
use milonga_server::{Caller, Context, Handler, Identity, Server};
use milonga_wire::{Refusal, Reply, Request, Status, UnitId, UnitOp};
use slab::Slab;

use crate::Unit;
use crate::gather::Gather;
use crate::shard::{Job, Setup, Shard, disk};
use crate::store::ownership::shard_of;

pub(crate) type Cx<'a, 'b> = &'a mut Context<'b, Mail>;

/// Where a shard lives.
#[derive(Clone, Copy)]
struct Home {
    core: usize,
    slot: usize,
}

/// Who gets a shard's answer.
pub(crate) enum Asker {
    Caller(Caller),
    Gather { core: usize, key: usize },
}

impl Asker {
    pub(crate) fn answer(self, cx: Cx, reply: impl Into<Reply>) {
        match self {
            Self::Caller(caller) => cx.reply(caller, reply.into()),
            Self::Gather { core, key } => cx.post(core, Mail(Letter::Part(key, reply.into()))),
        }
    }
}

/// What the cores of a node send each other.
pub struct Mail(Letter);

enum Letter {
    /// For the shard in a slot.
    Job(usize, Job),
    Status(usize, Asker),
    Fail(usize),
    /// For the gather with a key.
    Part(usize, Reply),
}

/// One core of a node.
pub struct Router {
    identity: Identity,
    core: usize,
    /// The homes of each unit's shards, in the order of the node's drives.
    units: Vec<(UnitId, Vec<Home>)>,
    shards: Vec<Shard>,
    gathers: Slab<Gather>,
}

/// The cores of a node, with the shards of `units` dealt among them.
///
/// The index of a unit is the [`DriveIo::drive`] of its I/O.
pub fn cores(
    identity: Identity,
    units: Vec<Unit>,
    count: usize,
    index_cache_bytes: usize,
) -> Vec<Server<Router>> {
    let cache_bytes =
        index_cache_bytes / units.iter().map(|unit| unit.shards.len()).sum::<usize>().max(1);
    let mut shards: Vec<Vec<Shard>> = (0..count).map(|_| Vec::new()).collect();
    let mut homes = Vec::new();
    let mut next_core = (0..count).cycle();
    for (drive, Unit { superblock, path, thin, shards: recovered }) in units.into_iter().enumerate()
    {
        let settle = |((number, recovered), core): ((u32, _), usize)| {
            let slot = shards[core].len();
            let setup =
                Setup { superblock, number, path: path.clone(), thin, drive, slot, cache_bytes };
            shards[core].push(Shard::new(setup, recovered));
            Home { core, slot }
        };
        homes.push((
            superblock.unit,
            (0..).zip(recovered).zip(&mut next_core).map(settle).collect(),
        ));
    }
    let router = |(core, shards)| Router {
        identity,
        core,
        units: homes.clone(),
        shards,
        gathers: Slab::new(),
    };
    Server::cores(identity.cluster, shards.into_iter().enumerate().map(router).collect())
}

impl Router {
    /// Asks every one of `homes`, and answers `caller` once they all have.
    fn scatter(
        &mut self,
        cx: Cx,
        caller: Caller,
        homes: &[Home],
        letter: impl Fn(usize, Asker) -> Letter,
    ) {
        let key = self.gathers.insert(Gather { caller, missing: homes.len(), reply: None });
        for home in homes {
            cx.post(home.core, Mail(letter(home.slot, Asker::Gather { core: self.core, key })));
        }
    }
}

impl Handler for Router {
    type Mail = Mail;

    fn request(&mut self, cx: Cx, caller: Caller, request: Request) {
        let (unit, epoch, op) = match request {
            Request::Unit { unit, epoch, op } => (unit, epoch, op),
            Request::Status => {
                let homes: Vec<_> =
                    self.units.iter().flat_map(|(_, homes)| homes).copied().collect();
                return self.scatter(cx, caller, &homes, Letter::Status);
            }
            _ => return cx.reply(caller, Reply::invalid("this server is a node, not a sequencer")),
        };
        let Some((_, homes)) = self.units.iter().find(|(id, _)| *id == unit) else {
            return cx.reply(caller, Refusal::UnknownUnit.into());
        };
        let home = match op {
            UnitOp::Write { offset, .. } | UnitOp::Read { offset, .. } | UnitOp::Verify(offset) => {
                homes[shard_of(offset, homes.len() as u32) as usize]
            }
            // A seal is answered only once every shard has it, so any one can say that none was.
            UnitOp::Confirm => homes[0],
            _ if homes.len() == 1 => homes[0],
            _ => {
                let job = |slot, asker| Letter::Job(slot, Job::new(asker, epoch, op.clone()));
                return self.scatter(cx, caller, &homes.clone(), job);
            }
        };
        let job = Job::new(Asker::Caller(caller), epoch, op);
        if home.core == self.core {
            self.shards[home.slot].run(cx, job);
        } else {
            cx.post(home.core, Mail(Letter::Job(home.slot, job)));
        }
    }

    fn mail(&mut self, cx: Cx, Mail(letter): Mail) {
        match letter {
            Letter::Job(slot, job) => self.shards[slot].run(cx, job),
            Letter::Fail(slot) => self.shards[slot].fail(cx),
            Letter::Status(slot, asker) => {
                let Identity { process, pid, .. } = self.identity;
                let units = vec![self.shards[slot].status(cx.now())];
                asker.answer(
                    cx,
                    Reply::Status(Box::new(Status { process, pid, sequencer: None, units })),
                );
            }
            Letter::Part(key, part) => {
                self.gathers[key].add(part);
                if self.gathers[key].missing == 0
                    && let Gather { caller, reply: Some(reply), .. } = self.gathers.remove(key)
                {
                    cx.reply(caller, reply);
                }
            }
        }
    }

    fn completed(&mut self, cx: Cx, io: DriveIo, result: io::Result<()>) {
        let (shard, drive) = (&mut self.shards[disk::slot_of(&io)], io.drive);
        let had_failed = shard.has_failed();
        shard.completed(cx, io, result);
        if shard.has_failed() && !had_failed {
            self.units[drive]
                .1
                .iter()
                .for_each(|home| cx.post(home.core, Mail(Letter::Fail(home.slot))));
        }
    }

    fn turn(&mut self, cx: Cx) -> Option<Instant> {
        self.shards.iter_mut().filter_map(|shard| shard.turn(cx)).min()
    }

    fn stop(&mut self) -> bool {
        self.shards.iter_mut().map(Shard::stop).filter(|stopped| !stopped).count() == 0
    }
}
