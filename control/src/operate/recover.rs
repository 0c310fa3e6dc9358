//! Going on after a loss that no controller may decide about: of the layout store, or of every
//! copy of some offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use milonga_protocol::transport::Routes;
use milonga_protocol::wire::{
    Epoch, Layout, Member, MemberState, Offset, Share, UnitId, UnitOp, UnitStatus, Wait, WriteOff,
};
use tokio::time::timeout;

use super::Operator;
use crate::locate::{Clones, Statuses, follow_drives};
use crate::plan::{Facts, name};
use crate::reconfigure::reconfigure;
use crate::repair::reconcile::reconcile;
use crate::repair::write_off::write_off;
use crate::status::latest_layout;
use crate::survey::{PATIENCE, is_outdated, present_units, survey, working_units};
use crate::{ClusterFile, ControlError, Offsets, Tails};

/// Epochs that are skipped after a store is lost, since it may have held some that no server that
/// answers has heard of.
const EPOCH_MARGIN: u64 = 1000;

/// What the operator is willing to lose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Acceptance {
    /// Nothing.
    Nothing,
    /// What an evicted copy lacks.
    Copy,
    /// Also ranges of which no copy answers.
    Loss,
}

/// Offsets that a recovery may lose.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Risk {
    /// The range. Where it is striped, only one chain's stripes are at risk.
    pub offsets: Offsets,
    /// What the operator must accept.
    pub needs: Acceptance,
    /// Why, and what would serve the range.
    pub explanation: String,
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "offsets {}: {}", self.offsets, self.explanation)
    }
}

/// What a recovery found and did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recovery {
    /// Whether the store lacked the cluster's layout.
    pub store_was_lost: bool,
    /// The drives that were found elsewhere, in words.
    pub moves: Vec<String>,
    /// What may be lost.
    pub risks: Vec<Risk>,
    /// The epoch that it started. None if there was nothing to do, or a risk was not accepted.
    pub epoch: Option<Epoch>,
}

/// What a recovery goes by.
struct RecoveryFindings {
    /// The layout, with every drive where it is now.
    current: Arc<Layout>,
    facts: Facts,
    /// The members that are, or may be, older copies of their drives.
    outdated: BTreeMap<UnitId, UnitStatus>,
    tails: Tails,
}

