//! The drives that releases have stored, which every later one must open whole.
//!
//! For a new format, add to [`history`] and run this with `MILONGA_STORE` set to a new file's path.

use std::{env, fs};

use milonga_node::{Geometry, inspect};
use milonga_protocol::wire::{
    Backpointers, Entry, Offset, Refusal, Reply, Stamp, StreamId, UnitOp, WriteMode,
};
use milonga_server::reactor::{BLOCK, Buffer, Medium};
use milonga_sim::{RigConfig, SimDrive};

use crate::fixture::{Appended, Node, config, fill, offsets, stream, tiny};

const GEOMETRY: Geometry = Geometry { journal_bytes: 384 << 10, ..tiny(1, 8) };
const HOT: StreamId = stream(1);
const IDLE: StreamId = stream(2);
/// Where the stream [`HOT`] is trimmed.
const MARK: Offset = Offset(30);

/// Its payload depends on no library.
fn put(node: &mut Node, len: usize, streams: &[StreamId]) -> Appended {
    let offset = node.next;
    let payload = format!("<{offset}>").bytes().cycle().take(len).collect();
    let links = Vec::from_iter(streams.iter().map(|stream| (*stream, Backpointers::default())));
    let entry = Entry::data(offset, node.epoch, &links, payload);
    assert_eq!(node.write(offset, WriteMode::Propose, &entry), node.held(), "at {offset}");
    node.next = offset.next();
    (offset, entry)
}

/// A node that has been through every kind of change and then crashed, and the entries that it keeps.
fn history() -> (Node, Vec<Appended>) {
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
    node.idle();
    node.drive.kill();
    (node, kept)
}

fn assert_opens(node: &mut Node, image: &[u8], kept: &[Appended]) {
    node.drive = SimDrive::new(image.len() as u64, 0);
    node.drive.write(0, &Buffer::copy_of(image)).and(node.drive.flush()).unwrap();
    inspect(&node.drive).unwrap();
    node.start();
    node.reconfigure_and_end_doubt();
    node.assert_holds(kept);
    for offset in (0..node.next.0).map(Offset).filter(|it| !offsets(kept).contains(it)) {
        assert_eq!(node.read(offset), Reply::Trimmed, "at {offset}");
    }
    assert_eq!(node.list(Some(IDLE)), [4, 12, 20, 28].map(Offset));
    assert_eq!(node.list(Some(HOT)), [Offset(43)]);
    let added = put(node, BLOCK, &[IDLE]);
    node.restart();
    node.assert_holds(&[added]);
}

#[test]
fn a_drive_of_each_format_opens_whole() {
    let (mut node, kept) = history();
    let positions = (0..GEOMETRY.size()).step_by(BLOCK);
    let todays = Vec::from_iter(positions.flat_map(|position| node.drive.peek(position)));
    if let Some(path) = env::var_os("MILONGA_STORE") {
        fs::write(path, &todays).unwrap();
    }
    assert_opens(&mut node, &todays, &kept);

    let stored = fs::read("../../node/tests/stored/format-1.drive").unwrap();
    assert_opens(&mut history().0, &stored, &kept);
}
