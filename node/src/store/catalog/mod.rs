//! Everything that a shard knows without reading a zone.
//!
//! The catalog changes only by [`CatalogChange`]s that are already durable in the journal, so
//! whatever is answered from it survives a crash.

mod forgetting;
mod liveness;
mod spans;
mod stream;
mod stream_map;
mod zones;

use std::collections::BTreeMap;
use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use milonga_protocol::wire::{Doubt, Epoch, Layout, Offset, StreamId, Timestamp};
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

pub(crate) use self::forgetting::Forgetting;
use self::spans::Spans;
use self::stream_map::StreamMap;
pub(crate) use self::zones::Zones;
use super::Geometry;
use super::index::SegmentIndex;
use super::ownership::Owner;
use super::segment::{Segment, SegmentId, SegmentPlace};

/// One step of the journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum CatalogChange {
    /// Frames may be written here from now on.
    Opened(SegmentPlace),
    /// The open segment is complete, with its index; or it was empty, and is forgotten.
    Closed(Option<Box<Closing>>),
    Freed(SegmentId),
    Moved(Box<Moving>),
    /// Whether a segment was found to lack entries, the last time that its index was loaded.
    Partial(SegmentId, bool),
    /// Every zone below this one has been written at least once.
    Initialized(u32),
    Trimmed(Option<StreamId>, Offset),
    Sealed(Epoch),
    Installed(Arc<Layout>),
    /// The shard has started, and is in doubt. Entries are known to be lost below the offset, if
    /// it is not zero.
    Started(Offset),
    DoubtEnded {
        complete: bool,
    },
    Discarded(Vec<Range<Offset>>),
    Covered(Range<Offset>),
    /// Changes nothing. It shows that the record before it was whole.
    Noop,
    /// The open segment has an entry of this time.
    Timed(Timestamp),
    /// A stream has this name.
    Named(Box<str>),
    Forgotten(Box<Forgetting>),
    /// Any stream may have had a mark up to here, that the shard does not have.
    MarksMissed(Offset),
}

/// A complete segment, and its streams.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ListedSegment {
    pub(crate) segment: Segment,
    streams: Vec<StreamId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Closing {
    pub(crate) listed: ListedSegment,
    written: Vec<Range<Offset>>,
}

/// A step of compaction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Moving {
    /// What survives of the others, if anything does.
    pub(crate) copy: Option<ListedSegment>,
    pub(crate) emptied: Vec<SegmentId>,
    /// A segment that is emptied only below an offset.
    pub(crate) cut: Option<(SegmentId, Offset)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub(crate) layout: Option<Arc<Layout>>,
    /// No entry of a segment that was ever closed is later.
    pub(crate) latest: Timestamp,
    /// The highest mark of a stream that it has forgotten, or was never given.
    pub(crate) forgotten: Offset,
    pub(crate) sealed: Epoch,
    pub(crate) doubt: Doubt,
    /// Below this, an offset that is not in `written` may be one that the shard knows it lost.
    pub(crate) lost_below: Offset,
    /// The trim mark of the whole log.
    pub(crate) trimmed: Offset,
    highest_stream_mark: Offset,
    /// The offsets that closed segments hold or once held, and those of other chains and shards
    /// between them. It tells a dropped entry from a hole, in one range for each hole.
    pub(crate) written: RangeSet<Offset>,
    pub(crate) streams: StreamMap,
    pub(crate) segments: BTreeMap<SegmentId, Segment>,
    pub(crate) open: Option<SegmentPlace>,
    pub(crate) next_segment: SegmentId,
    pub(crate) next_moved: SegmentId,
    pub(crate) zones: Zones,
    /// Every zone below this one has been written at least once.
    pub(crate) initialized: u32,
    #[serde(skip)]
    spans: Spans,
    /// The bytes of the streams' names, and the most that they may have.
    #[serde(skip)]
    name_bytes: usize,
    #[serde(skip)]
    max_name_bytes: usize,
}

impl Catalog {
    pub(crate) fn empty() -> Self {
        Self {
            layout: None,
            latest: Timestamp(0),
            forgotten: Offset(0),
            sealed: Epoch(0),
            doubt: Doubt::None,
            lost_below: Offset(0),
            trimmed: Offset(0),
            highest_stream_mark: Offset(0),
            written: RangeSet::new(),
            streams: StreamMap::default(),
            segments: BTreeMap::new(),
            open: None,
            next_segment: SegmentId(0),
            next_moved: SegmentId::FIRST_MOVED,
            zones: Zones::default(),
            initialized: 0,
            spans: Spans::default(),
            name_bytes: 0,
            max_name_bytes: 0,
        }
    }

