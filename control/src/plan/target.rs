//! Choosing the unit that gets a new copy of a chain's entries.

use milonga_protocol::wire::{Chain, Layout, Member};

use super::has_room;
use super::headroom::Headroom;
use super::placement::Spread;

pub(super) fn open_chains(layout: &Layout) -> &[Chain] {
    layout.extents.last().map_or(&[], |extent| &extent.chains)
}

pub(super) fn is_apart(unit: &Member, others: &[&Member]) -> bool {
    others.iter().all(|other| other.node != unit.node)
}

/// The unit to put beside `holders`, of those that have room for the chain's range: the farthest
/// from them, then their partner in a new chain, then the emptiest.
pub(super) fn best_target<'a>(
    headroom: &Headroom<'a>,
    (extent, chain): (usize, &Chain),
    holders: &[&Member],
    is_wanted: impl Fn(&Member) -> bool,
) -> Option<&'a Member> {
    let Headroom { layout, facts, .. } = *headroom;
    let has_holder = |open: &&Chain| holders.iter().any(|holder| open.units.contains(&holder.id));
    let partners = open_chains(layout).iter().filter(has_holder).flat_map(|open| &open.units);
    let partners = Vec::from_iter(partners);
    let eligible = |unit: &&Member| {
        has_room(unit, facts)
            && is_apart(unit, holders)
            && !chain.units.contains(&unit.id)
            && is_wanted(unit)
            && headroom.fits(extent, chain, unit.id)
    };
    layout.members.iter().filter(eligible).max_by_key(|unit| {
        (
            Spread::of(&[holders, &[unit]].concat()),
            partners.contains(&&unit.id),
            facts.units[&unit.id].usable_bytes,
        )
    })
}
