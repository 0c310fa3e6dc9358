//! A transaction's updates of one object.

use std::collections::BTreeSet;

use crate::Keys;
use crate::key_index::KeyIndex;
use crate::record::Encoded;

#[derive(Default)]
pub(super) struct PendingUpdates {
    pub(super) updates: Vec<Encoded>,
    /// All that they write, and how many they are. These outlast the updates themselves.
    pub(super) keys: Keys,
    pub(super) count: usize,
    /// Built only when a read follows a write.
    index: KeyIndex<usize>,
    indexed: usize,
}

impl PendingUpdates {
    pub(super) fn push(&mut self, update: Encoded) {
        self.keys.extend(&update.keys);
        self.count += 1;
        self.updates.push(update);
    }

    pub(super) fn bytes(&self, update: usize) -> &[u8] {
        &self.updates[update].bytes
    }

    /// The updates that may write any of `keys`.
    pub(super) fn touching(&mut self, keys: &Keys) -> BTreeSet<usize> {
        if self.updates.is_empty() {
            return BTreeSet::new();
        }
        for (number, update) in self.updates.iter().enumerate().skip(self.indexed) {
            self.index.insert(number, update.keys.packed());
        }
        self.indexed = self.updates.len();
        keys.spans().flat_map(|span| self.index.overlapping(span, 0)).collect()
    }

    /// The updates that `keys` depend on, if any, with all the keys that those depend on in turn.
    pub(super) fn bearing_on(&mut self, keys: &Keys) -> Option<(Keys, Vec<usize>)> {
        let mut open = self.touching(keys);
        if open.is_empty() {
            return None;
        }
        let (mut needed, mut updates) = (keys.clone(), Vec::new());
        let mut followed: BTreeSet<_> = keys.spans().collect();
        // From the last back, so a span is followed when the most updates are still before it.
        while let Some(last) = open.pop_last() {
            updates.push(last);
            for span in self.updates[last].keys.spans().filter(|span| followed.insert(*span)) {
                needed = needed.with(span);
                open.extend(self.index.overlapping(span, 0).filter(|update| *update < last));
            }
        }
        updates.reverse();
        Some((needed, updates))
    }
}
