//! A drive that a crash left, with some of its bytes changed: inspected, recovered and served.

#![no_main]

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use milonga_node::{Geometry, Superblock, format_medium, inspect};
use milonga_protocol::wire::*;
use milonga_server::reactor::{BLOCK, Buffer, Medium};
use milonga_sim::{Rig, RigConfig, SimDrive};

const CONFIG: RigConfig =
    RigConfig { cluster: ClusterId::from_bytes([1; 16]), cores: 1, index_cache_bytes: 1 << 20 };
const UNIT: UnitId = UnitId::from_bytes([2; 16]);
const STREAM: StreamId = StreamId::from_bytes([3; 16]);
const EPOCH: Epoch = Epoch(1);
const PARTS: u64 = 20;
/// Entries in each.
const PART: u16 = 4;
const END: Offset = Offset(PARTS * PART as u64);
/// Its payloads are zeros, so the bytes that are not, and their neighbours, are the structure.
static BASE: LazyLock<(SimDrive, Vec<u64>)> = LazyLock::new(|| {
    let drive = crashed();
    let mut structure = Vec::new();
    for block in drive.written_blocks() {
        let end = drive
            .peek(block)
            .iter()
            .rposition(|byte| *byte != 0)
            .map_or(0, |last| BLOCK.min(last + 8));
        structure.extend(block..block + end as u64);
    }
    (drive, structure)
});

fn ask(rig: &mut Rig, op: UnitOp) {
    rig.send(&Request::Unit { unit: UNIT, epoch: EPOCH, op });
    rig.settle();
}

/// The write of one part: junk, large entries on no stream, or small ones of which most are on one.
fn write(part: u64) -> UnitOp {
    let (first, time) = (Offset(part * u64::from(PART)), Timestamp(part));
    let offsets = first..first.plus(PART.into());
    if part.is_multiple_of(4) {
        return UnitOp::Write(Write::new(WriteMode::Propose, Batch::junk(offsets)));
    }
    let mut batch = BatchBuilder::default();
    for offset in (first.0..offsets.end.0).map(Offset) {
        let (streams, len) = match part % 4 {
            1 => (&[][..], BLOCK / usize::from(PART)),
            _ if offset.next() == offsets.end => (&[][..], 0),
            _ => (&[STREAM][..], 9),
        };
        let entry = Entry::data(offset, EPOCH, time, streams, vec![0; len].into());
        let header =
            PartHeader { stamp: entry.stamp, form: entry.form, whole: Some((first, PART)) };
        let rows = [row(len as u32, entry.checksum)];
        batch.push(&Stretch::new(header, offset, &entry.streams, 0, &rows), &entry.body);
    }
    UnitOp::Write(Write::new(WriteMode::Propose, batch.finish()))
}

fn crashed() -> SimDrive {
    let geometry =
        Geometry { shards: 1, zones: 8, zone_bytes: 48 << 10, journal_bytes: 48 << 10, block: 64 };
    let drive = SimDrive::new(geometry.size(), 0);
    format_medium(&drive, Superblock { cluster: CONFIG.cluster, unit: UNIT, salt: 4, geometry })
        .unwrap();
    let layout = Layout::of_one(CONFIG.cluster, UNIT, "a:1".parse().unwrap());
    let rig = &mut Rig::start(std::slice::from_ref(&drive), CONFIG, 0).unwrap();
    ask(rig, UnitOp::Install(Arc::new(layout)));
    (0..PARTS).for_each(|part| ask(rig, write(part)));
    ask(rig, UnitOp::Trim { stream: Some(STREAM), below: Offset(10) });
    ask(rig, UnitOp::MarksMissed(Offset(12)));
    assert!(rig.take_replies().values().all(|reply| !matches!(reply, Reply::Refused(_))));
    drive.kill();
    drive
}

libfuzzer_sys::fuzz_target!(|changes: Vec<(u16, &[u8])>| {
    let (drive, structure) = (BASE.0.deep_copy(0), &BASE.1);
    for (place, bytes) in changes {
        let position = structure[usize::from(place) % structure.len()];
        let within = position as usize % BLOCK;
        let mut block = Buffer::copy_of(&drive.peek(position - within as u64));
        block[within..].iter_mut().zip(bytes).for_each(|(old, new)| *old = *new);
        drive.write(position - within as u64, &block).unwrap();
    }
    let _ = inspect(&drive);
    let Ok(rig) = &mut Rig::start(&[drive], CONFIG, 0) else { return };
    let everything = Offset(0)..Offset::END;
    (0..END.0)
        .for_each(|offset| ask(rig, UnitOp::Read { offset: Offset(offset), wait: Wait::NONE }));
    for (stream, bytes) in [(None, u32::MAX), (None, 200), (None, 0), (Some(STREAM), u32::MAX)] {
        ask(rig, UnitOp::Scan(Scan { stream, ..Scan::new(Offset(1)..END.next(), bytes) }));
    }
    ask(rig, UnitOp::List { range: everything.clone(), stream: Some(STREAM) });
    ask(rig, UnitOp::Gaps(everything));
    ask(rig, UnitOp::EndDoubt { complete: true });
    ask(rig, UnitOp::Usage(StreamRange::new(..)));
    ask(rig, UnitOp::Names(StreamRange::new(..)));
    ask(rig, UnitOp::Measure { stream: STREAM, range: Offset(0)..END });
    ask(rig, write(PARTS + 1));
    let repair = Entry::data(Offset(5), EPOCH, Timestamp(1), &[], vec![0; BLOCK / 4].into());
    ask(rig, UnitOp::write(Offset(5), WriteMode::Repair, &repair));
    ask(rig, UnitOp::Trim { stream: Some(STREAM), below: END });
    ask(rig, UnitOp::Usage(StreamRange::new(..)));
    rig.advance(Duration::from_secs(1));
    rig.settle();
    rig.begin_stop();
    rig.settle();
    for reply in rig.take_replies().values() {
        assert!(!matches!(reply, Reply::Page(page) if !page.batch.is_well_formed()));
    }
});
