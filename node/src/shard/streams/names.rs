//! The names of streams.
//!
//! Every shard is told every name, and stores those of the streams that it knows. A stream's first
//! entry may come just after its name, so the others are kept in memory for a while.

use std::num::NonZeroUsize;

use lru::LruCache;
use milonga_protocol::wire::limits::{MAX_NAME, MAX_NAMES};
use milonga_protocol::wire::{Refusal, StreamId, StreamRange, UnitAnswer};

use crate::shard::context::ShardContext;
use crate::shard::reply_to::ReplyTo;
use crate::shard::storage::ShardStorage;
use crate::shard::write::StreamCount;
use crate::store::catalog::{Catalog, CatalogChange};

const MAX_UNSTORED: NonZeroUsize = NonZeroUsize::new(16 << 10).unwrap();

pub(crate) struct Names {
    /// The latest whose streams the shard does not know.
    unstored: LruCache<StreamId, Box<str>>,
}

fn wants(storage: &ShardStorage, id: StreamId, name: &str) -> bool {
    !storage.commits.is_crowded() && storage.catalog.wants_name(id, name)
}

impl Names {
    pub(crate) fn new() -> Self {
        // One that is made with its bound would allocate for it at once.
        let mut unstored = LruCache::unbounded();
        unstored.resize(MAX_UNSTORED);
        Self { unstored }
    }

    pub(crate) fn tell(
        &mut self,
        cx: &mut impl ShardContext,
        (storage, known): (&mut ShardStorage, &StreamCount),
        to: ReplyTo,
        names: Vec<String>,
    ) {
        if names.len() > MAX_NAMES || names.iter().any(|name| name.len() > MAX_NAME) {
            return cx.answer(to, Refusal::invalid("the names are too many, or one is too long"));
        }
        let mut changes = Vec::new();
        for name in names {
            let id = StreamId::named(&name);
            if !known.has(&storage.catalog, id) {
                self.unstored.put(id, name.into());
            } else if wants(storage, id, &name) {
                changes.push(CatalogChange::Named(name.into()));
            }
        }
        // Each is a change of its own, so that no record is large. They are made in order.
        let Some(last) = changes.pop() else { return cx.answer(to, UnitAnswer::Confirmed) };
        changes.into_iter().for_each(|change| storage.commits.push(change, None));
        storage.commits.push(last, Some(to));
    }

    /// The shard has taken on a new stream.
    pub(crate) fn admitted(&mut self, storage: &mut ShardStorage, id: StreamId) {
        if let Some(name) = self.unstored.pop(&id).filter(|name| wants(storage, id, name)) {
            storage.commits.push(CatalogChange::Named(name), None);
        }
    }
}

/// A page of names.
pub(crate) fn stored_names(catalog: &Catalog, ids: StreamRange) -> UnitAnswer {
    let names =
        ids.within(&catalog.streams).filter_map(|(id, it)| Some((id, it.name.as_deref()?.into())));
    UnitAnswer::Names(names.take(MAX_NAMES).collect())
}
