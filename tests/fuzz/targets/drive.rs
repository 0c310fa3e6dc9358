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
const ENTRIES: u64 = 20;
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

fn write(offset: u64) -> UnitOp {
    let (offset, links) = (Offset(offset), [(STREAM, Backpointers::default())]);
    let entry = match offset.0 % 4 {
        0 => Entry::junk(offset),
        1 => Entry::data(offset, EPOCH, &[], vec![0; BLOCK].into()),
        _ => Entry::data(offset, EPOCH, &links, vec![0; 9].into()),
    };
    UnitOp::Write { offset, mode: WriteMode::Propose, entry }
}

fn crashed() -> SimDrive {
    let geometry = Geometry { shards: 1, zones: 8, zone_bytes: 48 << 10, journal_bytes: 48 << 10 };
    let drive = SimDrive::new(geometry.size(), 0);
    format_medium(&drive, Superblock { cluster: CONFIG.cluster, unit: UNIT, salt: 4, geometry })
        .unwrap();
    let layout = Layout::of_one(CONFIG.cluster, UNIT, "a:1".parse().unwrap());
    let rig = &mut Rig::start(std::slice::from_ref(&drive), CONFIG, 0).unwrap();
    ask(rig, UnitOp::Install(Arc::new(layout)));
    (0..ENTRIES).for_each(|offset| ask(rig, write(offset)));
    ask(rig, UnitOp::Trim { stream: Some(STREAM), below: Offset(4) });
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
    (0..ENTRIES)
        .for_each(|offset| ask(rig, UnitOp::Read { offset: Offset(offset), wait: Wait::NONE }));
    ask(rig, UnitOp::List { range: everything.clone(), stream: Some(STREAM) });
    ask(rig, UnitOp::Gaps(everything));
    ask(rig, UnitOp::EndDoubt { complete: true });
    ask(rig, write(ENTRIES + 1));
    ask(rig, UnitOp::Trim { stream: Some(STREAM), below: Offset(ENTRIES) });
    rig.advance(Duration::from_secs(1));
    rig.settle();
    rig.begin_stop();
    rig.settle();
});
