//! Finding drives by their identity, and sequencers by the cluster file, when addresses change.
//!
//! A layout that these edit is sealed at the new addresses. That is safe because a drive that has
//! moved has restarted, and is trusted no more than any other that has.

use std::collections::{BTreeMap, BTreeSet};

use milonga_wire::{Address, Layout, Member, Status, UnitId};

use crate::ClusterFile;
use crate::plan::name;

/// What servers say now. One that is down is not there.
pub(crate) type Statuses<'a> = BTreeMap<&'a Address, &'a Status>;

/// Drives that have a member's identity and were seen beside the member, by where they are.
pub(crate) type Clones = BTreeSet<(UnitId, Address)>;

/// The clones that answer now. A second address of one process is none.
pub(crate) fn clones(layout: &Layout, statuses: &Statuses) -> Clones {
    let is_clone = |id: UnitId, holder: &Status| {
        let home = layout.member(id).and_then(|member| statuses.get(&member.node));
        home.is_some_and(|home| home.process != holder.process && home.unit(id).is_some())
    };
    let of_server = |(&address, &status): (&&Address, &&Status)| {
        let ids = status.units.iter().map(|unit| unit.id).filter(|id| is_clone(*id, status));
        Vec::from_iter(ids.map(|id| (id, address.clone())))
    };
    statuses.iter().flat_map(of_server).collect()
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
                .filter(|(node, it)| !it.failed && !clones.contains(&(id, node.clone())))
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
