//! The units and the layout store.

/// Two offsets are enough for one to be below a base and one above.
pub(crate) const OFFSETS: usize = 2;
/// The first chain's head and last unit, then the spare.
pub(crate) const UNITS: usize = 3;
pub(crate) const SPARE: Unit = 2;

pub(crate) type Offset = usize;
pub(crate) type Unit = usize;
/// The number of a slot in the layout store.
pub(crate) type Epoch = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Value {
    Junk,
    /// As in the real log, an entry is told by its token's epoch. The writer is for the checks.
    Data {
        epoch: u8,
        writer: u8,
    },
}

/// Head first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Chain(pub(crate) [Option<u8>; 2]);

impl Chain {
    pub(crate) fn of(mut units: impl Iterator<Item = Unit>) -> Self {
        Self([(); 2].map(|()| units.next().map(|unit| unit as u8)))
    }

    pub(crate) fn units(self) -> impl Iterator<Item = Unit> {
        self.0.into_iter().flatten().map(Unit::from)
    }

    pub(crate) fn last(self) -> Unit {
        self.units().last().expect("no chain is empty")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub(crate) base: Offset,
    pub(crate) chains: [Chain; OFFSETS],
    /// The units that missed a seal, and have not discarded since.
    pub(crate) evicted: [bool; UNITS],
}

impl Layout {
    pub(crate) fn first() -> Self {
        Self { base: 0, chains: [Chain::of(0..2); OFFSETS], evicted: [false; UNITS] }
    }

    pub(crate) fn uses(&self, unit: Unit) -> bool {
        self.chains.iter().any(|chain| chain.units().any(|it| it == unit))
    }
}

/// What one unit holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Store {
    /// It refuses every epoch before this one.
    pub(crate) first_epoch: Epoch,
    pub(crate) entries: [Option<Value>; OFFSETS],
}

impl Store {
    pub(crate) fn serves(&self, epoch: Epoch) -> bool {
        epoch >= self.first_epoch
    }

    /// A layout may be installed at any time before its first request, so it is installed here.
    pub(crate) fn enter(&mut self, epoch: Epoch) -> Option<()> {
        self.serves(epoch).then(|| self.first_epoch = epoch)
    }

    /// What the offset holds afterwards, unless the epoch is refused.
    pub(crate) fn write(&mut self, epoch: Epoch, offset: Offset, value: Value) -> Option<Value> {
        self.enter(epoch).map(|()| *self.entries[offset].get_or_insert(value))
    }

    pub(crate) fn seal(&mut self, epoch: Epoch) {
        self.first_epoch = self.first_epoch.max(epoch + 1);
    }

    pub(crate) fn tail(&self) -> Offset {
        self.entries.iter().rposition(Option::is_some).map_or(0, |last| last + 1)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cluster {
    pub(crate) stores: [Store; UNITS],
    /// Write-once slots.
    pub(crate) layouts: Vec<Layout>,
    /// Each epoch's next token. A deposed sequencer goes on granting them.
    pub(crate) tokens: Vec<Offset>,
}

impl Cluster {
    pub(crate) fn epoch(&self) -> Epoch {
        self.layouts.len() - 1
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.layouts[self.epoch()]
    }
}
