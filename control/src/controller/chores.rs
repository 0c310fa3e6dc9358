//! The mending that an epoch calls for, run in the background.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use milonga_transport::{CallError, View};
use milonga_wire::{Doubt, MemberState, UnitId};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::mend;
use crate::plan::{Copy, Facts};

const FIRST_RETRY: Duration = Duration::from_millis(5);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// Each is safe to repeat, to abandon, and to run beside another controller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Chore {
    Vouch(UnitId),
    FillHoles,
    Reconcile(UnitId),
    Copy(Copy),
    Scrub,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Running,
    /// It has failed for long enough that nothing should wait for it, and is being tried again.
    Stuck,
    Done,
}

/// What chores share with the controller, from one epoch to the next.
#[derive(Default)]
pub(super) struct Background {
    /// Whether clients are appending.
    pub(super) busy: AtomicBool,
    pub(super) scrub_interval: Duration,
    /// The offset that the scrub has reached.
    pub(super) scrubbed: AtomicU64,
}

/// The chores of one epoch. Dropping this ends them.
pub(super) struct Chores {
    view: Arc<View>,
    background: Arc<Background>,
    progress: BTreeMap<Chore, Progress>,
    tasks: JoinSet<(Chore, Result<(), CallError>)>,
}

impl Chores {
    pub(super) fn new(view: View, background: Arc<Background>) -> Self {
        Self { view: Arc::new(view), background, progress: BTreeMap::new(), tasks: JoinSet::new() }
    }

    /// Starts those that are due and have not been started. `returned` is the evicted units that
    /// may be taken back.
    pub(super) fn start(&mut self, facts: &Facts, returned: &BTreeSet<UnitId>) {
        let layout = &self.view.layout;
        let mut due = vec![Chore::FillHoles];
        due.extend((!self.background.scrub_interval.is_zero()).then_some(Chore::Scrub));
        for member in &layout.members {
            let Some(unit) = facts.units.get(&member.id).filter(|unit| unit.epoch == layout.epoch)
            else {
                continue;
            };
            due.extend(match (member.state, unit.doubt) {
                (MemberState::Evicted { .. }, _) => {
                    returned.contains(&unit.id).then_some(Chore::Reconcile(unit.id))
                }
                (_, Doubt::Everywhere) => None,
                (_, doubt) => {
                    (doubt != Doubt::None || unit.damaged).then_some(Chore::Vouch(unit.id))
                }
            });
        }
        for (extent, chains) in layout.extents.iter().map(|extent| &extent.chains).enumerate() {
            for (chain, joining) in chains.iter().map(|chain| &chain.joining).enumerate() {
                due.extend(joining.iter().map(|&unit| Chore::Copy(Copy { extent, chain, unit })));
            }
        }
        due.retain(|chore| !self.progress.contains_key(chore));
        for chore in due {
            self.progress.insert(chore, Progress::Running);
            self.spawn(chore, FIRST_RETRY);
        }
    }

    /// Tries a chore with ever longer pauses, and reports back when they reach the longest.
    fn spawn(&mut self, chore: Chore, mut pause: Duration) {
        let (view, background) = (self.view.clone(), self.background.clone());
        self.tasks.spawn(async move {
            loop {
                let result = perform(chore, &view, &background).await;
                if result.is_err() {
                    sleep(pause).await;
                }
                if result.is_ok() || pause >= LONGEST_RETRY {
                    return (chore, result);
                }
                pause = LONGEST_RETRY.min(pause * 2);
            }
        });
    }

    /// Waits until a chore is done or stuck.
    pub(super) async fn next(&mut self) {
        let Some(ended) = self.tasks.join_next().await else { return std::future::pending().await };
        match ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) {
            (chore, Ok(())) => drop(self.progress.insert(chore, Progress::Done)),
            (chore, Err(error)) => {
                if self.progress.insert(chore, Progress::Stuck) != Some(Progress::Stuck) {
                    tracing::warn!("{chore:?} keeps failing, and will be tried again: {error}");
                }
                self.spawn(chore, LONGEST_RETRY);
            }
        }
    }

    /// Adds what has been achieved to `facts`. A new epoch starts every copy again by comparing
    /// indexes, so those that are whole wait for those that are running.
    pub(super) fn achievements(&self, facts: &mut Facts) {
        let is_copying =
            self.progress.iter().any(|it| matches!(it, (Chore::Copy(_), Progress::Running)));
        for (&chore, progress) in &self.progress {
            match (chore, progress) {
                (Chore::Reconcile(unit), Progress::Done) => facts.reconciled.insert(unit),
                (Chore::Copy(copy), Progress::Done) if !is_copying => facts.copied.insert(copy),
                (Chore::Copy(copy), Progress::Stuck) => facts.stuck.insert(copy.unit),
                _ => continue,
            };
        }
    }
}

async fn perform(chore: Chore, view: &View, background: &Background) -> Result<(), CallError> {
    match chore {
        Chore::Vouch(unit) => mend::doubt::resolve(view, unit).await,
        Chore::FillHoles => mend::fill_holes(view).await,
        Chore::Reconcile(unit) => mend::reconcile::reconcile(view, unit).await,
        Chore::Copy(copy) => mend::copy::copy(view, copy, &background.busy).await,
        Chore::Scrub => {
            mend::scrub::patrol(view, background.scrub_interval, &background.scrubbed).await
        }
    }
}
