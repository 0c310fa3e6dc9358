//! Arbitrary requests and arbitrary damage.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::time::Duration;

use fastrand::Rng;
use milonga_node::{RecoveredUnit, UnitError, inspect};
use milonga_protocol::wire::limits::MAX_WAIT;
use milonga_protocol::wire::{
    Batch, Entry, Epoch, Offset, Refusal, Reply, Scan, StreamId, StreamRange, UnitOp, Write,
    WriteMode,
};
use milonga_server::reactor::BLOCK;
use milonga_sim::RigConfig;

use crate::fixture::{
    Appended, CLUSTER, Node, UNIT, apart, brief, config, entry, extent, is_on, layout,
    layout_without, part, scan, stream, tiny, unit, write,
};

/// Requests that are well formed, and need make no sense.
struct Nonsense(Rng);

impl Nonsense {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.0.usize(..items.len())]
    }

    fn offset(&mut self) -> Offset {
        let edge = self.pick(&[0, 0, 0, 64, 5000, 1 << 32, 1 << 50, Offset::END.0, u64::MAX]);
        Offset(edge.saturating_add_signed(self.0.i64(-3..=3)))
    }

    fn range(&mut self) -> Range<Offset> {
        self.offset()..self.offset()
    }

    fn stream(&mut self) -> Option<StreamId> {
        self.pick(&[None, Some(stream(0)), Some(StreamId::from_bytes([0xff; 16]))])
    }

    fn ids(&mut self) -> StreamRange {
        let start = self.stream().map_or(Bound::Unbounded, Bound::Excluded);
        StreamRange { start, end: self.stream().map_or(Bound::Unbounded, Bound::Excluded) }
    }

    fn entry(&mut self, offset: Offset, epoch: Option<Epoch>) -> Entry {
        let streams: Vec<_> = (0..self.0.u32(..4)).filter_map(|_| self.stream()).collect();
        let len = self.pick(&[0, 0, 1, 1, 1, 1, BLOCK - 1, BLOCK, 14 * BLOCK, 15 * BLOCK]);
        epoch.map_or_else(|| Entry::junk(offset), |epoch| entry(offset, epoch, len, &streams))
    }

    fn batch(&mut self, epoch: Epoch) -> Batch {
        let epochs = [None, Some(Epoch(0)), Some(Epoch(u64::MAX))];
        let epoch = epochs.get(self.0.usize(..12)).copied().unwrap_or(Some(epoch));
        let (first, step) = (self.offset(), self.pick(&[1, 1, 1, 2, 64, 5000]));
        let mut entries = Vec::new();
        for nth in 0..self.pick(&[0, 1, 1, 1, 1, 2, 3, 9]) {
            let Some(offset) = first.0.checked_add(nth * step).map(Offset) else { break };
            let epoch = epoch.filter(|_| self.0.u32(..30) > 0);
            entries.push((offset, self.entry(offset, epoch)));
        }
        let mut batch = if self.0.bool() { part(&entries) } else { apart(&entries) };
        match (self.0.u32(..16), batch.table.len()) {
            (0, len @ 1..) => batch.table[self.0.usize(..len)] = self.0.u8(..),
            (1, len) => batch.table.truncate(self.0.usize(..=len)),
            (2, _) => batch.body.truncate(self.0.usize(..=batch.body.len())),
            _ => {}
        }
        batch
    }

    fn write(&mut self, epoch: Epoch) -> UnitOp {
        use WriteMode::{Complete, Copy, Propose, Relay, Repair};
        let mode = self.pick(&[Propose, Relay, Complete, Copy, Repair]);
        let backpointers = (0..self.pick(&[0, 1, 1, 3]))
            .filter_map(|_| Some((self.stream()?, self.offset())))
            .collect();
        UnitOp::Write(Write {
            more_body: None,
            mode,
            batch: self.batch(epoch),
            backpointers,
            says_taken: self.0.bool(),
        })
    }

    fn op(&mut self, epoch: Epoch) -> UnitOp {
        let wait = self.pick(&[Duration::ZERO, Duration::MAX]).into();
        match self.0.u32(..61) {
            56 => UnitOp::Usage(self.ids()),
            57 => UnitOp::Names(self.ids()),
            58 => UnitOp::Name(vec!["n".repeat(self.pick(&[0, 1, 255, 256]))]),
            59 => UnitOp::MarksMissed(self.offset().min(self.offset())),
            60 => {
                let stream = self.stream().unwrap_or(StreamId::NONE);
                UnitOp::Measure { stream, range: self.range() }
            }
            0..15 | 48.. => self.write(epoch),
            15..22 => UnitOp::Read { offset: self.offset(), wait },
            40..48 => {
                let bytes = self.pick(&[0, 1, 100, BLOCK as u32, 1 << 20, u32::MAX]);
                let (range, stream, awaited) = (self.range(), self.stream(), self.offset());
                UnitOp::Scan(Scan { range, stream, bytes, awaited, wait })
            }
            22..24 => UnitOp::Verify(self.offset()),
            24..29 => UnitOp::List { range: self.range(), stream: self.stream() },
            29 => UnitOp::Gaps(self.range()),
            30 => UnitOp::Trim { stream: self.stream(), below: self.offset().min(self.offset()) },
            31 => UnitOp::Marks(self.stream()),
            32..34 => UnitOp::EndDoubt { complete: self.0.bool() },
            34..37 => UnitOp::Discard((0..self.0.u32(..3)).map(|_| self.range()).collect()),
            _ => UnitOp::Cover(self.range()),
        }
    }

    fn install(&mut self, epoch: Epoch) -> UnitOp {
        let base = self.offset().min(self.offset()).min(Offset(Offset::END.0 - 1));
        let starts = [Offset(0), base].into_iter().take(1 + usize::from(base.0 > 0));
        let extents = starts.map(|start| {
            let mut units = [UNIT, unit(1), unit(2)];
            self.0.shuffle(&mut units);
            extent(start, self.pick(&[1, 7, u32::MAX]), &units[..self.0.usize(1..=3)])
        });
        let serving = layout(epoch, base, extents.collect());
        let evicted = layout_without(UNIT, epoch, base);
        UnitOp::Install(if self.0.u32(..4) == 0 { evicted } else { serving }.into())
    }
}