    /// Works out what is not stored. Call it once, before any change.
    pub(crate) fn derive(&mut self, geometry: &Geometry) {
        self.max_name_bytes = geometry.journal_bytes as usize / 4;
        self.count_names();
        self.zones.free = (0..geometry.zones).collect();
        let places: Vec<_> =
            self.segments.values().map(|segment| segment.place).chain(self.open).collect();
        places.into_iter().for_each(|place| self.zones.occupy(place.zone));
        self.segments.values().for_each(|it| self.spans.add(it.place.id, &it.spans));
    }

    pub(crate) fn apply(&mut self, change: CatalogChange) {
        match change {
            CatalogChange::Opened(place) => {
                self.open = Some(place);
                self.next_segment = place.id.next();
                self.initialized = self.initialized.max(place.zone + 1);
                self.zones.occupy(place.zone);
            }
            CatalogChange::Closed(Some(closing)) => self.close(*closing),
            CatalogChange::Closed(None) => {
                self.open.take().into_iter().for_each(|place| self.zones.vacate(place.zone))
            }
            CatalogChange::Freed(id) => self.free(id),
            CatalogChange::Moved(moving) => self.replace(*moving),
            CatalogChange::Partial(id, partial) => {
                self.segments.entry(id).and_modify(|it| (it.partial, it.stale) = (partial, true));
            }
            CatalogChange::Initialized(zones) => self.initialized = self.initialized.max(zones),
            CatalogChange::Trimmed(None, below) => self.trim(below),
            CatalogChange::Trimmed(Some(stream), below) => self.trim_stream(stream, below),
            CatalogChange::Timed(time) => self.latest = self.latest.max(time),
            CatalogChange::Sealed(epoch) => self.sealed = self.sealed.max(epoch),
            CatalogChange::Installed(layout) if layout.epoch > self.epoch() => {
                self.sealed = self.sealed.max(Epoch(layout.epoch.0 - 1));
                self.doubt = self.doubt.min(Doubt::Below(layout.base));
                self.trim(layout.start());
                self.layout = Some(layout);
            }
            CatalogChange::Installed(_) | CatalogChange::Noop => {}
            CatalogChange::Started(lost_below) => {
                self.doubt = Doubt::Everywhere;
                self.lost_below = self.lost_below.max(lost_below);
            }
            CatalogChange::DoubtEnded { complete } => {
                self.doubt = Doubt::None;
                self.lost_below = if complete { Offset(0) } else { self.lost_below };
            }
            CatalogChange::Discarded(ranges) => {
                ranges.into_iter().for_each(|range| self.discard(range))
            }
            CatalogChange::Covered(range) => self.mark_written(range),
            CatalogChange::Named(name) => self.name(name),
            CatalogChange::Forgotten(forgetting) => self.forget(*forgetting),
            CatalogChange::MarksMissed(below) => self.miss_marks(below),
        }
    }

    fn mark_written(&mut self, range: Range<Offset>) {
        if range.end > range.start.max(self.trimmed) {
            self.written.insert(range.start.max(self.trimmed)..range.end);
        }
    }

    fn close(&mut self, Closing { listed, written }: Closing) {
        written.into_iter().for_each(|range| self.mark_written(range));
        self.add(listed);
        self.open = None;
    }

    fn add(&mut self, ListedSegment { mut segment, streams }: ListedSegment) {
        let id = segment.place.id;
        for stream in streams {
            self.streams.get_or_insert(stream, self.forgotten).add(id, &self.segments);
        }
        let highest_mark = self.trimmed.max(self.highest_stream_mark);
        segment.stale = segment.spans.first().is_some_and(|span| span.start < highest_mark);
        self.spans.add(id, &segment.spans);
        self.segments.insert(id, segment);
    }

    fn replace(&mut self, Moving { copy, emptied, cut }: Moving) {
        if let Some(copy) = copy {
            self.next_moved = copy.segment.place.id.next();
            self.zones.occupy(copy.segment.place.zone);
            self.add(copy);
        }
        emptied.into_iter().for_each(|id| self.free(id));
        if let Some((id, below @ Offset(1..))) = cut {
            self.segments.entry(id).and_modify(|segment| segment.forget(Offset(0)..below));
        }
    }

    fn free(&mut self, id: SegmentId) {
        let Some(segment) = self.segments.remove(&id) else { return };
        self.spans.remove(id, &segment.spans);
        self.zones.thinned.insert(segment.place.zone);
        self.zones.vacate(segment.place.zone);
    }

    fn trim(&mut self, below: Offset) {
        if below > self.trimmed {
            self.mark_stale(self.trimmed..below, None);
            self.trimmed = below;
            self.written.remove(Offset(0)..below);
        }
    }

    fn trim_stream(&mut self, id: StreamId, below: Offset) {
        let stream = self.stream_mut(id);
        let passed = stream.trimmed..below;
        stream.trimmed = stream.trimmed.max(below);
        self.mark_stale(passed, Some(id));
        // Junk dies by the mark of any stream.
        self.mark_stale(self.highest_stream_mark..below, None);
        self.highest_stream_mark = self.highest_stream_mark.max(below);
    }

