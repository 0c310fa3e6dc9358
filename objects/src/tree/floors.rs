//! The keys that part a branch's children.

use crate::value::Key;

/// Rising keys. A search compares integers, and reads a key only to break a tie.
#[derive(Clone, Default)]
pub(super) struct Floors {
    keys: Vec<Key>,
    /// How many bytes they all start with.
    shared: usize,
    /// If those are few, their mask in a key's head, and their bits.
    start: Option<(u64, u64)>,
    /// The eight bytes of each after those.
    heads: Vec<u64>,
}

/// Padded with zeros, so that a lesser key never has a greater head.
fn head(rest: &[u8]) -> u64 {
    let padded = || std::array::from_fn(|nth| rest.get(nth).copied().unwrap_or(0));
    u64::from_be_bytes(rest.first_chunk().copied().unwrap_or_else(padded))
}

impl Floors {
    pub(super) fn new(keys: Vec<Key>) -> Self {
        let mut floors = Self { keys, ..Self::default() };
        floors.index();
        floors
    }

    /// How many are at or below `key`.
    pub(super) fn rank(&self, key: &[u8]) -> usize {
        let Some(first) = self.keys.first() else { return 0 };
        let rest = key.get(self.shared..).filter(|_| match self.start {
            Some((mask, start)) => head(key) & mask == start,
            None => key.starts_with(&first.as_ref()[..self.shared]),
        });
        let Some(rest) = rest else {
            return if key < first.as_ref() { 0 } else { self.keys.len() };
        };
        let head = head(rest);
        let below = self.heads.partition_point(|other| *other < head);
        let ties = self.heads[below..].iter().take_while(|other| **other == head).count();
        if ties == 0 {
            return below;
        }
        below + self.keys[below..below + ties].partition_point(|floor| floor.as_ref() <= key)
    }

    /// Changes the keys, which must go on rising.
    pub(super) fn edit<R>(&mut self, edit: impl FnOnce(&mut Vec<Key>) -> R) -> R {
        let result = edit(&mut self.keys);
        self.index();
        result
    }

    fn index(&mut self) {
        self.shared = self.keys.first().zip(self.keys.last()).map_or(0, |(first, last)| {
            first.as_ref().iter().zip(last.as_ref()).take_while(|(a, b)| a == b).count()
        });
        let mask = (self.shared < 8).then(|| !(u64::MAX >> (8 * self.shared)));
        self.start =
            mask.zip(self.keys.first()).map(|(mask, key)| (mask, head(key.as_ref()) & mask));
        self.heads.clear();
        self.heads.extend(self.keys.iter().map(|key| head(&key.as_ref()[self.shared..])));
    }
}