#[test]
fn arbitrary_requests_are_each_answered_once_and_never_with_an_entry_that_was_not_sent() {
    let (mut entries_read, mut entries_scanned) = (0, 0);
    for seed in 0..150 {
        let mut nonsense = Nonsense(Rng::with_seed(seed));
        let config = RigConfig { index_cache_bytes: nonsense.pick(&[0, 1 << 20]), ..config(2) };
        let mut node = Node::new(tiny(nonsense.pick(&[1, 3]), 8), config, seed);
        let mut sent = Vec::new();
        for _ in 0..6 {
            let mut reads = BTreeMap::new();
            for _ in 0..56 {
                let op = nonsense.op(node.epoch);
                let call = node.send(op.clone());
                match op {
                    UnitOp::Write(write) => sent.extend(write.batch.entries()),
                    UnitOp::Read { offset, .. } => _ = reads.insert(call, offset),
                    _ => {}
                }
                (0..nonsense.0.u32(..4)).for_each(|_| _ = node.rig.step());
            }
            node.epoch = Epoch(node.epoch.0 + nonsense.pick(&[1, 1 << 60]));
            node.send(nonsense.install(node.epoch));
            node.rig.settle();
            node.rig.advance(MAX_WAIT);
            node.rig.settle();
            assert_eq!(node.rig.unanswered(), 0, "seed {seed}");
            let taken = node.rig.take_taken();
            for (call, reply) in node.rig.take_replies() {
                assert_ne!(reply, Refusal::OutOfService.into(), "seed {seed}");
                match reply {
                    Reply::Refused(refusal) => {
                        assert!(!taken.contains(&call), "seed {seed}: {refusal}")
                    }
                    Reply::Entry(entry) => {
                        assert!(sent.contains(&(reads[&call], entry)), "seed {seed}");
                        entries_read += 1;
                    }
                    Reply::Page(page) => {
                        assert!(page.batch.is_well_formed(), "seed {seed}");
                        assert!(page.batch.entries().all(|it| sent.contains(&it)), "seed {seed}");
                        entries_scanned += page.batch.entries().count();
                    }
                    _ => {}
                }
            }
            if nonsense.0.u32(..3) == 0 {
                node.reboot();
            }
        }
        assert!(!inspect(&node.drive).unwrap().is_damaged(), "seed {seed}");
    }
    assert!(entries_read > 100, "only {entries_read} reads found an entry");
    assert!(entries_scanned > 100, "scans found only {entries_scanned} entries");
}

/// An entry, and perhaps small ones after it.
fn some_run(node: &mut Node, rng: &mut Rng) -> Vec<Appended> {
    let (streams, room) = ([stream(1)], 64 - node.next.0 as usize % 64);
    let lens = [[0, 50, BLOCK, 5000][rng.usize(..4)], 50, 0];
    let shapes = lens.map(|len| (len, &streams[..rng.usize(..2)]));
    node.grant(&shapes[..rng.usize(1..=room.min(3))])
}

/// A scan gives each entry, or shows its reader that something is wrong there.
fn assert_scans_hide_nothing(node: &mut Node, entries: &[Appended], seed: u64) {
    for stream in [None, Some(stream(1))] {
        let found = node.pages(scan(entries[0].0..node.next, stream));
        for (offset, entry) in entries.iter().filter(|(_, entry)| is_on(entry, stream)) {
            let page = found.pages.iter().find(|page| *offset < page.end).unwrap();
            let is_shown = match found.entries.iter().find(|(at, _)| at == offset) {
                Some((_, given)) => given == entry || given.verify(*offset).is_err(),
                None if found.gaps.contains(offset) => *offset < page.unsure_below,
                None => found.omitted.contains(offset),
            };
            assert!(is_shown, "seed {seed}: offset {offset} in {page:?}");
        }
    }
}

