//! Writes of several entries, and the answer that comes before a write is durable.

use std::collections::BTreeSet;

use milonga_node::Geometry;
use milonga_protocol::wire::limits::{MAX_PAGE_TABLE, MAX_PART, MAX_STREAMS};
use milonga_protocol::wire::{
    Batch, Checksummer, Doubt, Entry, Form, Offset, PartHeader, Refusal, Reply, Stamp, TableWriter,
    Timestamp, UnitOp, Write, WriteMode,
};
use milonga_server::reactor::BLOCK;

use crate::fixture::{
    Appended, Node, Shape, UNIT, apart, config, extent, fill, layout, offsets, part, run, stream,
    tiny, unit, write,
};

const MIXED: [Shape; 5] = [
    (100, &[]),
    (0, &[stream(1)]),
    (BLOCK, &[stream(1)]),
    (5000, &[stream(1), stream(2)]),
    (1, &[]),
];
const JUNK: Reply = Reply::Held(Stamp::Junk);

fn overlapped(mode: WriteMode, entries: &[Appended]) -> UnitOp {
    UnitOp::Write(Write { says_taken: true, ..Write::new(mode, part(entries)) })
}

fn junk(offset: Offset) -> Appended {
    (offset, Entry::junk(offset))
}

#[test]
fn a_part_is_one_device_write_and_is_read_by_the_entry_or_by_the_stream() {
    let mut node = Node::small();
    let mut entries = node.append_many(1, &[]);
    let writes = node.drive.counters().writes;
    entries.extend(node.append_part(&MIXED));
    assert_eq!(node.drive.counters().writes, writes + 1);
    for meanwhile in [|_: &mut Node| (), Node::crash, Node::restart] {
        meanwhile(&mut node);
        node.assert_holds(&entries);
        for stream in [None, Some(stream(1)), Some(stream(2)), Some(stream(3))] {
            node.assert_scans(stream, &entries);
        }
    }
}

#[test]
fn the_longest_part_is_taken_by_the_smallest_drive() {
    let geometry = Geometry::for_drive(Geometry::MIN_SHARD_BYTES, 1).unwrap();
    let mut node = Node::new(geometry, config(1), 0);
    let entries = [(); 3].map(|()| node.append_part(&[(240, &[][..]); MAX_PART])).concat();
    node.crash();
    node.assert_scans(None, &entries);
}

#[test]
fn a_proposal_that_meets_junk_anywhere_stores_nothing() {
    // The junk is on its way to the drive, in the open segment, or in a closed one.
    for (place, meanwhile) in (0..5).flat_map(|place| (0..3).map(move |it| (place, it))) {
        let mut node = Node::small();
        let entries = node.grant(&MIXED);
        node.rig.hold(|io| io.write);
        node.send(fill(Offset(place)));
        node.rig.settle();
        if meanwhile > 0 {
            node.rig.hold(|_| false);
            node.rig.settle();
        }
        if meanwhile > 1 {
            node.perform(UnitOp::Cover(Offset(0)..Offset(0)));
        }
        let call = node.send(overlapped(WriteMode::Propose, &entries));
        node.rig.settle();
        node.rig.hold(|_| false);
        node.rig.settle();
        assert_eq!((node.rig.take_reply(call), node.rig.take_taken().len()), (Some(JUNK), 0));
        node.assert_scans(None, &[junk(Offset(place))]);
    }
}

#[test]
fn a_fill_of_a_range_takes_the_holes_and_names_the_data_that_it_met() {
    let mut node = Node::small();
    node.next = Offset(2);
    let data = node.append_part(&MIXED[..2]);
    node.next = Offset(6);
    let fill = write(WriteMode::Propose, Batch::junk(Offset(0)..node.next));
    assert_eq!(node.call(fill), node.held());
    node.crash();
    let [a, b, c, d] = [0, 1, 4, 5].map(Offset).map(junk);
    node.assert_scans(None, &[&[a, b], &data[..], &[c, d]].concat());
}

#[test]
fn any_write_but_a_proposal_stores_the_entries_that_the_unit_lacks() {
    for mode in [WriteMode::Relay, WriteMode::Complete, WriteMode::Copy] {
        let mut node = Node::small();
        let entries = node.grant(&MIXED);
        let sparse = apart(&[entries[1].clone(), entries[3].clone()]);
        assert_eq!(node.call(write(WriteMode::Copy, sparse)), node.held());
        assert_eq!(node.gaps(), [0, 2, 4].map(Offset));
        assert_eq!(node.call(write(mode, part(&entries))), node.held());
        node.crash();
        node.assert_scans(None, &entries);
    }
}

