//! How much each stream holds.
//!
//! The counts are in memory, and are of offsets, not of segments, so nothing that compaction does
//! changes them. A write costs them nothing. When somebody asks, a *round* brings them up to date:
//! it goes once through the indexes of the offsets that are new since the last, and of those that a
//! stream must count again. The first round finds every offset new.
//!
//! | Since the last round | What is counted again |
//! |---|---|
//! | A trim | For each stream that it applies to, the one [sum](Totals) that it landed in. |
//! | A repair, a discard, damage to an index, or another unit last in a chain | The sums that meet those offsets. |

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use milonga_protocol::wire::limits::PAGE;
use milonga_protocol::wire::{
    Layout, Offset, StreamId, StreamRange, Stretch, UnitAnswer, UnitId, Usage, UsagePage,
};
use rangemap::RangeSet;

use super::measure::{counted_ranges, counts, step_share, visit_counted};
use super::totals::Totals;
use crate::shard::context::ShardContext;
use crate::shard::indexes::{BackgroundIndexes, Indexes};
use crate::shard::query::PageIndexes;
use crate::shard::reply_to::ReplyTo;
use crate::shard::storage::ShardStorage;
use crate::shard::write::WritePath;
use crate::store::catalog::Catalog;
use crate::store::segment::SegmentId;

/// How long a request waits for a round before it is told to ask again.
const PATIENCE: Duration = Duration::from_millis(500);
/// The sums that all of a shard's streams share, and the fewest and the most that each may have.
const SUMS: usize = 1 << 19;
const SUMS_EACH: (usize, usize) = (4, 32);
/// More suspect ranges than this become one.
const MAX_SUSPECT: usize = 1024;

#[derive(Default)]
pub(crate) struct Tally {
    streams: BTreeMap<StreamId, Totals>,
    /// The layout, the log's mark and the offsets that the shard had, when the last round began.
    layout: Option<Arc<Layout>>,
    trimmed: Offset,
    counted: RangeSet<Offset>,
    /// The marks of counted streams that have risen since. The catalog may have forgotten them.
    marks: BTreeMap<StreamId, Offset>,
    /// Counted offsets whose entries may have changed since.
    suspect: RangeSet<Offset>,
    round: Option<Round>,
    /// Those who wait for the next round, the earliest first.
    askers: Vec<Asker>,
    pub(crate) indexes: BackgroundIndexes,
}

struct Asker {
    reply_to: ReplyTo,
    ids: StreamRange,
    until: Instant,
}

struct Round {
    /// The offsets to count for every stream, and the others that the shard has.
    new: RangeSet<Offset>,
    old: RangeSet<Offset>,
    /// Where each of some streams must count the old ones again.
    recounts: BTreeMap<StreamId, Range<Offset>>,
    /// What is left of all that.
    left: RangeSet<Offset>,
    askers: Vec<Asker>,
}

impl Tally {
    pub(crate) fn ask(&mut self, now: Instant, reply_to: ReplyTo, ids: StreamRange) {
        self.askers.push(Asker { reply_to, ids, until: now + PATIENCE });
    }

    pub(crate) fn stream_trimmed(&mut self, catalog: &Catalog, stream: StreamId) {
        if self.streams.contains_key(&stream) {
            let mark = self.marks.entry(stream).or_default();
            *mark = catalog.mark(Some(stream)).max(*mark);
        }
    }

    /// A write of these offsets is durable.
    #[inline]
    pub(crate) fn written(&mut self, unit: UnitId, offsets: &Range<Offset>) {
        let is_counted =
            |layout: &Arc<Layout>| counted_ranges(layout, unit, offsets.clone()).next().is_some();
        if self.counted.overlaps(offsets) && self.layout.as_ref().is_some_and(is_counted) {
            self.changed(offsets.clone());
        }
    }

    /// The entries at these offsets may be others than were counted.
    pub(crate) fn changed(&mut self, offsets: Range<Offset>) {
        if !offsets.is_empty() {
            self.suspect.insert(offsets);
        }
        if let Some((first, last)) = self.suspect.first().zip(self.suspect.last())
            && self.suspect.len() > MAX_SUSPECT
        {
            self.suspect = RangeSet::from([first.start..last.end]);
        }
    }

