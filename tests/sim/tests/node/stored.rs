//! The drives that releases have stored, which every later one must open whole.
//!
//! For a new format, add to [`history`] and run this with `MILONGA_STORE` set to a new file's path.

use std::collections::BTreeSet;
use std::{env, fs};

use bytes::{Buf, BufMut, Bytes};
use milonga_node::{Geometry, Inspection, RecoveredUnit, Superblock, inspect};
use milonga_protocol::wire::{
    Entry, Epoch, FORMAT, Layout, Offset, Refusal, Reply, Request, Stamp, StreamId, Structure,
    UnitOp, Wait, WriteMode,
};
use milonga_server::reactor::{BLOCK, Buffer, Medium};
use milonga_sim::{RigConfig, SimDrive};

use crate::audits::{audit, repair};
use crate::fixture::{
    Appended, CLUSTER, EVERYTHING, Node, UNIT, config, fill, is_on, offsets, part, run, stream,
    time, tiny, write,
};

const STORED: &str = "../../node/tests/stored";
const GEOMETRY: Geometry = Geometry { journal_bytes: 384 << 10, ..tiny(1, 8) };
const HOT: StreamId = stream(1);
const IDLE: StreamId = stream(2);
/// Where the stream [`HOT`] is trimmed.
const MARK: Offset = Offset(30);

/// It depends on no library.
fn payload(offset: Offset, len: usize) -> Bytes {
    format!("<{offset}>").bytes().cycle().take(len).collect()
}

fn put(node: &mut Node, len: usize, streams: &[StreamId]) -> Appended {
    let (offset, epoch) = (node.next, node.epoch);
    let entry = Entry::data(offset, epoch, time(offset, epoch), streams, payload(offset, len));
    assert_eq!(node.write(offset, WriteMode::Propose, &entry), node.held(), "at {offset}");
    node.next = offset.next();
    (offset, entry)
}

fn put_part(node: &mut Node) -> Vec<Appended> {
    let (first, epoch, streams) = (node.next, node.epoch, [stream(4), stream(5)]);
    let entry = |(nth, (len, count))| {
        let (offset, time) = (first.plus(nth), time(first, epoch));
        (offset, Entry::data(offset, epoch, time, &streams[..count], payload(offset, len)))
    };
    let shapes = [(100, 0), (0, 0), (BLOCK, 1), (7, 2), (300, 2)];
    let entries = Vec::from_iter(shapes.into_iter().enumerate().map(entry));
    assert_eq!(node.call(write(WriteMode::Propose, part(&entries))), node.held());
    node.next = first.plus(entries.len());
    entries
}

/// A file of each block that is not all zeros: a `u32` position, a `u16` length and its bytes.
fn save(drive: &SimDrive) -> Vec<u8> {
    let mut file = Vec::new();
    for position in drive.written_blocks() {
        let block = drive.peek(position);
        let len = block.iter().rposition(|byte| *byte != 0).unwrap() + 1;
        file.put_u32_le(position as u32);
        file.put_u16_le(len as u16);
        file.put_slice(&block[..len]);
    }
    file
}

/// The drive in such a file.
fn load(name: &str, size: u64) -> SimDrive {
    let file = fs::read(format!("{STORED}/{name}.blocks")).unwrap();
    let (drive, mut rest) = (SimDrive::new(size, 0), &file[..]);
    while !rest.is_empty() {
        let (position, len) = (rest.get_u32_le(), rest.get_u16_le());
        let mut block = Buffer::zeroed(BLOCK);
        rest.copy_to_slice(&mut block[..len.into()]);
        drive.write(position.into(), &block).and(drive.flush()).unwrap();
    }
    drive
}

