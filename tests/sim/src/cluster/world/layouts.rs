//! Reading a run's story out of its layouts.

use milonga_protocol::wire::{Chain, Layout, MemberState, UnitId};

use crate::cluster::Milestone;

/// What happened between two layouts.
pub(super) fn milestones(last: &Layout, next: &Layout) -> Vec<Milestone> {
    let mut milestones = vec![Milestone::Epoch];
    milestones.extend(
        (last.sequencer.is_some() && last.sequencer != next.sequencer)
            .then_some(Milestone::Failover),
    );
    milestones.extend((last.halt.is_none() && next.halt.is_some()).then_some(Milestone::Halt));
    milestones.extend(
        last.members
            .iter()
            .filter(|member| next.member(member.id).is_none())
            .map(|_| Milestone::Removal),
    );
    for member in &next.members {
        let was = last.member(member.id).map(|was| (&was.node, &was.path));
        milestones.extend(
            was.filter(|was| *was != (&member.node, &member.path)).map(|_| Milestone::Move),
        );
        milestones.extend(match (last.member(member.id).map(|was| was.state), member.state) {
            (None, _) => Some(Milestone::Addition),
            (Some(MemberState::Current), MemberState::Evicted { .. }) => Some(Milestone::Eviction),
            (Some(MemberState::Evicted { .. }), MemberState::Current) => Some(Milestone::Rejoin),
            _ => None,
        });
    }
    for share in last.shares() {
        let Some(now) = share.first_from(next.start()).and_then(|offset| next.share_of(offset))
        else {
            continue;
        };
        milestones.extend(
            share
                .chain
                .joining
                .iter()
                .filter(|unit| now.chain.units.contains(unit))
                .map(|_| Milestone::Rebuild),
        );
        let is_staying = |unit: &UnitId| {
            next.member(*unit).is_some_and(|it| it.state == MemberState::Current && !it.draining)
        };
        let mut left = share.chain.units.iter().filter(|unit| !now.chain.units.contains(unit));
        let was_given_up =
            !share.chain.joining.is_empty() && now.chain.lost.is_empty() && left.any(is_staying);
        milestones.extend(was_given_up.then_some(Milestone::Respread));
    }
    milestones
}

/// A layout on one line: joining units follow `+`, and lost ones `-`.
pub(super) fn describe(layout: &Layout) -> String {
    let name = |sign: &str, id: &UnitId| match layout.member(*id) {
        Some(member) => format!("{sign}{}/{}", member.node.host(), member.path),
        None => format!("{sign}{id}"),
    };
    let chain = |Chain { units, joining, lost }: &Chain| {
        let lists = [("", units), ("+", joining), ("-", lost)];
        let names: Vec<_> =
            lists.iter().flat_map(|(sign, ids)| ids.iter().map(|id| name(sign, id))).collect();
        format!(" [{}]", names.join(" "))
    };
    let extents = layout.extents.iter().map(|extent| {
        format!("; from {}{}", extent.start, String::from_iter(extent.chains.iter().map(chain)))
    });
    let sequencer =
        layout.sequencer.as_ref().map_or("no sequencer", |active| active.address.host());
    let halt = layout.halt.map_or(String::new(), |halt| format!(", {halt:?}"));
    format!(
        "epoch {}, base {}, {sequencer}{halt}{}",
        layout.epoch,
        layout.base,
        String::from_iter(extents)
    )
}
