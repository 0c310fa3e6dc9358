//! Choosing the unit that gets a new copy of a chain's entries.

use milonga_protocol::wire::{Chain, Layout, Member};

use super::placement::Spread;
use super::{Facts, has_room};

pub(super) fn open_chains(layout: &Layout) -> &[Chain] {
    layout.extents.last().map_or(&[], |extent| &extent.chains)
}

pub(super) fn is_apart(unit: &Member, others: &[&Member]) -> bool {
    others.iter().all(|other| other.node != unit.node)
}

/// The unit to put beside `holders`: the farthest from them, then their partner in a new chain,
/// then the emptiest.
pub(super) fn best_target<'a>(
    layout: &'a Layout,
    facts: &Facts,
    holders: &[&Member],
    chain: &Chain,
    is_wanted: impl Fn(&Member) -> bool,
) -> Option<&'a Member> {
    let is_partner = |unit: &Member| {
        let has = |chain: &Chain, id| chain.units.contains(&id);
        open_chains(layout)
            .iter()
            .any(|open| has(open, unit.id) && holders.iter().any(|holder| has(open, holder.id)))
    };
    let eligible = |unit: &&Member| {
        has_room(unit, facts)
            && is_apart(unit, holders)
            && !chain.units.contains(&unit.id)
            && is_wanted(unit)
    };
    layout.members.iter().filter(eligible).max_by_key(|unit| {
        (
            Spread::of(&[holders, &[unit]].concat()),
            is_partner(unit),
            facts.units[&unit.id].free_bytes,
        )
    })
}