impl Operator {
    /// Finds drives that have moved, rebuilds the store from the servers, and gives each range that has no sound unit one to go
    /// on with. It changes nothing unless every risk is accepted. What is lost reads as trimmed,
    /// or as junk where a client's fill comes between the new epoch and the write-off.
    pub async fn recover(
        &mut self,
        file: &ClusterFile,
        accepted: Acceptance,
    ) -> Result<Recovery, ControlError> {
        let served = latest_layout(&self.dialer, &file.servers()).await?;
        self.store.examine().await?;
        let stored = self.store.latest().await?;
        if stored.as_ref().is_some_and(|stored| stored.origin != served.origin) {
            return Err(ControlError::Refused(
                "the layout store and the servers that answer are of two clusters of one name; \
                 start the right servers, or move the wrong store aside"
                    .into(),
            ));
        }
        let stored = stored.filter(|stored| stored.epoch >= served.epoch);
        let (store_was_lost, known) = (stored.is_none(), stored.unwrap_or(served));
        let RecoveryFindings { current, mut facts, outdated, tails } =
            self.find(&known, file).await?;
        let mut edited = Layout::clone(&current);

        let (mut risks, mut adoptions) = (Vec::new(), Vec::new());
        let chains = edited.extents.iter_mut().flat_map(|extent| &mut extent.chains);
        for (share, chain) in current.shares().zip(chains) {
            let Some((unit, risk)) = assess(&current, &facts, &outdated, &share)? else { continue };
            for list in [&mut chain.units, &mut chain.joining, &mut chain.lost] {
                list.retain(|other| *other != unit);
            }
            chain.units.push(unit);
            risks.push(risk);
            adoptions.push(WriteOff { unit, offsets: share.range });
        }
        let adopted = adoptions.iter().filter_map(|it| outdated.get_key_value(&it.unit));
        facts.units.extend(adopted.map(|(id, unit)| (*id, unit.clone())));
        if store_was_lost {
            risks.extend(unheard(&current, &facts));
        }
        if current.is_restoring() && !adoptions.is_empty() {
            return Err(ControlError::Refused(
                "a chain was lost during a restore; make the cluster anew, and restore again"
                    .into(),
            ));
        }
        let moves = facts.causes.clone();
        let is_needed = store_was_lost || !risks.is_empty() || !moves.is_empty();
        if risks.iter().any(|risk| risk.needs > accepted) || !is_needed {
            return Ok(Recovery { store_was_lost, moves, risks, epoch: None });
        }

        // An adopted unit is compared with those that will go on beside it.
        let mut surviving = edited.clone();
        for chain in surviving.extents.iter_mut().flat_map(|extent| &mut extent.chains) {
            chain.units.retain(|unit| facts.units.contains_key(unit));
        }
        let routes = Routes::new(Arc::new(surviving), &mut self.peers);
        for unit in BTreeSet::from_iter(adoptions.iter().map(|it| it.unit)) {
            if current.member(unit).is_some_and(|member| member.state != MemberState::Current) {
                routes.unit(unit).perform(UnitOp::Install(known.clone())).await?;
                reconcile(&routes, unit).await?;
                facts.reconciled.insert(unit);
            }
        }
        // The lost units may have held the highest offsets. Those should not be granted again.
        if let Some(sequencer) = routes.sequencer.as_ref().filter(|_| !adoptions.is_empty())
            && let Ok(Ok((tail, _))) =
                timeout(PATIENCE, sequencer.tail(current.epoch_id(), None, Offset(0), Wait::NONE))
                    .await
        {
            edited.base = edited.base.max(tail);
        }
        let seen = current.members.iter().filter_map(|member| tails.of(&current, member.id));
        edited.base = seen.filter(|_| !adoptions.is_empty()).fold(edited.base, Offset::max);
        facts.causes.push("an operator ran `cluster recover`".into());
        edited.losses = edited.losses.saturating_add((!risks.is_empty()).into());
        edited.write_offs.extend(adoptions);
        if store_was_lost {
            let highest =
                facts.units.values().map(|unit| unit.sealed).fold(current.epoch, Epoch::max);
            edited.epoch = Epoch(highest.0.saturating_add(EPOCH_MARGIN));
        }
        let outcome =
            reconfigure(&*self.store, &mut self.peers, Arc::new(edited), &facts, PATIENCE).await?;
        if !outcome.is_ours {
            return Err(ControlError::Refused(
                "the cluster changed meanwhile; look at `milonga status`, and try again".into(),
            ));
        }
        self.write_off().await?;
        Ok(Recovery { store_was_lost, moves, risks, epoch: Some(outcome.layout.epoch) })
    }

    /// Looks for every drive on the nodes of the layout and of the cluster file.
    async fn find(
        &mut self,
        known: &Layout,
        file: &ClusterFile,
    ) -> Result<RecoveryFindings, ControlError> {
        let tails = self.tails(known).await?;
        let nodes = known.members.iter().map(|member| &member.node);
        let nodes = BTreeSet::from_iter(nodes.chain(file.nodes.iter().map(|node| &node.address)));
        let answers = survey(&mut self.peers, nodes).await;
        let statuses = answers.iter().filter_map(|(node, it)| Some((node, it.as_ref().ok()?)));
        let statuses = Statuses::from_iter(statuses);
        let (mut current, status) = (known.clone(), |node: &_| statuses.get(node).copied());
        let causes = follow_drives(&mut current, file, &statuses, |_| true, &Clones::default());
        // If its node is still listed and only silent, what has turned up may be an older clone.
        let may_be_clone = |id| {
            known
                .member(id)
                .is_some_and(|it| status(&it.node).is_none() && file.node(&it.node).is_some())
        };
        let is_old = |(member, unit): &(&Member, &UnitStatus)| {
            let is_in_use = member.state == MemberState::Current && !unit.failed;
            is_in_use && (is_outdated(&current, &tails, member, unit) || may_be_clone(unit.id))
        };
        let outdated = present_units(&current, status).filter(is_old);
        let outdated = BTreeMap::from_iter(outdated.map(|(_, unit)| (unit.id, unit.clone())));
        let mut units = working_units(&current, &tails, PATIENCE, status);
        units.retain(|id, _| !outdated.contains_key(id));
        let facts = Facts {
            causes,
            units,
            outdated: outdated.keys().copied().collect(),
            sequencer: current.sequencer.clone(),
            ..Facts::default()
        };
        Ok(RecoveryFindings { current: Arc::new(current), facts, outdated, tails })
    }

