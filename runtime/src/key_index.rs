//! Finding the few writes that touch some keys, among many.

use std::collections::{BTreeMap, BTreeSet};

use crate::keys::{KeyBytes, Keys, PackedKeys, Span};

/// The keys of writes that are each named by a `T`. The least `T` is its default.
#[derive(Default)]
pub(crate) struct KeyIndex<T> {
    keys: BTreeSet<(KeyBytes, T)>,
    ranges: BTreeMap<T, Keys>,
}

impl<T: Copy + Ord> KeyIndex<T> {
    pub(crate) fn insert(&mut self, write: T, keys: PackedKeys<'_>) {
        for span in keys {
            match span {
                Span::Key(key) => drop(self.keys.insert((key.into(), write))),
                Span::Range(..) => {
                    self.ranges.entry(write).or_default().extend(&Keys::none().with(span));
                }
            }
        }
    }

    pub(crate) fn remove(&mut self, write: T, keys: PackedKeys<'_>) {
        for span in keys {
            match span {
                Span::Key(key) => drop(self.keys.remove(&(key.into(), write))),
                Span::Range(..) => drop(self.ranges.remove(&write)),
            }
        }
    }

    /// The writes from `since` on that overlap `span`, in no order, and perhaps more than once.
    pub(crate) fn overlapping(&self, span: Span<'_>, since: T) -> impl Iterator<Item = T> {
        let keys = self.keys.range((KeyBytes::from(span.first()), since)..);
        let keys = keys.take_while(move |(key, _)| span.contains(key)).map(|(_, write)| *write);
        let ranges =
            self.ranges.range(since..).filter(move |(_, keys)| keys.packed().overlaps(span));
        keys.filter(move |write| *write >= since).chain(ranges.map(|(write, _)| *write))
    }
}
