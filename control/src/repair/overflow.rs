//! Finding the offsets that a mirror has no room to complete.

use std::ops::Range;

use milonga_protocol::transport::{CallError, ChainClient, Routes, UnitClient};
use milonga_protocol::wire::{Offset, Refusal, Share};

use super::enclose;
use crate::plan::Overflow;

/// Completes what each mirror lacks until it refuses, and returns what is left.
pub(crate) async fn find(routes: &Routes) -> Result<Vec<Overflow>, CallError> {
    let mut overflows = Vec::new();
    for (share, chain) in routes.shares() {
        for unit in &chain.units()[1..] {
            let left = unfinishable(&share, chain, unit, routes.layout.base).await?;
            let overflow = |offsets| Overflow { offsets, unit: unit.id };
            overflows.extend(enclose(&left).into_iter().map(overflow));
            if !left.is_empty() {
                break;
            }
        }
    }
    Ok(overflows)
}

/// The offsets below `base` that `unit` lacks, from the first that it has no room for.
async fn unfinishable(
    share: &Share<'_>,
    chain: &ChainClient,
    unit: &UnitClient,
    base: Offset,
) -> Result<Vec<Range<Offset>>, CallError> {
    let is_its_refusal =
        |error: CallError| error.is(&Refusal::Full) && error.server == *unit.peer.address();
    let (mut left, mut range) = (Vec::new(), share.clip(&(Offset(0)..base)).unwrap_or(base..base));
    let mut is_full = false;
    while !range.is_empty() {
        let gaps = unit.gaps(range.clone()).await?;
        range.start = gaps.end;
        for hole in gaps.ranges.into_iter().flat_map(|gap| share.within(gap)) {
            if is_full {
                left.push(hole);
            } else if chain.fill_ranges(vec![hole.clone()]).await.is_err_and(is_its_refusal) {
                // It may have taken some of them.
                (is_full, range.start) = (true, hole.start);
                break;
            }
        }
    }
    Ok(left)
}
