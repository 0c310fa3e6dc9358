//! A shard's I/O in flight, and the buffers for it.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use milonga_reactor::{BLOCK, Buffer, DriveIo};
use slab::Slab;

use super::Job;
use super::lookup::Location;
use crate::router::Cx;
use crate::store::segment::SegmentId;

/// Reads in flight, and their bytes, beyond which more must queue.
const MAX_READS: usize = 256;
const MAX_READ_BYTES: usize = 32 << 20;
/// Bytes of buffers that are kept for reuse.
const MAX_POOLED_BYTES: usize = 12 << 20;
/// A write over this size gets a huge page, which the kernel can hand to the drive in one piece.
const SMALL_WRITE: usize = 64 << 10;
const HUGE_PAGE: usize = 2 << 20;

/// What an I/O is for.
#[expect(clippy::large_enum_variant, reason = "a box would be an allocation for each read")]
pub(super) enum Purpose {
    Entry(Job, Location),
    /// The frame at this position of the open segment.
    Frame(u32),
    ClosingIndex,
    Journal,
    Index(SegmentId),
    /// Bytes of the frames of a segment whose index is damaged, counted from its start.
    Salvage(SegmentId, Range<usize>),
    /// These entries of the batch that compaction is reading.
    Survivors(Range<usize>),
    /// A frame or the index of the segment that compaction is writing.
    Copy,
    /// A write that nobody waits for.
    Upkeep,
}

/// Which of the node's shards an I/O is for.
pub(crate) fn slot_of(io: &DriveIo) -> usize {
    (io.tag >> 32) as usize
}

pub(super) struct Disk {
    drive: usize,
    slot: usize,
    in_flight: Slab<(Purpose, Instant)>,
    queued_reads: VecDeque<(u64, usize, Purpose)>,
    reads: usize,
    read_bytes: usize,
    /// By the logarithm of their capacity.
    pool: [Vec<Buffer>; 32],
    pooled_bytes: usize,
    pub(super) written_bytes: u64,
}

impl Disk {
    pub(super) fn new(drive: usize, slot: usize) -> Self {
        Self {
            drive,
            slot,
            in_flight: Slab::new(),
            queued_reads: VecDeque::new(),
            reads: 0,
            read_bytes: 0,
            pool: Default::default(),
            pooled_bytes: 0,
            written_bytes: 0,
        }
    }

    fn buffer(&mut self, len: usize, capacity: usize) -> Buffer {
        let capacity = capacity.max(BLOCK).next_power_of_two();
        let pooled =
            self.pool[capacity.ilog2() as usize].pop().inspect(|_| self.pooled_bytes -= capacity);
        let mut buffer = pooled.unwrap_or_else(|| Buffer::zeroed(capacity));
        buffer.resize(len);
        buffer
    }

    /// A buffer to fill for a write. It holds old bytes.
    pub(super) fn write_buffer(&mut self, len: usize) -> Buffer {
        self.buffer(len, if len > SMALL_WRITE { len.max(HUGE_PAGE) } else { len })
    }

    pub(super) fn recycle(&mut self, buffer: Buffer) {
        if self.pooled_bytes + buffer.capacity() <= MAX_POOLED_BYTES {
            self.pooled_bytes += buffer.capacity();
            self.pool[buffer.capacity().ilog2() as usize].push(buffer);
        }
    }

    fn submit(&mut self, cx: Cx, write: bool, position: u64, buffer: Buffer, purpose: Purpose) {
        let tag = (self.slot as u64) << 32 | self.in_flight.insert((purpose, cx.now())) as u64;
        cx.submit(DriveIo { drive: self.drive, position, write, buffer, tag });
    }

    pub(super) fn write(&mut self, cx: Cx, position: u64, buffer: Buffer, purpose: Purpose) {
        self.written_bytes += buffer.len() as u64;
        self.submit(cx, true, position, buffer, purpose);
    }

    /// Writes `bytes`, padded with zeros.
    pub(super) fn write_bytes(&mut self, cx: Cx, position: u64, bytes: &[u8], purpose: Purpose) {
        let mut buffer = self.write_buffer(bytes.len());
        let (contents, padding) = buffer.split_at_mut(bytes.len());
        contents.copy_from_slice(bytes);
        padding.fill(0);
        self.write(cx, position, buffer, purpose);
    }

    /// Queues a read of the blocks that hold `len` bytes from `position`, which starts a block.
    pub(super) fn read(&mut self, position: u64, len: usize, purpose: Purpose) {
        self.queued_reads.push_back((position, len, purpose));
    }

    pub(super) fn start_reads(&mut self, cx: Cx) {
        while self.reads < MAX_READS
            && self.read_bytes < MAX_READ_BYTES
            && let Some((position, len, purpose)) = self.queued_reads.pop_front()
        {
            let buffer = self.buffer(len, len);
            self.reads += 1;
            self.read_bytes += buffer.len();
            self.submit(cx, false, position, buffer, purpose);
        }
    }

    pub(super) fn completed(&mut self, io: &DriveIo) -> Purpose {
        if !io.write {
            self.reads -= 1;
            self.read_bytes -= io.buffer.len();
        }
        self.in_flight.remove(io.tag as u32 as usize).0
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub(super) fn drop_buffers(&mut self) {
        (self.pool, self.pooled_bytes) = Default::default();
    }

    /// The age of the oldest I/O in flight.
    pub(super) fn stalled(&self, now: Instant) -> Duration {
        self.in_flight.iter().map(|(_, (_, since))| now - *since).max().unwrap_or_default()
    }

    /// Drops the reads that have not started, and returns their jobs.
    pub(super) fn abandon(&mut self) -> impl Iterator<Item = Job> {
        self.queued_reads.drain(..).filter_map(|(_, _, purpose)| match purpose {
            Purpose::Entry(job, _) => Some(job),
            _ => None,
        })
    }
}
