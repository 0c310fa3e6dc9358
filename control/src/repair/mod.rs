//! Making the units of a chain agree, while clients go on.
//!
//! Each procedure works in one epoch, and fails when that ends. All but the scrub and the fill requests work
//! below the base, where no append can arrive. All are safe to repeat and to abandon.

pub(crate) mod copy;
pub(crate) mod damage;
pub(crate) mod doubt;
pub(crate) mod fill_requests;
pub(crate) mod overflow;
pub(crate) mod reconcile;
pub(crate) mod release;
pub(crate) mod scrub;
pub(crate) mod write_off;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_protocol::transport::{CallError, ChainClient, Failure, Routes, UnitClient};
use milonga_protocol::wire::limits::PAGE;
use milonga_protocol::wire::{Offset, Refusal, Share, Stamp, UnitStatus};

/// Small calls that are made at once.
const IN_FLIGHT: usize = 128;
/// The most ranges that a chain's troubled offsets are put in. Each costs the layout two extents.
const MAX_RANGES: usize = 4;
/// Offsets that are no further apart than this share a range.
const NEAR: u64 = 256;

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

/// Takes a page off the start of `range`, and returns the offsets there that the chain may hold:
/// those that a unit lists, or else, if every index is damaged, all of them.
async fn next_page(
    share: &Share<'_>,
    chain: &ChainClient,
    range: &mut Range<Offset>,
) -> Result<Vec<Offset>, CallError> {
    for unit in chain.units().iter().rev() {
        match unit.list(range.clone(), None).await {
            Ok(page) => {
                range.start = page.end;
                let offsets = page.entries.into_iter().map(|(offset, _)| offset);
                return Ok(offsets.filter(|offset| share.contains(*offset)).collect());
            }
            Err(error) if error.is(&Refusal::Corrupt) => {}
            Err(error) => return Err(error),
        }
    }
    let all =
        iter::successors(share.first_from(range.start), |offset| share.first_from(offset.next()));
    let offsets: Vec<_> = all.take_while(|offset| *offset < range.end).take(PAGE).collect();
    range.start = offsets.last().map_or(range.end, |last| last.next());
    Ok(offsets)
}

/// The first offsets in `range` that hold something, and where that page ends.
pub(crate) async fn first_page(
    routes: &Routes,
    mut range: Range<Offset>,
) -> Result<(Vec<Offset>, Offset), CallError> {
    range.end =
        routes.layout.share_of(range.start).map_or(range.end, |it| it.range.end.min(range.end));
    let shares = routes.shares().filter(|(share, _)| share.clip(&range).is_some());
    let pages = shares.map(async |(share, chain)| {
        let mut rest = range.clone();
        next_page(&share, chain, &mut rest).await.map(|offsets| (offsets, rest.start))
    });
    let pages = try_join_all(pages).await?;
    let end = pages.iter().map(|(_, end)| *end).fold(range.end, Offset::min);
    let mut offsets =
        Vec::from_iter(pages.into_iter().flat_map(|(it, _)| it).filter(|at| *at < end));
    offsets.sort_unstable();
    Ok((offsets, end))
}

/// A few ranges around rising offsets, with as little else in them as can be.
fn enclose(offsets: &[Offset]) -> Vec<Range<Offset>> {
    let distance = |at: &usize| offsets[*at].0 - offsets[at - 1].0;
    let mut cuts = Vec::from_iter((1..offsets.len()).filter(|at| distance(at) > NEAR));
    cuts.sort_by_key(|at| Reverse(distance(at)));
    cuts.truncate(MAX_RANGES - 1);
    cuts.extend([0, offsets.len()]);
    cuts.sort_unstable();
    cuts.dedup();
    cuts.array_windows().map(|&[from, to]| offsets[from]..offsets[to - 1].next()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_are_enclosed_by_cutting_out_the_widest_stretches_between_them() {
        let enclosed = |offsets: &[u64]| {
            let ranges = enclose(&Vec::from_iter(offsets.iter().copied().map(Offset)));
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
