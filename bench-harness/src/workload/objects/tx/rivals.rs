//! Whether an abort can have had a cause.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

/// For each key, how many attempts to write it have begun, and how many have ended.
///
/// An abort is needless if no attempt to write what was read overlapped it. One that did overlap
/// may have changed nothing, so this finds needless aborts without proving that there are none.
pub(super) struct Rivals(Box<[Writers]>);

#[derive(Default)]
struct Writers {
    begun: AtomicU32,
    ended: AtomicU32,
}

/// A key that is about to be read.
#[derive(Clone, Copy)]
pub(super) struct Watch {
    key: usize,
    ended: u32,
}

impl Rivals {
    pub(super) fn new(keys: usize) -> Self {
        Self((0..keys).map(|_| Writers::default()).collect())
    }

    pub(super) fn begin_write(&self, key: usize) {
        self.0[key].begun.fetch_add(1, SeqCst);
    }

    pub(super) fn end_write(&self, key: usize) {
        self.0[key].ended.fetch_add(1, SeqCst);
    }

    pub(super) fn watch(&self, key: usize) -> Watch {
        Watch { key, ended: self.0[key].ended.load(SeqCst) }
    }

    /// Whether a write was under way at any time since the watch began.
    pub(super) fn disturbed(&self, watch: &Watch) -> bool {
        self.0[watch.key].begun.load(SeqCst) != watch.ended
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_overlapping_write_of_the_same_key_disturbs_a_read() {
        let rivals = Rivals::new(2);
        rivals.begin_write(0);
        let (during, other) = (rivals.watch(0), rivals.watch(1));
        rivals.end_write(0);
        let after = rivals.watch(0);
        assert_eq!([during, other, after].map(|it| rivals.disturbed(&it)), [true, false, false]);
        rivals.begin_write(0);
        assert!(rivals.disturbed(&after));
    }
}
