//! A shard's I/O, queued and in flight, and the buffers for it.
//!
//! This is the module that sees completions, so only it can make a [`CompletedWrite`].

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use milonga_protocol::wire::limits::MAX_PAYLOAD;
use milonga_server::reactor::{BLOCK, Buffer, DriveIo};
use slab::Slab;

/// Reads in flight, and their bytes, beyond which more must queue.
const MAX_READS: usize = 256;
const MAX_READ_BYTES: usize = 32 << 20;
/// Bytes of buffers that are kept for reuse.
const MAX_POOLED_BYTES: usize = 12 << 20;
/// A write over this size gets a huge page, which the kernel can hand to the drive in one piece.
const SMALL_WRITE: usize = 64 << 10;
const HUGE_PAGE: usize = 2 << 20;
/// It holds the largest entry with its table. Of the next power of two, the pool could keep only one.
const LARGEST_FRAME: usize = MAX_PAYLOAD + (256 << 10);

/// The logarithm of a buffer's capacity, rounded up.
fn class_of(capacity: usize) -> usize {
    capacity.next_power_of_two().ilog2() as usize
}

/// One write of a shard. No other has the same id.
pub(super) struct WriteId(u64);

/// Proof that a write has completed, and so is durable.
pub(super) struct CompletedWrite(u64);

impl CompletedWrite {
    pub(super) fn is(&self, id: &WriteId) -> bool {
        self.0 == id.0
    }
}

/// Which of the node's shards an I/O is for.
pub(crate) fn slot_of(io: &DriveIo) -> usize {
    (io.tag >> 32) as usize
}

/// Where an I/O is among its shard's reads in flight, or among its writes.
fn key_of(io: &DriveIo) -> usize {
    io.tag as u32 as usize >> 1
}

/// No two I/Os in flight have the same.
fn tag(slot: usize, key: usize, write: bool) -> u64 {
    (slot as u64) << 32 | (key as u64) << 1 | u64::from(write)
}

/// How a read joins the I/O of the one before it.
#[derive(Clone, Copy)]
pub(super) struct ReadSharing {
    /// The most that may lie between them.
    pub(super) gap: u64,
    /// The largest I/O.
    pub(super) len: u64,
}

impl ReadSharing {
    /// The gap is the table of a frame, for a reader that goes through the log.
    pub(super) const USUAL: Self = Self { gap: BLOCK as u64, len: 128 << 10 };
}

struct QueuedRead<R> {
    blocks: Range<u64>,
    purpose: R,
    /// None if it has shared an I/O that failed, perhaps at another's block.
    sharing: Option<ReadSharing>,
}

impl<R> QueuedRead<R> {
    /// The blocks of an I/O that serves this too, unless it is better off with its own.
    fn join(&self, io: &Range<u64>) -> Option<Range<u64>> {
        let Range { start, end } = self.blocks;
        let joint = start.min(io.start)..end.max(io.end);
        let ReadSharing { gap, len } = self.sharing?;
        let is_near = start <= io.end + gap && io.start <= end + gap;
        (is_near && joint.end - joint.start <= len).then_some(joint)
    }
}

struct ReadInFlight<R> {
    blocks: Range<u64>,
    purpose: R,
    since: Instant,
    next: SharedReads,
}

/// The reads that share one I/O, linked through the slab so that they need no allocation.
#[derive(Default)]
pub(super) struct SharedReads(Option<usize>);

/// `R` says what a read is for, and `W` what a write is. Each comes back when its I/O ends.
pub(super) struct Disk<R, W> {
    drive: usize,
    slot: usize,
    queued_writes: Vec<(u64, Buffer, WriteId, W)>,
    writes: Slab<(WriteId, W, Instant)>,
    last_write: u64,
    queued_reads: VecDeque<QueuedRead<R>>,
    reads: Slab<ReadInFlight<R>>,
    read_ios: usize,
    read_bytes: usize,
    /// By their [class](class_of).
    pool: [Vec<Buffer>; 32],
    pooled_bytes: usize,
    pub(super) written_bytes: u64,
}

impl<R, W> Disk<R, W> {
    pub(super) fn new(drive: usize, slot: usize) -> Self {
        Self {
            drive,
            slot,
            queued_writes: Vec::new(),
            writes: Slab::new(),
            last_write: 0,
            queued_reads: VecDeque::new(),
            reads: Slab::new(),
            read_ios: 0,
            read_bytes: 0,
            pool: Default::default(),
            pooled_bytes: 0,
            written_bytes: 0,
        }
    }

    fn buffer(&mut self, len: usize, capacity: usize) -> Buffer {
        let capacity = match capacity.max(BLOCK).next_power_of_two() {
            rounded if capacity <= LARGEST_FRAME => rounded.min(LARGEST_FRAME),
            rounded => rounded,
        };
        let pooled = self.pool[class_of(capacity)].pop_if(|it| it.capacity() >= capacity);
        let pooled = pooled.inspect(|buffer| self.pooled_bytes -= buffer.capacity());
        let mut buffer = pooled.unwrap_or_else(|| Buffer::zeroed(capacity));
        buffer.resize(len);
        buffer
    }

    /// A buffer to fill for a write. It holds old bytes.
    pub(super) fn write_buffer(&mut self, len: usize) -> Buffer {
        self.buffer(len, if len > SMALL_WRITE { len.max(HUGE_PAGE) } else { len })
    }

    /// One that holds `bytes`, padded with zeros.
    pub(super) fn write_buffer_of(&mut self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.write_buffer(bytes.len());
        let (contents, padding) = buffer.split_at_mut(bytes.len());
        contents.copy_from_slice(bytes);
        padding.fill(0);
        buffer
    }