#[test]
fn a_write_that_is_partly_below_the_mark_says_so_and_stores_the_rest() {
    for mode in [WriteMode::Relay, WriteMode::Complete, WriteMode::Copy] {
        let mut node = Node::small();
        let entries = node.grant(&MIXED);
        node.trim(None, Offset(2));
        assert_eq!(node.call(write(mode, part(&entries))), Reply::Trimmed);
        node.crash();
        node.assert_scans(None, &entries[2..]);
    }
}

#[test]
fn a_proposal_that_is_partly_below_the_mark_stores_nothing() {
    let mut node = Node::small();
    let entries = node.grant(&MIXED);
    node.trim(None, Offset(2));
    assert_eq!(node.call(write(WriteMode::Propose, part(&entries))), Reply::Trimmed);
    assert_eq!(node.gaps(), offsets(&entries[2..]));
}

#[test]
fn a_repeated_proposal_is_acknowledged_and_writes_nothing() {
    let mut node = Node::small();
    let entries = node.append_part(&MIXED);
    let writes = node.drive.counters().writes;
    assert_eq!(node.call(overlapped(WriteMode::Propose, &entries)), node.held());
    assert_eq!(node.drive.counters().writes, writes);
}

#[test]
fn a_write_that_breaks_a_rule_is_refused_whole() {
    let mut node = Node::new(tiny(2, 8), config(2), 0);
    let extents = vec![extent(Offset(0), 100, &[UNIT, unit(1)])];
    node.install(layout(node.epoch.next(), Offset(0), extents));
    let at = |first| run(Offset(first), node.epoch, &MIXED);
    let (entries, mut damaged, mut padded) = (at(0), part(&at(0)), part(&at(0)));
    *damaged.table.last_mut().unwrap() ^= 1;
    padded.body = [&padded.body[..], b"more"].concat().into();
    let writes = [
        ("no entry", WriteMode::Relay, Batch::default()),
        ("a wrong checksum", WriteMode::Relay, damaged),
        ("bytes of no entry", WriteMode::Relay, padded),
        ("two stamps", WriteMode::Copy, apart(&[entries[0].clone(), junk(Offset(1))])),
        ("two blocks", WriteMode::Relay, part(&at(62))),
        ("another chain", WriteMode::Relay, part(&at(98))),
        ("a hole", WriteMode::Propose, apart(&[entries[0].clone(), entries[2].clone()])),
        ("several to replace", WriteMode::Repair, part(&entries)),
        (
            "more than a zone",
            WriteMode::Relay,
            part(&run(Offset(0), node.epoch, &[(9000, &[][..]); 8])),
        ),
    ];
    for (fault, mode, batch) in writes {
        let reply = node.call(write(mode, batch));
        assert!(matches!(reply, Reply::Refused(Refusal::Invalid(_))), "{fault}: {reply:?}");
    }
    assert_eq!(node.seal(), Offset(0));
}

/// A node whose segments have room for far more index than a page has for table.
fn roomy() -> Node {
    Node::new(Geometry { zone_bytes: 4 << 20, journal_bytes: 1 << 20, ..tiny(1, 6) }, config(1), 0)
}

/// One stretch of empty entries at the next offsets, each on as many streams as it can be.
fn on_most_streams(node: &mut Node, count: usize) -> Batch {
    let streams = Vec::from_iter((0..MAX_STREAMS as u64).map(|it| stream(it).to_bytes()));
    let (first, stamp, form) = (node.next, Stamp::Data(node.epoch), Form::Timed(Timestamp(1)));
    let (mut table, checksummer) =
        (TableWriter::default(), Checksummer::new(stamp, form, &streams));
    table.begin(PartHeader::apart(stamp, form), first, &streams, 0);
    table.extend((0..count).map(|nth| (0, checksummer.sum(first.plus(nth), &[]))));
    node.next = first.plus(count);
    Batch { table: table.finish(), ..Batch::default() }
}

fn is_even(offset: Offset) -> bool {
    offset.0.is_multiple_of(2)
}

#[test]
fn a_write_that_junk_cuts_into_more_stretches_than_an_index_takes_is_refused() {
    let mut node = roomy();
    let batch = on_most_streams(&mut node, MAX_PART);
    let junk = Batch::junk(Offset(0)..node.next).filter(is_even);
    assert_eq!(node.call(write(WriteMode::Copy, junk.clone())), JUNK);
    let reply = node.call(write(WriteMode::Complete, batch));
    assert!(matches!(reply, Reply::Refused(Refusal::Invalid(_))), "{reply:?}");

    let mut entries = Vec::from_iter(junk.entries());
    entries.extend(node.append_part(&MIXED));
    node.assert_scans(None, &entries);
    let uncut = on_most_streams(&mut node, MAX_PART);
    assert_eq!(node.call(write(WriteMode::Complete, uncut)), node.held());
}

