//! A few neighbouring entries, packed into one buffer.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;

use prefetch_index::prefetch_index;

use super::order_cache::OrderCache;
use super::prefetch::fetch;

/// A leaf splits when it gets this many entries.
const ENTRIES: usize = 32;
/// It also splits past this many bytes, which bounds what one write moves or copies.
const BYTES: usize = 16 << 10;
/// The room that is added when the buffer must grow. Doubling would waste a quarter of a map.
const SLACK: usize = 256;

#[derive(Clone, Default)]
#[repr(C)]
pub(super) struct Leaf {
    /// Each key and then its value, in order.
    data: Vec<u8>,
    len: usize,
    /// A byte of each key's hash, so that finding a key reads only its own part of `data`.
    tags: [u8; ENTRIES],
    /// Where each key ends, and where its value does.
    ends: [(u32, u32); ENTRIES],
    pub(super) checked: OrderCache,
}

fn tag(key: &[u8]) -> u8 {
    let mut hasher = foldhash::fast::FixedState::default().build_hasher();
    hasher.write(key);
    hasher.finish() as u8
}

/// A bit for each of the tags that equals this one.
fn matches(tags: [u8; 8], tag: u8) -> u64 {
    const LOW: u64 = u64::from_le_bytes([0x7f; 8]);
    let differences = u64::from_le_bytes(tags) ^ u64::from_le_bytes([tag; 8]);
    // Only a zero byte keeps its top bit, and the product gathers those bits in its highest byte.
    let zeros = !(((differences & LOW) + LOW) | differences | LOW);
    (zeros >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56
}

impl Leaf {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    fn start(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |before| self.ends[before].1 as usize)
    }

    pub(super) fn key(&self, index: usize) -> &[u8] {
        &self.data[self.start(index)..self.ends[index].0 as usize]
    }

    pub(super) fn value(&self, index: usize) -> &[u8] {
        &self.data[self.ends[index].0 as usize..self.ends[index].1 as usize]
    }

    pub(super) fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.find(key).map(|index| self.value(index))
    }

    pub(super) fn find(&self, key: &[u8]) -> Option<usize> {
        self.candidates(key).find(|&index| {
            fetch(self.entry(index));
            self.key(index) == key
        })
    }

    /// The entries that have the key's tag. All tags are compared at once, with no branch to guess.
    #[inline]
    fn candidates(&self, key: &[u8]) -> impl Iterator<Item = usize> + use<> {
        let (tag, eights) = (tag(key), self.tags.as_chunks().0.iter());
        let all = eights.rfold(0, |all, eight| all << 8 | matches(*eight, tag));
        let mut left = all & ((1 << self.len) - 1);
        std::iter::from_fn(move || {
            let index = (left != 0).then(|| left.trailing_zeros() as usize)?;
            left &= left - 1;
            Some(index)
        })
    }

    /// Asks for the cache lines that are not in `data`.
    #[inline]
    pub(super) fn prefetch(&self) {
        fetch(&self.ends);
        prefetch_index(&self.ends[..], ENTRIES - 1);
        prefetch_index(&self.tags[..], 0);
        prefetch_index(std::slice::from_ref(&self.data), 0);
    }

    /// Asks for those of what is probably the key's entry.
    pub(super) fn prefetch_entry(&self, key: &[u8]) {
        self.candidates(key).take(1).for_each(|index| fetch(self.entry(index)));
    }

    fn entry(&self, index: usize) -> &[u8] {
        &self.data[self.start(index)..self.ends[index].1 as usize]
    }

    /// How many keys are below this one.
    pub(super) fn rank(&self, key: &[u8]) -> usize {
        let (mut low, mut high) = (0, self.len);
        while low < high {
            let middle = low.midpoint(high);
            if self.key(middle) < key { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// Sets the key's value, and gives the length of the one that it had.
    pub(super) fn insert(&mut self, key: &[u8], value: &[u8]) -> Option<usize> {
        let found = self.find(key);
        let index = found.unwrap_or_else(|| {
            self.checked = OrderCache::default();
            let index = self.rank(key);
            let start = self.start(index);
            self.tags.copy_within(index..self.len, index + 1);
            self.ends.copy_within(index..self.len, index + 1);
            self.len += 1;
            self.replace(start..start, key, index + 1);
            let end = (start + key.len()) as u32;
            (self.tags[index], self.ends[index]) = (tag(key), (end, end));
            index
        });
        let (start, end) = self.ends[index];
        self.replace(start as usize..end as usize, value, index + 1);
        self.ends[index].1 = start + value.len() as u32;
        found.map(|_| (end - start) as usize)
    }

    /// Gives the length of the entry's value.
    pub(super) fn remove(&mut self, index: usize) -> usize {
        let old = self.value(index).len();
        self.checked = OrderCache::default();
        self.replace(self.start(index)..self.ends[index].1 as usize, &[], index + 1);
        self.tags.copy_within(index + 1..self.len, index);
        self.ends.copy_within(index + 1..self.len, index);
        self.len -= 1;
        old
    }

    /// Puts `bytes` in place of `range`, and moves the entries from `later` on to suit.
    fn replace(&mut self, range: Range<usize>, bytes: &[u8], later: usize) {
        let (old_len, end) = (self.data.len(), range.start + bytes.len());
        if end != range.end {
            let new_len = old_len - range.len() + bytes.len();
            if new_len > self.data.capacity() {
                self.data.reserve_exact(new_len - old_len + SLACK);
            }
            self.data.resize(old_len.max(new_len), 0);
            self.data.copy_within(range.end..old_len, end);
            self.data.truncate(new_len);
            if self.data.capacity() > 2 * (new_len + SLACK) {
                self.data.shrink_to_fit();
            }
            let shift = (end as u32).wrapping_sub(range.end as u32);
            for (key, value) in &mut self.ends[later..self.len] {
                (*key, *value) = (key.wrapping_add(shift), value.wrapping_add(shift));
            }
        }
        self.data[range.start..end].copy_from_slice(bytes);
    }

    pub(super) fn is_overfull(&self) -> bool {
        self.len == ENTRIES || (self.data.len() > BYTES && self.len > 1)
    }

    /// Gives up its later half.
    pub(super) fn split(&mut self) -> Self {
        let keep = self.len / 2;
        let mut later = Self::default();
        later.extend(self, keep..self.len);
        self.data.truncate(self.start(keep));
        self.data.shrink_to_fit();
        self.len = keep;
        later
    }

    /// Whether it and its neighbour would together fill no more than half a leaf.
    pub(super) fn fits_with(&self, next: &Self) -> bool {
        self.len + next.len <= ENTRIES / 2 && self.data.len() + next.data.len() <= BYTES / 2
    }

    /// Appends entries of a leaf whose keys are all higher.
    pub(super) fn extend(&mut self, from: &Self, entries: Range<usize>) {
        self.checked = OrderCache::default();
        self.data.reserve_exact(from.start(entries.end) - from.start(entries.start));
        for index in entries {
            self.data.extend_from_slice(from.key(index));
            let key_end = self.data.len() as u32;
            self.data.extend_from_slice(from.value(index));
            self.ends[self.len] = (key_end, self.data.len() as u32);
            self.tags[self.len] = from.tags[index];
            self.len += 1;
        }
    }
}
