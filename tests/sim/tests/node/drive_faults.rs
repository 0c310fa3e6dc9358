//! A write or a flush fails: no retry and no acknowledgement, and the drive is out of service.
//! One that is only put off or cut short is no failure.

use milonga_node::{RecoveredUnit, UnitError};
use milonga_protocol::wire::{Epoch, Offset, Refusal, Reply, Request, UnitOp};
use milonga_server::reactor::BLOCK;
use milonga_sim::{Rig, SimDrive};

use crate::fixture::{A_WHILE, CLUSTER, Node, config, extent, fill, formatted, layout, tiny, unit};

const OUT_OF_SERVICE: Reply = Reply::Refused(Refusal::OutOfService);

/// Breaks each write in turn, of frames, indexes and journals, while many requests wait.
fn every_shard_leaves_service(break_write_after: fn(&SimDrive, u64)) {
    for writes in 0.. {
        let mut node = Node::new(tiny(4, 8), config(8), writes);
        let started = node.drive.counters().writes;
        break_write_after(&node.drive, writes);
        node.send(UnitOp::Read { offset: Offset(9999), wait: A_WHILE.into() });
        node.send(UnitOp::Trim { stream: None, below: Offset(1) });
        let appends = (1..40).map(|n| {
            node.next = Offset(n * 8);
            node.begin_append(3 * BLOCK, &[])
        });
        let appends: Vec<_> = appends.collect();
        node.rig.settle();
        if !node.status().failed {
            assert!(node.drive.counters().writes - started <= writes, "a failure was ignored");
            return assert!(writes > 30);
        }
        assert_eq!(node.rig.unanswered(), 0, "after {writes} writes");

        let before = node.drive.counters().writes;
        for offset in (0..16).map(|run| Offset(run * 64)) {
            assert_eq!(node.read(offset), OUT_OF_SERVICE);
            assert_eq!(node.call(fill(offset)), OUT_OF_SERVICE);
        }
        assert_eq!(node.call(UnitOp::Confirm), OUT_OF_SERVICE);
        assert_eq!(node.call(UnitOp::Seal), OUT_OF_SERVICE);
        node.idle();
        node.stop();
        assert_eq!(node.drive.counters().writes, before, "nothing is tried again");

        let mut acknowledged = Vec::new();
        for (call, appended) in appends {
            match node.rig.take_reply(call).unwrap() {
                Reply::Held(_) => acknowledged.push(appended),
                reply => assert_eq!(reply, OUT_OF_SERVICE),
            }
        }
        node.reboot();
        node.assert_holds(&acknowledged);
    }
}

#[test]
fn a_failed_write_takes_every_shard_out_of_service() {
    every_shard_leaves_service(SimDrive::fail_write_after);
}

#[test]
fn a_short_write_whose_rest_fails_is_not_a_success() {
    every_shard_leaves_service(SimDrive::fail_rest_of_write_after);
}

#[test]
fn io_that_is_put_off_or_cut_short_costs_neither_the_drive_nor_an_entry() {
    let (mut node, mut entries) = (Node::new(tiny(1, 64), config(1), 0), Vec::new());
    for _ in 0..20 {
        entries.extend(node.append_many(5, &[]));
        node.reboot();
        node.reconfigure_and_end_doubt();
        node.assert_holds(&entries);
    }
    assert!(node.drive.counters().interruptions > 100 && !node.status().failed);
}

#[test]
fn a_failed_drive_leaves_the_nodes_others_serving() {
    let drives = [0, 1].map(|n| formatted(unit(n), tiny(2, 8), n.into()));
    let mut rig = Rig::start(&drives, config(2), 0).unwrap();
    let layout = layout(Epoch(1), Offset(0), vec![extent(Offset(0), 1, &[unit(0), unit(1)])]);
    drives[0].fail_write_after(0);
    let replies = [0, 1].map(|n| {
        let op = UnitOp::Install(layout.clone().into());
        rig.call(&Request::Unit { unit: unit(n), epoch: layout.epoch, op })
    });
    assert_eq!(replies, [OUT_OF_SERVICE, Reply::Done]);
}

#[test]
fn a_failed_write_or_flush_in_recovery_keeps_the_drive_from_serving() {
    for fail_after in [SimDrive::fail_write_after, SimDrive::fail_flush_after] {
        for operations in 0..3 {
            let mut node = Node::small();
            let entries = node.append_many(2, &[]);
            fail_after(&node.drive, operations);
            assert!(matches!(
                RecoveredUnit::recover(&node.drive, "", CLUSTER),
                Err(UnitError::Io(_))
            ));
            node.reboot();
            node.assert_holds(&entries);
        }
    }
}

#[test]
fn a_catalog_that_outgrows_its_journal_takes_every_shard_out_of_service() {
    let mut node = Node::new(tiny(2, 64), config(2), 0);
    // With a hole on each side, every one of these is a range of its own in a shard's catalog.
    let mut sparse = (0..20_000).map(|n| Offset((1 << 60) + 2 * n));
    while !node.status().failed {
        for _ in 0..32 {
            node.send(fill(sparse.next().expect("the journal never filled")));
        }
        node.rig.settle();
    }
    assert_eq!(node.rig.unanswered(), 0);
    assert!((0..16).all(|run| node.read(Offset(run * 64)) == OUT_OF_SERVICE));
}

#[test]
fn a_stalled_drive_shows_in_the_status() {
    let mut node = Node::small();
    node.rig.hold(|io| io.write);
    node.begin_append(10, &[]);
    node.rig.settle();
    node.rig.advance(A_WHILE);
    assert_eq!(node.status().stalled, A_WHILE);
}
