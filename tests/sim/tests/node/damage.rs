//! A damaged entry, index, superblock or journal: corrupt, never unwritten or the end of the log.

use milonga_node::{RecoveredUnit, Superblock, UnitError, inspect};
use milonga_protocol::wire::{Doubt, Entry, Offset, Refusal, Reply, Timestamp, UnitOp, WriteMode};
use milonga_server::reactor::BLOCK;

use crate::fixture::{
    CLUSTER, EVERYTHING, Node, config, entry, fill, offsets, part, stream, write,
};

const CORRUPT: Reply = Reply::Refused(Refusal::Corrupt);
const IN_DOUBT: Reply = Reply::Refused(Refusal::InDoubt);
/// A byte of a frame that is in its table, past its header.
const IN_TABLE: u64 = 50;

#[test]
fn a_damaged_entry_is_corrupt_until_it_is_repaired() {
    // The entry's segment is still open, is closed by recovery, or is closed cleanly.
    for meanwhile in [|_: &mut Node| (), Node::crash, Node::restart] {
        let mut node = Node::small();
        let entries = node.append_many(4, &[]);
        let (offset, good) = entries[1].clone();
        node.damage(node.position_of(&entries[1]) + 100);
        meanwhile(&mut node);

        assert_eq!(node.read(offset), CORRUPT);
        assert_eq!(node.call(UnitOp::Verify(offset)), CORRUPT);
        assert_eq!(
            node.call(fill(offset)),
            Reply::Held(good.stamp),
            "junk must not take its place"
        );
        assert_eq!(node.status().corruptions, 2);
        node.assert_holds(&entries[2..]);

        assert_eq!(node.write(offset, WriteMode::Repair, &good), Reply::Held(good.stamp));
        node.assert_holds(&entries);
        node.reboot();
        node.assert_holds(&entries);
    }
}

#[test]
fn damage_to_one_entry_of_a_durable_part_costs_no_other() {
    for meanwhile in [|_: &mut Node| (), Node::crash, Node::restart] {
        let mut node = Node::small();
        let entries = node.append_part(&[(200, &[stream(1)][..]); 3]);
        node.idle();
        node.damage(node.position_of(&entries[1]) + 100);
        meanwhile(&mut node);
        assert_eq!(node.read(entries[1].0), CORRUPT);
        node.assert_holds(&[entries[0].clone(), entries[2].clone()]);

        assert_eq!(
            node.write(entries[1].0, WriteMode::Repair, &entries[1].1),
            Reply::Held(entries[1].1.stamp)
        );
        for _open_then_closed in 0..2 {
            [None, Some(stream(1))].into_iter().for_each(|it| node.assert_scans(it, &entries));
            node.restart();
        }
    }
}

#[test]
fn damage_to_one_entry_of_the_last_part_leaves_all_of_it_in_doubt() {
    let mut node = Node::small();
    let entries = node.append_part(&[(200, &[][..]); 3]);
    node.damage(node.position_of(&entries[1]) + 100);
    node.reboot();
    entries.iter().for_each(|(offset, _)| assert_eq!(node.read(*offset), IN_DOUBT));
    node.reconfigure();
    assert_eq!(node.call(write(WriteMode::Copy, part(&entries))), Reply::Held(entries[0].1.stamp));
    node.assert_scans(None, &entries);
}

#[test]
fn a_damaged_entry_is_trimmed_once_all_its_streams_are() {
    for meanwhile in [|_: &mut Node| (), Node::restart] {
        let mut node = Node::small();
        let damaged = node.append(100, &[stream(1), stream(2)]);
        node.append(100, &[]);
        node.damage(node.position_of(&damaged));
        meanwhile(&mut node);
        for (number, reply) in [(1, CORRUPT), (2, Reply::Trimmed)] {
            node.trim(Some(stream(number)), node.next);
            assert_eq!(node.read(damaged.0), reply);
        }
    }
}

#[test]
fn an_unreadable_entry_is_corrupt_and_the_drive_stays_in_service() {
    let mut node = Node::small();
    let entries = node.append_many(3, &[]);
    let position = node.position_of(&entries[0]);
    node.drive.make_unreadable(position..position + 1);
    assert_eq!(node.read(entries[0].0), CORRUPT);
    node.reboot();
    assert_eq!(node.read(entries[0].0), CORRUPT);
    node.assert_holds(&entries[1..]);
}

