//! Spreading again the chains that were formed while a rack or a host was away.
//!
//! A crowded chain is given one more copy, elsewhere, and then gives up the one that it needs least.
//! So it is never weaker on the way.

use std::ops::Range;

use milonga_protocol::wire::{Chain, Layout, Member, MemberState, Offset, UnitId};

use super::headroom::Headroom;
use super::placement::{Spread, members, nodes};
use super::target::{best_target, open_chains};
use super::{Facts, Plan, has_room, is_staying, name};

/// A copy that only spreads a chain starts while this share of its drive is free, and is called off
/// below half of that. Appends need the room more.
const FREE_SHARE: u64 = 4;

/// The nodes that a chain is on, and the largest failure that it survives.
fn strength(chain: &[&Member]) -> (usize, Spread) {
    (nodes(chain), Spread::of(chain))
}

/// The least spread of the chains that new entries go to.
pub(super) fn open_spread(layout: &Layout) -> Option<Spread> {
    open_chains(layout).iter().map(|open| Spread::of(&members(layout, &open.units))).min()
}

/// Whether a chain has all its copies, and they are closer together than those of new entries.
fn is_crowded(layout: &Layout, open: Option<Spread>, chain: &[&Member]) -> bool {
    chain.len() == layout.copies && (nodes(chain) < chain.len() || Some(Spread::of(chain)) < open)
}

/// Each way to leave one unit out of a chain.
fn less_one<'a>(chain: &[&'a Member]) -> impl Iterator<Item = Vec<&'a Member>> {
    (0..chain.len()).map(|out| [&chain[..out], &chain[out + 1..]].concat())
}

/// The unit that is to join a chain because it is crowded, if one is.
pub(super) fn spreading_target<'a>(
    headroom: &Headroom<'a>,
    open: Option<Spread>,
    (extent, chain): (usize, &Chain),
) -> Option<&'a Member> {
    let Headroom { layout, facts, .. } = *headroom;
    let holders = members(layout, &chain.units);
    let is_settled = layout.halt.is_none() && holders.iter().all(|unit| is_staying(unit));
    if !is_settled || !is_crowded(layout, open, &holders) {
        return None;
    }
    let fits = |unit: &Member, share: u64| {
        let has_margin = |unit: &UnitId| {
            facts.units.get(unit).is_some_and(|it| it.usable_bytes >= it.capacity_bytes / share)
        };
        let with_it = [&holders[..], &[unit]].concat();
        has_room(unit, facts)
            && has_margin(&unit.id)
            && less_one(&with_it).any(|rest| strength(&rest) > strength(&holders))
    };
    let joining = members(layout, &chain.joining)
        .into_iter()
        .find(|unit| fits(unit, 2 * FREE_SHARE) && headroom.can_finish(extent, chain, unit.id));
    // Otherwise the first drive of a rack to come back would get every chain.
    let may_start =
        !facts.are_returning || layout.members.iter().all(|it| it.state == MemberState::Current);
    let is_wanted = |unit: &Member| may_start && !unit.spare && fits(unit, FREE_SHARE);
    joining.or_else(|| best_target(headroom, (extent, chain), &holders, is_wanted))
}

/// The ranges of which a unit may have a copy that no chain needs or will need.
///
/// A copy that was called off stays. Dropping it would make room to start it again, without end.
pub(crate) fn unneeded_ranges(layout: &Layout, unit: UnitId) -> Vec<Range<Offset>> {
    let open = open_spread(layout);
    let has_it = |chain: &Chain| chain.units.contains(&unit) || chain.lost.contains(&unit);
    let is_settled = |chain: &Chain| {
        let holders = members(layout, &chain.units);
        holders.len() == layout.copies
            && !is_crowded(layout, open, &holders)
            && chain.joining.is_empty()
    };
    let merging = layout.merge.map(|merge| layout.extents[merge.from].start);
    let mut ranges = Vec::<Range<Offset>>::new();
    let ends = layout.extents.iter().skip(1).map(|next| next.start).chain([layout.base]);
    for (extent, end) in layout.extents.iter().zip(ends).filter(|(it, end)| it.start < *end) {
        match ranges.last_mut() {
            _ if merging == Some(extent.start) || extent.chains.iter().any(has_it) => {}
            _ if !extent.chains.iter().all(is_settled) => {}
            Some(last) if last.end == extent.start => last.end = end,
            _ => ranges.push(extent.start..end),
        }
    }
    ranges
}

impl Plan {
    /// Takes a chain that has a unit too many down to its best spread, once all of them are sound.
    pub(super) fn drop_surplus_copies(&mut self, facts: &Facts) {
        if self.layout.shares().all(|share| share.chain.units.len() <= self.layout.copies) {
            return;
        }
        let (before, mut reasons) = (self.layout.clone(), Vec::new());
        let is_fit = |unit: &&Member| is_staying(unit) && facts.is_sound(&unit.id);
        // Equal chains let extents merge.
        let is_open = |rest: &[&Member]| {
            open_chains(&before)
                .iter()
                .any(|open| rest.iter().all(|it| open.units.contains(&it.id)))
        };
        for chain in self.chains().filter(|chain| chain.units.len() > before.copies) {
            let holders = members(&before, &chain.units);
            let best = less_one(&holders).max_by_key(|rest| (strength(rest), is_open(rest)));
            if let Some(best) = best.filter(|_| holders.iter().all(is_fit)) {
                chain.units = best.iter().map(|unit| unit.id).collect();
                let left = holders.iter().filter(|unit| !best.contains(unit));
                reasons
                    .extend(left.map(|it| format!("a copy on {} is no longer needed", name(it))));
            }
        }
        self.reasons.extend(reasons);
    }
}
