//! A cluster's first layout.

use std::sync::Arc;

use milonga_protocol::transport::{Dialer, Peers, Routes};
use milonga_protocol::wire::{Epoch, Extent, FORMAT, Layout, Member, Offset, Status, Timestamp};

use super::persist::PersistentStore;
use crate::plan::{form_chains, name, parts_taken_by};
use crate::reconfigure::hand_out;
use crate::survey::{PATIENCE, survey};
use crate::{ClusterFile, ControlError, LayoutStore, NodeSpec};

/// Makes a cluster of the file's nodes, which must all be running on newly formatted drives.
pub async fn init(
    file: &ClusterFile,
    store: &dyn LayoutStore,
    dialer: &Dialer,
) -> Result<Arc<Layout>, ControlError> {
    let already =
        || ControlError::Refused(format!("the cluster {} is already initialised", file.name));
    store.examine().await?;
    if store.latest().await?.is_some() {
        return Err(already());
    }
    let mut peers = Peers::new(dialer.clone());
    let statuses = survey(&mut peers, file.nodes.iter().map(|node| &node.address)).await;
    let mut members = Vec::new();
    for node in &file.nodes {
        let unreachable =
            |why: &String| ControlError::Refused(format!("{why}; start every node first"));
        let status = statuses[&node.address].as_ref().map_err(unreachable)?;
        if status.units.len() < node.drives.len() {
            let (address, open, listed) = (&node.address, status.units.len(), node.drives.len());
            return Err(ControlError::Refused(format!(
                "{address} serves {open} of its {listed} drives; see its log"
            )));
        }
        if let Some(used) = status.units.iter().find(|unit| unit.epoch.max(unit.sealed) > Epoch(0))
        {
            return Err(ControlError::Refused(format!(
                "{} on {} has been in this cluster before; if the layout store was lost, run `milonga cluster recover`",
                used.path, node.address
            )));
        }
        for member in members_of(node, status) {
            if let Some(original) = members.iter().find(|other: &&Member| other.id == member.id) {
                return Err(cloned(&member, original));
            }
            members.push(member);
        }
    }

    let chains = form_chains(
        &Vec::from_iter(members.iter().filter(|member| !member.spare)),
        file.copies,
        &[],
    );
    if chains.is_empty() {
        return Err(ControlError::Refused(format!(
            "{0} copies need drives on {0} nodes that are not spares",
            file.copies
        )));
    }
    let first = Layout {
        format: FORMAT,
        cluster: file.id(),
        origin: members[0].id,
        epoch: Epoch(1),
        why: "an operator made the cluster".into(),
        base: Offset(0),
        sequencer: None,
        sequencers: file.sequencers.iter().map(|sequencer| sequencer.address.clone()).collect(),
        copies: file.copies,
        min_copies: file.min_copies,
        halt: None,
        losses: 0,
        write_offs: Vec::new(),
        // It has no sequencer, and so grants nothing.
        time: Timestamp(0),
        parts: parts_taken_by(statuses.values().flatten().flat_map(|status| &status.units)),
        merge: None,
        rebuild_rate: None,
        members,
        extents: vec![Extent { start: Offset(0), stripe: file.stripe, chains }],
    };
    first.validate()?;
    let layout = PersistentStore(store).propose(&first).await.map_err(ControlError::Undecided)?;
    if *layout != first {
        return Err(already());
    }
    let units: Vec<_> = layout.members.iter().map(|member| member.id).collect();
    hand_out(&Routes::new(layout.clone(), &mut peers), &units, PATIENCE).await;
    Ok(layout)
}

/// The refusal of a drive that has the identity of another.
pub(super) fn cloned(clone: &Member, original: &Member) -> ControlError {
    ControlError::Refused(format!(
        "{} is a clone of {}, and one drive counts once; stop its node, and `milonga format \
         --force` it",
        name(clone),
        name(original)
    ))
}

/// The drives that a node serves, as members.
pub(super) fn members_of(node: &NodeSpec, status: &Status) -> impl Iterator<Item = Member> {
    status.units.iter().map(|unit| Member {
        rack: node.rack.clone(),
        path: unit.path.clone(),
        spare: node.spare,
        ..Member::new(unit.id, node.address.clone())
    })
}
