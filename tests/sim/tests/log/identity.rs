//! Snapshots, clones, drives that have moved, and new addresses.

use milonga_client::Error;
use milonga_control::{Acceptance, ControlError};
use milonga_protocol::wire::Offset;
use milonga_sim::SimDrive;
use milonga_sim::cluster::{Cluster, Content, Machine, NodeShape, SUSPICION, Shape, TICK, stream};
use tokio::time::sleep;

use crate::support::{append_many, eviction, first_chain, freeze, run, run_unaudited, whole_log};

/// A snapshot of a node's drive, and the whole log, of which it lacks the second half.
async fn snapshot_and_go_on(cluster: &Cluster, node: Machine) -> (SimDrive, Vec<Offset>) {
    let user = cluster.user().await;
    let mut offsets = append_many(&user, &[stream(1)], 10).await;
    let snapshot = cluster.snapshot(node, 0);
    offsets.extend(append_many(&user, &[stream(1)], 10).await);
    (snapshot, offsets)
}

async fn stop_cleanly(cluster: &Cluster) {
    for sequencer in cluster.sequencers().into_iter().rev() {
        cluster.stop_sequencer(sequencer).await;
    }
    cluster.kill(&cluster.nodes()).await;
}

#[test]
fn a_snapshot_that_nothing_exposes_is_given_the_entries_and_the_trims_that_it_lacks() {
    for place in [0, 1] {
        run(Shape::mirrored(1).with_spare(), async move |cluster| {
            let chain: [_; 2] = first_chain(cluster);
            let (snapshot, offsets) = snapshot_and_go_on(cluster, chain[place]).await;
            cluster.user().await.trim(Some(stream(1)), offsets[5]).await.unwrap();
            cluster.power_cut(&cluster.servers()).await;
            cluster.insert_drive(chain[place], 0, snapshot);
            cluster.start(&cluster.servers()).await;
            cluster.healed().await;
            assert_eq!(first_chain(cluster), chain);

            cluster.kill(&[chain[1 - place]]).await;
            eviction(cluster, chain[1 - place]).await;
            let user = cluster.user().await;
            assert_eq!(user.reader(Some(stream(1)), None).drain().await.unwrap(), offsets[5..]);
            assert_eq!(user.read(offsets[0]).await, Ok(Content::Trimmed));
        });
    }
}

#[test]
fn a_snapshot_that_is_back_before_its_mirror_waits_for_it() {
    for sequencers_stop in [false, true] {
        run(Shape::mirrored(1).with_spare(), async move |cluster| {
            let [head, last] = first_chain(cluster);
            let (snapshot, offsets) = snapshot_and_go_on(cluster, head).await;
            if sequencers_stop {
                stop_cleanly(cluster).await;
            } else {
                sleep(SUSPICION).await;
                cluster.kill(&[head, last]).await;
            }
            let epoch = cluster.layout().epoch;
            cluster.insert_drive(head, 0, snapshot);
            cluster
                .start(&Vec::from_iter(cluster.servers().into_iter().filter(|it| *it != last)))
                .await;
            sleep(SUSPICION * 8).await;
            assert_eq!(cluster.layout().epoch, epoch);
            let status = cluster.status().await;
            assert!(
                !status.healthy
                    && status.warnings.iter().any(|it| it.contains("less than it held"))
            );

            cluster.start(&[last]).await;
            cluster.healed().await;
            assert_eq!(whole_log(cluster).await, offsets);
        });
    }
}

