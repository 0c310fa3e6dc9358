//! Giving a joining unit its copy.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use milonga_protocol::transport::{CallError, ChainClient, Failure, Found, Routes, UnitClient};
use milonga_protocol::wire::limits::MAX_LAYOUT;
use milonga_protocol::wire::{Doubt, Offset, Refusal, UnitOp, Wait, WriteMode};

use super::{enclose, held, next_page, status};
use crate::Offsets;
use crate::plan::RangeCopy;

/// Entries in flight. A unit's group commit shares the drive out by what each writer has in
/// flight, so the smaller window is what leaves room for clients.
const BUSY_WINDOW: usize = 192;
const IDLE_WINDOW: usize = 768;
const FIRST_WINDOW: usize = 16;
const WINDOW_BYTES: usize = 16 << 20;
/// Each gap between copied entries is a range in the target's catalog until it is covered, and the
/// survivors of stream trims could fill that.
pub(crate) const GAPS_PER_COVER: usize = 512;

/// Copies what the unit lacks of a chain's range. `busy` says whether clients are appending.
///
/// Returns the ranges around any entries that have no intact copy. The rest is whole.
pub(crate) async fn copy(
    routes: &Routes,
    RangeCopy { extent, chain, unit }: RangeCopy,
    busy: &AtomicBool,
) -> Result<Vec<Range<Offset>>, CallError> {
    let start = routes.layout.extents[extent].start;
    let shares: Vec<_> = routes.shares().filter(|(share, _)| share.range.start == start).collect();
    let ((share, source), target) = (&shares[chain], routes.unit(unit));
    let whole = start..share.range.end.min(routes.layout.base);

    // A unit counts the offsets between its own as settled. So before it takes on a second chain
    // of an extent, its first must have no hole, and nothing in an open segment.
    match source.fill_holes(share, whole.clone()).await {
        // What is lost is met again below.
        Err(error) if error.is(&Refusal::Corrupt) => {}
        filled => drop(filled?),
    }
    for (share, chain) in shares.iter().filter(|(share, _)| share.chain.units.contains(&unit)) {
        chain.fill_holes(share, whole.clone()).await?;
        target.perform(UnitOp::Cover(start..start)).await?;
        // A cover would pass off as trimmed what it has lost there and not been given again.
        if status(target).await?.doubt != Doubt::None {
            return Err(target.peer.error(Failure::Refused(Refusal::InDoubt)));
        }
    }

    let (mut range, mut transfers) = (whole.clone(), FuturesUnordered::new());
    let (mut window, mut copied) = (FIRST_WINDOW, 0_u64);
    let (mut next, mut tally) = (start, CopyCounts::default());
    while !range.is_empty() {
        let from = range.start;
        let mut offsets = next_page(share, source, &mut range).await?;
        match held(target, from..range.start).await {
            Ok(held) => offsets.retain(|offset| !held.contains_key(offset)),
            // A repair leaves an intact entry alone, so sending too many is safe.
            Err(error) if error.is(&Refusal::Corrupt) => {}
            Err(error) => return Err(error),
        }
        for offset in offsets {
            tally.gaps += usize::from(share.first_from(next) != Some(offset));
            next = offset.next();
            // The unit serves nothing here yet, and a later copy compares entries and not gaps.
            if tally.gaps > GAPS_PER_COVER {
                tally.drain(&mut transfers).await?;
                target.perform(UnitOp::Cover(start..offset)).await?;
                tally.gaps = 0;
            }
            while transfers.len() >= window
                && let Some(moved) = transfers.next().await
            {
                let most = if busy.load(Relaxed) { BUSY_WINDOW } else { IDLE_WINDOW };
                window = (WINDOW_BYTES / tally.note(moved?).max(1)).clamp(1, most.min(window + 1));
            }
            transfers.push(transfer(source, target, offset));
            copied += 1;
        }
    }
    tally.drain(&mut transfers).await?;

    // Marks come after entries, so that they explain every entry that was found trimmed.
    for holder in source.units() {
        target.take_marks(holder).await?;
    }
    target.perform(UnitOp::Cover(whole.clone())).await?;
    let mut unreadable = tally.unreadable;
    unreadable.sort_unstable();
    let (ranges, offsets) = (enclose(&unreadable), Offsets(whole));
    let Some(first) = unreadable.first() else {
        tracing::info!(%unit, copied, "the copy of offsets {offsets} is whole");
        return Ok(ranges);
    };
    // Setting them apart takes extents, which must not crowd out those that failures need.
    if ranges[0] == offsets.0 || routes.layout.encoded_len() > MAX_LAYOUT / 4 {
        return Err(source.last().peer.error(Failure::Refused(Refusal::Corrupt)));
    }
    let lost = unreadable.len();
    tracing::error!(%unit, copied, lost, "the copy of offsets {offsets} lacks entries that have no intact copy, first {first}");
    Ok(ranges)
}

enum Moved {
    Bytes(usize),
    /// It was listed, and is trimmed.
    Dropped,
    /// No copy of this offset is intact.
    Unreadable(Offset),
}

/// What a copy has passed over.
#[derive(Default)]
struct CopyCounts {
    /// Since the last cover.
    gaps: usize,
    unreadable: Vec<Offset>,
}

impl CopyCounts {
    /// Gives the bytes that were moved.
    fn note(&mut self, moved: Moved) -> usize {
        match moved {
            Moved::Bytes(len) => return len,
            Moved::Dropped => self.gaps += 1,
            Moved::Unreadable(offset) => self.unreadable.push(offset),
        }
        0
    }

    async fn drain(
        &mut self,
        transfers: &mut FuturesUnordered<impl Future<Output = Result<Moved, CallError>>>,
    ) -> Result<(), CallError> {
        while let Some(moved) = transfers.next().await {
            self.note(moved?);
        }
        Ok(())
    }
}

async fn transfer(
    source: &ChainClient,
    target: &UnitClient,
    offset: Offset,
) -> Result<Moved, CallError> {
    let entry = match source.read(offset, Wait::NONE).await {
        Ok(Found::Entry(entry)) => entry,
        Ok(Found::Trimmed | Found::Unwritten) => return Ok(Moved::Dropped),
        Err(error) if error.is(&Refusal::Corrupt) => return Ok(Moved::Unreadable(offset)),
        Err(error) => return Err(error),
    };
    match target.write(offset, WriteMode::Repair, &entry).await? {
        Some(stamp) if stamp != entry.stamp => Err(target.peer.error(Failure::Unexpected)),
        _ => Ok(Moved::Bytes(entry.body.len())),
    }
}
