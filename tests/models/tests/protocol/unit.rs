//! One unit, as its contract describes it.

use crate::cluster::{Epoch, OFFSETS, Offset};
use crate::entry::{Batch, Value};
use crate::scope::{Bug, Scope};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Slot {
    #[default]
    Empty,
    /// On its way to the drive.
    Taken(Value),
    Held(Value),
    /// The index has its stamp, and the entry cannot be read.
    Damaged(Value),
    Trimmed,
}

impl Slot {
    pub(crate) fn held(self) -> Option<Value> {
        if let Self::Held(value) = self { Some(value) } else { None }
    }

    /// The stamp that a write is answered with.
    pub(crate) fn stamp(self) -> Option<Value> {
        match self {
            Self::Taken(value) | Self::Held(value) | Self::Damaged(value) => Some(value),
            Self::Empty | Self::Trimmed => None,
        }
    }

    pub(crate) fn is_taken(self) -> bool {
        matches!(self, Self::Taken(_))
    }

    pub(crate) fn is_gap(self) -> bool {
        matches!(self, Self::Empty | Self::Taken(_))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Doubt {
    #[default]
    None,
    Below(Offset),
    Everywhere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    Propose,
    /// A writer's relay, or a fill's completion.
    Relay,
    Repair,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Store {
    /// It refuses every epoch before this one.
    first_epoch: Epoch,
    pub(crate) doubt: Doubt,
    pub(crate) slots: [Slot; OFFSETS],
}

impl Store {
    pub(crate) fn serves(&self, epoch: Epoch) -> bool {
        epoch >= self.first_epoch
    }

    /// Whether it will make a change in this epoch.
    pub(crate) fn is_open(&self, epoch: Epoch) -> bool {
        self.serves(epoch) && self.doubt != Doubt::Everywhere
    }

    /// Whether it can say that an offset holds nothing.
    pub(crate) fn is_unwritten(&self, offset: Offset) -> bool {
        self.slots[offset] == Slot::Empty
            && match self.doubt {
                Doubt::None => true,
                Doubt::Below(base) => offset >= base,
                Doubt::Everywhere => false,
            }
    }

    /// Takes what it should of a batch. None if it refuses, or the write waits for an earlier one.
    pub(crate) fn take(&mut self, epoch: Epoch, mode: Mode, batch: Batch) -> Option<()> {
        if !self.is_open(epoch) || batch.offsets().any(|it| self.slots[it].is_taken()) {
            return None;
        }
        if mode == Mode::Propose {
            if batch.offsets().any(|it| self.slots[it] != Slot::Empty) {
                return Some(());
            }
            if !batch.offsets().all(|it| self.is_unwritten(it)) {
                return None;
            }
        }
        for offset in batch.offsets() {
            if let (Slot::Empty, _) | (Slot::Damaged(_), Mode::Repair) = (self.slots[offset], mode)
            {
                self.slots[offset] = Slot::Taken(batch.value);
            }
        }
        Some(())
    }

    /// A write whose caller waits until it is held. Nobody acts on its being taken, so a crash in
    /// between is as if it had never arrived.
    pub(crate) fn write(&mut self, epoch: Epoch, mode: Mode, batch: Batch) -> Option<()> {
        self.take(epoch, mode, batch)?;
        batch.offsets().for_each(|offset| self.hold(offset));
        Some(())
    }

    /// Makes durable the frame, if any, that is on its way with this offset.
    pub(crate) fn hold(&mut self, offset: Offset) {
        if let Slot::Taken(value) = self.slots[offset] {
            for other in value.part().map_or(offset..offset + 1, |part| part.offsets()) {
                if self.slots[other] == Slot::Taken(value) {
                    self.slots[other] = Slot::Held(value);
                }
            }
        }
    }

    /// The entry at an offset, with all that is intact of its part.
    pub(crate) fn read(&self, offset: Offset) -> Option<Batch> {
        Some(match self.slots[offset].held()? {
            Value::Junk => Batch::one(Value::Junk, offset),
            data => Batch::new(data, |it| self.slots[it] == Slot::Held(data)),
        })
    }

    /// Whether a write has found some offset of its batch with another stamp.
    pub(crate) fn differs(&self, batch: Batch) -> bool {
        batch.offsets().any(|it| self.slots[it].stamp().is_some_and(|it| it != batch.value))
    }

    /// Whether the backpointer of a part that it has shows an offset to be clear of the stream.
    pub(crate) fn is_clear(&self, offset: Offset) -> bool {
        let mut parts = self.slots.iter().filter_map(|slot| slot.stamp()?.part());
        parts.any(|part| part.clear().contains(&offset))
    }

    pub(crate) fn trim(&mut self, below: Offset) {
        (0..below).for_each(|offset| self.hold(offset));
        self.slots[..below].fill(Slot::Trimmed);
    }

    pub(crate) fn seal(&mut self, epoch: Epoch) {
        self.first_epoch = self.first_epoch.max(epoch + 1);
        (0..OFFSETS).for_each(|offset| self.hold(offset));
    }

    /// Takes up a layout that evicts it, or whose base has counted its seal.
    pub(crate) fn install(&mut self, base: Offset) {
        if self.doubt == Doubt::Everywhere {
            self.doubt = Doubt::Below(base);
        }
    }

    pub(crate) fn tail(&self) -> Offset {
        self.slots.iter().rposition(|slot| *slot != Slot::Empty).map_or(0, |last| last + 1)
    }

    /// Restarts without what it had taken. A frame that did land is one that was held just before.
    pub(crate) fn crash(&mut self, scope: &Scope) {
        let mut is_kept = scope.has_bug(Bug::HalfRecovered);
        for slot in &mut self.slots {
            if let Slot::Taken(value) = *slot {
                *slot = if is_kept { Slot::Held(value) } else { Slot::Empty };
                is_kept = false;
            }
        }
        if !scope.has_bug(Bug::NoDoubt) {
            self.doubt = Doubt::Everywhere;
        }
    }
}