#[test]
fn an_unreadable_block_costs_none_of_the_entries_that_were_read_with_it() {
    let mut node = Node::small();
    let entries = node.append_many(3, &[]);
    let position = node.position_of(&entries[1]);
    node.drive.make_unreadable(position..position + 1);
    let before = node.drive.counters().reads;
    let [first, _, last] = [0, 1, 2].map(|nth| Reply::Entry(entries[nth].1.clone()));
    assert!(node.read_together(offsets(&entries).into_iter()) == [first, CORRUPT, last]);
    assert_eq!(node.drive.counters().reads - before, 4, "together, and then each by itself");
}

#[test]
fn a_repair_leaves_an_intact_entry_alone() {
    let mut node = Node::small();
    let entries = node.append_many(1, &[]);
    let writes = node.drive.counters().writes;
    assert_eq!(node.write(Offset(0), WriteMode::Repair, &Entry::junk(Offset(0))), node.held());
    assert_eq!(node.drive.counters().writes, writes);
    node.assert_holds(&entries);
}

#[test]
fn a_damaged_index_is_rebuilt_from_its_frames_and_written_again() {
    let mut node = Node::small();
    let entries = node.append_many(4, &[]);
    node.stop();
    node.damage(node.index_after(&entries[3]) + 3);
    assert_eq!(inspect(&node.drive).unwrap().shards[0].damaged_indexes, 1);
    node.reboot();

    node.assert_holds(&entries);
    assert_eq!(node.list(None), offsets(&entries));
    assert_eq!(node.status().corruptions, 1);
    node.stop();
    assert!(!inspect(&node.drive).unwrap().is_damaged());
}

#[test]
fn a_damaged_frame_table_costs_nothing_while_the_index_stands() {
    let mut node = Node::small();
    let entries = node.append_many(4, &[]);
    node.restart();
    node.damage(node.frame_of(&entries[1]) + IN_TABLE);
    node.assert_holds(&entries);
}

#[test]
fn a_damaged_frame_table_and_index_leave_that_entry_corrupt() {
    let mut node = Node::small();
    let mut entries = node.append_many(4, &[]);
    node.restart();
    node.damage(node.frame_of(&entries[1]) + IN_TABLE);
    node.damage(node.index_after(&entries[3]) + 3);

    let (offset, good) = entries.remove(1);
    assert_eq!(node.read(offset), CORRUPT);
    assert_eq!(node.call(fill(offset)), CORRUPT);
    assert_eq!(node.call(UnitOp::List { range: EVERYTHING, stream: None }), CORRUPT);
    node.assert_holds(&entries);
    assert_eq!(node.write(offset, WriteMode::Repair, &good), Reply::Held(good.stamp));
    node.assert_holds(&[(offset, good)]);
}

#[test]
fn a_unit_is_damaged_while_it_keeps_a_segment_that_has_lost_a_table_and_its_index() {
    let mut node = Node::small();
    let entries = node.append_many(4, &[]);
    node.restart();
    node.damage(node.frame_of(&entries[1]) + IN_TABLE);
    node.damage(node.index_after(&entries[3]) + 3);
    assert_eq!(node.read(entries[1].0), CORRUPT);
    node.restart();
    node.reconfigure();
    node.perform(UnitOp::EndDoubt { complete: true });
    assert!(node.status().damaged, "no gap led a controller to the lost entry");

    // What a controller does when the unit returns from an eviction.
    node.evict(node.next);
    node.perform(UnitOp::Discard(vec![EVERYTHING]));
    node.install_at(node.next);
    assert!(!node.status().damaged);
    assert_eq!(node.gaps(), offsets(&entries));
}

#[test]
fn a_damaged_index_and_last_body_cost_only_that_entry() {
    let mut node = Node::small();
    let entries = node.append_many(4, &[]);
    node.restart();
    node.damage(node.index_after(&entries[3]) + 3);
    node.damage(node.position_of(&entries[3]) + 100);
    assert_eq!(node.read(entries[3].0), CORRUPT);
    assert_eq!(node.list(None), offsets(&entries));
    assert!(!node.status().damaged);
}

#[test]
fn an_unreadable_index_and_body_cost_only_that_entry() {
    let mut node = Node::small();
    let mut entries = node.append_many(4, &[]);
    node.restart();
    for position in [node.position_of(&entries[1]), node.index_after(&entries[3])] {
        node.drive.make_unreadable(position..position + 1);
    }
    assert_eq!(node.read(entries.remove(1).0), CORRUPT);
    node.assert_holds(&entries);
    assert_eq!(node.list(None).len(), 4);
}

