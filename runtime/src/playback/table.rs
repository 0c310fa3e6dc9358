//! The position of the last write to each key.
//!
//! Most snapshots are only a moment old, so the latest writes have small tables of their own that
//! stay in the processor's cache. They move to the large one together, which overlaps the cache
//! misses. No call takes long: the large table is in shards, which grow and are pruned one by one,
//! and while a checkpoint shares it the small ones wait.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use milonga_client::Offset;
use prefetch_index::prefetch_index;
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::Bytes;

use crate::ids::Position;
use crate::keys::KeyBytes;

/// The keys that about a thousand transactions write. Tests must reach it too.
const GENERATION: usize = if cfg!(test) { 3 } else { 7 << 9 };
/// Past this many generations, the large table is copied rather than waited for.
const MAX_GENERATIONS: usize = if cfg!(test) { 4 } else { 256 };
const SHARDS: usize = 64;
/// About as many writes as one call prunes, or as are sorted.
const STEP: usize = 4 * GENERATION;
const PREFETCHED: usize = 64;
const SHORT_KEY: usize = 22;

#[derive(Clone)]
enum StoredKey {
    Short(u8, [u8; SHORT_KEY]),
    Long(Box<[u8]>),
}

/// It has no padding, and at the usual sizes no allocation.
#[derive(Clone)]
struct Write {
    key: StoredKey,
    hash: u32,
    index: u32,
    offset: Offset,
}

impl Write {
    fn new(key: &[u8], hash: u32, Position { offset, index }: Position) -> Self {
        let mut short = [0; SHORT_KEY];
        let key = match short.get_mut(..key.len()).map(|room| room.copy_from_slice(key)) {
            Some(()) => StoredKey::Short(key.len() as u8, short),
            None => StoredKey::Long(key.into()),
        };
        Self { key, hash, index, offset }
    }

    fn key(&self) -> &[u8] {
        match &self.key {
            StoredKey::Short(len, bytes) => &bytes[..usize::from(*len)],
            StoredKey::Long(bytes) => bytes,
        }
    }

    fn position(&self) -> Position {
        Position { offset: self.offset, index: self.index }
    }
}

#[inline]
fn hash(hasher: &impl BuildHasher, key: &[u8]) -> u32 {
    let mut hasher = hasher.build_hasher();
    hasher.write(key);
    hasher.finish() as u32
}

/// A table takes its highest and its lowest bits. The shard has those between.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

fn shard_of(hash: u32) -> usize {
    (hash >> 19) as usize % SHARDS
}

#[derive(Clone, Default)]
struct Writes {
    table: HashTable<Write>,
    /// Above every position in it.
    end: Position,
}

impl Writes {
    #[inline]
    fn insert(&mut self, write: Write) {
        self.end = self.end.max(write.position().next());
        let is_same = |other: &Write| other.hash == write.hash && other.key() == write.key();
        match self.table.entry(widen(write.hash), is_same, |other| widen(other.hash)) {
            Entry::Occupied(last) => *last.into_mut() = write,
            Entry::Vacant(place) => _ = place.insert(write),
        }
    }

    fn has_since(&self, key: &[u8], hash: u32, since: Position) -> bool {
        let find = || self.table.find(widen(hash), |it| it.hash == hash && it.key() == key);
        since < self.end && find().is_some_and(|write| write.position() >= since)
    }

    fn drop_below(&mut self, floor: Position) {
        self.table.retain(|write| write.position() >= floor);
        self.table.shrink_to(self.table.len() * 2, |write| widen(write.hash));
    }
}

#[derive(Clone, Default)]
pub(super) struct VersionTable {
    hasher: foldhash::fast::RandomState,
    latest: Writes,
    /// Full tables, the oldest first.
    generations: VecDeque<Writes>,
    /// All that is older, once there is any.
    shards: Option<Arc<Vec<Writes>>>,
    /// Above every position in those.
    shards_end: Position,
    /// The first few shards may still have writes below this.
    floor: Position,
    unpruned: usize,
}

impl VersionTable {
    /// Positions do not fall from call to call.
    pub(super) fn insert(&mut self, key: &[u8], position: Position) {
        self.latest.insert(Write::new(key, hash(&self.hasher, key), position));
        if self.latest.table.len() == GENERATION {
            self.rotate();
        }
    }

    fn rotate(&mut self) {
        self.generations.push_back(std::mem::take(&mut self.latest));
        let is_shared = self.shards.as_ref().is_some_and(|shards| Arc::strong_count(shards) > 1);
        if is_shared && self.generations.len() < MAX_GENERATIONS {
            return;
        }
        // Two at a time, so that those which have waited are caught up with.
        for _ in 0..(self.generations.len() - 1).min(2) {
            let mut oldest = self.generations.pop_front().expect("there are that many");
            self.store(oldest.table.drain());
            self.latest = oldest;
        }
        self.prune();
    }

