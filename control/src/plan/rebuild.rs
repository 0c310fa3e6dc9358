//! Bringing old ranges back to full strength, and moving them off draining units.

use std::collections::BTreeSet;

use milonga_protocol::wire::{Chain, Layout, Member, MemberState, UnitId};

use super::spread::spreading_target;
use super::target::{best_target, is_apart};
use super::{Facts, Plan, RangeCopy, has_room, is_staying, name};

impl Plan {
    /// A whole copy joins the end of its chain, and lets a draining unit go.
    pub(super) fn promote(&mut self, facts: &Facts) {
        let Layout { extents, members, copies, .. } = &mut self.layout;
        let leaving: BTreeSet<_> =
            members.iter().filter(|member| member.draining).map(|member| member.id).collect();
        let mut promoted = BTreeSet::new();
        for &RangeCopy { extent, chain, unit } in
            facts.copied.iter().filter(|copy| facts.units.contains_key(&copy.unit))
        {
            let chain = &mut extents[extent].chains[chain];
            chain.units.extend(chain.joining.extract_if(.., |joining| *joining == unit));
            while chain.units.iter().filter(|unit| facts.units.contains_key(unit)).count() > *copies
                && let Some(place) = chain.units.iter().position(|unit| leaving.contains(unit))
            {
                chain.units.remove(place);
            }
            promoted.insert(unit);
        }
        let promoted = members.iter().filter(|member| promoted.contains(&member.id));
        self.reasons.extend(promoted.map(|member| format!("{} has a whole copy", name(member))));
    }

    /// Only ranges below the base are copied, so a copy never races an append.
    pub(super) fn start_copies(&mut self, facts: &Facts) {
        let before = self.layout.clone();
        let closed = before.extents.len() - usize::from(before.halt.is_none());
        let mut started = BTreeSet::new();
        for chain in self.layout.extents[..closed].iter_mut().flat_map(|extent| &mut extent.chains)
        {
            let was_joining = chain.joining.clone();
            add_joining_units(&before, facts, chain);
            started
                .extend(chain.joining.iter().copied().filter(|unit| !was_joining.contains(unit)));
            let dropped = was_joining.iter().filter(|unit| !chain.joining.contains(unit));
            self.reasons.extend(
                dropped
                    .filter_map(|unit| before.member(*unit))
                    .map(|member| format!("a copy to {} is called off", name(member))),
            );
        }
        let started = before.members.iter().filter(|member| started.contains(&member.id));
        self.reasons.extend(started.map(|member| format!("ranges are copied to {}", name(member))));
    }
}

/// Gives a chain as many joining units as it lacks, if it is time to.
fn add_joining_units(layout: &Layout, facts: &Facts, chain: &mut Chain) {
    let member = |unit: &UnitId| layout.member(*unit);
    let staying: Vec<_> =
        chain.units.iter().filter_map(member).filter(|unit| is_staying(unit)).collect();
    let lacking = layout.copies.saturating_sub(staying.len());

    // A unit that returns has most of the data, so it goes before one that is starting from none.
    // One that left for want of room must have some first.
    let returned = chain.lost.iter().rev().filter_map(member);
    let returned =
        returned.filter(|unit| facts.reconciled.contains(&unit.id) || has_room(unit, facts));
    let joining = chain.joining.iter().filter_map(member);
    // One that is full may lack nothing, so it is given up only once its copy has failed.
    let can_finish = |unit: &&Member| {
        is_staying(unit) && (has_room(unit, facts) || !facts.stuck.contains(&unit.id))
    };
    let mut joiners = Vec::<&Member>::new();
    for unit in returned.chain(joining).filter(can_finish) {
        if joiners.len() < lacking && is_apart(unit, &staying) && is_apart(unit, &joiners) {
            joiners.push(unit);
        }
    }

    let may_return = |unit: &&Member| {
        unit.state != MemberState::Current && !unit.draining && !facts.overdue.contains(&unit.id)
    };
    let awaited = chain.lost.iter().filter_map(member).filter(may_return).count();
    while joiners.len() + awaited < lacking
        && let Some(unit) =
            best_target(layout, facts, &[&staying[..], &joiners].concat(), chain, |_| true)
    {
        joiners.push(unit);
    }
    joiners.extend(spreading_target(layout, facts, chain));
    chain.joining = joiners.iter().map(|unit| unit.id).collect();
    chain.lost.retain(|unit| !chain.joining.contains(unit));
}
