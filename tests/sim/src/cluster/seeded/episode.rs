//! The parts of a seed's plot.
//!
//! A storm destroys nothing, so any number of its faults can strike at once. What does destroy
//! data waits for full strength, so that it never takes the last good copy.

use fastrand::Rng;
use futures_util::future::join;
use milonga_control::{ControlError, Selection};
use milonga_protocol::wire::UnitId;
use tokio::time::sleep;

use super::storm::{Storm, span};
use super::surroundings::{roll_back, shuffle};
use crate::cluster::seed::pick;
use crate::cluster::{Cluster, Damage, Machine, NodeShape, SUSPICION};

/// An operator whose command fails in a storm tries it this many times.
const TRIES: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Episode {
    Storm,
    /// One node's drives are damaged.
    Rot,
    /// In a storm, a drive is lost for good, and replaced.
    Wipe,
    /// In a storm, a node is added, and then perhaps another is drained or removed.
    Resize,
    /// A snapshot of a drive is put back.
    Rollback,
    /// In a storm, two drives change places.
    Shuffle,
}

impl Episode {
    pub(super) fn draw(rng: &mut Rng, is_cramped: bool) -> Vec<Self> {
        use Episode::*;
        let other = pick(rng, &[Storm, Storm, Rot, Rot, Wipe, Resize, Rollback, Shuffle]);
        // Full drives leave no room to return to full strength.
        let mut plot = vec![Storm, if is_cramped { Storm } else { other }];
        rng.shuffle(&mut plot);
        plot
    }

    pub(super) async fn prepare(self, cluster: &Cluster) {
        if matches!(self, Self::Rot | Self::Wipe | Self::Rollback)
            && !cluster.world.history.borrow().ops.is_empty()
        {
            cluster.healed().await;
        }
        tracing::info!("episode: {self:?}");
    }

    pub(super) async fn play(self, cluster: &Cluster, clients: Vec<Machine>, mut rng: Rng) {
        let storm = Storm { cluster, clients };
        let (storm, node) = (storm.blow(rng.fork()), pick(&mut rng, &cluster.nodes()));
        match self {
            Self::Storm => storm.await,
            Self::Rot => rot(cluster, node, rng).await,
            Self::Wipe => {
                sleep(span(&mut rng, SUSPICION * 2)).await;
                let old = wipe(cluster, node, &mut rng).await;
                let replace = async || replace(cluster, node, old).await;
                join(storm, persist(replace)).await.1.expect("a lost drive can be replaced");
            }
            Self::Resize => drop(join(storm, resize(cluster, node, rng)).await),
            Self::Rollback => roll_back(cluster, node, rng).await,
            Self::Shuffle => drop(join(storm, shuffle(cluster, rng)).await),
        }
    }
}

/// Damage stays hidden until it is read, so the episode ends with all of it found and repaired.
async fn rot(cluster: &Cluster, node: Machine, mut rng: Rng) {
    sleep(SUSPICION + span(&mut rng, SUSPICION * 2)).await;
    // With no other unit down, a restart in the midst of this can cost the node nothing but time.
    let mut offsets: Vec<_> = cluster.world.history.borrow().acknowledged().collect();
    offsets.retain(|offset| cluster.chain(*offset).contains(&node));
    if let Some(newest) = offsets.iter().max().filter(|_| rng.bool()) {
        cluster.damage(node, *newest, pick(&mut rng, &[Damage::Header, Damage::Unreadable]));
    } else {
        let position = pick(&mut rng, &cluster.bays(node)).drive().flip_somewhere();
        cluster.world.history.borrow_mut().note_damage();
        tracing::info!("byte {position:?} is damaged on {node}");
    }
    for offset in rng.choose_multiple(offsets, 4) {
        cluster.damage(node, offset, Damage::Body);
    }
    sleep(span(&mut rng, SUSPICION)).await;
    cluster.power_cut(&[node]).await;
    sleep(span(&mut rng, SUSPICION * 2)).await;
    cluster.start(&[node]).await;
    cluster.healed().await;
    let report = cluster.scrub().await;
    assert_eq!(report.unrepaired, 0, "a scrub mends what the mirror has: {report:?}");
}

/// Returns the unit that was lost.
async fn wipe(cluster: &Cluster, node: Machine, rng: &mut Rng) -> UnitId {
    let (layout, bays) = (cluster.layout(), cluster.bays(node));
    let bay = rng.usize(..bays.len());
    let old =
        layout.members.iter().find(|it| it.node == node.address() && it.path == bays[bay].path);
    cluster.power_cut(&[node]).await;
    cluster.swap_drive(node, bay);
    cluster.start(&[node]).await;
    old.expect("every drive is a member").id
}

/// Goes on from wherever an earlier try got to.
async fn replace(cluster: &Cluster, node: Machine, old: UnitId) -> Result<(), ControlError> {
    let (layout, spec, mut operator) = (cluster.layout(), cluster.spec(node), cluster.operator());
    let selection = Selection { node: node.address(), drive: Some(old.to_string()) };
    let members = layout.members.iter().filter(|member| member.node == spec.address);
    match layout.member(old) {
        None => Ok(()),
        Some(old) if !old.draining && members.count() > spec.drives.len() => {
            operator.remove(&selection, |_| ()).await.map(drop)
        }
        Some(_) => operator.replace(&selection, &spec, |_| ()).await.map(drop),
    }
}

async fn resize(cluster: &Cluster, old: Machine, mut rng: Rng) {
    let new = cluster.assemble(NodeShape {
        rack: cluster.spec(old).rack,
        drives: rng.usize(1..=2),
        spare: false,
    });
    cluster.start(&[new]).await;
    sleep(span(&mut rng, SUSPICION * 2)).await;
    persist(async || cluster.operator().add(&cluster.spec(new)).await)
        .await
        .expect("a node can be added");

    let (old, removes) = (Selection { node: old.address(), drive: None }, rng.bool());
    let shrink = async || match removes {
        true => cluster.operator().remove(&old, |_| ()).await,
        false => cluster.operator().drain(&old).await,
    };
    // A refusal is an answer: the cluster may be unable to do without the node.
    let ask = async || match shrink().await {
        Ok(_) | Err(ControlError::Refused(_)) => Ok(()),
        Err(error) => Err(error),
    };
    persist(ask).await.expect("a drain is done or refused");
}

/// Repeats a command until it is done. It can be refused while a node that it needs is down.
async fn persist<T>(command: impl AsyncFn() -> Result<T, ControlError>) -> Result<T, ControlError> {
    for _ in 1..TRIES {
        match command().await {
            Ok(done) => return Ok(done),
            Err(error) => tracing::info!("the operator tries again: {error}"),
        }
        sleep(SUSPICION).await;
    }
    command().await
}
