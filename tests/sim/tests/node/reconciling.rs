//! What a unit does for a controller that brings it back, or copies a range to it.

use milonga_protocol::wire::{MemberState, Offset, Refusal, Reply, Sealed, UnitOp, WriteMode};
use milonga_server::reactor::BLOCK;

use crate::fixture::{EVERYTHING, Node, UNIT, config, entry, layout_without, tiny};

#[test]
fn a_unit_that_returns_durably_drops_what_its_mirror_never_got() {
    let mut node = Node::new(tiny(2, 8), config(2), 0);
    let entries = node.append_many(10, &[]);
    node.evict(Offset(8));
    node.perform(UnitOp::Discard(vec![Offset(2)..Offset(3), Offset(8)..Offset::END]));
    node.reboot();
    assert_eq!(node.seal(), Offset(8));

    node.install_at(Offset(8));
    assert_eq!(node.gaps(), [Offset(2)]);
    let mut rewritten = node.append_many(2, &[]);
    rewritten.push((Offset(2), entry(Offset(2), node.epoch, 10, &[])));
    assert_eq!(node.write(Offset(2), WriteMode::Repair, &rewritten[2].1), node.held());
    node.reboot();
    node.assert_holds(&rewritten);
    node.assert_holds(&entries[3..8]);
}

#[test]
fn a_unit_in_service_discards_nothing() {
    let mut node = Node::small();
    let entries = node.append_many(1, &[]);
    let reply = node.call(UnitOp::Discard(vec![EVERYTHING]));
    assert!(matches!(reply, Reply::Refused(Refusal::Invalid(_))));
    node.assert_holds(&entries);
}

#[test]
fn a_discard_takes_effect_before_its_epoch_ends() {
    for end in
        [|_: &Node| UnitOp::Seal, |it: &Node| UnitOp::Install(it.next_layout(it.next).into())]
    {
        let mut node = Node::small();
        node.append_many(3, &[]);
        node.evict(Offset(1));
        // The discard waits for the open segment's index, and the journal does not.
        let zones = node.journals(0).end..node.journals(1).start;
        node.rig.hold(move |io| zones.contains(&io.position));
        let discard = node.send(UnitOp::Discard(vec![Offset(1)..Offset::END]));
        node.rig.settle();
        let end = node.send(end(&node));
        node.rig.settle();
        assert_eq!(node.rig.take_reply(end), None, "the next epoch could read what is to go");

        node.rig.hold(|_| false);
        node.rig.settle();
        assert_eq!(node.rig.take_reply(discard), Some(Reply::Done));
        let reply = node.rig.take_reply(end).unwrap();
        assert!(
            matches!(reply, Reply::Done | Reply::Sealed(Sealed { tail: Offset(1), .. })),
            "{reply:?}"
        );
    }
}

#[test]
fn a_cover_makes_what_was_not_copied_trimmed() {
    let mut node = Node::small();
    node.install_at(Offset(10));
    let copy = (Offset(4), entry(Offset(4), node.epoch, 10, &[]));
    assert_eq!(node.write(copy.0, WriteMode::Copy, &copy.1), node.held());
    let reply = node.call(UnitOp::Cover(Offset(0)..Offset(11)));
    assert!(matches!(reply, Reply::Refused(Refusal::Invalid(_))), "it is above the base");
    node.perform(UnitOp::Cover(Offset(0)..Offset(9)));
    node.reboot();
    node.assert_holds(&[copy]);
    assert_eq!(node.read(Offset(3)), Reply::Trimmed);
    assert_eq!(node.gaps(), [Offset(9)]);
}

#[test]
fn a_copy_to_a_joining_unit_leaves_the_reserve_alone() {
    let mut node = Node::new(tiny(1, 6), config(1), 0);
    let mut layout = layout_without(UNIT, node.epoch.next(), Offset(1000));
    layout.members.iter_mut().for_each(|member| member.state = MemberState::Current);
    layout.extents[0].chains[0].joining.push(UNIT);
    node.install(layout);
    for offset in (0..100).map(Offset) {
        let entry = entry(offset, node.epoch, BLOCK, &[]);
        node.send(UnitOp::write(offset, WriteMode::Copy, &entry));
    }
    node.rig.settle();
    assert!(node.rig.take_replies().values().any(|reply| *reply == Refusal::Full.into()));
    // As many as two zones take, when each is a frame of its own.
    for offset in (100..114).map(Offset) {
        let entry = entry(offset, node.epoch, BLOCK, &[]);
        assert_eq!(node.write(offset, WriteMode::Complete, &entry), node.held());
    }
}
