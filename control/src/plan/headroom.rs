//! How much of a drive's room copies may take, so that a rebuild never stops appends.
//!
//! No unit knows the bytes of one chain's range, so they are reckoned from its offsets. That only
//! decides which copies are worth starting. Each stops at its [floor](floors) by what its drive says.

use std::collections::BTreeMap;

use milonga_protocol::wire::{Chain, Fullness, Layout, Offset, Space, UnitId, UnitStatus};

use super::Facts;
use super::merge::receivers;
use super::target::open_chains;

/// Beside the sequencer's reserve, appends keep this share of a drive.
const APPENDS_SHARE: u64 = 8;
/// A copy may always take this share of a drive, which lets a unit catch up after a restart.
pub(crate) const GRACE_SHARE: u64 = 64;

/// The offsets that each extent has so far.
pub(super) fn sizes(layout: &Layout, units: &BTreeMap<UnitId, UnitStatus>) -> Vec<u64> {
    let tail = units.values().map(|unit| unit.tail).fold(layout.base, Offset::max);
    let ends = layout.extents.iter().skip(1).map(|next| next.start).chain([tail]);
    layout.extents.iter().zip(ends).map(|(extent, end)| end.since(extent.start) as u64).collect()
}

fn used(unit: &UnitStatus) -> f64 {
    unit.capacity_bytes.saturating_sub(unit.free_bytes) as f64
}

/// About the bytes of each chain's range, and what each unit is still to be given.
pub(super) struct Debts {
    /// For each extent, the offsets of one chain.
    offsets: Vec<f64>,
    /// The bytes that each unit stores for an offset that it serves.
    density: BTreeMap<UnitId, f64>,
    /// The bytes of the ranges that each serves or joins, less all that it stores.
    owed: BTreeMap<UnitId, f64>,
}

impl Debts {
    pub(super) fn new(layout: &Layout, units: &BTreeMap<UnitId, UnitStatus>) -> Self {
        let sizes = layout.extents.iter().zip(sizes(layout, units));
        let offsets = Vec::from_iter(sizes.map(|(it, size)| size as f64 / it.chains.len() as f64));
        let chains = || {
            let extents = layout.extents.iter().enumerate();
            extents.flat_map(|(extent, it)| it.chains.iter().map(move |chain| (extent, chain)))
        };
        let mut served = BTreeMap::<_, f64>::new();
        for (extent, chain) in chains() {
            chain.units.iter().for_each(|it| *served.entry(*it).or_default() += offsets[extent]);
        }
        let density = |(id, served): (UnitId, f64)| Some((id, used(units.get(&id)?) / served));
        let mut debts = Self {
            density: served.into_iter().filter(|(_, it)| *it > 0.0).filter_map(density).collect(),
            owed: units.iter().map(|(id, unit)| (*id, -used(unit))).collect(),
            offsets,
        };
        for (extent, chain) in chains() {
            let bytes = debts.bytes(extent, chain);
            chain.holders().for_each(|unit| debts.promise(unit, bytes));
        }
        debts
    }

    /// Of a chain's range. A unit may also store what no chain needs, so the least is believed.
    pub(super) fn bytes(&self, extent: usize, chain: &Chain) -> f64 {
        let densities = chain.units.iter().filter_map(|unit| self.density.get(unit).copied());
        densities.reduce(f64::min).unwrap_or(0.0) * self.offsets[extent]
    }

    pub(super) fn promise(&mut self, unit: UnitId, bytes: f64) {
        self.owed.entry(unit).and_modify(|owed| *owed += bytes);
    }

    /// What a unit would lack, if it were promised `more`.
    pub(super) fn of(&self, unit: UnitId, more: f64) -> u64 {
        (self.owed.get(&unit).unwrap_or(&0.0) + more).max(0.0) as u64
    }
}

/// What a unit keeps for appends: its part of the sequencer's reserve, and some to add.
fn margin(unit: &UnitStatus, space: &Space) -> u64 {
    let reserved = space.reserved.min(space.capacity) as f64 / space.capacity.max(1) as f64;
    unit.capacity_bytes / APPENDS_SHARE + (unit.capacity_bytes as f64 * reserved) as u64
}

