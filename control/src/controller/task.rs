//! Each piece of repair that a controller does, and what can come of it.

use std::ops::Range;
use std::time::Duration;

use milonga_protocol::transport::{CallError, Routes};
use milonga_protocol::wire::{Layout, Offset, Refusal, UnitId};
use tokio::time::sleep;

use crate::plan::{Overflow, RangeCopy, name, receivers};
use crate::repair::damage::Damage;
use crate::repair::throttle::Throttle;
use crate::{Offsets, repair};

/// Long enough for a heartbeat to replace the status that a task was started on.
const STALE_STATUS: Duration = Duration::from_secs(2);
const RECHECK: Duration = Duration::from_secs(30);

/// Each is safe to repeat, to abandon, and to run beside another controller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RepairTask {
    WriteOff,
    ResolveDoubt(UnitId),
    /// For a unit that is still damaged once its doubt is resolved.
    Assess(UnitId),
    FillHoles,
    Reconcile(UnitId),
    Copy(RangeCopy),
    Merge,
    /// For a full unit that is in no chain, and so hears of no trim.
    Trim(UnitId),
    Release(UnitId),
    Scrub,
    /// For offsets that a scrub has left damaged.
    Recheck,
    FillRequests,
}

impl RepairTask {
    /// The units that the next layout would trust on the strength of it.
    pub(super) fn proves(self, layout: &Layout) -> Vec<UnitId> {
        match (self, layout.merge) {
            (Self::Reconcile(unit) | Self::Copy(RangeCopy { unit, .. }), _) => vec![unit],
            (Self::Merge, Some(merge)) => receivers(layout, merge).map(|(_, unit)| unit).collect(),
            _ => Vec::new(),
        }
    }

    /// What an operator is told that it is.
    pub(super) fn describe(self, layout: &Layout) -> String {
        let name = |unit| layout.member(unit).map_or_else(|| unit.to_string(), name);
        match self {
            Self::ResolveDoubt(unit) => format!("comparing {} with its chains", name(unit)),
            Self::Assess(unit) => format!("checking the mirrors of {}", name(unit)),
            Self::WriteOff => "writing off lost offsets".into(),
            Self::FillHoles => "filling holes".into(),
            Self::Reconcile(unit) => format!("taking back {}", name(unit)),
            Self::Copy(RangeCopy { extent, unit, .. }) => {
                let end = layout.extents.get(extent + 1).map_or(Offset::END, |next| next.start);
                let offsets = Offsets(layout.extents[extent].start..end);
                format!("the copy of offsets {offsets} to {}", name(unit))
            }
            Self::Merge => "merging two extents".into(),
            Self::Trim(unit) => format!("trimming {}", name(unit)),
            Self::Release(unit) => format!("freeing needless copies on {}", name(unit)),
            Self::Scrub => "the scrub".into(),
            Self::Recheck => "checking damaged entries again".into(),
            Self::FillRequests => "filling holes for read-only clients".into(),
        }
    }
}

/// How a task's task ended.
pub(super) enum TaskResult {
    Done,
    /// A copy is whole, but for these.
    Copied(Vec<Range<Offset>>),
    /// It was started on a stale status, and may be due again.
    Needless,
    /// The unit can be cured by an eviction.
    Evict(UnitId),
    Stuck(CallError),
    /// Stuck because these cannot be completed.
    Overflowed(Vec<Overflow>),
}

/// What the tasks of an epoch share with the controller.
pub(super) struct RepairContext {
    pub(super) throttle: Throttle,
    pub(super) scrub_interval: Duration,
}

pub(super) async fn perform(
    task: RepairTask,
    routes: &Routes,
    context: &RepairContext,
) -> Result<TaskResult, CallError> {
    match task {
        RepairTask::WriteOff => repair::write_off::write_off(routes).await?,
        RepairTask::ResolveDoubt(unit) => repair::doubt::resolve(routes, unit).await?,
        RepairTask::Assess(unit) => match repair::damage::assess(routes, unit).await? {
            Damage::Repaired => {
                sleep(STALE_STATUS).await;
                return Ok(TaskResult::Needless);
            }
            Damage::Replaceable => return Ok(TaskResult::Evict(unit)),
            Damage::Irreplaceable => {
                tracing::error!(%unit, "a damaged unit stays, because its mirrors are damaged too");
            }
        },
        RepairTask::FillHoles => repair::fill_holes(routes).await?,
        RepairTask::FillRequests => repair::fill_requests::serve(routes).await?,
        RepairTask::Reconcile(unit) => repair::reconcile::reconcile(routes, unit).await?,
        RepairTask::Copy(copy) => {
            return repair::copy::copy(routes, copy, &context.throttle)
                .await
                .map(TaskResult::Copied);
        }
        RepairTask::Merge => repair::merge::merge(routes, &context.throttle).await?,
        RepairTask::Trim(unit) => {
            for chain in routes.open_chains() {
                routes.unit(unit).take_marks(chain.last()).await?;
            }
            sleep(STALE_STATUS).await;
            return Ok(TaskResult::Needless);
        }
        RepairTask::Release(unit) => repair::release::release(routes, unit).await?,
        RepairTask::Scrub => repair::scrub::background::run(routes, context.scrub_interval).await?,
        RepairTask::Recheck => {
            repair::scrub::recheck(routes).await?;
            sleep(RECHECK).await;
            return Ok(TaskResult::Needless);
        }
    }
    Ok(TaskResult::Done)
}

/// Looks for a cause of a lasting failure that the next layout can remove.
pub(super) async fn diagnose(routes: &Routes, error: CallError) -> TaskResult {
    if error.is(&Refusal::Full)
        && let Ok(overflows) = repair::overflow::find(routes).await
        && !overflows.is_empty()
    {
        return TaskResult::Overflowed(overflows);
    }
    TaskResult::Stuck(error)
}
