//! Checking every copy, and mending the damaged ones.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_transport::{CallError, Chain, Failure, Found, View};
use milonga_wire::{Offset, Refusal, Share, Wait};
use serde::Serialize;
use tokio::time::sleep;

use super::{IN_FLIGHT, first_page, next_page};

/// The most offsets that a report names.
const MAX_NAMED: usize = 1000;
/// The background scrub covers the log in this many steps, unless they would come too often.
const STEPS: u32 = 100_000;
const MIN_PAUSE: Duration = Duration::from_millis(100);

/// What a scrub found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ScrubReport {
    /// Entries that were checked.
    pub entries: u64,
    /// Copies of those that were read.
    pub copies: u64,
    /// Damaged copies that were replaced by a good one.
    pub repaired: u64,
    /// Entries that are left with a damaged copy: no copy is intact, the copies differ, or the
    /// drive has no room for a good one.
    pub unrepaired: u64,
    /// The first offsets of those.
    pub unrepaired_offsets: Vec<Offset>,
}

impl ScrubReport {
    pub(crate) fn add(&mut self, other: Self) {
        self.entries += other.entries;
        self.copies += other.copies;
        self.repaired += other.repaired;
        self.unrepaired += other.unrepaired;
        self.unrepaired_offsets.extend(other.unrepaired_offsets);
        self.unrepaired_offsets.truncate(MAX_NAMED);
    }
}

/// Checks every copy of the entries in `range`.
pub(crate) async fn scrub(view: &View, range: Range<Offset>) -> Result<ScrubReport, CallError> {
    let mut report = ScrubReport::default();
    for (share, chain) in view.shares() {
        report.add(scrub_share(&share, chain, &range).await?);
    }
    Ok(report)
}

/// The same for one chain.
pub(super) async fn scrub_share(
    share: &Share<'_>,
    chain: &Chain,
    range: &Range<Offset>,
) -> Result<ScrubReport, CallError> {
    let mut report = ScrubReport::default();
    let Some(mut part) = share.clip(range) else { return Ok(report) };
    while !part.is_empty() {
        let offsets = next_page(share, chain, &mut part).await?;
        let checks: Vec<_> = offsets.into_iter().map(|offset| check(chain, offset)).collect();
        let mut checks = stream::iter(checks).buffered(IN_FLIGHT);
        while let Some(found) = checks.try_next().await? {
            report.add(found);
        }
    }
    Ok(report)
}

async fn check(chain: &Chain, offset: Offset) -> Result<ScrubReport, CallError> {
    let damaged = count_damaged(chain, offset).await?;
    let mut left = damaged;
    if damaged > 0 {
        left = match chain.mend(offset).await {
            Ok(None) => 0,
            Ok(Some(_)) => count_damaged(chain, offset).await?,
            Err(error)
                if error.is(&Refusal::Corrupt) || matches!(error.failure, Failure::Unexpected) =>
            {
                damaged
            }
            Err(error) => return Err(error),
        };
    }
    Ok(ScrubReport {
        entries: 1,
        copies: chain.units().len() as u64,
        repaired: damaged.saturating_sub(left),
        unrepaired: (left > 0).into(),
        unrepaired_offsets: Vec::from_iter((left > 0).then_some(offset)),
    })
}

/// The copies that are corrupt, or that differ from the first intact one.
async fn count_damaged(chain: &Chain, offset: Offset) -> Result<u64, CallError> {
    let (mut first, mut damaged) = (None, 0);
    for copy in join_all(chain.units().iter().map(|unit| unit.verify(offset))).await {
        match copy {
            Ok(Found::Entry(stamp)) => damaged += u64::from(*first.get_or_insert(stamp) != stamp),
            Ok(Found::Trimmed | Found::Unwritten) => {}
            Err(error) if error.is(&Refusal::Corrupt) => damaged += 1,
            Err(error) => return Err(error),
        }
    }
    Ok(damaged)
}

/// The offsets that a scrub has to cover now.
pub(crate) async fn extent_of_log(view: &View) -> Result<Range<Offset>, CallError> {
    // A trim goes heads first and can stop halfway, so the last units keep the most.
    let lasts = BTreeSet::from_iter(view.shares().map(|(_, chain)| chain.last().id));
    let asks = lasts.into_iter().map(|unit| view.unit(unit).list(Offset(0)..Offset(0), None));
    let (layout, pages) = (&view.layout, try_join_all(Vec::from_iter(asks)).await?);
    let start = pages.iter().map(|page| page.trimmed).min().unwrap_or_default().max(layout.start());
    let Some(sequencer) = &view.sequencer else { return Ok(start..layout.base) };
    Ok(start..sequencer.tail(layout.epoch, None, Offset(0), Wait::NONE).await?.0)
}

/// Scrubs for ever, at the pace that covers the log once in `interval`. `reached` outlives the
/// epoch, so that the next one goes on from there.
pub(crate) async fn patrol(
    view: &View,
    interval: Duration,
    reached: &AtomicU64,
) -> Result<(), CallError> {
    let pause = (interval / STEPS).max(MIN_PAUSE);
    loop {
        sleep(pause).await;
        let log = extent_of_log(view).await?;
        let from =
            Some(Offset(reached.load(Relaxed))).filter(|at| log.contains(at)).unwrap_or(log.start);
        let len = log.end.0.saturating_sub(log.start.0);
        let step = (len as f64 * pause.div_duration_f64(interval)).ceil() as u64;
        let to = Offset(from.0.saturating_add(step)).min(log.end);
        let (mut report, mut at) = (ScrubReport::default(), from);
        while at < to {
            // After a restore most offsets are empty, and one step can hold the whole log.
            let (_, end) = first_page(view, at..to).await?;
            report.add(scrub(view, at..end).await?);
            reached.store(end.0, Relaxed);
            at = end;
            if at < to {
                sleep(MIN_PAUSE).await;
            }
        }
        if report.repaired > 0 {
            tracing::warn!("the scrub repaired {} damaged copies", report.repaired);
        }
        if report.unrepaired > 0 {
            tracing::error!(
                "the scrub cannot repair offsets {:?}",
                Vec::from_iter(report.unrepaired_offsets.iter().map(|at| at.0))
            );
        }
    }
}
