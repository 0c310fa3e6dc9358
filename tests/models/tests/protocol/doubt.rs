//! Ending a unit's doubt, one request at a time.

use crate::cluster::{Cluster, Offset, Unit};
use crate::entry::Batch;
use crate::scope::{Bug, Scope};
use crate::unit::{Doubt, Mode, Slot};

/// A controller's work on one unit, in the current epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Resolver {
    offset: Offset,
    /// The place in the chain that is to be asked or written next.
    place: usize,
    /// What another unit gave, and that unit.
    found: Option<(Batch, Unit)>,
    is_trimmed: bool,
}

impl Resolver {
    /// Makes its next request. None if that is refused.
    pub(crate) fn step(self, unit: Unit, scope: &Scope, cluster: &mut Cluster) -> Option<Self> {
        let (epoch, layout) = (cluster.epoch, *cluster.layout());
        let own = cluster.stores[unit];
        if let Some((batch, source)) = self.found {
            return self.restore(unit, batch, source, scope, cluster);
        }
        let is_gap = |it: &Offset| layout.chains[*it].contains(&unit) && own.slots[*it].is_gap();
        let Some(offset) = (self.offset..layout.base).find(is_gap) else {
            cluster.stores[unit].doubt = Doubt::None;
            return own.is_open(epoch).then(Self::default);
        };
        let mut this = if offset == self.offset { self } else { Self::at(offset) };
        let chain = layout.chains[offset];
        let Some(place) = (this.place..chain.len()).find(|place| chain[*place] != unit) else {
            // What no unit can give is unwritten, so two units in doubt do not wait for each other.
            if this.is_trimmed {
                cluster.stores[unit].slots[offset] = Slot::Trimmed;
            }
            return own.is_open(epoch).then_some(Self::at(offset + 1));
        };
        let other = &cluster.stores[chain[place]];
        if !other.serves(epoch) || other.slots[offset].is_taken() {
            return None;
        }
        this.is_trimmed |= other.slots[offset] == Slot::Trimmed;
        Some(match other.read(offset) {
            Some(batch) => Self { found: Some((batch, chain[place])), ..Self::at(offset) },
            None => Self { place: place + 1, ..this },
        })
    }

    fn at(offset: Offset) -> Self {
        Self { offset, ..Self::default() }
    }

    /// Writes in order from the head, so that no unit is given an entry before those in front of it.
    ///
    /// The source's copy may have been damaged since, and a fill may have put junk behind it. So
    /// the source is not written, and another stamp sends the resolver back to ask again.
    fn restore(
        self,
        unit: Unit,
        batch: Batch,
        source: Unit,
        scope: &Scope,
        cluster: &mut Cluster,
    ) -> Option<Self> {
        let (epoch, is_blind) = (cluster.epoch, scope.has_bug(Bug::RestoreIsBlind));
        let chain = cluster.chain(epoch, self.offset);
        let place = self.place + usize::from(chain[self.place] == source && !is_blind);
        let store = &mut cluster.stores[chain[place]];
        store.write(epoch, Mode::Repair, batch)?;
        Some(if store.differs(batch) && !is_blind {
            Self::at(self.offset)
        } else if chain[place] == unit {
            Self::at(self.offset + 1)
        } else {
            Self { place: place + 1, ..self }
        })
    }
}
