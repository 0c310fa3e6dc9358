//! The indexes that are in memory.

use std::sync::Arc;

use lru::LruCache;

use crate::store::index::Index;
use crate::store::segment::SegmentId;

/// The indexes used most recently, up to a number of bytes.
pub(super) struct Cache {
    indexes: LruCache<SegmentId, Arc<Index>>,
    bytes: usize,
    capacity: usize,
}

impl Cache {
    pub(super) fn new(capacity: usize) -> Self {
        Self { indexes: LruCache::unbounded(), bytes: 0, capacity }
    }

    pub(super) fn get(&mut self, segment: SegmentId) -> Option<&Arc<Index>> {
        self.indexes.get(&segment)
    }

    /// Looks first among indexes that were loaded for the caller, who keeps them.
    pub(super) fn get_or_held(
        &mut self,
        held: &[(SegmentId, Arc<Index>)],
        segment: SegmentId,
    ) -> Option<Arc<Index>> {
        let held = held.iter().find(|(id, _)| *id == segment).map(|(_, index)| index);
        held.or_else(|| self.get(segment)).cloned()
    }

    pub(super) fn insert(&mut self, segment: SegmentId, index: Arc<Index>) {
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
