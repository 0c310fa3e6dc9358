//! What an operator should know, the most urgent first.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use milonga_protocol::wire::limits::MAX_LAYOUT;
use milonga_protocol::wire::{Address, Fullness, Halt, Member, MemberState, Offset, Status};

use super::StoreVerdict;
use super::survey::Survey;
use crate::Offsets;
use crate::plan::{Rebuild, is_near_limit, name};

const MAKE_ROOM: &str = "trim streams or set `milonga log retain`, delete keys or objects, \
                         acknowledge messages, or add drives";

impl Survey {
    /// `rebuilds` has what is being done for each extent.
    pub(super) fn warnings(&self, rebuilds: &[Option<Rebuild>]) -> Vec<String> {
        let mut warnings =
            Vec::from_iter(self.deadlock().into_iter().chain(self.stoppage()).map(String::from));
        warnings.extend(self.shortage());
        warnings.extend(self.stream_limit());
        warnings.extend(self.store_troubles());
        warnings.extend(self.large_layout());
        warnings.extend(self.weak_ranges(rebuilds));
        warnings.extend(self.pause().map(String::from));
        warnings.extend(self.damage());
        warnings.extend(self.silent_servers());
        warnings.extend(self.layout.members.iter().filter_map(|member| self.trouble(member)));
        warnings.extend(self.crowded_chains());
        warnings.extend(self.layout.members.iter().flat_map(|member| self.elsewhere(member)));
        warnings.extend(self.strangers());
        warnings
    }

