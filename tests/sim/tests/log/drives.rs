//! What a cluster does about a drive that fails. The `node` tests have what a node does alone.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::{join, join_all};
use milonga_client::Error;
use milonga_control::Selection;
use milonga_node::{Geometry, Superblock, format_medium};
use milonga_protocol::transport::Found;
use milonga_protocol::wire::{
    Class, ClusterId, Halt, Layout, Load, Offset, Refusal, Reply, Request, UnitId, UnitOp, Wait,
};
use milonga_sim::SimDrive;
use milonga_sim::cluster::{
    Cluster, Content, Damage, Machine, Milestone, NodeShape, SUSPICION, Shape, TICK, Tampering,
    User, stream,
};
use tokio::time::{sleep, timeout};

use crate::support::*;

#[test]
fn a_power_cut_on_every_machine_with_writes_in_flight_loses_nothing_acknowledged() {
    run(Shape::mirrored(2), async |cluster| {
        let user = cluster.user().await;
        let append = async |number: u32| {
            sleep(TICK * number / 2).await;
            user.append_sized(&[], 5000).await.unwrap()
        };
        let blackout = async {
            sleep(MOMENT).await;
            reboot(cluster, &cluster.servers()).await;
        };
        let (mut offsets, ()) = join(join_all((0..60).map(append)), blackout).await;
        offsets.sort_unstable();
        assert_eq!(whole_log(cluster).await, offsets);
    });
}

#[test]
fn a_damaged_entry_is_read_from_the_mirror_and_repaired() {
    for damage in [Damage::Body, Damage::Unreadable] {
        run(Shape::mirrored(1), async move |cluster| {
            let (user, [_, last]) = (cluster.user().await, first_chain(cluster));
            let offset = user.append(&[]).await.unwrap();
            assert!(cluster.damage(last, offset, damage));
            assert!(unit(cluster, last).verify(offset).await.unwrap_err().is(&Refusal::Corrupt));
            assert!(matches!(user.read(offset).await, Ok(Content::Data(_))));
            assert!(matches!(unit(cluster, last).verify(offset).await, Ok(Found::Entry(_))));
        });
    }
}

#[test]
fn a_damaged_entry_that_nobody_reads_is_repaired_by_the_background_scrub() {
    run(Shape { scrub_interval: SUSPICION * 2, ..Shape::mirrored(1) }, async |cluster| {
        let (user, [head, _]) = (cluster.user().await, first_chain(cluster));
        assert!(cluster.damage(head, user.append(&[]).await.unwrap(), Damage::Body));
        sleep(SUSPICION * 4).await;
        assert_eq!(cluster.coverage().of(Milestone::Repair), 1);
    });
}

#[test]
fn a_damaged_entry_that_a_stream_trim_dropped_reads_as_trimmed() {
    run(Shape::mirrored(1), async |cluster| {
        let (user, [head, last]) = (cluster.user().await, first_chain(cluster));
        // These keep each shard's segment from being freed.
        let kept = append_many(&user, &[], 4).await;
        let dropped = user.append(&[stream(1)]).await.unwrap();
        user.trim(Some(stream(1)), dropped.next()).await.unwrap();
        assert!(cluster.damage(last, dropped, Damage::Body));
        assert_eq!(cluster.scrub().await.unrepaired, 0);
        cluster.kill(&[head]).await;
        eviction(cluster, head).await;
        assert_eq!(whole_log(cluster).await, kept);
    });
}