#[test]
fn a_damaged_frame_table_below_the_durable_mark_is_a_known_loss() {
    let mut node = Node::small();
    let mut entries = node.append_many(4, &[]);
    node.damage(node.frame_of(&entries[1]) + IN_TABLE);
    node.reboot();
    assert!(node.status().damaged);

    // With no mirror to ask, the doubt ends and the loss does not.
    node.reconfigure_and_end_doubt();
    let (offset, good) = entries.remove(1);
    assert_eq!(node.read(offset), CORRUPT);
    assert_eq!(node.call(fill(offset)), CORRUPT);
    node.assert_holds(&entries);

    assert_eq!(node.gaps(), [offset]);
    assert_eq!(node.write(offset, WriteMode::Repair, &good), Reply::Held(good.stamp));
    node.perform(UnitOp::EndDoubt { complete: true });
    assert!(!node.status().damaged);
    node.assert_holds(&[(offset, good)]);
}

#[test]
fn damage_above_the_durable_mark_is_in_doubt_until_a_controller_ends_it() {
    let mut node = Node::small();
    let hole = Offset(0);
    node.next = hole.next();
    let entries = node.append_many(3, &[]);
    let (last, good) = entries[2].clone();
    node.damage(node.position_of(&entries[2]));
    node.reboot();

    node.assert_holds(&entries[..2]);
    for offset in [hole, last, Offset(1000)] {
        assert_eq!(node.read(offset), IN_DOUBT);
        assert_eq!(node.call(fill(offset)), IN_DOUBT);
    }
    assert_eq!(node.call(UnitOp::List { range: EVERYTHING, stream: None }), IN_DOUBT);
    assert_eq!(
        node.call(UnitOp::EndDoubt { complete: true }),
        IN_DOUBT,
        "not in the crash's epoch"
    );

    // A new epoch confines the doubt to what is below its base, and a restart does not end it.
    node.reconfigure();
    node.stop();
    node.reboot();
    node.reconfigure();
    assert_eq!(node.status().doubt, Doubt::Below(last.next()));
    assert_eq!(node.read(last), IN_DOUBT);
    node.append(10, &[]);

    assert_eq!(node.gaps(), [hole, last]);
    assert_eq!(node.write(last, WriteMode::Repair, &good), Reply::Held(good.stamp));
    node.perform(UnitOp::EndDoubt { complete: true });
    node.assert_holds(&entries);
    assert_eq!(node.read(hole), Reply::Unwritten);
}

#[test]
fn damage_above_the_durable_mark_counts_as_torn_with_no_mirror_to_ask() {
    let mut node = Node::small();
    let entries = node.append_many(2, &[]);
    node.damage(node.position_of(&entries[1]));
    node.reboot();
    node.reconfigure_and_end_doubt();
    assert_eq!(node.read(entries[1].0), Reply::Unwritten);
}

#[test]
fn an_idle_shard_raises_the_durable_mark_over_its_last_entry() {
    let mut node = Node::small();
    let entries = node.append_many(2, &[]);
    node.idle();
    node.damage(node.position_of(&entries[1]));
    node.reboot();
    node.reconfigure_and_end_doubt();
    assert_eq!(node.read(entries[1].0), CORRUPT);
}

#[test]
fn a_damaged_superblock_is_mended_from_its_copy() {
    let mut node = Node::small();
    let entries = node.append_many(2, &[]);
    for position in Superblock::COPIES {
        node.damage(position + 30);
        assert!(inspect(&node.drive).unwrap().superblock_damaged);
        node.reboot();
        node.assert_holds(&entries);
    }
}

#[test]
fn a_superblock_damaged_in_both_copies_is_corrupt_not_blank() {
    let node = Node::small();
    Superblock::COPIES.into_iter().for_each(|position| node.damage(position + 30));
    let result = RecoveredUnit::recover(&node.drive, "", CLUSTER);
    assert!(matches!(result, Err(UnitError::Corrupt("superblock"))));
}

#[test]
fn a_damaged_journal_is_mended_from_its_copy() {
    let mut node = Node::small();
    let entries = node.append_many(20, &[]);
    node.trim(None, Offset(5));
    for copy in [0, 1, 0] {
        node.drive.flip(node.journals(copy));
        node.reboot();
        node.assert_holds(&entries[5..]);
        assert_eq!(node.read(Offset(4)), Reply::Trimmed);
    }
}

#[test]
fn a_journal_damaged_in_both_copies_is_corrupt_not_shorter() {
    let mut refused = 0;
    for (appends, at) in (1..20).flat_map(|n| (0..16).map(move |at| (n, at * BLOCK as u64))) {
        let mut node = Node::small();
        let entries = node.append_many(appends, &[]);
        (0..2).for_each(|copy| node.damage(node.journals(copy).start + at));
        match RecoveredUnit::recover(&node.drive, "", CLUSTER) {
            Err(UnitError::Corrupt("journal")) => refused += 1,
            Err(error) => panic!("{error}"),
            // The record was stale, or nothing depended on it.
            Ok(_) => {
                node.reboot();
                node.assert_holds(&entries);
            }
        }
    }
    assert!(refused > 0);
}

