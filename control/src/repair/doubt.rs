//! Ending a unit's doubt after a restart, in which it may have lost its last writes, or been
//! replaced by an older copy of itself.

use std::collections::BTreeSet;
use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_protocol::transport::{CallError, ChainClient, Copied, Found, Routes, UnitClient};
use milonga_protocol::wire::limits::PAGE;
use milonga_protocol::wire::{
    Batch, Offset, PartLimits, Refusal, Share, UnitId, UnitOp, Wait, WriteMode,
};
use rangemap::RangeSet;

use super::{IN_FLIGHT, each_offset, offsets_in, run_all, status};
use crate::bulk::set_of;

/// Ranges that are copied at once, each a page at a time.
const COPIES_IN_FLIGHT: usize = 32;

/// What a chain says of an offset that one of its units lacks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ChainAnswer {
    /// No other unit can say.
    Unknown,
    Unwritten,
    /// No unit has the entry, and one has dropped it.
    Trimmed,
    /// The unit has been given the entry.
    Restored,
}

/// Gives a unit each entry and trim mark that it lacks and its chain has. What no unit holds is unwritten, so
/// two units in doubt do not wait for each other.
///
/// A chain that the unit is only joining needs nothing: its copy compares every entry.
pub(crate) async fn resolve(routes: &Routes, id: UnitId) -> Result<(), CallError> {
    let (unit, mut unknown) = (routes.unit(id), None);
    for (share, chain) in routes.shares().filter(|(share, _)| share.chain.units.contains(&id)) {
        let Some(mut range) = share.clip(&(Offset(0)..routes.layout.base)) else { continue };
        while !range.is_empty() {
            let gaps = unit.gaps(range.clone()).await?;
            let mut holes = Holes::new(&share, chain, unit, set_of(gaps.ranges));
            for other in holes.others() {
                holes.restore_parts(other, routes.layout.parts).await?;
            }
            unknown = unknown.or(holes.restore_entries().await?);
            holes.write_off().await?;
            range.start = gaps.end;
        }
    }
    let chains = routes.layout.shares().filter(|share| share.chain.is_held_by(id));
    let mirrors = BTreeSet::from_iter(chains.flat_map(|share| &share.chain.units));
    for mirror in mirrors.into_iter().filter(|mirror| **mirror != id) {
        unit.take_marks(routes.unit(*mirror)).await?;
    }
    if let Some(offset) = unknown {
        tracing::warn!(unit = %id, "no mirror can say what offset {offset} held; what the unit lacks counts as torn");
    }
    unit.perform(UnitOp::EndDoubt { complete: unknown.is_none() }).await
}

/// Some offsets that a unit lacks, and what one of its chains has said of them. The sets may take
/// in other chains' offsets too.
struct Holes<'a> {
    share: &'a Share<'a>,
    chain: &'a ChainClient,
    unit: &'a UnitClient,
    lacking: RangeSet<Offset>,
    /// A unit has dropped these.
    trimmed: RangeSet<Offset>,
    /// A unit can tell of these only one by one.
    unsure: RangeSet<Offset>,
}

impl<'a> Holes<'a> {
    fn new(
        share: &'a Share<'a>,
        chain: &'a ChainClient,
        unit: &'a UnitClient,
        lacking: RangeSet<Offset>,
    ) -> Self {
        Self { share, chain, unit, lacking, trimmed: RangeSet::new(), unsure: RangeSet::new() }
    }

    fn others(&self) -> impl Iterator<Item = &'a UnitClient> + use<'a> {
        let id = self.unit.id;
        self.chain.units().iter().filter(move |other| other.id != id)
    }

    /// Who is given what `source` holds: the units from the head to this one, in that order, so
    /// that none has an entry before the one in front of it.
    fn targets(&self, source: &UnitClient) -> Vec<UnitClient> {
        let earlier = self.chain.units().iter().take_while(|it| it.id != self.unit.id);
        earlier.filter(|it| it.id != source.id).chain([self.unit]).cloned().collect()
    }

    /// The holes that `other` has too.
    async fn shared_with(&self, other: &UnitClient) -> Result<RangeSet<Offset>, CallError> {
        let mut shared = RangeSet::new();
        let (mut from, Some(last)) = (Offset(0), self.lacking.last()) else { return Ok(shared) };
        while let Some(next) = self.lacking.overlapping(from..Offset::END).next() {
            let gaps = other.gaps(next.start.max(from)..last.end).await?;
            shared.extend(self.lacking.intersection(&set_of(gaps.ranges)));
            from = gaps.end;
        }
        Ok(shared)
    }

