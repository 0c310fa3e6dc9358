//! Pages of entries: their size, their gaps, their waits and their cost.

use std::time::Duration;

use milonga_node::Geometry;
use milonga_protocol::wire::limits::{MAX_PAYLOAD, MAX_RANGES};
use milonga_protocol::wire::{Batch, Offset, Page, Refusal, Reply, Scan, UnitOp, Write, WriteMode};
use milonga_server::reactor::BLOCK;

use crate::fixture::{
    A_WHILE, Node, UNIT, config, each, extent, layout, offsets, part, scan, stream, tiny, unit,
    write,
};

/// Three shards, which take four offsets at a time.
const SHARDED: Geometry = Geometry { block: 4, zone_bytes: 1 << 20, ..tiny(3, 6) };

#[test]
fn pages_of_any_size_give_each_entry_of_every_shard_once_and_in_order() {
    for geometry in [tiny(1, 32), SHARDED] {
        let mut node = Node::new(geometry, config(2), 0);
        let shapes = [(300, &[][..]), (10, &[stream(1)]), (900, &[stream(1), stream(2)]), (0, &[])];
        let entries = Vec::from_iter((0..60).flat_map(|_| node.append_part(&shapes)));
        let on_stream =
            Vec::from_iter(entries.iter().filter(|it| !it.1.streams.is_empty()).cloned());
        for _open_then_closed in 0..2 {
            for (stream, wanted) in [(None, &entries), (Some(stream(1)), &on_stream)] {
                for bytes in [4000, 10_000, 30_000, u32::MAX] {
                    let found = node.pages(Scan { bytes, ..scan(Offset(0)..node.next, stream) });
                    assert!(found.entries == *wanted && found.omitted.is_empty(), "{bytes}");
                    let size = |it: &Page| it.batch.table.len() + it.batch.body.len();
                    assert!(found.pages.iter().all(|page| size(page) <= bytes as usize), "{bytes}");
                }
            }
            node.restart();
        }
    }
}

#[test]
fn a_pages_bytes_are_divided_among_only_the_shards_that_its_range_meets() {
    let mut node = Node::new(SHARDED, config(2), 0);
    let entries = node.append_part(&[(1000, &[][..]); 4]);
    // They fit in half of this, and not in a third.
    let page = node.page(Scan::new(Offset(0)..Offset(8), 9000));
    assert_eq!(page.end, Offset(8));
    assert!(page.batch.entries().eq(entries));
}

#[test]
fn an_entry_that_is_too_large_for_a_page_is_omitted_and_read_by_itself() {
    let geometry = Geometry::for_drive(Geometry::MIN_SHARD_BYTES, 1).unwrap();
    let mut node = Node::new(geometry, config(1), 0);
    let entries = [10, 5000, 10, MAX_PAYLOAD, 10].map(|len| node.append(len, &[]));
    for (bytes, omitted) in [(1000, &[Offset(1), Offset(3)][..]), (u32::MAX, &[Offset(3)])] {
        let found = node.pages(Scan::new(Offset(0)..node.next, bytes));
        assert_eq!(found.omitted, omitted);
        assert!(found.entries.iter().eq(entries.iter().filter(|it| !omitted.contains(&it.0))));
    }
    node.assert_holds(&entries);
}

#[test]
fn a_scan_for_no_bytes_gives_the_gaps_of_the_units_own_chain_and_reads_nothing() {
    let mut node = Node::new(SHARDED, config(2), 0);
    let extents = vec![extent(Offset(0), 8, &[UNIT, unit(1)])];
    node.install(layout(node.epoch.next(), Offset(0), extents));
    for first in [1, 20] {
        node.next = Offset(first);
        node.append_part(&[(10, &[][..]); 3]);
    }
    // It closes the segments.
    node.perform(UnitOp::Cover(Offset(0)..Offset(0)));
    let reads = node.drive.counters().reads;
    let found = node.pages(Scan::new(Offset(0)..Offset(34), 0));
    assert_eq!(found.gaps, [0, 4, 5, 6, 7, 16, 17, 18, 19, 23, 32, 33].map(Offset));
    assert!(found.entries.is_empty() && found.omitted.is_empty());
    assert_eq!(node.drive.counters().reads, reads);
}