    /// A controller does the same, if one runs.
    async fn write_off(&mut self) -> Result<(), ControlError> {
        self.follow().await?.persist(write_off).await
    }
}

/// If a chain has no sound unit, the best one to go on with, and what that risks.
fn assess(
    layout: &Layout,
    facts: &Facts,
    outdated: &BTreeMap<UnitId, UnitStatus>,
    share: &Share,
) -> Result<Option<(UnitId, Risk)>, ControlError> {
    let working = |unit: &UnitId| layout.member(*unit).filter(|_| facts.units.contains_key(unit));
    let risk = |start, needs, explanation| Risk {
        offsets: Offsets(start..share.range.end),
        needs,
        explanation,
    };
    let (chain, start) = (share.chain, share.range.start);
    let alive: Vec<_> = chain.units.iter().filter_map(working).collect();
    if let [only] = alive[..]
        && facts.units[&only.id].damaged
    {
        let why = format!("the only copy, {}, has lost some entries to damage", name(only));
        return Ok(Some((only.id, risk(start, Acceptance::Loss, why))));
    }
    if !alive.is_empty() {
        return Ok(None);
    }
    let old_copies = chain.units.iter().filter_map(|unit| outdated.get(unit));
    if let Some(newest) = old_copies.max_by_key(|unit| (unit.sealed, unit.tail, unit.id))
        && let Some(copy) = layout.member(newest.id)
    {
        let why =
            format!("{} is or may be an older copy of its drive, and no other answers", name(copy));
        return Ok(Some((copy.id, risk(start, Acceptance::Copy, why))));
    }
    if let Some(copy) = chain.lost.iter().rev().chain(&chain.joining).find_map(working) {
        let from = match copy.state {
            MemberState::Evicted { base } if share.range.contains(&base) => base,
            _ => start,
        };
        let why =
            format!("every unit of a chain is lost, and the copy on {} may lack these", name(copy));
        return Ok(Some((copy.id, risk(from, Acceptance::Copy, why))));
    }
    let is_in_extent = |member: &Member| {
        layout.shares().any(|other| other.range == share.range && other.chain.is_held_by(member.id))
    };
    let candidates =
        layout.members.iter().filter(|member| working(&member.id).is_some() && !member.draining);
    let empty = candidates
        .min_by_key(|member| (is_in_extent(member), member.state != MemberState::Current));
    let empty = empty.ok_or_else(|| {
        ControlError::Refused("no drive of the cluster answers; start a node".into())
    })?;
    let why = format!(
        "every unit of a chain is lost, and no copy answers; {} would go on without its entries",
        name(empty)
    );
    Ok(Some((empty.id, risk(start, Acceptance::Loss, why))))
}

/// With the store lost, silent units may know of a later layout. If there are enough of them for
/// a chain, that layout may have taken appends.
fn unheard(layout: &Layout, facts: &Facts) -> Option<Risk> {
    let silent: Vec<_> = layout
        .members
        .iter()
        .filter(|member| !facts.units.contains_key(&member.id))
        .map(name)
        .collect();
    (silent.len() >= layout.min_copies).then(|| Risk {
        offsets: Offsets(layout.base..Offset::END),
        needs: Acceptance::Loss,
        explanation: format!(
            "a later layout may have put entries on drives that do not answer: {}",
            silent.join(", ")
        ),
    })
}
