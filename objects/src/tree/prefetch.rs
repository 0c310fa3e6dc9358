//! Bringing the entries of several keys into the processor's cache together.
//!
//! A lookup waits for its leaf, and then for its entry. Here each loop is short and its rounds do not
//! depend on each other, so their cache misses overlap.

use std::hint::black_box;

use smallvec::SmallVec;

use super::Tree;

/// A smaller tree stays in the cache.
const LEAST_KEYS: usize = 4096;

impl Tree {
    pub(crate) fn prefetch(&self, keys: &[&[u8]]) {
        if self.len < LEAST_KEYS {
            return;
        }
        let leaves = SmallVec::<[_; 64]>::from_iter(keys.iter().map(|key| self.root.leaf_of(key)));
        black_box(leaves.iter().fold(0, |sum, leaf| sum ^ leaf.touch()));
        let entries = leaves.iter().zip(keys).map(|(leaf, key)| leaf.likely_entry(key));
        let entries = SmallVec::<[_; 64]>::from_iter(entries);
        let lines =
            |entry: &[u8]| [0, 64, entry.len().wrapping_sub(1)].map(|at| entry.get(at).copied());
        black_box(entries.into_iter().flat_map(lines).flatten().fold(0, |sum, byte| sum ^ byte));
    }
}
