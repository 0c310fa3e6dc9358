//! The position of the last write to each key.
//!
//! Most snapshots are only a moment old, so the latest writes have a table of their own that stays
//! in the processor's cache. They move to the large one together, which overlaps the cache misses.

use indexmap::IndexMap;
use milonga_client::Offset;
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ids::Position;
use crate::keys::KeyBytes;

/// Several times the keys that a few hundred transactions write. Tests must reach it too.
const RECENT_KEYS: usize = if cfg!(test) { 3 } else { 7 << 10 };

/// In the order of insertion, so that a checkpoint's bytes do not depend on the hasher's seed.
type Writes = IndexMap<KeyBytes, Position, foldhash::fast::RandomState>;

#[derive(Clone, Default)]
pub(super) struct VersionTable {
    recent: Writes,
    older: Writes,
    /// Above every position in `older`.
    older_end: Position,
}

impl VersionTable {
    /// Positions do not fall from call to call.
    pub(super) fn insert(&mut self, key: KeyBytes, position: Position) {
        self.recent.insert(key, position);
        if self.recent.len() == RECENT_KEYS {
            for (key, position) in self.recent.drain(..) {
                self.older.insert(key, position);
            }
            self.older_end = position.next();
        }
    }

    pub(super) fn has_since(&self, key: &[u8], since: Position) -> bool {
        let has = |writes: &Writes| writes.get(key).is_some_and(|at| *at >= since);
        has(&self.recent) || (since < self.older_end && has(&self.older))
    }

    pub(super) fn drop_below(&mut self, floor: Position) {
        self.recent.retain(|_, at| *at >= floor);
        self.older.retain(|_, at| *at >= floor);
        self.older.shrink_to(self.older.len() * 4);
    }

    /// It can give a key twice.
    pub(super) fn keys(&self) -> impl Iterator<Item = &KeyBytes> {
        self.older.keys().chain(self.recent.keys())
    }

    /// It can count a key twice.
    pub(super) fn len(&self) -> usize {
        self.older.len() + self.recent.len()
    }
}

/// Flat tuples, which spell out no field name. Of two with one key, the later counts.
impl Serialize for VersionTable {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut rows = serializer.serialize_seq(Some(self.len()))?;
        for (key, at) in self.older.iter().chain(&self.recent) {
            rows.serialize_element(&(key, at.offset.0, at.index))?;
        }
        rows.end()
    }
}

impl<'de> Deserialize<'de> for VersionTable {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let rows = Vec::<(KeyBytes, u64, u32)>::deserialize(deserializer)?.into_iter();
        let older: Writes = rows
            .map(|(key, offset, index)| (key, Position { offset: Offset(offset), index }))
            .collect();
        let older_end = older.values().max().map_or(Position::default(), |last| last.next());
        Ok(Self { recent: Writes::default(), older, older_end })
    }
}