#[test]
fn more_gaps_than_a_page_can_name_take_several() {
    for shards in [1, 3] {
        let geometry = Geometry { zone_bytes: 1 << 20, journal_bytes: 1 << 20, ..tiny(shards, 6) };
        let mut node = Node::new(geometry, config(2), 0);
        let mut holes = Vec::new();
        for _ in 0..2 * MAX_RANGES + 5 {
            holes.push(node.next);
            node.next = node.next.next();
            node.begin_append(0, &[]);
        }
        node.rig.settle();
        let found = node.scan(None);
        assert!(found.gaps == holes && found.entries.len() == holes.len());
        assert!(found.pages.iter().all(|page| page.gaps.len() <= MAX_RANGES));
    }
}

#[test]
fn gaps_are_unsure_for_as_long_as_the_unit_is_in_doubt_of_them() {
    let mut node = Node::new(SHARDED, config(2), 0);
    node.next = Offset(9);
    node.append(10, &[]);
    let unsure = |node: &mut Node| node.page(scan(Offset(0)..Offset(20), None)).unsure_below;
    assert_eq!(unsure(&mut node), Offset(0));
    node.reboot();
    assert!(unsure(&mut node) >= Offset(20));
    node.reconfigure();
    assert_eq!(unsure(&mut node), Offset(10));
    node.perform(UnitOp::EndDoubt { complete: true });
    assert_eq!(unsure(&mut node), Offset(0));
}

#[test]
fn a_page_starts_at_the_mark_and_names_it() {
    let mut node = Node::new(SHARDED, config(2), 0);
    let entries =
        [(); 3].map(|()| node.append_part(&[(10, &[stream(1), stream(2)][..]); 4])).concat();
    node.trim(None, Offset(3));
    node.trim(Some(stream(1)), Offset(6));
    for (stream, mark) in [(None, 3), (Some(stream(1)), 6), (Some(stream(2)), 3)] {
        node.assert_scans(stream, &entries[mark..]);
        assert_eq!(node.scan(stream).pages[0].trimmed, Offset(mark as u64));
    }
}

#[test]
fn backpointers_show_which_gaps_are_not_of_a_stream() {
    for geometry in [tiny(1, 8), SHARDED] {
        let mut node = Node::new(geometry, config(2), 0);
        node.next = Offset(20);
        let entries = node.grant(&[(10, &[stream(1)]), (10, &[]), (10, &[stream(2)])]);
        let backpointers = vec![(stream(1), Offset(5)), (stream(2), Offset(18))];
        let write = Write { backpointers, ..Write::new(WriteMode::Propose, part(&entries)) };
        assert_eq!(node.call(UnitOp::Write(write)), node.held());
        let mut clear = |stream| {
            let found = node.scan(stream);
            assert_eq!(found.gaps.len(), 20);
            let clear = found.pages.iter().flat_map(|page| &page.clear).flat_map(each);
            Vec::from_iter(clear.map(|offset| offset.0))
        };
        assert_eq!(clear(Some(stream(1))), Vec::from_iter(5..20));
        assert_eq!(clear(Some(stream(2))), Vec::from_iter(18..22));
        assert_eq!((clear(Some(stream(3))), clear(None)), (Vec::new(), Vec::new()));
    }
}

/// What a scan of the first twelve offsets has been told, if it waits for the last of them.
fn with_waiting_scan(geometry: Geometry, event: impl FnOnce(&mut Node)) -> Option<Reply> {
    let mut node = Node::new(geometry, config(4), 0);
    let (awaited, wait) = (Offset(11), A_WHILE.into());
    let call = node.send(UnitOp::Scan(Scan { awaited, wait, ..scan(Offset(0)..Offset(12), None) }));
    node.rig.settle();
    event(&mut node);
    node.rig.settle();
    node.rig.take_reply(call)
}

