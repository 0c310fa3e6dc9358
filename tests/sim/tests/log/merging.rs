//! The extents that restarts leave behind.

use milonga_protocol::wire::{Layout, MemberState};
use milonga_sim::cluster::{Cluster, Shape, TICK, stream};
use tokio::time::sleep;

use crate::support::{append_many, eviction, fail_over, leave_holes, run, whole_log};

fn is_whole(layout: &Layout) -> bool {
    layout.members.iter().all(|member| member.state == MemberState::Current)
        && layout.shares().all(|share| share.chain.units.len() == layout.copies)
}

/// Every other node is cut off in the midst of the merge that the restart before it has caused.
async fn rolling_restarts(cluster: &Cluster) {
    let (user, nodes) = (cluster.user().await, cluster.nodes());
    let first = user.append_many(&[], &[0; 1200]).await;
    let mut kept = Vec::from_iter(first.into_iter().map(Result::unwrap));
    for (round, node) in nodes.iter().cycle().take(12).enumerate() {
        cluster.power_cut(&[*node]).await;
        eviction(cluster, *node).await;
        let dropped = user.append(&[stream(1)]).await.unwrap();
        leave_holes(cluster, &[stream(2)], 1).await;
        kept.extend(append_many(&user, &[stream(2)], 6).await);
        user.trim(Some(stream(1)), dropped.next()).await.unwrap();
        cluster.start(&[*node]).await;
        cluster.until("the node is back", is_whole).await;
        kept.extend(append_many(&user, &[stream(2)], 3).await);
        match round % 2 {
            0 => sleep(TICK * round as u32).await,
            _ => cluster.healed().await,
        }
    }
    let layouts = cluster.store().agreed();
    assert!(layouts.iter().any(|layout| layout.why.contains("are merged")));
    assert!(cluster.layout().extents.len() <= 8, "{:?}", cluster.layout().extents);

    fail_over(cluster).await;
    kept.sort_unstable();
    assert_eq!(whole_log(cluster).await, kept);
    user.read_all(Some(stream(2))).await.unwrap();
}

#[test]
fn they_are_merged_with_every_entry_and_mark_though_nodes_go_on_restarting() {
    run(Shape { stripe: 2, ..Shape::mirrored(3) }, rolling_restarts);
}

#[test]
fn so_are_those_in_which_a_spare_stood_in() {
    run(Shape::mirrored(2).with_spare(), rolling_restarts);
}
