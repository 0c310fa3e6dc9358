//! A map of bytes to bytes: all of a [`Map`](super::Map) that is replicated.

use milonga_runtime::{Keys, Object, Place};
use serde::{Deserialize, Serialize};

use crate::tree::{self, Ordered, Tree};
use crate::value::{Key, Value};

/// The view of a [`Map`](super::Map).
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Entries(pub(super) Tree<Value>);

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
    type Update = Update;
    /// The key's value before.
    type Output = Option<Value>;

    fn apply(&mut self, Update(change): Update, _: Place) -> Option<Value> {
        match change {
            Change::Swap(key, expected, _) if self.0.get(&key) != expected.as_ref() => {
                self.0.get(&key).cloned()
            }
            Change::Set(key, Some(value)) | Change::Swap(key, _, Some(value)) => {
                self.0.insert(key, value)
            }
            Change::Set(key, None) | Change::Swap(key, _, None) => self.0.remove(&key),
            Change::Clear => {
                self.0.clear();
                None
            }
        }
    }

    fn keys(Update(change): &Update) -> Keys {
        match change {
            Change::Set(key, _) | Change::Swap(key, ..) => Keys::one(key),
            Change::Clear => Keys::all(),
        }
    }

    fn slice(&self, keys: &Keys) -> Self {
        Self(tree::slice(&self.0, keys))
    }
}

impl Ordered for Entries {
    type Item = Value;

    fn tree(&self) -> &Tree<Value> {
        &self.0
    }
}
