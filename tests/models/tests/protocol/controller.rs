//! Seal, the next layout, and the repair of a chain that has lost a unit.

use crate::cluster::{Chain, Cluster, Epoch, Layout, OFFSETS, Offset, UNITS, Unit};

/// A rule that the controllers break on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bug {
    /// They ask units for their tails, and do not seal them.
    NoSeal,
    /// They keep a unit whose tail is not counted in the base.
    KeepUncounted,
    /// They readmit an evicted unit with all that it holds.
    NoDiscard,
}

/// A controller that is ending an epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Controller {
    epoch: Epoch,
    /// The units that have answered its seal.
    counted: [bool; UNITS],
    highest_tail: Offset,
}

impl Controller {
    pub(crate) fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Seals a unit. The reply may be `lost`, or too slow to count.
    pub(crate) fn seal(&mut self, cluster: &mut Cluster, unit: Unit, lost: bool, bug: Option<Bug>) {
        if bug != Some(Bug::NoSeal) {
            cluster.stores[unit].seal(self.epoch);
        }
        if !lost {
            self.counted[unit] = true;
            self.highest_tail = self.highest_tail.max(cluster.stores[unit].tail());
        }
    }

    /// Offers the next layout to its slot, and moves on whether or not that wins. `recruit` has
    /// nothing that the chains lack, and goes to the end of each that is short.
    pub(crate) fn propose(
        &mut self,
        cluster: &mut Cluster,
        recruit: Option<Unit>,
        bug: Option<Bug>,
    ) -> Option<()> {
        let old = cluster.layouts[self.epoch];
        let stays = |unit: &Unit| self.counted[*unit] || bug == Some(Bug::KeepUncounted);
        let mut new = Layout { base: old.base.max(self.highest_tail), ..old };
        for (offset, chain) in new.chains.iter_mut().enumerate() {
            chain.units().find(|unit| self.counted[*unit])?;
            chain.units().for_each(|unit| new.evicted[unit] |= !stays(&unit));
            // Below the base, a unit serves an offset only once it has been given its copy.
            let is_ready = |unit: &Unit| {
                let is_copied =
                    offset < old.base && cluster.stores[*unit].entries[offset].is_some();
                chain.units().all(|it| it != *unit) && (offset >= new.base || is_copied)
            };
            *chain = Chain::of(chain.units().filter(stays).chain(recruit.filter(is_ready)));
        }
        recruit.into_iter().for_each(|unit| new.evicted[unit] = false);
        if cluster.epoch() == self.epoch {
            cluster.layouts.push(new);
            cluster.tokens.push(new.base);
        }
        *self = Self { epoch: cluster.epoch(), ..Self::default() };
        Some(())
    }
}

/// Has an evicted unit drop each entry that the serving chain lacks or holds differently, and all
/// from the base up.
pub(crate) fn discard(cluster: &mut Cluster, unit: Unit, bug: Option<Bug>) -> Option<()> {
    let (epoch, layout) = (cluster.epoch(), *cluster.layout());
    cluster.stores[unit].enter(epoch)?;
    for offset in (0..OFFSETS).filter(|_| bug != Some(Bug::NoDiscard)) {
        let serving = cluster.stores[layout.chains[offset].last()].entries[offset];
        let entry = &mut cluster.stores[unit].entries[offset];
        entry.take_if(|value| offset >= layout.base || serving != Some(*value));
    }
    Some(())
}

/// Copies a settled entry from its chain's last unit.
pub(crate) fn copy(cluster: &mut Cluster, offset: Offset, to: Unit) -> Option<()> {
    let (epoch, from) = (cluster.epoch(), cluster.layout().chains[offset].last());
    cluster.stores[from].enter(epoch)?;
    let value = cluster.stores[from].entries[offset]?;
    cluster.stores[to].write(epoch, offset, value).map(drop)
}