    /// Counts one more page. Returns when the next step is due, unless an I/O will say.
    pub(crate) fn step(
        &mut self,
        cx: &mut impl ShardContext,
        storage: &ShardStorage,
        writes: &WritePath,
        indexes: &mut Indexes,
    ) -> Option<Instant> {
        let now = cx.now();
        if self.round.is_none() {
            let layout = storage.catalog.layout.clone().filter(|_| !self.askers.is_empty())?;
            self.begin(storage, writes, layout);
        }
        if !self.indexes.is_waiting()
            && let Err(segment) = self.count_page(storage, writes, indexes)
        {
            self.indexes.load(indexes, segment);
        }
        if let Some(round) = self.round.take_if(|round| round.left.is_empty()) {
            self.indexes.held.clear();
            for Asker { reply_to, ids, .. } in round.askers {
                let sums = ids.within(&self.streams).filter_map(|(id, it)| Some((id, it.sum()?)));
                let (streams, is_damaged) =
                    (sums.take(PAGE).collect(), storage.catalog.is_damaged());
                cx.answer(reply_to, UnitAnswer::Usage(UsagePage { streams, is_damaged }));
            }
        }
        let mut due = (!self.indexes.is_waiting()).then_some(now);
        for askers in self.round.iter_mut().map(|round| &mut round.askers).chain([&mut self.askers])
        {
            let late = askers.drain(..askers.partition_point(|asker| asker.until <= now));
            late.for_each(|asker| cx.answer(asker.reply_to, UnitAnswer::Counting));
            due = due.or(askers.first().map(|asker| asker.until));
        }
        due
    }

    fn begin(&mut self, storage: &ShardStorage, writes: &WritePath, layout: Arc<Layout>) {
        let (catalog, unit) = (&storage.catalog, storage.unit());
        let open = writes.segment.index().into_iter().flat_map(|(_, index)| index.held().iter());
        let mut present = catalog.written.clone();
        present.extend(open.cloned());
        if let Some(earlier) =
            self.layout.replace(layout.clone()).filter(|it| it.epoch != layout.epoch)
        {
            differences(&earlier, &layout, unit).for_each(|range| self.changed(range));
        }
        let (mut counted, suspect) =
            (mem::replace(&mut self.counted, present), mem::take(&mut self.suspect));
        suspect.iter().for_each(|range| counted.remove(range.clone()));
        let recounts = self.revise(catalog, &suspect);
        let counting = layout.shares().filter(|it| counts(it.chain, unit) && !it.range.is_empty());
        let counting = RangeSet::from_iter(counting.map(|share| share.range));
        let new = RangeSet::from_iter(self.counted.iter().flat_map(|range| counted.gaps(range)));
        let (old, new) = (&self.counted & &counted, &new & &counting);
        let mut left = new.clone();
        left.extend(recounts.values().cloned());
        self.round = Some(Round { new, old, recounts, left, askers: mem::take(&mut self.askers) });
    }

    /// Drops the sums that no longer hold. Returns what their streams must count again.
    fn revise(
        &mut self,
        catalog: &Catalog,
        suspect: &RangeSet<Offset>,
    ) -> BTreeMap<StreamId, Range<Offset>> {
        let (mut marks, mut recounts) = (mem::take(&mut self.marks), BTreeMap::new());
        if mem::replace(&mut self.trimmed, catalog.trimmed) < catalog.trimmed || !suspect.is_empty()
        {
            self.streams.keys().for_each(|id| _ = marks.entry(*id).or_default());
        }
        for (id, mark) in marks {
            let Some(totals) = self.streams.get_mut(&id) else { continue };
            recounts.extend(totals.revise(mark.max(catalog.trimmed), suspect).map(|it| (id, it)));
            if totals.is_empty() {
                self.streams.remove(&id);
            }
        }
        recounts
    }

