//! A wiped, swapped or foreign drive never serves as an empty member.

use milonga_node::{StoreError, Unit, format_medium};
use milonga_wire::{ClusterId, Epoch, Offset, Refusal, Reply, Request, UnitOp};

use crate::fixture::{CLUSTER, Node, config, formatted, read, superblock, tiny, unit};

#[test]
fn a_wiped_drive_is_not_a_unit() {
    let mut node = Node::small();
    node.append_many(1, &[]);
    node.drive.wipe();
    assert!(matches!(Unit::recover(&node.drive, "", CLUSTER), Err(StoreError::NotFormatted)));
}

#[test]
fn a_foreign_drive_is_refused_untouched() {
    let drive = formatted(unit(0), tiny(1, 4), 0);
    let writes = drive.counters().writes;
    let other = ClusterId::named("other");
    assert!(matches!(Unit::recover(&drive, "", other), Err(StoreError::Foreign)));
    assert_eq!(drive.counters().writes, writes);
}

#[test]
fn a_shrunk_drive_is_refused() {
    let geometry = tiny(1, 4);
    let drive = formatted(unit(0), geometry, 0);
    drive.resize(geometry.size() - 4096);
    assert!(matches!(Unit::recover(&drive, "", CLUSTER), Err(StoreError::Shrunk { .. })));
}

#[test]
fn a_swapped_drive_does_not_answer_for_the_old_one() {
    let mut node = Node::small();
    node.drive = formatted(unit(9), node.geometry, 9);
    node.start();
    assert_eq!(node.read(Offset(0)), Refusal::UnknownUnit.into());
    assert_eq!(node.call(UnitOp::Seal), Refusal::UnknownUnit.into());
}

#[test]
fn a_drive_that_is_formatted_again_keeps_nothing() {
    let mut node = Node::new(tiny(1, 16), config(1), 0);
    node.append_many(30, &[]);
    format_medium(&node.drive, superblock(unit(9), node.geometry, 9)).unwrap();
    node.reboot();
    let mut ask = |epoch, op| node.rig.call(&Request::Unit { unit: unit(9), epoch, op });
    assert_eq!(ask(Epoch(1), read(Offset(0))), Refusal::WrongEpoch.into());
    assert_eq!(ask(Epoch(1), UnitOp::Seal), Reply::Sealed { tail: Offset(0) });
}
