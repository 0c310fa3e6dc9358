//! Keeping a shard to as many streams as its catalog has room for.

use std::collections::BTreeSet;
use std::mem;

use milonga_protocol::wire::{StreamId, Streams};

use super::Shard;
use crate::store::catalog::Catalog;

/// With the catalog, an upper bound on a shard's streams. It is cheap to keep, and is made exact
/// only when it is about to refuse one.
#[derive(Default)]
pub(super) struct Census {
    /// Streams that have been admitted and that the catalog does not have yet.
    new: BTreeSet<StreamId>,
    /// Whether no stream can have gone since the last count.
    exact: bool,
}

impl Census {
    /// Notes that a stream may have gone, or may never come.
    pub(super) fn invalidate(&mut self) {
        self.exact = false;
    }

    /// Stops counting twice what the catalog has gained.
    pub(super) fn hand_over(&mut self, catalog: &Catalog) {
        self.new.retain(|stream| !catalog.streams.contains_key(stream));
    }

    /// The same, for one stream that it is known to have.
    pub(super) fn hand_over_one(&mut self, stream: StreamId) {
        self.new.remove(&stream);
    }
}

impl Shard {
    /// Makes room in the catalog for streams. What a head has already taken is `owed`, and may go
    /// over the limit, since the head may know fewer streams or have a larger drive.
    pub(super) fn admit_streams<I: Iterator<Item = StreamId>>(
        &mut self,
        streams: impl Fn() -> I,
        owed: bool,
    ) -> bool {
        let limit = self.geometry().max_streams() * if owed { 2 } else { 1 };
        loop {
            let (known, new) = (&self.catalog.streams, &mut self.census.new);
            let unknown: Streams =
                streams().filter(|id| !known.contains_key(id) && !new.contains(id)).collect();
            if unknown.is_empty() || known.len() + new.len() + unknown.len() <= limit {
                new.extend(unknown);
                return true;
            }
            if mem::replace(&mut self.census.exact, true) {
                return false;
            }
            self.count_streams();
        }
    }

    fn count_streams(&mut self) {
        self.catalog.tidy(false);
        let queued = self.intake.queue.iter().flat_map(|write| write.entry.streams());
        let written = self.writer.index().into_iter().flat_map(|(_, index)| index.streams());
        self.census.new = queued.chain(written).chain(self.commits.trimmed_streams()).collect();
        self.census.hand_over(&self.catalog);
    }
}
