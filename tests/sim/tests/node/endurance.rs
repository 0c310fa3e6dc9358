//! A drive of fixed size under objects that checkpoint and streams under retention, while the log
//! is never trimmed.

use std::collections::VecDeque;

use bytes::Buf;
use fastrand::Rng;
use milonga_node::{Geometry, RecoveredUnit, inspect};
use milonga_protocol::wire::{Offset, Reply, Stamp, StreamId, UnitOp};
use milonga_server::reactor::BLOCK;

use crate::fixture::{Appended, CLUSTER, Node, config, fill, stream, tiny};

const GEOMETRY: Geometry =
    Geometry { zone_bytes: 512 << 10, journal_bytes: 256 << 10, ..tiny(1, 35) };
/// Appends that are sent together.
const BURST: usize = 24;

/// An object that writes a checkpoint of `size` entries after as many updates, and then trims.
struct Object {
    stream: StreamId,
    size: usize,
    /// How many entries it has when it trims.
    limit: usize,
    /// Its last checkpoint, and all since.
    entries: VecDeque<Appended>,
}

struct Run {
    node: Node,
    rng: Rng,
    objects: Vec<Object>,
    /// Raw entries and those of idle objects.
    cold: Vec<Appended>,
    appended_bytes: u64,
    /// Whether the log is always short of space.
    is_hurried: bool,
}

impl Run {
    /// `shares` is each object's size, in thousandths of the capacity.
    fn new(shares: &[u64]) -> Self {
        let object = |(number, share)| {
            let size = (GEOMETRY.capacity() * share / 1000) as usize / BLOCK;
            // At its largest, it has the old checkpoint, the updates and the new checkpoint.
            let (stream, limit) = (stream(100 + number as u64), 3 * size);
            Object { stream, size, limit, entries: VecDeque::new() }
        };
        let objects = shares.iter().copied().enumerate().map(object).collect();
        let node = Node::new(GEOMETRY, config(1), 0);
        let (rng, cold) = (Rng::with_seed(0), Vec::new());
        Self { node, rng, objects, cold, appended_bytes: 0, is_hurried: false }
    }

    /// Streams that each keep their last entries, and are trimmed every few appends.
    fn retaining(shares: &[u64]) -> Self {
        let mut run = Self::new(shares);
        run.objects.iter_mut().for_each(|object| object.limit = object.size + 16);
        run
    }

    /// Writes the capacity so many times over. Later objects are written less often.
    fn write(&mut self, capacities: u64, cold_len: usize) {
        let end = self.appended_bytes + capacities * GEOMETRY.capacity();
        while self.appended_bytes < end {
            let node = &mut self.node;
            for _ in 0..BURST {
                let reach = self.rng.usize(1..=self.objects.len());
                let object = &mut self.objects[self.rng.usize(..reach)];
                object.entries.push_back(node.begin_append(4000, &[object.stream]).1);
            }
            let idle = [stream(self.rng.u64(..20))];
            self.cold.push(node.begin_append(cold_len, &idle[..self.rng.usize(..2)]).1);
            let junk = node.send(fill(node.next));
            node.next = node.next.next();
            self.appended_bytes += (BURST * 4000 + cold_len) as u64;

            node.rig.settle();
            assert_eq!(node.rig.take_reply(junk), Some(Reply::Held(Stamp::Junk)));
            assert_eq!(node.rig.unanswered(), 0);
            node.rig.take_replies().into_values().for_each(|it| assert_eq!(it, node.held()));
            assert!(!node.status().full);
            self.objects.iter_mut().for_each(|object| object.trim_if_due(node));
            if self.is_hurried {
                assert_eq!(node.call(UnitOp::Compact), Reply::Confirmed);
            }
        }
    }

    fn assert_intact(&mut self) {
        self.node.assert_holds(&self.cold);
        for object in &mut self.objects {
            self.node.assert_holds(object.entries.make_contiguous());
            let offsets: Vec<Offset> = object.entries.iter().map(|(offset, _)| *offset).collect();
            assert!(self.node.list(Some(object.stream)) == offsets);
        }
    }