#[track_caller]
fn page_of(reply: Option<Reply>) -> Page {
    let Some(Reply::Page(page)) = reply else { panic!("{reply:?}") };
    *page
}

#[test]
fn a_waiting_scan_gets_all_that_was_written_while_it_waited() {
    for geometry in [tiny(1, 8), SHARDED] {
        let mut entries = Vec::new();
        let page = page_of(with_waiting_scan(geometry, |node| {
            entries = [(); 3].map(|()| node.append_part(&[(10, &[][..]); 4])).concat();
        }));
        assert_eq!((page.end, page.gaps), (Offset(12), Vec::new()));
        assert!(page.batch.entries().eq(entries));
    }
}

#[test]
fn a_waiting_scan_ends_with_a_fill_a_trim_its_epoch_or_its_deadline_and_no_sooner() {
    for geometry in [tiny(1, 8), SHARDED] {
        let early = with_waiting_scan(geometry, |node| {
            node.append_part(&[(10, &[][..]); 4]);
            node.rig.advance(A_WHILE - Duration::from_millis(1));
        });
        assert_eq!(early, None);
        let late = page_of(with_waiting_scan(geometry, |node| node.rig.advance(A_WHILE)));
        assert_eq!(late.gaps.iter().flat_map(each).count(), 12);

        let fill = write(WriteMode::Propose, Batch::junk(Offset(9)..Offset(12)));
        let filled = page_of(with_waiting_scan(geometry, |node| _ = node.call(fill)));
        assert_eq!(filled.batch.offsets(), Some(Offset(9)..Offset(12)));
        let trimmed = page_of(with_waiting_scan(geometry, |node| node.trim(None, Offset(12))));
        assert_eq!(trimmed.trimmed, Offset(12));
        let sealed = with_waiting_scan(geometry, |node| _ = node.seal());
        assert_eq!(sealed, Some(Refusal::WrongEpoch.into()));
    }
}

#[test]
fn a_scan_of_many_small_entries_takes_few_device_reads() {
    let geometry = Geometry::for_drive(Geometry::MIN_SHARD_BYTES, 1).unwrap();
    let mut node = Node::new(geometry, config(1), 0);
    let parts = (0..20).flat_map(|_| node.append_part(&[(100, &[stream(1)][..]); 200]));
    let entries = Vec::from_iter(parts);
    node.restart();
    let reads = node.drive.counters().reads;
    node.assert_scans(Some(stream(1)), &entries);
    let reads = node.drive.counters().reads - reads;
    assert!(reads <= 6, "{reads} reads");
}

#[test]
fn an_entry_that_cannot_be_read_fails_its_checksum_in_a_page_and_is_no_gap() {
    let mut node = Node::small();
    let entries = node.append_part(&[(BLOCK, &[][..]); 3]);
    let position = node.position_of(&entries[1]);
    node.drive.make_unreadable(position..position + 1);
    let found = node.scan(None);
    assert_eq!((offsets(&found.entries), found.gaps), (offsets(&entries), Vec::new()));
    assert!(found.pages[0].batch.damaged().any(|offset| offset == entries[1].0));
    assert_eq!(node.read(entries[1].0), Refusal::Corrupt.into());
    node.assert_holds(&[entries[0].clone(), entries[2].clone()]);
}

#[test]
fn a_scan_that_does_not_wait_reads_the_drive_while_a_follower_is_served_from_memory() {
    for geometry in [tiny(1, 8), SHARDED] {
        let mut node = Node::new(geometry, config(2), 0);
        let plain = scan(Offset(0)..Offset(12), None);
        let waiting = Scan { awaited: Offset(0), wait: A_WHILE.into(), ..plain.clone() };
        node.send(UnitOp::Scan(waiting.clone()));
        node.rig.settle();
        let entries = node.append_part(&[(100, &[][..]); 3]);
        node.damage(node.position_of(&entries[1]));
        assert!(node.page(waiting).batch.entries().eq(entries), "its frame is in memory");
        assert_eq!(Vec::from_iter(node.page(plain).batch.damaged()), [Offset(1)]);
    }
}
