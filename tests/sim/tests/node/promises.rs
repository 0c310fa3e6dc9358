//! What the design promises about I/O and space.

use std::collections::BTreeMap;

use milonga_node::{Geometry, inspect};
use milonga_protocol::wire::{Offset, Reply, UnitOp, WriteMode};
use milonga_server::reactor::BLOCK;
use milonga_sim::RigConfig;

use crate::fixture::{
    A_WHILE, Node, UNIT, config, entry, extent, layout, offsets, stream, tiny, unit,
};

/// The reads that `action` makes of the drive, and their bytes.
fn reads_of(node: &mut Node, action: impl FnOnce(&mut Node)) -> (u64, u64) {
    let before = node.drive.counters();
    action(node);
    let after = node.drive.counters();
    (after.reads - before.reads, after.bytes_read - before.bytes_read)
}

#[test]
fn a_read_is_one_device_read_once_its_index_is_cached() {
    let mut node = Node::small();
    let entries = [BLOCK, BLOCK, 100, 5000].map(|len| node.append(len, &[]));
    node.restart();
    let mut cost = |index| reads_of(&mut node, |node| node.assert_holds(&entries[index..=index]));
    assert_eq!(cost(0).0, 2, "the index, then the entry");
    assert_eq!([1, 2, 3].map(cost), [(1, 4096), (1, 4096), (1, 8192)]);
}

#[test]
fn a_block_on_a_stream_is_read_as_one_block_wherever_it_is_in_its_part() {
    let mut node = Node::small();
    let entries = node.append_part(&[(BLOCK, &[stream(1)]), (BLOCK, &[stream(2)]), (BLOCK, &[])]);
    assert_eq!(reads_of(&mut node, |node| node.assert_holds(&entries)), (3, 3 * 4096));
}

#[test]
fn neighbours_that_are_read_together_share_one_device_read() {
    let mut node = Node::new(Geometry { zone_bytes: 1 << 20, ..tiny(1, 4) }, config(1), 0);
    // Each follows the block of its frame's table.
    let entries = node.append_many(32, &[]);
    let mut cost = |step| {
        let wanted = Vec::from_iter(entries.iter().step_by(step));
        let expected = Vec::from_iter(wanted.iter().map(|it| Reply::Entry(it.1.clone())));
        reads_of(&mut node, |node| {
            assert!(node.read_together(wanted.iter().map(|it| it.0)) == expected);
        })
    };
    // 16 entries fit in one, and the requests may arrive in pieces.
    let (reads, bytes) = cost(1);
    assert!((2..=4).contains(&reads), "{reads} reads");
    assert_eq!(bytes, (64 - reads) * 4096);
    assert_eq!(cost(2), (16, 16 * 4096), "what lies between is not worth reading");
}

#[test]
fn the_index_cache_keeps_to_its_size() {
    let mut node = Node::new(tiny(1, 16), RigConfig { index_cache_bytes: 1200, ..config(1) }, 0);
    let entries = node.append_many(70, &[]);
    let (reads, _) = reads_of(&mut node, |node| node.assert_holds(&entries));
    assert!((79..=80).contains(&reads), "{reads} reads, for 70 entries in 10 segments");
}

#[test]
fn an_append_reads_nothing() {
    let mut node = Node::small();
    node.append_many(30, &[]);
    node.restart();
    assert_eq!(reads_of(&mut node, |node| drop(node.append_many(30, &[]))), (0, 0));
}

#[test]
fn writes_that_arrive_together_share_one_device_write() {
    let mut node = Node::new(Geometry { zone_bytes: 1 << 20, ..tiny(1, 4) }, config(1), 0);
    node.append(10, &[]);
    let before = node.drive.counters();
    node.rig.hold(|io| io.write);
    (0..50).for_each(|_| _ = node.begin_append(BLOCK, &[]));
    node.rig.settle();
    node.rig.hold(|_| false);
    node.rig.settle();
    let after = node.drive.counters();
    assert_eq!(node.rig.unanswered(), 0);
    assert!(after.writes - before.writes <= 2);
    assert!(after.bytes_written - before.bytes_written <= 52 * BLOCK as u64);
}