/// A node that has been through every kind of change and then crashed, and the entries that it keeps.
fn history(format: u16) -> (Node, Vec<Appended>) {
    let mut node = Node::new(GEOMETRY, RigConfig { index_cache_bytes: 0, ..config(1) }, 0);
    let oldest = [(); 3].map(|()| put(&mut node, BLOCK, &[]));
    // It closes the segment.
    node.perform(UnitOp::Cover(Offset(0)..Offset(0)));
    for at in [node.frame_of(&oldest[1]), node.index_after(&oldest[2])] {
        node.damage(at);
    }
    assert_eq!(node.read(oldest[1].0), Refusal::Corrupt.into());
    node.idle();
    node.trim(None, node.next);

    let mut kept = Vec::new();
    while node.next < MARK {
        match node.next.0 % 8 {
            0 => kept.push(put(&mut node, BLOCK, &[])),
            4 => kept.push(put(&mut node, 5000, &[HOT, IDLE])),
            _ => drop(put(&mut node, 5000, &[HOT])),
        }
    }
    node.drive.set_thin(true);
    node.crash();
    node.trim(Some(HOT), MARK);

    let unmirrored = put(&mut node, 10, &[]).0;
    node.evict(unmirrored);
    node.perform(UnitOp::Discard(vec![unmirrored..Offset::END]));
    node.install_at(Offset(40));
    node.perform(UnitOp::Cover(unmirrored..node.next));

    assert_eq!(node.call(fill(node.next)), Reply::Held(Stamp::Junk));
    kept.push((node.next, Entry::junk(node.next)));
    node.next = node.next.next();
    for (len, streams) in [(0, &[][..]), (BLOCK, &[]), (10, &[HOT])] {
        kept.push(put(&mut node, len, streams));
    }
    if format >= 2 {
        // The first ends in a closed segment, and the second in the open one.
        kept.extend(put_part(&mut node));
        node.perform(UnitOp::Cover(Offset(0)..Offset(0)));
        kept.extend(put_part(&mut node));
    }
    node.idle();
    node.drive.kill();
    (node, kept)
}

/// The entry as format 1 made it. This shares nothing with the code that reads one.
fn in_format_1((offset, entry): &Appended) -> Appended {
    let (count, mut body) = (entry.streams.len(), Vec::new());
    if count > 0 {
        let (ids, backpointers) = (entry.streams.as_flattened(), vec![0; 4 * count]);
        body = [&(count as u16).to_le_bytes(), ids, &backpointers].concat();
    }
    body.extend_from_slice(&entry.body);
    let (epoch, kind) = match entry.stamp {
        Stamp::Junk => (0, 0),
        Stamp::Data(epoch) => (epoch.0, 1 + u8::from(count > 0)),
    };
    let covered = [&offset.0.to_le_bytes()[..], &epoch.to_le_bytes(), &[kind], &body].concat();
    (*offset, Entry::of_format_1(entry.stamp, count > 0, crc32fast::hash(&covered), body.into()))
}

/// A drive of [`history`] that no node has opened yet, and the entries that it keeps.
struct Stored {
    drive: SimDrive,
    epoch: Epoch,
    tail: Offset,
    kept: Vec<Appended>,
}

impl Stored {
    /// One that this build has written, with nothing that `format` lacks.
    fn made_for(format: u16) -> Self {
        let (Node { drive, epoch, next, .. }, kept) = history(format);
        drive.flush().unwrap();
        Self { drive, epoch, tail: next, kept }
    }

    fn of_format_1() -> Self {
        let (todays, image) =
            (Self::made_for(1), fs::read(format!("{STORED}/format-1.drive")).unwrap());
        let drive = SimDrive::of_image(&image);
        Self { drive, kept: todays.kept.iter().map(in_format_1).collect(), ..todays }
    }

    fn of_format_2() -> Self {
        Self { drive: load("format-2", GEOMETRY.size()), ..Self::made_for(2) }
    }

    /// Starts a node on what has become of the drive.
    fn open(&self, drive: SimDrive) -> Node {
        let config = RigConfig { index_cache_bytes: 0, ..config(1) };
        let mut node = Node::on(drive, UNIT, GEOMETRY, config, 0);
        (node.epoch, node.next) = (self.epoch, self.tail);
        node.reconfigure_and_end_doubt();
        node
    }

    #[track_caller]
    fn assert_whole(&self, node: &mut Node) {
        node.assert_holds(&self.kept);
        for offset in (0..self.tail.0).map(Offset).filter(|it| !offsets(&self.kept).contains(it)) {
            assert_eq!(node.read(offset), Reply::Trimmed, "at {offset}");
        }
        assert_eq!(node.list(Some(IDLE)), [4, 12, 20, 28].map(Offset));
        assert_eq!(node.list(Some(HOT)), [Offset(43)]);
        node.assert_scans(None, &self.kept);
        node.assert_scans(Some(IDLE), &self.kept);
        node.assert_scans(Some(HOT), &self.kept[self.kept.partition_point(|it| it.0 < MARK)..]);
    }
}

