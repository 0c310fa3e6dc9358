//! Power cuts: while serving, while recovering and while formatting.

use std::ops::Range;

use milonga_node::{Geometry, RecoveredUnit, UnitError, format_medium, inspect};
use milonga_protocol::wire::{Doubt, Offset, Reply, UnitOp, WriteMode};
use milonga_server::reactor::BLOCK;
use milonga_sim::RigConfig;

use crate::fixture::{CLUSTER, Node, UNIT, config, part, stream, superblock, tiny, unit, write};
use crate::trial::Scenario;
use crate::workload::RUN;

/// A cache that keeps no index, so that every lookup races with a load.
const fn without_cache(cores: usize) -> RigConfig {
    RigConfig { index_cache_bytes: 0, ..config(cores) }
}

/// Set MILONGA_SEEDS to search further.
fn seeds() -> Range<u64> {
    0..std::env::var("MILONGA_SEEDS").map_or(2, |seeds| seeds.parse().unwrap())
}

fn survives(drives: u8, geometry: Geometry, config: RigConfig, bursts: usize) {
    for seed in seeds() {
        let mut trial = Scenario::new(drives, geometry, config, seed);
        trial.run(bursts).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        assert!(trial.cuts > 10 * bursts, "seed {seed} made only {} cuts", trial.cuts);
    }
}

#[test]
fn a_power_cut_at_any_step_drops_only_what_was_never_acknowledged() {
    survives(1, tiny(1, 16), config(1), 40);
}

#[test]
fn a_power_cut_at_any_step_is_survived_by_a_drive_that_keeps_filling_up() {
    survives(1, tiny(1, 5), without_cache(1), 30);
}

#[test]
fn a_power_cut_at_any_step_is_survived_by_shards_that_share_a_core() {
    survives(1, Geometry { block: RUN, ..tiny(3, 8) }, without_cache(1), 20);
}

#[test]
fn a_power_cut_at_any_step_is_survived_by_two_drives_on_eight_cores() {
    survives(2, tiny(4, 6), config(8), 6);
}

#[test]
fn a_power_cut_at_any_step_is_survived_by_a_drive_that_only_compaction_frees() {
    for seed in seeds() {
        let config = if seed % 4 < 2 { without_cache(1) } else { config(1) };
        let mut trial = Scenario::new(1, tiny(1, 10), config, seed).hoarding();
        trial.run(20).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        assert!(trial.moved_bytes > 0, "seed {seed} moved nothing");
    }
}

#[test]
fn a_drive_that_lies_about_flushing_is_caught() {
    for seed in 0..4 {
        let mut trial = Scenario::new(1, tiny(1, 16), config(1), seed);
        trial.drives[0].lies_about_flush(true);
        assert!(trial.run(5).is_err(), "seed {seed}");
    }
}

#[test]
fn frames_that_land_out_of_order_are_acknowledged_in_order() {
    let mut node = Node::new(Geometry { zone_bytes: 2 << 20, ..tiny(1, 4) }, config(1), 0);
    let mut acknowledged = node.append_many(1, &[]);
    node.rig.hold(|io| io.write);
    let calls = [0; 3].map(|_| {
        let call = node.begin_append(300 << 10, &[]);
        node.rig.settle();
        call
    });
    assert_eq!(node.rig.in_flight().count(), 3);

    let first = node.rig.in_flight().map(|io| io.position).min().unwrap();
    node.rig.hold(move |io| io.position == first);
    node.rig.settle();
    assert_eq!(node.rig.unanswered(), 3);

    node.rig.hold(|_| false);
    node.rig.settle();
    for (call, appended) in calls {
        assert_eq!(node.rig.take_reply(call), Some(node.held()));
        acknowledged.push(appended);
    }
    node.reboot();
    node.assert_holds(&acknowledged);
}

#[test]
fn a_power_cut_with_several_frames_in_flight_keeps_each_entry_whole_or_not_at_all() {
    let mut kept = [0; 4];
    for seed in 0..40 {
        let mut node = Node::new(Geometry { zone_bytes: 1 << 20, ..tiny(1, 4) }, config(1), seed);
        let acknowledged = node.append_many(2, &[]);
        node.rig.hold(|io| io.write);
        let torn = [0; 3].map(|_| {
            let (_, appended) = node.begin_append(256 << 10, &[]);
            node.rig.settle();
            appended
        });
        node.reboot();
        assert!(!node.status().damaged, "seed {seed}: a tear was taken for damage");
        node.reconfigure_and_end_doubt();
        node.assert_holds(&acknowledged);
        let whole = torn.into_iter().filter(|(offset, _)| node.read(*offset) != Reply::Unwritten);
        let whole: Vec<_> = whole.collect();
        node.assert_holds(&whole);
        kept[whole.len()] += 1;
    }
    assert!(kept[..3].iter().all(|seeds| *seeds > 0), "too few outcomes: {kept:?}");
}

