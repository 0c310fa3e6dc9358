//! Moving live entries out of mostly dead zones, whatever else happens meanwhile.

use std::time::Duration;

use milonga_node::{Geometry, inspect};
use milonga_protocol::wire::{Epoch, Offset, Refusal, Reply, Stamp, StreamId, UnitOp, WriteMode};
use milonga_server::reactor::BLOCK;
use milonga_sim::RigConfig;

use crate::fixture::{
    A_WHILE, Appended, Node, config, entry, fill, is_on, offsets, part, read, run, scan, stream,
    tiny, write,
};

const HOT: StreamId = stream(1);
const IDLE: StreamId = stream(2);
const CORRUPT: Reply = Reply::Refused(Refusal::Corrupt);

/// A full node, in which a trim of [`HOT`] leaves a few live entries in every zone.
struct Sprinkled {
    node: Node,
    /// In turn on no stream, on [`IDLE`], and on both streams.
    kept: Vec<Appended>,
    doomed: Vec<Appended>,
}

impl Sprinkled {
    /// The seed decides whether indexes are cached, and whether a move has one victim or several.
    fn small(seed: u64) -> Self {
        let index_cache_bytes = [0, 1 << 20][seed as usize % 2];
        let node = Node::new(tiny(1, 8), RigConfig { index_cache_bytes, ..config(1) }, seed);
        Self::new(node, [5000, 5000, 300][seed as usize % 3])
    }

    fn new(mut node: Node, len: usize) -> Self {
        let (mut kept, mut doomed) = (Vec::new(), Vec::new());
        loop {
            let (list, streams) = match node.next.0 % 9 {
                0 => (&mut kept, &[][..]),
                3 => (&mut kept, &[IDLE][..]),
                6 => (&mut kept, &[HOT, IDLE][..]),
                _ => (&mut doomed, &[HOT][..]),
            };
            let Ok(appended) = node.try_append(len, streams) else { break };
            list.push(appended);
        }
        node.next = Offset(node.next.0 - 1);
        node.restart();
        Self { node, kept, doomed }
    }

    fn trim(&self) -> UnitOp {
        UnitOp::Trim { stream: Some(HOT), below: self.node.next }
    }

    fn compact(&mut self) {
        self.node.perform(self.trim());
    }

    /// Trims, and lets the compaction take only so many steps. False if that was all of it.
    fn compact_for(&mut self, steps: u64) -> bool {
        let call = self.node.send(self.trim());
        while self.node.rig.take_reply(call).is_none() {
            assert!(self.node.rig.step());
        }
        (0..steps).all(|_| self.node.rig.step())
    }

    #[track_caller]
    fn assert_intact(&mut self) {
        let Self { node, kept, doomed } = self;
        node.assert_holds(kept);
        doomed.iter().for_each(|(offset, _)| assert_eq!(node.read(*offset), Reply::Trimmed));
        let idle = kept.iter().filter(|(_, it)| is_on(it, Some(IDLE))).map(|(offset, _)| *offset);
        assert_eq!(node.list(Some(IDLE)), Vec::from_iter(idle));
        let mut listed = node.list(None);
        listed.retain(|offset| doomed.iter().all(|(dead, _)| dead != offset));
        assert_eq!(listed, offsets(kept));
    }

    #[track_caller]
    fn assert_scans(&mut self) {
        [None, Some(IDLE)].into_iter().for_each(|it| self.node.assert_scans(it, &self.kept));
    }

    /// Writes and trims until zones have been used again, which takes further compaction.
    #[track_caller]
    fn churn(&mut self) {
        for _ in 0..self.node.geometry.zones * 2 {
            self.kept.push(self.node.append(100, &[]));
            self.doomed.extend(self.node.append_many(4, &[HOT]));
            self.compact();
        }
    }
}

/// Runs `test` on a compaction that has been stopped at each of its steps in turn.
fn at_every_step(prepare: impl Fn(&mut Sprinkled), test: impl Fn(&mut Sprinkled)) {
    for steps in 0.. {
        let goes_on = [0, 1, 2].map(|variant| {
            let mut it = Sprinkled::small(3 * steps + variant);
            prepare(&mut it);
            let goes_on = it.compact_for(steps);
            test(&mut it);
            goes_on
        });
        if !goes_on.contains(&true) {
            return assert!(steps > 20, "it took only {steps} steps");
        }
    }
}

#[test]
fn a_power_cut_at_any_step_of_a_compaction_loses_nothing_and_leaves_nothing_to_recover() {
    at_every_step(
        |_| (),
        |it| {
            it.node.drive.power_cut();
            assert!(!inspect(&it.node.drive).unwrap().shards[0].in_doubt);
            it.node.crash();
            assert!(!it.node.status().full);
            assert!(!inspect(&it.node.drive).unwrap().is_damaged());
            it.assert_intact();
            it.churn();
            it.assert_intact();
            it.assert_scans();
        },
    );
}

