//! The next layout, as a pure function of this one and of what is known.

mod headroom;
mod merge;
mod open;
mod placement;
mod rebuild;
mod room;
mod size;
mod spares;
mod split;
mod spread;
mod target;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use milonga_protocol::wire::limits::{MAX_LAYOUT, MAX_WHY};
use milonga_protocol::wire::{
    Chain, Doubt, FORMAT, Layout, Member, MemberState, Offset, PartLimits, Sequencer, Space,
    UnitId, UnitStatus,
};

pub(crate) use self::headroom::{GRACE_SHARE, floors};
pub(crate) use self::merge::receivers;
pub(crate) use self::placement::form_chains;
pub(crate) use self::rebuild::{Rebuild, rebuilds};
pub(crate) use self::room::room;
pub(crate) use self::size::is_near_limit;
pub(crate) use self::split::Overflow;
pub(crate) use self::spread::unneeded_ranges;
use crate::{ControlError, Offsets};

/// A unit's copy of one chain of one extent, both by their index in the layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RangeCopy {
    pub(crate) extent: usize,
    pub(crate) chain: usize,
    pub(crate) unit: UnitId,
}

/// What is known in the current epoch.
#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    /// Why the epoch must end, even if the next layout is the same.
    pub(crate) causes: Vec<String>,
    /// The units that work. Every other member is evicted.
    pub(crate) units: BTreeMap<UnitId, UnitStatus>,
    /// Members that answer and do not work, since they are older copies of their drives.
    pub(crate) outdated: BTreeSet<UnitId>,
    /// Whether the cluster file calls a member a spare, for those whose node it lists.
    pub(crate) listed_as_spare: BTreeMap<UnitId, bool>,
    /// The process that is to grant the next epoch's offsets.
    pub(crate) sequencer: Option<Sequencer>,
    /// Evicted units that hold nothing which their chains do not.
    pub(crate) reconciled: BTreeSet<UnitId>,
    /// Copies that are whole.
    pub(crate) copied: BTreeSet<RangeCopy>,
    /// Joining units whose copy keeps failing.
    pub(crate) stuck: BTreeSet<UnitId>,
    /// Evicted units that have had their time to return.
    pub(crate) overdue: BTreeSet<UnitId>,
    /// Whether a unit has come back so lately that other evicted ones may follow.
    pub(crate) are_returning: bool,
    /// What full mirrors cannot complete.
    pub(crate) overflows: Vec<Overflow>,
    /// What the copies in `copied` could not read. Each starts at an offset of the copy's chain.
    pub(crate) unreadable: Vec<Range<Offset>>,
    /// Whether the layout's write-offs have been done.
    pub(crate) written_off: bool,
    /// Whether the layout's merge has been done.
    pub(crate) merged: bool,
    /// The starts of extents whose merge has lately kept failing.
    pub(crate) unmergeable: BTreeSet<Offset>,
    /// The log's space, as a sequencer sees it.
    pub(crate) space: Space,
}

impl Facts {
    /// Whether a unit works, and has no cause to think that it has lost anything.
    pub(crate) fn is_sound(&self, unit: &UnitId) -> bool {
        self.units.get(unit).is_some_and(|unit| unit.doubt == Doubt::None && !unit.damaged)
    }

    /// Whether every chain that a unit serves has a sound one beside it.
    pub(crate) fn can_spare(&self, layout: &Layout, unit: UnitId) -> bool {
        let mut served = layout.shares().filter(|share| share.chain.units.contains(&unit));
        served.all(|share| share.chain.units.iter().any(|it| *it != unit && self.is_sound(it)))
    }
}

/// The next layout, and why it is worth an epoch. With no reasons, it is not.
pub(crate) struct Plan {
    pub(crate) layout: Layout,
    pub(crate) reasons: Vec<String>,
}

/// How an operator knows a unit.
pub(crate) fn name(member: &Member) -> String {
    format!("{} on {}", member.path, member.node)
}

/// What each of these units takes in one write.
pub(crate) fn parts_taken_by<'a>(units: impl Iterator<Item = &'a UnitStatus>) -> PartLimits {
    units.map(|unit| unit.parts).fold(PartLimits::WIDEST, PartLimits::and)
}

/// Plans the epoch after `current`, to start at `base`.
pub(crate) fn plan(current: &Layout, facts: &Facts, base: Offset) -> Result<Plan, ControlError> {
    let layout = Layout { epoch: current.epoch.next(), base, ..current.clone() };
    let mut plan = Plan { layout, reasons: facts.causes.clone() };
    plan.promote(facts);
    plan.finish_merge(facts);
    plan.hold_back(current, facts);
    plan.shed(facts);
    plan.drop_trimmed(facts);
    plan.evict(facts)?;
    plan.readmit(facts);
    plan.call_up_spares(facts);
    plan.recall_displaced(facts);
    plan.grow_onto_spares(facts);
    plan.open_chains(facts);
    plan.drop_surplus_copies(facts);
    plan.start_copies(facts);
    plan.merge_equal_extents();
    plan.carry_write_offs(facts);
    plan.start_merge(current, facts);
    // Every unit that is in a chain, or joins one, works.
    plan.layout.parts = parts_taken_by(facts.units.values());
    if current.format < FORMAT {
        plan.layout.format = FORMAT;
        plan.reasons.push(format!("format {FORMAT} is enabled"));
    }
    if facts.sequencer != current.sequencer {
        plan.layout.sequencer.clone_from(&facts.sequencer);
        plan.reasons.extend(facts.sequencer.iter().map(|Sequencer { address, .. }| {
            match current.sequencer.as_ref().is_some_and(|last| last.address == *address) {
                true => format!("the sequencer {address} has restarted"),
                false => format!("the sequencer is now {address}"),
            }
        }));
    }
    if let Some(active) =
        facts.sequencer.as_ref().filter(|it| !current.sequencers.contains(&it.address))
    {
        plan.layout.sequencers.push(active.address.clone());
    }
    plan.layout.why = summarize(&plan.reasons);
    if plan.layout.encoded_len() > MAX_LAYOUT {
        plan.layout.why.clear();
    }
    plan.layout.validate()?;
    Ok(plan)
}

