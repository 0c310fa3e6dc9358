//! The run that a seed makes up: holders that come and go during storms, and then calm.

use std::cell::Cell;
use std::fmt::Display;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join3;
use milonga_runtime::{Config, Error, Runtime};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::check::violations;
use super::client::{DURATION, Scene};
use super::{Bug, Check, Milestone, locks, queue, sessions};
use crate::clock;
use crate::cluster::seed::{Seed, pick};
use crate::cluster::seeded::shape;
use crate::cluster::seeded::storm::span;
use crate::cluster::{Cluster, Machine, SUSPICION, Shape, Simulation, TICK};
use crate::objects::{self, Process, through_storms};
use crate::spread::spread;

/// After the faults, what takes longer than this hangs.
const PATIENCE: Duration = SUSPICION.saturating_mul(100);

/// A run that kept every guarantee.
pub type Report = objects::Report<Milestone>;
/// Why a run failed.
pub type Failure = objects::Failure<Check>;
/// What came of a range of seeds.
pub type Survey = objects::Survey<Milestone, Check>;

/// Runs one seed. When its faults are over, a new client must get all that the others held.
pub fn explore(seed: u64, bug: Option<Bug>) -> Result<Report, Failure> {
    let mut rng = Seed(seed).rng("leases");
    let shape = Shape { streams_per_epoch: 64, ..shape::draw(&mut rng, false) };
    let scene = Rc::new(Scene::new(bug));
    let script = {
        let scene = scene.clone();
        async move |cluster: Cluster| Box::pin(play(&cluster, &scene, rng)).await
    };
    let cluster = Simulation { seed, shape, bug: None }.run(script).map_err(Failure::Cluster)?;
    let history = scene.history.take();
    match violations(&history) {
        found if found.is_empty() => Ok(Report { milestones: history.milestones, cluster }),
        found => Err(Failure::Violations(found)),
    }
}

/// Runs [`explore`] on each seed. `failed` hears of each failure at once.
pub fn survey(
    seeds: Range<u64>,
    bug: Option<Bug>,
    failed: impl Fn(u64, &Failure) + Sync,
) -> Survey {
    spread(seeds, |seed| explore(seed, bug).inspect_err(|it| failed(seed, it)), Survey::add)
}

async fn play(cluster: &Cluster, scene: &Scene, mut rng: Rng) {
    tracing::info!("{:?}", cluster.shape());
    let founder = start(cluster, &mut rng).await.expect("a healthy cluster takes clients");
    persist(scene, "the founding", async || queue::found(&founder).await).await;
    founder.kill();

    let end = scene.begin();
    let live = async |machine: &_, rng| live(cluster, scene, machine, end, rng).await;
    let suspend = |rng: &mut Rng| {
        if rng.u8(..4) == 0 {
            tracing::info!("the clients are suspended");
            clock::suspend(span(rng, SUSPICION * 2));
            scene.history().note(Milestone::Suspend);
        }
    };
    // Those that are left go on running, with nothing held.
    let _survivors = through_storms(cluster, &mut rng, end, live, suspend).await;

    let heir = start(cluster, &mut rng).await.expect("a healed cluster takes clients");
    join3(
        persist(scene, "a wait for the locks", async || locks::take_over(&heir).await),
        persist(scene, "the work on the queue", async || queue::drain(scene, &heir).await),
        persist(scene, "an election", async || sessions::take_over(&heir).await),
    )
    .await;
}

/// Repeats a call that must soon succeed.
async fn persist<E: Display>(
    scene: &Scene,
    what: &'static str,
    call: impl AsyncFn() -> Result<(), E>,
) {
    let tries = async {
        while let Err(error) = Box::pin(call()).await {
            tracing::info!("{what} failed: {error}");
            sleep(TICK).await;
        }
    };
    if timeout(PATIENCE, tries).await.is_err() {
        scene.history().hangs.insert(what);
    }
}

async fn start(cluster: &Cluster, rng: &mut Rng) -> Result<Process, Error> {
    // Short timeouts make unknown outcomes, and frequent checkpoints make views that start from one.
    let limit = SUSPICION * pick(rng, &[1, 3, 8]);
    let config = Config::default()
        .records_per_entry(pick(rng, &[1, 4, 1024]))
        .checkpoint_after(pick(rng, &[1024, 4096, 1 << 20]));
    Process::start(cluster, move |log| log.timeout(limit), config).await
}

/// Starts one client after another, and gives the one that is alive at the end.
async fn live(
    cluster: &Cluster,
    scene: &Scene,
    machine: &Cell<Machine>,
    end: Instant,
    mut rng: Rng,
) -> Option<Process> {
    while Instant::now() < end {
        let Ok(process) = start(cluster, &mut rng).await else { continue };
        tracing::info!("{} starts", process.machine);
        machine.set(process.machine);
        let (runtime, death) =
            (Runtime::clone(&process), Instant::now() + SUSPICION * 2 + span(&mut rng, DURATION));
        // This outlives the process, so that no destructor releases what a dead one held.
        let mut work = Box::pin(work(scene, &runtime, rng.fork()));
        tokio::select! {
            biased;
            () = sleep_until(death.min(end)) => {}
            Err(error) = &mut work => tracing::info!("{} gives up: {error}", process.machine),
        }
        if death >= end && Instant::now() >= end {
            return Some(process);
        }
        if rng.bool() { process.kill() } else { process.power_cut() }
    }
    None
}

async fn work(scene: &Scene, runtime: &Runtime, mut rng: Rng) -> Result<(), Error> {
    let (queue, namespace) = (queue::open(runtime).await?, sessions::open(runtime).await?);
    join3(
        locks::work(scene, runtime, rng.fork()),
        queue::work(scene, &queue, rng.fork()),
        sessions::work(scene, &namespace, rng.fork()),
    )
    .await;
    Ok(())
}
