//! Indexes, scans, hot keys, and transactions that require a session, on a simulated cluster under
//! its storms.
//!
//! [`explore`] runs the clients that a seed makes up. Each checks what it is told as it goes. A
//! [`Bug`] misuses the objects on purpose, to show that the checks can fail.

mod indexes;
mod scans;
mod scene;
mod sessions;
mod turns;

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use milonga_runtime::Runtime;
use tokio::time::Instant;

use self::scene::Scene;
pub use self::scene::{Bug, Check, Milestone};
use crate::cluster::seed::Seed;
use crate::cluster::seeded::shape;
use crate::cluster::{Cluster, SUSPICION, Shape, Simulation};
use crate::objects::{self, clients};
use crate::spread::spread;

/// The time in which calls and storms begin.
const DURATION: Duration = SUSPICION.saturating_mul(16);

/// A run that kept every guarantee.
pub type Report = objects::Report<Milestone>;
/// Why a run failed.
pub type Failure = objects::Failure<Check>;
/// What came of a range of seeds.
pub type Survey = objects::Survey<Milestone, Check>;

/// Runs one seed. When its faults are over, a new client must find the indexes whole.
pub fn explore(seed: u64, bug: Option<Bug>) -> Result<Report, Failure> {
    let mut rng = Seed(seed).rng("constraints");
    let shape = Shape { streams_per_epoch: 64, ..shape::draw(&mut rng, false) };
    let scene = Rc::new(Scene::new(bug));
    let script = {
        let scene = scene.clone();
        async move |cluster: Cluster| Box::pin(play(&cluster, &scene, rng)).await
    };
    let cluster = Simulation { seed, shape, bug: None }.run(script).map_err(Failure::Cluster)?;
    match scene.violations.take() {
        found if found.is_empty() => Ok(Report { milestones: scene.milestones.take(), cluster }),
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
    let founder = clients::start(cluster, &mut rng).await.expect("a healthy cluster takes clients");
    let host = clients::start(cluster, &mut rng).await.expect("a healthy cluster takes clients");
    let server = host.server().await;
    let found = async || indexes::found(&founder).await.and(scans::found(&host, &server).await);
    let is_founded = clients::persist("the founding", found).await;
    scene.require(Check::Liveness, is_founded, || "the founding did not end".into());
    founder.kill();

    let end = Instant::now() + DURATION;
    let work = async |runtime: &Runtime, mut rng: Rng| {
        tokio::try_join!(
            indexes::work(scene, runtime, rng.fork()),
            sessions::work(scene, runtime, rng.fork()),
            scans::work(scene, runtime, rng.fork()),
            turns::work(scene, runtime, rng.fork()),
        )
        .map(drop)
    };
    let live =
        async |machine: &_, rng| clients::live(cluster, machine, end, DURATION, rng, &work).await;
    let _survivors = clients::through_storms(cluster, &mut rng, end, live, |_| {}).await;

    let heir = clients::start(cluster, &mut rng).await.expect("a healed cluster takes clients");
    let is_audited =
        clients::persist("the audit", async || indexes::audit(scene, &heir).await).await;
    scene.require(Check::Liveness, is_audited, || "the audit did not end".into());
}