#[test]
fn after_a_power_cut_neither_a_snapshot_nor_a_clone_serves_while_the_mirror_is_still_booting() {
    for is_clone in [false, true] {
        run(Shape::mirrored(1).with_spare(), async move |cluster| {
            let [head, last] = first_chain(cluster);
            let (snapshot, offsets) = snapshot_and_go_on(cluster, head).await;
            cluster.power_cut(&cluster.servers()).await;
            let early = if is_clone { cluster.assemble(NodeShape::default()) } else { head };
            cluster.insert_drive(early, 0, snapshot);
            cluster.start(&[cluster.sequencers(), vec![early, cluster.nodes()[2]]].concat()).await;
            for late in [last, head] {
                sleep(SUSPICION * 10).await;
                cluster.start(&[late]).await;
            }
            cluster.healed().await;
            assert_eq!(whole_log(cluster).await, offsets);
            assert!(cluster.layout().servers().contains(&head.address()));
        });
    }
}

#[test]
fn after_a_power_cut_the_saved_tails_expose_a_snapshot_however_late_its_mirror_is() {
    run(Shape::mirrored(1).with_spare(), async |cluster| {
        let [head, last] = first_chain(cluster);
        let (snapshot, offsets) = snapshot_and_go_on(cluster, head).await;
        sleep(SUSPICION * 20).await;
        cluster.kill(&cluster.servers()).await;
        cluster.insert_drive(head, 0, snapshot);
        cluster.start(&[cluster.sequencers(), vec![head, cluster.nodes()[2]]].concat()).await;
        sleep(SUSPICION * 20).await;
        cluster.start(&[last]).await;
        cluster.healed().await;
        assert_eq!(whole_log(cluster).await, offsets);
    });
}

#[test]
fn after_a_power_cut_a_mirror_that_never_boots_is_done_without() {
    run(Shape { rebuild_delay: SUSPICION, ..Shape::mirrored(1).with_spare() }, async |cluster| {
        let [head, _] = first_chain(cluster);
        let offsets = append_many(&cluster.user().await, &[], 10).await;
        cluster.power_cut(&cluster.servers()).await;
        cluster.start(&[cluster.sequencers(), vec![head, cluster.nodes()[2]]].concat()).await;
        sleep(SUSPICION * 120).await;
        cluster.healed().await;
        assert_eq!(whole_log(cluster).await, offsets);
    });
}

#[test]
fn a_snapshot_that_is_the_only_copy_left_serves_once_an_operator_accepts_it() {
    run_unaudited(Shape::mirrored(1).with_spare(), async |cluster| {
        let [head, _] = first_chain(cluster);
        let (snapshot, offsets) = snapshot_and_go_on(cluster, head).await;
        stop_cleanly(cluster).await;
        cluster.insert_drive(head, 0, snapshot);
        cluster.start(&[cluster.sequencers(), vec![head, cluster.nodes()[2]]].concat()).await;
        sleep(SUSPICION * 4).await;

        let recover =
            async |accepted| cluster.operator().recover(&cluster.file(), accepted).await.unwrap();
        let refused = recover(Acceptance::Nothing).await;
        assert_eq!((refused.epoch, refused.risks[0].needs), (None, Acceptance::Copy));
        assert!(recover(Acceptance::Copy).await.epoch.is_some());
        cluster.steadied().await;
        // Past the history, which knows of no accepted loss.
        let view = cluster.routes();
        let kept =
            view.chain(offsets[0]).unwrap().last().list(Offset(0)..view.layout.base, None).await;
        assert_eq!(Vec::from_iter(kept.unwrap().entries.iter().map(|it| it.0)), offsets[..10]);
        assert!(view.layout.base > offsets[19], "no lost offset is granted again");
    });
}

#[test]
fn drives_that_change_places_are_followed_with_no_copying() {
    run(Shape::mirrored(1).with_spare(), async |cluster| {
        let [head, last] = first_chain(cluster);
        let offsets = append_many(&cluster.user().await, &[], 10).await;
        stop_cleanly(cluster).await;
        let taken = cluster.insert_drive(last, 0, cluster.bays(head)[0].drive());
        cluster.insert_drive(head, 0, taken);
        cluster.start(&cluster.servers()).await;
        cluster.healed().await;
        assert_eq!((first_chain(cluster), whole_log(cluster).await), ([last, head], offsets));
        assert_eq!(cluster.coverage().of(milonga_sim::cluster::Milestone::Copy), 0);
    });
}