    /// Counts the start of what is left, or else gives the segment whose index must be loaded first.
    fn count_page(
        &mut self,
        storage: &ShardStorage,
        writes: &WritePath,
        indexes: &mut Indexes,
    ) -> Result<(), SegmentId> {
        let Some((round, layout)) = self.round.as_mut().zip(self.layout.as_ref()) else {
            return Ok(());
        };
        let Some(start) = round.left.first().map(|range| range.start) else { return Ok(()) };
        let catalog = &storage.catalog;
        // A page ends where another segment starts, so it loads no index that it may not need.
        let next = catalog.holders(start..Offset::END).map(|(at, _)| at).find(|at| *at > start);
        let mut range = start..next.unwrap_or(Offset(u64::MAX));
        if round.may_need(catalog, writes, &range) {
            let loaded = (&mut indexes.cache, &mut self.indexes.held);
            let found = PageIndexes::find(catalog, writes, loaded, range, None, step_share)?;
            let mut sums = HashMap::default();
            let new = round.new.overlapping(&found.range).next().cloned().unwrap_or_default();
            visit_counted(layout, storage.unit(), &found, |stretch| {
                round.count(catalog, stretch, &new, &mut sums);
            });
            let most = (SUMS / self.streams.len().max(1)).clamp(SUMS_EACH.0, SUMS_EACH.1);
            // In order, each finds the tree's nodes in the cache.
            let mut sums = Vec::from_iter(sums);
            sums.sort_unstable_by_key(|(id, _)| *id);
            sums.into_iter()
                .for_each(|(id, sum)| self.streams.entry(id).or_default().add(sum, most));
            // The next page is likely to be in the same segments.
            self.indexes.held = found.indexes();
            range = found.range;
        }
        round.left.remove(range);
        Ok(())
    }

    /// Gives up those who wait.
    pub(crate) fn abandon(&mut self) -> impl Iterator<Item = ReplyTo> {
        let in_round = self.round.iter_mut().flat_map(|round| round.askers.drain(..));
        in_round.chain(self.askers.drain(..)).map(|asker| asker.reply_to)
    }
}

impl Round {
    /// Whether a range may have an entry for it to count.
    fn may_need(&self, catalog: &Catalog, writes: &WritePath, range: &Range<Offset>) -> bool {
        let is_in = |id: StreamId, segment| {
            id == StreamId::NONE || catalog.streams.get(&id).is_some_and(|it| it.is_in(segment))
        };
        let has_recount = |segment| self.recounts.keys().any(|id| is_in(*id, segment));
        self.new.overlaps(range)
            || writes.segment.index().is_some_and(|(_, index)| index.meets(range))
            || catalog.holders(range.clone()).any(|(_, segment)| has_recount(segment))
    }

    /// Adds to `sums` what it must count of a stretch, which is likely to be in the `new` offsets.
    fn count(
        &self,
        catalog: &Catalog,
        stretch: &Stretch,
        new: &Range<Offset>,
        sums: &mut HashMap<StreamId, Usage>,
    ) {
        let none = stretch.streams.is_empty().then_some(StreamId::NONE);
        for id in stretch.stream_ids().chain(none) {
            let mut add =
                |usage| _ = sums.entry(id).and_modify(|sum| sum.add(usage)).or_insert(usage);
            let mark = catalog.mark(Some(id));
            if mark <= stretch.first && stretch.is_within(new) {
                add(Usage::of(stretch));
            } else if let Some(live) = stretch.clip(&(mark..Offset::END)) {
                let again = self.recounts.get(&id).and_then(|range| live.clip(range));
                let old = again.into_iter().flat_map(|again| parts_in(again, &self.old));
                parts_in(live, &self.new).chain(old).for_each(add);
            }
        }
    }
}

fn parts_in(stretch: Stretch, set: &RangeSet<Offset>) -> impl Iterator<Item = Usage> {
    set.overlapping(stretch.offsets())
        .filter_map(move |it| stretch.clip(it))
        .map(|it| Usage::of(&it))
}

/// The offsets that a unit may count under only one of two layouts.
fn differences<'a>(
    earlier: &'a Layout,
    later: &'a Layout,
    unit: UnitId,
) -> impl Iterator<Item = Range<Offset>> + 'a {
    // Which stripes it counts at an offset. If that is all or none, their width does not matter.
    let pattern = move |layout: &Layout, offset| {
        let extent = &layout.extents[layout.locate(offset)?.0];
        let counted = Vec::from_iter(extent.chains.iter().map(|chain| counts(chain, unit)));
        let stripes = counted.contains(&false).then(|| (extent.stripe, counted.clone()));
        counted.contains(&true).then_some(stripes)
    };
    let starts = earlier.extents.iter().chain(&later.extents).map(|extent| extent.start);
    let mut edges = Vec::from_iter(starts.filter(|at| *at >= later.start()).chain([Offset::END]));
    edges.sort_unstable();
    let ranges = Vec::from_iter(edges.array_windows().map(|[start, end]| *start..*end));
    ranges.into_iter().filter(move |it| pattern(earlier, it.start) != pattern(later, it.start))
}