#[test]
fn a_damaged_entry_whose_good_copy_half_a_trim_dropped_is_mended_by_the_other_half() {
    for trimmed in [None, Some(stream(1))] {
        run(Shape::mirrored(1), async move |cluster| {
            let (user, [head, last]) = (cluster.user().await, first_chain(cluster));
            append_many(&user, &[], 4).await;
            let offset = user.append(&[stream(1)]).await.unwrap();
            cluster.bays(head)[0].lag.set(MOMENT);
            timeout(MOMENT, user.trim(trimmed, offset.next())).await.unwrap_err();
            cluster.bays(head)[0].lag.take();
            sleep(SUSPICION).await;
            assert!(matches!(unit(cluster, head).verify(offset).await, Ok(Found::Trimmed)));
            assert!(matches!(unit(cluster, last).verify(offset).await, Ok(Found::Entry(_))));

            assert!(cluster.damage(last, offset, Damage::Body));
            assert_eq!(cluster.scrub().await.unrepaired, 0);
            assert!(matches!(unit(cluster, last).verify(offset).await, Ok(Found::Trimmed)));
        });
    }
}

pub(crate) async fn damage_the_last_write(cluster: &Cluster) {
    let (user, [_, last]) = (cluster.user().await, first_chain(cluster));
    let (frozen, offset) = (freeze(cluster), user.append(&[]).await.unwrap());
    assert!(cluster.damage(last, offset, Damage::Header));
    reboot(cluster, &[last]).await;
    assert!(unit(cluster, last).read(offset, Wait::NONE).await.unwrap_err().is(&Refusal::InDoubt));
    drop(frozen);
    assert!(matches!(user.read(offset).await, Ok(Content::Data(_))));
}

#[test]
fn damage_above_the_last_durable_mark_is_in_doubt_until_the_chain_has_given_its_entries() {
    run(Shape::mirrored(1), damage_the_last_write);
}

#[test]
fn a_unit_in_doubt_calls_trimmed_what_it_lost_and_its_chain_has_dropped() {
    run(Shape::mirrored(1), async |cluster| {
        let (user, [_, last]) = (cluster.user().await, first_chain(cluster));
        append_many(&user, &[], 4).await;
        let offset = user.append(&[stream(1)]).await.unwrap();
        user.trim(Some(stream(1)), offset.next()).await.unwrap();
        assert!(cluster.damage(last, offset, Damage::Header));
        reboot(cluster, &[last]).await;
        cluster.healed().await;
        assert_eq!(user.read(offset).await, Ok(Content::Trimmed));
    });
}

#[test]
fn units_in_doubt_wait_neither_for_each_other_nor_for_a_mirror_that_they_lack() {
    for copies in [1, 2] {
        run(chain_of(copies), async |cluster| {
            let (user, hole) = (cluster.user().await, leave_holes(cluster, &[], 1).await);
            let offsets = append_many(&user, &[], 4).await;
            reboot(cluster, &cluster.nodes()).await;
            cluster.healed().await;
            assert!(cluster.coverage().of(Milestone::Doubt) >= cluster.nodes().len() as u64);
            assert_eq!(user.read(hole).await, Ok(Content::Junk));
            assert_eq!(whole_log(cluster).await, offsets);
        });
    }
}

#[test]
fn a_write_that_fails_in_whole_or_part_takes_its_drive_out_of_service_and_no_other() {
    let node = NodeShape { drives: 2, ..NodeShape::default() };
    for fault in [SimDrive::fail_write_after, SimDrive::fail_rest_of_write_after] {
        let shape = Shape { nodes: vec![node.clone(); 2], ..Shape::mirrored(2) };
        run_unaudited(shape, async move |cluster| {
            let (user, node) = (cluster.user().await, Machine::Node(1));
            let mut offsets = append_many(&user, &[], 4).await;
            let drive = cluster.bays(node)[0].drive();
            fault(&drive, 0);
            offsets.extend(append_many(&user, &[], 4).await);
            assert_eq!(cluster.coverage().of(Milestone::Eviction), 1);

            let writes = drive.counters().writes;
            offsets.extend(append_many(&user, &[], 4).await);
            assert!(cluster.chain(offsets[11]).contains(&node), "its other drive serves");
            sleep(SUSPICION * 4).await;
            assert_eq!(drive.counters().writes, writes, "nothing is tried again");
            assert_eq!(whole_log(cluster).await, offsets);
            cluster.audit().await;
        });
    }
}

