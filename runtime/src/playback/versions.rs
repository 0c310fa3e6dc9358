//! When each key was last written.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::table::VersionTable;
use crate::ids::Position;
use crate::keys::{KeyBytes, Keys, PackedKeys, Span};

/// The applied writes since a floor. A deleted key is as any other that was written.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Versions {
    /// Every key counts as written just below this.
    floor: Position,
    /// Above every write.
    ceiling: Position,
    keys: VersionTable,
    /// In rising order.
    ranges: Vec<(Position, Keys)>,
    /// The same keys in order. Most objects never have a range read, and never pay for this.
    #[serde(skip)]
    sorted: OnceLock<BTreeSet<KeyBytes>>,
}

impl Versions {
    /// Notes a write. Positions do not fall from call to call.
    pub(crate) fn write(&mut self, keys: PackedKeys<'_>, position: Position) {
        for span in keys {
            self.ceiling = position.next();
            match span {
                Span::Key(key) => {
                    self.keys.insert(key, position);
                    if let Some(sorted) = self.sorted.get_mut() {
                        sorted.insert(key.into());
                    }
                }
                Span::ALL => self.raise_floor(position.next()),
                Span::Range(..) => self.ranges.push((position, Keys::none().with(span))),
            }
        }
    }

    /// Whether any of the keys has been written at `since` or later, or may have been.
    #[inline]
    pub(crate) fn changed(&self, keys: PackedKeys<'_>, since: Position) -> bool {
        since < self.ceiling.max(self.floor) && self.first_changed(keys, since).is_some()
    }

    /// The first of the keys that has.
    pub(crate) fn first_changed<'a>(
        &self,
        mut keys: PackedKeys<'a>,
        since: Position,
    ) -> Option<Span<'a>> {
        if since >= self.ceiling.max(self.floor) {
            return None;
        }
        let is_recent = |key: &[u8]| self.keys.has_since(key, since);
        let ranges = &self.ranges[self.ranges.partition_point(|(at, _)| *at < since)..];
        keys.find(|&span| {
            since < self.floor
                || ranges.iter().any(|(_, range)| range.packed().overlaps(span))
                || match span {
                    Span::Key(key) => is_recent(key),
                    Span::ALL => true,
                    Span::Range(start, _) => {
                        let sorted =
                            self.sorted.get_or_init(|| self.keys.keys().map(Into::into).collect());
                        let from =
                            sorted.range::<[u8], _>((Bound::Included(start), Bound::Unbounded));
                        from.take_while(|key| span.contains(key)).any(|key| is_recent(key))
                    }
                }
        })
    }

    pub(crate) fn floor(&self) -> Position {
        self.floor
    }

    /// Drops the versions below `floor`.
    pub(crate) fn raise_floor(&mut self, floor: Position) {
        if floor > self.floor {
            self.floor = floor;
            self.keys.drop_below(floor);
            self.ranges.retain(|(at, _)| *at >= floor);
            self.sorted.take();
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.keys.len() + self.ranges.len()
    }
}

impl Clone for Versions {
    fn clone(&self) -> Self {
        let (keys, ranges) = (self.keys.clone(), self.ranges.clone());
        Self { keys, ranges, sorted: OnceLock::new(), ..*self }
    }
}
