//! Packing entries that came one at a time, and hurrying when the log is short of space.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use milonga_node::{Geometry, inspect};
use milonga_protocol::wire::{
    Offset, Refusal, Reply, StreamId, Structure, UnitOp, UnitStatus, WriteMode,
};
use milonga_server::reactor::BLOCK;
use milonga_sim::RigConfig;

use crate::audits::{audit, repair};
use crate::fixture::{Appended, EVERYTHING, Node, config, entry, stream, tiny, write};

const KEPT: StreamId = stream(1);
const DOOMED: StreamId = stream(2);
const ZONE: u64 = 1 << 20;

/// With five zones it is the smallest drive, in miniature.
fn node_of(zones: u32) -> Node {
    let (zone_bytes, journal_bytes) = (ZONE as u32, 128 << 10);
    Node::new(Geometry { zone_bytes, journal_bytes, ..tiny(1, zones) }, config(1), 0)
}

fn hurry(node: &mut Node) {
    assert_eq!(node.call(UnitOp::Compact), Reply::Confirmed);
}

/// Hurries once, and returns the bytes that are then not free. Further words must move nothing.
#[track_caller]
fn used_after_a_hurry(node: &mut Node) -> u64 {
    hurry(node);
    let status = node.status();
    (0..3).for_each(|_| hurry(node));
    assert_eq!(node.status().moved_bytes, status.moved_bytes, "compaction does not end");
    node.geometry.capacity() - status.free_bytes
}

/// Appends parts of 16 KiB, of which so many sixteenths are on [`KEPT`]. Returns those entries.
fn append_mixed(node: &mut Node, bytes: u64, sixteenths: usize) -> Vec<Appended> {
    let mut shapes = [(1000, &[DOOMED][..]); 16];
    shapes[..sixteenths].fill((1000, &[KEPT]));
    (0..bytes >> 14).flat_map(|_| node.append_part(&shapes).into_iter().take(sixteenths)).collect()
}

fn bytes_of(entries: &[Appended]) -> u64 {
    entries.iter().map(|(_, entry)| entry.body.len() as u64).sum()
}

#[test]
fn entries_of_100_bytes_that_came_one_at_a_time_are_packed_into_twice_their_size() {
    for streams in [1, 50] {
        let mut node = node_of(40);
        let append = |number: u64| node.append(100, &[stream(number % streams)]);
        let entries = Vec::from_iter((0..3000).map(append));
        let each = used_after_a_hurry(&mut node) / entries.len() as u64;
        println!("on {streams} streams in turn, an entry takes {each} bytes");
        assert!(each <= 200, "{each} bytes");
        node.crash();
        node.assert_holds(&entries);
        [None, Some(stream(0))].into_iter().for_each(|it| node.assert_scans(it, &entries));
        assert_eq!(audit(&mut node), []);
    }
}

#[test]
fn the_smallest_drive_packs_slow_entries_by_itself_and_refuses_none_until_it_is_full() {
    let (mut node, mut entries) = (node_of(5), Vec::new());
    while let Ok(appended) = node.try_append(100, &[KEPT]) {
        entries.push(appended);
    }
    let each = node.geometry.capacity() / entries.len() as u64;
    println!("the drive is full at {each} bytes an entry");
    assert!(each <= 250, "{each} bytes");
    node.crash();
    node.assert_scans(Some(KEPT), &entries);
}

#[test]
fn packed_entries_are_found_again_without_their_index_and_copied_as_they_were() {
    let mut node = node_of(8);
    let entries = Vec::from_iter((0..200).map(|_| node.append(100, &[KEPT])));
    hurry(&mut node);
    node.restart();
    let zone = node.geometry.zone_at(0, 7)..node.journals(1).start;
    let blocks = node.drive.written_blocks();
    node.damage(blocks.into_iter().rfind(|block| zone.contains(block)).unwrap() + 3);
    let found = repair(&mut node);
    assert!(matches!(found[..], [(Structure::Index(_), _)]), "{found:?}");
    node.assert_holds(&entries);

    let mut other = node_of(8);
    other.install_at(node.next);
    let (limits, pages) = (other.status().parts, node.scan(None).pages);
    for batch in pages.iter().flat_map(|page| page.batch.writes(&EVERYTHING, limits)) {
        assert_eq!(other.call(write(WriteMode::Copy, batch)), Reply::Held(entries[0].1.stamp));
    }
    other.assert_scans(Some(KEPT), &entries);
}

#[test]
fn with_nothing_trimmed_dense_entries_fill_a_drive_without_a_read_however_it_is_hurried() {
    for (len, together) in [(BLOCK, 1), (BLOCK, 8), (100, 64), (20_000, 1)] {
        let mut node = node_of(5);
        let before = node.drive.counters().reads;
        while !node.status().full {
            (0..together).for_each(|_| _ = node.begin_append(len, &[KEPT]));
            hurry(&mut node);
        }
        node.idle();
        hurry(&mut node);
        assert_eq!((node.drive.counters().reads, node.status().moved_bytes), (before, 0), "{len}");
    }
}

