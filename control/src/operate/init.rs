//! A cluster's first layout.

use std::sync::Arc;

use milonga_transport::{Dialer, Peers, View};
use milonga_wire::{Epoch, Extent, FORMAT, Layout, Member, MemberState, Offset, Status};

use crate::plan::form_chains;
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
        members.extend(members_of(node, status));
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
        members,
        extents: vec![Extent { start: Offset(0), stripe: file.stripe, chains }],
    };
    first.validate()?;
    let layout = store.propose(&first).await.map_err(ControlError::Undecided)?;
    if *layout != first {
        return Err(already());
    }
    let units: Vec<_> = layout.members.iter().map(|member| member.id).collect();
    hand_out(&View::new(layout.clone(), &mut peers), &units, PATIENCE).await;
    Ok(layout)
}

/// The drives that a node serves, as members.
pub(super) fn members_of(node: &NodeSpec, status: &Status) -> impl Iterator<Item = Member> {
    status.units.iter().map(|unit| Member {
        id: unit.id,
        node: node.address.clone(),
        rack: node.rack.clone(),
        path: unit.path.clone(),
        spare: node.spare,
        draining: false,
        state: MemberState::Current,
    })
}
