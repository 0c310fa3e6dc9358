//! What compaction keeps for itself, and lends to each move.

use std::sync::Arc;

use crate::shard::cache::HeldIndexes;
use crate::shard::indexes::Indexes;
use crate::store::index::SegmentIndex;
use crate::store::segment::SegmentId;

#[derive(Default)]
pub(super) struct MoveWorkspace {
    /// The indexes that were loaded for the present step, and the one that it waits for.
    pub(super) held: HeldIndexes,
    pub(super) awaited: Option<SegmentId>,
    pub(super) moved_bytes: u64,
}

impl MoveWorkspace {
    /// A segment's index, or else none until it has been loaded.
    pub(super) fn await_index(
        &mut self,
        indexes: &mut Indexes,
        segment: SegmentId,
    ) -> Option<Arc<SegmentIndex>> {
        let index = indexes.cache.get_or_held(&self.held, segment);
        if index.is_none() {
            self.awaited = Some(segment);
            indexes.load(segment, None);
        }
        index
    }
}
