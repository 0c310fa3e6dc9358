//! What is still alive in a segment: whether anything is, and how much.

use std::ops::Range;

use milonga_protocol::wire::{Offset, Stamp, StreamId, Stretch, TableWriter};

use super::Catalog;
use crate::store::index::SegmentIndex;
use crate::store::segment::{Pin, Segment, SegmentId};

impl Catalog {
    pub(crate) fn holds(&self, pin: Pin) -> bool {
        pin.offset >= self.mark(pin.stream)
    }

    /// A reason for a segment to live, if it has one.
    pub(crate) fn pin(&self, segment: &Segment, index: &SegmentIndex) -> Option<Pin> {
        let held = |stream, offset| Some(Pin { stream, offset }).filter(|pin| self.holds(*pin));
        if index.partial {
            return held(None, Offset(segment.spans.last()?.end.0.saturating_sub(1)));
        }
        // Junk goes with the last stream entries around it. It must not keep them for ever.
        let junk_counts = index.streams().next().is_none();
        let loose = index
            .iter()
            .rfind(|it| it.streams.is_empty() && (junk_counts || it.header.stamp != Stamp::Junk));
        // The stream that was trimmed longest ago is the likeliest to be the last to go.
        let streams = index.streams().filter_map(|(stream, offset)| held(Some(stream), offset));
        let loose = loose.and_then(|it| held(Some(StreamId::NONE), Offset(it.end().0 - 1)));
        loose.or_else(|| streams.min_by_key(|pin| self.mark(pin.stream)))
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

    /// The entries from an offset on that must be moved before a segment is freed, in order. Junk
    /// that some stream has been trimmed past is left behind, or a log that is never trimmed as a
    /// whole would keep it for ever.
    pub(crate) fn survivors<'a>(
        &'a self,
        index: &'a SegmentIndex,
        from: Offset,
    ) -> impl Iterator<Item = Stretch<'a>> {
        let live = index.stretches(from..Offset::END, None).filter_map(|it| self.live(it));
        live.filter_map(|stretch| match stretch.header.stamp {
            Stamp::Junk => stretch.clip(&(self.highest_stream_mark..Offset::END)),
            Stamp::Data(_) => Some(stretch),
        })
    }

    /// Brings [`Segment::live`] up to date. Like a pin, that needs no record.
    pub(crate) fn weigh(&mut self, id: SegmentId, index: &SegmentIndex) {
        // A copy takes their bodies, their table in its frames, and room for them in its index.
        let (mut entries, mut size, mut table) = (0, 0, TableWriter::default());
        for stretch in self.survivors(index, Offset(0)) {
            (entries, size) = (entries + stretch.count(), size + stretch.size());
            table.push(&stretch);
        }
        let bytes = u32::try_from(size + table.as_bytes().len()).unwrap_or(u32::MAX);
        let Some(segment) = self.segments.get_mut(&id) else { return };
        // What a partial index hides cannot be moved, and must go on reading as corrupt.
        (segment.live, segment.stale) = (if index.partial { u32::MAX } else { bytes }, false);
        if entries < index.len() {
            self.zones.thinned.insert(segment.place.zone);
        }
    }

    /// Notes that the entries in `range`, of one stream or of all, may have died.
    pub(super) fn mark_stale(&mut self, range: Range<Offset>, stream: Option<StreamId>) {
        // Format 1 did not note which segments have entries on no stream, and pinned those by the
        // log's mark.
        let is_loose = stream == Some(StreamId::NONE);
        let stream = stream.filter(|_| !is_loose).and_then(|stream| self.streams.get(&stream));
        for id in self.spans.meeting(range).filter(|id| stream.is_none_or(|it| it.is_in(*id))) {
            let Some(segment) = self.segments.get_mut(&id) else { continue };
            segment.pin.take_if(|pin| is_loose && pin.stream.is_none() && !segment.partial);
            segment.stale = true;
        }
    }
}
