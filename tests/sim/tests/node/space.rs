//! Trims, a full drive, and the limit on streams.

use milonga_node::Geometry;
use milonga_protocol::wire::{Offset, Refusal, Reply, Stamp, StreamId, UnitOp, WriteMode};
use milonga_server::reactor::BLOCK;

use crate::fixture::{Appended, EVERYTHING, Node, config, entry, fill, offsets, stream, tiny};

fn fill_up(node: &mut Node, streams: &[StreamId]) -> Vec<Appended> {
    let mut entries = Vec::new();
    loop {
        match node.try_append(BLOCK, streams) {
            Ok(appended) => entries.push(appended),
            Err(reply) => {
                assert_eq!(reply, Refusal::Full.into());
                return entries;
            }
        }
    }
}

#[test]
fn a_full_drive_refuses_appends_and_still_reads_seals_and_fills() {
    let mut node = Node::small();
    let entries = fill_up(&mut node, &[]);
    let status = node.status();
    assert_eq!((status.full, status.free_bytes), (true, 0));
    node.assert_holds(&entries);

    let refused = Offset(node.next.0 - 1);
    assert_eq!(node.call(fill(refused)), Reply::Held(Stamp::Junk));
    let heads = entry(node.next, node.epoch, BLOCK, &[]);
    assert_eq!(node.write(node.next, WriteMode::Relay, &heads), Refusal::Full.into());
    assert_eq!(node.write(node.next, WriteMode::Complete, &heads), node.held());
    node.reboot();
    node.reconfigure_and_end_doubt();
    node.assert_holds(&entries);
}

#[test]
fn a_full_drive_gets_all_its_space_back_from_a_trim() {
    for trimmed in [None, Some(stream(1))] {
        let mut node = Node::small();
        let first = fill_up(&mut node, trimmed.as_slice()).len();
        for _ in 0..3 {
            // Even the reserve is used up.
            loop {
                let entry = entry(node.next, node.epoch, BLOCK, trimmed.as_slice());
                match node.write(node.next, WriteMode::Complete, &entry) {
                    Reply::Held(_) => node.next = node.next.next(),
                    reply => break assert_eq!(reply, Refusal::Full.into()),
                }
            }
            node.trim(trimmed, node.next);
            assert!(!node.status().full);
            let again = fill_up(&mut node, trimmed.as_slice());
            assert!(again.len() + 16 >= first, "{} entries fit, and {first} at first", again.len());
            node.assert_holds(&again);
        }
    }
}

#[test]
fn an_emptied_drive_has_its_capacity_free_and_no_more() {
    let mut node = Node::small();
    node.append_many(2, &[]);
    node.restart();
    node.trim(None, node.next);
    assert_eq!(node.status().free_bytes, node.geometry.capacity());
}

#[test]
fn an_entry_dropped_by_a_stream_trim_reads_as_trimmed_and_cannot_be_written_or_filled() {
    let mut node = Node::small();
    let entries = node.append_many(20, &[stream(1)]);
    let (offset, old) = entries[1].clone();
    node.trim(Some(stream(1)), Offset(18));
    for _ in 0..2 {
        for (offset, _) in &entries[..18] {
            assert_eq!(node.read(*offset), Reply::Trimmed);
        }
        assert_eq!(node.call(fill(offset)), Reply::Trimmed);
        assert_eq!(node.write(offset, WriteMode::Relay, &old), Reply::Trimmed);
        let reply = node.call(UnitOp::List { range: EVERYTHING, stream: Some(stream(1)) });
        let Reply::Listing(page) = reply else { panic!("{reply:?}") };
        assert_eq!((page.trimmed, page.entries.len()), (Offset(18), 2));
        assert_eq!(node.gaps(), []);
        node.restart();
    }
}

#[test]
fn an_entry_lives_until_all_its_streams_are_trimmed_and_one_on_none_until_the_log_is() {
    let mut node = Node::small();
    let shared = node.append_many(8, &[stream(1), stream(2)]);
    let loose = node.append_many(8, &[]);
    node.trim(Some(stream(1)), node.next);
    node.restart();
    node.assert_holds(&shared);
    assert_eq!(node.list(Some(stream(2))), offsets(&shared));
    node.trim(Some(stream(2)), node.next);
    assert_eq!(node.read(shared[0].0), Reply::Trimmed);
    node.assert_holds(&loose);
    node.trim(None, node.next);
    assert_eq!(node.read(loose[7].0), Reply::Trimmed);
}

/// A node that knows as many streams as it can.
fn at_the_stream_limit() -> (Node, u64) {
    let mut node = Node::new(tiny(1, 32), config(1), 0);
    let limit = node.geometry.max_streams() as u64;
    (0..limit).for_each(|number| _ = node.append(0, &[stream(number)]));
    assert_eq!(node.try_append(0, &[stream(limit)]), Err(Refusal::StreamLimit.into()));
    (node, limit)
}

#[test]
fn the_stream_limit_refuses_only_new_streams_and_only_at_the_head() {
    let (mut node, limit) = at_the_stream_limit();
    node.restart();
    assert_eq!(node.try_append(0, &[stream(limit)]), Err(Refusal::StreamLimit.into()));
    node.append(0, &[stream(0)]);
    node.append(0, &[]);
    let owed = entry(node.next, node.epoch, 0, &[stream(limit)]);
    assert_eq!(node.write(node.next, WriteMode::Relay, &owed), node.held());
}

#[test]
fn a_trim_of_the_log_makes_room_for_new_streams_at_once() {
    // Whether the journal happens to write a snapshot next must not matter.
    for records in 0..8 {
        let (mut node, limit) = at_the_stream_limit();
        (0..records).for_each(|_| node.install_at(node.next));
        node.trim(None, node.next);
        node.append(0, &[stream(limit)]);
    }
}

#[test]
fn appends_refused_for_space_do_not_count_towards_the_stream_limit() {
    let mut node = Node::new(tiny(1, 4), config(1), 0);
    let limit = node.geometry.max_streams() as u64;
    for round in 0..4 {
        // Most of these are queued while there is room, and refused when it runs out.
        let streams = (0..limit / 2).map(|number| stream(round * limit + number));
        let calls: Vec<_> = streams.map(|stream| node.begin_append(BLOCK, &[stream]).0).collect();
        node.rig.settle();
        for call in calls {
            assert_ne!(node.rig.take_reply(call), Some(Refusal::StreamLimit.into()), "{round}");
        }
        node.trim(None, node.next);
    }
}

#[test]
fn holes_that_crowd_the_catalog_stop_appends_until_they_are_filled() {
    let geometry = Geometry { zone_bytes: 4 << 20, journal_bytes: 32 << 10, ..tiny(1, 8) };
    let mut node = Node::new(geometry, config(1), 0);
    while !node.status().full {
        for _ in 0..500 {
            node.next = node.next.next();
            node.begin_append(0, &[]);
        }
        node.idle();
    }
    assert!(!node.status().failed);
    node.reboot();
    node.reconfigure_and_end_doubt();
    let mut holes = node.gaps();
    holes.retain(|hole| *hole < node.next);
    assert!(holes.len() > 1000);
    for hole in holes {
        node.send(fill(hole));
    }
    node.idle();
    assert!(!node.status().full);
}