#[test]
fn a_power_cut_keeps_each_part_of_a_torn_frame_whole_or_not_at_all() {
    let mut kept = [0; 4];
    for seed in 0..300 {
        let mut node = Node::new(Geometry { zone_bytes: 1 << 20, ..tiny(1, 4) }, config(1), seed);
        let mut expected = node.append_many(1, &[]);
        node.rig.hold(|io| io.write);
        let shapes = [(600, &[][..]), (0, &[stream(1)]), (BLOCK, &[]), (900, &[stream(2)])];
        let parts = [(); 3].map(|()| node.grant(&shapes));
        parts.iter().for_each(|it| _ = node.send(write(WriteMode::Propose, part(it))));
        node.rig.settle();
        node.crash();
        assert!(!node.status().damaged, "seed {seed}: a tear was taken for damage");
        let whole =
            Vec::from_iter(parts.into_iter().filter(|it| node.read(it[0].0) != Reply::Unwritten));
        kept[whole.len()] += 1;
        expected.extend(whole.concat());
        node.assert_scans(None, &expected);
    }
    assert!(kept[0] > 0 && kept[3] > 0, "too few outcomes: {kept:?}");
}

#[test]
fn a_power_cut_at_any_step_of_recovery_only_makes_it_start_again() {
    for (operations, seed) in (0..).flat_map(|operations| (0..4).map(move |it| (operations, it))) {
        let mut node = Node::new(tiny(2, 16), config(1), operations * 4 + seed);
        let mut acknowledged = node.append_many(10, &[]);
        node.next = Offset(64);
        acknowledged.extend(node.append_many(3, &[]));
        node.rig.hold(|io| io.write);
        node.begin_append(BLOCK, &[]);
        node.rig.settle();
        node.drive.kill();

        node.drive.cut_power_after(operations);
        drop(RecoveredUnit::recover(&node.drive, "", CLUSTER));
        if node.drive.has_power() {
            return assert!(operations > 10, "recovery took only {operations} operations");
        }
        node.reboot();
        assert_eq!(node.status().doubt, Doubt::Everywhere);
        node.assert_holds(&acknowledged);
    }
}

#[test]
fn what_was_read_after_a_kill_survives_a_power_cut() {
    let mut landed = 0;
    for seed in 0..20 {
        let mut node = Node::new(tiny(1, 16), config(1), seed);
        node.append_many(1, &[]);
        node.rig.hold(|io| io.write);
        let (_, unacknowledged) = node.begin_append(BLOCK, &[]);
        node.rig.settle();
        node.drive.kill();
        node.start();
        if let Reply::Entry(_) = node.read(unacknowledged.0) {
            landed += 1;
            node.reboot();
            node.assert_holds(&[unacknowledged]);
        }
    }
    assert!(landed > 0);
}

#[test]
fn a_power_cut_at_any_step_of_format_leaves_the_old_unit_the_new_one_or_none() {
    let (mut old, mut none, mut new) = (0, 0, 0);
    for (operations, seed) in (0..).flat_map(|operations| (0..8).map(move |it| (operations, it))) {
        let mut node = Node::new(tiny(2, 16), config(1), operations * 8 + seed);
        let acknowledged = node.append_many(3, &[]);
        node.drive.cut_power_after(operations);
        if format_medium(&node.drive, superblock(unit(9), node.geometry, u64::MAX)).is_ok() {
            break;
        }
        node.drive.power_cut();
        match RecoveredUnit::recover(&node.drive, "", CLUSTER) {
            Ok(unit) if unit.id() == UNIT => {
                old += 1;
                node.reboot();
                node.assert_holds(&acknowledged);
            }
            Ok(_) => {
                new += 1;
                let shards = inspect(&node.drive).unwrap().shards;
                assert!(shards.iter().all(|shard| shard.segments == 0 && shard.epoch.0 == 0));
            }
            Err(UnitError::NotFormatted | UnitError::Corrupt("superblock")) => none += 1,
            Err(error) => panic!("after {operations} operations: {error}"),
        }
    }
    assert!(old > 0 && none > 0 && new > 0, "{old} old, {none} none, {new} new");
}

#[test]
fn a_clean_stop_leaves_no_doubt() {
    let mut node = Node::new(tiny(4, 16), config(8), 0);
    let acknowledged = node.append_many(70, &[]);
    node.restart();
    assert_eq!(node.status().doubt, Doubt::None);
    assert_eq!(node.read(node.next), Reply::Unwritten);
    node.assert_holds(&acknowledged);
    assert_eq!(node.call(UnitOp::Confirm), Reply::Confirmed);
}