/// The room at which a unit takes no more of a chain's range.
///
/// One that only takes a lost unit's place may become about as full as the chain's others, or a
/// nearly full log could replace no drive. That must cost appends nothing: they do not use the unit,
/// or use it beside one of those others, or have room to spare.
fn floor(layout: &Layout, facts: &Facts, extent: usize, chain: &Chain, unit: &UnitStatus) -> u64 {
    let margin = margin(unit, &facts.space);
    let mirrors = chain.units.iter().filter_map(|it| facts.units.get(it));
    let level = mirrors.map(|it| it.usable_bytes / 4 * 3).fold(margin, u64::min);
    let has_it = |chain: &&Chain| chain.units.contains(&unit.id);
    let is_beside = |open: &Chain| open.units.iter().any(|it| chain.units.contains(it));
    let is_replacement = level < margin
        && !layout.extents[extent].chains.iter().any(|other| has_it(&other))
        && (facts.space.fullness == Fullness::Ample
            || open_chains(layout).iter().find(has_it).is_none_or(is_beside));
    if is_replacement { level } else { margin }
}

/// The room at which each unit that is being given entries takes no more.
pub(crate) fn floors(layout: &Layout, facts: &Facts) -> BTreeMap<UnitId, u64> {
    let merging = layout.merge.into_iter().flat_map(|merge| receivers(layout, merge));
    let merging = merging.filter_map(|(_, unit)| facts.units.get(&unit));
    let mut floors = BTreeMap::from_iter(merging.map(|it| (it.id, margin(it, &facts.space))));
    for (extent, chains) in layout.extents.iter().map(|extent| &extent.chains).enumerate() {
        for chain in chains {
            for unit in chain.joining.iter().filter_map(|unit| facts.units.get(unit)) {
                let highest = floors.entry(unit.id).or_default();
                *highest = floor(layout, facts, extent, chain, unit).max(*highest);
            }
        }
    }
    floors
}

/// Whether a unit is well above a floor, so that a copy which has stopped there does not start
/// again at once. Sizes take in dead entries, which are not copied, so `lacking` is not all believed.
fn clears(unit: &UnitStatus, lacking: u64, floor: u64) -> bool {
    !unit.full && unit.usable_bytes >= (lacking / 4 * 3).saturating_add(floor + floor / 8)
}

/// Which units have room for more copies.
pub(super) struct Headroom<'a> {
    pub(super) layout: &'a Layout,
    pub(super) facts: &'a Facts,
    pub(super) debts: Debts,
}

impl<'a> Headroom<'a> {
    pub(super) fn new(layout: &'a Layout, facts: &'a Facts) -> Self {
        Self { layout, facts, debts: Debts::new(layout, &facts.units) }
    }

    /// Whether a chain's range is likely to fit on a unit, beside all that it has been promised.
    pub(super) fn fits(&self, extent: usize, chain: &Chain, id: UnitId) -> bool {
        let more = if chain.is_held_by(id) { 0.0 } else { self.debts.bytes(extent, chain) };
        let lacking = self.debts.of(id, more);
        self.facts.units.get(&id).is_some_and(|unit| {
            clears(unit, lacking, 0)
                && clears(unit, lacking, floor(self.layout, self.facts, extent, chain, unit))
        })
    }

    /// Whether a joining unit is to go on. One with no room may lack nothing, so it is given up only
    /// once its copy has failed.
    pub(super) fn can_finish(&self, extent: usize, chain: &Chain, id: UnitId) -> bool {
        !self.facts.stuck.contains(&id) || self.fits(extent, chain, id)
    }

    /// Whether a unit can take some bytes more of a merge. For an urgent one, a little will do.
    pub(super) fn fits_merge(&self, id: UnitId, bytes: f64, is_urgent: bool) -> bool {
        let lacking = self.debts.of(id, 0.0).saturating_add(bytes as u64);
        self.facts.units.get(&id).is_some_and(|unit| {
            let grace = (unit.capacity_bytes / GRACE_SHARE).min(unit.usable_bytes / 8);
            clears(unit, lacking, margin(unit, &self.facts.space))
                || (is_urgent && !unit.full && lacking <= grace)
        })
    }
}
