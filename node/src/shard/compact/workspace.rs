//! What compaction keeps for itself, and lends to each move.

use std::sync::Arc;

use crate::shard::cache::HeldIndexes;
use crate::shard::indexes::Indexes;
use crate::store::catalog::Zones;
use crate::store::index::SegmentIndex;
use crate::store::segment::SegmentId;

#[derive(Default)]
pub(super) struct MoveWorkspace {
    /// An empty zone that no client can have, so that a full shard can still move entries.
    pub(super) spare: Option<u32>,
    /// The indexes that were loaded for the present step, and the one that it waits for.
    pub(super) held: HeldIndexes,
    pub(super) awaited: Option<SegmentId>,
    pub(super) moved_bytes: u64,
}

impl MoveWorkspace {
    /// Sets a zone aside if none is: the highest, since appends take the lowest.
    pub(super) fn take_spare(&mut self, zones: &mut Zones) {
        if self.spare.is_none() {
            self.spare = zones.free.last().copied();
            self.spare.into_iter().for_each(|zone| zones.occupy(zone));
        }
    }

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
