//! Deciding whether to take a write, and holding it until it is durable.

use std::collections::{BTreeSet, VecDeque};
use std::mem;

use foldhash::HashMap;
use milonga_protocol::wire::{Entry, Offset, Refusal, Reply, Stamp, UnitOp, WriteMode};

use super::lookup::Lookup;
use super::writer::space_for;
use super::{Job, Shard};
use crate::router::{Asker, Cx};

/// A write that has been taken.
pub(super) struct Accepted {
    pub(super) asker: Asker,
    pub(super) offset: Offset,
    pub(super) entry: Entry,
    /// Whether it must leave the reserve to others.
    pub(super) spares_reserve: bool,
}

/// The writes that have been taken and are not yet durable.
#[derive(Default)]
pub(super) struct Intake {
    /// Those that are not yet in a frame.
    pub(super) queue: VecDeque<Accepted>,
    pub(super) queued_bytes: usize,
    /// All their offsets, each with the jobs that wait for it.
    offsets: HashMap<Offset, Vec<Job>>,
    /// Those of the offsets that replace a damaged entry.
    replacements: BTreeSet<Offset>,
}

impl Intake {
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

    /// Runs `job` again once the write of `offset` has ended.
    pub(super) fn after(&mut self, offset: Offset, job: Job) {
        self.offsets.entry(offset).or_default().push(job);
    }

    pub(super) fn push(&mut self, write: Accepted) {
        self.queued_bytes += write.entry.body.len();
        self.queue.push_back(write);
    }

    pub(super) fn pop(&mut self) -> Option<Accepted> {
        self.queue.pop_front().inspect(|write| self.queued_bytes -= write.entry.body.len())
    }

    pub(super) fn abandon(&mut self) -> impl Iterator<Item = Asker> + use<> {
        let Self { queue, offsets, .. } = mem::take(self);
        let mut waiting = Vec::from_iter(offsets);
        waiting.sort_by_key(|(offset, _)| *offset);
        let waiting = waiting.into_iter().flat_map(|(_, jobs)| jobs).map(|job| job.asker);
        queue.into_iter().map(|write| write.asker).chain(waiting)
    }
}

impl Shard {
    pub(super) fn write(&mut self, cx: Cx, job: Job) {
        let UnitOp::Write { offset, mode, ref entry } = job.op else { return };
        if let Err(why) = self.check_write(&job, offset, mode, entry) {
            return job.answer(cx, Reply::invalid(why));
        }
        match (self.lookup(&job, offset), mode) {
            (Lookup::Unwritten, _) => self.accept(cx, job),
            (Lookup::InFlight, _) => self.intake.after(offset, job),
            (Lookup::NeedsIndex(segment), _) => self.loads.want(segment, Some(job)),
            (Lookup::At(location), WriteMode::Repair) => self.fetch(cx, job, location),
            (Lookup::At(location), _) => job.answer(cx, Reply::Held(location.record.stamp)),
            // Only a head decides what an offset holds. Whatever was lost, the rest are told it.
            (Lookup::Unsure(refusal), WriteMode::Propose) => job.answer(cx, refusal),
            (Lookup::Unsure(_), _) | (Lookup::Dropped, WriteMode::Repair) => self.accept(cx, job),
            (Lookup::Trimmed | Lookup::Dropped, _) => job.answer(cx, Reply::Trimmed),
        }
    }

    /// Takes a repair whose offset has been found damaged.
    pub(super) fn replace(&mut self, cx: Cx, job: Job, offset: Offset) {
        if self.serves(job.epoch) && !self.intake.has(offset) {
            self.accept(cx, job);
            self.intake.replacements.extend(self.intake.has(offset).then_some(offset));
        } else {
            self.run(cx, job);
        }
    }

    fn check_write(
        &self,
        job: &Job,
        offset: Offset,
        mode: WriteMode,
        entry: &Entry,
    ) -> Result<(), &'static str> {
        let layout = self.catalog.layout.as_ref().ok_or("the unit has no layout")?;
        let is_token = entry.stamp == Stamp::Data(job.epoch) && offset >= layout.base;
        let unit = self.setup.superblock.unit;
        if offset.next() >= Offset::END {
            Err("the offset is past the end of the log")
        } else if layout.share_of(offset).is_some_and(|share| !share.chain.is_held_by(unit)) {
            Err("the unit is not in the chain of that offset")
        } else if mode == WriteMode::Propose && entry.stamp != Stamp::Junk && !is_token {
            Err("a head takes only junk, or data with a token of its epoch")
        } else if entry.verify(offset).is_err() {
            Err("the entry is malformed or fails its checksum")
        } else if space_for(entry) > self.geometry().zone_bytes as usize {
            Err("the entry is larger than the unit's zones")
        } else {
            Ok(())
        }
    }

    /// The reserve is for finishing what a unit's own chains have begun. An append that is refused
    /// goes no further, so no more can need completing than were in flight. A copy to a joining
    /// unit that is refused goes to another.
    fn spares_reserve(&self, offset: Offset, mode: WriteMode, entry: &Entry) -> bool {
        match mode {
            WriteMode::Propose | WriteMode::Relay => entry.stamp != Stamp::Junk,
            WriteMode::Complete => false,
            WriteMode::Repair => {
                let share = self.catalog.layout.as_ref().and_then(|layout| layout.share_of(offset));
                share.is_some_and(|it| it.chain.joining.contains(&self.setup.superblock.unit))
            }
        }
    }

    fn accept(&mut self, cx: Cx, job: Job) {
        let UnitOp::Write { offset, mode, entry } = job.op else { return };
        let spares_reserve = self.spares_reserve(offset, mode, &entry);
        let write = Accepted { asker: job.asker, offset, entry, spares_reserve };
        if (spares_reserve && self.is_full())
            || (mode == WriteMode::Repair && self.catalog.zones.free.is_empty())
        {
            return write.asker.answer(cx, Refusal::Full);
        }
        if write.entry.linked
            && !self.admit_streams(|| write.entry.streams(), mode != WriteMode::Propose)
        {
            return write.asker.answer(cx, Refusal::StreamLimit);
        }
        assert!(self.serves(job.epoch), "no write is taken in an epoch that has ended");
        let earlier = self.intake.offsets.insert(offset, Vec::new());
        assert!(earlier.is_none(), "an offset has one write in flight");
        self.intake.push(write);
    }

    /// Answers a write that was taken, and lets those who waited for it go on.
    pub(super) fn conclude(&mut self, cx: Cx, asker: Asker, offset: Offset, reply: Reply) {
        let written = matches!(reply, Reply::Held(_));
        asker.answer(cx, reply);
        self.intake.replacements.remove(&offset);
        self.intake.offsets.remove(&offset).into_iter().flatten().for_each(|job| self.run(cx, job));
        if written {
            self.wake_readers(cx, offset..=offset);
        } else {
            self.census.invalidate();
        }
    }
}
