//! The writes that have been taken and are not yet durable.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;

use milonga_protocol::wire::{Offset, UnitAck, Write};

use crate::shard::reply_to::ReplyTo;
use crate::shard::request::ShardRequest;
use crate::store::frame::FrameShape;

pub(super) struct AcceptedWrite {
    pub(super) reply_to: ReplyTo,
    /// The reply, once it is durable.
    pub(super) ack: UnitAck,
    /// Only the entries that are to be stored.
    pub(super) write: Write,
    /// From the first of those to the last.
    pub(super) offsets: Range<Offset>,
    pub(super) shape: FrameShape,
    /// Whether it must leave the reserve to others.
    pub(super) spares_reserve: bool,
}

#[derive(Default)]
pub(super) struct PendingWrites {
    /// Those that are not yet in a frame.
    queue: VecDeque<AcceptedWrite>,
    queued_bytes: usize,
    /// The start of each one's offsets, and the requests that wait for it, by their end.
    ranges: BTreeMap<Offset, (Offset, Vec<ShardRequest>)>,
    /// Requests whose wait is over.
    pub(super) unblocked: Vec<ShardRequest>,
}

impl PendingWrites {
    pub(super) fn add(&mut self, write: AcceptedWrite) {
        assert!(!self.meets(&write.offsets), "an offset has one write in flight");
        self.ranges.insert(write.offsets.end, (write.offsets.start, Vec::new()));
        self.enqueue(write);
    }

    pub(super) fn enqueue(&mut self, write: AcceptedWrite) {
        self.queued_bytes += write.shape.bytes;
        self.queue.push_back(write);
    }

    /// Takes the first from the queue. Its offsets are pending until [`PendingWrites::end`].
    pub(super) fn dequeue(&mut self) -> Option<AcceptedWrite> {
        self.queue.pop_front().inspect(|write| self.queued_bytes -= write.shape.bytes)
    }

    /// The write of these offsets has been answered.
    pub(super) fn end(&mut self, offsets: &Range<Offset>) {
        if let Some((_, mut waiting)) = self.ranges.remove(&offsets.end) {
            self.unblocked.append(&mut waiting);
        }
    }

    /// Whether a write is in flight among these offsets.
    pub(super) fn meets(&self, offsets: &Range<Offset>) -> bool {
        let first = self.ranges.range(offsets.start.next()..).next();
        first.is_some_and(|(_, (start, _))| *start < offsets.end)
    }

    /// Puts a request aside for the first write in flight that reaches `offset`.
    pub(super) fn wait_for(&mut self, offset: Offset, request: ShardRequest) {
        let first = self.ranges.range_mut(offset.next()..).next();
        first.map_or(&mut self.unblocked, |(_, (_, waiting))| waiting).push(request);
    }

    pub(super) fn queue(&self) -> &VecDeque<AcceptedWrite> {
        &self.queue
    }

    pub(super) fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub(super) fn abandon(&mut self) -> impl Iterator<Item = ReplyTo> + use<> {
        let Self { queue, ranges, unblocked, .. } = mem::take(self);
        let waiting = ranges.into_values().flat_map(|(_, requests)| requests).chain(unblocked);
        queue.into_iter().map(|write| write.reply_to).chain(waiting.map(|it| it.reply_to))
    }
}
