//! A scrub on demand.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use milonga_protocol::transport::{CallError, Dialer, Routes};
use milonga_protocol::wire::{Address, Offset, UnitId};

use super::EpochTracker;
use crate::repair::scrub as repair;
use crate::repair::scrub::drives::DriveAudit;
use crate::{ControlError, ScrubReport};

/// The log is checked in this many steps, so that a new epoch makes only one start again.
const STEPS: u64 = 1000;
const MIN_STEP: u64 = 1 << 14;
/// The bytes of each drive that one step goes past.
const DRIVE_STEP: u64 = 256 << 20;

/// Checks every copy of every entry below the tail, then all else that the drives need to start
/// from, and repairs what is damaged. `progress` is told the share of the log that is done.
pub async fn scrub(
    dialer: &Dialer,
    seeds: &[Address],
    mut progress: impl FnMut(f64),
) -> Result<ScrubReport, ControlError> {
    let mut cluster = EpochTracker::find(dialer, seeds).await?;
    if cluster.layout().is_restoring() {
        return Err(ControlError::Refused("a restore of this cluster has not ended".into()));
    }
    let log = cluster.persist(repair::extent_of_log).await?;
    let (mut report, mut reached) = (ScrubReport::default(), log.start);
    let len = log.end.0.saturating_sub(log.start.0);
    while reached < log.end {
        let to = Offset(reached.0 + MIN_STEP.max(len / STEPS)).min(log.end);
        report.add(cluster.persist(async |routes| repair::scrub(routes, reached..to).await).await?);
        reached = to;
        progress((reached.0 - log.start.0) as f64 / len as f64);
    }
    let mut audits = BTreeMap::new();
    while !cluster.persist(async |routes| audit_drives(routes, &mut audits).await).await? {}
    audits.into_values().for_each(|audit| report.add(audit.report));
    Ok(report)
}

/// Takes a step on every drive at once, and says whether all are done.
async fn audit_drives(
    routes: &Routes,
    audits: &mut BTreeMap<UnitId, DriveAudit>,
) -> Result<bool, CallError> {
    let members = BTreeMap::from_iter(repair::drives::audited(routes).map(|it| (it.id, it)));
    members.keys().for_each(|id| _ = audits.entry(*id).or_default());
    let steps = audits
        .iter_mut()
        .filter_map(|(id, audit)| Some(audit.advance(routes, members.get(id)?, DRIVE_STEP)));
    try_join_all(steps).await?;
    Ok(members.keys().all(|id| audits[id].is_done))
}
