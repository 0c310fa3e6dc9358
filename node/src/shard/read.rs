//! Reading one entry, and waiting for one to be written.

use std::ops::RangeBounds;
use std::time::Instant;

use bytes::Bytes;
use milonga_protocol::wire::{Entry, Offset, Refusal, Request, UnitAck, UnitAnswer, UnitOp, Wait};
use milonga_server::shell::Waiters;

use super::cache::IndexCache;
use super::context::ShardContext;
use super::durable::Durable;
use super::purpose::ReadPurpose;
use super::reply_to::ReplyTo;
use super::request::ShardRequest;
use super::storage::ShardStorage;
use super::write::WritePath;
use crate::store::record::EntryRecord;
use crate::store::segment::EntryLocation;

#[derive(Default)]
pub(super) struct ReadPath {
    /// Reads that wait for their offset to be written.
    waiting: Waiters<Offset, ShardRequest>,
    /// How many bodies it has asked the drive for.
    pub(super) reads: u64,
}

impl ReadPath {
    /// Puts a read of an unwritten offset aside, if it can wait.
    pub(super) fn wait(
        &mut self,
        cx: &mut impl ShardContext,
        mut request: ShardRequest,
        offset: Offset,
    ) {
        if let UnitOp::Read { wait, .. } = &mut request.op
            && *wait != Wait::NONE
        {
            // It waits once, whatever wakes it.
            let deadline = cx.now() + std::mem::replace(wait, Wait::NONE).duration();
            match self.waiting.add(offset, deadline, request) {
                Ok(()) => return,
                Err(refused) => request = refused,
            }
        }
        cx.answer(request.reply_to, UnitAnswer::Unwritten);
    }

    /// Takes the reads that wait for these offsets.
    pub(super) fn wake<R: RangeBounds<Offset>>(
        &mut self,
        offsets: R,
    ) -> impl Iterator<Item = ShardRequest> + use<R> {
        let woken = if self.waiting.is_empty() { Vec::new() } else { self.waiting.wake(offsets) };
        woken.into_iter().map(|(_, request)| request)
    }

    /// Takes one that has waited long enough.
    pub(super) fn expire(&mut self, now: Instant) -> Option<ShardRequest> {
        self.waiting.expire(now)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.waiting.deadline()
    }

    /// Reads a body, with one I/O, and goes on in [`finish`]. An empty one needs none, so this too
    /// may return the request to be run again.
    #[must_use]
    pub(super) fn fetch(
        &mut self,
        cx: &mut impl ShardContext,
        storage: &mut ShardStorage,
        mut request: ShardRequest,
        location: Durable<EntryLocation>,
    ) -> Option<ShardRequest> {
        let (len, blocks) = (location.record.len as usize, location.record.blocks());
        match request.reply_to {
            _ if len == 0 => return finish(cx, storage, request, &location, Some(&[])),
            ReplyTo::Caller(caller)
                if len > caller.allowance() && !matches!(request.op, UnitOp::Write { .. }) =>
            {
                let (unit, epoch, op) = (storage.unit(), request.epoch, request.op);
                cx.defer(caller, Request::Unit { unit, epoch, op }, len);
            }
            _ => {
                request.indexes.clear();
                self.reads += 1;
                let zone = location.zone;
                storage.read(
                    zone,
                    blocks.start,
                    blocks.len(),
                    ReadPurpose::Entry(request, location),
                );
            }
        }
        None
    }
}

/// Answers a read, a verify or a repair from the blocks of its entry, which it lacks if the drive
/// failed. Without an intact body, it returns the request to be run again.
#[must_use]
pub(super) fn finish(
    cx: &mut impl ShardContext,
    storage: &ShardStorage,
    mut request: ShardRequest,
    location: &Durable<EntryLocation>,
    blocks: Option<&[u8]>,
) -> Option<ShardRequest> {
    let (catalog, EntryLocation { segment, record, .. }) = (&storage.catalog, **location);
    let Some(body) = blocks.and_then(|blocks| record.body_in(blocks)) else {
        // If not, the zone was freed and written again while the read was on its way.
        if catalog.open.is_some_and(|place| place.id == segment)
            || catalog.segments.contains_key(&segment)
        {
            request.damaged = Some(Box::new(**location));
        }
        return Some(request);
    };
    let EntryRecord { offset, stamp, linked, checksum, .. } = record;
    let entry = Entry { stamp, linked, checksum, body: Bytes::new() };
    let is_dead = linked && entry.streams_in(body).all(|it| catalog.mark(Some(it)) > offset);
    match (request.op, request.reply_to) {
        (UnitOp::Write { .. }, to) => cx.acknowledge(location.repeat(to), UnitAck::Held(stamp)),
        (_, to) if is_dead => cx.answer(to, UnitAnswer::Trimmed),
        (UnitOp::Read { .. }, ReplyTo::Caller(caller)) => cx.send_entry(caller, entry, body),
        (_, to) => cx.answer(to, UnitAnswer::Intact(stamp, checksum)),
    }
    None
}

/// A damaged entry that its streams have dropped is trimmed, as its mirror says, and nothing would
/// ever repair it. Only the index can still say which streams those are.
pub(super) fn judge_damaged(
    storage: &mut ShardStorage,
    writes: &WritePath,
    cache: &mut IndexCache,
    request: &ShardRequest,
    &EntryLocation { segment, record, .. }: &EntryLocation,
) -> UnitAnswer {
    let offset = record.offset;
    let streams = match writes.segment.index().filter(|(place, _)| place.id == segment) {
        Some((_, open)) => Some(open.streams_of(offset)),
        None => cache.get_or_held(&request.indexes, segment).map(|it| it.streams_of(offset)),
    };
    let marks = streams.into_iter().flatten().map(|stream| storage.catalog.mark(Some(stream)));
    if marks.min().is_some_and(|lowest| lowest > offset) {
        return UnitAnswer::Trimmed;
    }
    storage.count_corrupt_entry(offset);
    Refusal::Corrupt.into()
}