#[test]
fn a_stream_query_reads_only_segments_that_hold_the_stream() {
    let mut node = Node::new(tiny(1, 32), config(1), 0);
    let mut rare = Vec::new();
    for _ in 0..2 {
        rare.extend(node.append_many(1, &[stream(1)]));
        node.append_many(70, &[stream(2)]);
    }
    node.restart();
    let mut cost = |id, expected: Vec<_>| {
        reads_of(&mut node, |node| assert_eq!(node.list(Some(stream(id))), expected)).0
    };
    assert_eq!(cost(1, offsets(&rare)), 2);
    assert_eq!(cost(3, Vec::new()), 0);
}

#[test]
fn recovery_reads_no_more_with_ten_times_as_much_stored() {
    let cost = |entries| {
        let mut node = Node::new(tiny(1, 128), config(1), 0);
        node.append_many(entries, &[]);
        reads_of(&mut node, Node::reboot)
    };
    assert_eq!(cost(71), cost(701));
}

#[test]
fn an_idle_stream_holds_back_no_other() {
    let mut node = Node::new(tiny(1, 8), config(1), 0);
    let idle = node.append_many(1, &[stream(1)]);
    for _ in 0..50 {
        node.append_many(10, &[stream(2)]);
        node.trim(Some(stream(2)), node.next);
    }
    node.assert_holds(&idle);
}

#[test]
fn many_restarts_do_not_fill_the_drive() {
    let geometry = Geometry { zone_bytes: 1 << 20, ..tiny(1, 4) };
    let mut node = Node::new(geometry, config(1), 0);
    let mut entries = Vec::new();
    for _ in 0..60 {
        entries.push(node.append(10, &[]));
        node.reboot();
        node.reboot();
        node.reconfigure_and_end_doubt();
    }
    node.assert_holds(&entries);
    assert_eq!(inspect(&node.drive).unwrap().shards[0].free_zones, 3);
}

#[test]
fn a_block_that_holds_live_acknowledged_data_is_never_written_again() {
    let mut node = Node::new(tiny(1, 8), config(1), 0);
    node.drive.set_thin(true);
    node.restart();
    let mut live = BTreeMap::new();
    for round in 0..300 {
        let (call, appended) = node.begin_append([100, BLOCK, 2000][round % 3], &[]);
        if round % 7 == 0 {
            node.rig.advance(A_WHILE);
        }
        while node.rig.step() {
            for io in node.rig.in_flight().filter(|io| io.write) {
                let written = io.position..io.position + io.buffer.len() as u64;
                assert!(live.values().all(|position| !written.contains(position)), "{round}");
            }
        }
        assert_eq!(node.rig.take_reply(call), Some(node.held()));
        live.insert(appended.0, node.position_of(&appended));
        if round % 10 == 9 {
            let below = Offset(node.next.0.saturating_sub(15));
            node.trim(None, below);
            live = live.split_off(&below);
        }
        if round % 45 == 44 {
            node.reboot();
            node.reconfigure_and_end_doubt();
        }
    }
}

#[test]
fn writing_many_times_the_capacity_under_stream_trims_keeps_the_catalog_bounded() {
    // One chain of three, on two shards: no two of a shard's offsets are neighbours.
    let mut node = Node::new(tiny(2, 8), config(2), 0);
    let extents = vec![extent(Offset(0), 1, &[UNIT, unit(1), unit(2)])];
    node.install(layout(node.epoch.next(), Offset(0), extents));
    let mut snapshots = Vec::new();
    for round in 0..1000 {
        for offset in (round * 20..(round + 1) * 20).map(|n| Offset(3 * n)) {
            let entry = entry(offset, node.epoch, 1000, &[stream(offset.0 % 5)]);
            node.send(UnitOp::write(offset, WriteMode::Propose, &entry));
        }
        node.rig.settle();
        let below = Offset((round + 1) * 60);
        (0..5).for_each(|number| node.trim(Some(stream(number)), below));
        assert!(node.rig.take_replies().values().all(|reply| matches!(reply, Reply::Held(_))));
        if round == 99 || round == 999 {
            node.stop();
            // A start writes a snapshot of each catalog, which shows its size.
            let before = node.drive.counters().bytes_written;
            node.start();
            snapshots.push(node.drive.counters().bytes_written - before);
            node.seal();
            let extents = vec![extent(Offset(0), 1, &[UNIT, unit(1), unit(2)])];
            node.install(layout(node.epoch.next(), below, extents));
        }
    }
    assert!(node.drive.counters().bytes_written > 20 * node.geometry.capacity());
    assert_eq!(snapshots[0], snapshots[1]);
}
