//! One core of a node: takes each request to the shards that it is for.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc::TryRecvError;
use std::time::{Duration, Instant};

use milonga_protocol::wire::{Refusal, Reply, Request, UnitId, UnitOp, UnitStatus};
use milonga_server::reactor::DriveIo;
use milonga_server::shell::{Caller, Context, Handler, Identity, Server};
use slab::Slab;

use crate::bay::{Arrival, Bay};
use crate::deal::{Berth, Dealer, Hand, Home};
use crate::gather::Gather;
use crate::late::LateDrive;
use crate::shard::{Job, Shard, disk};
use crate::store::ownership::shard_of;
use crate::{OpenError, Unit};

/// Drives that one core can be opening at once, and how often it looks whether they are ready.
const MAX_ARRIVALS: usize = 32;
const ARRIVAL_POLL: Duration = Duration::from_millis(5);
/// How often it looks for a late drive, which may never come.
const LATE_POLL: Duration = Duration::from_millis(50);

pub(crate) type Cx<'a, 'b> = &'a mut Context<'b, Mail>;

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
    Retire(usize, Asker),
    /// For the gather with a key.
    Part(usize, Reply),
    Attach(Box<Hand>),
    Forget(UnitId),
}

/// One core of a node.
pub struct Router {
    identity: Identity,
    core: usize,
    units: Vec<Berth>,
    /// By slot.
    shards: BTreeMap<usize, Shard>,
    gathers: Slab<Gather>,
    dealer: Dealer,
    bay: Option<Bay>,
    arrivals: Vec<(Caller, Arrival)>,
    /// Only the first core has any.
    late: Vec<LateDrive>,
}

/// The cores of a node that has only `units`, with their shards dealt among them.
///
/// The index of a unit is the [`DriveIo::drive`] of its I/O.
pub fn cores(
    identity: Identity,
    units: Vec<Unit>,
    count: usize,
    index_cache_bytes: usize,
) -> Vec<Server<Router>> {
    routers(identity, units, count, index_cache_bytes, None, Vec::new())
}

pub(crate) fn routers(
    identity: Identity,
    units: Vec<Unit>,
    cores: usize,
    index_cache_bytes: usize,
    bay: Option<Bay>,
    late: Vec<LateDrive>,
) -> Vec<Server<Router>> {
    let shards: usize = units.iter().map(|unit| unit.shards.len()).sum();
    let dealer = Dealer { cores, cache_bytes: index_cache_bytes / shards.max(1) };
    let router = |core| Router {
        identity,
        core,
        units: Vec::new(),
        shards: BTreeMap::new(),
        gathers: Slab::new(),
        dealer,
        bay: bay.clone(),
        arrivals: Vec::new(),
        late: Vec::new(),
    };
    let mut routers: Vec<_> = (0..cores).map(router).collect();
    for unit in units {
        let hands = dealer.deal(unit, &routers[0].units);
        routers.iter_mut().zip(hands).for_each(|(router, hand)| router.take(hand));
    }
    routers[0].late = late;
    Server::cores(identity, routers)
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

    fn run(&mut self, cx: Cx, slot: usize, job: Job) {
        match self.shards.get_mut(&slot) {
            Some(shard) => shard.run(cx, job),
            // Another core has heard of a new drive before this one.
            None => job.answer(cx, Refusal::UnknownUnit),
        }
    }

    fn status(&self, units: Vec<UnitStatus>) -> Reply {
        Reply::Status(Box::new(self.identity.status(None, units)))
    }

    fn take(&mut self, Hand { berth, shards }: Hand) {
        self.units.retain(|old| old.id != berth.id && old.path != berth.path);
        self.units.push(berth);
        self.shards.extend(shards);
    }

    fn attach(&mut self, cx: Cx, caller: Caller, path: String) {
        match self.bay.as_ref().filter(|_| self.arrivals.len() < MAX_ARRIVALS) {
            Some(bay) => self.arrivals.push((caller, bay.open(path.into(), Duration::ZERO))),
            None => cx.reply(caller, Reply::invalid("the node cannot open another drive now")),
        }
    }

    fn welcome_arrivals(&mut self, cx: Cx) {
        for (caller, arrival) in std::mem::take(&mut self.arrivals) {
            match arrival.try_recv().map(|unit| self.welcome(cx, unit?)) {
                Err(TryRecvError::Empty) => self.arrivals.push((caller, arrival)),
                Err(TryRecvError::Disconnected) => cx.reply(caller, Refusal::OutOfService.into()),
                Ok(result) => {
                    cx.reply(caller, result.map_or_else(Reply::invalid, |()| Reply::Done))
                }
            }
        }
    }

    fn welcome_late_drives(&mut self, cx: Cx) {
        for late in std::mem::take(&mut self.late) {
            match late.arrival.try_recv().map(|unit| self.welcome(cx, unit?)) {
                Err(TryRecvError::Empty) => self.late.push(late),
                Ok(Err(error)) => tracing::error!("{error}"),
                Ok(Ok(())) | Err(TryRecvError::Disconnected) => {}
            }
        }
    }

    fn welcome(&self, cx: Cx, unit: Unit) -> Result<(), OpenError> {
        let mut open = self.units.iter().filter(|other| other.handle.strong_count() > 0);
        if let Some(twin) = open.find(|other| other.id == unit.id()) {
            return Err(OpenError::Twins(twin.path.clone(), unit.path));
        }
        tracing::info!(unit = %unit.id(), "now serving {}", unit.path);
        for (core, hand) in self.dealer.deal(unit, &self.units).into_iter().enumerate() {
            cx.post(core, Mail(Letter::Attach(Box::new(hand))));
        }
        Ok(())
    }

    fn detach(&mut self, cx: Cx, caller: Caller, id: UnitId) {
        let Some(homes) = self.units.iter().find(|it| it.id == id).map(|it| it.homes.clone())
        else {
            return cx.reply(caller, Reply::Done);
        };
        // Each core forgets the unit first, or one shard that has stopped would fail the others.
        (0..self.dealer.cores).for_each(|core| cx.post(core, Mail(Letter::Forget(id))));
        self.scatter(cx, caller, &homes, Letter::Retire);
    }
}

