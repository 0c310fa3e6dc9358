//! Everything that a shard knows without reading a zone.
//!
//! The catalog changes only by [`Change`]s that are already durable in the journal, so whatever
//! is answered from it survives a crash.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use iset::IntervalMap;
use milonga_wire::{Doubt, Epoch, Layout, Offset, Stamp, StreamId};
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::Geometry;
use super::index::Index;
use super::ownership::Owner;
use super::segment::{Pin, Place, Segment, SegmentId};

/// One step of the journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    /// Frames may be written here from now on.
    Opened(Place),
    /// The open segment is complete, with its index; or it was empty, and is forgotten.
    Closed(Option<Box<Closing>>),
    Freed(SegmentId),
    /// Every zone below this one has been written at least once.
    Groomed(u32),
    Trimmed(Option<StreamId>, Offset),
    Sealed(Epoch),
    Installed(Arc<Layout>),
    /// A crash found a segment open. Entries are known to be lost below the offset, if not zero.
    Crashed(Offset),
    Vouched {
        complete: bool,
    },
    Discarded(Vec<Range<Offset>>),
    Covered(Range<Offset>),
    /// Changes nothing. It shows that the record before it was whole.
    Witness,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Closing {
    pub(crate) segment: Segment,
    written: Vec<Range<Offset>>,
    streams: Vec<StreamId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stream {
    pub(crate) trimmed: Offset,
    /// Rising runs of segments that hold it. A busy stream has one run, and an idle one few.
    segments: Vec<Range<SegmentId>>,
}

impl Stream {
    pub(crate) fn is_in(&self, segment: SegmentId) -> bool {
        let run = self.segments.partition_point(|run| run.end <= segment);
        self.segments.get(run).is_some_and(|run| run.contains(&segment))
    }

    /// Adds later segments, to the last run if no living segment is between.
    fn extend(&mut self, run: Range<SegmentId>, living: &BTreeMap<SegmentId, Segment>) {
        match self.segments.last_mut() {
            Some(last) if first_from(living, last.end).is_none_or(|next| next >= run.start) => {
                last.end = run.end
            }
            _ => self.segments.push(run),
        }
    }
}

fn first_from(segments: &BTreeMap<SegmentId, Segment>, from: SegmentId) -> Option<SegmentId> {
    segments.range(from..).next().map(|(id, _)| *id)
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub(crate) layout: Option<Arc<Layout>>,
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
    pub(crate) streams: BTreeMap<StreamId, Stream>,
    pub(crate) segments: BTreeMap<SegmentId, Segment>,
    pub(crate) open: Option<Place>,
    pub(crate) next_segment: SegmentId,
    pub(crate) groomed: u32,
    #[serde(skip)]
    spans: IntervalMap<Offset, SegmentId>,
    /// The segments in each zone that has any.
    #[serde(skip)]
    tenants: BTreeMap<u32, u32>,
    #[serde(skip)]
    pub(crate) free_zones: BTreeSet<u32>,
}

impl Catalog {
    pub(crate) fn empty() -> Self {
        Self {
            layout: None,
            sealed: Epoch(0),
            doubt: Doubt::None,
            lost_below: Offset(0),
            trimmed: Offset(0),
            highest_stream_mark: Offset(0),
            written: RangeSet::new(),
            streams: BTreeMap::new(),
            segments: BTreeMap::new(),
            open: None,
            next_segment: SegmentId(0),
            groomed: 0,
            spans: IntervalMap::default(),
            tenants: BTreeMap::new(),
            free_zones: BTreeSet::new(),
        }
    }

    /// Works out what is not stored. Call it once, before any change.
    pub(crate) fn derive(&mut self, geometry: &Geometry) {
        self.free_zones = (0..geometry.zones).collect();
        let places: Vec<_> =
            self.segments.values().map(|segment| segment.place).chain(self.open).collect();
        places.into_iter().for_each(|place| self.occupy(place.zone));
        self.segments.values().for_each(|segment| add_spans(&mut self.spans, segment));
    }

    pub(crate) fn apply(&mut self, change: Change) {
        match change {
            Change::Opened(place) => {
                self.open = Some(place);
                self.next_segment = SegmentId(place.id.0 + 1);
                self.groomed = self.groomed.max(place.zone + 1);
                self.occupy(place.zone);
            }
            Change::Closed(Some(closing)) => self.close(*closing),
            Change::Closed(None) => {
                self.open.take().into_iter().for_each(|place| self.vacate(place.zone))
            }
            Change::Freed(id) => self.free(id),
            Change::Groomed(zones) => self.groomed = self.groomed.max(zones),
            Change::Trimmed(None, below) => self.trim(below),
            Change::Trimmed(Some(stream), below) => {
                let stream = self.streams.entry(stream).or_default();
                stream.trimmed = stream.trimmed.max(below);
                self.highest_stream_mark = self.highest_stream_mark.max(below);
            }
            Change::Sealed(epoch) => self.sealed = self.sealed.max(epoch),
            Change::Installed(layout) if layout.epoch > self.epoch() => {
                self.sealed = self.sealed.max(Epoch(layout.epoch.0 - 1));
                self.doubt = self.doubt.min(Doubt::Below(layout.base));
                self.trim(layout.start());
                self.layout = Some(layout);
            }
            Change::Installed(_) | Change::Witness => {}
            Change::Crashed(lost_below) => {
                self.doubt = Doubt::Everywhere;
                self.lost_below = self.lost_below.max(lost_below);
            }
            Change::Vouched { complete } => {
                self.doubt = Doubt::None;
                self.lost_below = if complete { Offset(0) } else { self.lost_below };
            }
            Change::Discarded(ranges) => ranges.into_iter().for_each(|range| self.discard(range)),
            Change::Covered(range) => self.mark_written(range),
        }
    }

    fn occupy(&mut self, zone: u32) {
        *self.tenants.entry(zone).or_default() += 1;
        self.free_zones.remove(&zone);
    }

    fn vacate(&mut self, zone: u32) {
        if let Some(tenants @ 2..) = self.tenants.remove(&zone) {
            self.tenants.insert(zone, tenants - 1);
        } else {
            self.free_zones.insert(zone);
        }
    }

    fn mark_written(&mut self, range: Range<Offset>) {
        if range.end > range.start.max(self.trimmed) {
            self.written.insert(range.start.max(self.trimmed)..range.end);
        }
    }

    fn close(&mut self, Closing { segment, written, streams }: Closing) {
        let id = segment.place.id;
        written.into_iter().for_each(|range| self.mark_written(range));
        for stream in streams {
            self.streams.entry(stream).or_default().extend(id..SegmentId(id.0 + 1), &self.segments);
        }
        add_spans(&mut self.spans, &segment);
        self.segments.insert(id, segment);
        self.open = None;
    }

    fn free(&mut self, id: SegmentId) {
        let Some(segment) = self.segments.remove(&id) else { return };
        for span in segment.spans.into_iter().filter(|span| !span.is_empty()) {
            self.spans.remove_where(span, |holder| *holder == id);
        }
        self.vacate(segment.place.zone);
    }

    fn trim(&mut self, below: Offset) {
        if below > self.trimmed {
            self.trimmed = below;
            self.written.remove(Offset(0)..below);
        }
    }

    fn discard(&mut self, range: Range<Offset>) {
        if range.is_empty() {
            return;
        }
        self.written.remove(range.clone());
        for id in self.spans.values(range.clone()) {
            if let Some(segment) = self.segments.get_mut(id) {
                segment.void.insert(range.clone());
                segment.pin = None;
            }
        }
    }

    /// Drops what no longer matters, before a snapshot. With `coarse`, each stream is said to be
    /// in every segment from its first to its last, which costs index reads but no answers.
    pub(crate) fn tidy(&mut self, coarse: bool) {
        self.streams.retain(|_, stream| {
            for run in std::mem::take(&mut stream.segments) {
                if first_from(&self.segments, run.start).is_some_and(|first| first < run.end) {
                    match stream.segments.last_mut() {
                        Some(last) if coarse => last.end = run.end,
                        _ => stream.extend(run, &self.segments),
                    }
                }
            }
            !stream.segments.is_empty() || stream.trimmed > self.trimmed
        });
    }

    /// The change that closes `segment`, whose index is `index`.
    pub(crate) fn closing(&self, owner: Owner, segment: Option<Segment>, index: &Index) -> Change {
        Change::Closed(segment.map(|segment| {
            Box::new(Closing {
                segment: Segment { pin: self.pin(&segment, index), ..segment },
                written: owner
                    .stretch(self.layout.as_deref(), index.records().map(|record| record.offset)),
                streams: index.streams().map(|(stream, _)| stream).collect(),
            })
        }))
    }

    pub(crate) fn epoch(&self) -> Epoch {
        self.layout.as_ref().map_or(Epoch(0), |layout| layout.epoch)
    }

    /// The first offset that a stream, or the log, keeps.
    pub(crate) fn mark(&self, stream: Option<StreamId>) -> Offset {
        let stream = stream.and_then(|stream| self.streams.get(&stream));
        stream.map_or(self.trimmed, |stream| stream.trimmed.max(self.trimmed))
    }

    /// One past the highest offset that was trimmed, lost, or written outside the open segment.
    pub(crate) fn tail(&self) -> Offset {
        let written = self.written.last().map_or(Offset(0), |last| last.end);
        written.max(self.trimmed).max(self.highest_stream_mark).max(self.lost_below)
    }

    /// The offset below which one that the shard lacks is in doubt.
    pub(crate) fn doubt_below(&self) -> Offset {
        match self.doubt {
            Doubt::None => Offset(0),
            Doubt::Below(base) => base,
            Doubt::Everywhere => Offset::END,
        }
    }

    /// The segments that may hold offsets in a range that is not empty, by where each span starts.
    pub(crate) fn holders(
        &self,
        range: impl RangeBounds<Offset>,
    ) -> impl Iterator<Item = (Offset, SegmentId)> {
        self.spans.iter(range).map(|(span, id)| (span.start, *id))
    }

    pub(crate) fn holds(&self, pin: Pin) -> bool {
        pin.offset >= self.mark(pin.stream)
    }

    /// A reason for a segment to live, if it has one.
    pub(crate) fn pin(&self, segment: &Segment, index: &Index) -> Option<Pin> {
        let on_log = |offset| Some(Pin { stream: None, offset }).filter(|pin| self.holds(*pin));
        if index.partial {
            return on_log(Offset(segment.spans.last()?.end.0.saturating_sub(1)));
        }
        // Junk goes with the last stream entries around it. It must not keep them for ever.
        let junk_counts = index.streams().next().is_none();
        let loose = index
            .records()
            .rfind(|record| !record.linked && (junk_counts || record.stamp != Stamp::Junk));
        // The stream that was trimmed longest ago is the likeliest to be the last to go.
        let streams = index.streams().map(|(stream, offset)| Pin { stream: Some(stream), offset });
        loose.and_then(|record| on_log(record.offset)).or_else(|| {
            streams.filter(|pin| self.holds(*pin)).min_by_key(|pin| self.mark(pin.stream))
        })
    }

    /// A pin can always be found again, so a new one needs no record of its own.
    pub(crate) fn repin(&mut self, id: SegmentId, pin: Pin) {
        self.segments.entry(id).and_modify(|segment| segment.pin = Some(pin));
    }

    /// Whether a segment is dead on the catalog's word alone.
    pub(crate) fn is_surely_dead(&self, segment: &Segment) -> bool {
        let kept = segment.spans.iter().map(|span| span.start.max(self.trimmed)..span.end);
        kept.filter(|kept| !kept.is_empty()).all(|kept| segment.void.gaps(&kept).next().is_none())
    }
}

fn add_spans(spans: &mut IntervalMap<Offset, SegmentId>, segment: &Segment) {
    for span in segment.spans.iter().filter(|span| !span.is_empty()) {
        spans.force_insert(span.clone(), segment.place.id);
    }
}
