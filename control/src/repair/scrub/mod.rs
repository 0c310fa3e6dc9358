//! Checking every copy of every entry, and all else that recovery needs, and repair the damage.
//!
//! Offsets that are left damaged are noted on the units, and the cluster is not healthy until a
//! later check or a trim has cleared them.

pub(crate) mod background;
pub(crate) mod drives;
pub(crate) mod entries;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use futures_util::future::try_join_all;
use milonga_protocol::transport::{CallError, Routes, UnitClient};
use milonga_protocol::wire::{Offset, ScrubNote, ScrubState, UnitOp, Wait};
use serde::Serialize;

use super::status;

/// The most offsets, or pieces of drives, that a report names in one list.
const MAX_NAMED: usize = 1000;

/// What a scrub found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ScrubReport {
    /// Entries that were checked.
    pub entries: u64,
    /// Copies of those that were read.
    pub copies: u64,
    /// Copies that were damaged or missing, and pieces of drives that were damaged, and are not now.
    pub repaired: u64,
    /// Entries and pieces of drives that are left damaged.
    pub unrepaired: u64,
    /// The first offsets of those entries. No copy is intact, the copies differ, or a drive has no
    /// room for a good one.
    pub unrepaired_offsets: Vec<Offset>,
    /// The first of them whose copies are each intact and differ, with what each drive holds.
    pub differences: BTreeMap<Offset, String>,
    /// The first pieces of drives that were repaired, in words.
    pub repaired_pieces: Vec<String>,
    /// The first that are left damaged.
    pub unrepaired_pieces: Vec<String>,
    /// The highest offsets that are left damaged, for the units to keep.
    #[serde(skip)]
    highest: ScrubState,
}

impl ScrubReport {
    pub(crate) fn add(&mut self, other: Self) {
        fn name<T>(named: &mut Vec<T>, more: Vec<T>) {
            named.extend(more);
            named.truncate(MAX_NAMED);
        }
        self.entries += other.entries;
        self.copies += other.copies;
        self.repaired += other.repaired;
        self.unrepaired += other.unrepaired;
        name(&mut self.unrepaired_offsets, other.unrepaired_offsets);
        let room = MAX_NAMED - self.differences.len();
        self.differences.extend(other.differences.into_iter().take(room));
        name(&mut self.repaired_pieces, other.repaired_pieces);
        name(&mut self.unrepaired_pieces, other.unrepaired_pieces);
        if let unrepaired @ [_, ..] = &other.highest.unrepaired[..] {
            let range = Range::default();
            self.highest.apply(ScrubNote::Checked { range, unrepaired: unrepaired.into() });
        }
    }
}

/// Checks every copy of the entries in `range`, and notes what is left damaged there.
pub(crate) async fn scrub(routes: &Routes, range: Range<Offset>) -> Result<ScrubReport, CallError> {
    let mut report = ScrubReport::default();
    for (share, chain) in routes.shares() {
        report.add(entries::scrub_share(&share, chain, &range).await?);
    }
    let note = ScrubNote::Checked { range, unrepaired: report.highest.unrepaired.clone() };
    try_join_all(serving(routes).map(|unit| unit.perform(UnitOp::Note(note.clone())))).await?;
    Ok(report)
}

/// Checks again the offsets that were left damaged. A trim of their streams, or the end of the
/// drive with the wrong copy, may have settled them.
pub(crate) async fn recheck(routes: &Routes) -> Result<(), CallError> {
    let statuses = try_join_all(serving(routes).map(status)).await?;
    for offset in BTreeSet::from_iter(statuses.into_iter().flat_map(|it| it.scrub.unrepaired)) {
        scrub(routes, offset..offset.next()).await?;
    }
    Ok(())
}

fn serving(routes: &Routes) -> impl Iterator<Item = &UnitClient> {
    let units = routes.layout.shares().flat_map(|share| &share.chain.units);
    BTreeSet::from_iter(units).into_iter().map(|unit| routes.unit(*unit))
}

/// The offsets that a scrub has to cover now.
pub(crate) async fn extent_of_log(routes: &Routes) -> Result<Range<Offset>, CallError> {
    // A trim goes heads first and can stop halfway, so the last units keep the most.
    let lasts = BTreeSet::from_iter(routes.shares().map(|(_, chain)| chain.last().id));
    let asks = lasts.into_iter().map(|unit| routes.unit(unit).list(Offset(0)..Offset(0), None));
    let (layout, pages) = (&routes.layout, try_join_all(Vec::from_iter(asks)).await?);
    let start = pages.iter().map(|page| page.trimmed).min().unwrap_or_default().max(layout.start());
    let Some(sequencer) = &routes.sequencer else { return Ok(start..layout.base) };
    Ok(start..sequencer.tail(layout.epoch_id(), None, Offset(0), Wait::NONE).await?.0)
}
