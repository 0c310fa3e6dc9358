//! What a scrub finds beyond damaged entries, what it leaves for `status`, and where it goes on.

use milonga_control::Selection;
use milonga_protocol::transport::Found;
use milonga_protocol::wire::{Entry, Offset, Timestamp, UnitOp, Wait, WriteMode};
use milonga_sim::cluster::{Cluster, Damage, SUSPICION, Shape, stream};
use tokio::time::sleep;

use crate::support::{append_many, eviction, first_chain, leave_holes, run, run_unaudited, unit};

/// Leaves two intact entries at one offset, past the history.
async fn split(cluster: &Cluster, has_one_stamp: bool) -> Offset {
    let (offset, epoch) = (leave_holes(cluster, &[], 1).await, cluster.layout().epoch);
    let data = |text: &'static str| Entry::data(offset, epoch, Timestamp(0), &[], text.into());
    let entries = [if has_one_stamp { data("wrong") } else { Entry::junk(offset) }, data("right")];
    for (node, entry) in first_chain::<2>(cluster).into_iter().zip(entries) {
        unit(cluster, node).write(offset, WriteMode::Repair, &entry).await.unwrap();
    }
    offset
}

#[test]
fn copies_that_differ_are_reported_and_the_cluster_is_unhealthy_until_the_wrong_one_is_gone() {
    for has_one_stamp in [false, true] {
        run_unaudited(Shape::mirrored(1), async move |cluster| {
            let ([head, _], offset) = (first_chain(cluster), split(cluster, has_one_stamp).await);
            let report = cluster.scrub().await;
            assert_eq!((report.repaired, report.unrepaired_offsets), (0, vec![offset]));
            assert_eq!(report.differences[&offset].contains("junk on node-0"), !has_one_stamp);
            assert!(!cluster.status().await.healthy);

            cluster.power_cut(&cluster.servers()).await;
            cluster.start(&cluster.servers()).await;
            cluster.healed().await;
            assert!(!cluster.status().await.healthy, "the finding outlives every server");

            cluster.kill(&[head]).await;
            let wrong =
                Selection { node: head.address(), drive: Some(unit(cluster, head).id.to_string()) };
            cluster.swap_drive(head, 0);
            cluster.start(&[head]).await;
            eviction(cluster, head).await;
            cluster.operator().replace(&wrong, &cluster.spec(head), |_| ()).await.unwrap();
            cluster.healed().await;
            assert_eq!(cluster.status().await.warnings, [""; 0]);
            assert_eq!(cluster.scrub().await.unrepaired, 0);
            let read = unit(cluster, head).read(offset, Wait::NONE).await.unwrap();
            assert!(matches!(read, Found::Entry(entry) if entry.body == "right"));
        });
    }
}

#[test]
fn a_copy_that_a_unit_lacks_or_calls_trimmed_for_no_reason_is_given_to_it() {
    run_unaudited(Shape::mirrored(1), async |cluster| {
        let [head, last] = first_chain(cluster);
        let (first, epoch) = (leave_holes(cluster, &[], 3).await, cluster.layout().epoch);
        let offsets = [0, 1, 2].map(|number| Offset(first.0 + number));
        let entry = |offset| Entry::data(offset, epoch, Timestamp(0), &[], "data".into());
        let write = async |node, offset| {
            unit(cluster, node).write(offset, WriteMode::Repair, &entry(offset)).await
        };
        for node in [head, last] {
            write(node, offsets[2]).await.unwrap();
        }
        write(last, offsets[1]).await.unwrap();
        assert_eq!(cluster.scrub().await.repaired, 1);

        // The controller would fill the hole, and a cover takes a new epoch.
        let _frozen = cluster.cut(&cluster.sequencers(), &[last]);
        write(head, offsets[0]).await.unwrap();
        cluster.operator().set_min_copies(1).await.unwrap();
        unit(cluster, last).perform(UnitOp::Cover(first..offsets[1])).await.unwrap();
        drop(_frozen);
        let report = cluster.scrub().await;
        assert_eq!((report.repaired, report.unrepaired), (1, 0));
        for (node, offset) in [(head, offsets[1]), (last, offsets[0])] {
            let read = unit(cluster, node).read(offset, Wait::NONE).await;
            assert_eq!(read.unwrap(), Found::Entry(entry(offset)));
        }
    });
}

#[test]
fn a_trim_that_has_reached_only_the_head_is_no_damage() {
    run_unaudited(Shape::mirrored(1), async |cluster| {
        let offsets = append_many(&cluster.user().await, &[stream(1)], 6).await;
        let trim = UnitOp::Trim { stream: Some(stream(1)), below: offsets[4] };
        unit(cluster, cluster.chain(offsets[0])[0]).perform(trim).await.unwrap();
        let report = cluster.scrub().await;
        assert_eq!((report.entries, report.repaired, report.unrepaired), (6, 0, 0));
    });
}

#[test]
fn a_scrub_finds_damage_to_an_entry_that_a_unit_keeps_in_memory_for_a_follower() {
    run(Shape::mirrored(1), async |cluster| {
        let (user, [_, last]) = (cluster.user().await, first_chain(cluster));
        let (mut follower, mut newest) = (user.reader(None, None), Offset(0));
        for _ in 0..3 {
            newest = user.append(&[]).await.unwrap();
            assert_eq!(follower.follow().await, Ok(newest));
        }
        assert!(cluster.damage(last, newest, Damage::Body));
        let report = cluster.scrub().await;
        assert_eq!((report.repaired, report.unrepaired), (1, 0));
    });
}

#[test]
fn the_background_scrub_goes_on_where_it_was_however_often_everything_restarts() {
    run(Shape { scrub_interval: SUSPICION * 30, ..Shape::mirrored(1) }, async |cluster| {
        let [head, _] = first_chain(cluster);
        let offsets = append_many(&cluster.user().await, &[], 200).await;
        sleep(SUSPICION * 2).await;
        assert!(cluster.damage(head, offsets[180], Damage::Body));
        // No run is long enough to get there from the start.
        let mut reached = Vec::new();
        while unit(cluster, head).verify(offsets[180]).await.is_err() {
            assert!(reached.len() < 30, "it does not get there: {reached:?}");
            cluster.kill(&cluster.servers()).await;
            cluster.start(&cluster.servers()).await;
            cluster.healed().await;
            sleep(SUSPICION * 4).await;
            reached.push(cluster.status().await.scrubbed);
        }
        assert!(
            reached.len() > 2 && reached[..reached.len() - 1].is_sorted_by(|a, b| a < b),
            "{reached:?}"
        );
    });
}

#[test]
fn the_background_scrub_comes_round_again_while_appends_go_on() {
    run(Shape { scrub_interval: SUSPICION * 5, ..Shape::mirrored(1) }, async |cluster| {
        let (user, [head, _]) = (cluster.user().await, first_chain(cluster));
        let first = user.append(&[]).await.unwrap();
        for round in 0..400 {
            user.append(&[]).await.unwrap();
            assert!(round != 100 || cluster.damage(head, first, Damage::Body));
        }
        assert!(unit(cluster, head).verify(first).await.is_ok());
    });
}

#[test]
fn the_background_scrub_repairs_the_superblock_of_a_spare() {
    let shape = Shape { scrub_interval: SUSPICION * 10, ..Shape::mirrored(1).with_spare() };
    run(shape, async |cluster| {
        let drive = cluster.bays(cluster.nodes()[2])[0].drive();
        let intact = drive.peek(0);
        drive.flip(0..100);
        sleep(SUSPICION * 12).await;
        assert_eq!(drive.peek(0), intact);
    });
}
