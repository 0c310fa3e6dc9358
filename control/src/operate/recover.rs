//! Going on after a loss that no controller may decide about: of the layout store, or of every
//! copy of some offsets.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use milonga_transport::View;
use milonga_wire::{
    Address, Epoch, Layout, Member, MemberState, Offset, Share, UnitId, UnitOp, Wait, WriteOff,
};
use tokio::time::timeout;

use super::Operator;
use crate::mend::reconcile::reconcile;
use crate::mend::write_off::write_off;
use crate::plan::{Facts, name};
use crate::reconfigure::reconfigure;
use crate::status::latest_layout;
use crate::survey::PATIENCE;
use crate::{ControlError, Offsets};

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
    /// What may be lost.
    pub risks: Vec<Risk>,
    /// The epoch that it started. None if there was nothing to do, or a risk was not accepted.
    pub epoch: Option<Epoch>,
}

impl Operator {
    /// Rebuilds the store from the servers, and gives each range that has no sound unit one to go
    /// on with. It changes nothing unless every risk is accepted. What is lost reads as trimmed,
    /// or as junk where a client's fill comes between the new epoch and the write-off.
    pub async fn recover(
        &mut self,
        seeds: &[Address],
        accepted: Acceptance,
    ) -> Result<Recovery, ControlError> {
        let served = latest_layout(&self.dialer, seeds).await?;
        let stored = self.store.latest().await?;
        if stored.as_ref().is_some_and(|stored| stored.origin != served.origin) {
            return Err(ControlError::Refused(
                "the layout store and the servers that answer are of two clusters of one name; \
                 start the right servers, or move the wrong store aside"
                    .into(),
            ));
        }
        let stored = stored.filter(|stored| stored.epoch >= served.epoch);
        let (store_was_lost, current) = (stored.is_none(), stored.unwrap_or(served));
        let (mut edited, mut facts) = (Layout::clone(&current), self.facts(&current).await);

        let (mut risks, mut adoptions) = (Vec::new(), Vec::new());
        let chains = edited.extents.iter_mut().flat_map(|extent| &mut extent.chains);
        for (share, chain) in current.shares().zip(chains) {
            let Some((unit, risk)) = assess(&current, &facts, &share)? else { continue };
            for list in [&mut chain.units, &mut chain.joining, &mut chain.lost] {
                list.retain(|other| *other != unit);
            }
            chain.units.push(unit);
            risks.push(risk);
            adoptions.push(WriteOff { unit, offsets: share.range });
        }
        if store_was_lost {
            risks.extend(unheard(&current, &facts));
        }
        if current.is_restoring() && !adoptions.is_empty() {
            return Err(ControlError::Refused(
                "a chain was lost during a restore; make the cluster anew, and restore again"
                    .into(),
            ));
        }
        if risks.iter().any(|risk| risk.needs > accepted) || (risks.is_empty() && !store_was_lost) {
            return Ok(Recovery { store_was_lost, risks, epoch: None });
        }

        let view = View::new(Arc::new(edited.clone()), &mut self.peers);
        for unit in BTreeSet::from_iter(adoptions.iter().map(|it| it.unit)) {
            if current.member(unit).is_some_and(|member| member.state != MemberState::Current) {
                view.unit(unit).perform(UnitOp::Install(current.clone())).await?;
                reconcile(&view, unit).await?;
                facts.reconciled.insert(unit);
            }
        }
        // The lost units may have held the highest offsets. Those should not be granted again.
        if let Some(sequencer) = view.sequencer.as_ref().filter(|_| !adoptions.is_empty())
            && let Ok(Ok((tail, _))) =
                timeout(PATIENCE, sequencer.tail(current.epoch, None, Offset(0), Wait::NONE)).await
        {
            edited.base = edited.base.max(tail);
        }
        facts.causes.push("an operator recovered from a loss".into());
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
        Ok(Recovery { store_was_lost, risks, epoch: Some(outcome.layout.epoch) })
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
