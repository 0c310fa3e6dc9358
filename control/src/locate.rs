//! Finding drives by their identity, and sequencers by the cluster file, when addresses change.
//!
//! A layout that these edit is sealed at the new addresses. That is safe because a drive that has
//! moved has restarted, and is trusted no more than any other that has.

use std::collections::{BTreeMap, BTreeSet};

use milonga_protocol::wire::{Address, Layout, Member, Status, UnitId};
use tokio::time::Instant;

use crate::ClusterFile;
use crate::plan::name;

/// What servers say now. One that is down is not there.
pub(crate) type Statuses<'a> = BTreeMap<&'a Address, &'a Status>;

/// Drives that have a member's identity and were seen beside the member, by where they are.
///
/// A drive that has just moved is in two statuses as well: its new node's, and the last that its old
/// node gave. So a clone is proven only when both nodes have been asked again.
#[derive(Default)]
pub(crate) struct Clones {
    proven: BTreeSet<(UnitId, Address)>,
    suspected_since: BTreeMap<(UnitId, Address), Instant>,
}

impl Clones {
    /// `asked` says when each server was asked for the status that it has in `statuses`.
    pub(crate) fn update(
        &mut self,
        layout: &Layout,
        statuses: &Statuses,
        asked: impl Fn(&Address) -> Option<Instant>,
        now: Instant,
    ) {
        self.proven.retain(|(id, node)| statuses.get(node).is_none_or(|it| it.unit(*id).is_some()));
        let suspected = std::mem::take(&mut self.suspected_since);
        for (&node, holder) in statuses {
            for member in holder.units.iter().filter_map(|unit| layout.member(unit.id)) {
                // A second address of one process is no clone.
                let is_doubled = statuses.get(&member.node).is_some_and(|home| {
                    home.process != holder.process && home.unit(member.id).is_some()
                });
                if !is_doubled {
                    continue;
                }
                let clone = (member.id, node.clone());
                let since = suspected.get(&clone).copied().unwrap_or(now);
                if asked(node).min(asked(&member.node)) > Some(since) {
                    self.proven.insert(clone.clone());
                }
                self.suspected_since.insert(clone, since);
            }
        }
    }
}

/// Gives each member the node and the path at which its drive is now, and says what has moved.
///
/// A drive is sought elsewhere only if its node answers without it, or it `has_left` a node that is
/// down. A known clone never takes its place.
pub(crate) fn follow_drives(
    layout: &mut Layout,
    file: &ClusterFile,
    statuses: &Statuses,
    has_left: impl Fn(&Member) -> bool,
    clones: &Clones,
) -> Vec<String> {
    let racks =
        BTreeMap::from_iter(layout.members.iter().map(|it| (it.node.clone(), it.rack.clone())));
    let mut moves = Vec::new();
    for member in &mut layout.members {
        let (id, home) = (member.id, statuses.get(&member.node));
        let found = match home.map(|home| home.unit(id)) {
            Some(Some(unit)) => Some((member.node.clone(), unit)),
            None if !has_left(member) => None,
            _ => statuses
                .iter()
                .filter_map(|(&node, status)| Some((node.clone(), status.unit(id)?)))
                .filter(|(node, it)| !it.failed && !clones.proven.contains(&(id, node.clone())))
                .max_by_key(|(_, unit)| (unit.sealed, unit.tail)),
        };
        let Some((node, unit)) =
            found.filter(|(node, it)| *node != member.node || it.path != member.path)
        else {
            continue;
        };
        let was = name(member);
        if node != member.node {
            let rack = file.node(&node).map(|listed| &listed.rack).or(racks.get(&node));
            member.rack = rack.cloned().unwrap_or_default();
        }
        (member.node, member.path) = (node, unit.path.clone());
        moves.push(format!("{was} is now {}", name(member)));
    }
    moves
}

/// Puts a running sequencer of the cluster file in the place of each that is gone and that the file
/// no longer lists, and says which. None is only added or only dropped: that is for an operator.
pub(crate) fn follow_sequencers(
    layout: &mut Layout,
    file: &ClusterFile,
    runs: impl Fn(&Address) -> bool,
    is_gone: impl Fn(&Address) -> bool,
) -> Vec<String> {
    let listed = Vec::from_iter(file.sequencers.iter().map(|it| &it.address));
    let newcomers = listed.iter().filter(|it| !layout.sequencers.contains(it) && runs(it));
    let newcomers = Vec::from_iter(newcomers.map(|it| (*it).clone()));
    let gone = layout.sequencers.iter_mut().filter(|it| !listed.contains(&&**it) && is_gone(it));
    let replace = |(place, new): (&mut Address, Address)| {
        format!("the sequencer {} has moved to {new}", std::mem::replace(place, new.clone()))
    };
    gone.zip(newcomers).map(replace).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::fixtures::{layout, sound, status, unit};

    #[test]
    fn a_drive_is_a_clone_only_if_both_nodes_still_have_it_when_asked_again() {
        let layout = layout("a1 b2");
        let [home, other] = ['a', 'b'].map(|it| &layout.member(unit(it)).unwrap().node);
        let [first, second] = [1, 2].map(|process| status(process, vec![sound(unit('a'))]));
        let statuses = Statuses::from([(home, &first), (other, &second)]);
        let (then, mut clones) = (Instant::now(), Clones::default());
        let now = then + Duration::from_millis(1);
        clones.update(&layout, &statuses, |_| Some(then), then);
        clones.update(&layout, &statuses, |at| Some(if at == home { then } else { now }), now);
        assert_eq!(clones.proven, [].into(), "the drive may have moved");
        clones.update(&layout, &statuses, |_| Some(now), now);
        assert_eq!(clones.proven, [(unit('a'), other.clone())].into());
    }
}
