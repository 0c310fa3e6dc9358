//! Reading one page of the log or of a stream.
//!
//! The units give the entries that they hold, and name their gaps. A gap may be an entry in flight,
//! so the reader waits for it, and in the end fills it. A stream's reader passes over those that
//! backpointers show to be of other streams, so it is not held up by their writers.

use std::ops::Range;

use futures_util::future::join_all;
use milonga_protocol::transport::{CallError, Routes};
use milonga_protocol::wire::{Batch, Offset, Refusal, Scan, StreamId, Wait};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::entry::{Entry, entries_in};
use super::fetch::{MAX_FETCHED, fetch};
use super::pass::Pass;
use super::survey::{Survey, Window};
use crate::Error;
use crate::retry::AttemptError;

/// The most holes that are filled before the reader looks again.
const MAX_FILLED: usize = 256 << 10;

/// All the entries from a reader's position up to `end`.
pub(crate) struct EntryPage {
    pub(crate) entries: Vec<Entry>,
    pub(crate) end: Offset,
    /// Whether it may lack entries whose trim the units have forgotten.
    pub(crate) may_be_overtaken: bool,
}

impl EntryPage {
    /// One that is known to be whole with no word from the units.
    fn whole(entries: Vec<Entry>, end: Offset) -> Self {
        Self { entries, end, may_be_overtaken: false }
    }
}

/// The page at `from`, which is below the pass's tail. For a reader that `is_new`, it makes sure
/// that the units are asked, and with them the stream's trim mark.
pub(crate) async fn page(
    routes: &Routes,
    pass: &Pass,
    stream: Option<StreamId>,
    from: Offset,
    is_new: bool,
    window: &mut Window,
) -> Result<EntryPage, AttemptError> {
    let layout = &routes.layout;
    let extent = layout.share_of(from).ok_or(Error::Trimmed { below: layout.start() })?.range;
    let follows = stream.filter(|_| from >= layout.base && !is_new);
    if let Some(stream) = follows {
        let range = from..pass.clear_from;
        if range.is_empty() {
            return Ok(EntryPage::whole(Vec::new(), pass.tail));
        } else if let Some(cache) = &pass.cache
            && let own = cache.batches(stream, range.clone(), pass.epoch)
            && let Ok(Some(batches)) = timeout_at(pass.fill_at, own).await
        {
            return Ok(EntryPage::whole(entries_in(&batches, range, Some(stream)), pass.tail));
        }
    }
    let end = extent.end.min(if follows.is_some() { pass.clear_from } else { pass.tail });
    let range = from..end.min(window.end_from(from, layout.parts));
    let in_flight = from.max(layout.base)..range.end;
    let newest = pass.clear_from.0.checked_sub(1).map(Offset).filter(|it| in_flight.contains(it));
    // A reader that keeps up waits for the newest entry at once, which saves it a round trip.
    let (mut awaited, mut has_filled) = (newest.filter(|_| !is_new), false);
    loop {
        let wait = pass.fill_at.saturating_duration_since(Instant::now());
        let (awaited_or_any, wait) = awaited.map_or((from, Wait::NONE), |it| (it, wait.into()));
        let scan = Scan {
            range: range.clone(),
            stream,
            bytes: window.bytes,
            awaited: awaited_or_any,
            wait,
        };
        let clear = pass.clear_from..pass.tail;
        let survey = match Survey::take(routes, scan, clear, follows.and(newest)).await {
            // A backpointer in a later block may show that the trim took nothing from it.
            Err(AttemptError::Final(Error::Trimmed { .. }))
                if follows.is_some() && range.end < end =>
            {
                *window = Window::default();
                return Ok(EntryPage::whole(Vec::new(), from));
            }
            survey => survey?,
        };
        let known = survey.unknown().next().map_or(survey.end, |unknown| unknown.start);
        if known > from {
            window.adapt(&survey, &range, layout.parts);
            let entries = entries_in(&survey.batches, from..known, stream);
            let end = if known >= pass.clear_from { pass.tail } else { known };
            return Ok(EntryPage { entries, end, may_be_overtaken: survey.may_be_overtaken });
        } else if has_filled || !survey.gaps.contains(&from) {
            window.adapt(&survey, &range, layout.parts);
            return read_singly(routes, pass, stream, from, survey).await;
        }
        // If it is the same gap again, the node had too many waiting, and answered early.
        let next =
            survey.gap_to_await().filter(|next| *next >= layout.base && Some(*next) != awaited);
        awaited = next.filter(|_| Instant::now() < pass.fill_at);
        if awaited.is_none() {
            // Below the base no writer can arrive, so there is nobody to wait for.
            if from >= layout.base {
                sleep_until(pass.fill_at).await;
            }
            let due = if Instant::now() < pass.fill_at { layout.base } else { survey.end };
            fill(routes, &survey, from..due.min(from.plus(MAX_FILLED))).await?;
            has_filled = true;
        }
    }
}

/// Fills the survey's gaps in `range`, but for those that take a closer look.
async fn fill(routes: &Routes, survey: &Survey, range: Range<Offset>) -> Result<(), CallError> {
    let fills = routes.shares().filter_map(|(share, chain)| {
        let range = share.clip(&range)?;
        let gaps = survey.gaps.overlapping(&range);
        let gaps = gaps.map(|gap| gap.start.max(range.start)..gap.end.min(range.end));
        Some(chain.fill_ranges(gaps.flat_map(|gap| share.within(gap)).collect()))
    });
    join_all(Vec::from_iter(fills)).await.into_iter().try_for_each(|filled| match filled {
        Err(error) if !error.is(&Refusal::Corrupt) && !error.is(&Refusal::Full) => Err(error),
        _ => Ok(()),
    })
}

/// Reads the first offsets that a survey leaves unknown, each by itself.
async fn read_singly(
    routes: &Routes,
    pass: &Pass,
    stream: Option<StreamId>,
    from: Offset,
    survey: Survey,
) -> Result<EntryPage, AttemptError> {
    let unknown = || survey.unknown().flat_map(|range| range.start.0..range.end.0).map(Offset);
    let (fetched, is_forgotten) =
        fetch(routes, stream, unknown().take(MAX_FETCHED).collect(), pass.fill_at).await?;
    let end = unknown().nth(fetched.len()).unwrap_or(survey.end);
    let is_known = |offset| !survey.gaps.contains(&offset) && !survey.omitted.contains(&offset);
    let singles =
        fetched.iter().filter_map(|(offset, entry)| Some(Batch::of(*offset, entry.as_ref()?)));
    let batches =
        Vec::from_iter(survey.batches.iter().map(|it| it.filter(is_known)).chain(singles));
    let may_be_overtaken = survey.may_be_overtaken || is_forgotten;
    Ok(EntryPage { entries: entries_in(&batches, from..end, stream), end, may_be_overtaken })
}