    async fn restore_parts(
        &mut self,
        other: &UnitClient,
        limits: PartLimits,
    ) -> Result<(), CallError> {
        let (shared, targets) = (self.shared_with(other).await?, self.targets(other));
        let held = self.lacking.iter().flat_map(|hole| shared.gaps(hole));
        let held = Vec::from_iter(held.flat_map(|range| self.share.within(range)));
        // What it has lost to damage looks like a gap.
        if !shared.is_empty() && status(other).await?.damaged {
            self.unsure.extend(shared);
        }
        let copy = |range: Range<_>| other.copy_parts(range, &targets, WriteMode::Copy, limits);
        let mut copies = stream::iter(held.clone()).map(copy).buffered(COPIES_IN_FLIGHT).boxed();
        let mut dropped = RangeSet::from_iter(held);
        while let Some(Copied { stamps, missed }) = copies.try_next().await? {
            stamps.into_iter().for_each(|(range, _)| self.lacking.remove(range));
            missed.iter().for_each(|range| dropped.remove(range.clone()));
            self.unsure.extend(missed);
        }
        self.trimmed.extend(self.lacking.intersection(&dropped));
        Ok(())
    }

    /// Asks about what pages did not tell. Gives the first offset that no other unit can tell of.
    async fn restore_entries(&mut self) -> Result<Option<Offset>, CallError> {
        if self.others().next().is_none() {
            return Ok(self
                .lacking
                .iter()
                .flat_map(|it| offsets_in(self.share, it.clone()))
                .next());
        }
        let unsure = self.lacking.intersection(&self.unsure);
        let unsure = Vec::from_iter(unsure.flat_map(|range| self.share.within(range)));
        let (mut rest, mut unknown) = (unsure.into_iter().flat_map(each_offset), None);
        while let offsets @ [_, ..] = &Vec::from_iter(rest.by_ref().take(PAGE))[..] {
            let asks = Vec::from_iter(offsets.iter().map(|offset| self.restore(*offset)));
            let answers: Vec<_> = stream::iter(asks).buffered(IN_FLIGHT).try_collect().await?;
            for (&offset, answer) in offsets.iter().zip(answers) {
                match answer {
                    ChainAnswer::Unknown => unknown = unknown.or(Some(offset)),
                    ChainAnswer::Unwritten => {}
                    ChainAnswer::Trimmed => self.trimmed.insert(offset..offset.next()),
                    ChainAnswer::Restored => self.lacking.remove(offset..offset.next()),
                }
            }
        }
        Ok(unknown)
    }

    async fn restore(&self, offset: Offset) -> Result<ChainAnswer, CallError> {
        let mut answer = ChainAnswer::Unknown;
        for other in self.others() {
            answer = answer.max(match other.read(offset, Wait::NONE).await {
                Ok(Found::Entry(entry)) => {
                    for target in self.targets(other) {
                        target.store(WriteMode::Repair, Batch::of(offset, &entry)).await?;
                    }
                    return Ok(ChainAnswer::Restored);
                }
                Ok(Found::Trimmed) => ChainAnswer::Trimmed,
                Ok(Found::Unwritten) => ChainAnswer::Unwritten,
                Err(error) if error.is(&Refusal::InDoubt) => ChainAnswer::Unwritten,
                Err(error) if error.is(&Refusal::Corrupt) => ChainAnswer::Unknown,
                Err(error) => return Err(error),
            });
        }
        Ok(answer)
    }

    /// Has the unit call trimmed what its chain has dropped. The marks go first: a trim may not have
    /// reached the unit yet, and a reader that finds an entry gone must be able to learn why.
    async fn write_off(self) -> Result<(), CallError> {
        let dropped = Vec::from_iter(self.lacking.intersection(&self.trimmed));
        if dropped.is_empty() {
            return Ok(());
        }
        for other in self.others() {
            self.unit.take_marks(other).await?;
        }
        run_all(dropped.into_iter().map(|it| self.unit.perform(UnitOp::Cover(it))).collect()).await
    }
}
