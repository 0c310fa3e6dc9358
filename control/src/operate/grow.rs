//! Adding servers and drives.

use std::sync::Arc;

use milonga_protocol::transport::Failure;
use milonga_protocol::wire::{
    Address, Epoch, Layout, Member, MemberState, Offset, Refusal, Request, Status,
};

use super::Operator;
use super::init::{cloned, members_of};
use crate::plan::name;
use crate::survey::{is_outdated, survey};
use crate::{ControlError, NodeSpec};

impl Operator {
    /// Adds those of a running node's drives that are not members, and stops any draining of
    /// those that are. The node first opens any that `node` lists and it does not serve.
    ///
    /// If the drives complete a chain, it takes appends at once. Returns those that are new, have
    /// come from another node, or were draining.
    pub async fn add(&mut self, node: &NodeSpec) -> Result<Vec<Member>, ControlError> {
        let before = self.layout().await?;
        let after = self.add_drives(node, true).await?;
        let is_added = |member: &&Member| {
            let was_out =
                before.member(member.id).is_none_or(|old| old.draining || old.node != member.node);
            member.node == node.address && was_out && !member.draining
        };
        Ok(after.members.iter().filter(is_added).cloned().collect())
    }

    pub(super) async fn add_drives(
        &mut self,
        node: &NodeSpec,
        undrain: bool,
    ) -> Result<Arc<Layout>, ControlError> {
        let tails = self.tails(&*self.layout().await?).await?;
        let status = self.open_drives(node).await?;
        self.refuse_clones(node, &status).await?;
        self.change(&format!("added the drives of {}", node.address), &|layout, facts| {
            for (found, unit) in
                members_of(node, &status).zip(&status.units).filter(|(_, unit)| !unit.failed)
            {
                let is_old = |member| is_outdated(layout, &tails, member, unit);
                let works = layout.member(unit.id).is_some_and(|member| !is_old(member));
                if let Some(member) = layout.members.iter_mut().find(|member| member.id == found.id)
                {
                    if member.node != found.node && works {
                        facts.units.insert(unit.id, unit.clone());
                    }
                    (member.node, member.path, member.rack) = (found.node, found.path, found.rack);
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

    /// A member's drive that its own node no longer has was moved. One that it has was cloned.
    async fn refuse_clones(
        &mut self,
        node: &NodeSpec,
        status: &Status,
    ) -> Result<(), ControlError> {
        let layout = self.layout().await?;
        let pairs = members_of(node, status).filter_map(|it| Some((layout.member(it.id)?, it)));
        let pairs = Vec::from_iter(pairs.filter(|(member, found)| member.node != found.node));
        let homes = survey(&mut self.peers, pairs.iter().map(|(member, _)| &member.node)).await;
        let is_at_home = |member: &Member| {
            let home = homes[&member.node].as_ref();
            home.is_ok_and(|it| it.process != status.process && it.unit(member.id).is_some())
        };
        let clone = pairs.iter().find(|(member, _)| is_at_home(member));
        clone.map_or(Ok(()), |(original, clone)| Err(cloned(clone, original)))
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
        self.change(&format!("added the sequencer {address}"), &|layout, _| {
            if !layout.sequencers.contains(address) {
                layout.sequencers.push(address.clone());
            }
            Ok(())
        })
        .await
    }
}