#[test]
fn both_copies_that_come_to_one_node_are_parted_again() {
    let nodes = vec![NodeShape { drives: 2, ..NodeShape::default() }; 2];
    run(Shape { nodes, ..Shape::mirrored(1) }, async |cluster| {
        let [one, other] = first_chain(cluster);
        let offsets = append_many(&cluster.user().await, &[], 10).await;
        stop_cleanly(cluster).await;
        let taken = cluster.insert_drive(other, 0, cluster.bays(one)[1].drive());
        cluster.insert_drive(one, 1, taken);
        cluster.start(&cluster.servers()).await;
        cluster.healed().await;
        cluster.kill(&[one]).await;
        eviction(cluster, one).await;
        assert_eq!(whole_log(cluster).await, offsets);
    });
}

#[test]
fn a_clone_is_refused_and_does_not_stand_in_for_a_drive_that_is_down() {
    run(Shape::mirrored(1), async |cluster| {
        let [head, _] = first_chain(cluster);
        let (snapshot, offsets) = snapshot_and_go_on(cluster, head).await;
        let clone = cluster.assemble(NodeShape::default());
        cluster.insert_drive(clone, 0, snapshot);
        cluster.start(&[clone]).await;
        let added = cluster.operator().add(&cluster.spec(clone)).await;
        assert!(
            matches!(&added, Err(ControlError::Refused(why)) if why.contains("is a clone of")),
            "{added:?}"
        );
        assert!(cluster.status().await.warnings.iter().any(|it| it.contains("is a clone of")));

        sleep(SUSPICION).await;
        cluster.kill(&[head]).await;
        sleep(SUSPICION * 4).await;
        cluster.start(&[head]).await;
        cluster.healed().await;
        assert!(cluster.store().agreed().iter().all(|it| !it.servers().contains(&clone.address())));
        assert_eq!(whole_log(cluster).await, offsets);
    });
}

#[test]
fn an_edited_cluster_file_is_enough_when_every_address_changes_even_with_the_store_lost() {
    for loses_store in [false, true] {
        run(Shape::mirrored(2).with_spare(), async move |cluster| {
            let offsets = append_many(&cluster.user().await, &[], 10).await;
            stop_cleanly(cluster).await;
            cluster.renumber();
            if loses_store {
                cluster.store().lose();
            }
            cluster.start(&cluster.servers()).await;
            if loses_store {
                sleep(TICK * 2).await;
                let recovery =
                    cluster.operator().recover(&cluster.file(), Acceptance::Nothing).await.unwrap();
                assert_eq!((recovery.moves.len(), recovery.risks.len()), (5, 0));
            }
            cluster.healed().await;
            let mut listed = cluster.addresses();
            listed.sort();
            assert_eq!(Vec::from_iter(cluster.layout().servers().into_iter().cloned()), listed);
            assert_eq!(whole_log(cluster).await, offsets);
        });
    }
}

#[test]
fn with_no_sequencer_a_client_believes_only_drives_that_all_serve_and_have_not_restarted() {
    run_unaudited(Shape::mirrored(1), async |cluster| {
        let offset = cluster.user().await.append(&[]).await.unwrap();
        let _frozen = freeze(cluster);
        cluster.kill(&cluster.sequencers()).await;
        assert!(matches!(cluster.user().await.read(offset).await, Ok(Content::Data(_))));

        let [head, _] = first_chain(cluster);
        cluster.kill(&[head]).await;
        for _ in 0..2 {
            let user = cluster.user_with(|config| config.timeout(SUSPICION)).await;
            assert!(
                matches!(user, Err(Error::Unavailable(why)) if why.contains("earlier cluster"))
            );
            cluster.start(&[head]).await;
        }
    });
}
