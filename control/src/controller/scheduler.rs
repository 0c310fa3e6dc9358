//! The repair that an epoch calls for, run in the background.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use milonga_protocol::transport::Routes;
use milonga_protocol::wire::{Doubt, MemberState, Offset, ProcessId, UnitId};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::task::{RepairContext, RepairTask, TaskResult, diagnose, perform};
use crate::plan::{Facts, Overflow, RangeCopy, floors, name};
use crate::repair::throttle::Throttle;

const FIRST_RETRY: Duration = Duration::from_millis(5);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum TaskState {
    Running,
    /// It has failed for long enough that nothing should wait for it, and is being tried again.
    Stuck,
    Done,
}

/// The tasks of one epoch. Dropping this ends them.
pub(super) struct RepairScheduler {
    routes: Arc<Routes>,
    context: Arc<RepairContext>,
    progress: BTreeMap<RepairTask, TaskState>,
    /// For a task that proves units current, the runs of their nodes in which it began.
    runs: BTreeMap<RepairTask, Vec<Option<ProcessId>>>,
    overflows: Vec<Overflow>,
    unreadable: Vec<Range<Offset>>,
    to_evict: BTreeSet<UnitId>,
    tasks: JoinSet<(RepairTask, TaskResult)>,
}

impl RepairScheduler {
    pub(super) fn new(routes: Routes, scrub_interval: Duration) -> Self {
        let throttle = Throttle::new(routes.layout.rebuild_rate);
        Self {
            routes: Arc::new(routes),
            context: Arc::new(RepairContext { throttle, scrub_interval }),
            progress: BTreeMap::new(),
            runs: BTreeMap::new(),
            overflows: Vec::new(),
            unreadable: Vec::new(),
            to_evict: BTreeSet::new(),
            tasks: JoinSet::new(),
        }
    }

    /// Tells copies whether clients are appending, and how much room they must leave.
    pub(super) fn throttle(&self, facts: &Facts, is_busy: bool) {
        self.context.throttle.update(is_busy, floors(&self.routes.layout, facts));
    }

    /// Starts those that are due and have not been started. `returned` is the evicted units that
    /// may be taken back, and `run_of` gives the process that has a unit now.
    pub(super) fn start(
        &mut self,
        facts: &Facts,
        returned: &BTreeSet<UnitId>,
        run_of: impl Fn(UnitId) -> Option<ProcessId>,
    ) {
        let layout = &self.routes.layout.clone();
        // A unit that has restarted since may be an older copy, without the task's work.
        let run = |task: &RepairTask| Vec::from_iter(task.proves(layout).into_iter().map(&run_of));
        self.progress.retain(|task, it| *it != TaskState::Done || self.runs[task] == run(task));
        // Each would take the offsets that are not loaded yet for holes.
        if layout.is_restoring() {
            return;
        }
        let mut due = vec![RepairTask::FillHoles, RepairTask::FillRequests];
        due.extend((!self.context.scrub_interval.is_zero()).then_some(RepairTask::Scrub));
        for member in &layout.members {
            let Some(unit) = facts.units.get(&member.id).filter(|unit| unit.epoch == layout.epoch)
            else {
                continue;
            };
            due.extend(match (member.state, unit.doubt) {
                (MemberState::Evicted { .. }, _) => {
                    returned.contains(&unit.id).then_some(RepairTask::Reconcile(unit.id))
                }
                (_, Doubt::Everywhere) => None,
                _ if self.progress.get(&RepairTask::ResolveDoubt(unit.id))
                    == Some(&TaskState::Done) =>
                {
                    (unit.damaged && facts.can_spare(layout, unit.id))
                        .then_some(RepairTask::Assess(unit.id))
                }
                (_, doubt) => (doubt != Doubt::None || unit.damaged)
                    .then_some(RepairTask::ResolveDoubt(unit.id)),
            });
            let is_idle = || !layout.shares().any(|share| share.chain.is_held_by(unit.id));
            if unit.full && member.state == MemberState::Current && is_idle() {
                due.push(RepairTask::Trim(unit.id));
            }
            if member.state == MemberState::Current && !member.draining {
                due.push(RepairTask::Release(unit.id));
            }
            due.extend(
                (!unit.scrub.unrepaired.is_empty() && !is_idle()).then_some(RepairTask::Recheck),
            );
        }
        for (extent, chains) in layout.extents.iter().map(|extent| &extent.chains).enumerate() {
            for (chain, joining) in chains.iter().map(|chain| &chain.joining).enumerate() {
                due.extend(
                    joining.iter().map(|&unit| RepairTask::Copy(RangeCopy { extent, chain, unit })),
                );
            }
        }
        due.extend(layout.merge.map(|_| RepairTask::Merge));
        // The others would take the lost offsets for holes.
        if !layout.write_offs.is_empty() {
            due.retain(|task| {
                matches!(task, RepairTask::ResolveDoubt(_) | RepairTask::Reconcile(_))
            });
            due.push(RepairTask::WriteOff);
        }
        for task in due {
            if let Entry::Vacant(progress) = self.progress.entry(task) {
                progress.insert(TaskState::Running);
                self.runs.insert(task, run(&task));
                self.spawn(task, FIRST_RETRY);
            }
        }
    }

