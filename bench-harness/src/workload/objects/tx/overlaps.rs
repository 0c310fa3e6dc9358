//! Whether an abort can have had a cause.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

/// For each key, how many attempts to write it have begun, and how many have ended.
///
/// An abort is needless if no attempt to write what was read overlapped it. One that did overlap
/// may have changed nothing, so this finds needless aborts without proving that there are none.
pub(super) struct WriteOverlaps(Box<[Writers]>);

#[derive(Default)]
struct Writers {
    begun: AtomicU32,
    ended: AtomicU32,
}

/// A key that is about to be read.
#[derive(Clone, Copy)]
pub(super) struct WatchedKey {
    key: usize,
    ended: u32,
}

impl WriteOverlaps {
    pub(super) fn new(keys: usize) -> Self {
        Self((0..keys).map(|_| Writers::default()).collect())
    }

    pub(super) fn begin_write(&self, key: usize) {
        self.0[key].begun.fetch_add(1, SeqCst);
    }

    pub(super) fn end_write(&self, key: usize) {
        self.0[key].ended.fetch_add(1, SeqCst);
    }

    pub(super) fn watch(&self, key: usize) -> WatchedKey {
        WatchedKey { key, ended: self.0[key].ended.load(SeqCst) }
    }

    /// Whether a write was under way at any time since the watch began.
    pub(super) fn disturbed(&self, watch: &WatchedKey) -> bool {
        self.0[watch.key].begun.load(SeqCst) != watch.ended
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_overlapping_write_of_the_same_key_disturbs_a_read() {
        let overlaps = WriteOverlaps::new(2);
        overlaps.begin_write(0);
        let (during, other) = (overlaps.watch(0), overlaps.watch(1));
        overlaps.end_write(0);
        let after = overlaps.watch(0);
        assert_eq!([during, other, after].map(|it| overlaps.disturbed(&it)), [true, false, false]);
        overlaps.begin_write(0);
        assert!(overlaps.disturbed(&after));
    }
}