/// A node with reused zones, closed segments and open ones, and the entries that it must keep.
fn well_used(rng: &mut Rng) -> (Node, Vec<Appended>) {
    let mut node = Node::new(tiny(2, 8), config(2), rng.u64(..1 << 32));
    node.next = Offset(rng.u64(..64));
    let mut entries = Vec::new();
    for trims_first in [false, true] {
        if trims_first {
            node.trim(None, node.next);
            entries.clear();
        }
        for _ in 0..rng.u32(1..12) {
            for _ in 0..rng.u32(1..5) {
                let run = some_run(&mut node, rng);
                node.send(write(WriteMode::Propose, part(&run)));
                entries.extend(run);
            }
            node.rig.settle();
        }
    }
    assert!(node.rig.take_replies().into_values().all(|reply| reply == node.held()));
    (node, entries)
}

/// A node that has moved some of the entries that it must keep, and will move more.
fn compacted(rng: &mut Rng) -> (Node, Vec<Appended>) {
    let mut node = Node::new(tiny(1, 10), config(1), rng.u64(..1 << 32));
    let mut entries = Vec::new();
    for _ in 0..12 {
        let run = some_run(&mut node, rng);
        assert_eq!(node.call(write(WriteMode::Propose, part(&run))), node.held());
        entries.extend(run);
        node.append(20_000, &[stream(2)]);
    }
    node.trim(Some(stream(2)), Offset(node.next.0 / 2));
    assert!(node.status().moved_bytes > 0);
    (node, entries)
}

#[test]
fn compacting_a_damaged_drive_never_gives_wrong_data_or_calls_an_entry_unwritten_or_trimmed() {
    let (mut intact, mut corrupt) = (0, 0);
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let (mut node, entries) = compacted(&mut rng);
        node.restart();
        (0..1 << rng.u32(..6)).for_each(|_| damage_something(&node, &mut rng));
        for _ in 0..20 {
            node.trim(Some(stream(2)), node.next);
            // Zones that have lost their index and a table cannot be freed, so it may fill up.
            drop(node.try_append(20_000, &[stream(2)]));
        }
        for (offset, entry) in &entries {
            match node.read(*offset) {
                Reply::Entry(found) if found == *entry => intact += 1,
                Reply::Refused(Refusal::Corrupt) => corrupt += 1,
                reply => panic!("seed {seed}: offset {offset} gave {}", brief(&reply)),
            }
        }
        assert_scans_hide_nothing(&mut node, &entries, seed);
    }
    assert!(intact > corrupt && corrupt > 50, "{intact} intact, {corrupt} corrupt");
}

fn damage_something(node: &Node, rng: &mut Rng) {
    let block = rng.choice(node.drive.written_blocks()).unwrap();
    match rng.u32(..5) {
        0 => _ = node.drive.flip_somewhere(),
        // Headers, tables and small indexes are at the start of a block.
        1 | 2 => node.damage(block + rng.u64(..100)),
        3 => node.drive.make_unreadable(block..block + rng.u64(1..3 * BLOCK as u64)),
        _ => node.drive.flip(block..block + BLOCK as u64),
    }
}

#[test]
fn arbitrary_damage_never_gives_wrong_data_or_calls_an_entry_unwritten_or_trimmed() {
    let mut seen = BTreeMap::<_, u32>::new();
    for seed in 0..1000 {
        let mut rng = Rng::with_seed(seed);
        let (mut node, entries) = well_used(&mut rng);
        let ending = rng.u32(..3);
        if ending == 0 {
            node.stop();
        }
        (0..1 << rng.u32(..5)).for_each(|_| damage_something(&node, &mut rng));
        drop(inspect(&node.drive));
        if ending != 2 {
            if let Err(error) = RecoveredUnit::recover(&node.drive, "", CLUSTER) {
                assert!(matches!(error, UnitError::Corrupt(_) | UnitError::NotFormatted));
                *seen.entry("refused").or_default() += 1;
                continue;
            }
            node.start();
        }
        // Before the reads, so that it is the first to meet the damage.
        assert_scans_hide_nothing(&mut node, &entries, seed);
        for (offset, entry) in &entries {
            let outcome = match node.read(*offset) {
                Reply::Entry(found) if found == *entry => "intact",
                Reply::Refused(Refusal::Corrupt) => "corrupt",
                Reply::Refused(Refusal::InDoubt) => "in doubt",
                reply => panic!("seed {seed}: offset {offset} gave {}", brief(&reply)),
            };
            *seen.entry(outcome).or_default() += 1;
        }
        for stream in [None, Some(stream(1))] {
            let range = entries[0].0..node.next;
            let Reply::Listing(page) = node.call(UnitOp::List { range, stream }) else { continue };
            let wanted = entries.iter().filter(|(_, entry)| is_on(entry, stream));
            let wanted = wanted.map(|(offset, entry)| (*offset, entry.stamp));
            let wanted: Vec<_> = wanted.filter(|(offset, _)| *offset < page.end).collect();
            assert_eq!(page.entries, wanted, "seed {seed}");
        }
    }
    assert_eq!(seen.len(), 4, "too few outcomes: {seen:?}");
}
