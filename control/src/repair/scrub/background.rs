//! The background scrub. Its bookmark is on the units, so it goes on from there under any
//! controller, after any restart.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::try_join_all;
use milonga_protocol::transport::{CallError, Routes};
use milonga_protocol::wire::{Bookmark, Offset, ScrubNote, UnitOp};
use tokio::time::{Instant, sleep};

use super::drives::{DriveAudit, audited};
use super::{ScrubReport, extent_of_log, scrub};
use crate::repair::{first_page_end, status};

/// It covers the log in this many steps, unless they would come too often.
const STEPS: u32 = 100_000;
const MIN_PAUSE: Duration = Duration::from_millis(100);

/// Scrubs for ever, at the pace that covers the log and every drive once in `interval`.
pub(crate) async fn run(routes: &Routes, interval: Duration) -> Result<(), CallError> {
    let pause = (interval / STEPS).max(MIN_PAUSE);
    loop {
        sleep(pause).await;
        log(&step(routes, pause, pause.div_duration_f64(interval)).await?);
    }
}

/// Checks this share of the log and of each drive.
async fn step(routes: &Routes, pause: Duration, share: f64) -> Result<ScrubReport, CallError> {
    let part = |whole: u64| (whole as f64 * share).ceil() as u64;
    let units = try_join_all(audited(routes).map(|member| status(routes.unit(member.id)))).await?;
    let latest = units.iter().map(|unit| unit.scrub.bookmark).max_by_key(|it| it.steps);
    let Bookmark { steps, offset, end, .. } = latest.unwrap_or_default();

    let log = extent_of_log(routes).await?;
    let rest = offset.max(log.start)..end.min(log.end);
    let Range { start: mut offset, end } = if rest.is_empty() { log.clone() } else { rest };
    let len = log.end.0.saturating_sub(log.start.0);
    let to = Offset(offset.0.saturating_add(part(len))).min(end);
    let mut report = ScrubReport::default();
    // After a restore most offsets are empty, and one step could hold the whole log. So it takes no
    // longer than its pause, and rests after each page.
    let deadline = Instant::now() + pause;
    while offset < to && Instant::now() < deadline {
        let page_end = first_page_end(routes, offset..to).await?;
        report.add(scrub(routes, offset..page_end).await?);
        offset = page_end;
        if offset < to {
            sleep(MIN_PAUSE).await;
        }
    }

    let audits = audited(routes).zip(units).map(async |(member, unit)| {
        let mut audit = DriveAudit { piece: unit.scrub.bookmark.piece, ..DriveAudit::default() };
        audit
            .advance(routes, member, part(unit.capacity_bytes.saturating_sub(unit.free_bytes)))
            .await?;
        let bookmark = Bookmark { steps: steps.saturating_add(1), offset, end, piece: audit.piece };
        routes.unit(member.id).perform(UnitOp::Note(ScrubNote::Bookmark(bookmark))).await?;
        Ok::<_, CallError>(audit.report)
    });
    try_join_all(Vec::from_iter(audits)).await?.into_iter().for_each(|found| report.add(found));
    Ok(report)
}

fn log(report: &ScrubReport) {
    if report.repaired > 0 {
        tracing::warn!(repaired = report.repaired, "the scrub has repaired damage");
    }
    if !report.unrepaired_offsets.is_empty() {
        let offsets = Vec::from_iter(report.unrepaired_offsets.iter().map(|at| at.0));
        tracing::error!("the scrub cannot repair offsets {offsets:?}");
    }
    for piece in &report.unrepaired_pieces {
        tracing::error!("the scrub cannot repair {piece}");
    }
}
