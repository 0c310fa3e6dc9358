//! What playback has lately seen of conflicts. It changes no outcome, and is in no checkpoint.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use crate::{Keys, Span, lock};

/// About how many of the latest commits count.
const MEMORY: u32 = 256;
const ALL_ABORT: u32 = 1 << 16;
const MAX_RIVALS: usize = 32;

#[derive(Default)]
pub(crate) struct Contention {
    /// The share of this runtime's commits that abort.
    aborts: u32,
    /// Keys that other runtimes have tried in vain to read and change.
    rivals: Mutex<VecDeque<Keys>>,
}

impl Contention {
    /// Counts a commit of this runtime that read something.
    pub(super) fn count(&mut self, holds: bool) {
        self.aborts -= self.aborts.div_ceil(MEMORY);
        self.aborts += if holds { 0 } else { ALL_ABORT / MEMORY };
    }

    /// Whether so many commits abort that avoiding it is worth some waiting and sorting.
    pub(crate) fn is_high(&self) -> bool {
        self.aborts > ALL_ABORT / 8
    }

    pub(super) fn add_rival(&mut self, span: Span<'_>) {
        let rivals = self.rivals.get_mut().unwrap_or_else(PoisonError::into_inner);
        let keys = Keys::none().with(span);
        if !rivals.contains(&keys) {
            rivals.truncate(MAX_RIVALS - 1);
            rivals.push_front(keys);
        }
    }

    /// Takes keys that another runtime has lost a race for, if some are `wanted`.
    pub(crate) fn take_rival(&self, wanted: impl Fn(&Keys) -> bool) -> Option<Keys> {
        let mut rivals = lock(&self.rivals);
        rivals.iter().position(wanted).and_then(|at| rivals.remove(at))
    }
}