#[test]
fn a_discard_at_any_step_of_a_compaction_stays_done() {
    at_every_step(
        |it| it.node.evict(it.node.next),
        |it| {
            let gone: Vec<_> = it.kept.extract_if(.., |(offset, _)| offset.0 % 2 == 0).collect();
            let ranges = gone.iter().map(|(offset, _)| *offset..offset.next()).collect();
            it.node.perform(UnitOp::Discard(ranges));
            it.node.crash();
            it.churn();
            it.assert_intact();
            assert_eq!(it.node.gaps(), offsets(&gone));
        },
    );
}

#[test]
fn a_trim_at_any_step_of_a_compaction_stays_done() {
    at_every_step(
        |_| (),
        |it| {
            // Some victims die altogether, and some only lose survivors.
            let below = Offset(it.node.next.0 / 2);
            it.node.rig.hold(|io| !io.write);
            it.node.send(UnitOp::Trim { stream: None, below });
            it.node.trim(Some(IDLE), it.node.next);
            it.node.rig.hold(|_| false);
            let died = it
                .kept
                .extract_if(.., |(offset, entry)| !entry.streams.is_empty() || *offset < below);
            it.doomed.extend(died);
            it.churn();
            it.assert_intact();
        },
    );
}

#[test]
fn a_repair_at_any_step_of_a_compaction_wins_over_the_damaged_copy() {
    at_every_step(
        |it| it.kept.iter().for_each(|kept| it.node.damage(it.node.position_of(kept) + 200)),
        |it| {
            let repairs = it.kept.iter().map(|(offset, entry)| {
                let held = Reply::Held(entry.stamp);
                (it.node.send(UnitOp::write(*offset, WriteMode::Repair, entry)), held)
            });
            let calls: Vec<_> = repairs.collect();
            it.node.rig.settle();
            for (call, held) in calls {
                assert_eq!(it.node.rig.take_reply(call), Some(held));
            }
            it.assert_intact();
            it.churn();
            it.node.restart();
            it.assert_intact();
            it.assert_scans();
            assert!(!inspect(&it.node.drive).unwrap().is_damaged());
        },
    );
}

#[test]
fn a_seal_does_not_wait_for_a_compaction() {
    at_every_step(
        |_| (),
        |it| {
            let zones = it.node.journals(0).end..it.node.journals(1).start;
            it.node.rig.hold(move |io| zones.contains(&io.position));
            assert_eq!(it.node.seal(), it.node.next);
            it.node.install_at(it.node.next);
            it.node.rig.hold(|_| false);
            it.assert_intact();
        },
    );
}

#[test]
fn a_read_that_a_compaction_overtakes_finds_the_moved_entry() {
    let mut it = Sprinkled::small(1);
    let (offset, entry) = it.kept[1].clone();
    let position = it.node.position_of(&it.kept[1]);
    it.node.assert_holds(&it.kept[..2]);
    it.node.rig.hold(|io| !io.write);
    let call = it.node.send(read(offset));
    it.node.rig.settle();
    let tag = it.node.rig.in_flight().next().unwrap().tag;
    it.node.rig.hold(move |io| io.tag == tag);
    it.compact();
    it.churn();
    it.node.damage(position + 200);
    it.node.rig.hold(|_| false);
    it.node.rig.settle();
    assert!(it.node.rig.take_reply(call) == Some(Reply::Entry(entry)));
    assert_eq!(it.node.status().corruptions, 0);
}

#[test]
fn a_scan_at_any_step_of_a_compaction_finds_each_survivor_once() {
    at_every_step(|_| (), Sprinkled::assert_scans);
}

#[test]
fn a_scan_that_a_compaction_overtakes_gives_a_body_that_fails_its_checksum() {
    let mut it = Sprinkled::small(1);
    let (offset, _) = it.kept[1];
    let position = it.node.position_of(&it.kept[1]);
    it.node.assert_holds(&it.kept[..2]);
    it.node.rig.hold(|io| !io.write);
    let call = it.node.send(UnitOp::Scan(scan(offset..offset.next(), None)));
    it.node.rig.settle();
    let tag = it.node.rig.in_flight().next().unwrap().tag;
    it.node.rig.hold(move |io| io.tag == tag);
    it.compact();
    it.churn();
    it.node.damage(position + 200);
    it.node.rig.hold(|_| false);
    it.node.rig.settle();
    let Some(Reply::Page(page)) = it.node.rig.take_reply(call) else { panic!() };
    assert_eq!(Vec::from_iter(page.batch.damaged()), [offset]);
    it.node.assert_holds(&it.kept[1..2]);
}

