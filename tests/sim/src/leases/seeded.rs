//! The run that a seed makes up: holders that come and go during storms, and then calm.

use std::fmt::Display;
use std::ops::Range;
use std::rc::Rc;

use fastrand::Rng;
use futures_util::future::join3;
use milonga_runtime::{Error, Runtime};

use super::check::violations;
use super::client::{DURATION, Scene};
use super::{Bug, Check, Milestone, locks, queue, sessions};
use crate::clock;
use crate::cluster::seed::Seed;
use crate::cluster::seeded::shape;
use crate::cluster::seeded::storm::span;
use crate::cluster::{Cluster, SUSPICION, Shape, Simulation};
use crate::objects;
use crate::objects::clients::{self, live, start, through_storms};
use crate::spread::spread;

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
    let work = async |runtime: &Runtime, rng| work(scene, runtime, rng).await;
    let live = async |machine: &_, rng| live(cluster, machine, end, DURATION, rng, &work).await;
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

async fn persist<E: Display>(
    scene: &Scene,
    what: &'static str,
    call: impl AsyncFn() -> Result<(), E>,
) {
    if !clients::persist(what, call).await {
        scene.history().hangs.insert(what);
    }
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
