//! Keeping a shard to as many streams as its catalog has room for.

use std::collections::BTreeSet;

use milonga_protocol::wire::{StreamId, object_streams};

use crate::shard::storage::ShardStorage;
use crate::store::catalog::Catalog;

/// With the catalog, an upper bound on a shard's streams. It is cheap to keep, and is made exact
/// only when it is about to refuse one.
#[derive(Default)]
pub(crate) struct StreamCount {
    /// Streams that have been admitted and that the catalog does not have yet.
    new: BTreeSet<StreamId>,
    /// Whether no stream can have gone since the last count.
    exact: bool,
}

impl StreamCount {
    pub(crate) fn len(&self, catalog: &Catalog) -> usize {
        catalog.streams.len() + self.new.len()
    }

    /// Whether a stream is in the catalog, or on its way there.
    pub(crate) fn has(&self, catalog: &Catalog, stream: StreamId) -> bool {
        catalog.streams.contains_key(&stream) || self.new.contains(&stream)
    }

    /// Makes room in the catalog for streams, and returns those that are new. What a head has
    /// already taken is `owed`, and may go over the limit, since the head may know other streams.
    /// `unlisted` gives the streams of the entries that are in no closed segment.
    pub(super) fn admit<I: Iterator<Item = StreamId>>(
        &mut self,
        storage: &mut ShardStorage,
        streams: impl Fn() -> I,
        owed: bool,
        unlisted: impl Fn() -> BTreeSet<StreamId>,
    ) -> Option<BTreeSet<StreamId>> {
        loop {
            let unknown =
                BTreeSet::from_iter(streams().filter(|id| !self.has(&storage.catalog, *id)));
            if unknown.is_empty()
                || self.len(&storage.catalog) + unknown.len() <= limit(storage, &unknown, owed)
            {
                self.new.extend(&unknown);
                return Some(unknown);
            } else if self.exact {
                return None;
            }
            self.recount(storage, unlisted());
        }
    }

    pub(super) fn recount(&mut self, storage: &mut ShardStorage, unlisted: BTreeSet<StreamId>) {
        storage.catalog.tidy();
        (self.new, self.exact) = (unlisted, true);
        self.new.extend(storage.commits.trimmed_streams());
        self.forget_known(&storage.catalog);
    }

    /// Notes that a stream may have gone, or may never come.
    pub(crate) fn invalidate(&mut self) {
        self.exact = false;
    }

    /// Stops counting twice what the catalog has gained.
    pub(crate) fn forget_known(&mut self, catalog: &Catalog) {
        self.new.retain(|stream| !catalog.streams.contains_key(stream));
    }

    /// The same, for one stream that it is known to have.
    pub(crate) fn forget(&mut self, stream: StreamId) {
        self.new.remove(&stream);
    }
}

/// The most streams that a shard may have with these. An object that could not begin the streams of
/// its checkpoints could free no space.
fn limit(storage: &ShardStorage, new: &BTreeSet<StreamId>, owed: bool) -> usize {
    if owed {
        2 * storage.geometry().max_streams()
    } else if new.iter().copied().all(object_streams::contains) {
        storage.stream_limit() / 4 * 5
    } else {
        storage.stream_limit()
    }
}