/// Those of the two copies of the superblock.
fn versions(drive: &SimDrive) -> [u8; 2] {
    Superblock::COPIES.map(|position| drive.peek(position)[16])
}

#[test]
fn a_drive_of_each_format_opens_whole() {
    let todays = Stored::made_for(FORMAT);
    if let Some(path) = env::var_os("MILONGA_STORE") {
        fs::write(path, save(&todays.drive)).unwrap();
    }
    for stored in [todays, Stored::of_format_1(), Stored::of_format_2()] {
        let writes = stored.drive.counters().writes;
        assert!(!inspect(&stored.drive).unwrap().is_damaged());
        assert_eq!(stored.drive.counters().writes, writes, "an inspection migrates nothing");
        let mut node = stored.open(stored.drive.clone());
        assert_eq!(versions(&node.drive), [2, 2]);
        stored.assert_whole(&mut node);
        assert_eq!(audit(&mut node), []);
        let added = put(&mut node, BLOCK, &[IDLE]);
        node.restart();
        node.assert_scans(Some(IDLE), &[&stored.kept[..], &[added]].concat());
    }
}

#[test]
fn a_drive_of_format_1_opens_whole_after_a_power_cut_at_any_step_of_its_migration() {
    let (stored, mut seen) = (Stored::of_format_1(), BTreeSet::new());
    for (operations, seed) in (0..).flat_map(|operations| (0..6).map(move |it| (operations, it))) {
        let drive = stored.drive.deep_copy(operations * 6 + seed);
        // Every other time, the next attempt is cut short too.
        for operations in [operations, operations + seed].into_iter().take(1 + seed as usize % 2) {
            drive.cut_power_after(operations);
            drop(RecoveredUnit::recover(&drive, "", CLUSTER));
            if drive.has_power() && seed == 0 {
                let steps = [[1, 1], [2, 2]].iter().all(|it| seen.contains(it)) && seen.len() > 2;
                return assert!(steps, "the cuts left only {seen:?}");
            }
            drive.power_cut();
            seen.insert(versions(&drive));
            // A release that knows only format 1 must find it as it left it, or else refuse it.
            let is_untouched = |at: u64| {
                Superblock::COPIES.contains(&at) || drive.peek(at) == stored.drive.peek(at)
            };
            assert!(
                versions(&drive).contains(&2)
                    || drive.written_blocks().into_iter().all(is_untouched)
            );
        }
        let mut node = stored.open(drive);
        assert_eq!(versions(&node.drive), [2, 2], "after {operations} operations");
        stored.assert_whole(&mut node);
        assert!(!inspect(&node.drive).unwrap().is_damaged(), "after {operations} operations");
    }
}

#[test]
fn a_drive_of_format_1_with_one_good_superblock_keeps_it_through_a_power_cut() {
    let stored = Stored::of_format_1();
    for (operations, seed) in (0..12).flat_map(|operations| (0..16).map(move |it| (operations, it)))
    {
        let drive = stored.drive.deep_copy(operations * 16 + seed);
        let damaged = Superblock::COPIES[seed as usize % 2] + 30;
        drive.flip(damaged..damaged + 1);
        drive.cut_power_after(operations);
        drop(RecoveredUnit::recover(&drive, "", CLUSTER));
        drive.power_cut();
        stored.open(drive).assert_holds(&stored.kept);
    }
}

#[test]
fn damage_to_an_index_or_a_table_of_format_1_is_repaired_from_the_other() {
    let stored = Stored::of_format_1();
    let zones = GEOMETRY.zone_at(0, 0)..GEOMETRY.zone_at(1, 0);
    let migrated = stored.drive.deep_copy(0);
    RecoveredUnit::recover(&migrated, "", CLUSTER).unwrap();
    let (mut indexes, mut tables) = (0, 0);
    for position in migrated.written_blocks().into_iter().filter(|it| zones.contains(it)) {
        // A block that starts with a payload is left alone.
        if migrated.peek(position)[..8].iter().all(|byte| b"<>0123456789".contains(byte)) {
            continue;
        }
        let mut node = stored.open(migrated.deep_copy(0));
        node.damage(position + 1);
        for (structure, _) in repair(&mut node) {
            *(if let Structure::Index(_) = structure { &mut indexes } else { &mut tables }) += 1;
        }
        node.restart();
        stored.assert_whole(&mut node);
        assert!(!inspect(&node.drive).unwrap().is_damaged(), "at {position}");
    }
    assert!(indexes > 1 && tables > 1, "{indexes} indexes, {tables} tables");
}

