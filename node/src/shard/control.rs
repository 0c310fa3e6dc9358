//! Requests that change the catalog: seal, install, trim, and the steps of reconciling.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use milonga_protocol::wire::limits::PAGE;
use milonga_protocol::wire::{
    Doubt, Epoch, Layout, MemberState, Offset, Refusal, Reply, StreamId, UnitOp,
};

use super::{Job, Shard};
use crate::router::{Asker, Cx};
use crate::store::catalog::Change;

impl Shard {
    /// Begins a seal or an install. Either refuses the old epoch at once, and takes effect when
    /// the writes, discards and covers that it had accepted are durable.
    pub(super) fn end_epoch(&mut self, cx: Cx, job: Job) {
        let current = self.catalog.epoch();
        let origin = self.catalog.layout.as_ref().map(|layout| layout.origin);
        let ended = match &job.op {
            UnitOp::Install(layout) if origin.is_some_and(|origin| origin != layout.origin) => {
                return job.answer(cx, Refusal::OtherCluster);
            }
            UnitOp::Install(layout) if layout.epoch <= self.fence => None,
            UnitOp::Install(layout) if layout.epoch == current => {
                return job.answer(cx, Reply::Done);
            }
            UnitOp::Install(layout) if !self.is_counted_in(layout) => {
                return job.answer(cx, Refusal::InDoubt);
            }
            UnitOp::Install(layout) => Some(Epoch(layout.epoch.0 - 1)),
            _ => Some(job.epoch).filter(|epoch| *epoch >= current),
        };
        let Some(ended) = ended else { return job.answer(cx, Refusal::WrongEpoch) };
        self.fence = self.fence.max(ended);
        self.draining.push(job);
        self.wake_readers(cx, ..);
    }

    /// Whether a layout's base bounds all that the shard may have lost. If it has restarted, the
    /// layout may be an old one, under which the real drive went on to take more.
    fn is_counted_in(&self, layout: &Layout) -> bool {
        self.catalog.doubt != Doubt::Everywhere
            || self.answered_seal.next() >= layout.epoch
            || self.is_evicted_in(layout)
    }

    fn is_evicted_in(&self, layout: &Layout) -> bool {
        layout.member(self.setup.superblock.unit).is_some_and(|it| it.state != MemberState::Current)
    }

    pub(super) fn answer_seal(&mut self, epoch: Epoch) -> Reply {
        assert!(self.catalog.sealed >= epoch, "a seal is durable before it is answered");
        self.answered_seal = self.answered_seal.max(epoch);
        Reply::Sealed { tail: self.tail() }
    }

    pub(super) fn finish_draining(&mut self, cx: Cx) {
        if !self.intake.is_empty() || self.writer.holds_changes() {
            return;
        }
        for Job { asker, epoch, op, .. } in mem::take(&mut self.draining) {
            match op {
                UnitOp::Install(layout) => {
                    self.commits.push(Change::Installed(layout), Some(asker))
                }
                _ if self.catalog.sealed >= epoch => asker.answer(cx, self.answer_seal(epoch)),
                _ => self.commits.push(Change::Sealed(epoch), Some(asker)),
            }
        }
    }

    pub(super) fn trim(&mut self, cx: Cx, asker: Asker, stream: Option<StreamId>, below: Offset) {
        if below >= Offset::END {
            asker.answer(cx, Reply::invalid("the offset is past the end of the log"));
        } else if below <= self.catalog.mark(stream) {
            asker.answer(cx, Reply::Done);
        } else if self.admit_streams(|| stream.into_iter(), true) {
            self.commits.push(Change::Trimmed(stream, below), Some(asker));
        } else {
            asker.answer(cx, Refusal::StreamLimit);
        }
    }

    /// The unit takes no writes there in this epoch, and a restore makes none in the epoch of its
    /// discard. So one that arrives late or twice undoes nothing.
    pub(super) fn discard(&mut self, cx: Cx, asker: Asker, ranges: Vec<Range<Offset>>) {
        let may_discard = |layout: &Arc<Layout>| {
            let unit = self.setup.superblock.unit;
            let mut held = layout.shares().filter(|share| share.chain.is_held_by(unit));
            self.is_evicted_in(layout)
                || layout.is_restoring()
                || (ranges.iter().all(|range| range.end <= layout.base)
                    && held.all(|share| ranges.iter().all(|range| share.clip(range).is_none())))
        };
        if ranges.len() > PAGE {
            asker.answer(cx, Reply::invalid("the discard has too many ranges"));
        } else if !self.catalog.layout.as_ref().is_some_and(may_discard) {
            asker.answer(cx, Reply::invalid("a unit discards no entries of its chains"));
        } else {
            self.commit_after_close(Change::Discarded(ranges), asker);
        }
    }

    /// The copies must be in a closed segment first. If a crash lost one from the open segment,
    /// the cover would pass it off as trimmed.
    pub(super) fn cover(&mut self, cx: Cx, asker: Asker, range: Range<Offset>) {
        if self.catalog.layout.as_ref().is_none_or(|layout| range.end > layout.base) {
            return asker.answer(cx, Reply::invalid("only offsets below the base can be covered"));
        }
        self.commit_after_close(Change::Covered(range), asker);
    }
}