    fn store(&mut self, mut writes: impl Iterator<Item = Write>) {
        let shards = self.shards.get_or_insert_with(|| vec![Writes::default(); SHARDS].into());
        let shards = Arc::make_mut(shards);
        let mut group = Vec::<Write>::new();
        loop {
            group.extend(writes.by_ref().take(PREFETCHED));
            if group.is_empty() {
                break;
            }
            // Nothing in this loop waits for the round before, so its cache misses overlap.
            for write in &group {
                let last = shards[shard_of(write.hash)].table.find(widen(write.hash), |_| true);
                // It may lie on two lines.
                let last = last.map(std::slice::from_ref).unwrap_or_default();
                [0, 1].into_iter().for_each(|nth| prefetch_index(last, nth));
            }
            group.drain(..).for_each(|write| shards[shard_of(write.hash)].insert(write));
        }
        self.shards_end = shards.iter().map(|shard| shard.end).max().unwrap_or_default();
    }

    fn prune(&mut self) {
        let Some(shards) = self.shards.as_mut().and_then(Arc::get_mut) else { return };
        let mut work = 0;
        while self.unpruned > 0 && work < STEP {
            self.unpruned -= 1;
            work += shards[self.unpruned].table.len();
            shards[self.unpruned].drop_below(self.floor);
        }
    }

    pub(super) fn has_since(&self, key: &[u8], since: Position) -> bool {
        let hash = hash(&self.hasher, key);
        let has = |writes: &Writes| writes.has_since(key, hash, since);
        let shards = self.shards.as_ref().filter(|_| since < self.shards_end);
        has(&self.latest)
            || self.generations.iter().rev().take_while(|writes| since < writes.end).any(has)
            || shards.is_some_and(|shards| has(&shards[shard_of(hash)]))
    }

    /// The writes below `floor` go now, or in the course of the next inserts.
    pub(super) fn drop_below(&mut self, floor: Position) {
        self.latest.drop_below(floor);
        self.generations.retain(|writes| floor < writes.end);
        self.generations.iter_mut().take(1).for_each(|oldest| oldest.drop_below(floor));
        self.shards.take_if(|_| floor >= self.shards_end);
        (self.floor, self.unpruned) = (floor, SHARDS);
        self.prune();
    }

    /// Of two that have one key, the later has the later write.
    fn tables(&self) -> impl Iterator<Item = &HashTable<Write>> {
        let shards = self.shards.iter().flat_map(|shards| shards.iter());
        shards.chain(&self.generations).chain([&self.latest]).map(|writes| &writes.table)
    }

    /// It can give a key twice.
    pub(super) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.tables().flatten().map(Write::key)
    }

    /// It can count a key twice.
    pub(super) fn len(&self) -> usize {
        self.tables().map(HashTable::len).sum()
    }
}

/// Flat tuples, which spell out no field name. Of two with one key, the later counts.
impl Serialize for VersionTable {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut rows, mut writes) =
            (serializer.serialize_seq(Some(self.len()))?, self.tables().flatten());
        // So the bytes of a small checkpoint, as a simulation has, do not depend on the hasher's seed.
        let mut first = Vec::from_iter(writes.by_ref().take(STEP));
        first.sort_unstable_by_key(|write| (write.position(), write.key()));
        for write in first.into_iter().chain(writes) {
            rows.serialize_element(&(Bytes::new(write.key()), write.offset.0, write.index))?;
        }
        rows.end()
    }
}

impl<'de> Deserialize<'de> for VersionTable {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (rows, mut table) =
            (Vec::<(KeyBytes, u64, u32)>::deserialize(deserializer)?, Self::default());
        let hasher = table.hasher.clone();
        let write = |(key, offset, index): (KeyBytes, _, _)| {
            Write::new(&key, hash(&hasher, &key), Position { offset: Offset(offset), index })
        };
        if !rows.is_empty() {
            table.store(rows.into_iter().map(write));
        }
        Ok(table)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::encoding::{decode, encode};

    #[test]
    fn it_agrees_with_a_plain_map_through_floors_clones_and_checkpoints() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut table, mut model) = (VersionTable::default(), BTreeMap::new());
            let (mut floor, mut clones) = (0, Vec::new());
            let at = |number| Position::first_at(Offset(number));
            for now in 1..400 {
                let key = vec![random.u8(..20); random.choice([1, SHORT_KEY, 23]).unwrap()];
                match random.u8(..40) {
                    0 => table = decode(&encode(&table).unwrap()).unwrap(),
                    1 => clones.push(table.clone()),
                    2 => clones.clear(),
                    3 => {
                        floor = random.u64(floor..now);
                        table.drop_below(at(floor));
                    }
                    _ => {
                        table.insert(&key, at(now));
                        model.insert(key, now);
                    }
                }
                let since = random.u64(floor..=now);
                for (key, last) in &model {
                    assert_eq!(table.has_since(key, at(since)), *last >= since, "seed {seed}");
                }
            }
            table.drop_below(at(400));
            assert_eq!(table.len(), 0);
        }
    }
}
