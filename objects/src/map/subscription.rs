//! Following the changes to a range of a map.

use std::marker::PhantomData;

use milonga_runtime::{Error, Offset, Subscription};
use serde::de::DeserializeOwned;

use super::view::{MapOp, MapUpdate, MapView};
use crate::range::Range;

/// A change to a [`Map`](crate::Map).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MapChange<K, V> {
    /// A key was set.
    Put(K, V),
    /// A key that was there was removed.
    Removed(K),
    /// Every key was removed.
    Cleared,
}

/// The changes to a range of a [`Map`](crate::Map), in order.
#[derive(Debug)]
pub struct MapSubscription<K, V> {
    updates: Subscription<MapView>,
    range: Range,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K: DeserializeOwned, V: DeserializeOwned> MapSubscription<K, V> {
    pub(super) fn new(updates: Subscription<MapView>, range: Range) -> Self {
        Self { updates, range, types: PhantomData }
    }

    /// Waits for the next change, and gives it with the offset of its entry. It fails as
    /// [`Subscription::next`] does.
    pub async fn next(&mut self) -> Result<(Offset, MapChange<K, V>), Error> {
        loop {
            let applied = self.updates.next().await?;
            let (offset, MapUpdate(change), took_effect) =
                (applied.place.offset(), applied.update, applied.output);
            let (key, value) = match change {
                MapOp::Clear => return Ok((offset, MapChange::Cleared)),
                _ if !took_effect => continue,
                MapOp::Swap(_, None, None) => continue,
                MapOp::Set(key, value) | MapOp::Swap(key, _, value) => (key, value),
            };
            match value {
                _ if !self.range.contains(&key) => {}
                Some(value) => return Ok((offset, MapChange::Put(key.decode()?, value.decode()?))),
                None => return Ok((offset, MapChange::Removed(key.decode()?))),
            }
        }
    }
}
