//! A transaction's updates of one object.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::encoding::USUAL_SIZE;
use crate::ids::ObjectId;
use crate::key_index::KeyIndex;
use crate::keys::PackedKeys;
use crate::record::{ObjectWrite, Version};
use crate::{Class, Error, Keys, Object};

/// Room is made at once for this many updates.
const USUAL_COUNT: usize = 4;

#[derive(Default)]
pub(super) struct PendingUpdates {
    rows: Vec<Row>,
    /// The updates, one after another.
    bytes: Vec<u8>,
    /// All that they write, and how many they are. These outlast the updates themselves.
    pub(super) keys: Keys,
    pub(super) count: usize,
    /// Of the first so many. It is built only when a read follows a write.
    index: Option<Box<(KeyIndex<usize>, usize)>>,
}

/// One update, and where its parts are.
struct Row {
    keys: Range<usize>,
    bytes: Range<usize>,
    version: Version,
    class: Class,
}

impl PendingUpdates {
    /// Gives the bytes that the update takes.
    pub(super) fn push<O: Object>(
        &mut self,
        update: &O::Update,
        values: u32,
    ) -> Result<usize, Error> {
        if self.rows.is_empty() {
            self.rows = Vec::with_capacity(USUAL_COUNT);
            self.bytes = Vec::with_capacity(USUAL_COUNT * USUAL_SIZE);
        }
        let (keys, bytes) = (self.keys.packed().size(), self.bytes.len());
        O::encode(update, &mut self.bytes)?;
        self.keys.extend(&O::keys(update));
        let (keys, bytes) = (keys..self.keys.packed().size(), bytes..self.bytes.len());
        let (size, version) = (keys.len() + bytes.len(), Version { object: O::VERSION, values });
        self.rows.push(Row { keys, bytes, version, class: O::class(update) });
        self.count += 1;
        Ok(size)
    }

    pub(super) fn bytes(&self, update: usize) -> &[u8] {
        &self.bytes[self.rows[update].bytes.clone()]
    }

    fn keys_of(&self, update: usize) -> PackedKeys<'_> {
        self.keys.added(self.rows[update].keys.clone())
    }

    pub(super) fn writes(&self, object: ObjectId) -> impl Iterator<Item = ObjectWrite<'_>> {
        self.rows.iter().enumerate().map(move |(nth, &Row { version, class, .. })| ObjectWrite {
            object,
            keys: self.keys_of(nth),
            version,
            update: Some(self.bytes(nth)),
            class,
        })
    }

    /// Drops the updates, once they have been sent.
    pub(super) fn release(&mut self) {
        (self.rows, self.bytes, self.index) = Default::default();
    }

    /// The updates that may write any of `keys`, in order.
    #[inline]
    pub(super) fn touching(&mut self, keys: &Keys) -> Vec<usize> {
        if self.rows.is_empty() { Vec::new() } else { self.search(keys).into_iter().collect() }
    }

    fn search(&mut self, keys: &Keys) -> BTreeSet<usize> {
        let (index, indexed) = &mut **self.index.get_or_insert_default();
        for (number, row) in self.rows.iter().enumerate().skip(*indexed) {
            index.insert(number, self.keys.added(row.keys.clone()));
        }
        *indexed = self.rows.len();
        keys.spans().flat_map(|span| index.overlapping(span, 0)).collect()
    }

    /// The updates that `keys` depend on, if any, with all the keys that those depend on in turn.
    #[inline]
    pub(super) fn bearing_on(&mut self, keys: &Keys) -> Option<(Keys, Vec<usize>)> {
        if self.rows.is_empty() { None } else { self.trace(keys) }
    }

    fn trace(&mut self, keys: &Keys) -> Option<(Keys, Vec<usize>)> {
        let mut open = self.search(keys);
        let (index, _) = self.index.as_deref().filter(|_| !open.is_empty())?;
        let (mut needed, mut updates) = (keys.clone(), Vec::new());
        let mut followed: BTreeSet<_> = keys.spans().collect();
        // From the last back, so a span is followed when the most updates are still before it.
        while let Some(last) = open.pop_last() {
            updates.push(last);
            for span in self.keys_of(last).filter(|span| followed.insert(*span)) {
                needed = needed.with(span);
                open.extend(index.overlapping(span, 0).filter(|update| *update < last));
            }
        }
        updates.reverse();
        Some((needed, updates))
    }
}
