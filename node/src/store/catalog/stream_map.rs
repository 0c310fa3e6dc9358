//! The streams that a catalog knows.

use std::collections::BTreeMap;
use std::ops::Deref;

use foldhash::HashSet;
use milonga_protocol::wire::{Offset, StreamId};
use serde::{Deserialize, Serialize, Serializer};

use super::stream::StreamInfo;

type Ordered = BTreeMap<StreamId, StreamInfo>;

/// Listings and snapshots need them in order. But each write asks whether its streams are known,
/// and among many a tree takes several cache misses to say.
#[derive(Default, Deserialize)]
#[serde(from = "Ordered")]
pub(crate) struct StreamMap {
    ordered: Ordered,
    ids: HashSet<StreamId>,
}

impl StreamMap {
    pub(crate) fn contains_key(&self, id: &StreamId) -> bool {
        self.ids.contains(id)
    }

    /// If it is new, it may have had a mark as high as `forgotten`.
    pub(super) fn get_or_insert(&mut self, id: StreamId, forgotten: Offset) -> &mut StreamInfo {
        self.ordered.entry(id).or_insert_with(|| {
            self.ids.insert(id);
            StreamInfo::new(forgotten)
        })
    }

    pub(super) fn remove(&mut self, id: &StreamId) -> Option<StreamInfo> {
        self.ids.remove(id);
        self.ordered.remove(id)
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(&mut StreamInfo) -> bool) {
        self.ordered.retain(|id, stream| keep(stream) || !self.ids.remove(id));
        self.ids.shrink_to(2 * self.ids.len());
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut StreamInfo> {
        self.ordered.values_mut()
    }
}

impl Deref for StreamMap {
    type Target = Ordered;

    fn deref(&self) -> &Ordered {
        &self.ordered
    }
}

impl From<Ordered> for StreamMap {
    fn from(ordered: Ordered) -> Self {
        Self { ids: ordered.keys().copied().collect(), ordered }
    }
}

impl Serialize for StreamMap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.ordered.serialize(serializer)
    }
}
