//! Which entries a shard counts, and counting those of one stream in a range.

use std::iter;
use std::ops::Range;

use milonga_protocol::wire::{
    Chain, Layout, Measured, Offset, Stamp, StreamId, Stretch, UnitAnswer, UnitId, Usage,
};

use crate::shard::cache::{HeldIndexes, IndexCache};
use crate::shard::query::PageIndexes;
use crate::shard::storage::ShardStorage;
use crate::shard::write::WritePath;
use crate::store::segment::SegmentId;

/// The stretches that one step takes from one segment, which bounds how long it holds the core.
const STRETCHES_PER_STEP: usize = 8192;

/// The share of a step that a stretch takes.
pub(super) fn step_share(stretch: &Stretch) -> f64 {
    stretch.streams.len().max(1) as f64 / STRETCHES_PER_STEP as f64
}

/// Only one unit of a chain counts its entries: the one that readers take them from.
pub(super) fn counts(chain: &Chain, unit: UnitId) -> bool {
    chain.units.last() == Some(&unit)
}

/// The parts of some offsets that a unit counts.
pub(super) fn counted_ranges(
    layout: &Layout,
    unit: UnitId,
    mut offsets: Range<Offset>,
) -> impl Iterator<Item = Range<Offset>> {
    offsets.start = offsets.start.max(layout.start());
    iter::from_fn(move || {
        loop {
            let share = layout.share_of(offsets.start)?;
            let own = share.within(offsets.clone()).next()?;
            offsets.start = own.end;
            if counts(share.chain, unit) {
                return Some(own);
            }
        }
    })
}

/// Shows `visit` the entries of a page that a unit counts, dead or not.
pub(super) fn visit_counted(
    layout: &Layout,
    unit: UnitId,
    page: &PageIndexes,
    mut visit: impl FnMut(&Stretch),
) {
    // On many streams each entry is a stretch, and nearly all lie where the last one did.
    let mut counted = Offset(0)..Offset(0);
    for (_, stretch) in page.stretches().iter().filter(|(_, it)| it.header.stamp != Stamp::Junk) {
        if stretch.is_within(&counted) {
            visit(stretch);
            continue;
        }
        for part in counted_ranges(layout, unit, stretch.offsets()) {
            stretch.clip(&part).inspect(|part| visit(part));
            let rest = layout
                .share_of(part.start)
                .and_then(|it| it.within(part.start..Offset::END).next());
            counted = rest.unwrap_or(part);
        }
    }
}

/// A stream's live entries from the start of a range, or else the segment whose index must be
/// loaded first.
pub(crate) fn measure(
    storage: &ShardStorage,
    writes: &WritePath,
    indexes: (&mut IndexCache, &mut HeldIndexes),
    stream: StreamId,
    range: &Range<Offset>,
) -> Result<UnitAnswer, SegmentId> {
    let (catalog, mut usage, mut end) = (&storage.catalog, None, range.end);
    let kept = range.start.max(catalog.mark(Some(stream)))..range.end.min(Offset::END);
    if let Some(layout) = catalog.layout.as_ref().filter(|_| !kept.is_empty()) {
        // No index lists the entries that are on no stream.
        let listed = Some(stream).filter(|id| *id != StreamId::NONE);
        let page = PageIndexes::find(catalog, writes, indexes, kept, listed, step_share)?;
        visit_counted(layout, storage.unit(), &page, |stretch| {
            if listed.is_some() || stretch.streams.is_empty() {
                usage = Usage::sum(usage.into_iter().chain([Usage::of(stretch)]));
            }
        });
        end = page.range.end;
    }
    Ok(UnitAnswer::Measured(Measured { end, usage, is_uneven: false }))
}
