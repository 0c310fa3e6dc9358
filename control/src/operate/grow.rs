//! Adding servers and drives.

use std::sync::Arc;

use milonga_transport::Failure;
use milonga_wire::{Address, Epoch, Layout, Member, MemberState, Offset, Refusal, Request, Status};

use super::Operator;
use super::init::members_of;
use crate::plan::name;
use crate::{ControlError, NodeSpec};

impl Operator {
    /// Adds those of a running node's drives that are not members, and stops any draining of
    /// those that are. The node first opens any that `node` lists and it does not serve.
    ///
    /// If the drives complete a chain, it takes appends at once. Returns those that are new or
    /// were draining.
    pub async fn add(&mut self, node: &NodeSpec) -> Result<Vec<Member>, ControlError> {
        let before = self.layout().await?;
        let after = self.add_drives(node, true).await?;
        let is_added = |member: &&Member| {
            let was_out = before.member(member.id).is_none_or(|old| old.draining);
            member.node == node.address && was_out && !member.draining
        };
        Ok(after.members.iter().filter(is_added).cloned().collect())
    }

    pub(super) async fn add_drives(
        &mut self,
        node: &NodeSpec,
        undrain: bool,
    ) -> Result<Arc<Layout>, ControlError> {
        let status = self.open_drives(node).await?;
        self.change(&format!("added the drives of {}", node.address), |layout, facts| {
            for (found, unit) in
                members_of(node, &status).zip(&status.units).filter(|(_, unit)| !unit.failed)
            {
                if let Some(member) = layout.members.iter_mut().find(|member| member.id == found.id)
                {
                    // A drive that was moved is found at its new place once it has been evicted.
                    if member.state != MemberState::Current {
                        (member.node, member.path) = (found.node, found.path);
                    }
                    member.rack = found.rack;
                    member.draining &= !undrain;
                    continue;
                }
                // Its trim marks and its tail would be taken for this log's.
                if unit.origin.is_some_and(|origin| origin != layout.origin) {
                    return Err(ControlError::Refused(format!(
                        "{} belongs to an earlier cluster of this name; stop its node, and \
                         `milonga format --force` it",
                        name(&found)
                    )));
                }
                // One that has served before drops all that it holds, as a returning unit would.
                let state = if unit.epoch == Epoch(0) {
                    found.state
                } else {
                    MemberState::Evicted { base: Offset(0) }
                };
                layout.members.push(Member { state, ..found });
                facts.units.insert(unit.id, unit.clone());
            }
            Ok(())
        })
        .await
    }

    async fn open_drives(&mut self, node: &NodeSpec) -> Result<Status, ControlError> {
        let peer = self.peers.get(&node.address);
        let status = self.newcomer(&node.address).await?;
        if status.sequencer.is_some() {
            return Err(ControlError::Usage(format!(
                "{} is a sequencer, not a node",
                node.address
            )));
        }
        let paths = node.drives.iter().map(|path| path.to_string_lossy().into_owned());
        for path in
            paths.filter(|path| status.units.iter().all(|unit| unit.failed || unit.path != *path))
        {
            peer.call(Request::Attach(path)).await.map_err(|error| match error.failure {
                Failure::Refused(Refusal::Invalid(why)) => {
                    ControlError::Refused(format!("{}: {why}", node.address))
                }
                _ => error.into(),
            })?;
        }
        Ok(peer.status().await?)
    }

    /// The status of a server that is to be added.
    async fn newcomer(&mut self, address: &Address) -> Result<Status, ControlError> {
        self.peers.get(address).status().await.map_err(|error| {
            ControlError::Refused(format!("{error}; start it first, with this cluster's file"))
        })
    }

    /// Adds a standby sequencer, which must be running.
    pub async fn add_sequencer(&mut self, address: &Address) -> Result<Arc<Layout>, ControlError> {
        if self.newcomer(address).await?.sequencer.is_none() {
            return Err(ControlError::Usage(format!("{address} is a node, not a sequencer")));
        }
        self.change(&format!("added the sequencer {address}"), |layout, _| {
            if !layout.sequencers.contains(address) {
                layout.sequencers.push(address.clone());
            }
            Ok(())
        })
        .await
    }
}
