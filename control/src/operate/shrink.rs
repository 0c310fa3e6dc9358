//! Draining, removing and replacing drives and servers.

use std::path::Path;
use std::sync::Arc;

use milonga_protocol::wire::{Address, Chain, Halt, Layout, Member, MemberState, Request, UnitId};
use tokio::time::{sleep, timeout};

use super::Operator;
use super::persist::{POLL, RetryBudget};
use crate::plan::{Facts, name, plan};
use crate::survey::PATIENCE;
use crate::{ControlError, NodeSpec};

/// All the drives of a node, or one of them.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The node.
    pub node: Address,
    /// The drive's id, its path, or the end of its path, as a cluster file may have it.
    pub drive: Option<String>,
}

impl Selection {
    fn members(&self, layout: &Layout) -> Result<Vec<Member>, ControlError> {
        let Self { node, drive } = self;
        if layout.sequencers.contains(node) {
            return Err(ControlError::Usage(format!("{node} is a sequencer, not a node")));
        }
        let on_node: Vec<_> = layout.members.iter().filter(|member| member.node == *node).collect();
        let is_named = |member: &Member| {
            drive.as_ref().is_none_or(|drive| {
                let end = drive.trim_start_matches("./");
                (!end.is_empty() && Path::new(&member.path).ends_with(end))
                    || drive.eq_ignore_ascii_case(&member.id.to_string())
            })
        };
        let chosen: Vec<_> =
            on_node.iter().copied().filter(|member| is_named(member)).cloned().collect();
        let listing = || {
            Vec::from_iter(on_node.iter().map(|member| format!("{} ({})", member.path, member.id)))
                .join(", ")
        };
        Err(ControlError::Refused(match (drive, chosen.len()) {
            _ if on_node.is_empty() => format!("the cluster has no node at {node}"),
            (Some(drive), 0) => format!("{node} has no drive {drive}; it has {}", listing()),
            (Some(drive), 2..) => format!(
                "{node} has had several drives at {drive}; name one by its id: {}",
                listing()
            ),
            _ => return Ok(chosen),
        }))
    }
}

/// The chains that cannot do without one of `units` yet: it serves them, or it is their last
/// resort until they are back to full strength.
fn dependants<'a>(layout: &'a Layout, units: &'a [UnitId]) -> impl Iterator<Item = &'a Chain> {
    let chains = layout.extents.iter().flat_map(|extent| &extent.chains);
    chains.filter(|chain| {
        chain.holders().chain(chain.lost.iter().copied()).any(|unit| units.contains(&unit))
    })
}

/// Refuses to drain `units` if the cluster cannot do without them.
fn check_replaceable(layout: &Layout, facts: &Facts, units: &[UnitId]) -> Result<(), ControlError> {
    // Planned as if an entry had just been appended, so that the open extent has to be copied too.
    let next = plan(layout, facts, layout.base.next())?.layout;
    let stops_appends =
        next.halt.is_some() && layout.halt.is_none() || next.halt == Some(Halt::TooFewUnits);
    if stops_appends || dependants(&next, units).any(|chain| chain.joining.is_empty()) {
        let copies = layout.copies;
        return Err(ControlError::Refused(format!(
            "the other drives cannot keep {copies} copies on {copies} nodes, with room left for appends; add a drive first, or use `milonga cluster replace`"
        )));
    }
    Ok(())
}

impl Operator {
    /// Keeps new entries off some drives, and has their ranges copied to others at once. They
    /// serve until that is done. Returns them.
    pub async fn drain(&mut self, selection: &Selection) -> Result<Vec<Member>, ControlError> {
        let members = selection.members(&*self.layout().await?)?;
        self.start_draining(&ids(&members)).await?;
        Ok(members)
    }

    async fn start_draining(&mut self, units: &[UnitId]) -> Result<Arc<Layout>, ControlError> {
        self.change("began to drain drives", &|layout, facts| {
            let is_needed = dependants(layout, units).next().is_some();
            layout
                .members
                .iter_mut()
                .filter(|member| units.contains(&member.id))
                .for_each(|member| member.draining = true);
            if is_needed { check_replaceable(layout, facts, units) } else { Ok(()) }
        })
        .await
    }

