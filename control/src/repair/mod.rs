//! Making the units of a chain agree, while clients go on.
//!
//! Each procedure works in one epoch, and fails when that ends. All but the scrub and the fill requests work
//! below the base, where no append can arrive. All are safe to repeat and to abandon.

pub(crate) mod copy;
pub(crate) mod damage;
pub(crate) mod doubt;
pub(crate) mod fill_requests;
pub(crate) mod merge;
pub(crate) mod overflow;
pub(crate) mod reconcile;
pub(crate) mod release;
pub(crate) mod scrub;
pub(crate) mod throttle;
pub(crate) mod write_off;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_protocol::transport::{CallError, ChainClient, Failure, Routes, UnitClient};
use milonga_protocol::wire::limits::PAGE;
use milonga_protocol::wire::{Doubt, Listing, Offset, Refusal, Share, Stamp, UnitOp, UnitStatus};

/// Small calls that are made at once.
const IN_FLIGHT: usize = 128;
/// The most ranges that a chain's troubled offsets are put in. Each costs the layout two extents.
const MAX_RANGES: usize = 4;
/// Offsets that are no further apart than this share a range.
const NEAR: usize = 256;

/// Runs `calls`, many at a time, until one fails.
pub(crate) async fn run_all<F>(calls: Vec<F>) -> Result<(), CallError>
where
    F: Future<Output = Result<(), CallError>>,
{
    stream::iter(calls).buffer_unordered(IN_FLIGHT).try_collect().await
}

/// Settles every hole below the base, so that no reader has to.
pub(crate) async fn fill_holes(routes: &Routes) -> Result<(), CallError> {
    let mut result = Ok(());
    for (share, chain) in routes.shares() {
        result =
            result.and(chain.fill_holes(&share, Offset(0)..routes.layout.base).await.map(drop));
    }
    result
}

/// Readies a unit to be given entries of another chain in `range`, which is within one extent.
///
/// A unit counts the offsets between its own as settled. So before it takes on a second chain of an
/// extent, its first must have no hole, and nothing in an open segment.
async fn settle_own(
    routes: &Routes,
    unit: &UnitClient,
    range: &Range<Offset>,
) -> Result<(), CallError> {
    for (share, chain) in routes.shares() {
        if !share.range.contains(&range.start) || !share.chain.units.contains(&unit.id) {
            continue;
        }
        chain.fill_holes(&share, range.clone()).await?;
        unit.perform(UnitOp::Cover(range.start..range.start)).await?;
        // A cover would pass off as trimmed what it has lost there and not been given again.
        if status(unit).await?.doubt != Doubt::None {
            return Err(unit.peer.error(Failure::Refused(Refusal::InDoubt)));
        }
    }
    Ok(())
}

/// What a unit says of itself now.
async fn status(unit: &UnitClient) -> Result<UnitStatus, CallError> {
    let found = unit.peer.status().await?.units.into_iter().find(|status| status.id == unit.id);
    found.ok_or_else(|| unit.peer.error(Failure::Refused(Refusal::UnknownUnit)))
}

/// All that a unit holds in `range`, which should be about a page.
async fn held(
    unit: &UnitClient,
    mut range: Range<Offset>,
) -> Result<BTreeMap<Offset, Stamp>, CallError> {
    let mut entries = BTreeMap::new();
    while !range.is_empty() {
        let page = unit.list(range.clone(), None).await?;
        entries.extend(page.entries);
        range.start = page.end;
    }
    Ok(entries)
}

/// The first page of the chain's entries in `range`, from the last unit whose index is intact there.
pub(crate) async fn list(
    share: &Share<'_>,
    chain: &ChainClient,
    range: &Range<Offset>,
) -> Result<Option<Listing>, CallError> {
    for unit in chain.units().iter().rev() {
        match unit.list(range.clone(), None).await {
            Ok(mut page) => {
                page.entries.retain(|(offset, _)| share.contains(*offset));
                return Ok(Some(page));
            }
            Err(error) if error.is(&Refusal::Corrupt) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}

/// Takes a page off the start of `range`, and returns the offsets there that the chain may hold:
/// those that a unit lists, or else, if every index is damaged, all of them.
pub(crate) async fn next_page(
    share: &Share<'_>,
    chain: &ChainClient,
    range: &mut Range<Offset>,
) -> Result<Vec<Offset>, CallError> {
    if let Some(page) = list(share, chain, range).await? {
        range.start = page.end;
        return Ok(page.entries.into_iter().map(|(offset, _)| offset).collect());
    }
    let offsets = Vec::from_iter(offsets_in(share, range.clone()).take(PAGE));
    range.start = offsets.last().map_or(range.end, |last| last.next());
    Ok(offsets)
}

/// Each of the chain's offsets in `range`.
fn offsets_in(share: &Share<'_>, range: Range<Offset>) -> impl Iterator<Item = Offset> {
    share.within(range).flat_map(each_offset)
}

fn each_offset(range: Range<Offset>) -> impl Iterator<Item = Offset> {
    (range.start.0..range.end.0).map(Offset)
}

/// Where the first page of the entries in `range` ends.
async fn first_page_end(routes: &Routes, mut range: Range<Offset>) -> Result<Offset, CallError> {
    range.end =
        routes.layout.share_of(range.start).map_or(range.end, |it| it.range.end.min(range.end));
    let shares = routes.shares().filter(|(share, _)| share.clip(&range).is_some());
    let ends = shares.map(async |(share, chain)| {
        let mut rest = range.clone();
        next_page(&share, chain, &mut rest).await.map(|_| rest.start)
    });
    Ok(try_join_all(ends).await?.into_iter().fold(range.end, Offset::min))
}

/// A few ranges around rising ones, with as little else in them as can be.
fn enclose(ranges: &[Range<Offset>]) -> Vec<Range<Offset>> {
    let distance = |at: &usize| ranges[*at].start.since(ranges[at - 1].end);
    let mut cuts = Vec::from_iter((1..ranges.len()).filter(|at| distance(at) >= NEAR));
    cuts.sort_by_key(|at| Reverse(distance(at)));
    cuts.truncate(MAX_RANGES - 1);
    cuts.extend([0, ranges.len()]);
    cuts.sort_unstable();
    cuts.dedup();
    cuts.array_windows().map(|&[from, to]| ranges[from].start..ranges[to - 1].end).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_are_enclosed_by_cutting_out_the_widest_stretches_between_them() {
        let enclosed = |offsets: &[u64]| {
            let ranges =
                enclose(&Vec::from_iter(offsets.iter().map(|at| Offset(*at)..Offset(at + 1))));
            Vec::from_iter(ranges.into_iter().map(|range| (range.start.0, range.end.0)))
        };
        assert_eq!(enclosed(&[]), []);
        assert_eq!(enclosed(&[3, 5, 90]), [(3, 91)]);
        assert_eq!(
            enclosed(&[0, 1000, 1300, 3000, 9000, 9001]),
            [(0, 1), (1000, 1301), (3000, 3001), (9000, 9002)]
        );
    }
}
