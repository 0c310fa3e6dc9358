//! Reading one page of a chain's settled entries, with those that the page omits.

use std::ops::Range;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use milonga_protocol::transport::{CallError, ChainClient, Found};
use milonga_protocol::wire::{Batch, Offset, Page, Refusal, Scan, Share, Wait};
use rangemap::RangeSet;

use super::{select, set_of};
use crate::repair::next_page;

/// A larger page falls out of the CPU's cache on its way.
pub(super) const PAGE_BYTES: u32 = 1 << 20;
/// Entries that are read by themselves at once. Each may be of the largest size.
const READS_IN_FLIGHT: usize = 8;

/// What a chain has from the start of a range.
#[derive(Default)]
pub(crate) struct Entries {
    /// Each has passed its checksum.
    pub(crate) batch: Batch,
    /// Those that have no intact copy, in rising order.
    pub(crate) unreadable: Vec<Offset>,
    /// Any other offset below this one has no entry.
    pub(crate) end: Offset,
    /// About the bytes that were moved to learn all this.
    pub(crate) cost: usize,
}

/// The first of the chain's entries in `range`, but for those in `unwanted`. The range is in the
/// share's extent and not empty, and its holes have been filled.
pub(crate) fn read<'a>(
    share: &'a Share<'_>,
    chain: &'a ChainClient,
    range: Range<Offset>,
    unwanted: &'a RangeSet<Offset>,
) -> BoxFuture<'a, Result<Entries, CallError>> {
    async move {
        let Page { batch, gaps, omitted, end, .. } =
            chain.scan(Scan::new(range.clone(), PAGE_BYTES)).await?;
        let mut range = range.start..end.min(range.end);
        let mut cost = batch.table.len() + batch.body.len();
        // A gap is left only by damage or doubt, and a read tells which.
        let apart = set_of(gaps.into_iter().chain(omitted));
        let skipped = &apart | unwanted;
        let batch = select(&batch, |stretch| {
            let offsets = stretch.first.max(range.start)..stretch.end().min(range.end);
            Vec::from_iter(skipped.gaps(&offsets).flat_map(|it| share.within(it)))
        });

        let (mut batches, mut unreadable) = (vec![batch], Vec::new());
        let most = cost + PAGE_BYTES as usize;
        let offsets = listed_among(share, chain, &apart, &mut range).await?;
        let offsets = Vec::from_iter(offsets.into_iter().filter(|at| !unwanted.contains(at)));
        let read = |offset| chain.read(offset, Wait::NONE).map(move |found| (offset, found));
        let mut reads = stream::iter(offsets).map(read).buffered(READS_IN_FLIGHT).boxed();
        while let Some((offset, found)) = reads.next().await {
            match found {
                Ok(Found::Entry(entry)) => {
                    cost += entry.body.len() + size_of_val(&entry.streams[..]);
                    batches.push(Batch::of(offset, &entry));
                }
                Ok(Found::Trimmed) => {}
                Ok(Found::Unwritten) => unreadable.push(offset),
                Err(error) if error.is(&Refusal::Corrupt) => unreadable.push(offset),
                Err(error) => return Err(error),
            }
            if cost >= most {
                range.end = offset.next();
                break;
            }
        }
        Ok(Entries {
            batch: Batch::merge(&batches, Offset(0)..range.end),
            unreadable,
            end: range.end,
            cost,
        })
    }
    .boxed()
}

/// The offsets of `set` in `range` that the chain may hold. Damage can hide a range far larger than
/// its entries, so they are listed. If there are many, `range` is cut short.
async fn listed_among(
    share: &Share<'_>,
    chain: &ChainClient,
    set: &RangeSet<Offset>,
    range: &mut Range<Offset>,
) -> Result<Vec<Offset>, CallError> {
    let clip = |it: &Range<Offset>| share.clip(&(it.start.max(range.start)..it.end.min(range.end)));
    let around = set.iter().filter_map(clip).reduce(|first, last| first.start..last.end);
    let Some(mut rest) = around else { return Ok(Vec::new()) };
    let mut offsets = next_page(share, chain, &mut rest).await?;
    offsets.retain(|offset| set.contains(offset));
    if !rest.is_empty() {
        range.end = rest.start;
    }
    Ok(offsets)
}
