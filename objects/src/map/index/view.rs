//! The replicated part of a map's indexes.

use std::collections::BTreeMap;

use milonga_runtime::{Class, Keys, Page, Place};
use serde::{Deserialize, Serialize};

use super::conflict;
use crate::run::Run;
use crate::tree::Tree;
use crate::value::{Key, Value};

/// A write of an entry, with its keys in each index that its writer has declared.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::map) struct IndexedWrite {
    pub(in crate::map) key: Key,
    /// None removes the entry.
    pub(in crate::map) value: Option<Value>,
    pub(super) indexes: Vec<IndexChange>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct IndexChange {
    pub(super) index: String,
    pub(super) keys: Vec<Key>,
    /// Those that the entry had and no longer has. They decide only conflicts.
    pub(super) dropped: Vec<Key>,
}

/// A change to one index. One that has an id does nothing to another index of the same name.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::map) enum IndexOp {
    /// Begins an empty index, unless there is one.
    Define {
        is_unique: bool,
        shape: Option<Value>,
    },
    /// Indexes those of the entries that have not been written since they were read.
    Fill(u64, Vec<Filling>),
    /// Says that every entry from before the index has been filled in.
    Finish(u64),
    /// Removes the index, unless it has been built.
    Abandon(u64),
    Drop,
}

impl IndexOp {
    pub(in crate::map) fn class(&self) -> Class {
        match self {
            Self::Define { .. } | Self::Fill(..) => Class::Adds,
            Self::Finish(_) | Self::Abandon(_) | Self::Drop => Class::Frees,
        }
    }
}

/// The index keys of an entry that has none stored.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::map) struct Filling {
    pub(super) key: Key,
    /// The number of the write that left it unindexed. None if that came before the index.
    pub(super) write: Option<u64>,
    pub(super) keys: Vec<Key>,
}

/// All of an index but its contents.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Definition {
    /// The number of the update that defined it.
    pub(super) id: u64,
    pub(super) is_unique: bool,
    /// That of the type of its keys.
    pub(super) shape: Option<Value>,
    pub(super) is_built: bool,
    /// An index key that two entries had while a unique index was being built.
    pub(super) duplicate: Option<Key>,
}

/// Once it is built, each entry of the map is in either `keys` or `unindexed`.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct IndexView {
    pub(super) definition: Definition,
    /// A row is an index key and then an entry's key. Its value is the length of the first.
    rows: Tree,
    /// The index keys of each entry, by which its rows are removed.
    keys: Tree,
    /// The entries whose writers did not say their index keys, each with the number of that write.
    unindexed: Tree,
}

/// The key of the entry that a row leads to.
fn entry_of<'a>((row, length): (&'a [u8], &[u8])) -> &'a [u8] {
    postcard::from_bytes(length).ok().and_then(|length: usize| row.get(length..)).unwrap_or(&[])
}

fn packed(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a vector takes every write")
}

impl IndexView {
    fn empty(definition: Definition) -> Self {
        let (rows, keys, unindexed) = Default::default();
        Self { definition, rows, keys, unindexed }
    }

    /// Each row of a run, with the key of its entry.
    pub(super) fn rows<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        run.iter(&self.rows).map(|row| (row.0, entry_of(row)))
    }

    /// The key of each unindexed entry, with the number of its write.
    pub(super) fn unindexed(&self) -> impl Iterator<Item = (&[u8], Option<u64>)> {
        self.unindexed.iter_from(&[]).map(|(key, write)| (key, postcard::from_bytes(write).ok()))
    }

    /// For an entry that has no rows.
    pub(super) fn insert(&mut self, key: &Key, index_keys: &[Key]) {
        self.unindexed.remove(key.as_ref());
        self.keys.insert(key.as_ref(), &packed(index_keys));
        for index_key in index_keys.iter().map(Key::as_ref) {
            self.rows.insert(&[index_key, key.as_ref()].concat(), &packed(&index_key.len()));
        }
    }

    fn remove(&mut self, key: &Key) {
        let stored =
            self.keys.get(key).and_then(|keys| postcard::from_bytes::<Vec<Key>>(keys).ok());
        for index_key in stored.unwrap_or_default() {
            self.rows.remove(&[index_key.as_ref(), key.as_ref()].concat());
        }
        self.keys.remove(key.as_ref());
        self.unindexed.remove(key.as_ref());
    }

    fn fill(&mut self, Filling { key, write, keys }: Filling, entries: &Tree) {
        // Any write since would have removed the entry, indexed it or left another number.
        let is_unchanged = entries.contains_key(&key)
            && !self.keys.contains_key(&key)
            && self.unindexed.get(&key) == write.map(|write| packed(&write)).as_deref();
        if !is_unchanged {
            return;
        }
        if let Definition { is_unique: true, is_built: false, duplicate: None, .. } =
            self.definition
        {
            let is_taken = |it: &&Key| self.rows(&Run::of(it.as_ref())).next().is_some();
            self.definition.duplicate = keys.iter().find(is_taken).cloned();
        }
        self.insert(&key, &keys);
    }
}

