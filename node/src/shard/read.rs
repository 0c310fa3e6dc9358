//! Reading one entry.

use std::ops::RangeBounds;

use bytes::Bytes;
use milonga_protocol::wire::{Entry, Offset, Refusal, Reply, Request, UnitOp, Wait};
use milonga_server::reactor::BLOCK;

use super::disk::Purpose;
use super::lookup::{Location, Lookup};
use super::{Job, Shard};
use crate::router::{Asker, Cx};
use crate::store::frame::Record;

impl Shard {
    pub(super) fn read(&mut self, cx: Cx, job: Job, offset: Offset, wait: Wait) {
        match self.lookup(&job, offset) {
            Lookup::At(at) if job.damaged.as_deref() == Some(&at) => {
                self.report_damaged(cx, job, at)
            }
            Lookup::At(location) => match job.asker {
                Asker::Caller(caller) if location.record.len as usize > caller.allowance() => {
                    let request = Request::Unit {
                        unit: self.setup.superblock.unit,
                        epoch: job.epoch,
                        op: job.op,
                    };
                    cx.defer(caller, request, location.record.len as usize);
                }
                _ => self.fetch(cx, job, location),
            },
            Lookup::Trimmed | Lookup::Dropped => job.answer(cx, Reply::Trimmed),
            Lookup::Unsure(refusal) => job.answer(cx, refusal),
            Lookup::InFlight => self.intake.after(offset, job),
            Lookup::NeedsIndex(segment) => self.loads.want(segment, Some(job)),
            Lookup::Unwritten if wait == Wait::NONE => job.answer(cx, Reply::Unwritten),
            Lookup::Unwritten => {
                if let Err(job) = self.readers.add(offset, cx.now() + wait.duration(), job) {
                    job.answer(cx, Reply::Unwritten);
                }
            }
        }
    }

    /// Tells the reads that wait for these offsets that there is news.
    pub(super) fn wake_readers(&mut self, cx: Cx, offsets: impl RangeBounds<Offset>) {
        if !self.readers.is_empty() {
            self.readers.wake(offsets).into_iter().for_each(|(_, job)| self.resume_reader(cx, job));
        }
    }

    pub(super) fn resume_reader(&mut self, cx: Cx, mut job: Job) {
        if let UnitOp::Read { wait, .. } = &mut job.op {
            *wait = Wait::NONE;
        }
        self.run(cx, job);
    }

    /// Reads a body, with one I/O, and goes on in [`Shard::entry_read`].
    pub(super) fn fetch(&mut self, cx: Cx, mut job: Job, location: Location) {
        let Record { position, len, .. } = location.record;
        if len == 0 {
            return self.entry_read(cx, job, location, Some(&[]));
        }
        job.indexes.clear();
        self.reads += 1;
        let skipped = position % BLOCK as u32;
        let start = self.locate(location.zone, position - skipped);
        self.disk.read(start, (skipped + len) as usize, Purpose::Entry(job, location));
    }

    pub(super) fn entry_read(
        &mut self,
        cx: Cx,
        mut job: Job,
        location: Location,
        blocks: Option<&[u8]>,
    ) {
        let Location { segment, record, .. } = location;
        let Record { offset, stamp, linked, checksum, position, len } = record;
        let start = if len == 0 { 0 } else { position as usize % BLOCK };
        let body = blocks.map(|blocks| &blocks[start..start + len as usize]);
        let Some(body) = body.filter(|body| record.matches(body)) else {
            let is_open = self.catalog.open.is_some_and(|place| place.id == segment);
            if !is_open && !self.catalog.segments.contains_key(&segment) {
                // The zone was freed and written again while the read was on its way.
                return self.run(cx, job);
            }
            if let UnitOp::Write { .. } = job.op {
                return self.replace(cx, job, offset);
            }
            job.damaged = Some(Box::new(location));
            return self.run(cx, job);
        };
        let entry = Entry { stamp, linked, checksum, body: Bytes::new() };
        let is_dropped = |stream| self.catalog.mark(Some(stream)) > offset;
        let is_dead = linked && entry.streams_in(body).all(is_dropped);
        match (job.op, job.asker) {
            (UnitOp::Read { .. } | UnitOp::Verify(_), asker) if is_dead => {
                asker.answer(cx, Reply::Trimmed)
            }
            (UnitOp::Read { .. }, Asker::Caller(caller)) => cx.reply_entry(caller, entry, body),
            (UnitOp::Verify(_), asker) => asker.answer(cx, Reply::Intact(stamp, checksum)),
            (_, asker) => asker.answer(cx, Reply::Held(stamp)),
        }
    }

    /// A damaged entry that its streams have dropped is trimmed, as its mirror says, and nothing
    /// would ever repair it. Only the index can still say which streams those are.
    fn report_damaged(&mut self, cx: Cx, job: Job, Location { segment, record, .. }: Location) {
        let offset = record.offset;
        let streams = match self.writer.index().filter(|(place, _)| place.id == segment) {
            Some((_, open)) => Some(open.streams_of(offset)),
            None => self.cache.get_or_held(&job.indexes, segment).map(|it| it.streams_of(offset)),
        };
        let marks = streams.into_iter().flatten().map(|stream| self.catalog.mark(Some(stream)));
        if marks.min().is_some_and(|lowest| lowest > offset) {
            return job.answer(cx, Reply::Trimmed);
        }
        self.note_corrupt(offset);
        job.answer(cx, Refusal::Corrupt);
    }

    pub(super) fn note_corrupt(&mut self, offset: Offset) {
        self.corruptions += 1;
        // A bad drive can fail every read, so the log gets only a sample.
        if self.corruptions.is_power_of_two() {
            let (path, count) = (&self.setup.path, self.corruptions);
            tracing::warn!("{path}: the entry at offset {offset} is corrupt ({count} so far)");
        }
    }
}
