//! The keys that part a branch's children.

use prefetch_index::prefetch_index;

use super::node::FANOUT;
use crate::value::Key;

/// The heads in one cache line.
const GROUP: usize = 8;

/// Rising keys. A search compares integers, and reads a key only to break a tie. All that it reads
/// but one group comes first.
#[derive(Clone, Default)]
#[repr(C)]
pub(super) struct Floors {
    keys: Vec<Key>,
    /// How many bytes they all start with.
    shared: usize,
    /// If those are few, their mask in a key's head, and their bits.
    start: Option<(u64, u64)>,
    /// The last head of each group but the last.
    pivots: [u64; FANOUT / GROUP - 1],
    /// The eight bytes of each after those, and then the greatest number.
    heads: [[u64; GROUP]; FANOUT / GROUP],
}

/// Padded with zeros, so that a lesser key never has a greater head.
#[inline]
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

    /// How many are at or below `key`. `near` is first given a number that is seldom much less.
    #[inline]
    pub(super) fn rank(&self, key: &[u8], near: impl FnOnce(usize)) -> usize {
        let Some(first) = self.keys.first() else { return 0 };
        let rest = key.get(self.shared..).filter(|_| match self.start {
            Some((mask, start)) => head(key) & mask == start,
            None => key.starts_with(&first.as_ref()[..self.shared]),
        });
        let Some(rest) = rest else {
            return if key < first.as_ref() { 0 } else { self.keys.len() };
        };
        let head = head(rest);
        let group = self.pivots.partition_point(|pivot| *pivot < head);
        near(group * GROUP);
        let below = group * GROUP + self.heads[group].partition_point(|other| *other < head);
        let rest = self.heads.as_flattened()[..self.keys.len()][below..].iter();
        match rest.take_while(|other| **other == head).count() {
            0 => below,
            ties => below + self.keys[below..][..ties].partition_point(|it| it.as_ref() <= key),
        }
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        [0, self.pivots.len() - 1].into_iter().for_each(|at| prefetch_index(&self.pivots[..], at));
    }

    /// Changes the keys, which must go on rising, and be no more than [`FANOUT`].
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
        let mut heads = self.keys.iter().map(|key| head(&key.as_ref()[self.shared..]));
        self.heads.as_flattened_mut().fill_with(|| heads.next().unwrap_or(u64::MAX));
        self.pivots = std::array::from_fn(|group| self.heads[group][GROUP - 1]);
    }
}