    pub(super) fn recycle(&mut self, buffer: Buffer) {
        if self.pooled_bytes + buffer.capacity() <= MAX_POOLED_BYTES {
            self.pooled_bytes += buffer.capacity();
            self.pool[class_of(buffer.capacity())].push(buffer);
        }
    }

    /// Queues a durable write.
    pub(super) fn write(&mut self, position: u64, buffer: Buffer, purpose: W) -> WriteId {
        self.written_bytes += buffer.len() as u64;
        self.last_write += 1;
        self.queued_writes.push((position, buffer, WriteId(self.last_write), purpose));
        WriteId(self.last_write)
    }

    /// The same for `bytes`, padded with zeros.
    pub(super) fn write_bytes(&mut self, position: u64, bytes: &[u8], purpose: W) -> WriteId {
        let buffer = self.write_buffer_of(bytes);
        self.write(position, buffer, purpose)
    }

    /// Queues a read of the blocks that hold `len` bytes from `position`, which starts a block.
    pub(super) fn read(&mut self, position: u64, len: usize, sharing: ReadSharing, purpose: R) {
        let blocks = position..position + len.next_multiple_of(BLOCK) as u64;
        self.queued_reads.push_back(QueuedRead { blocks, purpose, sharing: Some(sharing) });
    }

    /// Starts every queued write, and as many reads as may be in flight.
    pub(super) fn submit(&mut self, now: Instant, mut submit: impl FnMut(DriveIo)) {
        let (drive, slot) = (self.drive, self.slot);
        let mut submit = |write, position, buffer, key| {
            submit(DriveIo { drive, position, write, buffer, tag: tag(slot, key, write) });
        };
        for (position, buffer, id, purpose) in self.queued_writes.drain(..) {
            submit(true, position, buffer, self.writes.insert((id, purpose, now)));
        }
        let in_flight = |blocks, purpose| ReadInFlight {
            blocks,
            purpose,
            since: now,
            next: Default::default(),
        };
        while self.read_ios < MAX_READS
            && self.read_bytes < MAX_READ_BYTES
            && let Some(QueuedRead { mut blocks, purpose, sharing }) = self.queued_reads.pop_front()
        {
            let first = self.reads.insert(in_flight(blocks.clone(), purpose));
            let mut last = first;
            while sharing.is_some()
                && let Some(joint) = self.queued_reads.front().and_then(|next| next.join(&blocks))
                && let Some(next) = self.queued_reads.pop_front()
            {
                let key = self.reads.insert(in_flight(next.blocks, next.purpose));
                self.reads[last].next = SharedReads(Some(key));
                (blocks, last) = (joint, key);
            }
            let len = (blocks.end - blocks.start) as usize;
            self.read_ios += 1;
            self.read_bytes += len;
            submit(false, blocks.start, self.buffer(len, len), first);
        }
    }

    pub(super) fn write_ended(
        &mut self,
        io: &DriveIo,
        result: io::Result<()>,
    ) -> io::Result<(W, CompletedWrite)> {
        let (WriteId(id), purpose, _) = self.writes.remove(key_of(io));
        result.map(|()| (purpose, CompletedWrite(id)))
    }

    /// The reads of an I/O that has ended, each of which must be taken or retried.
    pub(super) fn read_ended(&mut self, io: &DriveIo) -> SharedReads {
        self.read_ios -= 1;
        self.read_bytes -= io.buffer.len();
        SharedReads(Some(key_of(io)))
    }

    /// The purpose of the next read, and its blocks in the buffer.
    pub(super) fn take<'a>(
        &mut self,
        reads: &mut SharedReads,
        io: &'a DriveIo,
    ) -> Option<(R, &'a [u8])> {
        let (blocks, purpose) = self.unlink(reads)?;
        let [start, end] = [blocks.start, blocks.end].map(|at| (at - io.position) as usize);
        Some((purpose, &io.buffer[start..end]))
    }

    /// Queues each read of a failed I/O by itself, if it had several, so that a bad block costs
    /// only what lies in it.
    pub(super) fn retry_apart(&mut self, reads: &mut SharedReads) {
        if reads.0.is_some_and(|first| self.reads[first].next.0.is_some()) {
            while let Some((blocks, purpose)) = self.unlink(reads) {
                self.queued_reads.push_back(QueuedRead { blocks, purpose, sharing: None });
            }
        }
    }

    fn unlink(&mut self, reads: &mut SharedReads) -> Option<(Range<u64>, R)> {
        let read = self.reads.remove(reads.0?);
        *reads = read.next;
        Some((read.blocks, read.purpose))
    }

    /// Whether no I/O is in flight.
    pub(super) fn is_idle(&self) -> bool {
        self.reads.is_empty() && self.writes.is_empty()
    }

    pub(super) fn drop_buffers(&mut self) {
        (self.pool, self.pooled_bytes) = Default::default();
    }

    /// The age of the oldest I/O in flight.
    pub(super) fn stalled(&self, now: Instant) -> Duration {
        let reads = self.reads.iter().map(|(_, read)| read.since);
        let oldest = reads.chain(self.writes.iter().map(|(_, (.., since))| *since)).min();
        oldest.map_or(Duration::ZERO, |since| now - since)
    }

    /// Drops the I/O that has not started, and returns what its reads were for.
    pub(super) fn abandon(&mut self) -> impl Iterator<Item = R> {
        self.queued_writes.clear();
        self.queued_reads.drain(..).map(|read| read.purpose)
    }
}
