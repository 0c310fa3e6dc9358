//! Running a script, and the steps that many scripts share.

use std::sync::Arc;
use std::time::Duration;

use milonga_objects::Map;
use milonga_runtime::{Config, Error, Handle, History, Keys, Object, Offset, Place, Transaction};
use milonga_sim::cluster::{Cluster, Machine, Shape, Simulation, TICK};
use milonga_sim::objects::Process;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

/// Each script runs under this many seeds, which decide its latencies.
const SEEDS: u64 = 2;
/// Long enough for a call to get as far as the network lets it, and too short to raise suspicion.
pub(crate) const MOMENT: Duration = TICK.saturating_mul(20);
/// Longer than any script.
pub(crate) const NEVER: Duration = Duration::from_secs(3600);

pub(crate) type Table = Map<u8, u64>;

/// Shows the order of its updates, and how often each was applied.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct List(pub(crate) Vec<u32>);

impl Object for List {
    const KIND: &'static str = "list";
    type Update = u32;
    /// Where the item went.
    type Output = usize;

    fn apply(&mut self, item: u32, _: Place) -> usize {
        self.0.push(item);
        self.0.len() - 1
    }
}

/// Counts its updates.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) count: usize,
    /// A view that is built anew has another.
    #[serde(skip)]
    pub(crate) life: Arc<()>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Mark {
    /// What it is said to write.
    pub(crate) key: String,
    pub(crate) ballast: String,
}

impl From<&str> for Mark {
    fn from(key: &str) -> Self {
        Self { key: key.into(), ballast: String::new() }
    }
}

impl Object for Tally {
    const KIND: &'static str = "tally";
    type Update = Mark;
    type Output = usize;

    fn apply(&mut self, _: Mark, _: Place) -> usize {
        self.count += 1;
        self.count
    }

    fn keys(mark: &Mark) -> Keys {
        Keys::one(&mark.key)
    }
}

/// Runs a script on one chain of two.
pub(crate) fn run(script: impl AsyncFnOnce(&Cluster) + Copy + 'static) {
    (0..SEEDS).for_each(|seed| run_on(seed, Shape::mirrored(1), script));
}

pub(crate) fn run_on(seed: u64, shape: Shape, script: impl AsyncFnOnce(&Cluster) + 'static) {
    let simulation = Simulation { seed, shape, bug: None };
    if let Err(failure) = simulation.run(async move |it| Box::pin(script(&it)).await) {
        panic!("with seed {seed}: {failure}");
    }
}

pub(crate) async fn start(cluster: &Cluster) -> Process {
    start_with(cluster, Config::default()).await
}

pub(crate) async fn start_with(cluster: &Cluster, config: Config) -> Process {
    Process::start(cluster, |log| log, config).await.unwrap()
}

/// A process that never gives up waiting for a decision, so that it records no verdict unasked.
pub(crate) async fn start_patient(cluster: &Cluster) -> Process {
    start_with(cluster, Config::default().decision_timeout(NEVER)).await
}

pub(crate) async fn table(process: &Process, name: &str) -> Table {
    process.open(name).await.unwrap()
}

/// A table that forgets all that a checkpoint covers.
pub(crate) async fn forgetful_table(process: &Process, name: &str) -> Table {
    let table = table(process, name).await;
    table.handle().keep_history(History::Bytes(0)).await.unwrap();
    table
}

pub(crate) async fn list(process: &Process) -> Handle<List> {
    process.open("list").await.unwrap()
}

pub(crate) async fn tally(process: &Process, name: &str) -> Handle<Tally> {
    process.open(name).await.unwrap()
}

pub(crate) async fn items(list: &Handle<List>) -> Vec<u32> {
    list.read(|list| list.0.clone()).await.unwrap()
}

/// What a new process finds in a table.
pub(crate) async fn rows(cluster: &Cluster, name: &str) -> Vec<(u8, u64)> {
    table(&start(cluster).await, name).await.range(..).await.unwrap()
}

pub(crate) async fn tail(process: &Process) -> Offset {
    process.client().check().await.unwrap()
}

pub(crate) async fn has_forgotten(process: &Process, name: &str, offset: Offset) -> bool {
    matches!(process.open_at::<Table>(name, offset).await, Err(Error::Forgotten(_)))
}

/// The head and the last unit.
pub(crate) fn chain(cluster: &Cluster) -> [Machine; 2] {
    cluster.chain(Offset(0)).try_into().expect("the chain has two units")
}

/// Kills the sequencer, and returns once a standby has taken over.
pub(crate) async fn fail_over(cluster: &Cluster) {
    let (old, active) = (cluster.layout(), cluster.active());
    cluster.kill(&[active]).await;
    cluster.until("a standby has taken over", |it| it.sequencer != old.sequencer).await;
    cluster.start(&[active]).await;
}

/// A transaction that has read key 0 of `from`, and writes one more than that to key 1 of `to`.
pub(crate) async fn copy(from: &Table, to: &Table) -> Transaction {
    let mut transaction = from.handle().runtime().begin();
    let value = from.get_in(&mut transaction, &0).await.unwrap().unwrap_or(0);
    to.put_in(&mut transaction, &1, &(value + 1)).unwrap();
    transaction
}

/// Has a process die when its commit is on every unit, before it can hear that or decide it.
pub(crate) async fn die_after_commit(cluster: &Cluster, process: Process, commit: Transaction) {
    let _cut = cluster.cut_one_way(&chain(cluster)[1..], &[process.machine]);
    timeout(MOMENT, commit.commit()).await.expect_err("the commit is stuck");
    process.kill();
}

/// Leaves a commit that read "a" and wrote (1, 8) to "b" with no decision. It holds unless `spoilt`.
pub(crate) async fn leave_undecided(cluster: &Cluster, spoilt: bool) -> &'static [(u8, u64)] {
    let writer = start_patient(cluster).await;
    let (a, b) = (table(&writer, "a").await, table(&writer, "b").await);
    a.put(&0, &7).await.unwrap();
    let transaction = copy(&a, &b).await;
    a.put(&if spoilt { 0 } else { 2 }, &9).await.unwrap();
    die_after_commit(cluster, writer, transaction).await;
    if spoilt { &[] } else { &[(1, 8)] }
}
