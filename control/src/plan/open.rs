//! Choosing the chains for new entries. Nothing moves: they get an extent of their own.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use milonga_protocol::wire::{Chain, Extent, Halt, Layout, Member};

use super::headroom::sizes;
use super::placement::{Spread, form_chains, members, nodes};
use super::size::{FEW_EXTENTS, has_room_for};
use super::target::open_chains;
use super::{Facts, Plan, can_take_entries, has_room, is_staying, name};

impl Plan {
    pub(super) fn open_chains(&mut self, facts: &Facts) {
        let layout = &self.layout;
        let form = |eligible: &dyn Fn(&Member) -> bool| {
            // One that is draining has become a spare only by trading places with one.
            let in_use = layout.members.iter().filter(|member| !member.spare || member.draining);
            let units: Vec<_> = in_use.filter(|member| eligible(member)).collect();
            let mut formed = (layout.min_copies..=layout.copies)
                .rev()
                .map(|copies| form_chains(&units, copies, open_chains(layout)));
            formed.find(|chains| !chains.is_empty())
        };
        // Draining units take new entries only if there would be too few without them.
        let chains = form(&|member| has_room(member, facts)).or_else(|| {
            form(&is_staying).is_none().then(|| form(&|member| can_take_entries(member, facts)))?
        });
        let halt = match chains {
            None if form(&is_staying).is_some() => Some(Halt::Full),
            None => Some(Halt::TooFewUnits),
            Some(chains) if has_room_for(layout, &chains) => {
                let chains = self.return_to_earlier_chains(facts, &chains).unwrap_or(chains);
                self.begin_extent(chains);
                None
            }
            Some(_) => halt_of_last_extent(layout, facts),
        };
        if halt != self.layout.halt && !self.layout.is_restoring() {
            self.reasons.push(match halt {
                None => "appends can go on".into(),
                Some(Halt::Full) => "every chain is full".into(),
                Some(_) => "too few units are left for a chain".into(),
            });
            self.layout.halt = halt;
        }
    }

    fn begin_extent(&mut self, chains: Vec<Chain>) {
        if are_open(&self.layout, &chains) {
            return;
        }
        self.reasons.push(match chains.len() {
            1 => "new entries go to another chain".into(),
            count => format!("new entries go to another set of {count} chains"),
        });
        let Layout { extents, base, .. } = &mut self.layout;
        let extent = Extent { start: *base, stripe: extents[extents.len() - 1].stripe, chains };
        extents.pop_if(|last| last.start == extent.start);
        extents.push(extent);
    }

    /// The chains of the largest extent, among those that are as good as the ones just `formed`.
    /// Then only what was appended during an outage has to move for the extents around it to merge.
    ///
    /// While the layout is small, that is worth no extent of its own, and no spare's place. That
    /// ends well below where merges do, or they would keep it small by moving all that is appended.
    fn return_to_earlier_chains(&mut self, facts: &Facts, formed: &[Chain]) -> Option<Vec<Chain>> {
        let layout = &self.layout;
        let has_many = layout.extents.len() > FEW_EXTENTS / 2;
        if !has_many && are_open(layout, formed) {
            return None;
        }
        let spread = Spread::of(&members(layout, &formed[0].units));
        let mut extents = Vec::from_iter(layout.extents.iter().zip(sizes(layout, &facts.units)));
        extents.retain(|(extent, _)| extent.chains.len() >= formed.len());
        extents.sort_by_key(|(_, size)| Reverse(*size));
        let (chains, traded) = extents.into_iter().find_map(|(extent, _)| {
            let chains = reopen(layout, facts, extent, spread)?;
            let traded =
                trade_back(layout, facts, &chains).filter(|it| has_many || it.is_empty())?;
            Some((chains, traded))
        })?;
        for at in traded {
            let member = &mut self.layout.members[at];
            member.spare = !member.spare;
            let news = if member.spare { "is a spare again" } else { "is put to use again" };
            self.reasons.push(format!("{} {news}", name(member)));
        }
        Some(chains)
    }
}

/// Whether new entries go to these chains already.
fn are_open(layout: &Layout, chains: &[Chain]) -> bool {
    let open = open_chains(layout);
    chains.iter().map(|chain| &chain.units).eq(open.iter().map(|chain| &chain.units))
        && open.iter().all(|chain| chain.joining.is_empty())
}

/// An extent's chains as they will be once they are whole, if they are fit for new entries.
fn reopen(layout: &Layout, facts: &Facts, extent: &Extent, spread: Spread) -> Option<Vec<Chain>> {
    let mut seen = BTreeSet::new();
    let reopen = |chain: &Chain| {
        let ids = chain.units.iter().chain(chain.lost.iter().rev()).chain(&chain.joining);
        let units = ids.filter_map(|id| layout.member(*id)).filter(|it| has_room(it, facts));
        let units = Vec::from_iter(units.take(layout.copies));
        let is_fit = nodes(&units) == layout.copies
            && Spread::of(&units) >= spread
            && units.iter().all(|unit| seen.insert(unit.id));
        is_fit.then(|| Chain::new(units.iter().map(|unit| unit.id).collect()))
    };
    extent.chains.iter().map(reopen).collect()
}

/// The indexes of the members that must trade places for `chains` to have no spare. None if too few
/// can become spares, or if some would then be recalled.
fn trade_back(layout: &Layout, facts: &Facts, chains: &[Chain]) -> Option<Vec<usize>> {
    let is_in = |chains: &[Chain], it: &Member| chains.iter().any(|chain| chain.is_held_by(it.id));
    let members = || layout.members.iter().enumerate();
    let back = members().filter(|(_, it)| it.spare && is_in(chains, it));
    let mut traded = Vec::from_iter(back.map(|(at, _)| at));
    if traded.is_empty() {
        return Some(traded);
    }
    let leavers = members().filter(|(_, it)| !it.spare && is_staying(it) && !is_in(chains, it));
    let mut leavers = Vec::from_iter(leavers);
    leavers.sort_by_key(|(_, it)| !is_in(open_chains(layout), it));
    traded.extend(leavers.get(..traded.len())?.iter().map(|(at, _)| at));

    let mut trial = Plan { layout: layout.clone(), reasons: Vec::new() };
    traded.iter().for_each(|at| trial.layout.members[*at].spare ^= true);
    trial.recall_displaced(facts);
    trial.reasons.is_empty().then_some(traded)
}

/// With no room in the layout for another extent, appends go on only while the last one can take
/// them. A unit that has two of its chains cannot.
fn halt_of_last_extent(layout: &Layout, facts: &Facts) -> Option<Halt> {
    let (open, mut seen) = (open_chains(layout), BTreeSet::new());
    let mut units = open.iter().flat_map(|chain| &chain.units);
    let is_whole =
        |chain: &Chain| chain.units.len() >= layout.min_copies && chain.joining.is_empty();
    if !open.iter().all(is_whole) || !units.clone().all(|unit| seen.insert(unit)) {
        return Some(Halt::TooFewUnits);
    }
    units.any(|unit| facts.units.get(unit).is_some_and(|it| it.full)).then_some(Halt::Full)
}
