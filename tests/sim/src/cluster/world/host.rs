//! The simulated [`ServiceHost`]: what a server's cores ask for, kept until it is due.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use milonga_server::reactor::{ConnectionId, DriveIo, ServiceHost};

use super::{DriveBay, Machine, World};
use crate::cluster::seed::pick;
use crate::{InFlight, SimDrive};

/// Milliseconds that an I/O can take, and that mail between cores can.
const IO_LATENCIES: [u64; 8] = [0, 0, 1, 1, 1, 2, 3, 8];
const MAIL_LATENCIES: [u64; 8] = [0, 0, 0, 0, 0, 0, 0, 1];

pub(super) enum Event<M> {
    Mail(M),
    Io(SimDrive, InFlight),
    Close(ConnectionId),
}

/// The host of all the cores of one process. They take turns, and `core` says whose it is.
pub(super) struct SimHost<M> {
    pub(super) core: usize,
    pub(super) now: Instant,
    pub(super) outputs: BTreeMap<ConnectionId, Vec<u8>>,
    /// By when they are due, then by when they were made, each with its core.
    agenda: BTreeMap<(Instant, u64), (usize, Event<M>)>,
    events: u64,
    /// When the last mail from one core to another is due. No later mail may pass it.
    mail_due: BTreeMap<(usize, usize), Instant>,
    drives: Vec<(SimDrive, Rc<DriveBay>)>,
    rng: Rng,
    world: Rc<World>,
    machine: Machine,
}

impl<M> SimHost<M> {
    pub(super) fn new(
        world: Rc<World>,
        machine: Machine,
        bays: Vec<Rc<DriveBay>>,
        rng: Rng,
    ) -> Self {
        Self {
            core: 0,
            now: tokio::time::Instant::now().into_std(),
            outputs: BTreeMap::new(),
            agenda: BTreeMap::new(),
            events: 0,
            mail_due: BTreeMap::new(),
            drives: bays.into_iter().map(|bay| (bay.drive(), bay)).collect(),
            rng,
            world,
            machine,
        }
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.agenda.first_key_value().map(|((due, _), _)| *due)
    }

    /// Takes an event that is due, and gives the turn to its core.
    pub(super) fn take_due(&mut self) -> Option<Event<M>> {
        let (core, event) =
            self.agenda.first_entry().filter(|first| first.key().0 <= self.now)?.remove();
        self.core = core;
        Some(event)
    }

    fn plan(&mut self, due: Instant, core: usize, event: Event<M>) {
        self.events += 1;
        self.agenda.insert((due, self.events), (core, event));
    }

    fn after(&mut self, latencies: &[u64]) -> Instant {
        self.now + Duration::from_millis(pick(&mut self.rng, latencies))
    }
}

impl<M> ServiceHost<M> for SimHost<M> {
    fn now(&self) -> Instant {
        self.now
    }

    fn wall_clock(&self) -> SystemTime {
        self.world.wall_clock(self.machine)
    }

    fn output(&mut self, connection: ConnectionId) -> Option<&mut Vec<u8>> {
        self.outputs.get_mut(&connection)
    }

    fn unsent(&self, connection: ConnectionId) -> usize {
        self.outputs.get(&connection).map_or(0, Vec::len)
    }

    fn close(&mut self, connection: ConnectionId) {
        self.outputs.remove(&connection);
        self.plan(self.now, self.core, Event::Close(connection));
    }

    fn post(&mut self, core: usize, mail: M) {
        let due = self.after(&MAIL_LATENCIES);
        let last = self.mail_due.entry((self.core, core)).or_insert(due);
        *last = due.max(*last);
        let due = *last;
        self.plan(due, core, Event::Mail(mail));
    }

    fn submit(&mut self, io: DriveIo) {
        let (drive, bay) = self.drives[io.drive].clone();
        let (due, in_flight) = (self.after(&IO_LATENCIES) + bay.lag.get(), drive.begin(io));
        self.plan(due, self.core, Event::Io(drive, in_flight));
    }
}
