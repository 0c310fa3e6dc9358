//! A cluster's first layout.

use std::sync::Arc;

use milonga_protocol::transport::{Dialer, Peers, View};
use milonga_protocol::wire::{Epoch, Extent, FORMAT, Layout, Member, Offset, Status};
use tokio::time::{Instant, sleep};

use super::{PERSISTENCE, POLL};
use crate::plan::{form_chains, name};
use crate::reconfigure::hand_out;
use crate::survey::{PATIENCE, survey};
use crate::{ClusterFile, ControlError, LayoutStore, NodeSpec, StoreError};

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
    let (mut members, mut format) = (Vec::new(), FORMAT);
    for node in &file.nodes {
        let unreachable =
            |why: &String| ControlError::Refused(format!("{why}; start every node first"));
        let status = statuses[&node.address].as_ref().map_err(unreachable)?;
        format = format.min(status.newest_format);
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
        format,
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
    let layout = propose_persistently(store, &first).await.map_err(ControlError::Undecided)?;
    if *layout != first {
        return Err(already());
    }
    let units: Vec<_> = layout.members.iter().map(|member| member.id).collect();
    hand_out(&View::new(layout.clone(), &mut peers), &units, PATIENCE).await;
    Ok(layout)
}

/// A store's first slot costs it the most, and no controller would finish the job.
async fn propose_persistently(
    store: &dyn LayoutStore,
    layout: &Layout,
) -> Result<Arc<Layout>, StoreError> {
    let deadline = Instant::now() + PERSISTENCE;
    loop {
        match store.propose(layout).await {
            Err(StoreError::Unavailable(_)) if Instant::now() < deadline => sleep(POLL).await,
            answer => return answer,
        }
    }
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

#[cfg(test)]
mod tests {
    use futures_util::future::BoxFuture;

    use super::*;
    use crate::Tails;
    use crate::fixtures::layout;

    struct SilentUntil(Instant);

    impl LayoutStore for SilentUntil {
        fn latest(&self) -> BoxFuture<'_, Result<Option<Arc<Layout>>, StoreError>> {
            Box::pin(async { Ok(None) })
        }

        fn propose<'a>(&'a self, it: &'a Layout) -> BoxFuture<'a, Result<Arc<Layout>, StoreError>> {
            let answer = (Instant::now() >= self.0).then(|| Arc::new(it.clone()));
            Box::pin(async { answer.ok_or(StoreError::Unavailable("silent".into())) })
        }

        fn probe(&self) -> BoxFuture<'_, Result<(), StoreError>> {
            unreachable!()
        }

        fn tails(&self) -> BoxFuture<'_, Result<Tails, StoreError>> {
            unreachable!()
        }

        fn save_tails<'a>(&'a self, _: &'a Tails) -> BoxFuture<'a, Result<(), StoreError>> {
            unreachable!()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_first_layout_outlasts_a_stall_of_the_store_and_not_an_outage() {
        for (silence, is_stored) in [(PERSISTENCE / 2, true), (PERSISTENCE * 2, false)] {
            let store = SilentUntil(Instant::now() + silence);
            assert_eq!(propose_persistently(&store, &layout("a1 b2")).await.is_ok(), is_stored);
        }
    }
}
