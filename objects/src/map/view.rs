//! A map of bytes to bytes: all of a [`Map`](super::Map) that is replicated.

use milonga_runtime::{Keys, Object, Place};
use serde::{Deserialize, Serialize};

use crate::range::Ordered;
use crate::tree::Tree;
use crate::value::{Key, Value};

/// The view of a [`Map`](super::Map).
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Entries(pub(super) Tree);

/// An update of a [`Map`](super::Map).
#[derive(Clone, Serialize, Deserialize)]
pub struct Update(pub(super) Change);

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Change {
    /// None removes the key.
    Set(Key, Option<Value>),
    /// The value that is expected, and the next.
    Swap(Key, Option<Value>, Option<Value>),
    Clear,
}

impl Object for Entries {
    const KIND: &str = "map";
    const READS_BACK: bool = true;
    type Update = Update;
    /// False for a swap that found another value, and for the removal of an absent key.
    type Output = bool;

    fn apply(&mut self, Update(change): Update, _: Place) -> bool {
        match change {
            Change::Swap(key, expected, _)
                if self.0.get(&key) != expected.as_ref().map(Value::as_ref) =>
            {
                return false;
            }
            Change::Set(key, Some(value)) | Change::Swap(key, _, Some(value)) => {
                self.0.insert(key.as_ref(), value.as_ref());
            }
            Change::Set(key, None) => return self.0.remove(key.as_ref()),
            Change::Swap(key, _, None) => drop(self.0.remove(key.as_ref())),
            Change::Clear => self.0 = Tree::default(),
        }
        true
    }

    fn keys(Update(change): &Update) -> Keys {
        match change {
            Change::Set(key, _) | Change::Swap(key, ..) => Keys::one(key),
            Change::Clear => Keys::all(),
        }
    }

    fn slice(&self, keys: &Keys) -> Self {
        Self(self.0.slice(keys))
    }
}

impl Ordered for Entries {
    fn tree(&self) -> &Tree {
        &self.0
    }
}
