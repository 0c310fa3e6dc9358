//! A map of bytes to bytes, and its indexes: all of a [`Map`](super::Map) that is replicated.

use std::fmt;

use milonga_runtime::{Class, Error, Keys, Object, Page, Place, encoding};
use serde::de::{MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::index::conflict;
use super::index::view::{IndexOp, IndexedWrite, Indexes};
use super::set_bytes;
use crate::run::Ordered;
use crate::tree::Tree;
use crate::value::{Blob, Key, Value};

/// The view of a [`Map`](super::Map).
#[derive(Clone, Default)]
pub struct MapView {
    pub(super) entries: Tree,
    pub(super) indexes: Indexes,
}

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
    /// A `Set` that brings the entry's index keys.
    Indexed(Box<IndexedWrite>),
    /// A write that may change rows of an index which it cannot name.
    Untracked(Box<MapOp>),
    /// A change to the index of this name, and to no entry.
    Index(String, Box<IndexOp>),
}

/// What an update does to the entries, if it takes effect.
pub(super) enum Effect<'a> {
    Put(&'a Key, &'a Value),
    Remove(&'a Key),
    Clear,
    Nothing,
}

impl MapOp {
    pub(super) fn effect(&self) -> Effect<'_> {
        let (key, value) = match self {
            Self::Clear => return Effect::Clear,
            Self::Index(..) | Self::Swap(_, None, None) => return Effect::Nothing,
            Self::Untracked(write) => return write.effect(),
            Self::Set(key, value) | Self::Swap(key, _, value) => (key, value),
            Self::Indexed(write) => (&write.key, &write.value),
        };
        value.as_ref().map_or(Effect::Remove(key), |value| Effect::Put(key, value))
    }

    fn keys(&self) -> Keys {
        match self {
            Self::Set(key, _) | Self::Swap(key, ..) => Keys::one(key),
            Self::Clear => Keys::all(),
            Self::Indexed(write) => conflict::written_by(write),
            Self::Untracked(write) => write.keys().with(conflict::UNTRACKED),
            Self::Index(_, change) => conflict::changed_by(change),
        }
    }
}

impl MapView {
    /// False for the removal of an absent key.
    fn set(&mut self, key: &[u8], value: Option<&[u8]>, place: Place) -> bool {
        if !self.indexes.is_empty() {
            self.indexes.unindex(&key.into(), value.map(|_| place));
        }
        let Some(value) = value else { return self.entries.remove(key) };
        self.entries.insert(key, value);
        true
    }
}

impl Object for MapView {
    const KIND: &str = "map";
    const READS_BACK: bool = true;
    type Update = MapUpdate;
    /// False for a swap that found another value, and for the removal of an absent key or index.
    type Output = bool;

    fn apply(&mut self, MapUpdate(change): MapUpdate, place: Place) -> bool {
        match change {
            MapOp::Set(key, value) => self.set(key.as_ref(), Value::bytes(&value), place),
            MapOp::Swap(key, expected, value) => {
                let is_expected = self.entries.get(&key) == Value::bytes(&expected);
                if is_expected {
                    self.set(key.as_ref(), Value::bytes(&value), place);
                }
                is_expected
            }
            MapOp::Clear => {
                self.entries = Tree::default();
                self.indexes.clear();
                true
            }
            MapOp::Indexed(write) => {
                let took_effect = self.set(write.key.as_ref(), Value::bytes(&write.value), place);
                self.indexes.index(&write);
                took_effect
            }
            MapOp::Untracked(write) => self.apply(MapUpdate(*write), place),
            MapOp::Index(name, change) => self.indexes.apply(name, *change, &self.entries, place),
        }
    }

    #[inline]
    fn encode(update: &MapUpdate, bytes: &mut Vec<u8>) -> Result<(), Error> {
        let MapOp::Set(key, value) = &update.0 else { return encoding::append(update, bytes) };
        set_bytes::write(key.as_ref(), Value::bytes(value), bytes);
        Ok(())
    }

    #[inline]
    fn apply_encoded(&mut self, update: &[u8], place: Place) -> Result<bool, Error> {
        Ok(match set_bytes::read(update) {
            Some((key, value)) => self.set(key, value, place),
            None => self.apply(encoding::decode(update)?, place),
        })
    }

    /// Whether it has an index.
    fn flag(&self) -> bool {
        !self.indexes.is_empty()
    }

    #[inline]
    fn keys(MapUpdate(change): &MapUpdate) -> Keys {
        change.keys()
    }

    #[inline]
    fn class(MapUpdate(change): &MapUpdate) -> Class {
        match (change, change.effect()) {
            (MapOp::Index(_, change), _) => change.class(),
            (_, Effect::Put(..)) => Class::Adds,
            (_, Effect::Remove(_) | Effect::Clear | Effect::Nothing) => Class::Frees,
        }
    }

    fn weight(&self) -> Option<u64> {
        Some(self.entries.weight() + self.indexes.weight())
    }

    fn prefetch(&self, keys: &[&[u8]]) {
        self.tree().prefetch(keys);
    }

    fn slice(&self, keys: &Keys) -> Self {
        self.page(keys, Page::WHOLE)
    }

    fn page(&self, keys: &Keys, page: Page) -> Self {
        let mut entries = self.entries.page(keys, page);
        let indexes = self.indexes.page(keys, page, |key| {
            if let Some(value) = self.entries.get(&key.into()) {
                entries.insert(key, value);
            }
        });
        Self { entries, indexes }
    }
}

impl Ordered for MapView {
    fn tree(&self) -> &Tree {
        &self.entries
    }
}

/// It is stored as a map of its entries. Any indexes are the value of the empty key, which no entry
/// has.
impl Serialize for MapView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let has_indexes = !self.indexes.is_empty();
        let mut map =
            serializer.serialize_map(Some(self.entries.len() + usize::from(has_indexes)))?;
        if has_indexes {
            map.serialize_entry(&Key::default(), &self.indexes)?;
        }
        let mut entries = self.entries.iter_from(&[]);
        entries.try_for_each(|(key, value)| map.serialize_entry(&Blob(key), &Blob(value)))?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for MapView {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Loader)
    }
}

struct Loader;

impl<'de> Visitor<'de> for Loader {
    type Value = MapView;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the entries of a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<MapView, A::Error> {
        let mut view = MapView::default();
        while let Some(key) = map.next_key::<Key>()? {
            match key.as_ref() {
                [] => view.indexes = map.next_value()?,
                key => _ = view.entries.insert(key, map.next_value::<Value>()?.as_ref()),
            }
        }
        Ok(view)
    }
}
