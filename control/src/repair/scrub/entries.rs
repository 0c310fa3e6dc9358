//! Comparing the copies of entries.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_protocol::transport::{CallError, ChainClient, Failure, Found, UnitClient};
use milonga_protocol::wire::limits::MAX_PAGE_BYTES;
use milonga_protocol::wire::{
    Batch, Entry, Offset, Refusal, Scan, ScrubState, Share, Stamp, Wait, WriteMode,
};

use super::ScrubReport;
use crate::repair::{IN_FLIGHT, each_offset, next_page};

/// Fewer entries than this are checked one by one, in a round or two of calls.
const MIN_PAGED: usize = 2 * IN_FLIGHT;

/// What one unit has at an offset.
#[derive(Clone, Copy, PartialEq, Eq)]
enum EntryCopy {
    /// With its checksum.
    Intact(Stamp, u32),
    Corrupt,
    Unwritten,
    Trimmed,
}

/// Checks every copy of one chain's entries in `range`.
pub(crate) async fn scrub_share(
    share: &Share<'_>,
    chain: &ChainClient,
    range: &Range<Offset>,
) -> Result<ScrubReport, CallError> {
    let mut report = ScrubReport::default();
    let Some(mut part) = share.clip(range) else { return Ok(report) };
    while !part.is_empty() {
        let mut offsets = next_page_of_all(share, chain, &mut part).await?;
        let entries = take_agreed(chain, &mut offsets).await?;
        let copies = entries * chain.units().len() as u64;
        report.add(ScrubReport { entries, copies, ..ScrubReport::default() });
        let checks: Vec<_> = offsets.into_iter().map(|offset| check(chain, offset)).collect();
        let mut checks = stream::iter(checks).buffered(IN_FLIGHT);
        while let Some(found) = checks.try_next().await? {
            report.add(found);
        }
    }
    Ok(report)
}

/// Like [`next_page`], with the offsets that any unit lists.
async fn next_page_of_all(
    share: &Share<'_>,
    chain: &ChainClient,
    range: &mut Range<Offset>,
) -> Result<BTreeSet<Offset>, CallError> {
    let start = range.start;
    let mut offsets = BTreeSet::from_iter(next_page(share, chain, range).await?);
    let earlier = chain.units().split_last().map_or(&[][..], |(_, earlier)| earlier);
    for page in join_all(earlier.iter().map(|unit| unit.list(start..range.start, None))).await {
        match page {
            Ok(page) => {
                range.start = range.start.min(page.end);
                offsets.extend(page.entries.into_iter().map(|(offset, _)| offset));
            }
            Err(error) if error.is(&Refusal::Corrupt) => {}
            Err(error) => return Err(error),
        }
    }
    offsets.retain(|offset| *offset < range.start && share.contains(*offset));
    Ok(offsets)
}

/// Takes out of `offsets` those that one page from each unit shows to be intact and alike, and
/// counts them. So small entries cost no call each, and large ones mostly stay off the network.
async fn take_agreed(
    chain: &ChainClient,
    offsets: &mut BTreeSet<Offset>,
) -> Result<u64, CallError> {
    let listed = offsets.len();
    let (Some(first), Some(last), MIN_PAGED..) = (offsets.first(), offsets.last(), listed) else {
        return Ok(0);
    };
    let scan = Scan::new(*first..last.next(), MAX_PAGE_BYTES);
    let pages = try_join_all(chain.units().iter().map(|unit| unit.scan(scan.clone()))).await?;
    let copies = Vec::from_iter(pages.iter().map(|page| copies_in(&page.batch)));
    offsets.retain(|offset| {
        let head = copies[0].get(offset);
        head.is_none() || copies.iter().any(|unit| unit.get(offset) != head)
    });
    Ok((listed - offsets.len()) as u64)
}

/// The stamp and the checksum of each entry.
fn copies_in(batch: &Batch) -> BTreeMap<Offset, (Stamp, u32)> {
    let copies = batch.stretches().flat_map(|stretch| {
        let copies = stretch.rows().map(move |(_, checksum)| (stretch.header.stamp, checksum));
        each_offset(stretch.offsets()).zip(copies)
    });
    copies.collect()
}

async fn check(chain: &ChainClient, offset: Offset) -> Result<ScrubReport, CallError> {
    let copies = try_join_all(chain.units().iter().map(|unit| verify(unit, offset))).await?;
    let mut report =
        ScrubReport { entries: 1, copies: copies.len() as u64, ..ScrubReport::default() };
    if copies.iter().all(|copy| *copy == copies[0] && *copy != EntryCopy::Corrupt) {
        return Ok(report);
    }
    let found = Faults::find(chain, offset).await?;
    let faults = found.count();
    let left = if found.differ { found } else { found.repair(chain, offset).await? };
    report.repaired = faults.saturating_sub(left.count());
    if left.differ || left.count() > 0 {
        report.unrepaired = 1;
        report.unrepaired_offsets.push(offset);
        report.differences.extend(left.differ.then(|| (offset, describe(chain, &copies))));
        report.highest = ScrubState { unrepaired: vec![offset], ..ScrubState::default() };
    }
    Ok(report)
}

