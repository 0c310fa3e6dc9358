//! Keeping the scrub's state.

use std::mem;

use milonga_protocol::wire::{Offset, ScrubNote, ScrubState, UnitAck};

use super::context::ShardContext;
use super::disk::CompletedWrite;
use super::durable::{Durable, WriteQueue};
use super::purpose::WritePurpose;
use super::reply_to::ReplyTo;
use super::storage::ShardStorage;
use crate::store::scrub_state;

pub(super) struct ScrubRecorder {
    /// With every note so far.
    latest: ScrubState,
    stored: Durable<ScrubState>,
    /// Those who wait for the next write.
    queued: Vec<ReplyTo>,
    in_flight: WriteQueue<(ScrubState, Vec<ReplyTo>)>,
}

impl ScrubRecorder {
    pub(super) fn new(stored: Durable<ScrubState>) -> Self {
        Self { latest: stored.clone(), stored, queued: Vec::new(), in_flight: WriteQueue::new() }
    }

    /// The state, less what lies below the log's trim mark.
    pub(super) fn state(&self, trimmed: Offset) -> ScrubState {
        let mut state = self.latest.clone();
        state.unrepaired.retain(|offset| *offset >= trimmed);
        state
    }

    pub(super) fn add(&mut self, cx: &mut impl ShardContext, reply_to: ReplyTo, note: ScrubNote) {
        self.latest.apply(note);
        if !self.in_flight.is_empty() || !self.queued.is_empty() {
            return self.queued.push(reply_to);
        }
        match self.stored.repeat(&self.latest, reply_to) {
            Ok(reply_to) => cx.acknowledge(reply_to, UnitAck::Done),
            Err(reply_to) => self.queued.push(reply_to),
        }
    }

    pub(super) fn write(&mut self, storage: &mut ShardStorage) {
        if self.in_flight.is_empty() && !self.queued.is_empty() {
            let block = scrub_state::encode(storage.config.superblock.salt, &self.latest);
            let write =
                storage.disk.write_bytes(scrub_state::POSITION, &block, WritePurpose::ScrubState);
            self.in_flight.push([write], (self.latest.clone(), mem::take(&mut self.queued)));
        }
    }

    pub(super) fn written(&mut self, cx: &mut impl ShardContext, written: CompletedWrite) {
        self.in_flight.complete(written);
        if let Some((stored, mut waiting)) = self.in_flight.pop().map(Durable::unzip) {
            self.stored = stored;
            waiting.drain().for_each(|reply_to| cx.acknowledge(reply_to, UnitAck::Done));
        }
    }

    pub(super) fn abandon(&mut self) -> impl Iterator<Item = ReplyTo> {
        self.in_flight.abandon().flat_map(|(_, waiting)| waiting).chain(self.queued.drain(..))
    }
}
