//! A drive of fixed size under objects that checkpoint and trim, while the log is never trimmed.

use std::collections::VecDeque;

use fastrand::Rng;
use milonga_node::{Geometry, RecoveredUnit, inspect};
use milonga_protocol::wire::{Offset, Reply, Stamp, StreamId};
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
}

impl Run {
    /// `shares` is each object's size, in thousandths of the capacity.
    fn new(shares: &[u64]) -> Self {
        let object = |(number, share)| Object {
            stream: stream(100 + number as u64),
            size: (GEOMETRY.capacity() * share / 1000) as usize / BLOCK,
            entries: VecDeque::new(),
        };
        let objects = shares.iter().copied().enumerate().map(object).collect();
        let node = Node::new(GEOMETRY, config(1), 0);
        Self { node, rng: Rng::with_seed(0), objects, cold: Vec::new(), appended_bytes: 0 }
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
            self.objects.iter_mut().for_each(|object| object.trim_if_checkpointed(node));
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

    /// What a start with no segment open writes: two copies of a snapshot of the catalog.
    fn catalog_bytes(&self) -> u64 {
        let drive = self.node.drive.deep_copy(0);
        let [before, after] = [0; 2].map(|_| {
            RecoveredUnit::recover(&drive, "", CLUSTER).unwrap();
            drive.counters().bytes_written
        });
        (after - before) / 2
    }

    fn segments(&self) -> usize {
        inspect(&self.node.drive).unwrap().shards[0].segments
    }
}

impl Object {
    /// At its largest, it has the old checkpoint, the updates and the new checkpoint.
    fn trim_if_checkpointed(&mut self, node: &mut Node) {
        if self.entries.len() >= 3 * self.size {
            self.entries.drain(..2 * self.size);
            node.trim(Some(self.stream), self.entries[0].0);
        }
    }
}

/// Returns the amplification.
fn endures(shares: &[u64], cold_len: usize) -> f64 {
    let mut run = Run::new(shares);
    for _ in 0..5 {
        run.write(2, cold_len);
        let segments = run.segments();
        assert!(segments <= 2 * GEOMETRY.zones as usize, "the catalog has {segments} segments");
        let bytes = run.catalog_bytes();
        assert!(bytes <= 2 * BLOCK as u64, "the catalog has {bytes} bytes");
    }
    let amplification = run.amplification();
    println!("compaction wrote {amplification:.3} bytes for each that was appended");
    run.node.restart();
    run.assert_intact();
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

#[test]
fn cold_entries_are_not_copied_again_and_again() {
    // They come to fill a third of the drive, and are a thirtieth of what is appended.
    let amplification = endures(&[100], 3300);
    assert!(amplification < 2.0 / 30.0, "{amplification}");
}
