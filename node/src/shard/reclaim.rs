//! Freeing dead segments.
//!
//! A segment that is being moved is left to the move, which ends with another review.

use std::collections::BTreeSet;
use std::mem;

use super::indexes::Indexes;
use super::storage::ShardStorage;
use crate::store::catalog::CatalogChange;
use crate::store::index::SegmentIndex;
use crate::store::segment::SegmentId;

pub(super) struct Reclaimer {
    /// Whether a pin may have been passed since they were last looked at.
    due: bool,
    /// Segments whose pin was passed, and whose index must say whether they have another.
    unpinned: BTreeSet<SegmentId>,
    /// The one of those whose index is being loaded. One at a time leaves the drive to readers.
    loading: Option<SegmentId>,
    /// Dead segments that the journal has yet to free.
    freeing: BTreeSet<SegmentId>,
}

impl Reclaimer {
    pub(super) fn new() -> Self {
        Self { due: true, unpinned: BTreeSet::new(), loading: None, freeing: BTreeSet::new() }
    }

    pub(super) fn review(&mut self) {
        self.due = true;
    }

    /// Whether it may be about to free a segment.
    pub(super) fn is_busy(&self) -> bool {
        self.due || !self.unpinned.is_empty() || !self.freeing.is_empty()
    }

    pub(super) fn is_freeing(&self, segment: SegmentId) -> bool {
        self.freeing.contains(&segment)
    }

    pub(super) fn reclaim(
        &mut self,
        storage: &mut ShardStorage,
        indexes: &mut Indexes,
        is_moving: impl Fn(SegmentId) -> bool,
    ) {
        if mem::take(&mut self.due) {
            let (catalog, mut dead) = (&storage.catalog, Vec::new());
            for (&id, segment) in &catalog.segments {
                if catalog.is_pinned(segment) {
                    continue;
                }
                if catalog.is_surely_dead(segment) {
                    dead.push(id);
                } else {
                    self.unpinned.insert(id);
                }
            }
            dead.into_iter().filter(|id| !is_moving(*id)).for_each(|id| self.free(storage, id));
        }
        while self.loading.is_none()
            && let Some(&id) = self.unpinned.first()
        {
            if let Some(index) = indexes.cache.get(id) {
                self.examine(storage, id, index, is_moving(id));
            } else {
                self.loading = Some(id);
                indexes.load(id, None);
            }
        }
    }

    /// If a segment has lost its pin, finds it a new one or frees it.
    pub(super) fn examine(
        &mut self,
        storage: &mut ShardStorage,
        id: SegmentId,
        index: &SegmentIndex,
        is_moving: bool,
    ) {
        self.loading.take_if(|loading| *loading == id);
        if !self.unpinned.remove(&id) {
            return;
        }
        let Some(segment) = storage.catalog.segments.get(&id) else { return };
        match storage.catalog.pin(segment, index) {
            Some(pin) => storage.catalog.repin(id, pin),
            None if is_moving => {}
            None => self.free(storage, id),
        }
    }

    fn free(&mut self, storage: &mut ShardStorage, id: SegmentId) {
        if self.freeing.insert(id) {
            storage.commits.push(CatalogChange::Freed(id), None);
        }
    }

    /// Forgets a segment that has left the catalog.
    pub(super) fn forget(&mut self, id: SegmentId) {
        self.freeing.remove(&id);
        self.unpinned.remove(&id);
        self.loading.take_if(|loading| *loading == id);
    }
}
