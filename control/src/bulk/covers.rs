//! When a unit that is being given entries needs a cover.

use milonga_protocol::wire::{Batch, Offset};

/// Each gap between copied entries is a range in a unit's catalog until it is covered, and the
/// survivors of stream trims could fill that.
const GAPS_PER_COVER: usize = 512;

/// Counts the gaps in rising batches.
pub(crate) struct GapCounter {
    next: Offset,
    /// Since the last cover.
    gaps: usize,
}

impl GapCounter {
    pub(crate) fn new(start: Offset) -> Self {
        Self { next: start, gaps: 0 }
    }

    /// The offsets in a batch below which all must be stored and covered before more is written.
    /// `first_from` gives the first offset, from some other, that the unit could be given.
    pub(crate) fn covers(
        &mut self,
        batch: &Batch,
        first_from: impl Fn(Offset) -> Option<Offset>,
    ) -> Vec<Offset> {
        let mut covers = Vec::new();
        for stretch in batch.stretches() {
            self.gaps += usize::from(first_from(self.next) != Some(stretch.first));
            self.next = stretch.end();
            if self.gaps > GAPS_PER_COVER {
                covers.push(stretch.first);
                self.gaps = 0;
            }
        }
        covers
    }
}