    fn deadlock(&self) -> Option<&'static str> {
        let is_down = |it| self.unit(it).is_none_or(|unit| unit.failed) || self.is_outdated(it);
        self.layout.shares().any(|share| self.members_of(share.chain).all(is_down)).then_some(
            "no unit of a chain answers with a current copy, so nothing can fail over; bring one \
             back, or see `milonga cluster recover`",
        )
    }

    fn stoppage(&self) -> Option<&'static str> {
        match self.layout.halt {
            Some(Halt::TooFewUnits) => Some(
                "appends are halted: too few drives are alive to form a chain; bring a node back, \
                 add one, or lower min_copies",
            ),
            Some(Halt::Restoring(_)) => Some(
                "nothing is served: a backup is being loaded; if that was cut short, run `milonga \
                 restore` again",
            ),
            None | Some(Halt::Full) if self.granting().is_none() => Some(
                "appends wait: no sequencer is active; start one, or see the log of one that runs",
            ),
            None | Some(Halt::Full) => None,
        }
    }

    fn shortage(&self) -> Option<String> {
        let (state, remedy) = match self.fullness() {
            Fullness::Ample => return None,
            _ if self.layout.halt == Some(Halt::Full) => (
                "appends are halted: the log is full, with its reserve",
                "trim a stream or the log, or add drives",
            ),
            Fullness::Short => ("space is short", MAKE_ROOM),
            Fullness::Full | Fullness::Critical => {
                ("the log is full, and takes only updates that add no data", MAKE_ROOM)
            }
        };
        let holders = self.granting().and_then(|(_, answer)| answer.holders.as_ref());
        let holders = match holders.filter(|holders| !holders.is_empty()) {
            Some(it) => format!("what holds the space: {}", it.replace(char::is_control, " ")),
            None => {
                "`milonga log streams` and `milonga object list` show what holds the space".into()
            }
        };
        let is_held = self.space().is_some_and(|space| space.is_held);
        let hold = if is_held { "; a backup is keeping objects' history" } else { "" };
        Some(format!("{state}; {holders}{hold}; {remedy}"))
    }

    fn stream_limit(&self) -> Option<String> {
        let (member, unit) = self.at_stream_limit()?;
        Some(format!(
            "new streams are refused: the drive {} is at its limit of {} streams; see `milonga log \
             streams`, and trim streams to their end, delete objects, or replace the smallest drives",
            name(member),
            unit.stream_limit
        ))
    }

    fn large_layout(&self) -> Option<String> {
        is_near_limit(&self.layout).then(|| {
            format!(
                "the layout has {} of its {} KiB, and near that limit a failure halts appends; it \
                 shrinks by itself while every range has its copies, the drives have room and \
                 rebuilds are not paused, or when the log is trimmed",
                self.layout.encoded_len() >> 10,
                MAX_LAYOUT >> 10
            )
        })
    }

    fn pause(&self) -> Option<&'static str> {
        (self.layout.rebuild_rate == Some(0)).then_some(
            "rebuilds and drains are paused; `milonga cluster set --rebuild-rate max` lets them go on",
        )
    }

    /// Sequencers that find the same are told together.
    fn store_troubles(&self) -> impl Iterator<Item = String> {
        let mut troubles = BTreeMap::<_, Vec<_>>::new();
        for (sequencer, verdict) in self.stores() {
            if let StoreVerdict::Ailing(why) | StoreVerdict::Unfit(why) = verdict {
                troubles.entry(why).or_default().push(sequencer.as_str());
            }
        }
        troubles
            .into_iter()
            .map(|(why, finders)| format!("{why} (found by {})", finders.join(", ")))
    }

    fn damage(&self) -> Option<String> {
        let last = self.unrepaired().pop_last()?;
        Some(format!(
            "a scrub has left entries whose copies differ or are damaged, the last at offset \
             {last}; `milonga scrub` names them, and says what to do"
        ))
    }

    /// Neighbouring extents that are equally weak, for the same reason, are told as one range.
    fn weak_ranges(&self, rebuilds: &[Option<Rebuild>]) -> impl Iterator<Item = String> {
        let (extents, copies) = (&self.layout.extents, self.layout.copies);
        let mut ranges = Vec::<(Range<Offset>, (usize, &str))>::new();
        for (index, (extent, rebuild)) in extents.iter().zip(rebuilds).enumerate() {
            let end = extents.get(index + 1).map_or(Offset::END, |next| next.start);
            let counts = extent.chains.iter().map(|chain| self.sound_copies(chain));
            let weakness = (counts.fold(copies, usize::min), self.outlook(*rebuild));
            match ranges.last_mut() {
                Some((range, last)) if *last == weakness => range.end = end,
                _ => ranges.push((extent.start..end, weakness)),
            }
        }
        ranges.retain(|(_, (count, _))| *count < copies);
        ranges.into_iter().map(move |(range, (count, outlook))| {
            let offsets = Offsets(range);
            let risk = if count == 1 { ", and survive no further loss" } else { "" };
            format!(
                "offsets {offsets} have as few as {count} of {copies} copies in service{risk}{outlook}"
            )
        })
    }

    fn outlook(&self, rebuild: Option<Rebuild>) -> &'static str {
        match rebuild {
            None => "",
            Some(Rebuild::Copying) if self.pause().is_some() => "; their rebuild is paused",
            Some(Rebuild::Copying) => "; they are being copied",
            Some(Rebuild::Waiting) => "; they are copied once rebuild_delay has passed",
            Some(Rebuild::NoRoom) => {
                "; no drive has room for another copy beside what appends need, so the rebuild \
                 waits for a trim or for more drives"
            }
            Some(Rebuild::NoDrive) => {
                "; no other node can take a copy, so bring one back or add one"
            }
        }
    }

    fn silent_servers(&self) -> impl Iterator<Item = String> {
        let silent = |(server, answer): (_, &Result<_, _>)| {
            Some(format!("{server} is down: {}", answer.as_ref().err()?))
        };
        self.answers.iter().filter_map(silent)
    }

    fn trouble(&self, member: &Member) -> Option<String> {
        // A silent node has one warning for all its drives.
        self.answer(&member.node)?;
        let serves = self.is_in(member.id, |chain| &chain.units);
        let unit = self.unit(member);
        let trouble = match self.fault(member) {
            _ if unit.is_none() && self.holders(member).next().is_some() => return None,
            Some(fault) if serves || unit.is_none_or(|unit| unit.failed) => fault,
            _ if member.state != MemberState::Current => "was evicted, and has not rejoined yet",
            _ if member.draining && serves => "is draining, and still holds ranges",
            _ if member.draining => "is drained, and can be removed",
            _ if unit.is_some_and(|unit| unit.full) => "is full",
            _ => return None,
        };
        Some(format!("the drive {} {trouble}", name(member)))
    }

    /// A cluster that has no racks, or only one host, could do no better and is not told so.
    fn crowded_chains(&self) -> BTreeSet<String> {
        let members = &self.layout.members;
        let has_hosts = members.iter().any(|member| member.node.host() != members[0].node.host());
        let crowded = |chain: Vec<&Member>| {
            let (head, rest) = chain.split_first().filter(|(_, rest)| !rest.is_empty())?;
            let place = if has_hosts && rest.iter().all(|m| m.node.host() == head.node.host()) {
                format!("on the host {}", head.node.host())
            } else if !head.rack.is_empty() && rest.iter().all(|m| m.rack == head.rack) {
                format!("in the rack {}", head.rack)
            } else {
                return None;
            };
            let drives: Vec<_> = chain.iter().copied().map(name).collect();
            Some(format!("every copy of a chain is {place}: {}", drives.join(", ")))
        };
        let chains = self.layout.shares().map(|share| self.members_of(share.chain).collect());
        chains.filter_map(crowded).collect()
    }

    /// The processes other than its own node that have a drive with a member's identity, each with
    /// the drive's path.
    fn holders(&self, member: &Member) -> impl Iterator<Item = (&Address, &str)> {
        let (id, home) = (member.id, self.answer(&member.node).map(|it| it.status.process));
        let answered = self.answers.keys().filter_map(|at| Some((at, &self.answer(at)?.status)));
        let others = answered.filter(move |(_, it): &(_, &Status)| Some(it.process) != home);
        others.filter_map(move |(node, status)| Some((node, status.unit(id)?.path.as_str())))
    }

    fn elsewhere(&self, member: &Member) -> impl Iterator<Item = String> {
        let (is_home, name) = (self.unit(member).is_some(), name(member));
        self.holders(member).map(move |(node, path)| match is_home {
            true => format!(
                "the drive {path} on {node} is a clone of {name}, and is not used; stop its node, \
                 and `milonga format --force` it"
            ),
            false => format!(
                "the drive {name} is now {path} on {node}; if no sequencer follows it there, run \
                 `milonga cluster add {node}`"
            ),
        })
    }

    /// By id, because a seed may be a second name for a server.
    fn strangers(&self) -> impl Iterator<Item = String> {
        let mut known: BTreeSet<_> = self.layout.members.iter().map(|member| member.id).collect();
        let answered = self.answers.keys().filter_map(|node| Some((node, self.answer(node)?)));
        answered
            .flat_map(|(node, answer)| answer.status.units.iter().map(move |unit| (node, unit)))
            .filter(move |(_, unit)| known.insert(unit.id))
            .map(|(node, unit)| {
                let path = &unit.path;
                format!("the drive {path} on {node} is not a member; see `milonga cluster add`")
            })
    }
}
