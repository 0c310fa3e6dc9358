//! Giving a joining unit its copy.

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use milonga_protocol::transport::{CallError, ChainClient, Failure, Routes, UnitClient};
use milonga_protocol::wire::limits::MAX_LAYOUT;
use milonga_protocol::wire::{
    Batch, Listing, Offset, PartLimits, Refusal, Share, UnitOp, WriteMode,
};
use rangemap::RangeSet;

use super::throttle::Throttle;
use super::{enclose, list, settle_own};
use crate::Offsets;
use crate::bulk::{self, Entries, GapCounter, ReadAhead};
use crate::plan::RangeCopy;

/// What a write counts for at the least, which bounds their number.
const MIN_WRITE: usize = 8 << 10;

/// Copies what the unit lacks of a chain's range.
///
/// Returns the ranges around any entries that have no intact copy. The rest is whole.
pub(crate) async fn copy(
    routes: &Routes,
    RangeCopy { extent, chain, unit }: RangeCopy,
    throttle: &Throttle,
) -> Result<Vec<Range<Offset>>, CallError> {
    let start = routes.layout.extents[extent].start;
    let shares: Vec<_> = routes.shares().filter(|(share, _)| share.range.start == start).collect();
    let ((share, source), target) = (&shares[chain], routes.unit(unit));
    let whole = start..share.range.end.min(routes.layout.base);

    match source.fill_holes(share, whole.clone()).await {
        // What is lost is met again below.
        Err(error) if error.is(&Refusal::Corrupt) => {}
        filled => drop(filled?),
    }
    settle_own(routes, target, &whole).await?;
    // A unit that has been away holds entries whose marks the chain may forget during a long copy.
    target.take_marks(source.last()).await?;

    let read = |range| read_lacking(share, source, target, range).boxed();
    let mut pages = ReadAhead::new(whole.clone(), &read);
    let mut writes = Writes::new(target, routes.layout.parts);
    let (mut gaps, mut copied, mut unreadable) = (GapCounter::new(start), 0, Vec::new());
    loop {
        let pace = throttle.pace();
        let has_room = writes.bytes < pace.pieces * pace.bytes;
        let page = tokio::select! {
            biased;
            Some(stored) = writes.next() => {
                stored?;
                continue;
            }
            page = pages.next(pace), if has_room => page?,
        };
        let Some(page) = page else { break };
        throttle.admit(target, &page.batch).await?;
        let mut from = start;
        for end in gaps.covers(&page.batch, |next| share.first_from(next)) {
            writes.begin(&page.batch, from..end);
            writes.finish().await?;
            // The unit serves nothing here yet, and a later copy compares entries and not gaps.
            target.perform(UnitOp::Cover(start..end)).await?;
            from = end;
        }
        writes.begin(&page.batch, from..page.end);
        copied += bulk::count(&page.batch);
        unreadable.extend(page.unreadable);
    }
    writes.finish().await?;

    // Marks come after entries, so that they explain every entry that was found trimmed.
    for holder in source.units() {
        target.take_marks(holder).await?;
        target.take_notes(holder).await?;
    }
    target.perform(UnitOp::Cover(whole.clone())).await?;
    let ranges = enclose(&Vec::from_iter(unreadable.iter().map(|at| *at..at.next())));
    let offsets = Offsets(whole);
    let Some(first) = unreadable.first() else {
        tracing::info!(%unit, copied, "the copy of offsets {offsets} is whole");
        return Ok(ranges);
    };
    // Setting them apart takes extents, which must not crowd out those that failures need.
    if ranges[0] == offsets.0 || routes.layout.encoded_len() > MAX_LAYOUT / 2 {
        return Err(source.last().peer.error(Failure::Refused(Refusal::Corrupt)));
    }
    let lost = unreadable.len();
    tracing::error!(%unit, copied, lost, "the copy of offsets {offsets} lacks entries that have no intact copy, first {first}");
    Ok(ranges)
}

/// The first of the chain's entries in `range` that `target` lacks. What it holds is not read.
async fn read_lacking(
    share: &Share<'_>,
    source: &ChainClient,
    target: &UnitClient,
    mut range: Range<Offset>,
) -> Result<Entries, CallError> {
    let held = match target.list(range.clone(), None).await {
        Ok(Listing { entries, end, .. }) => {
            range.end = range.end.min(end);
            BTreeMap::from_iter(entries.into_iter().filter(|(offset, _)| share.contains(*offset)))
        }
        // A unit stores only the entries that it lacks, so sending too many is safe.
        Err(error) if error.is(&Refusal::Corrupt) => BTreeMap::new(),
        Err(error) => return Err(error),
    };
    let listed = held.len() * size_of::<Offset>();
    if !held.is_empty()
        && let Some(Listing { entries, end, .. }) = list(share, source, &range).await?
    {
        let differs = |(at, stamp): &&(_, _)| held.get(at).is_some_and(|own| own != stamp);
        if let Some((offset, _)) = entries.iter().find(differs) {
            tracing::error!(unit = %target.id, "a joining unit differs from its chain at offset {offset}; stop its node until it is evicted, and it will drop that entry");
            return Err(target.peer.error(Failure::Unexpected));
        }
        range.end = range.end.min(end);
        let lacking = entries.iter().map(|(offset, _)| *offset).find(|at| !held.contains_key(at));
        range.start = lacking.unwrap_or(range.end);
    }
    if range.is_empty() {
        return Ok(Entries { end: range.end, cost: listed, ..Entries::default() });
    }
    let held = RangeSet::from_iter(held.into_keys().map(|offset| offset..offset.next()));
    let entries = bulk::read(share, source, range, &held).await?;
    Ok(Entries { cost: entries.cost + listed, ..entries })
}

/// The writes that a joining unit has not answered yet.
struct Writes<'a> {
    target: &'a UnitClient,
    limits: PartLimits,
    /// Each gives what it counts for.
    calls: FuturesUnordered<BoxFuture<'a, Result<usize, CallError>>>,
    bytes: usize,
}

impl<'a> Writes<'a> {
    fn new(target: &'a UnitClient, limits: PartLimits) -> Self {
        Self { target, limits, calls: FuturesUnordered::new(), bytes: 0 }
    }

    fn begin(&mut self, batch: &Batch, range: Range<Offset>) {
        for write in batch.writes(&range, self.limits) {
            let bytes = MIN_WRITE.max(write.table.len() + write.body.len());
            let call = self.target.store(WriteMode::Copy, write);
            self.calls.push(call.map(move |stored| stored.map(|()| bytes)).boxed());
            self.bytes += bytes;
        }
    }

    /// Waits for one, if there is any.
    async fn next(&mut self) -> Option<Result<(), CallError>> {
        Some(self.calls.next().await?.map(|bytes| self.bytes -= bytes))
    }

    async fn finish(&mut self) -> Result<(), CallError> {
        while self.next().await.transpose()?.is_some() {}
        Ok(())
    }
}