#[test]
fn entries_of_format_1_keep_their_bytes_through_a_compaction_and_a_copy() {
    let stored = Stored::of_format_1();
    let mut node = stored.open(stored.drive.clone());
    // What this leaves of the old segments is worth moving.
    node.trim(Some(IDLE), Offset(21));
    let is_live = |(offset, entry): &&Appended| offset.0 > 20 || !is_on(entry, Some(IDLE));
    let mut kept = Vec::from_iter(stored.kept.iter().filter(is_live).cloned());
    let before = node.position_of(&kept[0]);
    while node.position_of(&kept[0]) == before {
        assert!(node.next < Offset(1000), "nothing was moved");
        kept.push(node.append(100, &[]));
        node.append_many(6, &[stream(3)]);
        node.trim(Some(stream(3)), node.next);
    }
    node.crash();
    assert!(!inspect(&node.drive).unwrap().is_damaged());

    let mut other = Node::small();
    other.install_at(node.next);
    let (limits, pages) = (other.status().parts, node.scan(None).pages);
    for batch in pages.iter().flat_map(|page| page.batch.writes(&EVERYTHING, limits)) {
        let held = Reply::Held(batch.stamp().unwrap());
        assert_eq!(other.call(write(WriteMode::Copy, batch)), held);
    }
    other.crash();
    for node in [&mut node, &mut other] {
        // Junk may go with the dead entries around it.
        let data = Vec::from_iter(kept.iter().filter(|it| it.1.stamp != Stamp::Junk).cloned());
        node.assert_holds(&data);
        node.assert_scans(Some(IDLE), &data);
    }
}

/// Release 0.1.0 formatted it, and appended the numbers below 400 in turn: the second half to the
/// stream `s`.
#[test]
fn a_drive_of_format_1_with_two_shards_keeps_its_blocks_of_64() {
    let drive = load("format-1-two-shards", 96 << 20);
    let Inspection { cluster, unit, geometry, .. } = inspect(&drive).unwrap();
    let mut node = Node::on(drive, unit, geometry, RigConfig { cluster, ..config(2) }, 0);
    let reply = node.rig.call(&Request::Layout { after: Epoch(0), wait: Wait::NONE });
    let Reply::Layout(Some(stored)) = reply else { panic!("{reply:?}") };
    assert_eq!((stored.parts.block, node.status().parts.block), (64, 64));
    (node.epoch, node.next) = (stored.epoch, Offset(400));
    let reconfigure = |node: &mut Node| {
        let base = node.seal();
        node.install(Layout { epoch: node.epoch.next(), base, ..(*stored).clone() });
        node.perform(UnitOp::EndDoubt { complete: true });
    };
    reconfigure(&mut node);

    let (mut entries, name) = (node.scan(None).entries, StreamId::named("s"));
    assert_eq!(entries.len(), 400);
    for (number, (offset, entry)) in entries.iter().enumerate() {
        assert_eq!((entry.verify(*offset), entry.form.time()), (Ok(()), None));
        assert_eq!(entry.payload(), number.to_string().as_bytes());
        assert_eq!(is_on(entry, Some(name)), number >= 200);
    }
    let across = part(&run(node.next, node.epoch, &[(10, &[][..]); 49]));
    let reply = node.call(write(WriteMode::Propose, across));
    assert!(matches!(reply, Reply::Refused(Refusal::Invalid(_))), "{reply:?}");
    for count in [48, 64, 64, 64] {
        entries.extend(node.append_part(&vec![(10, &[name][..]); count]));
    }
    node.reboot();
    reconfigure(&mut node);
    assert_eq!(node.status().parts.block, 64);
    node.assert_holds(&entries);
    node.assert_scans(Some(name), &entries);
}
