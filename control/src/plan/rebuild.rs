//! Bringing old ranges back to full strength, and moving them off draining units.

use std::collections::BTreeSet;

use milonga_protocol::wire::{Chain, Extent, Layout, Member, MemberState, UnitId};

use super::headroom::Headroom;
use super::placement::{Spread, members};
use super::size::room_for_joiners;
use super::spread::{open_spread, spreading_target};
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
        let mut chooser = Chooser {
            headroom: Headroom::new(&before, facts),
            open: open_spread(&before),
            places: room_for_joiners(&before),
        };
        let mut started = BTreeSet::new();
        for (extent, it) in self.layout.extents[..closed(&before)].iter_mut().enumerate() {
            for chain in &mut it.chains {
                let joiners = chooser.joiners(extent, chain);
                started.extend(joiners.iter().copied().filter(|it| !chain.joining.contains(it)));
                let dropped = chain.joining.iter().filter(|unit| !joiners.contains(unit));
                self.reasons.extend(
                    dropped
                        .filter_map(|unit| before.member(*unit))
                        .map(|member| format!("a copy to {} is called off", name(member))),
                );
                chain.lost.retain(|unit| !joiners.contains(unit));
                chain.joining = joiners;
            }
        }
        let started = before.members.iter().filter(|member| started.contains(&member.id));
        self.reasons.extend(started.map(|member| format!("ranges are copied to {}", name(member))));
    }
}

/// How many extents take no appends.
fn closed(layout: &Layout) -> usize {
    layout.extents.len() - usize::from(layout.halt.is_none())
}

/// Finds joining units for one chain after another, and counts what they are promised.
struct Chooser<'a> {
    headroom: Headroom<'a>,
    open: Option<Spread>,
    /// How many more the layout has room to name.
    places: usize,
}

impl Chooser<'_> {
    /// As many as a chain lacks, if it is time for them.
    fn joiners(&mut self, extent: usize, chain: &Chain) -> Vec<UnitId> {
        let Headroom { layout, facts, .. } = self.headroom;
        let member = |unit: &UnitId| layout.member(*unit);
        let staying: Vec<_> =
            chain.units.iter().filter_map(member).filter(|unit| is_staying(unit)).collect();
        let lacking = layout.copies.saturating_sub(staying.len());

        // A unit that returns has most of the data, so it goes before one that is starting from
        // none. One that left for want of room must have some first.
        let returned = chain.lost.iter().rev().filter_map(member);
        let returned =
            returned.filter(|unit| facts.reconciled.contains(&unit.id) || has_room(unit, facts));
        let joining = chain.joining.iter().filter_map(member);
        let can_finish =
            |unit: &&Member| is_staying(unit) && self.headroom.can_finish(extent, chain, unit.id);
        let mut joiners = Vec::<&Member>::new();
        for unit in returned.chain(joining).filter(can_finish) {
            if joiners.len() < lacking && is_apart(unit, &staying) && is_apart(unit, &joiners) {
                joiners.push(unit);
            }
        }

        let may_return = |unit: &&Member| {
            unit.state != MemberState::Current
                && !unit.draining
                && !facts.overdue.contains(&unit.id)
        };
        let awaited = chain.lost.iter().filter_map(member).filter(may_return).count();
        while joiners.len() + awaited < lacking
            && let holders = [&staying[..], &joiners].concat()
            && let Some(unit) = best_target(&self.headroom, (extent, chain), &holders, |_| true)
            && self.enlist(extent, chain, unit.id)
        {
            joiners.push(unit);
        }
        let spreading = spreading_target(&self.headroom, self.open, (extent, chain));
        joiners.extend(spreading.filter(|unit| self.enlist(extent, chain, unit.id)));
        joiners.iter().map(|unit| unit.id).collect()
    }

    /// Says whether the layout has room to name the unit.
    fn enlist(&mut self, extent: usize, chain: &Chain, unit: UnitId) -> bool {
        if chain.is_held_by(unit) {
            return true;
        }
        let Some(places) = self.places.checked_sub(1) else { return false };
        let debts = &mut self.headroom.debts;
        debts.promise(unit, debts.bytes(extent, chain));
        self.places = places;
        true
    }
}

/// What is being done for a chain that lacks a unit. Later ones are worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rebuild {
    Copying,
    /// A drive could take a copy, once the lost one has had its time to return.
    Waiting,
    /// Those that could take a copy lack the room.
    NoRoom,
    /// Every drive that works is on a node that has a copy.
    NoDrive,
}

/// For each extent, the worst among its chains that lack a unit.
pub(crate) fn rebuilds(layout: &Layout, facts: &Facts) -> Vec<Option<Rebuild>> {
    let headroom = Headroom::new(layout, facts);
    let rebuild = |extent, chain: &Chain| {
        let holders = members(layout, &Vec::from_iter(chain.holders()));
        if holders.len() >= layout.copies {
            Rebuild::Copying
        } else if best_target(&headroom, (extent, chain), &holders, |_| true).is_some() {
            Rebuild::Waiting
        } else if layout.members.iter().any(|it| is_staying(it) && is_apart(it, &holders)) {
            Rebuild::NoRoom
        } else {
            Rebuild::NoDrive
        }
    };
    let worst = |(index, extent): (usize, &Extent)| {
        let weak = extent.chains.iter().filter(|chain| chain.units.len() < layout.copies);
        weak.map(|chain| rebuild(index, chain)).max()
    };
    layout.extents.iter().enumerate().map(worst).collect()
}
