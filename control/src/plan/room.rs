//! What the log can hold, by forming chains as the planner would until every drive is full.

use std::collections::{BTreeMap, BTreeSet};

use milonga_protocol::wire::{Layout, Member, MemberState, UnitId, UnitStatus};

use super::headroom::Debts;
use super::placement::{form_chains, nodes};
use super::spares::{recruits, widest_spread};
use super::target::open_chains;

/// Copies stop short, so they are not counted against the last of a drive: this share of it.
const UNPROMISED_SHARE: u64 = 4;

/// What chains could still take, and what they take when empty, in bytes of one copy. Spares count
/// if the log may grow onto them. Both are zero if no chain can be formed.
///
/// A member in good standing that is not in `units` is taken to be like the median of those that are.
pub(crate) fn room(layout: &Layout, units: &BTreeMap<UnitId, UnitStatus>) -> (u64, u64) {
    let joining = BTreeSet::from_iter(layout.shares().flat_map(|share| &share.chain.joining));
    let debts = (!joining.is_empty()).then(|| Debts::new(layout, units));
    let free = |unit: &UnitStatus| {
        let usable = if unit.full { 0 } else { unit.usable_bytes.min(unit.capacity_bytes) };
        let debts = debts.as_ref().filter(|_| joining.contains(&unit.id));
        let left = usable.saturating_sub(debts.map_or(0, |debts| debts.of(unit.id, 0.0)));
        left.max(usable.min(unit.capacity_bytes / UNPROMISED_SHARE))
    };
    let capacity = fill(layout, measure(layout, units, |unit| unit.capacity_bytes));
    (fill(layout, measure(layout, units, free)).min(capacity), capacity)
}

/// The bytes of each member in good standing.
fn measure(
    layout: &Layout,
    units: &BTreeMap<UnitId, UnitStatus>,
    bytes: impl Fn(&UnitStatus) -> u64,
) -> BTreeMap<UnitId, u64> {
    let current = layout.members.iter().filter(|member| member.state == MemberState::Current);
    let told = Vec::from_iter(current.map(|it| (it.id, units.get(&it.id).map(&bytes))));
    let mut sorted = Vec::from_iter(told.iter().filter_map(|(_, bytes)| *bytes));
    sorted.sort_unstable();
    let median = sorted.get(sorted.len().saturating_sub(1) / 2).copied().unwrap_or(0);
    told.into_iter().map(|(id, bytes)| (id, bytes.unwrap_or(median))).collect()
}

/// A chain takes what its fullest unit does, and its others then go to new chains.
fn fill(layout: &Layout, mut left: BTreeMap<UnitId, u64>) -> u64 {
    let current = layout.members.iter().filter(|member| left.contains_key(&member.id));
    let (draining, staying): (Vec<&Member>, Vec<_>) = current.partition(|member| member.draining);
    let (mut spares, mut in_use): (Vec<&Member>, Vec<_>) =
        staying.into_iter().partition(|member| member.spare);
    if nodes(&in_use) < layout.min_copies {
        in_use.extend(draining);
    }
    // Weaker chains count only while too few nodes are alive, and not for what strong ones leave.
    let copies = layout.copies.min(nodes(&in_use));
    if copies < layout.min_copies {
        return 0;
    }
    let spread = widest_spread(&in_use, layout.copies);
    let (mut chains, mut total) = (open_chains(layout).to_vec(), 0_u64);
    loop {
        in_use.retain(|member| left[&member.id] > 0);
        spares.retain(|member| left[&member.id] > 0);
        let recruits = recruits(&in_use, &spares, layout.copies, spread);
        spares.retain(|spare| !recruits.contains(spare));
        in_use.extend(recruits);
        chains = form_chains(&in_use, copies, &chains);
        if chains.is_empty() {
            return total;
        }
        for chain in &chains {
            let taken = chain.units.iter().map(|unit| left[unit]).min().unwrap_or(0);
            for unit in &chain.units {
                left.entry(*unit).and_modify(|left| *left -= taken);
            }
            total = total.saturating_add(taken);
        }
    }
}
