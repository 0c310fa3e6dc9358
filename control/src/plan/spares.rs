//! Putting spares to use: in place of a lost unit, or once the others are full.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use milonga_protocol::wire::Member;

use super::placement::{Spread, form_chains, nodes};
use super::{Facts, Plan, has_room, is_staying, name};

/// The largest failure that a chain of some of these units could survive.
pub(super) fn widest_spread(units: &[&Member], copies: usize) -> Spread {
    if copies == 1 { Spread::Node } else { Spread::of(units) }
}

/// The spares that the log grows onto, if those `in_use` can form no chain of this `spread`: enough
/// for one that has it. One node's spares are always kept back, to stand in for a node that is lost.
/// All these units have room.
pub(super) fn recruits<'a>(
    in_use: &[&'a Member],
    spares: &[&'a Member],
    copies: usize,
    spread: Spread,
) -> Vec<&'a Member> {
    let can_spread =
        |units: &[&Member]| nodes(units) >= copies && widest_spread(units, copies) >= spread;
    if nodes(spares) < 2 || can_spread(in_use) {
        return Vec::new();
    }
    // Keeping one back where there are most leaves the rest furthest apart.
    let mut to_keep = Vec::from_iter(spares.iter().rev());
    to_keep.sort_by_key(|kept| Reverse(spares.iter().filter(|it| it.rack == kept.rack).count()));
    let beside = |kept: &&Member| {
        let others = spares.iter().filter(|spare| spare.node != kept.node);
        Vec::from_iter(in_use.iter().chain(others).copied())
    };
    let units = to_keep.into_iter().map(beside).find(|units| can_spread(units));
    let chains = form_chains(&units.unwrap_or_default(), copies, &[]);
    let first = chains.first().map_or(&[][..], |chain| &chain.units);
    spares.iter().copied().filter(|spare| first.contains(&spare.id)).collect()
}

impl Plan {
    /// A spare trades places with each unit that is lost or leaving.
    pub(super) fn call_up_spares(&mut self, facts: &Facts) {
        let members = &mut self.layout.members;
        for gone in 0..members.len() {
            if members[gone].spare || is_staying(&members[gone]) {
                continue;
            }
            let spares =
                (0..members.len()).filter(|&it| members[it].spare && has_room(&members[it], facts));
            let distance = |it: &usize| {
                (members[*it].rack != members[gone].rack, members[*it].node != members[gone].node)
            };
            if let Some(spare) = spares.min_by_key(distance) {
                (members[spare].spare, members[gone].spare) = (false, true);
                self.reasons.push(format!("the spare {} is called up", name(&members[spare])));
            }
        }
    }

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

    /// Takes one chain's worth of spares into use for good, once the other units are too full.
    pub(super) fn grow_onto_spares(&mut self, facts: &Facts) {
        let (members, copies) = (&mut self.layout.members, self.layout.copies);
        let (mut spares, mut in_use): (Vec<&Member>, Vec<_>) =
            members.iter().filter(|it| is_staying(it)).partition(|it| it.spare);
        let spread = widest_spread(&in_use, copies);
        in_use.retain(|member| has_room(member, facts));
        spares.retain(|member| has_room(member, facts));
        let recruits = recruits(&in_use, &spares, copies, spread);
        let recruits = Vec::from_iter(recruits.iter().map(|member| member.id));
        for member in members.iter_mut().filter(|member| recruits.contains(&member.id)) {
            member.spare = false;
            self.reasons.push(format!("the log grows onto the spare {}", name(member)));
        }
    }
}
