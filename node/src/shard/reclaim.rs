//! Freeing dead segments.

use std::collections::BTreeSet;
use std::mem;

use super::Shard;
use crate::router::Cx;
use crate::store::catalog::Change;
use crate::store::index::Index;
use crate::store::segment::SegmentId;

pub(super) struct Reclaimer {
    /// Whether a pin may have been passed since they were last looked at.
    due: bool,
    /// Segments whose pin was passed, and whose index must say whether they have another.
    suspects: BTreeSet<SegmentId>,
    /// The suspect whose index is being loaded. One at a time leaves the drive to readers.
    loading: Option<SegmentId>,
    /// Dead segments that the journal has yet to free.
    condemned: BTreeSet<SegmentId>,
}

impl Reclaimer {
    pub(super) fn new() -> Self {
        Self { due: true, suspects: BTreeSet::new(), loading: None, condemned: BTreeSet::new() }
    }

    pub(super) fn review(&mut self) {
        self.due = true;
    }

    /// Whether it may be about to free a segment.
    pub(super) fn is_busy(&self) -> bool {
        self.due || !self.suspects.is_empty() || !self.condemned.is_empty()
    }

    pub(super) fn has_condemned(&self, segment: SegmentId) -> bool {
        self.condemned.contains(&segment)
    }
}

impl Shard {
    pub(super) fn reclaim(&mut self) {
        if mem::take(&mut self.reclaimer.due) {
            let mut dead = Vec::new();
            for (&id, segment) in &self.catalog.segments {
                if segment.pin.is_some_and(|pin| self.catalog.holds(pin)) {
                    continue;
                }
                if self.catalog.is_surely_dead(segment) {
                    dead.push(id);
                } else {
                    self.reclaimer.suspects.insert(id);
                }
            }
            dead.into_iter().for_each(|id| self.condemn(id));
        }
        while self.reclaimer.loading.is_none()
            && let Some(&id) = self.reclaimer.suspects.first()
        {
            if let Some(index) = self.cache.get(id).cloned() {
                self.judge(id, &index);
            } else {
                self.reclaimer.loading = Some(id);
                self.loads.want(id, None);
            }
        }
    }

    /// If a segment is a suspect, finds it a new pin or frees it.
    pub(super) fn judge(&mut self, id: SegmentId, index: &Index) {
        self.reclaimer.loading.take_if(|loading| *loading == id);
        if !self.reclaimer.suspects.remove(&id) {
            return;
        }
        let Some(segment) = self.catalog.segments.get(&id) else { return };
        match self.catalog.pin(segment, index) {
            Some(pin) => self.catalog.repin(id, pin),
            None => self.condemn(id),
        }
    }

    /// A segment that is being moved is left to the move, which ends with another review.
    fn condemn(&mut self, id: SegmentId) {
        if !self.compactor.is_moving(id) && self.reclaimer.condemned.insert(id) {
            self.commits.push(Change::Freed(id), None);
        }
    }

    /// Forgets a segment that has left the catalog.
    pub(super) fn freed(&mut self, cx: Cx, id: SegmentId) {
        self.reclaimer.condemned.remove(&id);
        self.reclaimer.suspects.remove(&id);
        self.reclaimer.loading.take_if(|loading| *loading == id);
        self.findings.unrepairable.remove(&id);
        self.cache.remove(id);
        self.census.invalidate();
        self.cancel_load(cx, id);
    }
}
