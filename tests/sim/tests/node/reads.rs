//! Reads that wait, large entries, and listings of many pages.

use std::time::Duration;

use milonga_node::Geometry;
use milonga_protocol::wire::limits::{MAX_PAYLOAD, PAGE};
use milonga_protocol::wire::{Offset, Refusal, Reply, UnitOp};

use crate::fixture::{A_WHILE, Node, config, offsets, read, stream, tiny};

/// A node with a read that waits for offset zero, and what that read has been told.
fn with_waiting_read(event: impl FnOnce(&mut Node)) -> Option<Reply> {
    let mut node = Node::new(tiny(4, 8), config(8), 0);
    let call = node.send(UnitOp::Read { offset: Offset(0), wait: A_WHILE.into() });
    node.rig.settle();
    event(&mut node);
    node.rig.settle();
    node.rig.take_reply(call)
}

#[test]
fn a_waiting_read_gets_the_entry_when_it_is_written() {
    // The second is larger than the room that was set aside for the reply.
    for len in [10, 40_000] {
        let mut written = None;
        let reply = with_waiting_read(|node| written = Some(node.append(len, &[]).1));
        assert_eq!(reply, written.map(Reply::Entry));
    }
}

#[test]
fn a_waiting_read_ends_at_its_deadline_and_no_sooner() {
    let almost = A_WHILE - Duration::from_millis(1);
    assert_eq!(with_waiting_read(|node| node.rig.advance(almost)), None);
    assert_eq!(with_waiting_read(|node| node.rig.advance(A_WHILE)), Some(Reply::Unwritten));
}

#[test]
fn a_waiting_read_ends_with_its_epoch() {
    assert_eq!(with_waiting_read(|node| _ = node.seal()), Some(Refusal::WrongEpoch.into()));
}

#[test]
fn a_waiting_read_is_told_of_a_trim() {
    assert_eq!(with_waiting_read(|node| node.trim(None, Offset(1))), Some(Reply::Trimmed));
}

#[test]
fn nothing_is_readable_before_it_is_durable() {
    let mut node = Node::small();
    node.append(10, &[]);
    node.rig.hold(|io| io.write);
    let (_, (offset, entry)) = node.begin_append(0, &[]);
    let call = node.send(read(offset));
    assert_eq!(node.list(None), [Offset(0)]);
    assert_eq!(node.gaps(), [offset]);
    assert_eq!(node.rig.take_reply(call), None);
    node.rig.hold(|_| false);
    node.rig.settle();
    assert_eq!(node.rig.take_reply(call), Some(Reply::Entry(entry)));
}

#[test]
fn the_largest_entries_fit_the_smallest_drive() {
    let geometry = Geometry::for_drive(Geometry::MIN_SHARD_BYTES, 1).unwrap();
    let mut node = Node::new(geometry, config(2), 0);
    let streams: Vec<_> = (0..1024).map(stream).collect();
    let entries = [node.append(MAX_PAYLOAD, &[]), node.append(MAX_PAYLOAD, &streams)];
    node.reboot();
    node.assert_holds(&entries);
}

#[test]
fn a_listing_of_many_pages_names_each_entry_once() {
    // An entry that names its stream twice must not count twice towards a page.
    for (shards, streams) in [(3, &[stream(1)][..]), (1, &[stream(1); 2])] {
        let geometry = Geometry { zone_bytes: 4 << 20, ..tiny(shards, 5) };
        let mut node = Node::new(geometry, config(2), 0);
        let entries: Vec<_> = (0..2 * PAGE + 5).map(|_| node.begin_append(0, streams).1).collect();
        node.rig.settle();
        assert!(node.rig.take_replies().into_values().all(|reply| reply == node.held()));
        for _open_then_closed in 0..2 {
            assert!(node.list(None) == offsets(&entries));
            assert!(node.list(Some(stream(1))) == offsets(&entries));
            node.restart();
        }
    }
}
