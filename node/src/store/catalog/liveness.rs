//! What is still alive in a segment: whether anything is, and how much.

use std::ops::Range;

use milonga_protocol::wire::{Offset, Stamp, StreamId, Stretch, TableWriter};

use super::Catalog;
use crate::store::index::SegmentIndex;
use crate::store::segment::{Pin, Segment, SegmentId, Weight, copy_len};

impl Catalog {
    /// Whether a segment's pin still holds.
    pub(crate) fn is_pinned(&self, segment: &Segment) -> bool {
        // What a partial one has lost may be on any stream.
        let holds = |pin: Pin| match segment.partial {
            true => pin.offset >= self.trimmed,
            false => self.holds(pin),
        };
        segment.pin.is_some_and(holds)
    }

    fn holds(&self, pin: Pin) -> bool {
        pin.offset >= self.mark(pin.stream.or(Some(StreamId::NONE)))
    }

    /// A reason for a segment to live, if it has one.
    pub(crate) fn pin(&self, segment: &Segment, index: &SegmentIndex) -> Option<Pin> {
        if index.partial {
            let offset = Offset(segment.spans.last()?.end.0.saturating_sub(1));
            return (offset >= self.trimmed).then_some(Pin { stream: None, offset });
        }
        let held = |stream, offset| Some(Pin { stream, offset }).filter(|pin| self.holds(*pin));
        // Junk goes with the last stream entries around it. It must not keep them for ever.
        let junk_counts = index.streams().next().is_none();
        let loose = index
            .iter()
            .rfind(|it| it.streams.is_empty() && (junk_counts || it.header.stamp != Stamp::Junk));
        // The stream that was trimmed longest ago is the likeliest to be the last to go.
        let mut streams = index.streams().filter_map(|(stream, offset)| held(Some(stream), offset));
        let loose = loose.and_then(|it| held(None, Offset(it.end().0 - 1)));
        loose.or_else(|| match self.highest_stream_mark > self.trimmed {
            true => streams.min_by_key(|pin| self.mark(pin.stream)),
            false => streams.next(),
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

    /// The offset below which an entry on these streams is dead. One that is on none goes by the
    /// mark of [`StreamId::NONE`].
    pub(crate) fn dead_below(&self, streams: &[[u8; 16]]) -> Offset {
        let marks = streams.iter().map(|id| self.mark(Some(StreamId::from_bytes(*id))));
        marks.min().unwrap_or_else(|| self.mark(Some(StreamId::NONE)))
    }

    /// The entries of a stretch that are not dead.
    pub(crate) fn live<'a>(&self, stretch: Stretch<'a>) -> Option<Stretch<'a>> {
        match stretch.first >= self.trimmed.max(self.highest_stream_mark) {
            true => Some(stretch),
            false => stretch.clip(&(self.dead_below(stretch.streams)..Offset::END)),
        }
    }

    /// The entries of a stretch that must be moved before its segment is freed. Junk that some
    /// stream has been trimmed past is left behind, or a log that is never trimmed as a whole would
    /// keep it for ever.
    fn surviving<'a>(&self, stretch: Stretch<'a>) -> Option<Stretch<'a>> {
        let live = self.live(stretch)?;
        match live.header.stamp {
            Stamp::Junk => live.clip(&(self.highest_stream_mark..Offset::END)),
            Stamp::Data(_) => Some(live),
        }
    }

    /// Those of a whole segment, from an offset on, in order.
    pub(crate) fn survivors<'a>(
        &'a self,
        index: &'a SegmentIndex,
        from: Offset,
    ) -> impl Iterator<Item = Stretch<'a>> {
        index.stretches(from..Offset::END, None).filter_map(|it| self.surviving(it))
    }

    /// What survives of stretches that are in order of offset.
    pub(crate) fn weight_of<'a>(&self, stretches: impl Iterator<Item = Stretch<'a>>) -> Weight {
        let (mut entries, mut survivors, mut bodies) = (0, 0, 0);
        let mut table = TableWriter::default();
        let stretches = stretches.inspect(|stretch| entries += stretch.count());
        for stretch in stretches.filter_map(|stretch| self.surviving(stretch)) {
            table.push(&stretch.at(bodies as u32));
            (survivors, bodies) = (survivors + stretch.count(), bodies + stretch.bytes().len());
        }
        let live = copy_len(bodies, table.as_bytes().len());
        Weight { live, survivors, dead: entries - survivors }
    }

    /// Brings [`Segment::live`] up to date. Like a pin, that needs no record.
    pub(crate) fn weigh(&mut self, id: SegmentId, index: &SegmentIndex) {
        let Weight { live, survivors, .. } = self.weight_of(index.iter());
        let Some(segment) = self.segments.get_mut(&id) else { return };
        // What a partial index hides cannot be moved, and must go on reading as corrupt.
        (segment.live, segment.stale) = (if index.partial { u32::MAX } else { live }, false);
        if survivors < index.len() {
            self.zones.thinned.insert(segment.place.zone);
        }
    }

    /// Notes that the entries in `range`, of one stream or of all, may have died.
    pub(super) fn mark_stale(&mut self, range: Range<Offset>, stream: Option<StreamId>) {
        // The catalog does not note which segments have entries on no stream.
        let stream = stream.filter(|id| *id != StreamId::NONE).and_then(|id| self.streams.get(&id));
        for id in self.spans.meeting(range).filter(|id| stream.is_none_or(|it| it.is_in(*id))) {
            self.segments.entry(id).and_modify(|segment| segment.stale = true);
        }
    }
}
