//! The writes that have been taken and are not yet durable.

use std::collections::{BTreeSet, VecDeque};
use std::mem;

use foldhash::HashMap;
use milonga_protocol::wire::{Entry, Offset};

use crate::shard::reply_to::ReplyTo;
use crate::shard::request::ShardRequest;

pub(super) struct AcceptedWrite {
    pub(super) reply_to: ReplyTo,
    pub(super) offset: Offset,
    pub(super) entry: Entry,
    /// Whether it must leave the reserve to others.
    pub(super) spares_reserve: bool,
}

#[derive(Default)]
pub(super) struct PendingWrites {
    /// Those that are not yet in a frame.
    queue: VecDeque<AcceptedWrite>,
    queued_bytes: usize,
    /// All their offsets, each with the requests that wait for it.
    offsets: HashMap<Offset, Vec<ShardRequest>>,
    /// Those of the offsets that replace a damaged entry.
    replacements: BTreeSet<Offset>,
    /// Requests whose wait is over.
    pub(super) unblocked: Vec<ShardRequest>,
}

impl PendingWrites {
    pub(super) fn add(&mut self, write: AcceptedWrite, is_replacement: bool) {
        let earlier = self.offsets.insert(write.offset, Vec::new());
        assert!(earlier.is_none(), "an offset has one write in flight");
        if is_replacement {
            self.replacements.insert(write.offset);
        }
        self.enqueue(write);
    }

    pub(super) fn enqueue(&mut self, write: AcceptedWrite) {
        self.queued_bytes += write.entry.body.len();
        self.queue.push_back(write);
    }

    /// Takes the first from the queue. Its offset is pending until [`PendingWrites::end`].
    pub(super) fn dequeue(&mut self) -> Option<AcceptedWrite> {
        self.queue.pop_front().inspect(|write| self.queued_bytes -= write.entry.body.len())
    }

    /// The write of an offset has been answered.
    pub(super) fn end(&mut self, offset: Offset) {
        self.replacements.remove(&offset);
        if let Some(mut waiting) = self.offsets.remove(&offset).filter(|it| !it.is_empty()) {
            self.unblocked.append(&mut waiting);
        }
    }

    pub(super) fn wait_for(&mut self, offset: Offset, request: ShardRequest) {
        self.offsets.entry(offset).or_default().push(request);
    }

    pub(super) fn queue(&self) -> &VecDeque<AcceptedWrite> {
        &self.queue
    }

    pub(super) fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    pub(super) fn is_empty(&self) -> bool {
        self.offsets.is_empty()
    }

    pub(super) fn has(&self, offset: Offset) -> bool {
        self.offsets.contains_key(&offset)
    }

    /// Whether an offset is on its way and was not held before.
    pub(super) fn is_first_write(&self, offset: Offset) -> bool {
        self.has(offset) && !self.replacements.contains(&offset)
    }

    pub(super) fn abandon(&mut self) -> impl Iterator<Item = ReplyTo> + use<> {
        let Self { queue, offsets, unblocked, .. } = mem::take(self);
        let mut waiting = Vec::from_iter(offsets);
        waiting.sort_by_key(|(offset, _)| *offset);
        let waiting = waiting.into_iter().flat_map(|(_, requests)| requests).chain(unblocked);
        queue.into_iter().map(|write| write.reply_to).chain(waiting.map(|it| it.reply_to))
    }
}
