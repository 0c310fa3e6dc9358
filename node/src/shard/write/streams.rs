//! Keeping a shard to as many streams as its catalog has room for.

use std::collections::BTreeSet;
use std::mem;

use milonga_protocol::wire::StreamId;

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
    /// Makes room in the catalog for streams. What a head has already taken is `owed`, and may go
    /// over the limit, since the head may know fewer streams or have a larger drive. `unlisted`
    /// gives the streams of the entries that are in no closed segment.
    pub(super) fn admit<I: Iterator<Item = StreamId>>(
        &mut self,
        storage: &mut ShardStorage,
        streams: impl Fn() -> I,
        owed: bool,
        unlisted: impl Fn() -> BTreeSet<StreamId>,
    ) -> bool {
        let limit = storage.geometry().max_streams() * if owed { 2 } else { 1 };
        loop {
            let (known, new) = (&storage.catalog.streams, &mut self.new);
            let unknown: BTreeSet<_> =
                streams().filter(|id| !known.contains_key(id) && !new.contains(id)).collect();
            if unknown.is_empty() || known.len() + new.len() + unknown.len() <= limit {
                new.extend(unknown);
                return true;
            }
            if mem::replace(&mut self.exact, true) {
                return false;
            }
            storage.catalog.tidy();
            self.new = unlisted();
            self.new.extend(storage.commits.trimmed_streams());
            self.forget_known(&storage.catalog);
        }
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