#[test]
fn a_compaction_thins_a_part_and_keeps_its_time_its_streams_and_its_bounds() {
    let mut node = Node::new(tiny(1, 8), config(1), 0);
    let (hot, both) = (&[HOT][..], &[HOT, IDLE][..]);
    let shapes = [(9000, hot), (100, &[]), (0, both), (9000, hot), (200, &[IDLE]), (9000, hot)];
    let mut kept = Vec::new();
    // Four times the drive, which fits only if the survivors do not keep their parts.
    for _ in 0..75 {
        kept.extend(node.append_part(&shapes).into_iter().filter(|it| it.1.body.len() < 9000));
        node.trim(Some(HOT), node.next);
    }
    assert!(node.status().moved_bytes > 0);
    node.restart();
    node.assert_holds(&kept);
    [None, Some(IDLE)].into_iter().for_each(|stream| node.assert_scans(stream, &kept));
    for page in node.scan(None).pages {
        for stretch in page.batch.stretches() {
            assert_eq!(stretch.header.whole, Some((Offset(stretch.first.0 / 6 * 6), 6)));
        }
    }
    assert_eq!(Some(node.sealed().latest), kept.last().unwrap().1.form.time());

    // A writer that repeats its part brings nothing back.
    node.install_at(node.next);
    let again = run(Offset(0), Epoch(1), &shapes);
    assert_eq!(node.call(write(WriteMode::Relay, part(&again))), Reply::Trimmed);
    node.assert_scans(None, &kept);
}

#[test]
fn a_damaged_entry_is_moved_as_corrupt_and_stays_on_its_streams() {
    let harms: [fn(&Node, u64); 3] = [
        |node, body| node.damage(body + 200),
        |node, body| node.drive.flip(body..body + 20),
        |node, body| node.drive.make_unreadable(body + 4500..body + 4501),
    ];
    for (harm, number) in harms.into_iter().flat_map(|harm| (0..3).map(move |it| (harm, it))) {
        let mut it = Sprinkled::small(0);
        let (offset, good) = it.kept[number].clone();
        harm(&it.node, it.node.position_of(&it.kept[number]));
        it.compact();
        it.churn();
        assert!(it.node.status().corruptions > 0, "the move met it");
        it.node.restart();

        assert_eq!(it.node.read(offset), CORRUPT);
        assert_eq!(
            it.node.call(fill(offset)),
            Reply::Held(good.stamp),
            "junk must not take its place"
        );
        assert_eq!(it.node.list(Some(IDLE)).contains(&offset), !good.streams.is_empty());
        assert_eq!(inspect(&it.node.drive).unwrap().shards[0].corrupt_offsets, [offset]);
        assert_eq!(it.node.write(offset, WriteMode::Repair, &good), Reply::Held(good.stamp));
        it.assert_intact();
    }
}

#[test]
fn the_damaged_index_of_a_moved_segment_is_rebuilt() {
    let mut it = Sprinkled::small(0);
    it.compact();
    it.node.stop();
    // The first move is to the last zone, and its index ends what it wrote there.
    let zone = it.node.geometry.zone_at(0, it.node.geometry.zones - 1)..it.node.journals(1).start;
    let blocks = it.node.drive.written_blocks();
    it.node.damage(blocks.into_iter().rfind(|block| zone.contains(block)).unwrap() + 3);
    assert_eq!(inspect(&it.node.drive).unwrap().shards[0].damaged_indexes, 1);
    it.node.reboot();
    it.assert_intact();
}

#[test]
fn a_drive_whose_reserve_is_used_up_is_compacted_and_takes_appends_again() {
    let mut it = Sprinkled::small(0);
    loop {
        let Sprinkled { node, kept, doomed } = &mut it;
        let (list, streams) =
            if node.next.0 % 4 == 0 { (kept, &[][..]) } else { (doomed, &[HOT][..]) };
        let entry = entry(node.next, node.epoch, BLOCK, streams);
        match node.write(node.next, WriteMode::Complete, &entry) {
            Reply::Held(_) => list.push((node.next, entry)),
            reply => break assert_eq!(reply, Refusal::Full.into()),
        }
        node.next = node.next.next();
    }
    it.node.restart();
    it.compact();
    assert!(!it.node.status().full);
    it.churn();
    it.assert_intact();
}

