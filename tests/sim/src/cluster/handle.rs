//! What a script holds: the way to build a cluster, to use it and to look at it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use milonga_client::{Config, Error};
use milonga_control::{ClusterFile, ClusterStatus, NodeSpec, Operator, ScrubReport};
use milonga_protocol::transport::{Peer, Peers, Routes};
use milonga_protocol::wire::{Address, Layout, Offset, Space, SpaceOp, UnitId};
use tokio::time::{Instant, sleep, timeout};

use super::world::{Chassis, World};
use super::{Bug, Coverage, DriveBay, Machine, NodeShape, SUSPICION, Shape, SimStore, TICK, User};

/// In suspicion timeouts, how long a script waits for what should happen by itself. A unit that
/// has flapped is on probation for sixty.
pub(super) const PATIENCE: u32 = 100;

/// A running cluster. Clones share it.
#[derive(Clone)]
pub struct Cluster {
    pub(super) world: Rc<World>,
}

impl Cluster {
    pub(super) fn of(world: Rc<World>) -> Self {
        Self { world }
    }

    /// Does what an operator does on the first day.
    pub(super) async fn found(&self) {
        let world = &self.world;
        for node in &world.shape.nodes {
            self.assemble(node.clone());
        }
        self.start(&self.servers()).await;
        sleep(TICK).await;
        let store = world.store.seen_from(Machine::Operator);
        let first =
            milonga_control::init(&world.file(), &*store, &world.dialer(Machine::Operator)).await;
        first.expect("a new cluster can be initialised");
        self.healthy_for(Duration::ZERO).await;
        // Only now, or the drives would forget their first epoch and never be believed again.
        for bay in self.nodes().into_iter().flat_map(|node| self.bays(node)) {
            bay.drive().lies_about_flush(world.bug == Some(Bug::FlushLies));
        }
    }

    /// Puts a node with new drives in a rack. It is neither started nor a member.
    pub fn assemble(&self, shape: NodeShape) -> Machine {
        let bay = |number| DriveBay {
            path: format!("d{number}"),
            drive: RefCell::new(self.world.new_drive()),
            lag: Cell::default(),
        };
        let bays = (0..shape.drives).map(bay).map(Rc::new).collect();
        self.world.nodes.borrow_mut().push(Chassis { shape, bays });
        self.world.save_file();
        Machine::Node(self.world.nodes.borrow().len() - 1)
    }

    /// What it started as.
    pub fn shape(&self) -> &Shape {
        &self.world.shape
    }

    /// What decides all that is random in it.
    pub fn seed(&self) -> u64 {
        self.world.seed.0
    }

    /// Every node that was assembled.
    pub fn nodes(&self) -> Vec<Machine> {
        (0..self.world.nodes.borrow().len()).map(Machine::Node).collect()
    }

    /// Every sequencer.
    pub fn sequencers(&self) -> Vec<Machine> {
        (0..self.shape().sequencers).map(Machine::Sequencer).collect()
    }

    /// The sequencers and the nodes.
    pub fn servers(&self) -> Vec<Machine> {
        [self.sequencers(), self.nodes()].concat()
    }

    /// The address of every server.
    pub fn addresses(&self) -> Vec<Address> {
        self.servers().into_iter().map(|server| self.world.address(server)).collect()
    }

    /// The true date and time.
    pub fn date(&self) -> SystemTime {
        self.world.date()
    }

    /// The cluster file.
    pub fn file(&self) -> ClusterFile {
        self.world.file()
    }

    /// A node's bays. Other machines have none.
    pub fn bays(&self, machine: Machine) -> Vec<Rc<DriveBay>> {
        let Machine::Node(number) = machine else { return Vec::new() };
        self.world.nodes.borrow()[number].bays.clone()
    }

    /// A node's table in the cluster file.
    pub fn spec(&self, node: Machine) -> NodeSpec {
        let Machine::Node(number) = node else { panic!("{node} is not a node") };
        self.world.spec(number)
    }

    /// The layout store.
    pub fn store(&self) -> &SimStore {
        &self.world.store
    }

    /// The layout that was agreed last, whether or not anyone has heard of it.
    pub fn layout(&self) -> Arc<Layout> {
        self.store().last_agreed().expect("the cluster was initialised")
    }

    /// The sequencer that the layout names.
    pub fn active(&self) -> Machine {
        Machine::at(&self.layout().sequencer.as_ref().expect("a sequencer has started").address)
    }

    /// The nodes that serve an offset, head first.
    pub fn chain(&self, offset: Offset) -> Vec<Machine> {
        let layout = self.layout();
        let node =
            |unit: &UnitId| Machine::at(&layout.member(*unit).expect("the layout is valid").node);
        layout
            .share_of(offset)
            .map_or(Vec::new(), |share| share.chain.units.iter().map(node).collect())
    }

    /// The means to call the servers of the layout directly, past the history.
    pub fn routes(&self) -> Routes {
        Routes::new(self.layout(), &mut Peers::new(self.world.dialer(Machine::Operator)))
    }

    /// The means to call any server directly, past the history.
    pub fn peer(&self, server: Machine) -> Peer {
        self.world.dialer(Machine::Operator).peer(self.world.address(server))
    }

    /// The operator's commands.
    pub fn operator(&self) -> Operator {
        Operator::new(
            self.store().seen_from(Machine::Operator),
            self.world.dialer(Machine::Operator),
        )
    }

    /// What `status` says.
    pub async fn status(&self) -> ClusterStatus {
        let dialer = self.world.dialer(Machine::Operator);
        ClusterStatus::gather(&dialer, &self.addresses()).await.expect("a server answers")
    }

    /// What the active sequencer says of the log's space, once it answers.
    pub async fn space(&self) -> Space {
        loop {
            match timeout(SUSPICION, self.peer(self.active()).space(SpaceOp::Ask)).await {
                Ok(Ok((space, _))) => return space,
                _ => sleep(TICK).await,
            }
        }
    }

    /// Checks and repairs every copy.
    pub async fn scrub(&self) -> ScrubReport {
        let dialer = self.world.dialer(Machine::Operator);
        milonga_control::scrub(&dialer, &self.addresses(), |_| ()).await.expect("the scrub ends")
    }

    /// A new client with the default settings.
    pub async fn user(&self) -> User {
        self.user_with(|config| config).await.expect("a server answers")
    }

    /// A new client, on a machine of its own.
    pub async fn user_with(&self, settings: impl FnOnce(Config) -> Config) -> Result<User, Error> {
        let (machine, config) = self.new_client();
        User::connect(self.world.clone(), machine, settings(config)).await
    }

    /// A new machine, and the settings of a client on it.
    pub(super) fn new_client(&self) -> (Machine, Config) {
        let machine = Machine::Client(self.world.serial());
        let servers: Vec<_> = self.addresses().iter().map(Address::to_string).collect();
        (machine, Config::new(servers.join(",")).network(self.world.dialer(machine).network))
    }

    /// What the servers and the store have done so far.
    pub fn coverage(&self) -> Coverage {
        let mut coverage = self.store().coverage();
        coverage += self.world.coverage.borrow().clone();
        coverage
    }

    /// Waits for a layout of which `what` is true, and returns it.
    ///
    /// # Panics
    /// If none comes.
    pub async fn until(&self, what: &str, holds: impl Fn(&Layout) -> bool) -> Arc<Layout> {
        let deadline = Instant::now() + SUSPICION * PATIENCE;
        while !holds(&self.layout()) {
            assert!(Instant::now() < deadline, "no layout came in which {what}");
            sleep(TICK).await;
        }
        self.layout()
    }
}
