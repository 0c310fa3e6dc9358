//! Spreading again the chains that were formed while a rack or a host was away.
//!
//! A crowded chain is given one more copy, elsewhere, and then gives up the one that it needs least.
//! So it is never weaker on the way.

use std::collections::BTreeMap;
use std::ops::Range;

use milonga_protocol::wire::{Chain, Layout, Member, MemberState, Offset, UnitId};

use super::placement::{Spread, nodes};
use super::target::{best_target, open_chains};
use super::{Facts, Plan, has_room, is_staying, name};

/// A copy that only spreads a chain starts while this share of its drive is free, and is called off
/// below half of that. Appends need the room more.
const FREE_SHARE: u64 = 4;

/// The nodes that a chain is on, and the largest failure that it survives.
fn strength(chain: &[&Member]) -> (usize, Spread) {
    (nodes(chain), Spread::of(chain))
}

fn members<'a>(layout: &'a Layout, units: &[UnitId]) -> Vec<&'a Member> {
    units.iter().filter_map(|unit| layout.member(*unit)).collect()
}

/// Whether a chain has all its copies, and they are closer together than those of new entries.
fn is_crowded(layout: &Layout, chain: &[&Member]) -> bool {
    let open = open_chains(layout).iter().map(|open| Spread::of(&members(layout, &open.units)));
    chain.len() == layout.copies
        && (nodes(chain) < chain.len() || Some(Spread::of(chain)) < open.min())
}

/// Each way to leave one unit out of a chain.
fn less_one<'a>(chain: &[&'a Member]) -> impl Iterator<Item = Vec<&'a Member>> {
    (0..chain.len()).map(|out| [&chain[..out], &chain[out + 1..]].concat())
}

/// The unit that is to join a chain because it is crowded, if one is.
pub(super) fn spreading_target<'a>(
    layout: &'a Layout,
    facts: &Facts,
    chain: &Chain,
) -> Option<&'a Member> {
    let holders = members(layout, &chain.units);
    let is_settled = layout.halt.is_none() && holders.iter().all(|unit| is_staying(unit));
    if !is_settled || !is_crowded(layout, &holders) {
        return None;
    }
    let fits = |unit: &Member, share: u64| {
        let has_margin = |unit: &UnitId| {
            facts.units.get(unit).is_some_and(|it| it.free_bytes >= it.capacity_bytes / share)
        };
        let with_it = [&holders[..], &[unit]].concat();
        has_room(unit, facts)
            && has_margin(&unit.id)
            && less_one(&with_it).any(|rest| strength(&rest) > strength(&holders))
    };
    let joining =
        members(layout, &chain.joining).into_iter().find(|unit| fits(unit, 2 * FREE_SHARE));
    // Otherwise the first drive of a rack to come back would get every chain.
    let may_start =
        !facts.are_returning || layout.members.iter().all(|it| it.state == MemberState::Current);
    let is_wanted = |unit: &Member| may_start && !unit.spare && fits(unit, FREE_SHARE);
    joining.or_else(|| best_target(layout, facts, &holders, chain, is_wanted))
}

/// The ranges of which a unit may have a copy that no chain needs or will need.
///
/// A copy that was called off stays. Dropping it would make room to start it again, without end.
pub(crate) fn unneeded_ranges(layout: &Layout, unit: UnitId) -> Vec<Range<Offset>> {
    let does_without = |chain: &Chain| {
        let holders = members(layout, &chain.units);
        holders.len() == layout.copies
            && !is_crowded(layout, &holders)
            && chain.joining.is_empty()
            && !(chain.units.contains(&unit) || chain.lost.contains(&unit))
    };
    let mut ranges = Vec::<Range<Offset>>::new();
    let ends = layout.extents.iter().skip(1).map(|next| next.start).chain([layout.base]);
    for (extent, end) in layout.extents.iter().zip(ends).filter(|(it, end)| it.start < *end) {
        match ranges.last_mut() {
            _ if !extent.chains.iter().all(does_without) => {}
            Some(last) if last.end == extent.start => last.end = end,
            _ => ranges.push(extent.start..end),
        }
    }
    ranges
}

impl Plan {
    /// A unit that a spare stood in for becomes the spare. But if that leaves too many of those in
    /// use in one place for every chain to reach out of it, they trade back.
    pub(super) fn recall_displaced(&mut self, facts: &Facts) {
        let (members, copies) = (&mut self.layout.members, self.layout.copies);
        let is_listed_as_spare = |member: &Member| facts.listed_as_spare.get(&member.id).copied();
        for back in 0..members.len() {
            let unit = &members[back];
            if copies == 1
                || !unit.spare
                || is_listed_as_spare(unit) != Some(false)
                || !has_room(unit, facts)
            {
                continue;
            }
            let in_use = members.iter().filter(|it| !it.spare && has_room(it, facts));
            let in_use = Vec::from_iter(in_use);
            let place: fn(&Member) -> &str = match Spread::of(&[&in_use[..], &[unit]].concat()) {
                Spread::Rack => |it| &it.rack,
                Spread::Host | Spread::Node => |it| it.node.host(),
            };
            let mut places = BTreeMap::<_, Vec<_>>::new();
            in_use.iter().for_each(|it| places.entry(place(it)).or_default().push(*it));
            let crowd = places.into_iter().find(|(crowded, there)| {
                *crowded != place(unit) && in_use.len() - there.len() < in_use.len() / copies
            });
            let leaver = crowd
                .and_then(|(_, there)| there.into_iter().max_by_key(|it| is_listed_as_spare(it)));
            if let Some(leaver) = leaver.map(|it| it.id) {
                self.reasons.push(format!("{} is put to use again", name(unit)));
                members.iter_mut().filter(|it| it.id == leaver).for_each(|it| it.spare = true);
                members[back].spare = false;
            }
        }
    }

    /// Takes a chain that has a unit too many down to its best spread, once all of them are sound.
    pub(super) fn drop_surplus_copies(&mut self, facts: &Facts) {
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
