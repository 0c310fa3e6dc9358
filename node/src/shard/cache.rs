//! The indexes that are in memory.

use std::sync::Arc;

use lru::LruCache;

use crate::store::index::SegmentIndex;
use crate::store::segment::SegmentId;

/// The indexes that were loaded for one task. It keeps them, so it ends however small the cache is.
pub(super) type HeldIndexes = Vec<(SegmentId, Arc<SegmentIndex>)>;

/// The indexes used most recently, up to a number of bytes.
pub(super) struct IndexCache {
    indexes: LruCache<SegmentId, Arc<SegmentIndex>>,
    bytes: usize,
    capacity: usize,
}

impl IndexCache {
    pub(super) fn new(capacity: usize) -> Self {
        Self { indexes: LruCache::unbounded(), bytes: 0, capacity }
    }

    pub(super) fn get(&mut self, segment: SegmentId) -> Option<&Arc<SegmentIndex>> {
        self.indexes.get(&segment)
    }

    /// Looks first among indexes that were loaded for the caller, who keeps them.
    pub(super) fn get_or_held(
        &mut self,
        held: &HeldIndexes,
        segment: SegmentId,
    ) -> Option<Arc<SegmentIndex>> {
        let held = held.iter().find(|(id, _)| *id == segment).map(|(_, index)| index);
        held.or_else(|| self.get(segment)).cloned()
    }

    pub(super) fn insert(&mut self, segment: SegmentId, index: Arc<SegmentIndex>) {
        self.remove(segment);
        self.bytes += index.bytes();
        self.indexes.put(segment, index);
        while self.bytes > self.capacity
            && let Some((_, evicted)) = self.indexes.pop_lru()
        {
            self.bytes -= evicted.bytes();
        }
    }

    pub(super) fn remove(&mut self, segment: SegmentId) {
        self.bytes -= self.indexes.pop(&segment).map_or(0, |index| index.bytes());
    }

    pub(super) fn clear(&mut self) {
        *self = Self::new(self.capacity);
    }
}