#[test]
fn a_short_table_whose_stretches_repeat_more_streams_than_a_page_takes_is_refused() {
    // With their leads and rows, this many stretches are just too many.
    const TOO_MANY: usize = MAX_PAGE_TABLE / (MAX_STREAMS * 16);
    let mut node = roomy();
    let batch = on_most_streams(&mut node, 2 * TOO_MANY).filter(is_even);
    assert!(batch.table.len() < MAX_PAGE_TABLE / 8, "it names the streams once");
    let reply = node.call(write(WriteMode::Complete, batch.clone()));
    assert!(matches!(reply, Reply::Refused(Refusal::Invalid(_))), "{reply:?}");
    node.assert_scans(None, &[]);

    let fewer = batch.filter(|offset| offset > Offset(0));
    assert_eq!(node.call(write(WriteMode::Complete, fewer.clone())), node.held());
    node.assert_scans(None, &Vec::from_iter(fewer.entries()));
}

#[test]
fn a_write_is_taken_when_its_frame_goes_to_the_drive_and_held_when_that_is_durable() {
    // With many cores, the shard is seldom on the one that has the connection.
    for seed in 0..8 {
        let mut node = Node::new(tiny(1, 8), config(4), seed);
        node.rig.hold(|io| io.write);
        let entries = node.grant(&MIXED);
        let call = node.send(overlapped(WriteMode::Propose, &entries));
        node.rig.settle();
        assert_eq!(node.rig.take_taken(), BTreeSet::new(), "its segment is not open yet");

        let zones = node.journals(0).end..node.journals(1).start;
        node.rig.hold(move |io| zones.contains(&io.position));
        node.rig.settle();
        assert_eq!((node.rig.take_taken(), node.rig.take_reply(call)), ([call].into(), None));
        assert_eq!(node.scan(None).gaps, offsets(&entries));

        // No seal takes it back.
        let seal = node.send(UnitOp::Seal);
        node.rig.settle();
        assert_eq!(node.rig.take_reply(seal), None);
        node.rig.hold(|_| false);
        node.rig.settle();
        assert_eq!(node.rig.take_reply(call), Some(node.held()));
        assert_eq!(node.seal(), node.next);
    }
}

#[test]
fn a_unit_that_loses_what_it_has_taken_is_in_doubt_or_out_of_service() {
    let mut lost = 0;
    for seed in 0..20 {
        let mut node = Node::new(tiny(1, 8), config(1), seed);
        node.append(10, &[]);
        node.rig.hold(|io| io.write);
        let entries = node.grant(&MIXED);
        let call = node.send(overlapped(WriteMode::Propose, &entries));
        node.rig.settle();
        assert_eq!(node.rig.take_taken(), [call].into());
        if seed % 2 == 0 {
            node.drive.fail_write_after(0);
            node.rig.hold(|_| false);
            node.rig.settle();
            assert_eq!(node.rig.take_reply(call), Some(Refusal::OutOfService.into()));
            assert_eq!(node.read(entries[0].0), Refusal::OutOfService.into());
        }
        node.reboot();
        assert_eq!(node.status().doubt, Doubt::Everywhere);
        match node.read(entries[0].0) {
            Reply::Refused(Refusal::InDoubt) => lost += 1,
            _ => node.assert_holds(&entries),
        }
    }
    assert!(lost > 0);
}

#[test]
fn a_write_that_finds_no_room_is_never_taken() {
    let mut node = Node::new(tiny(1, 5), config(1), 0);
    // Most of these are queued while there is room, and refused when it runs out.
    for _ in 0..60 {
        let entries = node.grant(&MIXED);
        node.send(overlapped(WriteMode::Propose, &entries));
    }
    node.rig.settle();
    let (held, refused): (Vec<_>, _) =
        node.rig.take_replies().into_iter().partition(|(_, reply)| *reply == node.held());
    assert!(!refused.is_empty() && refused.iter().all(|it| it.1 == Refusal::Full.into()));
    assert_eq!(node.rig.take_taken(), held.iter().map(|(call, _)| *call).collect());
    assert_eq!(node.scan(None).entries.len(), held.len() * MIXED.len());
}
