//! Giving a joining unit its copy.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use milonga_transport::{CallError, Chain, Failure, Found, Unit, View};
use milonga_wire::{Offset, Refusal, UnitOp, Wait, WriteMode};

use super::{held, next_page};
use crate::plan::Copy;

/// Entries in flight. A unit's group commit shares the drive out by what each writer has in
/// flight, so the smaller window is what leaves room for clients.
const BUSY_WINDOW: usize = 192;
const IDLE_WINDOW: usize = 768;
const FIRST_WINDOW: usize = 16;
const WINDOW_BYTES: usize = 16 << 20;

/// Copies what the unit lacks of a chain's range. `busy` says whether clients are appending.
pub(crate) async fn copy(
    view: &View,
    Copy { extent, chain, unit }: Copy,
    busy: &AtomicBool,
) -> Result<(), CallError> {
    let start = view.layout.extents[extent].start;
    let shares: Vec<_> = view.shares().filter(|(share, _)| share.range.start == start).collect();
    let ((share, source), target) = (&shares[chain], view.unit(unit));
    let whole = start..share.range.end.min(view.layout.base);

    // A unit counts the offsets between its own as settled. So before it takes on a second chain
    // of an extent, its first must have no hole, and nothing in an open segment.
    source.fill_holes(share, whole.clone()).await?;
    for (share, chain) in shares.iter().filter(|(share, _)| share.chain.units.contains(&unit)) {
        chain.fill_holes(share, whole.clone()).await?;
        target.perform(UnitOp::Cover(start..start)).await?;
    }

    let (mut range, mut transfers) = (whole.clone(), FuturesUnordered::new());
    let (mut window, mut copied) = (FIRST_WINDOW, 0_u64);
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
            while transfers.len() >= window
                && let Some(len) = transfers.next().await
            {
                let most = if busy.load(Relaxed) { BUSY_WINDOW } else { IDLE_WINDOW };
                window = (WINDOW_BYTES / usize::max(len?, 1)).clamp(1, most.min(window + 1));
            }
            transfers.push(transfer(source, target, offset));
            copied += 1;
        }
    }
    while transfers.next().await.transpose()?.is_some() {}

    // Marks come after entries, so that they explain every entry that was found trimmed.
    for holder in source.units() {
        target.take_marks(holder).await?;
    }
    target.perform(UnitOp::Cover(whole.clone())).await?;
    tracing::info!(%unit, copied, "the copy of offsets {} is whole", crate::Offsets(whole));
    Ok(())
}

/// Returns the bytes moved.
async fn transfer(source: &Chain, target: &Unit, offset: Offset) -> Result<usize, CallError> {
    let Found::Entry(entry) = source.read(offset, Wait::NONE).await? else { return Ok(0) };
    match target.write(offset, WriteMode::Repair, &entry).await? {
        Some(stamp) if stamp != entry.stamp => Err(target.peer.error(Failure::Unexpected)),
        _ => Ok(entry.body.len()),
    }
}