/// A map's indexes, by name.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::map) struct Indexes(pub(super) BTreeMap<String, IndexView>);

impl Indexes {
    pub(in crate::map) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(in crate::map) fn weight(&self) -> u64 {
        self.0.values().flat_map(|it| [&it.rows, &it.keys, &it.unindexed]).map(Tree::weight).sum()
    }

    pub(super) fn definitions(&self) -> BTreeMap<String, Definition> {
        self.0.iter().map(|(name, index)| (name.clone(), index.definition.clone())).collect()
    }

    /// Removes the rows of an entry that is being removed, or being put at a place.
    pub(in crate::map) fn unindex(&mut self, key: &Key, put: Option<Place>) {
        for index in self.0.values_mut() {
            index.remove(key);
            if let Some(place) = put {
                index.unindexed.insert(key.as_ref(), &packed(&place.number()));
            }
        }
    }

    /// Adds the rows of an entry that has just been written.
    pub(in crate::map) fn index(&mut self, write: &IndexedWrite) {
        for change in write.indexes.iter().filter(|_| write.value.is_some()) {
            if let Some(index) = self.0.get_mut(&change.index) {
                index.insert(&write.key, &change.keys);
            }
        }
    }

    pub(in crate::map) fn clear(&mut self) {
        self.0.values_mut().for_each(|index| *index = IndexView::empty(index.definition.clone()));
    }

    /// Says whether there was such an index.
    pub(in crate::map) fn apply(
        &mut self,
        name: String,
        change: IndexOp,
        entries: &Tree,
        place: Place,
    ) -> bool {
        let Some(index) = self.0.get_mut(&name) else {
            if let IndexOp::Define { is_unique, shape } = change {
                let (id, is_built) = (place.number(), entries.len() == 0);
                let definition = Definition { id, is_unique, shape, is_built, duplicate: None };
                self.0.insert(name, IndexView::empty(definition));
            }
            return false;
        };
        let Definition { id: own, is_built, .. } = index.definition;
        match change {
            IndexOp::Fill(id, fillings) if id == own => {
                fillings.into_iter().for_each(|filling| index.fill(filling, entries));
            }
            IndexOp::Finish(id) if id == own => {
                index.definition.is_built = index.definition.duplicate.is_none();
            }
            IndexOp::Abandon(id) if id == own && !is_built => drop(self.0.remove(&name)),
            IndexOp::Drop => drop(self.0.remove(&name)),
            _ => {}
        }
        true
    }

    /// What a lookup needs. `needs` is told the key of each entry that must go with that.
    pub(in crate::map) fn page(
        &self,
        keys: &Keys,
        page: Page,
        mut needs: impl FnMut(&[u8]),
    ) -> Self {
        if !keys.spans().any(|span| span == conflict::DEFINITIONS) {
            return Self::default();
        }
        let mut part_of = |name: &str, index: &IndexView| {
            let mut part = IndexView::empty(index.definition.clone());
            let mut spans =
                keys.spans().filter_map(|span| conflict::rows_in(name, span)).peekable();
            if spans.peek().is_some() {
                part.unindexed = index.unindexed.clone();
            }
            let mut add = |row: &[u8], length: &[u8]| {
                let key = entry_of((row, length));
                part.rows.insert(row, length);
                part.keys.insert(key, index.keys.get(&key.into()).unwrap_or_default());
                needs(key);
            };
            if !index.rows.visit_pages(spans, page, &mut add) {
                index.rows.iter_from(&[]).for_each(|(row, length)| add(row, length));
            }
            part.unindexed().for_each(|(key, _)| needs(key));
            part
        };
        Self(self.0.iter().map(|(name, index)| (name.clone(), part_of(name, index))).collect())
    }
}
