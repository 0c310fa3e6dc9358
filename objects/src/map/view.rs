//! A map of bytes to bytes: all of a [`Map`](super::Map) that is replicated.

use milonga_runtime::{Keys, Object, Place};
use serde::{Deserialize, Serialize};

use crate::range::Ordered;
use crate::tree::Tree;
use crate::value::{Key, Value};

/// The view of a [`Map`](super::Map).
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MapView(pub(super) Tree);

/// An update of a [`Map`](super::Map).
#[derive(Clone, Serialize, Deserialize)]
pub struct MapUpdate(pub(super) MapOp);

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum MapOp {
    /// None removes the key.
    Set(Key, Option<Value>),
    /// The value that is expected, and the next.
    Swap(Key, Option<Value>, Option<Value>),
    Clear,
}

impl Object for MapView {
    const KIND: &str = "map";
    const READS_BACK: bool = true;
    type Update = MapUpdate;
    /// False for a swap that found another value, and for the removal of an absent key.
    type Output = bool;

    fn apply(&mut self, MapUpdate(change): MapUpdate, _: Place) -> bool {
        match change {
            MapOp::Swap(key, expected, _)
                if self.0.get(&key) != expected.as_ref().map(Value::as_ref) =>
            {
                return false;
            }
            MapOp::Set(key, Some(value)) | MapOp::Swap(key, _, Some(value)) => {
                self.0.insert(key.as_ref(), value.as_ref());
            }
            MapOp::Set(key, None) => return self.0.remove(key.as_ref()),
            MapOp::Swap(key, _, None) => drop(self.0.remove(key.as_ref())),
            MapOp::Clear => self.0 = Tree::default(),
        }
        true
    }

    fn keys(MapUpdate(change): &MapUpdate) -> Keys {
        match change {
            MapOp::Set(key, _) | MapOp::Swap(key, ..) => Keys::one(key),
            MapOp::Clear => Keys::all(),
        }
    }

    fn slice(&self, keys: &Keys) -> Self {
        Self(self.0.slice(keys))
    }
}

impl Ordered for MapView {
    fn tree(&self) -> &Tree {
        &self.0
    }
}
