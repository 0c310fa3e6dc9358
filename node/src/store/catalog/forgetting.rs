//! Forgetting streams that are trimmed away, and keeping the names of the others.
//!
//! A stream is forgotten only when every entry that names it is dead. Those may still be stored,
//! and no mark is left to say that they are dead. What says so is that the catalog does not have
//! their stream in their segment. No move copies a dead entry, and a stream that comes back is only
//! in later segments, so that stays true.

use milonga_protocol::wire::{Offset, StreamId};
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::Catalog;
use super::stream::StreamInfo;
use crate::store::index::SegmentIndex;
use crate::store::segment::SegmentId;

/// Streams whose entries were all found to be dead.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Forgetting {
    pub(crate) streams: Vec<StreamId>,
    /// The first appended and the first moved segment that were not looked at. A stream that is in
    /// one of those, or a later one, stays.
    pub(crate) unseen: [SegmentId; 2],
}

impl Catalog {
    /// What it knows of a stream, which may be new.
    pub(super) fn stream_mut(&mut self, id: StreamId) -> &mut StreamInfo {
        self.streams.get_or_insert(id, self.forgotten)
    }

    /// The highest mark that a stream may have had, and that the shard does not have.
    pub(crate) fn forgotten_of(&self, stream: Option<StreamId>) -> Offset {
        let stream = stream.filter(|id| self.forgotten > self.trimmed && id.is_forgettable());
        stream
            .map_or(Offset(0), |id| self.streams.get(&id).map_or(self.forgotten, |it| it.forgotten))
    }

    pub(super) fn forget(&mut self, Forgetting { streams, unseen }: Forgetting) {
        for id in streams {
            let is_dead = |it: &StreamInfo| !it.is_in_any_since(unseen, &self.segments);
            if self.streams.get(&id).is_some_and(is_dead)
                && let Some(stream) = self.streams.remove(&id)
            {
                self.forgotten = self.forgotten.max(stream.trimmed);
                self.name_bytes -= stream.name.map_or(0, |name| name.len());
            }
        }
        // Without its mark, a stream would seem to need its entry again.
        let is_gone = |id: StreamId| id.is_forgettable() && !self.streams.contains_key(&id);
        for segment in self.segments.values_mut() {
            segment.pin.take_if(|pin| pin.stream.is_some_and(is_gone));
        }
    }

    pub(super) fn miss_marks(&mut self, below: Offset) {
        self.forgotten = self.forgotten.max(below);
        self.streams.values_mut().for_each(|stream| stream.forgotten = stream.forgotten.max(below));
    }

    /// A segment's index, less the entries of forgotten streams.
    pub(crate) fn without_forgotten(&self, id: SegmentId, index: SegmentIndex) -> SegmentIndex {
        let is_known = |stream| self.streams.get(&stream).is_some_and(|it| it.is_in(id));
        let old = index.stretches(self.trimmed.min(self.forgotten)..self.forgotten, None);
        let dead = old.filter(|stretch| !stretch.stream_ids().all(is_known));
        let dead = RangeSet::from_iter(dead.map(|stretch| stretch.offsets()));
        index.without(&dead)
    }

    /// Whether it lacks a stream's name, and has room for it.
    pub(crate) fn wants_name(&self, id: StreamId, name: &str) -> bool {
        self.name_bytes + name.len() <= self.max_name_bytes
            && self.streams.get(&id).is_none_or(|stream| stream.name.is_none())
    }

    pub(super) fn name(&mut self, name: Box<str>) {
        let id = StreamId::named(&*name);
        if self.wants_name(id, &name) {
            self.name_bytes += name.len();
            self.stream_mut(id).name = Some(name);
        }
    }

    pub(super) fn count_names(&mut self) {
        self.name_bytes =
            self.streams.values().filter_map(|it| it.name.as_deref()).map(str::len).sum();
    }

    /// Says whether it had any.
    pub(crate) fn drop_names(&mut self) -> bool {
        self.streams.values_mut().for_each(|stream| stream.name = None);
        std::mem::take(&mut self.name_bytes) > 0
    }
}
