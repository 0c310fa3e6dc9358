//! Giving a few troubled offsets an extent of their own, so that the rest keep all their copies.

use std::collections::BTreeSet;
use std::ops::Range;

use milonga_protocol::wire::{Extent, Layout, Offset, UnitId};

use super::{Facts, Plan, is_near_limit, name};

/// Offsets below the base, in one extent, of which a unit lacks some that it cannot take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Overflow {
    /// The first is of the chain in question.
    pub(crate) offsets: Range<Offset>,
    pub(crate) unit: UnitId,
}

impl Plan {
    /// Undoes a promotion where the copy has no intact source. The unit goes on joining there.
    pub(super) fn hold_back(&mut self, current: &Layout, facts: &Facts) {
        for offsets in &facts.unreadable {
            let Some((extent, index)) = current.locate(offsets.start) else { continue };
            for piece in carve(&mut self.layout, offsets) {
                piece.chains[index].clone_from(&current.extents[extent].chains[index]);
            }
        }
    }

    /// Ends a chain before a mirror where that has overflowed. Those behind it leave too: then all
    /// that stay hold whatever the others do, and none needs reconciling.
    pub(super) fn shed(&mut self, facts: &Facts) {
        let mut relieved = BTreeSet::new();
        for Overflow { offsets, unit } in &facts.overflows {
            let Some((_, index)) = self.layout.locate(offsets.start) else { continue };
            if is_near_limit(&self.layout) {
                break;
            }
            for piece in carve(&mut self.layout, offsets) {
                let chain = &mut piece.chains[index];
                if let Some(place @ 1..) = chain.units.iter().position(|it| it == unit)
                    && chain.units[..place].iter().all(|unit| facts.is_sound(unit))
                {
                    chain.lost.extend(chain.units.drain(place..).rev());
                    relieved.insert(*unit);
                }
            }
        }
        let relieved = self.layout.members.iter().filter(|member| relieved.contains(&member.id));
        self.reasons.extend(
            relieved.map(|member| format!("{} has no room to finish some appends", name(member))),
        );
    }
}

/// Makes extents start where `offsets` starts and ends, and returns those between. There are several
/// if another chain's range has been carved there. What is left unchanged merges again.
fn carve<'a>(layout: &'a mut Layout, offsets: &Range<Offset>) -> &'a mut [Extent] {
    let pieces = split(layout, offsets.start)..split(layout, offsets.end);
    &mut layout.extents[pieces]
}

/// Makes an extent start at `start`, which must be in one, and returns its index.
fn split(Layout { extents, .. }: &mut Layout, start: Offset) -> usize {
    let index = extents.partition_point(|extent| extent.start < start);
    if extents.get(index).is_none_or(|extent| extent.start > start) {
        extents.insert(index, Extent { start, ..extents[index - 1].clone() });
    }
    index
}