/// What each unit that has an intact copy holds, for an operator.
fn describe(chain: &ChainClient, copies: &[EntryCopy]) -> String {
    let told = chain.units().iter().zip(copies).filter_map(|(unit, copy)| {
        let what = match copy {
            EntryCopy::Intact(Stamp::Junk, _) => "junk".into(),
            EntryCopy::Intact(Stamp::Data(epoch), sum) => {
                format!("entry {sum:08x} of epoch {epoch}")
            }
            _ => return None,
        };
        Some(format!("{what} on {} ({})", unit.peer.address(), unit.id))
    });
    Vec::from_iter(told).join(", but ")
}

async fn verify(unit: &UnitClient, offset: Offset) -> Result<EntryCopy, CallError> {
    match unit.verify(offset).await {
        Ok(Found::Entry((stamp, checksum))) => Ok(EntryCopy::Intact(stamp, checksum)),
        Ok(Found::Unwritten) => Ok(EntryCopy::Unwritten),
        Ok(Found::Trimmed) => Ok(EntryCopy::Trimmed),
        Err(error) if error.is(&Refusal::Corrupt) => Ok(EntryCopy::Corrupt),
        Err(error) => Err(error),
    }
}

/// What is wrong at an offset.
#[derive(Default)]
struct Faults<'a> {
    /// Whether two copies are intact and not the same. Nothing says which is right.
    differ: bool,
    corrupt: u64,
    /// The entry, and the units that should have it and do not.
    missing: Option<(Entry, Vec<&'a UnitClient>)>,
}

impl<'a> Faults<'a> {
    /// Asks from the last unit to the head, so that an append in flight is not taken for a fault:
    /// each unit had taken it before the next, and answers once it holds what it has taken.
    async fn find(chain: &'a ChainClient, offset: Offset) -> Result<Self, CallError> {
        let (mut faults, mut good) = (Self::default(), None);
        let (mut lacking, mut dropped) = (Vec::new(), Vec::new());
        for unit in chain.units().iter().rev() {
            match verify(unit, offset).await? {
                copy @ EntryCopy::Intact(..) => {
                    faults.differ |= good.get_or_insert((unit, copy)).1 != copy
                }
                EntryCopy::Corrupt => faults.corrupt += 1,
                EntryCopy::Unwritten => lacking.extend(good.map(|_| unit)),
                EntryCopy::Trimmed => dropped.push(unit),
            }
        }
        if let Some((holder, _)) = good.filter(|_| !(lacking.is_empty() && dropped.is_empty()))
            && let Found::Entry(entry) = holder.read(offset, Wait::NONE).await?
        {
            for unit in dropped {
                lacking.extend((!may_have_dropped(unit, offset, &entry).await?).then_some(unit));
            }
            faults.missing = Some((entry, lacking));
        }
        Ok(faults)
    }

    fn count(&self) -> u64 {
        self.corrupt + self.missing.as_ref().map_or(0, |(_, units)| units.len() as u64)
    }

    /// Returns what is left.
    async fn repair(self, chain: &'a ChainClient, offset: Offset) -> Result<Self, CallError> {
        if self.count() == 0 {
            return Ok(self);
        }
        let repair = async {
            if let Some((entry, units)) = &self.missing {
                for unit in units.iter().rev() {
                    unit.write(offset, WriteMode::Repair, entry).await?;
                }
            }
            Ok(self.corrupt > 0 && chain.repair(offset).await?.is_none())
        };
        let is_lasting = |error: &CallError| {
            use {Failure::*, Refusal::*};
            matches!(error.failure, Refused(Corrupt | Full | StreamLimit) | Unexpected)
        };
        match repair.await {
            // It has been trimmed.
            Ok(true) => Ok(Self::default()),
            Err(error) if !is_lasting(&error) => Err(error),
            _ => Self::find(chain, offset).await,
        }
    }
}

/// Whether a unit's trim marks explain why it calls an entry trimmed. Junk needs no explaining: it
/// goes with the entries around it.
async fn may_have_dropped(
    unit: &UnitClient,
    offset: Offset,
    entry: &Entry,
) -> Result<bool, CallError> {
    let streams = entry.streams().map(Some).chain(entry.streams.is_empty().then_some(None));
    let marks =
        try_join_all(Vec::from_iter(streams.map(|it| unit.list(offset..offset, it)))).await?;
    Ok(entry.stamp == Stamp::Junk || marks.iter().all(|page| page.trimmed > offset))
}
