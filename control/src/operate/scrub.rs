//! A scrub on demand.

use milonga_transport::Dialer;
use milonga_wire::{Address, Offset};

use super::Follower;
use crate::mend::scrub as mend;
use crate::{ControlError, ScrubReport};

/// The log is checked in this many steps, so that a new epoch makes only one start again.
const STEPS: u64 = 1000;
const MIN_STEP: u64 = 1 << 14;

/// Checks every copy of every entry below the tail, and repairs those that are damaged.
/// `progress` is told the share of the log that is done.
pub async fn scrub(
    dialer: &Dialer,
    seeds: &[Address],
    mut progress: impl FnMut(f64),
) -> Result<ScrubReport, ControlError> {
    let mut cluster = Follower::find(dialer, seeds).await?;
    if cluster.layout().is_restoring() {
        return Err(ControlError::Refused("a restore of this cluster has not ended".into()));
    }
    let log = cluster.persist(mend::extent_of_log).await?;
    let (mut report, mut reached) = (ScrubReport::default(), log.start);
    let len = log.end.0.saturating_sub(log.start.0);
    while reached < log.end {
        let to = Offset(reached.0 + MIN_STEP.max(len / STEPS)).min(log.end);
        report.add(cluster.persist(async |view| mend::scrub(view, reached..to).await).await?);
        reached = to;
        progress((reached.0 - log.start.0) as f64 / len as f64);
    }
    Ok(report)
}
