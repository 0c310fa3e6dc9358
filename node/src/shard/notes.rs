//! Keeping the scrub's notes.

use std::mem;

use milonga_protocol::wire::{Offset, Reply, ScrubNote, ScrubState};

use super::Shard;
use super::disk::Purpose;
use crate::router::{Asker, Cx};
use crate::store::notes;

pub(super) struct Notes {
    state: ScrubState,
    /// Those who wait for the write in flight, and for the next.
    writing: Vec<Asker>,
    queued: Vec<Asker>,
}

impl Notes {
    pub(super) fn new(state: ScrubState) -> Self {
        Self { state, writing: Vec::new(), queued: Vec::new() }
    }

    /// The state, less what lies below the log's trim mark.
    pub(super) fn state(&self, trimmed: Offset) -> ScrubState {
        let mut state = self.state.clone();
        state.unrepaired.retain(|offset| *offset >= trimmed);
        state
    }

    pub(super) fn add(&mut self, cx: Cx, asker: Asker, note: ScrubNote) {
        let before = self.state.clone();
        self.state.apply(note);
        if self.state == before && self.writing.is_empty() && self.queued.is_empty() {
            asker.answer(cx, Reply::Done);
        } else {
            self.queued.push(asker);
        }
    }

    pub(super) fn written(&mut self, cx: Cx) {
        self.writing.drain(..).for_each(|asker| asker.answer(cx, Reply::Done));
    }

    pub(super) fn abandon(&mut self) -> impl Iterator<Item = Asker> {
        self.writing.drain(..).chain(self.queued.drain(..))
    }
}

impl Shard {
    pub(super) fn write_notes(&mut self, cx: Cx) {
        let Notes { state, writing, queued } = &mut self.notes;
        if writing.is_empty() && !queued.is_empty() {
            mem::swap(writing, queued);
            let block = notes::encode(self.setup.superblock.salt, state);
            self.disk.write_bytes(cx, notes::POSITION, &block, Purpose::Notes);
        }
    }
}
