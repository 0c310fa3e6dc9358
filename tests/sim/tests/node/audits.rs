//! An audit finds and repairs damage to anything that recovery needs, and keeps the scrub's notes.

use milonga_node::{Superblock, inspect};
use milonga_protocol::wire::{
    Bookmark, Condition, Offset, Piece, Reply, ScrubNote, ScrubState, Structure, UnitOp,
};
use milonga_server::reactor::BLOCK;

use crate::fixture::{Node, config, stream, tiny};

/// Goes through the drive, and returns the pieces that were not intact.
pub(crate) fn audit(node: &mut Node) -> Vec<(Structure, Condition)> {
    let (mut next, mut found) = (Some(Piece::default()), Vec::new());
    while let Some(piece) = next {
        let Reply::Audit(audit) = node.call(UnitOp::Audit(piece)) else { panic!("{piece:?}") };
        found.extend(
            (audit.condition != Condition::Intact)
                .then_some((audit.piece.structure, audit.condition)),
        );
        next = audit.next;
    }
    found
}

/// An open segment is closed by one audit, and moved by the next.
pub(crate) fn repair(node: &mut Node) -> Vec<(Structure, Condition)> {
    let found = audit(node);
    for _ in 0..2 {
        node.idle();
        audit(node);
    }
    assert_eq!(audit(node), [], "after {found:?}");
    found
}

#[test]
fn damage_to_any_block_but_a_body_is_found_or_harmless_and_the_drive_outlives_the_next() {
    let filled = || {
        let mut node = Node::new(tiny(2, 16), config(2), 0);
        let mut entries = node.append_many(20, &[]);
        node.next = Offset(64 * 3);
        entries.extend(node.append_many(20, &[]));
        node.idle();
        (node, entries)
    };
    let (mut sound, entries) = filled();
    assert_eq!(audit(&mut sound), []);
    let bodies = Vec::from_iter(entries.iter().map(|entry| sound.position_of(entry)));
    let mut kinds = [0; 4];
    for position in sound.drive.written_blocks().into_iter().filter(|at| !bodies.contains(at)) {
        let (mut node, _) = filled();
        match position / BLOCK as u64 % 2 {
            0 => node.damage(position + 1),
            _ => node.drive.make_unreadable(position..position + BLOCK as u64),
        }
        for (structure, condition) in repair(&mut node) {
            assert_eq!(condition, Condition::Repairing);
            kinds[match structure {
                Structure::Superblock(_) => 0,
                Structure::Journal(_) => 1,
                Structure::Index(_) => 2,
                Structure::Frames(..) => 3,
            }] += 1;
        }
        // Whatever stood in for the damaged block must no longer be needed.
        let twin = [node.journals(0), node.journals(1)];
        match twin.iter().position(|copy| copy.contains(&position)) {
            Some(copy) => node.drive.flip(twin[1 - copy].clone()),
            None if position == Superblock::COPIES[0] => node.damage(Superblock::COPIES[1]),
            None if position == Superblock::COPIES[1] => node.damage(Superblock::COPIES[0]),
            None => {}
        }
        node.crash();
        node.assert_holds(&entries);
        assert!(!inspect(&node.drive).unwrap().is_damaged(), "at {position}");
    }
    assert_eq!((kinds[0], kinds[3] >= entries.len()), (2, true), "{kinds:?}");
    assert!(kinds.iter().all(|count| *count > 1), "{kinds:?}");
}

#[test]
fn a_table_and_its_index_that_are_both_damaged_are_repaired_from_the_cached_index() {
    let mut node = Node::small();
    let entries = node.append_many(4, &[]);
    node.restart();
    node.assert_holds(&entries);
    node.damage(node.frame_of(&entries[1]) + 50);
    node.damage(node.index_after(&entries[3]) + 3);
    assert_eq!(repair(&mut node), [(Structure::Index(0), Condition::Repairing)]);
    node.restart();
    node.assert_holds(&entries);
}

