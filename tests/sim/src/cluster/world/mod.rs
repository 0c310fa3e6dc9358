//! What the real code runs on: machines, their network, and the layout store.

mod fabric;
mod host;
mod layouts;
mod link;
mod machine;
mod process;
mod software;
mod store;
mod tap;
mod wall_clock;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use milonga_control::{ClusterFile, Layouts, NodeSpec, SequencerSpec};
use milonga_node::{Superblock, format_medium};
use milonga_protocol::transport::{Dialer, Latest};
use milonga_protocol::wire::handshake::ConnectionRole;
use milonga_protocol::wire::{Address, ClusterId, UnitId};
use tokio::sync::{Notify, oneshot};
use turmoil::Sim;

pub(super) use self::fabric::{Fabric, Power};
pub(super) use self::link::Interface;
pub use self::machine::{DriveBay, Machine};
pub(super) use self::software::boot;
pub use self::store::{Fate, SimStore};
pub use self::wall_clock::WrongClock;
pub(crate) use self::wall_clock::YEAR;
pub(super) use self::wall_clock::first_date;
use super::history::History;
use super::seed::Seed;
use super::{Bug, Coverage, Milestone, NodeShape, SUSPICION, Shape, Tampering};
use crate::SimDrive;

const CLUSTER: &str = "simulated";

/// Something that can be done only while no machine is running.
type Order = Box<dyn FnOnce(&mut Sim<'static>)>;

/// A node's hardware, which outlives its processes.
pub(super) struct Chassis {
    pub(super) shape: NodeShape,
    pub(super) bays: Vec<Rc<DriveBay>>,
}

/// What passes between the script and a sequencer's machine.
#[derive(Default)]
pub(super) struct Signals {
    /// Makes its clock leap.
    pub(super) leap: Notify,
    /// Asks its controller to stop, and says that it has.
    pub(super) stop: Notify,
    pub(super) stopped: Notify,
}

/// What the script and all the machines of one run share.
pub(super) struct World {
    pub(super) seed: Seed,
    pub(super) shape: Shape,
    pub(super) bug: Option<Bug>,
    pub(super) tampering: RefCell<Option<Box<dyn Tampering>>>,
    pub(super) fabric: Fabric,
    pub(super) store: SimStore,
    pub(super) nodes: RefCell<Vec<Chassis>>,
    pub(super) history: RefCell<History>,
    pub(super) coverage: RefCell<Coverage>,
    /// Of every byte that a server received or sent, and when.
    pub(super) trace: RefCell<crc32fast::Hasher>,
    /// When the current tick began.
    pub(super) now: Cell<Duration>,
    pub(super) wrong_clock: Cell<Option<WrongClock>>,
    /// How far the monotonic clocks of sequencers have leapt, all told.
    pub(super) leaps: Cell<Duration>,
    /// For each sequencer.
    pub(super) signals: Vec<Signals>,
    /// The cluster file that controllers read.
    pub(super) saved_file: Arc<Latest<Arc<ClusterFile>>>,
    pub(super) orders: RefCell<Vec<Order>>,
    serial: Cell<usize>,
}

impl World {
    pub(super) fn new(seed: Seed, shape: Shape, bug: Option<Bug>) -> Self {
        let fabric = Fabric::default();
        Self {
            store: SimStore::new(fabric.clone(), seed.rng("store")),
            signals: (0..shape.sequencers).map(|_| Signals::default()).collect(),
            saved_file: Arc::new(Latest::new(Arc::new(blank_file()))),
            nodes: RefCell::default(),
            history: RefCell::default(),
            coverage: RefCell::default(),
            trace: RefCell::default(),
            now: Cell::default(),
            wrong_clock: Cell::default(),
            leaps: Cell::default(),
            tampering: RefCell::default(),
            orders: RefCell::default(),
            serial: Cell::default(),
            seed,
            shape,
            bug,
            fabric,
        }
    }

    /// A number that no other caller gets.
    pub(super) fn serial(&self) -> usize {
        self.serial.replace(self.serial.get() + 1)
    }

    pub(super) fn note(&self, milestone: Milestone) {
        self.coverage.borrow_mut().note(milestone);
    }

    /// Has `order` carried out once this tick is over.
    pub(super) async fn between_ticks(&self, order: impl FnOnce(&mut Sim<'static>) + 'static) {
        let (done, is_done) = oneshot::channel();
        self.orders.borrow_mut().push(Box::new(move |sim| {
            order(sim);
            let _ = done.send(());
        }));
        is_done.await.expect("every order is carried out");
    }

    pub(super) fn cluster_id(&self) -> ClusterId {
        ClusterId::named(CLUSTER)
    }

    /// How a controller or an operator on `machine` makes connections.
    pub(super) fn dialer(&self, machine: Machine) -> Dialer {
        let network = Arc::new(Interface { fabric: self.fabric.clone(), machine });
        Dialer { network, ..Dialer::new(ConnectionRole::Control, Some(self.cluster_id())) }
    }

    pub(super) fn spec(&self, node: usize) -> NodeSpec {
        let Chassis { shape, bays } = &self.nodes.borrow()[node];
        NodeSpec {
            metrics: None,
            address: self.address(Machine::Node(node)),
            rack: shape.rack.clone(),
            drives: bays.iter().map(|bay| bay.path.clone().into()).collect(),
            spare: shape.spare,
        }
    }

    /// The cluster file as it would be now.
    pub(super) fn file(&self) -> ClusterFile {
        let Shape { copies, min_copies, stripe, rebuild_delay, scrub_interval, .. } = self.shape;
        let sequencer = |number| SequencerSpec {
            metrics: None,
            address: self.address(Machine::Sequencer(number)),
        };
        ClusterFile {
            copies,
            min_copies,
            stripe,
            suspicion_timeout: SUSPICION,
            rebuild_delay,
            scrub_interval,
            sequencers: (0..self.shape.sequencers).map(sequencer).collect(),
            nodes: (0..self.nodes.borrow().len()).map(|node| self.spec(node)).collect(),
            ..blank_file()
        }
    }

    pub(super) fn save_file(&self) {
        self.saved_file.update(|saved| *saved = Arc::new(self.file()));
    }

    /// Where a server listens now.
    pub(super) fn address(&self, server: Machine) -> Address {
        server.address_after(self.fabric.state().renumberings)
    }
}

fn blank_file() -> ClusterFile {
    ClusterFile::new(CLUSTER, Layouts::Etcd(Vec::new()))
}

impl World {
    /// A new, empty unit.
    pub(in crate::cluster) fn new_drive(&self) -> SimDrive {
        let (mut rng, geometry) =
            (self.seed.rng(format_args!("drive {}", self.serial())), self.shape.geometry);
        let drive = SimDrive::new(geometry.size(), rng.u64(..));
        let unit = UnitId::from_bytes(rng.u128(..).to_le_bytes());
        let superblock =
            Superblock { cluster: self.cluster_id(), unit, salt: rng.u64(..), geometry };
        format_medium(&drive, superblock).expect("a new drive has no faults");
        drive.set_thin(self.shape.thin);
        drive
    }
}
