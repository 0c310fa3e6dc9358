//! A scrub on demand.

use milonga_transport::{Dialer, Peers, View};
use milonga_wire::{Address, Offset};
use tokio::time::{Instant, sleep};

use super::{PERSISTENCE, POLL};
use crate::mend::scrub as mend;
use crate::status::latest_layout;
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
    let mut peers = Peers::new(dialer.clone());
    let (mut report, mut log, mut reached) = (ScrubReport::default(), None, Offset(0));
    let mut deadline = Instant::now() + PERSISTENCE;
    loop {
        let view = View::new(latest_layout(dialer, seeds).await?, &mut peers);
        let steps = async {
            let log = match &log {
                Some(log) => log,
                None => &*log.insert(mend::extent_of_log(&view).await?),
            };
            let len = log.end.0.saturating_sub(log.start.0);
            reached = reached.max(log.start);
            while reached < log.end {
                let to = Offset(reached.0 + MIN_STEP.max(len / STEPS)).min(log.end);
                report.add(mend::scrub(&view, reached..to).await?);
                (reached, deadline) = (to, Instant::now() + PERSISTENCE);
                progress((reached.0 - log.start.0) as f64 / len as f64);
            }
            Ok(())
        };
        match steps.await {
            Ok(()) => return Ok(report),
            Err(error) if Instant::now() >= deadline => return Err(ControlError::Call(error)),
            Err(_) => sleep(POLL).await,
        }
    }
}