    fn discard(&mut self, range: Range<Offset>) {
        if range.is_empty() {
            return;
        }
        self.written.remove(range.clone());
        for id in self.spans.meeting(range.clone()) {
            self.segments.entry(id).and_modify(|segment| segment.forget(range.clone()));
        }
    }

    /// Drops what no longer matters, before a snapshot. With `coarse`, each stream is said to be
    /// in every segment from its first to its last, which costs index reads but no answers.
    pub(crate) fn tidy(&mut self, coarse: bool) {
        self.streams.retain(|stream| {
            stream.tidy(&self.segments, coarse);
            stream.is_in_any()
                || stream.trimmed > self.trimmed
                || stream.awaits_entries(self.next_segment)
        });
        self.count_names();
    }

    /// The changes that close `segment`, whose index is `index`.
    pub(crate) fn closing(
        &self,
        owner: Owner,
        segment: Option<Segment>,
        index: &SegmentIndex,
    ) -> [CatalogChange; 2] {
        let closing = segment.map(|segment| {
            let written = owner.widen(self.layout.as_deref(), index.iter().map(|it| it.offsets()));
            Box::new(Closing { listed: self.listing(segment, index), written })
        });
        [CatalogChange::Timed(index.latest()), CatalogChange::Closed(closing)]
    }

    pub(crate) fn listing(&self, segment: Segment, index: &SegmentIndex) -> ListedSegment {
        ListedSegment {
            segment: Segment { pin: self.pin(&segment, index), ..segment },
            streams: index.stream_ids().collect(),
        }
    }

    /// The zone of the last segment of appends, and where that ends. Nothing lives beyond it.
    pub(crate) fn appended_frontier(&self) -> Option<(u32, u32)> {
        self.frontier(..SegmentId::FIRST_MOVED)
    }

    /// The same for moved segments. Appends may have taken the rest of that zone.
    pub(crate) fn moved_frontier(&self) -> Option<(u32, u32)> {
        self.frontier(SegmentId::FIRST_MOVED..)
    }

    /// Whether no closed segment lies in a zone at or beyond `start`.
    pub(crate) fn is_vacant(&self, zone: u32, start: u32) -> bool {
        self.segments.values().all(|segment| segment.place.zone != zone || segment.end() <= start)
    }

    fn frontier(&self, ids: impl RangeBounds<SegmentId>) -> Option<(u32, u32)> {
        self.segments.range(ids).next_back().map(|(_, last)| (last.place.zone, last.end()))
    }

    pub(crate) fn epoch(&self) -> Epoch {
        self.layout.as_ref().map_or(Epoch(0), |layout| layout.epoch)
    }

    /// The first offset that a stream, or the log, keeps.
    pub(crate) fn mark(&self, stream: Option<StreamId>) -> Offset {
        let stream = stream.filter(|_| self.highest_stream_mark > self.trimmed);
        let stream = stream.and_then(|stream| self.streams.get(&stream));
        stream.map_or(self.trimmed, |stream| stream.trimmed.max(self.trimmed))
    }

    /// One past the highest offset that was trimmed, lost, or written outside the open segment.
    pub(crate) fn tail(&self) -> Offset {
        let written = self.written.last().map_or(Offset(0), |last| last.end);
        written
            .max(self.trimmed)
            .max(self.highest_stream_mark)
            .max(self.forgotten)
            .max(self.lost_below)
    }

    /// Whether it knows that entries are lost, and not which.
    pub(crate) fn is_damaged(&self) -> bool {
        self.lost_below > self.trimmed || self.segments.values().any(|segment| segment.partial)
    }

    /// The offset below which one that the shard lacks is in doubt.
    pub(crate) fn doubt_below(&self) -> Offset {
        match self.doubt {
            Doubt::None => Offset(0),
            Doubt::Below(base) => base,
            Doubt::Everywhere => Offset::END,
        }
    }

    /// The same, or that it may be one which the shard knows that it lost.
    pub(crate) fn unsure_below(&self) -> Offset {
        self.doubt_below().max(self.lost_below)
    }

    /// The segments that may hold an offset.
    pub(crate) fn holders_of(&self, offset: Offset) -> impl Iterator<Item = SegmentId> {
        self.spans.meeting(offset..offset.next())
    }

    /// The segments that may hold offsets in a range, by where each span starts.
    pub(crate) fn holders(
        &self,
        range: Range<Offset>,
    ) -> impl Iterator<Item = (Offset, SegmentId)> {
        self.spans.in_order(range)
    }

    /// Of two segments that hold one offset, the greater by this is the one that counts.
    pub(crate) fn precedence(&self, id: SegmentId) -> (SegmentId, SegmentId) {
        (self.segments.get(&id).map_or(id, |segment| segment.rank), id)
    }
}
