//! From the servers' answers to their states.

use std::collections::BTreeSet;
use std::time::SystemTime;

use milonga_protocol::wire::limits::MAX_LAYOUT;
use milonga_protocol::wire::{
    Address, Chain, Doubt, Fullness, Halt, Member, MemberState, Offset, Report, Space, UnitId,
    UnitStatus,
};

use super::survey::{ServerAnswer, Survey};
use super::{
    ChainStatus, ClusterStatus, DriveStatus, ExtentStatus, MemberRole, MemberStatus, SpaceStatus,
    State, StoreVerdict,
};
use crate::plan::{Facts, Rebuild, is_near_limit, rebuilds};
use crate::survey::missed_a_seal;

impl Survey {
    pub(super) fn assess(&self) -> ClusterStatus {
        let layout = &self.layout;
        let nodes: BTreeSet<_> = layout.members.iter().map(|member| &member.node).collect();
        let sequencers = layout.sequencers.iter().map(|address| self.sequencer(address));
        let replicated = self.unrepaired().is_empty()
            && layout.shares().all(|share| self.sound_copies(share.chain) >= layout.copies);
        let writable = layout.halt.is_none()
            && self.granting().is_some()
            && self.open_chains_serve()
            && self.fullness() < Fullness::Full
            && self.at_stream_limit().is_none();
        let can_fail_over = !is_near_limit(layout)
            && !self.stores().any(|(_, it)| matches!(it, StoreVerdict::Unfit(_)));
        let rebuilds = self.rebuilds();
        let bookmarks = layout.members.iter().filter_map(|it| Some(self.unit(it)?.scrub.bookmark));
        ClusterStatus {
            epoch: layout.epoch,
            why: layout.why.clone(),
            format: layout.format,
            tail: self.tail(),
            healthy: replicated && writable && can_fail_over,
            replicated,
            writable,
            warnings: self.warnings(&rebuilds),
            members: sequencers.chain(nodes.into_iter().map(|node| self.node(node))).collect(),
            extents: (0..layout.extents.len()).map(|index| self.extent(index)).collect(),
            scrubbed: bookmarks.max_by_key(|it| it.steps).unwrap_or_default().offset,
            space: self.space().map(|space| SpaceStatus {
                fullness: self.fullness(),
                capacity_bytes: space.capacity,
                free_bytes: space.free,
                reserved_bytes: space.reserved.min(space.free),
                available_bytes: space.available(),
                held: space.is_held,
            }),
            layout_bytes: layout.encoded_len() as u64,
            layout_limit_bytes: MAX_LAYOUT as u64,
            rebuild_rate: layout.rebuild_rate,
            rebuild_lacks_room: rebuilds.contains(&Some(Rebuild::NoRoom)),
        }
    }

    pub(super) fn space(&self) -> Option<Space> {
        Some(self.granting()?.1.status.sequencer?.space).filter(|space| space.capacity > 0)
    }

    /// A log whose chains are all full is so, whatever its sequencer has been told.
    pub(super) fn fullness(&self) -> Fullness {
        let told = self.space().unwrap_or_default().fullness;
        if self.layout.halt == Some(Halt::Full) { told.max(Fullness::Full) } else { told }
    }

    /// A unit that new entries go to, and that can know of no more streams.
    pub(super) fn at_stream_limit(&self) -> Option<(&Member, &UnitStatus)> {
        let mut units = self.open_members().filter_map(|it| Some((it, self.unit(it)?)));
        units.find(|(_, unit)| unit.streams >= unit.stream_limit)
    }

    fn rebuilds(&self) -> Vec<Option<Rebuild>> {
        let units = self.layout.members.iter().filter_map(|member| self.unit(member));
        let units = units.filter(|unit| !unit.failed).map(|unit| (unit.id, unit.clone())).collect();
        let space = self.space().unwrap_or_default();
        rebuilds(&self.layout, &Facts { units, space, ..Facts::default() })
    }

