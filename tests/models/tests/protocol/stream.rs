//! Reading the one stream, past the gaps that backpointers show to be clear of it.

use std::ops::Range;

use crate::cluster::{Cluster, Epoch, OFFSETS, Offset};
use crate::entry::Value;
use crate::reads::Reads;
use crate::scope::{Bug, Scope};

/// A run up to a tail or a token, in one epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Pass {
    epoch: Epoch,
    next: Offset,
    /// The sequencer has said that the stream has nothing from here to the end.
    backpointer: Offset,
    end: Offset,
}

impl Pass {
    pub(crate) fn new(epoch: Epoch, next: Offset, clear: Range<Offset>) -> Self {
        Self { epoch, next, backpointer: clear.start, end: clear.end }
    }

    pub(crate) fn is_over(self) -> bool {
        self.next >= self.end
    }

    /// Passes one offset, and says whether it holds an entry of the stream. None at a gap that is
    /// not clear, which waits for its writer or a fill.
    pub(crate) fn step(&mut self, cluster: &Cluster, reads: &Reads) -> Option<bool> {
        let offset = self.next;
        let chain = cluster.chain(self.epoch, offset);
        let mut stores = chain.units().map(|unit| &cluster.stores[unit]);
        let is_clear = offset >= self.backpointer
            || stores.any(|store| store.serves(self.epoch) && store.is_clear(offset));
        self.next += 1;
        Some(!is_clear && reads.get(cluster, self.epoch, offset)?.is_on_stream())
    }
}

/// It starts at the start of the log, and follows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct StreamReader {
    pass: Pass,
    /// It has seen all below here, in every epoch. Above, it has only one sequencer's word.
    firm: Offset,
    pub(crate) delivered: [bool; OFFSETS],
}

impl StreamReader {
    pub(crate) fn step(&mut self, cluster: &Cluster, reads: &Reads) -> Option<()> {
        let Pass { epoch, next, .. } = self.pass;
        if self.pass.is_over() {
            let sequencer = Some(cluster.sequencers[epoch]).filter(|it| it.tail > next)?;
            self.pass = Pass::new(epoch, next, sequencer.backpointer..sequencer.tail);
        } else {
            self.delivered[next] = self.pass.step(cluster, reads)?;
            if self.delivered[next] || next < cluster.layouts[epoch].base {
                self.firm = next + 1;
            }
        }
        Some(())
    }

    /// Moves to the latest layout, which may grant again the offsets from its base up.
    pub(crate) fn retry(&mut self, scope: &Scope, cluster: &Cluster) -> Option<()> {
        let Pass { epoch, next, .. } = Some(self.pass).filter(|it| it.epoch < cluster.epoch)?;
        if scope.has_bug(Bug::ClaimOutlivesEpoch) {
            self.firm = next;
        } else if epoch + 1 == cluster.epoch {
            self.firm = self.firm.max(next.min(cluster.layout().base));
        }
        self.pass = Pass::new(cluster.epoch, self.firm, 0..0);
        Some(())
    }

    /// Whether it has gone past a final entry of the stream without delivering it.
    pub(crate) fn has_missed(&self, offset: Offset, value: Value) -> bool {
        let is_of_its_time = value.part().is_some_and(|part| part.epoch() <= self.pass.epoch);
        let passed = if is_of_its_time { self.pass.next } else { self.firm };
        value.is_on_stream() && offset < passed && !self.delivered[offset]
    }

    /// Whether it has gone past an offset that no unit holds, for good.
    pub(crate) fn has_skipped_gap(&self, cluster: &Cluster) -> bool {
        (0..self.firm).any(|offset| cluster.serving(offset).all(|it| it.slots[offset].is_gap()))
    }
}
