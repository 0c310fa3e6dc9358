//! Entries that were written while a rack was away.

use std::time::Duration;

use milonga_protocol::wire::Offset;
use milonga_sim::cluster::{Cluster, SUSPICION, Shape};
use tokio::time::sleep;

use crate::support::{append_many, eviction, rack, racks, run, unit, whole_log};

/// Appends before, while and after the rack `b` is away, and returns the log.
async fn outage(cluster: &Cluster) -> Vec<Offset> {
    let (user, away) = (cluster.user().await, rack(cluster, "b"));
    let mut offsets = append_many(&user, &[], 10).await;
    cluster.power_cut(&away).await;
    eviction(cluster, away[0]).await;
    offsets.extend(append_many(&user, &[], 20).await);
    sleep(SUSPICION * 3).await;
    assert!(cluster.status().await.warnings.iter().any(|it| it.contains("in the rack a")));
    cluster.start(&away).await;
    cluster.healed().await;
    offsets.extend(append_many(&user, &[], 10).await);
    offsets
}

#[test]
fn they_are_spread_again_so_that_the_other_rack_can_be_lost() {
    for nodes in ["a b a b", "a b a?", "a b a b a? a?"] {
        for rebuild_delay in [Duration::ZERO, SUSPICION * 1000] {
            run(Shape { rebuild_delay, ..racks(nodes) }, async |cluster| {
                let offsets = outage(cluster).await;
                let status = cluster.status().await;
                assert_eq!(status.warnings, [""; 0]);
                let mut chains = status.extents.iter().flat_map(|extent| &extent.chains);
                assert!(chains.all(|chain| chain.racks == ["a", "b"] && chain.drives.len() == 2));

                let away = rack(cluster, "a");
                cluster.power_cut(&away).await;
                eviction(cluster, away[0]).await;
                assert_eq!(whole_log(cluster).await, offsets);
            });
        }
    }
}

#[test]
fn the_copy_that_is_given_up_is_freed_and_its_spare_is_a_spare_again() {
    run(racks("a b a?"), async |cluster| {
        outage(cluster).await;
        let (spare, layout) = (unit(cluster, cluster.nodes()[2]), cluster.layout());
        assert!(layout.member(spare.id).unwrap().spare);
        assert_eq!(layout.extents.len(), 1, "{layout:?}");
        assert_eq!(spare.list(Offset(0)..layout.base, None).await.unwrap().entries, []);
    });
}

#[test]
fn a_spare_in_another_rack_stays_a_spare() {
    run(racks("a a b?"), async |cluster| {
        append_many(&cluster.user().await, &[], 10).await;
        cluster.steadied().await;
        let spare = unit(cluster, cluster.nodes()[2]).id;
        assert!(cluster.layout().shares().all(|share| !share.chain.is_held_by(spare)));
    });
}
