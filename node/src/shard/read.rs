//! Reading one entry, and waiting for one to be written.

use std::ops::RangeBounds;
use std::time::Instant;

use milonga_protocol::wire::{Offset, Request, UnitAck, UnitAnswer, UnitOp, Wait};
use milonga_server::shell::Waiters;

use super::context::ShardContext;
use super::durable::Durable;
use super::purpose::ReadPurpose;
use super::reply_to::ReplyTo;
use super::request::ShardRequest;
use super::storage::ShardStorage;
use crate::store::segment::EntryLocation;

#[derive(Default)]
pub(super) struct ReadPath {
    /// Reads and scans that wait for their offset to be written.
    waiting: Waiters<Offset, ShardRequest>,
    /// How many bodies it has asked the drive for.
    pub(super) reads: u64,
}

impl ReadPath {
    /// Puts a request aside until an offset is written, or gives it back if it cannot wait.
    pub(super) fn wait(
        &mut self,
        now: Instant,
        mut request: ShardRequest,
        offset: Offset,
        wait: Wait,
    ) -> Option<ShardRequest> {
        if wait == Wait::NONE || std::mem::replace(&mut request.has_waited, true) {
            return Some(request);
        }
        self.waiting.add(offset, now + wait.duration(), request).err()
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
            _ if len == 0 => return finish(cx, storage, request, location, Some(&[])),
            ReplyTo::Caller(caller)
                if len > caller.allowance() && !matches!(request.op, UnitOp::Write(_)) =>
            {
                let (unit, epoch, mut op) = (storage.unit(), request.epoch, request.op);
                if let UnitOp::Read { wait, .. } = &mut op {
                    *wait = Wait::NONE;
                }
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
    location: Durable<EntryLocation>,
    blocks: Option<&[u8]>,
) -> Option<ShardRequest> {
    let (catalog, segment) = (&storage.catalog, location.segment);
    let Some(body) = blocks.and_then(|blocks| location.record.body_in(blocks)) else {
        // If not, the zone was freed and written again while the read was on its way.
        if catalog.open.is_some_and(|place| place.id == segment)
            || catalog.segments.contains_key(&segment)
        {
            request.damaged = Some(Box::new(location.into_inner()));
        }
        return Some(request);
    };
    let (stamp, checksum) = (location.record.header.stamp, location.record.checksum);
    match (request.op, request.reply_to) {
        (UnitOp::Write(_), to) => cx.acknowledge(location.repeat(to), UnitAck::Held(stamp)),
        (UnitOp::Read { .. }, ReplyTo::Caller(caller)) => {
            cx.send_entry(caller, location.into_inner().record.into_entry(), body);
        }
        (_, to) => cx.answer(to, UnitAnswer::Intact(stamp, checksum)),
    }
    None
}