    fn open_members(&self) -> impl Iterator<Item = &Member> {
        let open = self.layout.extents.last().into_iter().flat_map(|extent| &extent.chains);
        open.flat_map(|chain| self.members_of(chain))
    }

    fn extent(&self, index: usize) -> ExtentStatus {
        let chain = |chain: &Chain| {
            let racks = self.members_of(chain).map(|it| &it.rack).filter(|it| !it.is_empty());
            ChainStatus {
                drives: chain.units.clone(),
                joining: chain.joining.clone(),
                racks: BTreeSet::from_iter(racks).into_iter().cloned().collect(),
            }
        };
        let extents = &self.layout.extents;
        ExtentStatus {
            start: extents[index].start,
            end: extents.get(index + 1).map(|next| next.start),
            chains: extents[index].chains.iter().map(chain).collect(),
        }
    }

    /// The report of each controller whose sequencer answers.
    pub(super) fn reports(&self) -> impl Iterator<Item = &Report> {
        self.answers.values().flatten().filter_map(|answer| answer.report.as_ref())
    }

    /// What each of those finds of the layout store.
    pub(super) fn stores(&self) -> impl Iterator<Item = (&Address, StoreVerdict)> {
        self.reports().map(|it| (&it.controller, StoreVerdict::of(&it.store, SystemTime::now())))
    }

    /// The highest offsets that a scrub has left damaged.
    pub(super) fn unrepaired(&self) -> BTreeSet<Offset> {
        let serving =
            self.layout.members.iter().filter(|it| self.is_in(it.id, |chain| &chain.units));
        serving.filter_map(|it| self.unit(it)).flat_map(|it| it.scrub.unrepaired.clone()).collect()
    }

    /// Whether every unit that new entries go to would take one.
    fn open_chains_serve(&self) -> bool {
        let epoch = self.layout.epoch;
        let serves = |unit: &UnitStatus| {
            !unit.failed
                && unit.doubt != Doubt::Everywhere
                && unit.epoch == epoch
                && unit.sealed < epoch
        };
        self.open_members().all(|member| self.unit(member).is_some_and(serves))
    }

    /// The layout's sequencer, if that very process has started the epoch.
    pub(super) fn granting(&self) -> Option<(&Address, &ServerAnswer)> {
        let named = self.layout.sequencer.as_ref()?;
        let answer = self.answer(&named.address)?;
        let state = answer.status.sequencer?;
        (answer.status.process == named.process && state.active && state.epoch == self.layout.epoch)
            .then_some((&named.address, answer))
    }

    /// What an evicted unit holds above the base was never acknowledged, so it does not count.
    fn tail(&self) -> Offset {
        self.granting().and_then(|(_, answer)| answer.tail).unwrap_or_else(|| {
            let current = self.layout.members.iter().filter(|m| m.state == MemberState::Current);
            let tails = current.filter_map(|member| self.unit(member)).map(|unit| unit.tail);
            tails.fold(self.layout.base, Offset::max)
        })
    }

    pub(super) fn unit(&self, member: &Member) -> Option<&UnitStatus> {
        self.answer(&member.node)?.status.unit(member.id)
    }