#[test]
fn a_hurry_frees_zones_that_are_mostly_alive_on_a_drive_that_is_mostly_empty() {
    for (sixteenths, is_worth_it) in [(14, true), (15, false)] {
        let mut node = node_of(40);
        let mut kept = append_mixed(&mut node, 8 * ZONE, sixteenths);
        // It starts with no credit to weigh segments with.
        node.restart();
        node.trim(Some(DOOMED), node.next);
        node.idle();
        assert_eq!(node.status().moved_bytes, 0);
        let used = used_after_a_hurry(&mut node);
        assert_eq!(node.status().moved_bytes > 0, is_worth_it);
        assert!(!is_worth_it || used < bytes_of(&kept) + ZONE / 4, "{used}");
        kept.extend(append_mixed(&mut node, ZONE, 16));
        node.crash();
        node.assert_scans(Some(KEPT), &kept);
    }
}

#[test]
fn a_hurry_lasts_three_seconds() {
    for (millis, moves) in [(2999, true), (3000, false)] {
        let mut node = node_of(40);
        append_mixed(&mut node, 2 * ZONE, 8);
        hurry(&mut node);
        node.rig.advance(Duration::from_millis(millis));
        node.trim(Some(DOOMED), node.next);
        assert_eq!(node.status().moved_bytes > 0, moves);
    }
}

#[test]
fn a_hurry_moves_the_emptiest_zone_first_however_many_are_to_be_weighed_before_it() {
    let geometry = Geometry { zone_bytes: 256 << 10, ..tiny(1, 120) };
    let mut node = Node::new(geometry, config(1), 0);
    append_mixed(&mut node, 10 * ZONE, 13);
    append_mixed(&mut node, ZONE, 1);
    node.trim(Some(DOOMED), node.next);
    let UnitStatus { free_bytes: free, moved_bytes: 0, .. } = node.status() else { panic!() };
    // Only the first write of the first move gets as far as the drive.
    let zones = node.journals(0).end..node.journals(1).start;
    node.rig.hold(move |io| io.write && zones.contains(&io.position));
    hurry(&mut node);
    let moved = node.status().moved_bytes;
    assert!((1..100 << 10).contains(&moved), "{moved}");
    node.rig.hold(|_| false);
    node.rig.settle();
    assert!(node.status().free_bytes > free + ZONE);
}

#[test]
fn a_hurry_gets_back_what_is_dead_in_the_zones_that_appends_and_moves_have_left_open() {
    for zones in [5, 40] {
        let mut node = node_of(zones);
        let mut kept = append_mixed(&mut node, ZONE / 2, 8);
        node.trim(Some(DOOMED), node.next);
        let used = used_after_a_hurry(&mut node);
        assert!(used < bytes_of(&kept) + 4 * BLOCK as u64, "{used}");

        kept.drain(..kept.len() / 2);
        node.trim(Some(KEPT), kept[0].0);
        let used = used_after_a_hurry(&mut node);
        assert!(used < bytes_of(&kept) + 4 * BLOCK as u64, "{used}");
        node.assert_holds(&kept);

        append_mixed(&mut node, ZONE / 2, 0);
        [KEPT, DOOMED].into_iter().for_each(|it| node.trim(Some(it), node.next));
        assert_eq!(used_after_a_hurry(&mut node), 0);
    }
}

#[test]
fn appends_can_have_all_that_a_drive_calls_free_beside_its_moved_entries() {
    for restarts in [false, true] {
        let mut node = node_of(5);
        let mut kept = append_mixed(&mut node, ZONE / 2, 2);
        node.trim(Some(DOOMED), node.next);
        let (free, moved) = (2 * ZONE - used_after_a_hurry(&mut node), kept.len());
        assert!(free > 2 * ZONE - ZONE / 8, "{free}");
        while let Ok(appended) = node.try_append(32_000, &[KEPT]) {
            kept.push(appended);
            if restarts && kept.len().is_multiple_of(8) {
                node.crash();
            }
        }
        assert!(bytes_of(&kept[moved..]) > free - ZONE / 6, "{}", bytes_of(&kept[moved..]));
        node.assert_holds(&kept);
    }
}

#[test]
fn a_hurry_gives_a_full_drive_its_reserve_back_though_no_zone_is_half_dead() {
    let (mut node, mut kept) = (node_of(5), Vec::new());
    loop {
        let is_doomed = node.next.0 % 5 == 0;
        let Ok(appended) = node.try_append(32_000, &[if is_doomed { DOOMED } else { KEPT }]) else {
            break;
        };
        kept.extend((!is_doomed).then_some(appended));
    }
    let owed = (node.next, entry(node.next, node.epoch, 32_000, &[KEPT]));
    assert_eq!(node.write(owed.0, WriteMode::Complete, &owed.1), node.held());
    node.next = node.next.next();
    node.trim(Some(DOOMED), node.next);
    assert!(node.status().full);
    hurry(&mut node);
    kept.extend([owed, node.append(32_000, &[KEPT])]);
    node.crash();
    node.assert_holds(&kept);
}