/// Each reason once and whole, as far as they fit, and then how many did not.
fn summarize(reasons: &[String]) -> String {
    const ROOM_FOR_COUNT: usize = 32;
    let mut seen = BTreeSet::new();
    let reasons = Vec::from_iter(reasons.iter().map(String::as_str).filter(|it| seen.insert(*it)));
    let mut len = 0;
    let fits = |reason: &&str| {
        len += reason.len() + "; ".len();
        len + ROOM_FOR_COUNT <= MAX_WHY
    };
    let told = Vec::from_iter(reasons.iter().copied().take_while(fits));
    match (told.join("; "), reasons.len() - told.len()) {
        (why, 0) => why,
        (why, _) if why.is_empty() => "the reasons are too long to tell".into(),
        (why, 1) => format!("{why}; and 1 more reason"),
        (why, rest) => format!("{why}; and {rest} more reasons"),
    }
}

/// Fails if no layout could follow a seal. The base is not known until then, and one that has risen
/// takes more bytes.
pub(crate) fn rehearse(current: &Layout, facts: &Facts) -> Result<(), ControlError> {
    plan(current, facts, Offset(Offset::END.0 - 1)).map(drop)
}

impl Plan {
    fn chains(&mut self) -> impl Iterator<Item = &mut Chain> {
        self.layout.extents.iter_mut().flat_map(|extent| &mut extent.chains)
    }

    fn drop_trimmed(&mut self, facts: &Facts) {
        let marks = facts.units.values().map(|unit| unit.trimmed);
        let trimmed = marks.fold(self.layout.start(), Offset::max).min(self.layout.base);
        let dead = self.layout.extents.partition_point(|extent| extent.start <= trimmed) - 1;
        if dead > 0 {
            self.layout.extents.drain(..dead);
            self.reasons.push(format!("the offsets below {trimmed} are trimmed"));
        }
        self.layout.extents[0].start = trimmed;
    }

    /// A unit stays only if its seal was counted in the base. The survivors keep their order.
    fn evict(&mut self, facts: &Facts) -> Result<(), ControlError> {
        let is_down = |unit: &UnitId| !facts.units.contains_key(unit);
        if let Some(share) =
            self.layout.shares().find(|share| share.chain.units.iter().all(is_down))
        {
            return Err(ControlError::ChainLost(Offsets(share.range)));
        }
        let copies = self.layout.copies;
        for chain in self.chains() {
            let (served, joined) = (
                chain.units.extract_if(.., |unit| is_down(unit)),
                chain.joining.extract_if(.., |unit| is_down(unit)),
            );
            // A partial copy is the last resort of a recovery, so it goes first.
            chain.lost.splice(..0, joined);
            chain.lost.extend(served);
            // A chain of full strength waits for nobody, and no other for more than the latest few.
            let awaited = if chain.units.len() >= copies { 0 } else { 2 * copies };
            chain.lost.drain(..chain.lost.len().saturating_sub(awaited));
        }
        for member in &mut self.layout.members {
            if member.state == MemberState::Current && is_down(&member.id) {
                member.state = MemberState::Evicted { base: self.layout.base };
                self.reasons.push(match facts.outdated.contains(&member.id) {
                    true => format!("{} has come back with less than it held", name(member)),
                    false => format!("{} is down", name(member)),
                });
            }
        }
        Ok(())
    }

    fn readmit(&mut self, facts: &Facts) {
        for member in &mut self.layout.members {
            let is_back =
                facts.reconciled.contains(&member.id) && facts.units.contains_key(&member.id);
            if is_back && member.state != MemberState::Current {
                member.state = MemberState::Current;
                self.reasons.push(format!("{} is back", name(member)));
            }
        }
    }

    /// A new one ends at the base, and any is void once its unit has been lost in turn.
    fn carry_write_offs(&mut self, facts: &Facts) {
        let Layout { write_offs, base, .. } = &mut self.layout;
        if facts.written_off && !write_offs.is_empty() {
            write_offs.clear();
            self.reasons.push("the lost offsets have been written off".into());
        }
        write_offs.retain(|it| facts.units.contains_key(&it.unit));
        write_offs.iter_mut().for_each(|it| it.offsets.end = it.offsets.end.min(*base));
    }
}

fn is_staying(member: &Member) -> bool {
    member.state == MemberState::Current && !member.draining
}

fn has_room(member: &Member, facts: &Facts) -> bool {
    !member.draining && can_take_entries(member, facts)
}

fn can_take_entries(member: &Member, facts: &Facts) -> bool {
    member.state == MemberState::Current
        && facts.units.get(&member.id).is_some_and(|unit| !unit.full)
}