    /// The bytes that compaction wrote for each one that was appended.
    fn amplification(&mut self) -> f64 {
        self.node.status().moved_bytes as f64 / self.appended_bytes as f64
    }

    /// The length of the snapshot that a start writes, which ends the header of its record.
    fn catalog_bytes(&self) -> usize {
        let drive = self.node.drive.deep_copy(0);
        // The first closes the open segment, and the other two fill both halves of the journal.
        (0..3).for_each(|_| drop(RecoveredUnit::recover(&drive, "", CLUSTER).unwrap()));
        (&drive.peek(GEOMETRY.journal_at(0, 0, 0))[28..]).get_u32_le() as usize
    }

    fn segments(&self) -> usize {
        inspect(&self.node.drive).unwrap().shards[0].segments
    }
}

impl Object {
    fn trim_if_due(&mut self, node: &mut Node) {
        if self.entries.len() >= self.limit {
            self.entries.drain(..self.limit - self.size);
            node.trim(Some(self.stream), self.entries[0].0);
        }
    }
}

/// What a run cost.
struct Endured {
    amplification: f64,
    /// The segments, and the bytes of the catalog, after each fifth of it.
    sizes: [(usize, usize); 5],
}

/// Writes the capacity ten times over.
fn endure(mut run: Run, cold_len: usize) -> Endured {
    let sizes = [(); 5].map(|()| {
        run.write(2, cold_len);
        (run.segments(), run.catalog_bytes())
    });
    let amplification = run.amplification();
    println!("compaction wrote {amplification:.3} bytes for each that was appended; {sizes:?}");
    run.node.restart();
    run.assert_intact();
    Endured { amplification, sizes }
}

/// Returns the amplification.
fn endures(shares: &[u64], cold_len: usize) -> f64 {
    let Endured { amplification, sizes } = endure(Run::new(shares), cold_len);
    for (segments, bytes) in sizes {
        assert!(segments <= 2 * GEOMETRY.zones as usize, "the catalog has {segments} segments");
        assert!(bytes <= 2 * BLOCK, "the catalog has {bytes} bytes");
    }
    amplification
}

#[test]
fn a_map_of_a_quarter_of_the_drive_is_overwritten_ten_times_its_capacity() {
    let amplification = endures(&[250], 300);
    assert!(amplification < 0.02, "{amplification}");
}

#[test]
fn objects_that_checkpoint_at_different_rates_share_a_drive() {
    let amplification = endures(&[25; 10], 300);
    assert!(amplification < 0.5, "{amplification}");
}

/// Has streams fill 60% of the drive, of which the last keeps its entries over a hundred times as
/// long as the first. Returns the amplification.
fn retains(is_hurried: bool) -> f64 {
    let run = Run { is_hurried, ..Run::retaining(&[20, 40, 80, 120, 160, 180]) };
    let Endured { amplification, sizes: [_, _, (segments, bytes), later @ ..] } = endure(run, 100);
    // The drive has settled by the third fifth. The catalog includes the written offsets.
    assert!(later.iter().all(|it| it.0 < segments * 5 / 4 && it.1 < bytes * 5 / 4), "{later:?}");
    amplification
}

#[test]
fn streams_under_retention_at_different_ages_keep_the_catalog_flat() {
    let amplification = retains(false);
    assert!(amplification < 1.0, "{amplification}");
}

#[test]
fn a_log_that_is_always_short_of_space_moves_at_most_seven_bytes_for_each_that_dies() {
    let amplification = retains(true);
    assert!(amplification < 7.0, "{amplification}");
}

#[test]
fn cold_entries_are_not_copied_again_and_again() {
    // They come to fill a third of the drive, and are a thirtieth of what is appended.
    let amplification = endures(&[100], 3300);
    assert!(amplification < 2.0 / 30.0, "{amplification}");
}
