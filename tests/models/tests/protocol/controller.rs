//! The next layout, and the repair of a chain that has lost a unit.

use crate::cluster::{Chain, Cluster, Offset, UNITS, Unit};
use crate::entry::Batch;
use crate::reads::Reads;
use crate::scope::{Bug, Scope};
use crate::unit::{Doubt, Mode, Slot, Store};

/// What a reconfiguration does to the chains, besides evicting units.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Change {
    None,
    /// The unit goes to the end of each short chain: from the base up, and where its copy is whole.
    Recruit(Unit),
    /// Below the old base, chains end before this full mirror.
    Shed(Unit),
}

/// Ends the epoch, with the seals of the `counted` units, and evicts the others.
///
/// It is one step, since a seal that comes sooner only refuses requests, and any request may be
/// lost. The slot is written once, so a rival controller leaves nothing but its seals.
pub(crate) fn reconfigure(
    scope: &Scope,
    cluster: &mut Cluster,
    counted: [bool; UNITS],
    change: Change,
) -> Option<()> {
    let (epoch, old) = (cluster.epoch, *cluster.layout());
    let mut new = old;
    let stays = |unit: &Unit| counted[*unit] || scope.has_bug(Bug::KeepUncounted);
    for unit in (0..UNITS).filter(|unit| counted[*unit]) {
        if !scope.has_bug(Bug::NoSeal) {
            cluster.stores[unit].seal(epoch);
        }
        new.base = new.base.max(cluster.stores[unit].tail());
    }
    for (offset, chain) in new.chains[..scope.offsets].iter_mut().enumerate() {
        let mut units = *chain;
        if let Change::Shed(unit) = change
            && offset < old.base
        {
            let place = units.units().position(|it| it == unit).filter(|place| *place > 0)?;
            units = Chain::of(units.units().take(place));
            units.units().all(|it| cluster.stores[it].doubt == Doubt::None).then_some(())?;
        }
        units.units().find(|unit| counted[*unit])?;
        let recruit = match change {
            Change::Recruit(unit) if !units.contains(&unit) => Some(unit).filter(|unit| {
                offset >= new.base || offset < old.base && is_copied(cluster, old.base, *unit)
            }),
            _ => None,
        };
        *chain = Chain::of(units.units().filter(stays).chain(recruit).take(scope.copies));
    }
    for (unit, is_counted) in counted.into_iter().enumerate() {
        if is_counted {
            cluster.stores[unit].install(new.base);
        } else if !stays(&unit) {
            cluster.evicted[unit].get_or_insert(new.base);
        }
    }
    cluster.begin_epoch(scope, new);
    Some(())
}

/// Whether a unit has, with the same stamp, what every serving unit has of each offset below `base`.
fn is_copied(cluster: &Cluster, base: Offset, unit: Unit) -> bool {
    (0..base).all(|offset| {
        let slot = cluster.stores[unit].slots[offset];
        !slot.is_gap() && cluster.serving(offset).all(|store| store.slots[offset] == slot)
    })
}

/// Has an evicted unit drop all from the base of its eviction up, and each entry below that is not
/// on every serving unit with the same stamp.
pub(crate) fn reconcile(scope: &Scope, cluster: &mut Cluster, unit: Unit) -> Option<()> {
    let base = cluster.evicted[unit].take()?;
    let mut store = cluster.stores[unit];
    store.seal(cluster.epoch - 1);
    store.install(cluster.layout().base);
    for (offset, slot) in store.slots[..scope.offsets].iter_mut().enumerate() {
        let agrees = |other: &Store| {
            !other.slots[offset].is_gap() && other.slots[offset].stamp() == slot.stamp()
        };
        let is_final = match scope.has_bug(Bug::ReconcileTrustsLast) {
            true => cluster.serving(offset).last().is_some_and(agrees),
            false => cluster.serving(offset).all(agrees),
        };
        let is_kept = offset < base && is_final || *slot == Slot::Trimmed;
        if !is_kept && !scope.has_bug(Bug::NoDiscard) {
            *slot = Slot::Empty;
        }
    }
    cluster.stores[unit] = store;
    Some(())
}

/// Gives a joining unit a final entry.
pub(crate) fn copy(cluster: &mut Cluster, reads: &Reads, offset: Offset, to: Unit) -> Option<()> {
    let value = reads.get(cluster, cluster.epoch, offset)?;
    cluster.stores[to].write(cluster.epoch, Mode::Repair, Batch::one(value, offset))
}