/// Restarts the last unit's node after `change`, and expects that unit never to serve again.
async fn never_serves_after(cluster: &Cluster, change: impl AsyncFnOnce(Machine, SimDrive)) {
    let (user, [head, last]) = (cluster.user().await, first_chain(cluster));
    let mut offsets = append_many(&user, &[], 5).await;
    cluster.kill(&[last]).await;
    change(last, cluster.bays(last)[0].drive()).await;
    cluster.start(&[last]).await;
    offsets.extend(append_many(&user, &[], 5).await);
    sleep(SUSPICION * 5).await;
    assert!(is_evicted(&cluster.layout(), last));
    assert_eq!(first_chain(cluster), [head]);
    assert_eq!(whole_log(cluster).await, offsets);
}

#[test]
fn a_flush_that_fails_takes_its_drive_out_of_service() {
    run(Shape::mirrored(1).with_spare(), async |cluster| {
        never_serves_after(cluster, async |_, drive| drive.fail_flush_after(0)).await;
    });
}

#[test]
fn a_wiped_drive_never_serves_as_an_empty_member() {
    run(Shape::mirrored(1).with_spare(), async |cluster| {
        never_serves_after(cluster, async |_, drive| drive.wipe()).await;
    });
}

#[test]
fn a_swapped_drive_never_serves_as_an_empty_member() {
    run(Shape::mirrored(1).with_spare(), async |cluster| {
        never_serves_after(cluster, async |node, _| cluster.swap_drive(node, 0)).await;
    });
}

#[test]
fn a_foreign_drive_never_serves_as_an_empty_member_even_with_its_id() {
    run(Shape::mirrored(1).with_spare(), async |cluster| {
        let format = async |node, drive| {
            let (unit, geometry) = (unit(cluster, node).id, cluster.shape().geometry);
            let superblock =
                Superblock { cluster: ClusterId::named("other"), unit, salt: 1, geometry };
            format_medium(&drive, superblock).unwrap();
        };
        never_serves_after(cluster, format).await;
    });
}

/// Hides from the sequencer what appends take.
struct Weightless;

impl Tampering for Weightless {
    fn request(&self, request: &mut Request) {
        if let Request::Tokens { load, .. } = request {
            *load = Load { class: Class::Checkpoint, bytes: 0 };
        }
    }

    fn reply(&self, _: &mut Reply) {}
}

/// A user whose appends no sequencer refuses, so that drives do fill.
async fn unrefused(cluster: &Cluster) -> User {
    cluster.tamper(Some(Weightless));
    cluster.user().await
}

#[test]
fn a_full_drives_chain_leaves_the_layout_and_a_full_log_still_reads_seals_fills_and_trims() {
    let geometry = Geometry { shards: 1, zones: 6, ..Shape::mirrored(2).geometry };
    run(Shape { geometry, stripe: 64, ..Shape::mirrored(2) }, async |cluster| {
        let (user, first) = (unrefused(cluster).await, first_chain::<2>(cluster));
        let (hole, mut offsets) = (leave_holes(cluster, &[], 1).await, Vec::new());
        let error = loop {
            match user.append_sized(&[], 20_000).await {
                Ok(offset) => offsets.push(offset),
                Err(error) => break error,
            }
        };
        assert_eq!((error, cluster.layout().halt), (Error::Full, Some(Halt::Full)));
        assert_ne!(cluster.chain(offsets[offsets.len() - 1]), first, "the other chain went on");

        assert_eq!(whole_log(cluster).await, offsets);
        assert_eq!(user.fill(hole).await, Ok(Content::Junk));
        let base = fail_over(cluster).await.base;
        user.trim(None, base).await.unwrap();
        cluster.healed().await;
        assert_eq!(user.append_sized(&[], 20_000).await, Ok(base));
    });
}

