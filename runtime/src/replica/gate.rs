//! What callers and playback tell each other without the replica's lock.
//!
//! All that a write asks is in one word, so playback does not hold writers up, nor they each other.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::playback::Playback;

const HAS_ENDED: u64 = 1 << 32;
const IS_DELETED: u64 = 1 << 33;
const IS_CONTENDED: u64 = 1 << 34;
const FLAG: u64 = 1 << 35;

/// The word is set under the replica's lock, so before anyone hears of the change.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Gate {
    word: AtomicU64,
    has_reader: AtomicBool,
}

impl Gate {
    pub(super) fn follow(&self, playback: &Playback) {
        let bits = [
            (IS_DELETED, playback.state.deleted),
            (IS_CONTENDED, playback.contention.is_high()),
            (FLAG, playback.view.as_ref().is_some_and(|view| view.flag())),
        ];
        let bits = bits.into_iter().filter_map(|(bit, is_set)| is_set.then_some(bit));
        let word = bits.sum::<u64>() | u64::from(playback.state.values_version);
        // A store would take the line from every writer's core.
        if self.word() != word {
            self.word.store(word, Ordering::Release);
        }
    }

    pub(super) fn end(&self) {
        self.word.fetch_or(HAS_ENDED, Ordering::Release);
    }

    #[inline]
    pub(super) fn note_reader(&self) {
        if !self.has_reader.load(Ordering::Relaxed) {
            self.has_reader.store(true, Ordering::Relaxed);
        }
    }

    /// Whether the view has been read since this was last asked.
    pub(super) fn take_reader(&self) -> bool {
        self.has_reader.swap(false, Ordering::Relaxed)
    }

    #[inline]
    fn word(&self) -> u64 {
        self.word.load(Ordering::Acquire)
    }

    #[inline]
    pub(super) fn is_live(&self) -> bool {
        self.word() & (HAS_ENDED | IS_DELETED) == 0
    }

    #[inline]
    pub(super) fn is_contended(&self) -> bool {
        self.word() & IS_CONTENDED != 0
    }

    #[inline]
    pub(crate) fn flag(&self) -> bool {
        self.word() & FLAG != 0
    }

    #[inline]
    pub(crate) fn values_version(&self) -> u32 {
        self.word() as u32
    }
}
