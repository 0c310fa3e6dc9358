//! What an operator does to a cluster.
//!
//! A command changes the layout as a controller would, and races them for the slot in the same
//! way. It evicts nobody, which takes the controllers' word, and it leaves the copying to them.

mod epoch_tracker;
mod grow;
mod init;
mod persist;
mod recover;
mod scrub;
mod shrink;
mod upgrade;

use std::sync::Arc;

use milonga_protocol::transport::{Dialer, Peers};
use milonga_protocol::wire::{Layout, MemberState};

pub(crate) use self::epoch_tracker::EpochTracker;
pub use self::init::init;
use self::persist::{PersistentStore, RetryBudget};
pub use self::recover::{Acceptance, Recovery, Risk};
pub use self::scrub::scrub;
pub use self::shrink::Selection;
use crate::plan::{Facts, name};
use crate::reconfigure::reconfigure;
use crate::survey::{PATIENCE, survey, working_units};
use crate::{ControlError, LayoutStore, Tails};

/// What a command does to the layout.
pub(crate) type Edit<'a> = dyn Fn(&mut Layout, &mut Facts) -> Result<(), ControlError> + 'a;

/// Changes a running cluster. Every command is safe to interrupt and to repeat.
pub struct Operator {
    store: Arc<dyn LayoutStore>,
    dialer: Dialer,
    peers: Peers,
}

impl Operator {
    /// `dialer` must have the control role.
    pub fn new(store: Arc<dyn LayoutStore>, dialer: Dialer) -> Self {
        Self { store: Arc::new(PersistentStore(store)), peers: Peers::new(dialer.clone()), dialer }
    }

    /// Lets chains of `min_copies` units take appends when no stronger ones can be formed.
    pub async fn set_min_copies(&mut self, min_copies: usize) -> Result<Arc<Layout>, ControlError> {
        self.change(&format!("set min_copies to {min_copies}"), &|layout, _| {
            if !(1..=layout.copies).contains(&min_copies) {
                return Err(ControlError::Usage(format!(
                    "the fewest copies must be from 1 to {}",
                    layout.copies
                )));
            }
            layout.min_copies = min_copies;
            Ok(())
        })
        .await
    }

    /// Limits the bytes a second of all rebuilds, drains and merges together. Zero pauses them, and
    /// none lifts the limit.
    pub async fn set_rebuild_rate(
        &mut self,
        rate: Option<u64>,
    ) -> Result<Arc<Layout>, ControlError> {
        let action = match rate {
            None => "lifted the limit on rebuilds".into(),
            Some(0) => "paused rebuilds".into(),
            Some(rate) => format!("limited rebuilds to {rate} bytes a second"),
        };
        self.change(&action, &|layout, _| {
            layout.rebuild_rate = rate;
            Ok(())
        })
        .await
    }

    pub(crate) async fn follow(&self) -> Result<EpochTracker, ControlError> {
        Ok(EpochTracker::new(&self.dialer, self.layout().await?))
    }

    async fn layout(&self) -> Result<Arc<Layout>, ControlError> {
        self.store.latest().await?.ok_or(ControlError::NoLayout)
    }

    /// What the nodes of a layout say now.
    async fn facts(&mut self, layout: &Layout) -> Result<Facts, ControlError> {
        let tails = self.tails(layout).await?;
        let statuses =
            survey(&mut self.peers, layout.members.iter().map(|member| &member.node)).await;
        let units =
            working_units(layout, &tails, PATIENCE, |node| statuses.get(node)?.as_ref().ok());
        Ok(Facts { units, sequencer: layout.sequencer.clone(), ..Facts::default() })
    }

    /// Ask before the units, whose tails go on rising.
    async fn tails(&self, layout: &Layout) -> Result<Tails, ControlError> {
        Ok(Some(self.store.tails().await?).filter(|tails| tails.fits(layout)).unwrap_or_default())
    }

    /// Starts an epoch whose layout has been through `edit`, unless that changes nothing. `action`
    /// completes "an operator", for the logs.
    pub(crate) async fn change(
        &mut self,
        action: &str,
        edit: &Edit<'_>,
    ) -> Result<Arc<Layout>, ControlError> {
        let retries = RetryBudget::begin();
        loop {
            let failure = match self.try_change(action, edit).await {
                Ok(Some(layout)) => return Ok(layout),
                Ok(None) => ControlError::Timeout("the layout keeps changing; try again".into()),
                Err(error @ (ControlError::Call(_) | ControlError::Timeout(_))) => error,
                Err(error) => return Err(error),
            };
            retries.after(failure).await?;
        }
    }

    /// Returns none if another proposal won the epoch.
    async fn try_change(
        &mut self,
        action: &str,
        edit: &Edit<'_>,
    ) -> Result<Option<Arc<Layout>>, ControlError> {
        let current = self.layout().await?;
        let (mut edited, mut facts) = (Layout::clone(&current), self.facts(&current).await?);
        if facts.units.values().any(|unit| unit.epoch > current.epoch) {
            let is_behind = self.layout().await?.epoch == current.epoch;
            return if is_behind { Err(ControlError::NoLayout) } else { Ok(None) };
        }
        edit(&mut edited, &mut facts)?;
        if edited == *current {
            return Ok(Some(current));
        }
        let mut in_use =
            edited.members.iter().filter(|member| member.state == MemberState::Current);
        if let Some(silent) = in_use.find(|member| !facts.units.contains_key(&member.id)) {
            let silent = name(silent);
            return Err(ControlError::Timeout(format!(
                "{silent} does not answer, and no controller has evicted it"
            )));
        }
        facts.causes.push(format!("an operator {action}"));
        self.store.probe().await?;
        let outcome =
            reconfigure(&*self.store, &mut self.peers, Arc::new(edited), &facts, PATIENCE).await?;
        Ok(outcome.is_ours.then_some(outcome.layout))
    }
}
