//! Asking the units' indexes.

use std::ops::Range;

use futures_util::future::try_join_all;
use milonga_protocol::transport::{CallError, ChainClient, Routes};
use milonga_protocol::wire::{Listing, Offset, Refusal, Share, StreamId};
use tokio::time::{Instant, sleep_until};

use crate::Error;
use crate::retry::AttemptError;

/// The chains that have offsets in `range`.
fn chains(routes: &Routes, range: Range<Offset>) -> Vec<(Share<'_>, &ChainClient)> {
    routes.shares().filter(|(share, _)| share.clip(&range).is_some()).collect()
}

/// The start of `range`, up to the end of its extent, so that one request goes to each unit.
fn first_extent(routes: &Routes, range: Range<Offset>) -> Range<Offset> {
    let end = routes.layout.share_of(range.start).map_or(range.end, |share| share.range.end);
    range.start..end.min(range.end)
}

/// The first of the stream's offsets in `range` that a head holds, and where that page ends.
///
/// Below the base a head takes no new data, so there the answer is complete for good.
pub(super) async fn list(
    routes: &Routes,
    stream: StreamId,
    range: Range<Offset>,
    fill_at: Instant,
) -> Result<(Vec<Offset>, Offset), AttemptError> {
    let range = first_extent(routes, range);
    let ask = |(share, chain)| list_chain(share, chain, stream, range.clone(), fill_at);
    let pages = try_join_all(chains(routes, range.clone()).into_iter().map(ask)).await?;
    if let Some(below) =
        pages.iter().map(|page| page.trimmed).max().filter(|mark| *mark > range.start)
    {
        return Err(Error::Trimmed { below }.into());
    }
    let end = pages.iter().map(|page| page.end).fold(range.end, Offset::min);
    let entries = pages.iter().flat_map(|page| &page.entries);
    let mut offsets: Vec<_> = entries.map(|(offset, _)| *offset).filter(|at| *at < end).collect();
    offsets.sort_unstable();
    offsets.dedup();
    Ok((offsets, end))
}

async fn list_chain(
    share: Share<'_>,
    chain: &ChainClient,
    stream: StreamId,
    range: Range<Offset>,
    fill_at: Instant,
) -> Result<Listing, CallError> {
    let mut page = chain.head().list(range.clone(), Some(stream)).await;
    for unit in &chain.units()[1..] {
        if !page.as_ref().is_err_and(|error| error.is(&Refusal::Corrupt)) {
            break;
        }
        // Another unit's index is as good as the head's once the chain has no holes.
        sleep_until(fill_at).await;
        chain.fill_holes(&share, range.clone()).await?;
        page = unit.list(range.clone(), Some(stream)).await;
    }
    page
}

/// Fills every hole in `range`, whatever its stream, so that the index there is complete.
pub(super) async fn complete(
    routes: &Routes,
    range: Range<Offset>,
    fill_at: Instant,
) -> Result<(), AttemptError> {
    sleep_until(fill_at).await;
    let chains = chains(routes, range.clone());
    try_join_all(chains.iter().map(|(share, chain)| chain.fill_holes(share, range.clone())))
        .await?;
    Ok(())
}

/// An offset in `range`, or its end, below which all of the range was dropped by stream trims.
pub(super) async fn skip_dropped(
    routes: &Routes,
    range: Range<Offset>,
) -> Result<Offset, AttemptError> {
    let range = first_extent(routes, range);
    let firsts = chains(routes, range.clone())
        .into_iter()
        .map(|(_, chain)| first_kept(chain, range.clone()));
    Ok(try_join_all(firsts).await?.into_iter().fold(range.end, Offset::min))
}

async fn first_kept(chain: &ChainClient, range: Range<Offset>) -> Result<Offset, AttemptError> {
    // Gaps first: an offset can leave the gaps for the listing, but not the other way.
    let gaps = chain.last().gaps(range.clone()).await?;
    let first_gap = gaps.offsets.first().map_or(gaps.end, |first| *first);
    match chain.last().list(range.start..first_gap, None).await {
        Ok(page) if page.trimmed > range.start => {
            Err(Error::Trimmed { below: page.trimmed }.into())
        }
        Ok(page) => Ok(page.entries.first().map_or(page.end, |(first, _)| *first)),
        Err(error) if error.is(&Refusal::Corrupt) => Ok(range.start),
        Err(error) => Err(error.into()),
    }
}

/// The highest mark, of the log or of `stream`, that any unit which serves `offset` has.
pub(super) async fn mark_at(
    routes: &Routes,
    stream: Option<StreamId>,
    offset: Offset,
) -> Result<Offset, CallError> {
    let units = routes.chain(offset).map_or(&[][..], |chain| chain.units());
    let pages = try_join_all(units.iter().map(|unit| unit.list(offset..offset, stream))).await?;
    Ok(pages.iter().map(|page| page.trimmed).fold(routes.layout.start(), Offset::max))
}