#[test]
fn survivors_of_any_size_are_moved_and_then_read_with_one_io() {
    // With the empty ones a copy has too many entries, and with the large ones several frames.
    let (crowded, large) = (tiny(1, 6), Geometry { zone_bytes: 4 << 20, ..tiny(1, 5) });
    for (geometry, len) in [(crowded, 0), (tiny(1, 8), BLOCK), (large, 400 << 10)] {
        let mut it = Sprinkled::new(Node::new(geometry, config(1), 0), len);
        it.compact();
        let status = it.node.status();
        assert!(status.moved_bytes > 0 && !status.full, "{len}");
        it.node.restart();
        it.assert_intact();
        let before = it.node.drive.counters().reads;
        it.node.assert_holds(&it.kept);
        assert!(it.node.drive.counters().reads - before <= it.kept.len() as u64);
    }
}

#[test]
fn junk_is_left_behind_once_any_stream_is_trimmed_past_it() {
    let mut node = Node::new(tiny(1, 8), config(1), 0);
    let kept = node.append(10, &[]);
    // Each fill is a frame of its own, and some zones hold nothing else.
    for offset in (1..400).map(Offset) {
        assert_eq!(node.call(fill(offset)), Reply::Held(Stamp::Junk));
        if offset.0 % 10 == 0 {
            node.trim(Some(HOT), offset);
        }
        assert!(!node.status().full);
    }
    node.assert_holds(&[kept]);
    assert_eq!(node.read(Offset(1)), Reply::Trimmed);
    assert_eq!(node.call(fill(Offset(1))), Reply::Trimmed);
}

#[test]
fn the_mark_of_no_stream_frees_and_thins_the_segments_of_entries_that_are_on_none() {
    let mut node = Node::new(tiny(1, 8), config(1), 0);
    let doomed = node.append_many(21, &[]);
    node.restart();
    let free = node.status().free_bytes;
    node.trim(Some(StreamId::NONE), Offset(20));
    assert!(node.status().free_bytes >= free + 2 * u64::from(node.geometry.zone_bytes));
    assert_eq!(node.read(doomed[19].0), Reply::Trimmed);
    node.assert_scans(None, &doomed[20..]);

    // Four times the drive, with something that lasts in every zone.
    let mut kept = Vec::new();
    for _ in 0..40 {
        kept.push(node.append(100, &[IDLE]));
        node.append_many(4, &[]);
        node.trim(Some(StreamId::NONE), node.next);
    }
    kept.push(node.append(100, &[]));
    node.crash();
    assert_eq!(node.read(doomed[20].0), Reply::Trimmed);
    node.assert_scans(None, &kept);
}

#[test]
fn with_nothing_trimmed_a_drive_fills_up_without_a_read() {
    let mut node = Node::small();
    let before = node.drive.counters().reads;
    while node.try_append(BLOCK, &[HOT]).is_ok() {}
    node.idle();
    assert_eq!((node.drive.counters().reads, node.status().moved_bytes), (before, 0));
}

#[test]
fn beside_clients_a_compaction_rests_twice_as_long_as_it_works() {
    let mut node = Node::new(tiny(1, 16), config(1), 0);
    let kept = node.append(100, &[]);
    node.append_many(70, &[IDLE]);
    let body = node.position_of(&kept) / BLOCK as u64 * BLOCK as u64;
    node.rig.hold(move |io| io.position == body);
    node.trim(Some(IDLE), Offset(8));
    assert_eq!(node.rig.in_flight().count(), 1);

    node.rig.advance(Duration::from_millis(10));
    node.rig.hold(|_| false);
    node.rig.settle();
    for (millis, has_moved) in [(19, false), (1, true)] {
        node.rig.advance(Duration::from_millis(millis));
        node.rig.settle();
        assert_eq!(node.status().moved_bytes > 0, has_moved);
    }
}

#[test]
fn appends_that_outrun_a_compaction_wait_for_it_but_not_for_ever_nor_past_a_seal() {
    let endings: [fn(&mut Node); 3] =
        [|node| node.rig.hold(|_| false), |node| node.rig.advance(A_WHILE), |node| _ = node.seal()];
    for (end_the_wait, is_taken) in endings.into_iter().zip([true, false, false]) {
        let mut node = Node::new(tiny(1, 6), config(1), 0);
        node.rig.hold(|io| !io.write);
        let call = loop {
            let streams = if node.next.0.is_multiple_of(4) { &[][..] } else { &[HOT] };
            let (call, _) = node.begin_append(BLOCK, streams);
            node.rig.settle();
            let Some(reply) = node.rig.take_reply(call) else { break call };
            assert_eq!(reply, node.held());
            node.trim(Some(HOT), node.next);
        };
        end_the_wait(&mut node);
        node.rig.settle();
        let expected = if is_taken { node.held() } else { Refusal::Full.into() };
        assert_eq!(node.rig.take_reply(call), Some(expected));
    }
}