#[test]
fn appends_go_on_in_a_zone_that_is_being_emptied_rather_than_take_the_reserve() {
    let mut node = node_of(5);
    let mut kept = append_mixed(&mut node, ZONE, 16);
    kept.extend(append_mixed(&mut node, ZONE / 2, 8));
    node.trim(Some(DOOMED), node.next);
    node.rig.hold(|io| !io.write);
    hurry(&mut node);
    let (call, appended) = node.begin_append(100, &[KEPT]);
    node.rig.settle();
    assert_eq!(node.rig.take_reply(call), None);
    node.idle();
    assert_eq!(node.rig.take_reply(call), Some(node.held()));
    kept.push(appended);
    node.rig.hold(|_| false);
    let used = used_after_a_hurry(&mut node);
    assert!(used < bytes_of(&kept) + ZONE / 8, "{used}");
    node.assert_holds(&kept);
}

/// Appends, trims and hurries on a small drive, which lose power in the midst of all three.
struct Churn {
    node: Node,
    rng: Rng,
    acknowledged: Vec<Appended>,
    marks: BTreeMap<StreamId, Offset>,
}

impl Churn {
    const STREAMS: [StreamId; 3] = [KEPT, DOOMED, StreamId::NONE];

    fn new(seed: u64) -> Self {
        let geometry = Geometry { zone_bytes: 128 << 10, ..tiny(1, 5 + seed as u32 % 3) };
        let index_cache_bytes = [0, 1 << 20][seed as usize % 2];
        let node = Node::new(geometry, RigConfig { index_cache_bytes, ..config(1) }, seed);
        Self { node, rng: Rng::with_seed(seed), acknowledged: Vec::new(), marks: BTreeMap::new() }
    }

    /// Leaves compaction wherever it has got to.
    fn trim(&mut self, stream: StreamId, below: Offset) {
        let call = self.node.send(UnitOp::Trim { stream: Some(stream), below });
        while self.node.rig.take_reply(call).is_none() {
            assert!(self.node.rig.step());
        }
        self.marks.entry(stream).and_modify(|mark| *mark = below.max(*mark)).or_insert(below);
    }

    /// Returns whether compaction was reading when the power failed.
    fn run_until_a_cut(&mut self) -> bool {
        let mut sent = BTreeMap::new();
        for _ in 0..self.rng.usize(10..80) {
            match self.rng.u32(..12) {
                0 | 1 => _ = self.node.send(UnitOp::Compact),
                2 => {
                    let below = Offset(self.node.next.0.saturating_sub(self.rng.u64(..60)));
                    let stream = Self::STREAMS[self.rng.usize(..3)];
                    self.trim(stream, below);
                }
                3 => self.node.rig.advance(Duration::from_millis(self.rng.u64(..1200))),
                _ => {
                    let len = [100, 100, 100, BLOCK, 9000][self.rng.usize(..5)];
                    let streams = &Self::STREAMS[self.rng.usize(..2)..][..1];
                    let streams = &streams[..self.rng.usize(..2)];
                    sent.extend([self.node.begin_append(len, streams)]);
                }
            }
            (0..self.rng.usize(..8)).for_each(|_| _ = self.node.rig.step());
        }
        for (call, reply) in self.node.rig.take_replies() {
            match sent.remove(&call) {
                Some(appended) if reply == self.node.held() => self.acknowledged.push(appended),
                Some(_) => assert_eq!(reply, Refusal::Full.into()),
                None => assert_eq!(reply, Reply::Confirmed),
            }
        }
        // No client reads.
        let is_moving = self.node.rig.in_flight().any(|io| !io.write);
        self.node.crash();
        is_moving
    }

    #[track_caller]
    fn assert_intact(&mut self) {
        let is_dead = |(offset, entry): &mut Appended| {
            self.marks.get(&entry.streams().next().unwrap_or(StreamId::NONE)) > Some(&*offset)
        };
        for (offset, _) in self.acknowledged.extract_if(.., is_dead) {
            assert_eq!(self.node.read(offset), Reply::Trimmed, "at {offset}");
        }
        self.node.assert_holds(&self.acknowledged);
    }
}

#[test]
fn power_cuts_among_appends_trims_and_hurries_lose_no_entry_and_no_space() {
    let mut cuts_of_moves = 0;
    for seed in 0..std::env::var("MILONGA_SEEDS").map_or(12, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        let mut churn = Churn::new(seed);
        for _ in 0..25 {
            cuts_of_moves += usize::from(churn.run_until_a_cut());
            churn.assert_intact();
            used_after_a_hurry(&mut churn.node);
        }
        assert!(!inspect(&churn.node.drive).unwrap().is_damaged());
        Churn::STREAMS.into_iter().for_each(|stream| churn.trim(stream, churn.node.next));
        assert_eq!(used_after_a_hurry(&mut churn.node), 0);
        churn.assert_intact();
    }
    assert!(cuts_of_moves > 10, "{cuts_of_moves}");
}
