//! One stream's shared state.

use std::sync::atomic::Ordering::{Acquire, Release};

use milonga_protocol::wire::limits::BACKPOINTERS;
use milonga_protocol::wire::{Backpointers, Offset};

use crate::sync::AtomicU64;
use crate::watchers::Watchers;

/// A stream's backpointers, as of the last grant that was installed.
#[derive(Default)]
pub(crate) struct StreamSlot {
    /// Newest first. Each is an offset plus one, or zero for none.
    words: [AtomicU64; BACKPOINTERS],
    pub(crate) watchers: Watchers,
}

impl StreamSlot {
    /// Installs backpointers, given newest first.
    ///
    /// A stream's nth newest offset only ever rises. So any number of cores can install the same
    /// grant, and one that does so long after later grants changes nothing.
    pub(crate) fn raise(&self, offsets: impl Iterator<Item = Offset>) {
        for (word, offset) in self.words.iter().zip(offsets) {
            word.fetch_max(offset.0 + 1, Release);
        }
    }

    /// The backpointers, which may be a mixture while a grant is being installed.
    ///
    /// The newest word is written first and read last. So a result with any part of a grant has a
    /// newest offset from that grant or a later one, which is how a reader can tell.
    pub(crate) fn read(&self) -> Backpointers {
        let mut backpointers = Backpointers::default();
        for offset in self.words.iter().rev().filter_map(|word| word.load(Acquire).checked_sub(1)) {
            backpointers.push(Offset(offset));
        }
        backpointers
    }
}
