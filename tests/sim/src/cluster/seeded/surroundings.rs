//! What operators and their machines do to drives and addresses.

use fastrand::Rng;
use tokio::time::sleep;

use super::storm::span;
use crate::cluster::{Cluster, Machine, Milestone, NodeShape, SUSPICION};

/// Puts back a snapshot of one of a node's drives, while that node is down, or all nodes, or all
/// servers. The cluster must be at full strength.
pub(super) async fn roll_back(cluster: &Cluster, node: Machine, mut rng: Rng) {
    sleep(span(&mut rng, SUSPICION * 2)).await;
    let bay = rng.usize(..cluster.bays(node).len());
    let (snapshot, then) = (cluster.snapshot(node, bay), tail(cluster, node, bay).await);
    sleep(span(&mut rng, SUSPICION * 2)).await;
    // Only a controller that has seen the drive go further can tell the snapshot with no mirror.
    let has_gone_on = tail(cluster, node, bay).await > then.max(cluster.layout().base);
    sleep(SUSPICION).await;

    let (down, first) = match rng.u32(..4) {
        0 if has_gone_on => (cluster.nodes(), vec![node]),
        1 if has_gone_on => {
            for sequencer in cluster.sequencers() {
                cluster.stop_sequencer(sequencer).await;
            }
            (cluster.nodes(), [cluster.sequencers(), vec![node]].concat())
        }
        2 => (cluster.servers(), [cluster.sequencers(), vec![node]].concat()),
        _ => (vec![node], vec![node]),
    };
    cluster.kill(&down).await;
    cluster.insert_drive(node, bay, snapshot);
    cluster.world.note(Milestone::Rollback);
    sleep(span(&mut rng, SUSPICION / 2)).await;
    cluster.start(&first).await;
    sleep(span(&mut rng, SUSPICION * 4)).await;
    cluster.start(&cluster.servers()).await;
    cluster.healed().await;
}

async fn tail(cluster: &Cluster, node: Machine, bay: usize) -> milonga_protocol::wire::Offset {
    let status = cluster.peer(node).status().await.expect("the node is running");
    let path = &cluster.bays(node)[bay].path;
    status.units.iter().find(|unit| unit.path == *path).expect("it has its drives").tail
}

/// Makes two drives change places, and perhaps starts a new node on a clone of a third.
pub(super) async fn shuffle(cluster: &Cluster, mut rng: Rng) {
    sleep(span(&mut rng, SUSPICION * 3)).await;
    let bays = |node| (0..cluster.bays(node).len()).map(move |bay| (node, bay));
    let mut places = Vec::from_iter(cluster.nodes().into_iter().flat_map(bays));
    rng.shuffle(&mut places);
    let [(one, first), (other, second)] = [places[0], places[1]];
    cluster.power_cut(&[one, other]).await;
    let taken = cluster.insert_drive(other, second, cluster.bays(one)[first].drive());
    cluster.insert_drive(one, first, taken);
    for node in [one, other] {
        sleep(span(&mut rng, SUSPICION)).await;
        cluster.start(&[node]).await;
    }
    if let Some(&(node, bay)) = places.get(2).filter(|_| rng.bool()) {
        let clone = cluster.assemble(NodeShape { spare: true, ..NodeShape::default() });
        cluster.insert_drive(clone, 0, cluster.snapshot(node, bay));
        cluster.start(&[clone]).await;
    }
}

/// Stops every server, and starts each at a new address.
pub(super) async fn renumber(cluster: &Cluster, mut rng: Rng) {
    let mut servers = cluster.servers();
    cluster.power_cut(&servers).await;
    cluster.renumber();
    rng.shuffle(&mut servers);
    for server in servers {
        cluster.start(&[server]).await;
        sleep(span(&mut rng, SUSPICION / 2)).await;
    }
}