#[test]
fn a_reader_passes_the_holes_of_a_head_that_has_used_up_its_reserve() {
    let geometry = Geometry { shards: 1, zones: 6, ..Shape::mirrored(1).geometry };
    run(Shape { geometry, ..Shape::mirrored(1) }, async |cluster| {
        // With no store nothing halts the log, so junk goes on into the reserve.
        let (user, mut offsets) = (unrefused(cluster).await, Vec::new());
        let outage = cluster.cut(&cluster.sequencers(), &[Machine::Store]);
        while let Ok(offset) = user.append_sized(&[], 20_000).await {
            offsets.push(offset);
        }
        // Compaction packs junk tightly, so it takes a great deal.
        let (hole, routes) = (leave_holes(cluster, &[], 20_000).await, cluster.routes());
        let (chain, mut last) = (&routes.open_chains()[0], hole.plus(19_999));
        while chain
            .fill_ranges(vec![Range { start: Offset(last.0 - 499), end: last.next() }])
            .await
            .is_ok()
        {
            last.0 -= 500;
        }
        last.0 -= 500;
        while user.fill(last).await.is_ok() {
            last.0 -= 1;
        }
        drop(outage);
        cluster.steadied().await;

        assert_eq!(user.fill(last).await, Err(Error::Full));
        assert_eq!(whole_log(cluster).await, offsets);
    });
}

#[test]
fn a_full_unit_that_is_in_no_chain_gets_its_room_back_by_a_trim() {
    let geometry = Geometry { shards: 1, zones: 6, ..Shape::mirrored(1).geometry };
    run(Shape { geometry, ..Shape::mirrored(1).with_spare() }, async |cluster| {
        let (user, [left, _]) = (unrefused(cluster).await, first_chain(cluster));
        let is_full = async || unit(cluster, left).peer.status().await.unwrap().units[0].full;
        while user.append_sized(&[], 20_000).await.is_ok() {}
        cluster.operator().drain(&Selection { node: left.address(), drive: None }).await.unwrap();
        cluster.steadied().await;
        assert!(!cluster.chain(Offset(0)).contains(&left) && is_full().await);

        user.trim(None, cluster.layout().base).await.unwrap();
        sleep(SUSPICION * 15).await;
        assert!(!is_full().await);
    });
}

#[test]
fn a_mirror_that_fills_with_more_in_flight_than_its_reserve_holds_leaves_only_that_range() {
    let geometry = Geometry { shards: 1, zones: 24, ..Shape::mirrored(1).geometry };
    for is_in_doubt in [false, true] {
        run(Shape { geometry, ..Shape::mirrored(1) }, async move |cluster| {
            let [head, old] = first_chain(cluster);
            let last = cluster.assemble(NodeShape::default());
            let superblock = Superblock {
                cluster: cluster.layout().cluster,
                unit: UnitId::from_bytes([7; 16]),
                salt: 1,
                geometry: Geometry { zones: 7, ..geometry },
            };
            format_medium(&cluster.bays(last)[0].drive(), superblock).unwrap();
            cluster.start(&[last]).await;
            sleep(TICK).await;
            let old = Selection { node: old.address(), drive: None };
            cluster.operator().replace(&old, &cluster.spec(last), |_| ()).await.unwrap();
            cluster.healed().await;

            let user = unrefused(cluster).await;
            let kept = append_many(&user, &[], 3).await;
            let ended = join_all((0..40).map(|_| user.append_sized(&[], 20_000))).await;
            if is_in_doubt {
                // An eviction would make it a joining unit, which is another case.
                let _frozen = freeze(cluster);
                reboot(cluster, &[last]).await;
                sleep(SUSPICION).await;
            }
            let is_shed = |layout: &Layout| layout.shares().any(|it| it.chain.units.len() == 1);
            cluster.until("the mirror has left a range", is_shed).await;
            cluster.steadied().await;

            let log = whole_log(cluster).await;
            assert!(ended.iter().flatten().chain(&kept).all(|offset| log.contains(offset)));
            assert_eq!(cluster.chain(kept[2]), [head, last]);
            let unmirrored = *log.iter().rfind(|it| cluster.chain(**it) == [head]).unwrap();

            user.trim(None, unmirrored).await.unwrap();
            cluster.healed().await;
            assert_eq!(cluster.chain(unmirrored), [head, last]);
        });
    }
}

