//! The run that a seed makes up: a shape, episodes of faults under load, and then calm.

mod episode;
pub(crate) mod shape;
pub(crate) mod storm;
mod surroundings;
mod survey;
mod workload;

use futures_util::future::{join, join_all};
use milonga_client::Error;
use milonga_protocol::wire::Halt;

use self::episode::Episode;
pub use self::survey::{Survey, survey};
use self::workload::Workload;
use super::seed::{Seed, pick};
use super::{Bug, Cluster, Failure, Report, Simulation, WrongClock};

/// Runs one seed. When its faults are over, the cluster must heal by itself, take an append, hold
/// all that it acknowledged, and stay in one epoch.
pub fn explore(seed: u64, bug: Option<Bug>) -> Result<Report, Failure> {
    let mut rng = Seed(seed).rng("shape");
    let is_cramped = rng.u32(..8) == 0;
    let shape = shape::draw(&mut rng, is_cramped);
    Simulation { seed, shape, bug }.run(async move |cluster| {
        tracing::info!("{:?}", cluster.shape());
        let mut rng = Seed(seed).rng("wall clocks");
        if rng.u32(..3) == 0 {
            let wrong = pick(&mut rng, &[WrongClock::Ahead, WrongClock::Behind]);
            cluster.set_wrong_clock(wrong(pick(&mut rng, &cluster.servers())));
        }
        let workload = Workload::new(&cluster).await;
        for (number, episode) in
            Episode::draw(&mut Seed(seed).rng("plot"), is_cramped).into_iter().enumerate()
        {
            let rng = Seed(seed).rng(format_args!("episode {number}"));
            episode.prepare(&cluster).await;
            join(workload.run(number), episode.play(&cluster, workload.machines(), rng)).await;
        }
        drop(workload);
        let mut rng = Seed(seed).rng("ending");
        if rng.u32(..8) == 0 {
            surroundings::renumber(&cluster, rng.fork()).await;
        }
        tracing::info!("the faults are over");
        if is_cramped {
            make_room(&cluster).await;
        }
        cluster.healed().await;
        let epoch = cluster.layout().epoch;
        settle_all(&cluster).await;
        cluster.audit().await;
        if rng.u32(..4) == 0 {
            let report = cluster.scrub().await;
            assert_eq!(report.repaired + report.unrepaired, 0, "nothing is damaged: {report:?}");
            let status = cluster.status().await;
            assert!(status.replicated && status.writable, "{:?}", status.warnings);
        }
        assert_eq!(cluster.layout().epoch, epoch, "the epoch changed with no fault");
        cluster.user().await.append(&[]).await.expect("a healed cluster takes appends");
    })
}

/// Only a trim keeps a healed cluster from saying what came of an append.
async fn settle_all(cluster: &Cluster) {
    let user = cluster.user().await;
    let unknown = cluster.world.history.borrow().unknown_outcomes();
    for outcome in join_all(unknown.into_iter().map(|id| user.settle(id))).await {
        assert!(
            matches!(outcome, Ok(_) | Err(Error::OutcomeUnknown { .. })),
            "unsettled: {outcome:?}"
        );
    }
}

/// A cluster whose drives may be full must still be readable. Only a trim lets it heal.
async fn make_room(cluster: &Cluster) {
    cluster.steadied().await;
    assert_ne!(cluster.layout().halt, Some(Halt::TooFewUnits), "every unit is back");
    let user = cluster.user().await;
    let streams = cluster.world.history.borrow().streams();
    for stream in streams.into_iter().map(Some).chain([None]) {
        user.read_all(stream).await.expect("a full log can be read");
    }
    let tail = user.check().await.expect("a full log has a tail");
    user.trim(None, tail).await.expect("a full log can be trimmed");
}
