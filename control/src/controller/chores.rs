//! The mending that an epoch calls for, run in the background.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use milonga_protocol::transport::View;
use milonga_protocol::wire::{Doubt, MemberState, Offset, ProcessId, UnitId};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::chore::{Background, Chore, Ending, diagnose, perform};
use crate::plan::{Copy, Facts, Overflow, name};

const FIRST_RETRY: Duration = Duration::from_millis(5);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Running,
    /// It has failed for long enough that nothing should wait for it, and is being tried again.
    Stuck,
    Done,
}

/// The chores of one epoch. Dropping this ends them.
pub(super) struct Chores {
    view: Arc<View>,
    background: Arc<Background>,
    progress: BTreeMap<Chore, Progress>,
    /// For a chore that vouches for a unit, the run of its node in which it began.
    runs: BTreeMap<Chore, Option<ProcessId>>,
    overflows: Vec<Overflow>,
    unreadable: Vec<Range<Offset>>,
    condemned: BTreeSet<UnitId>,
    tasks: JoinSet<(Chore, Ending)>,
}

impl Chores {
    pub(super) fn new(view: View, background: Arc<Background>) -> Self {
        Self {
            view: Arc::new(view),
            background,
            progress: BTreeMap::new(),
            runs: BTreeMap::new(),
            overflows: Vec::new(),
            unreadable: Vec::new(),
            condemned: BTreeSet::new(),
            tasks: JoinSet::new(),
        }
    }

    /// Starts those that are due and have not been started. `returned` is the evicted units that
    /// may be taken back, and `run_of` gives the process that has a unit now.
    pub(super) fn start(
        &mut self,
        facts: &Facts,
        returned: &BTreeSet<UnitId>,
        run_of: impl Fn(UnitId) -> Option<ProcessId>,
    ) {
        let layout = &self.view.layout;
        // A unit that has restarted since may be an older copy, without the chore's work.
        let run = |chore: &Chore| chore.vouches_for().and_then(&run_of);
        self.progress.retain(|chore, it| *it != Progress::Done || self.runs[chore] == run(chore));
        // Each would take the offsets that are not loaded yet for holes.
        if layout.is_restoring() {
            return;
        }
        let mut due = vec![Chore::FillHoles, Chore::Pleas];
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
                _ if self.progress.get(&Chore::Vouch(unit.id)) == Some(&Progress::Done) => {
                    (unit.damaged && facts.can_spare(layout, unit.id))
                        .then_some(Chore::Assess(unit.id))
                }
                (_, doubt) => {
                    (doubt != Doubt::None || unit.damaged).then_some(Chore::Vouch(unit.id))
                }
            });
            let is_idle = || !layout.shares().any(|share| share.chain.is_held_by(unit.id));
            if unit.full && member.state == MemberState::Current && is_idle() {
                due.push(Chore::Trim(unit.id));
            }
            if member.state == MemberState::Current && !member.draining {
                due.push(Chore::Release(unit.id));
            }
            due.extend((!unit.scrub.unrepaired.is_empty() && !is_idle()).then_some(Chore::Recheck));
        }
        for (extent, chains) in layout.extents.iter().map(|extent| &extent.chains).enumerate() {
            for (chain, joining) in chains.iter().map(|chain| &chain.joining).enumerate() {
                due.extend(joining.iter().map(|&unit| Chore::Copy(Copy { extent, chain, unit })));
            }
        }
        // The others would take the lost offsets for holes.
        if !layout.write_offs.is_empty() {
            due.retain(|chore| matches!(chore, Chore::Vouch(_) | Chore::Reconcile(_)));
            due.push(Chore::WriteOff);
        }
        for chore in due {
            if let Entry::Vacant(progress) = self.progress.entry(chore) {
                progress.insert(Progress::Running);
                self.runs.insert(chore, run(&chore));
                self.spawn(chore, FIRST_RETRY);
            }
        }
    }

    /// Tries a chore with ever longer pauses, and reports back when they reach the longest.
    fn spawn(&mut self, chore: Chore, mut pause: Duration) {
        let (view, background) = (self.view.clone(), self.background.clone());
        self.tasks.spawn(async move {
            loop {
                let error = match perform(chore, &view, &background).await {
                    Ok(ending) => return (chore, ending),
                    Err(error) => error,
                };
                sleep(pause).await;
                if pause >= LONGEST_RETRY {
                    return (chore, diagnose(&view, error).await);
                }
                pause = LONGEST_RETRY.min(pause * 2);
            }
        });
    }

    /// Waits until a chore is done or stuck.
    pub(super) async fn next(&mut self) {
        let Some(ended) = self.tasks.join_next().await else { return std::future::pending().await };
        let (chore, ending) =
            ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        match ending {
            Ending::Done => drop(self.progress.insert(chore, Progress::Done)),
            Ending::Copied(unreadable) => {
                self.unreadable.extend(unreadable);
                self.progress.insert(chore, Progress::Done);
            }
            Ending::Needless => drop(self.progress.remove(&chore)),
            Ending::Condemned(unit) => {
                self.condemned.insert(unit);
                self.progress.insert(chore, Progress::Done);
            }
            Ending::Stuck(error) => self.retry(chore, &error.to_string()),
            Ending::Overflowed(overflows) => {
                self.overflows = overflows;
                self.retry(chore, "a mirror is full");
            }
        }
    }

    fn retry(&mut self, chore: Chore, why: &str) {
        if self.progress.insert(chore, Progress::Stuck) != Some(Progress::Stuck) {
            let chore = chore.describe(&self.view.layout);
            tracing::warn!("{chore} keeps failing, and will be tried again: {why}");
        }
        self.spawn(chore, LONGEST_RETRY);
    }

    /// Takes the units that only an eviction can cure out of `facts`, and returns why.
    pub(super) fn condemn(&self, facts: &mut Facts) -> Vec<String> {
        let (layout, mut causes) = (&self.view.layout, Vec::new());
        for member in layout.members.iter().filter(|member| self.condemned.contains(&member.id)) {
            if facts.can_spare(layout, member.id) && facts.units.remove(&member.id).is_some() {
                causes.push(format!("{} has lost part of its index", name(member)));
            }
        }
        causes
    }

    /// Adds what has been achieved to `facts`. A new epoch starts every copy again by comparing
    /// indexes, so those that are whole wait for those that are running.
    pub(super) fn achievements(&self, facts: &mut Facts) {
        facts.overflows.clone_from(&self.overflows);
        let is_copying =
            self.progress.iter().any(|it| matches!(it, (Chore::Copy(_), Progress::Running)));
        if !is_copying {
            facts.unreadable.clone_from(&self.unreadable);
        }
        facts.written_off = self.progress.get(&Chore::WriteOff) == Some(&Progress::Done);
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