    /// Why a unit cannot be counted as a copy, if it cannot.
    pub(super) fn fault(&self, member: &Member) -> Option<&'static str> {
        let epoch = self.layout.epoch;
        match self.unit(member) {
            None => Some("is missing: its node could not open it, or it was formatted again"),
            Some(unit) if unit.failed => Some("has failed; replace it"),
            Some(_) if self.is_outdated(member) => {
                Some("has come back with less than it held, as an older copy of it would")
            }
            Some(unit) if unit.damaged => Some("has lost entries, and waits to be repaired"),
            Some(unit) if unit.unrepairable => Some(
                "has damage that it cannot repair; make room and run `milonga scrub`, or replace it",
            ),
            Some(unit) if unit.doubt != Doubt::None => {
                Some("is in doubt after a restart, until it has been compared with its chains")
            }
            Some(unit) if unit.epoch != epoch || unit.sealed >= epoch => {
                Some("is not serving this epoch")
            }
            Some(_) => None,
        }
    }

    pub(super) fn is_outdated(&self, member: &Member) -> bool {
        self.unit(member).is_some_and(|unit| missed_a_seal(&self.layout, member, unit))
            || self.reports().any(|report| report.outdated.contains(&member.id))
    }

    pub(super) fn members_of(&self, chain: &Chain) -> impl Iterator<Item = &Member> {
        chain.units.iter().filter_map(|id| self.layout.member(*id))
    }

    pub(super) fn sound_copies(&self, chain: &Chain) -> usize {
        let sound = self.members_of(chain).filter(|member| self.fault(member).is_none());
        BTreeSet::from_iter(sound.map(|member| &member.node)).len()
    }

    /// Whether some chain has the unit in the list that `list` picks.
    pub(super) fn is_in(&self, unit: UnitId, list: fn(&Chain) -> &[UnitId]) -> bool {
        self.layout.shares().any(|share| list(share.chain).contains(&unit))
    }

    fn sequencer(&self, address: &Address) -> MemberStatus {
        let state = match self.answer(address).and_then(|answer| answer.status.sequencer) {
            None => State::Down,
            Some(_) if self.granting().is_some_and(|(active, _)| active == address) => {
                State::Active
            }
            Some(_) => State::Standby,
        };
        self.server(MemberRole::Sequencer, address, state, Vec::new())
    }

    fn node(&self, address: &Address) -> MemberStatus {
        let members = self.layout.members.iter().filter(|member| member.node == *address);
        let drives: Vec<_> = members.map(|member| self.drive(member)).collect();
        let state = [State::Rebuilding, State::Active, State::Spare]
            .into_iter()
            .find(|state| drives.iter().any(|drive| drive.state == *state));
        self.server(MemberRole::Node, address, state.unwrap_or(State::Down), drives)
    }

    fn server(
        &self,
        role: MemberRole,
        address: &Address,
        state: State,
        drives: Vec<DriveStatus>,
    ) -> MemberStatus {
        let status = self.answer(address).map(|answer| &answer.status);
        let (pid, version) = status.map(|it| (it.pid, it.version.clone())).unzip();
        let member = self.layout.members.iter().find(|member| member.node == *address);
        let rack = member.map(|member| member.rack.clone()).filter(|rack| !rack.is_empty());
        MemberStatus { role, address: address.clone(), rack, pid, version, state, drives }
    }

    fn drive(&self, member: &Member) -> DriveStatus {
        let unit = self.unit(member);
        let state = if unit.is_none_or(|unit| unit.failed) || member.state != MemberState::Current {
            State::Down
        } else if self.is_in(member.id, |chain| &chain.joining) {
            State::Rebuilding
        } else if self.is_in(member.id, |chain| &chain.units) {
            State::Active
        } else {
            State::Spare
        };
        DriveStatus {
            path: unit.map_or(&member.path, |unit| &unit.path).clone(),
            id: member.id,
            state,
            free_bytes: unit.map_or(0, |unit| unit.free_bytes),
            capacity_bytes: unit.map_or(0, |unit| unit.capacity_bytes),
            fullest_shard_percent: unit.map_or(0, |it| {
                let free = u128::from(it.usable_bytes) * 100 / u128::from(it.capacity_bytes.max(1));
                100 - free.min(100) as u8
            }),
            usable_bytes: unit.map_or(0, |unit| unit.usable_bytes),
            streams: unit.map_or(0, |unit| unit.streams),
            stream_limit: unit.map_or(0, |unit| unit.stream_limit),
            rebuilt_percent: self
                .answer(&member.node)
                .and_then(|it| it.rebuilt.get(&member.id).copied()),
            reads: unit.map_or(0, |unit| unit.reads),
            full: unit.is_some_and(|unit| unit.full),
            written_bytes: unit.map_or(0, |unit| unit.written_bytes),
            moved_bytes: unit.map_or(0, |unit| unit.moved_bytes),
            corruptions: unit.map_or(0, |unit| unit.corruptions),
        }
    }
}
