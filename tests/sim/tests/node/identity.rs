//! A wiped, swapped or foreign drive never serves as an empty member.

use milonga_node::{RecoveredUnit, UnitError, format_medium};
use milonga_protocol::wire::{
    ClusterId, Entry, Epoch, Offset, Refusal, Reply, Request, Sealed, UnitOp, WriteMode,
};

use crate::fixture::{CLUSTER, Node, config, formatted, read, superblock, tiny, unit};

#[test]
fn a_wiped_drive_is_not_a_unit() {
    let mut node = Node::small();
    node.append_many(1, &[]);
    node.drive.wipe();
    assert!(matches!(
        RecoveredUnit::recover(&node.drive, "", CLUSTER),
        Err(UnitError::NotFormatted)
    ));
}

#[test]
fn a_foreign_drive_is_refused_untouched() {
    let drive = formatted(unit(0), tiny(1, 4), 0);
    let writes = drive.counters().writes;
    let other = ClusterId::named("other");
    assert!(matches!(RecoveredUnit::recover(&drive, "", other), Err(UnitError::Foreign)));
    assert_eq!(drive.counters().writes, writes);
}

#[test]
fn a_shrunk_drive_is_refused() {
    let geometry = tiny(1, 4);
    let drive = formatted(unit(0), geometry, 0);
    drive.resize(geometry.size() - 4096);
    assert!(matches!(RecoveredUnit::recover(&drive, "", CLUSTER), Err(UnitError::Shrunk { .. })));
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
    let Reply::Sealed(Sealed { tail, latest, .. }) = ask(Epoch(1), UnitOp::Seal) else { panic!() };
    assert_eq!((tail.0, latest.0), (0, 0));
}

#[test]
fn a_unit_that_has_restarted_changes_and_confirms_nothing_until_it_is_sealed_again() {
    let mut node = Node::new(tiny(2, 16), config(2), 0);
    let entries = node.append_many(3, &[]);
    node.stop();
    node.reboot();
    node.assert_holds(&entries);
    let (offset, below) = (node.next, Offset(1));
    let relay = UnitOp::write(offset, WriteMode::Relay, &Entry::junk(offset));
    let trim = UnitOp::Trim { stream: None, below };
    for op in [read(offset), relay, trim, UnitOp::Confirm, UnitOp::Cover(Offset(0)..Offset(0))] {
        assert_eq!(node.call(op.clone()), Refusal::InDoubt.into(), "{op:?}");
    }
    node.reconfigure();
    node.append(10, &[]);
}

/// The real drive took the next layout and went on above its base, so that base proves nothing.
#[test]
fn a_copy_from_between_a_seal_and_a_layout_does_not_take_that_layout() {
    let mut node = Node::small();
    node.append_many(3, &[]);
    let base = node.seal();
    node.reboot();
    let install = UnitOp::Install(node.next_layout(base).into());
    assert_eq!(node.call(install), Refusal::InDoubt.into());
}