    /// Tries a task with ever longer pauses, and reports back when they reach the longest.
    fn spawn(&mut self, task: RepairTask, mut pause: Duration) {
        let (routes, context) = (self.routes.clone(), self.context.clone());
        self.tasks.spawn(async move {
            loop {
                let error = match perform(task, &routes, &context).await {
                    Ok(result) => return (task, result),
                    Err(error) => error,
                };
                sleep(pause).await;
                if pause >= LONGEST_RETRY {
                    return (task, diagnose(&routes, error).await);
                }
                pause = LONGEST_RETRY.min(pause * 2);
            }
        });
    }

    /// Waits until a task is done or stuck.
    pub(super) async fn next(&mut self) {
        let Some(ended) = self.tasks.join_next().await else { return std::future::pending().await };
        let (task, result) =
            ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        match result {
            TaskResult::Done => drop(self.progress.insert(task, TaskState::Done)),
            TaskResult::Copied(unreadable) => {
                self.unreadable.extend(unreadable);
                self.progress.insert(task, TaskState::Done);
            }
            TaskResult::Needless => drop(self.progress.remove(&task)),
            TaskResult::Evict(unit) => {
                self.to_evict.insert(unit);
                self.progress.insert(task, TaskState::Done);
            }
            TaskResult::Stuck(error) => self.retry(task, &error.to_string()),
            TaskResult::Overflowed(overflows) => {
                self.overflows = overflows;
                self.retry(task, "a mirror is full");
            }
        }
    }

    fn retry(&mut self, task: RepairTask, why: &str) {
        if self.progress.insert(task, TaskState::Stuck) != Some(TaskState::Stuck) {
            let task = task.describe(&self.routes.layout);
            tracing::warn!("{task} keeps failing, and will be tried again: {why}");
        }
        self.spawn(task, LONGEST_RETRY);
    }

    /// Takes the units that only an eviction can cure out of `facts`, and returns why.
    pub(super) fn evict_damaged(&self, facts: &mut Facts) -> Vec<String> {
        let (layout, mut causes) = (&self.routes.layout, Vec::new());
        for member in layout.members.iter().filter(|member| self.to_evict.contains(&member.id)) {
            if facts.can_spare(layout, member.id) && facts.units.remove(&member.id).is_some() {
                causes.push(format!("{} has lost part of its index", name(member)));
            }
        }
        causes
    }

    /// Adds what has been achieved to `facts`. A new epoch starts every copy again by comparing
    /// indexes, so those that are whole wait for those that are running, unless they are paused.
    pub(super) fn add_results(&self, facts: &mut Facts) {
        facts.overflows.clone_from(&self.overflows);
        let layout = &self.routes.layout;
        let is_copying = layout.rebuild_rate != Some(0)
            && self
                .progress
                .iter()
                .any(|it| matches!(it, (RepairTask::Copy(_), TaskState::Running)));
        if !is_copying {
            facts.unreadable.clone_from(&self.unreadable);
        }
        facts.written_off = self.progress.get(&RepairTask::WriteOff) == Some(&TaskState::Done);
        match self.progress.get(&RepairTask::Merge).zip(layout.merge) {
            Some((TaskState::Done, _)) => facts.merged = true,
            Some((TaskState::Stuck, it)) => {
                facts.unmergeable.extend([layout.extents[it.from].start])
            }
            _ => {}
        }
        for (&task, progress) in &self.progress {
            match (task, progress) {
                (RepairTask::Reconcile(unit), TaskState::Done) => facts.reconciled.insert(unit),
                (RepairTask::Copy(copy), TaskState::Done) if !is_copying => {
                    facts.copied.insert(copy)
                }
                (RepairTask::Copy(copy), TaskState::Stuck) => facts.stuck.insert(copy.unit),
                _ => continue,
            };
        }
    }
}