#[test]
fn a_last_seal_or_trim_that_is_damaged_in_both_copies_is_not_taken_for_a_torn_write() {
    for op in [UnitOp::Seal, UnitOp::Trim { stream: Some(stream(1)), below: Offset(1) }] {
        let mut node = Node::small();
        node.rig.hold(|io| io.write);
        node.send(op);
        node.rig.settle();
        let copies: Vec<_> = node.rig.in_flight().map(|io| io.position).collect();
        node.rig.hold(|_| false);
        node.rig.settle();
        copies.into_iter().for_each(|copy| node.damage(copy));
        let result = RecoveredUnit::recover(&node.drive, "", CLUSTER);
        assert!(matches!(result, Err(UnitError::Corrupt("journal"))));
    }
}

#[test]
fn a_reused_zones_old_frames_are_not_recovered_as_new() {
    let mut node = Node::small();
    let old = node.append_many(5, &[]);
    let positions: Vec<_> = old.iter().map(|entry| node.position_of(entry)).collect();
    // After a discard, nothing but their segment's id tells that these frames are dead.
    node.evict(Offset(0));
    node.perform(UnitOp::Discard(vec![EVERYTHING]));
    node.restart();
    node.install_at(Offset(0));

    let new = node.append_many(1, &[]);
    assert_eq!(node.position_of(&new[0]), positions[0], "the zone is reused");
    assert_eq!(node.position_of(&old[1]), positions[1], "its old frames are intact");
    node.reboot();
    assert_eq!(node.seal(), Offset(1));
    node.reconfigure_and_end_doubt();
    node.assert_holds(&new);
    assert_eq!(node.read(old[1].0), Reply::Unwritten);
}

#[test]
fn a_payload_that_imitates_a_frame_is_not_recovered_as_one() {
    // The best that a client can do: a true frame of the same segment and position, from a drive
    // of its own. Only the salt differs.
    let mut forger = Node::new(Node::small().geometry, config(1), 1);
    forger.append(10, &[]);
    forger.next = Offset(7);
    let forged = forger.append(100, &[]);
    let frame_at = forger.position_of(&forged) / BLOCK as u64 * BLOCK as u64;
    let frame = forger.drive.peek(frame_at).to_vec();

    let mut node = Node::small();
    let carrier = (Offset(0), Entry::data(Offset(0), node.epoch, Timestamp(0), &[], frame.into()));
    assert_eq!(node.write(carrier.0, WriteMode::Propose, &carrier.1), node.held());
    assert_eq!(node.position_of(&carrier), frame_at);
    // With the true header gone, recovery looks for a frame in every block of the body.
    node.damage(node.frame_of(&carrier));
    node.reboot();
    assert_eq!(node.read(forged.0), IN_DOUBT);
    assert_eq!(node.seal(), Offset(0));
}

#[test]
fn an_entry_that_fails_its_checksum_is_never_stored() {
    let mut node = Node::small();
    let misplaced = entry(Offset(1), node.epoch, 10, &[stream(1)]);
    let reply = node.write(Offset(0), WriteMode::Propose, &misplaced);
    assert!(matches!(reply, Reply::Refused(Refusal::Invalid(_))));
    assert_eq!(node.read(Offset(0)), Reply::Unwritten);
}

#[test]
fn inspect_finds_damage_and_changes_nothing() {
    let mut node = Node::small();
    let entries = node.append_many(10, &[]);
    node.call(fill(Offset(10)));
    let clean = inspect(&node.drive).unwrap();
    assert!(!clean.is_damaged());
    let shard = &clean.shards[0];
    assert_eq!((shard.entries, shard.junk, shard.tail, shard.in_doubt), (10, 1, Offset(11), true));

    // One in a closed segment, and one in the open segment.
    [1, 8].into_iter().for_each(|index| node.damage(node.position_of(&entries[index])));
    node.damage(Superblock::COPIES[1] + 30);
    let before = node.drive.counters();
    let found = inspect(&node.drive).unwrap();
    assert!(found.is_damaged() && found.superblock_damaged);
    assert_eq!(found.shards[0].corrupt_offsets, [Offset(1), Offset(8)]);
    let after = node.drive.counters();
    assert_eq!((after.writes, after.flushes), (before.writes, before.flushes));
}
