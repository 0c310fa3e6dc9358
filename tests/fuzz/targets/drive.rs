//! A drive that a crash left, in this format or the first, with some of its bytes changed: inspected,
//! recovered and served.

#![no_main]

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Buf;
use milonga_node::{Geometry, Superblock, format_medium, inspect};
use milonga_protocol::wire::*;
use milonga_server::reactor::{BLOCK, Buffer, Medium};
use milonga_sim::{Rig, RigConfig, SimDrive};

// These are as on the stored drive of format 1.
const CONFIG: RigConfig =
    RigConfig { cluster: ClusterId::from_bytes([0xc1; 16]), cores: 1, index_cache_bytes: 1 << 20 };
const UNIT: UnitId = UnitId::from_bytes([0; 16]);
const STREAM: StreamId = StreamId::from_bytes(2_u128.to_be_bytes());

const EPOCH: Epoch = Epoch(1);
const PARTS: u64 = 20;
/// Entries in each.
const PART: u16 = 4;
const END: Offset = Offset(PARTS * PART as u64);

static BASES: LazyLock<[Base; 2]> = LazyLock::new(|| [crashed(), of_format_1()].map(Base::new));

/// A drive whose bytes are to be changed.
struct Base {
    drive: SimDrive,
    epoch: Epoch,
    /// The positions of the bytes that are not of payloads, and of their neighbours.
    structure: Vec<u64>,
}

impl Base {
    fn new(drive: SimDrive) -> Self {
        let is_structure = |byte: &u8| !b"\0<>0123456789".contains(byte);
        let mut structure = Vec::new();
        for block in drive.written_blocks() {
            let last = drive.peek(block).iter().rposition(is_structure);
            structure.extend(block..block + last.map_or(0, |last| BLOCK.min(last + 8)) as u64);
        }
        let mut rig = Rig::start(&[drive.deep_copy(0)], CONFIG, 0).unwrap();
        let reply = rig.call(&Request::Layout { after: Epoch(0), wait: Wait::NONE });
        let Reply::Layout(Some(layout)) = reply else { panic!("{reply:?}") };
        Self { drive, epoch: layout.epoch, structure }
    }
}

fn ask_in(epoch: Epoch, rig: &mut Rig, op: UnitOp) {
    rig.send(&Request::Unit { unit: UNIT, epoch, op });
    rig.settle();
}

/// The write of one part: junk, large entries on no stream, or small ones of which most are on one.
fn write(epoch: Epoch, part: u64) -> UnitOp {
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
        let entry = Entry::data(offset, epoch, time, streams, vec![0; len].into());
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
    let ask = |rig: &mut Rig, op| ask_in(EPOCH, rig, op);
    ask(rig, UnitOp::Install(Arc::new(layout)));
    (0..PARTS).for_each(|part| ask(rig, write(EPOCH, part)));
    ask(rig, UnitOp::Trim { stream: Some(STREAM), below: Offset(10) });
    ask(rig, UnitOp::MarksMissed(Offset(12)));
    assert!(rig.take_replies().values().all(|reply| !matches!(reply, Reply::Refused(_))));
    drive.kill();
    drive
}

/// The stored one, with a zero for each checksum that inspecting and recovering it looks at.
fn of_format_1() -> SimDrive {
    let mut image = include_bytes!("../../../node/tests/stored/format-1.drive").to_vec();
    let (findings, mut stored) =
        (|image: &[u8]| format!("{:?}", inspect(&SimDrive::of_image(image))), String::new());
    let checksums = crc32fast::record(|| {
        stored = findings(&image);
        Rig::start(&[SimDrive::of_image(&image)], CONFIG, 0).unwrap().settle();
    });
    for at in 0..image.len() - 5 {
        if checksums.contains(&(&image[at..]).get_u32_le()) {
            image[at..at + 4].fill(0);
        }
        // The journal has them as varints, and a zero may take as many bytes as any of those.
        if let Ok((checksum @ 0x1_0000.., rest)) = postcard::take_from_bytes(&image[at..])
            && checksums.contains(&checksum)
        {
            let last = image.len() - rest.len() - 1;
            image[at..last].fill(0x80);
            image[last] = 0;
        }
    }
    assert_eq!(findings(&image), stored);
    SimDrive::of_image(&image)
}

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<(u16, &[u8])>)| {
    let (Base { drive, epoch, structure }, changes) = (&BASES[usize::from(input.0)], input.1);
    let (drive, ask) = (drive.deep_copy(0), |rig: &mut Rig, op| ask_in(*epoch, rig, op));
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
    ask(rig, write(*epoch, PARTS + 1));
    let repair = Entry::data(Offset(5), *epoch, Timestamp(1), &[], vec![0; BLOCK / 4].into());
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