    /// Waits until no range needs `members`, however long that takes. `progress` is told how many
    /// ranges are left whenever that changes.
    pub async fn wait_until_drained(
        &mut self,
        members: &[Member],
        mut progress: impl FnMut(usize),
    ) -> Result<(), ControlError> {
        let (units, mut reported) = (ids(members), 0);
        loop {
            let layout = self.layout().await?;
            let left = dependants(&layout, &units).count();
            if left == 0 {
                return Ok(());
            }
            if layout.members.iter().any(|member| units.contains(&member.id) && !member.draining) {
                return Err(ControlError::Refused(
                    "the drain was called off by `milonga cluster add`".into(),
                ));
            }
            if std::mem::replace(&mut reported, left) != left {
                progress(left);
            }
            sleep(POLL).await;
        }
    }

    /// Drains some drives, takes them out of the layout, and has their node close them.
    pub async fn remove(
        &mut self,
        selection: &Selection,
        progress: impl FnMut(usize),
    ) -> Result<Vec<Member>, ControlError> {
        let members = selection.members(&*self.layout().await?)?;
        self.remove_members(&members, progress).await?;
        Ok(members)
    }

    async fn remove_members(
        &mut self,
        members: &[Member],
        progress: impl FnMut(usize),
    ) -> Result<(), ControlError> {
        let units = ids(members);
        self.start_draining(&units).await?;
        self.wait_until_drained(members, progress).await?;
        self.change("removed drives", &|layout, _| {
            if dependants(layout, &units).next().is_some() {
                return Err(ControlError::Refused("the drives have been put to use again".into()));
            }
            layout.members.retain(|member| !units.contains(&member.id));
            Ok(())
        })
        .await?;
        for member in members {
            // A node that does not answer has nothing open that matters.
            let _ =
                timeout(PATIENCE, self.peers.get(&member.node).call(Request::Detach(member.id)))
                    .await;
        }
        Ok(())
    }

    /// Adds the new drives of `node` in the role of the selected ones, and removes those.
    pub async fn replace(
        &mut self,
        selection: &Selection,
        node: &NodeSpec,
        progress: impl FnMut(usize),
    ) -> Result<Vec<Member>, ControlError> {
        let before = self.layout().await?;
        let mut old = selection.members(&before)?;
        // If a spare took over from the old drives, the new ones become the spare.
        let spare = old.iter().all(|member| member.spare);
        let after = self.add_drives(&NodeSpec { spare, ..node.clone() }, false).await?;
        let on_node = after.members.iter().filter(|member| member.node == node.address);
        let new: Vec<_> =
            on_node.clone().map(|it| it.id).filter(|id| before.member(*id).is_none()).collect();
        if new.is_empty() {
            // Only a replacement that was interrupted goes on. After a finished one, the old
            // drive's path may name the new drive.
            old.retain(|member| member.draining);
            if old.is_empty() || on_node.clone().all(|member| member.draining) {
                return Err(ControlError::Refused(format!(
                    "{} has no new drive; format one and list it in the cluster file, or, if it \
                     has been added already, use `milonga cluster remove` on the old one",
                    node.address
                )));
            }
        }
        self.wait_until_current(&new).await?;
        self.remove_members(&old, progress).await?;
        Ok(old)
    }

    /// A new member that has served before can take no range until a controller has emptied it.
    async fn wait_until_current(&self, units: &[UnitId]) -> Result<(), ControlError> {
        let retries = RetryBudget::begin();
        loop {
            let layout = self.layout().await?;
            let mut members = units.iter().filter_map(|unit| layout.member(*unit));
            let Some(late) = members.find(|it| it.state != MemberState::Current) else {
                return Ok(());
            };
            let late = ControlError::Timeout(format!(
                "{} was added, but is not in service yet; once `milonga status` shows that it \
                     is, use `milonga cluster remove` on the old drives",
                name(late)
            ));
            retries.after(late).await?;
        }
    }

    /// Takes a standby sequencer out of the layout. Returns false if `address` is not a sequencer.
    pub async fn remove_sequencer(&mut self, address: &Address) -> Result<bool, ControlError> {
        if !self.layout().await?.sequencers.contains(address) {
            return Ok(false);
        }
        let edit = |layout: &mut Layout, _: &mut Facts| {
            if layout.sequencers == [address.clone()] {
                return Err(ControlError::Refused(format!(
                    "{address} is the only sequencer; add a standby first"
                )));
            }
            if layout.sequencer.as_ref().is_some_and(|active| active.address == *address) {
                return Err(ControlError::Refused(format!(
                    "{address} is the active sequencer; stop it, so that a standby takes over"
                )));
            }
            layout.sequencers.retain(|sequencer| sequencer != address);
            Ok(())
        };
        self.change(&format!("removed the sequencer {address}"), &edit).await.map(|_| true)
    }
}

fn ids(members: &[Member]) -> Vec<UnitId> {
    members.iter().map(|member| member.id).collect()
}
