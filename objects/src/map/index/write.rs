//! Making the update for a write of an entry, with or without the map's indexes declared.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use milonga_runtime::{Error, Handle, Keys, Offset, Transaction};

use super::conflict;
use super::declared::{DeclaredIndex, refusal};
use super::view::{IndexChange, IndexedWrite};
use crate::map::transaction::value_in;
use crate::map::view::{Effect, MapOp, MapUpdate, MapView};
use crate::run::Run;
use crate::value::{Key, Value};

fn must_be_declared(map: &Handle<MapView>, index: &str) -> Error {
    refusal(map, index, "is unique, so only a program that declares it can put values")
}

/// The update for a writer that has declared no index, as far as its view can tell.
#[inline]
pub(in crate::map) fn undeclared(map: &Handle<MapView>, write: MapOp) -> Result<MapUpdate, Error> {
    if map.flag() == Some(false) { Ok(MapUpdate(write)) } else { beside_indexes(map, write) }
}

fn beside_indexes(map: &Handle<MapView>, write: MapOp) -> Result<MapUpdate, Error> {
    let has_indexes = |view: &MapView| {
        let unique = view.indexes.0.iter().find(|(_, index)| index.definition.is_unique);
        match (unique, write.effect()) {
            (Some((index, _)), Effect::Put(..)) => Err(must_be_declared(map, index)),
            _ => Ok(!view.indexes.is_empty()),
        }
    };
    // A handle with no view must allow for any.
    let has_indexes = map.read_stale(has_indexes).unwrap_or(Ok(true))?;
    Ok(MapUpdate(if has_indexes { MapOp::Untracked(Box::new(write)) } else { write }))
}

/// Writes entries together with their rows.
#[derive(Clone)]
pub(super) struct IndexWriter {
    pub(super) map: Handle<MapView>,
    pub(super) declared: Vec<Arc<DeclaredIndex>>,
}

/// Says whether to write, given the value that is there.
pub(super) type Condition<'a> = &'a (dyn Fn(Option<&Value>) -> Result<bool, Error> + Sync);

impl IndexWriter {
    /// Sets or removes an entry in a transaction of its own, and gives the offset if it did.
    pub(super) fn set_if<'a>(
        &'a self,
        key: Key,
        value: Option<Value>,
        condition: Condition<'a>,
    ) -> BoxFuture<'a, Result<Option<Offset>, Error>> {
        Box::pin(async move {
            let body = async |transaction: &mut Transaction| {
                let old = value_in(transaction, &self.map, &key).await?;
                if condition(old.as_ref())? {
                    self.replace_in(transaction, key.clone(), old, value.clone()).await?;
                }
                Ok::<_, Error>(())
            };
            Ok(self.map.runtime().transact_with_offset(body).await?.0)
        })
    }

    /// Sets or removes an entry. A failure aborts the transaction.
    pub(super) fn set_in<'a>(
        &'a self,
        transaction: &'a mut Transaction,
        entry: Result<(Key, Option<Value>), Error>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            let set = async {
                let (key, value) = entry?;
                let old = value_in(transaction, &self.map, &key).await?;
                self.replace_in(transaction, key, old, value).await
            };
            set.await.map_err(|error| transaction.abort(error))
        })
    }

    async fn replace_in(
        &self,
        transaction: &mut Transaction,
        key: Key,
        old: Option<Value>,
        value: Option<Value>,
    ) -> Result<(), Error> {
        let keys = Keys::none().with(conflict::DEFINITIONS);
        let definitions = |view: &MapView| view.indexes.definitions();
        let definitions = transaction.read_without_pending(&self.map, &keys, definitions).await?;
        let (mut indexes, mut is_tracked) = (Vec::new(), true);
        for (name, definition) in definitions {
            let Some(index) = self.declared.iter().find(|index| index.id == definition.id) else {
                if definition.is_unique && value.is_some() {
                    return Err(must_be_declared(&self.map, &name));
                }
                is_tracked = false;
                continue;
            };
            let keys_of = |value: &Option<Value>| match value {
                Some(value) => index.keys_of(&key, value.as_ref()),
                None => Ok(Vec::new()),
            };
            // A value that this build cannot read can still be replaced.
            let (keys, had) = (keys_of(&value)?, keys_of(&old));
            is_tracked &= had.is_ok();
            let mut had = had.unwrap_or_default();
            for index_key in &keys {
                if definition.is_unique && had.binary_search(index_key).is_err() {
                    require_free(transaction, index, index_key, &key).await?;
                }
            }
            had.retain(|index_key| keys.binary_search(index_key).is_err());
            indexes.push(IndexChange { index: name, keys, dropped: had });
        }
        let write = MapOp::Indexed(Box::new(IndexedWrite { key, value, indexes }));
        let write = if is_tracked { write } else { MapOp::Untracked(Box::new(write)) };
        transaction.write(&self.map, MapUpdate(write))
    }
}

/// Fails if another entry has the index key, and conflicts with one that takes it.
async fn require_free(
    transaction: &mut Transaction,
    index: &DeclaredIndex,
    index_key: &Key,
    key: &Key,
) -> Result<(), Error> {
    let rows = Run::of(index_key.as_ref()).read_in(transaction, index, usize::MAX).await?;
    let own = [index_key.as_ref(), key.as_ref()].concat();
    match rows.iter().all(|(row, _)| row.as_ref() == own) {
        true => Ok(()),
        false => Err(index.duplicate(index_key)),
    }
}