impl Handler for Router {
    type Mail = Mail;

    fn request(&mut self, cx: Cx, caller: Caller, request: Request) {
        let (unit, epoch, op) = match request {
            Request::Unit { unit, epoch, op } => (unit, epoch, op),
            Request::Status if self.units.is_empty() => {
                return cx.reply(caller, self.status(Vec::new()));
            }
            Request::Status => {
                let homes: Vec<_> =
                    self.units.iter().flat_map(|unit| &unit.homes).copied().collect();
                return self.scatter(cx, caller, &homes, Letter::Status);
            }
            Request::Attach(path) => return self.attach(cx, caller, path),
            Request::Detach(id) => return self.detach(cx, caller, id),
            _ => return cx.reply(caller, Reply::invalid("this server is a node, not a sequencer")),
        };
        let Some(Berth { homes, .. }) = self.units.iter().find(|berth| berth.id == unit) else {
            return cx.reply(caller, Refusal::UnknownUnit.into());
        };
        let home = match op {
            UnitOp::Write { offset, .. } | UnitOp::Read { offset, .. } | UnitOp::Verify(offset) => {
                homes[shard_of(offset, homes.len() as u32) as usize]
            }
            // A seal is answered only once every shard has it, so any one can say that none was.
            UnitOp::Confirm | UnitOp::Note(_) => homes[0],
            UnitOp::Audit(piece) => match homes.get(piece.shard as usize) {
                Some(home) => *home,
                None => return cx.reply(caller, Reply::invalid("the unit has no such shard")),
            },
            _ if homes.len() == 1 => homes[0],
            _ => {
                let job = |slot, asker| Letter::Job(slot, Job::new(asker, epoch, op.clone()));
                return self.scatter(cx, caller, &homes.clone(), job);
            }
        };
        let job = Job::new(Asker::Caller(caller), epoch, op);
        if home.core == self.core {
            self.run(cx, home.slot, job);
        } else {
            cx.post(home.core, Mail(Letter::Job(home.slot, job)));
        }
    }

    fn mail(&mut self, cx: Cx, Mail(letter): Mail) {
        match letter {
            Letter::Job(slot, job) => self.run(cx, slot, job),
            Letter::Fail(slot) => drop(self.shards.entry(slot).and_modify(|shard| shard.fail(cx))),
            Letter::Status(slot, asker) => {
                let shard = self.shards.get(&slot).map(|shard| shard.status(cx.now()));
                asker.answer(cx, self.status(Vec::from_iter(shard)));
            }
            Letter::Part(key, part) => {
                self.gathers[key].add(part);
                if self.gathers[key].missing == 0
                    && let Gather { caller, reply: Some(reply), .. } = self.gathers.remove(key)
                {
                    cx.reply(caller, reply);
                }
            }
            Letter::Attach(hand) => self.take(*hand),
            Letter::Forget(id) => self.units.retain(|unit| unit.id != id),
            Letter::Retire(slot, asker) => match self.shards.get_mut(&slot) {
                Some(shard) => shard.retire(asker),
                None => asker.answer(cx, Refusal::UnknownUnit),
            },
        }
    }

    fn completed(&mut self, cx: Cx, io: DriveIo, result: io::Result<()>) {
        if let Some(shard) = self.shards.get_mut(&disk::slot_of(&io)) {
            work(cx, &self.units, shard, |cx, shard| shard.completed(cx, io, result));
        }
    }

    fn turn(&mut self, cx: Cx) -> Option<Instant> {
        self.welcome_arrivals(cx);
        self.welcome_late_drives(cx);
        let poll = (!self.arrivals.is_empty()).then(|| cx.now() + ARRIVAL_POLL);
        let poll = poll.or((!self.late.is_empty()).then(|| cx.now() + LATE_POLL));
        let turn = |shard| work(cx, &self.units, shard, |cx, shard| shard.turn(cx));
        self.shards.values_mut().filter_map(turn).chain(poll).min()
    }

    fn stop(&mut self) -> bool {
        self.shards.values_mut().map(Shard::stop).filter(|stopped| !stopped).count() == 0
    }
}

/// Lets a shard work. If that takes it out of service, the rest of its unit goes too.
fn work<T>(cx: Cx, units: &[Berth], shard: &mut Shard, act: impl FnOnce(Cx, &mut Shard) -> T) -> T {
    let had_failed = shard.has_failed();
    let result = act(cx, shard);
    if shard.has_failed() && !had_failed {
        let unit = units.iter().filter(|unit| unit.drive == shard.drive());
        for home in unit.flat_map(|unit| &unit.homes) {
            cx.post(home.core, Mail(Letter::Fail(home.slot)));
        }
    }
    result
}
