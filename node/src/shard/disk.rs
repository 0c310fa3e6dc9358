//! A shard's I/O in flight, and the buffers for it.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use milonga_server::reactor::{BLOCK, Buffer, DriveIo};
use slab::Slab;

use super::Job;
use super::audit::Check;
use super::lookup::Location;
use crate::router::Cx;
use crate::store::segment::SegmentId;

/// Reads in flight, and their bytes, beyond which more must queue.
const MAX_READS: usize = 256;
const MAX_READ_BYTES: usize = 32 << 20;
/// Reads that follow each other share an I/O of up to this size, if no more than a block lies
/// between them. That block is the table of a frame, for a reader that goes through the log.
const MAX_SHARED_READ: u64 = 128 << 10;
const MAX_GAP: u64 = BLOCK as u64;
/// Bytes of buffers that are kept for reuse.
const MAX_POOLED_BYTES: usize = 12 << 20;
/// A write over this size gets a huge page, which the kernel can hand to the drive in one piece.
const SMALL_WRITE: usize = 64 << 10;
const HUGE_PAGE: usize = 2 << 20;

/// What an I/O is for.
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
    Audit(Job, Check),
    /// What the unit keeps for the scrub.
    Notes,
    /// A write that nobody waits for.
    Upkeep,
}

/// Which of the node's shards an I/O is for.
pub(crate) fn slot_of(io: &DriveIo) -> usize {
    (io.tag >> 32) as usize
}

struct QueuedRead {
    blocks: Range<u64>,
    purpose: Purpose,
    /// It has shared an I/O that failed, perhaps at another's block.
    goes_alone: bool,
}

impl QueuedRead {
    /// The blocks of an I/O that serves this too, unless it is better off with its own.
    fn join(&self, io: &Range<u64>) -> Option<Range<u64>> {
        let Range { start, end } = self.blocks;
        let joint = start.min(io.start)..end.max(io.end);
        let is_near = start <= io.end + MAX_GAP && io.start <= end + MAX_GAP;
        (is_near && !self.goes_alone && joint.end - joint.start <= MAX_SHARED_READ).then_some(joint)
    }
}

/// One purpose of an I/O in flight.
struct Part {
    blocks: Range<u64>,
    purpose: Purpose,
    since: Instant,
    next: Parts,
}

/// A list of the parts of one I/O, linked through the slab so that it needs no allocation.
#[derive(Default)]
pub(super) struct Parts(Option<usize>);

pub(super) struct Disk {
    drive: usize,
    slot: usize,
    in_flight: Slab<Part>,
    queued_reads: VecDeque<QueuedRead>,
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

    fn add_part(&mut self, cx: Cx, blocks: Range<u64>, purpose: Purpose) -> usize {
        self.in_flight.insert(Part { blocks, purpose, since: cx.now(), next: Parts::default() })
    }

    fn submit(&mut self, cx: Cx, write: bool, position: u64, buffer: Buffer, first_part: usize) {
        let tag = (self.slot as u64) << 32 | first_part as u64;
        cx.submit(DriveIo { drive: self.drive, position, write, buffer, tag });
    }

    pub(super) fn write(&mut self, cx: Cx, position: u64, buffer: Buffer, purpose: Purpose) {
        self.written_bytes += buffer.len() as u64;
        let part = self.add_part(cx, position..position + buffer.len() as u64, purpose);
        self.submit(cx, true, position, buffer, part);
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
        let blocks = position..position + len.next_multiple_of(BLOCK) as u64;
        self.queued_reads.push_back(QueuedRead { blocks, purpose, goes_alone: false });
    }

    pub(super) fn start_reads(&mut self, cx: Cx) {
        while self.reads < MAX_READS
            && self.read_bytes < MAX_READ_BYTES
            && let Some(QueuedRead { mut blocks, purpose, goes_alone }) =
                self.queued_reads.pop_front()
        {
            let first = self.add_part(cx, blocks.clone(), purpose);
            let mut last = first;
            while !goes_alone
                && let Some(joint) = self.queued_reads.front().and_then(|next| next.join(&blocks))
                && let Some(next) = self.queued_reads.pop_front()
            {
                let part = self.add_part(cx, next.blocks, next.purpose);
                self.in_flight[last].next = Parts(Some(part));
                (blocks, last) = (joint, part);
            }
            let len = (blocks.end - blocks.start) as usize;
            let buffer = self.buffer(len, len);
            self.reads += 1;
            self.read_bytes += len;
            self.submit(cx, false, blocks.start, buffer, first);
        }
    }

    /// The parts of an I/O that has ended, each of which must be taken or retried.
    pub(super) fn completed(&mut self, io: &DriveIo) -> Parts {
        if !io.write {
            self.reads -= 1;
            self.read_bytes -= io.buffer.len();
        }
        Parts(Some(io.tag as u32 as usize))
    }

    /// The purpose of the next part, and its blocks in the buffer.
    pub(super) fn take<'a>(
        &mut self,
        parts: &mut Parts,
        io: &'a DriveIo,
    ) -> Option<(Purpose, &'a [u8])> {
        let (blocks, purpose) = self.unlink(parts)?;
        let [start, end] = [blocks.start, blocks.end].map(|at| (at - io.position) as usize);
        Some((purpose, &io.buffer[start..end]))
    }

    /// Queues each part of a failed read by itself, if it had several, so that a bad block costs
    /// only what lies in it.
    pub(super) fn retry_apart(&mut self, parts: &mut Parts) {
        if parts.0.is_some_and(|first| self.in_flight[first].next.0.is_some()) {
            while let Some((blocks, purpose)) = self.unlink(parts) {
                self.queued_reads.push_back(QueuedRead { blocks, purpose, goes_alone: true });
            }
        }
    }

    fn unlink(&mut self, parts: &mut Parts) -> Option<(Range<u64>, Purpose)> {
        let part = self.in_flight.remove(parts.0?);
        *parts = part.next;
        Some((part.blocks, part.purpose))
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub(super) fn drop_buffers(&mut self) {
        (self.pool, self.pooled_bytes) = Default::default();
    }

    /// The age of the oldest I/O in flight.
    pub(super) fn stalled(&self, now: Instant) -> Duration {
        self.in_flight.iter().map(|(_, part)| now - part.since).max().unwrap_or_default()
    }

    /// Drops the reads that have not started, and returns their jobs.
    pub(super) fn abandon(&mut self) -> impl Iterator<Item = Job> {
        self.queued_reads.drain(..).filter_map(|read| match read.purpose {
            Purpose::Entry(job, _) | Purpose::Audit(job, _) => Some(job),
            _ => None,
        })
    }
}