/// Destroys the frame table of an entry that is the last of its segment, and the index after it.
async fn lose_table_and_index(cluster: &Cluster, node: Machine, offset: Offset) {
    // A cover closes the segment, and a restart forgets the index that was cached.
    unit(cluster, node).perform(UnitOp::Cover(Offset(0)..Offset(0))).await.unwrap();
    assert!(cluster.damage(node, offset, Damage::HeaderAndNext));
    let frozen = freeze(cluster);
    reboot(cluster, &[node]).await;
    let listing = unit(cluster, node).list(Offset(0)..offset.next(), None).await;
    assert!(listing.unwrap_err().is(&Refusal::Corrupt));
    drop(frozen);
}

#[test]
fn a_unit_that_has_lost_a_table_and_its_index_is_copied_afresh_once_its_mirror_is_whole() {
    run(Shape::mirrored(1), async |cluster| {
        let (user, [head, last]) = (cluster.user().await, first_chain(cluster));
        let mut offsets = append_many(&user, &[], 4).await;
        offsets.push(user.append(&[]).await.unwrap());
        assert!(cluster.damage(last, offsets[0], Damage::Body));
        lose_table_and_index(cluster, head, offsets[4]).await;
        cluster.healed().await;
        assert_eq!(first_chain(cluster), [last, head]);
        let listing = unit(cluster, head).list(Offset(0)..Offset::END, None).await.unwrap();
        assert_eq!(listing.entries.len(), offsets.len());
        assert_eq!(whole_log(cluster).await, offsets);
    });
}

#[test]
fn a_copy_that_does_not_fit_leaves_the_reserve_alone() {
    let geometry = Geometry { shards: 1, zones: 10, ..Shape::mirrored(2).geometry };
    let shape = Shape { geometry, rebuild_delay: Duration::ZERO, ..Shape::mirrored(2) };
    run_unaudited(shape, async |cluster| {
        let (user, [head, _]) = (unrefused(cluster).await, first_chain(cluster));
        for _ in 0..80 {
            user.append_sized(&[], 7000).await.unwrap();
        }
        cluster.kill(&[head]).await;
        sleep(SUSPICION * 4).await;
        assert!(cluster.status().await.rebuild_lacks_room);

        // A repair, like a fill, has only the reserve to go to.
        for (node, offset) in cluster.chain(Offset(1)).into_iter().zip([Offset(1), Offset(3)]) {
            assert!(cluster.damage(node, offset, Damage::Body));
        }
        let report = cluster.scrub().await;
        assert_eq!((report.repaired, report.unrepaired), (2, 0));
    });
}

#[test]
fn an_entry_dropped_by_a_stream_trim_reads_and_fills_as_trimmed_and_overtakes_a_reader() {
    run(Shape::mirrored(2), async |cluster| {
        let user = cluster.user().await;
        let offsets = append_many(&user, &[stream(1)], 6).await;
        user.trim(Some(stream(1)), offsets[4]).await.unwrap();
        assert_eq!(user.read(offsets[3]).await, Ok(Content::Trimmed));
        assert_eq!(user.fill(offsets[3]).await, Ok(Content::Trimmed));
        let overtaken = user.reader(Some(stream(1)), Some(offsets[0])).next().await;
        assert!(matches!(overtaken, Err(Error::Trimmed { below, .. }) if below == offsets[4]));
    });
}
