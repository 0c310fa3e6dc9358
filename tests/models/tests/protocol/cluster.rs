//! The units, the layout store and the sequencers.

use std::ops::Deref;

use crate::scope::{Bug, Scope};
use crate::unit::Store;

/// The most that any scope has of each.
pub(crate) const OFFSETS: usize = 3;
pub(crate) const UNITS: usize = 3;
pub(crate) const EPOCHS: usize = 3;

pub(crate) type Offset = usize;
pub(crate) type Unit = usize;
/// The number of a slot in the layout store.
pub(crate) type Epoch = usize;

/// Head first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Chain {
    units: [Unit; UNITS],
    len: usize,
}

impl Chain {
    pub(crate) fn of(units: impl Iterator<Item = Unit>) -> Self {
        let mut chain = Self::default();
        for unit in units {
            chain.units[chain.len] = unit;
            chain.len += 1;
        }
        chain
    }

    pub(crate) fn units(&self) -> impl Iterator<Item = Unit> {
        self.iter().copied()
    }

    pub(crate) fn last_unit(&self) -> Unit {
        self[self.len - 1]
    }
}

impl Deref for Chain {
    type Target = [Unit];

    fn deref(&self) -> &[Unit] {
        &self.units[..self.len]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub(crate) base: Offset,
    pub(crate) chains: [Chain; OFFSETS],
}

/// One epoch's. A deposed one goes on granting tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Sequencer {
    pub(crate) tail: Offset,
    /// From here up, it has granted nothing on the stream.
    pub(crate) backpointer: Offset,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Cluster {
    pub(crate) epoch: Epoch,
    pub(crate) stores: [Store; UNITS],
    /// For a unit that missed a seal and has not been reconciled since, the base that followed.
    pub(crate) evicted: [Option<Offset>; UNITS],
    pub(crate) layouts: [Layout; EPOCHS],
    pub(crate) sequencers: [Sequencer; EPOCHS],
}

impl Cluster {
    pub(crate) fn new(scope: &Scope) -> Self {
        let mut cluster = Self::default();
        cluster.layouts[0].chains[..scope.offsets].fill(Chain::of(0..scope.copies));
        cluster
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.layouts[self.epoch]
    }

    pub(crate) fn chain(&self, epoch: Epoch, offset: Offset) -> Chain {
        self.layouts[epoch].chains[offset]
    }

    /// The units that serve an offset now.
    pub(crate) fn serving(&self, offset: Offset) -> impl Iterator<Item = &Store> {
        self.layout().chains[offset].iter().map(|unit| &self.stores[*unit])
    }

    pub(crate) fn begin_epoch(&mut self, scope: &Scope, layout: Layout) {
        self.epoch += 1;
        self.layouts[self.epoch] = layout;
        let backpointer = if scope.has_bug(Bug::ClearBelowBase) { 0 } else { layout.base };
        self.sequencers[self.epoch] = Sequencer { tail: layout.base, backpointer };
    }
}