#[test]
fn a_table_that_is_longer_than_one_read_is_checked_whole() {
    let geometry =
        milonga_node::Geometry { zone_bytes: 2 << 20, journal_bytes: 2 << 20, ..tiny(1, 8) };
    let mut node = Node::new(geometry, config(1), 0);
    let streams = Vec::from_iter((0..1000).map(stream));
    node.rig.hold(|io| io.write);
    let calls = Vec::from_iter((0..12).map(|_| node.begin_append(100, &streams)));
    node.rig.settle();
    node.rig.hold(|_| false);
    node.restart();
    assert_eq!(audit(&mut node), []);
    node.damage(geometry.zone_at(0, 0) + (150 << 10));
    assert_eq!(repair(&mut node), [(Structure::Frames(0, 0), Condition::Repairing)]);
    node.assert_holds(&Vec::from_iter(calls.into_iter().map(|(_, appended)| appended)));
}

#[test]
fn the_gap_of_a_torn_frame_is_no_damage() {
    for seed in 0..40 {
        let geometry = milonga_node::Geometry { zone_bytes: 2 << 20, ..tiny(1, 8) };
        let mut node = Node::new(geometry, config(1), seed);
        node.append(10, &[]);
        node.rig.hold(|io| io.write);
        for _ in 0..4 {
            node.begin_append(260 << 10, &[]);
            node.rig.settle();
        }
        node.crash();
        assert_eq!(audit(&mut node), [], "seed {seed}");
    }
}

#[test]
fn a_full_drive_says_that_it_cannot_repair_a_segment() {
    let mut node = Node::new(tiny(1, 8), config(1), 0);
    let first = node.append(BLOCK, &[]);
    while node.try_append(BLOCK, &[]).is_ok() {}
    node.damage(node.frame_of(&first));
    assert_eq!(audit(&mut node), [(Structure::Frames(0, 0), Condition::Unrepairable)]);
    assert!(node.status().unrepairable);
    node.trim(None, Offset(20));
    assert!(!node.status().unrepairable);
}

#[test]
fn no_piece_that_a_peer_can_name_harms_the_node() {
    let mut node = Node::small();
    let entries = node.append_many(20, &[]);
    for (id, at) in
        [0, 1, 2, u64::MAX].into_iter().flat_map(|id| [1, 4096, 8191, u32::MAX].map(|at| (id, at)))
    {
        for structure in [Structure::Index(id), Structure::Frames(id, at)] {
            assert!(matches!(
                node.call(UnitOp::Audit(Piece { shard: 0, structure })),
                Reply::Audit(_)
            ));
        }
    }
    let stranger = Piece { shard: 1, ..Piece::default() };
    assert_eq!(node.call(UnitOp::Audit(stranger)), Reply::invalid("the unit has no such shard"));
    node.restart();
    node.assert_holds(&entries);
}

#[test]
fn notes_outlive_a_power_cut_and_keep_the_highest_offsets_that_no_trim_has_passed() {
    let mut node = Node::new(tiny(2, 8), config(2), 0);
    let offsets = |range: std::ops::Range<u64>| Vec::from_iter(range.map(Offset));
    let bookmark =
        Bookmark { steps: 7, offset: Offset(9), end: Offset(11), piece: Piece::default() };
    node.perform(UnitOp::Note(ScrubNote::Bookmark(bookmark)));
    for (range, unrepaired) in [(0..200, offsets(0..200)), (190..300, Vec::new())] {
        let range = Offset(range.start)..Offset(range.end);
        node.perform(UnitOp::Note(ScrubNote::Checked { range, unrepaired }));
    }
    node.crash();
    assert_eq!(node.status().scrub, ScrubState { bookmark, unrepaired: offsets(136..190) });
    node.trim(None, Offset(180));
    assert_eq!(node.status().scrub.unrepaired, offsets(180..190));
}
