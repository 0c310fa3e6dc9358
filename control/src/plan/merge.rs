//! Keeping the extents few.
//!
//! Entries that were appended while a unit was away are dealt to other chains than those before and
//! after, so each restart leaves two extents, and they never become equal by themselves. A *merge*
//! copies an extent's entries to where its neighbour would have them.

use std::cmp::Reverse;

use milonga_protocol::wire::{Chain, Extent, Layout, Merge, Offset, UnitId};

use super::headroom::{Headroom, sizes};
use super::placement::{Spread, members};
use super::size::{FEW_EXTENTS, is_large};
use super::{Facts, Plan, is_staying};
use crate::Offsets;

/// An extent is small if it has no more than this share of the log's offsets.
const SMALL_SHARE: u64 = 64;

/// The units that a merge gives entries, each with the index of the chain that it gets them for.
pub(crate) fn receivers(layout: &Layout, merge: Merge) -> impl Iterator<Item = (usize, UnitId)> {
    let [from, into] = [merge.from, merge.into].map(|index| &layout.extents[index]);
    let is_dealt_alike = (from.stripe, from.chains.len()) == (into.stripe, into.chains.len());
    let chains = into.chains.iter().enumerate();
    let units = chains.flat_map(|(index, chain)| chain.units.iter().map(move |it| (index, *it)));
    units.filter(move |(index, it)| !(is_dealt_alike && from.chains[*index].units.contains(it)))
}

/// The least spread of an extent's chains, if all of them are whole and on sound units that stay.
fn settled_spread(layout: &Layout, facts: &Facts, extent: &Extent) -> Option<Spread> {
    let spread = |chain: &Chain| {
        let units = members(layout, &chain.units);
        let is_settled = units.len() == layout.copies
            && chain.joining.is_empty()
            && units.iter().all(|unit| is_staying(unit) && facts.is_sound(&unit.id));
        is_settled.then(|| Spread::of(&units))
    };
    extent.chains.iter().try_fold(Spread::Rack, |least, chain| Some(least.min(spread(chain)?)))
}

fn offsets(layout: &Layout, merge: Merge) -> Offsets {
    Offsets(layout.extents[merge.from].start..layout.extents[merge.from + 1].start)
}

impl Plan {
    /// Gives an extent its neighbour's chains, once they have all its entries.
    pub(super) fn finish_merge(&mut self, facts: &Facts) {
        let layout = &mut self.layout;
        let Some(merge @ Merge { from, into }) = layout.merge.take() else { return };
        if !facts.merged && !facts.unmergeable.contains(&layout.extents[from].start) {
            return;
        }
        let offsets = offsets(layout, merge);
        let is_settled = |at| settled_spread(layout, facts, &layout.extents[at]).is_some();
        if facts.merged && is_settled(from) && is_settled(into) {
            layout.extents[from] =
                Extent { start: offsets.0.start, ..layout.extents[into].clone() };
            self.reasons.push(format!("offsets {offsets} are merged with their neighbours"));
        } else {
            self.reasons.push(format!("the merge of offsets {offsets} is called off"));
        }
    }

    pub(super) fn merge_equal_extents(&mut self) {
        self.layout.extents.dedup_by(|later, earlier| {
            (later.stripe, &later.chains) == (earlier.stripe, &earlier.chains)
        });
    }

    /// Every epoch chooses afresh, but none ends for a better choice than that of `current`.
    pub(super) fn start_merge(&mut self, current: &Layout, facts: &Facts) {
        self.layout.merge = best_merge(&self.layout, facts);
        if let Some(merge) = self.layout.merge.filter(|_| current.merge.is_none()) {
            let offsets = offsets(&self.layout, merge);
            self.reasons.push(format!("offsets {offsets} are copied to their neighbours' chains"));
        }
    }
}

/// A small extent goes into the largest neighbour that any has, so that it moves only once. Failing
/// that, a large layout takes whatever moves least.
fn best_merge(layout: &Layout, facts: &Facts) -> Option<Merge> {
    let (extents, is_urgent) = (&layout.extents, is_large(layout));
    let may_copy =
        layout.rebuild_rate != Some(0) && layout.write_offs.is_empty() && !layout.is_restoring();
    if !may_copy || (extents.len() <= FEW_EXTENTS && !is_urgent) {
        return None;
    }
    let sizes = sizes(layout, &facts.units);
    let small = sizes.iter().sum::<u64>() / SMALL_SHARE;
    // Moving what lies as new entries do would have them all moved, a small extent at a time.
    let is_like_last =
        |at| receivers(layout, Merge { from: at, into: extents.len() - 1 }).next().is_none();
    let rank = |merge @ Merge { from, into }| {
        let copies = receivers(layout, merge).count() as u128;
        let cost = u128::from(sizes[from]) * copies / extents[into].chains.len() as u128;
        let is_better =
            || is_like_last(into) || (sizes[from] <= sizes[into] && !is_like_last(from));
        match copies == 0 || (sizes[from] <= small && is_better()) {
            true => Some(((0, Reverse(sizes[into])), merge)),
            false => is_urgent.then_some(((1 + cost, Reverse(0)), merge)),
        }
    };
    let may_move = |start: &Offset| !facts.unmergeable.contains(start);
    let movable = (0..extents.len() - 1).filter(|from| may_move(&extents[*from].start));
    let merges = movable.flat_map(|from| {
        from.checked_sub(1).into_iter().chain([from + 1]).map(move |into| Merge { from, into })
    });
    let mut merges = Vec::from_iter(merges.filter_map(rank));
    if merges.is_empty() {
        return None;
    }
    merges.sort_by_key(|(rank, _)| *rank);

    let headroom = Headroom::new(layout, facts);
    let is_possible = |&Merge { from, into }: &Merge| {
        let [before, after] = [from, into].map(|at| settled_spread(layout, facts, &extents[at]));
        let all: f64 = extents[from].chains.iter().map(|it| headroom.debts.bytes(from, it)).sum();
        let each = all / extents[into].chains.len() as f64;
        before.is_some()
            && after >= before
            && receivers(layout, Merge { from, into })
                .all(|(_, unit)| headroom.fits_merge(unit, each, is_urgent))
    };
    merges.into_iter().map(|(_, merge)| merge).find(is_possible)
}
