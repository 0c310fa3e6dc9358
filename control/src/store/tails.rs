//! How far each unit was seen to reach, which tells an older copy of its drive from the real one.

use std::collections::BTreeMap;

use milonga_protocol::wire::{Address, Epoch, Layout, Offset, Status, UnitId};
use serde::{Deserialize, Serialize};

/// The durable tails that units have reported in one epoch. No crash lowers a durable tail, so a
/// unit that reports less has lost entries which it acknowledged.
///
/// A copy from an earlier epoch needs none of this, since it lacks a seal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tails {
    epoch: Epoch,
    /// Only those above the epoch's base. Below it a unit can be told to drop entries.
    units: BTreeMap<UnitId, Offset>,
}

impl Tails {
    /// Takes in what a node says of its own members. Its word at a second address could overtake
    /// the word at the first, which would then seem to have shrunk.
    pub(crate) fn note(&mut self, layout: &Layout, node: &Address, status: &Status) {
        let is_home = |id| layout.member(id).is_some_and(|member| member.node == *node);
        for unit in status.units.iter().filter(|unit| is_home(unit.id)) {
            if unit.epoch == layout.epoch && unit.tail > layout.base {
                self.raise(layout.epoch, unit.id, unit.tail);
            }
        }
    }

    /// About the bytes that a store spends on saving them once.
    pub(crate) fn cost(&self) -> u64 {
        200 + 50 * self.units.len() as u64
    }

    /// Takes in what another has seen of the same cluster.
    pub(crate) fn merge(&mut self, other: &Self) {
        other.units.iter().for_each(|(unit, tail)| self.raise(other.epoch, *unit, *tail));
    }

    fn raise(&mut self, epoch: Epoch, unit: UnitId, tail: Offset) {
        if epoch > self.epoch {
            *self = Self { epoch, units: BTreeMap::new() };
        }
        if epoch == self.epoch {
            self.units.entry(unit).and_modify(|seen| *seen = tail.max(*seen)).or_insert(tail);
        }
    }

    /// What a unit was seen to reach in the layout's epoch, if that is above the base.
    pub(crate) fn of(&self, layout: &Layout, unit: UnitId) -> Option<Offset> {
        self.units.get(&unit).copied().filter(|_| self.epoch == layout.epoch)
    }

    /// Whether these are of a cluster with this layout, and not of an earlier one in its store.
    pub(crate) fn fits(&self, layout: &Layout) -> bool {
        self.epoch == layout.epoch
            && self
                .units
                .iter()
                .all(|(unit, tail)| layout.member(*unit).is_some() && *tail < Offset::END)
    }
}

#[cfg(test)]
mod tests {
    use milonga_protocol::wire::UnitStatus;

    use super::*;
    use crate::fixtures::{address, layout, sound, status, unit};

    #[test]
    fn a_unit_is_heard_only_at_the_address_that_the_layout_gives_it() {
        let (layout, mut tails) = (layout("a1 b2"), Tails::default());
        for (host, tail) in [('a', 5), ('z', 9)] {
            let status = status(0, vec![UnitStatus { tail: Offset(tail), ..sound(unit('a')) }]);
            tails.note(&layout, &address(host), &status);
        }
        assert_eq!(tails.of(&layout, unit('a')), Some(Offset(5)));
    }
}
