//! The index of a segment that is still being written.

use std::iter;
use std::ops::Range;

use foldhash::HashMap;
use milonga_protocol::wire::{Offset, StreamId, Stretch, Timestamp};
use rangemap::{RangeMap, RangeSet};

use super::Geometry;
use super::frame::FrameShape;
use super::index::SegmentIndex;
use super::record::EntryRecord;
use super::stretches::StretchList;

#[derive(Default)]
pub(crate) struct OpenIndex {
    /// In the order written.
    list: StretchList,
    /// The latest stretches of each offset, which are consecutive and rise.
    by_offset: RangeMap<Offset, Range<u32>>,
    has_replaced_any: bool,
    /// Each stream's last link. A list for each would be an allocation for most stretches, when
    /// streams are many.
    by_stream: HashMap<StreamId, u32>,
    links: Vec<StreamLink>,
    /// The stretches below this number are durable, and these are their offsets.
    durable: u32,
    held: RangeSet<Offset>,
    /// The most bytes that the stored index needs for the stretches.
    table_len: usize,
    tail: Offset,
    latest: Timestamp,
}

/// One stretch's place on one stream.
#[derive(Clone, Copy)]
struct StreamLink {
    stretch: u32,
    /// The stream's link before this one.
    earlier: Option<u32>,
    /// Those two and all before them end by this offset.
    reach: Offset,
    /// The stream was granted nothing from here to the stretch.
    clear_from: Offset,
}

impl OpenIndex {
    /// Adds the stretches of one write, with its [backpointers] in rising order.
    ///
    /// [backpointers]: milonga_protocol::wire::Write::backpointers
    pub(crate) fn insert<'a>(
        &mut self,
        stretches: impl Iterator<Item = Stretch<'a>>,
        backpointers: &[(StreamId, Offset)],
    ) {
        let (first, mut joined) = (self.list.len(), None::<(Range<Offset>, u32)>);
        for stretch in stretches {
            match &mut joined {
                Some((offsets, _)) if offsets.end == stretch.first => offsets.end = stretch.end(),
                _ => self.place(joined.replace((stretch.offsets(), self.list.len()))),
            }
            self.link(&stretch, first, backpointers);
            self.list.push(&stretch);
            self.table_len += stretch.table_len();
            self.latest = self.latest.max(stretch.header.form.time().unwrap_or_default());
        }
        self.place(joined);
    }

    /// Notes the offsets of the stretches from a number to the last.
    fn place(&mut self, joined: Option<(Range<Offset>, u32)>) {
        let Some((offsets, from)) = joined else { return };
        if self.meets(&offsets) {
            // It may divide an older stretch, whose second half then names its streams again.
            let older =
                self.all_in(offsets.end..offsets.end.next()).map(|it| it.table_len()).next();
            (self.table_len, self.has_replaced_any) = (self.table_len + older.unwrap_or(0), true);
        }
        self.tail = self.tail.max(offsets.end);
        self.by_offset.insert(offsets, from..self.list.len());
    }

    /// `first` is the number of the write's first stretch.
    fn link(&mut self, stretch: &Stretch, first: u32, backpointers: &[(StreamId, Offset)]) {
        for stream in stretch.stream_ids() {
            let earlier = self.by_stream.insert(stream, self.links.len() as u32);
            let before = earlier.map(|link| self.links[link as usize]);
            let found = backpointers.binary_search_by_key(&stream, |(stream, _)| *stream).ok();
            let found = found.filter(|_| before.is_none_or(|link| link.stretch < first));
            self.links.push(StreamLink {
                stretch: self.list.len(),
                earlier,
                reach: before.map_or(Offset(0), |link| link.reach).max(stretch.end()),
                clear_from: found.map_or(stretch.first, |at| backpointers[at].1),
            });
        }
    }

    /// How many stretches it has been given.
    pub(crate) fn len(&self) -> u32 {
        self.list.len()
    }

    /// Notes that it is durable as far as when it had this [length](OpenIndex::len).
    pub(crate) fn set_durable(&mut self, len: u32) {
        let mut ranges =
            (self.durable..len).map(|number| self.list.get(number).offsets()).peekable();
        while let Some(mut range) = ranges.next() {
            while let Some(next) = ranges.next_if(|next| next.start == range.end) {
                range.end = next.end;
            }
            self.held.insert(range);
        }
        self.durable = len;
    }

    /// The offsets that are durable.
    pub(crate) fn held(&self) -> &RangeSet<Offset> {
        &self.held
    }

    /// Whether it has any of these offsets, durable or not.
    pub(crate) fn meets(&self, offsets: &Range<Offset>) -> bool {
        // Most that are asked about are new, and above all of these.
        offsets.start < self.tail && self.by_offset.overlaps(offsets)
    }

    pub(crate) fn get(&self, offset: Offset) -> Option<EntryRecord> {
        EntryRecord::each_of(self.all_in(offset..offset.next()).next()?).next()
    }

    /// The entries in `range`, durable or not, in order of offset.
    fn all_in(&self, range: Range<Offset>) -> impl Iterator<Item = Stretch<'_>> {
        self.by_offset.overlapping(range.clone()).flat_map(move |(placed, numbers)| {
            let both = placed.start.max(range.start)..placed.end.min(range.end);
            self.list.clipped(numbers.clone(), both)
        })
    }

    /// A stream's links that reach above `offset`, and perhaps some others, the last first.
    fn links_above(&self, stream: StreamId, offset: Offset) -> impl Iterator<Item = StreamLink> {
        let link = |number: u32| self.links[number as usize];
        let last = self.by_stream.get(&stream).copied().map(link);
        iter::successors(last, move |it| it.earlier.map(link))
            .take_while(move |it| it.reach > offset)
    }

    /// The entries in `range` whose offsets are durable, of one stream or of all, in order.
    pub(crate) fn stretches(
        &self,
        range: Range<Offset>,
        stream: Option<StreamId>,
    ) -> Box<dyn Iterator<Item = Stretch<'_>> + '_> {
        match stream.map(|stream| (stream, stream.to_bytes())) {
            Some((stream, _)) if !self.has_replaced_any => {
                let links = self.links_above(stream, range.start);
                let durable = links.filter(|link| link.stretch < self.durable);
                let clipped = durable.filter_map(|link| self.list.get(link.stretch).clip(&range));
                let mut stretches = Vec::from_iter(clipped);
                stretches.sort_by_key(|stretch| stretch.first);
                Box::new(stretches.into_iter())
            }
            stream => Box::new(self.all_in(range).filter(move |stretch| {
                stream.is_none_or(|(_, id)| stretch.streams.contains(&id))
                    && self.held.contains(&stretch.first)
            })),
        }
    }

    /// Ranges that meet `range`, in which a stream was granted nothing. They are in no order.
    pub(crate) fn clear(
        &self,
        range: Range<Offset>,
        stream: StreamId,
    ) -> impl Iterator<Item = Range<Offset>> {
        let links = self.links_above(stream, range.start);
        let clear = links.map(|link| link.clear_from..self.list.get(link.stretch).first);
        clear.filter(move |clear| clear.start.max(range.start) < clear.end.min(range.end))
    }

    pub(crate) fn has_stream(&self, stream: StreamId) -> bool {
        self.by_stream.contains_key(&stream)
    }

    /// In no order.
    pub(crate) fn streams(&self) -> impl Iterator<Item = StreamId> {
        self.by_stream.keys().copied()
    }

    /// One past the highest offset.
    pub(crate) fn tail(&self) -> Offset {
        self.tail
    }

    /// The time of its latest entry.
    pub(crate) fn latest(&self) -> Timestamp {
        self.latest
    }

    /// The most bytes that the stored index can take with a further frame, unless that frame
    /// would give the segment more than it may have.
    pub(crate) fn stored_len_with(&self, frame: FrameShape, geometry: Geometry) -> Option<usize> {
        let fits = self.len() as usize + frame.stretches <= geometry.max_segment_stretches()
            && self.list.entries() + frame.entries <= Geometry::MAX_SEGMENT_ENTRIES;
        fits.then(|| SegmentIndex::max_len(self.table_len + frame.index_len))
    }

    /// The compact form. The same frames always give the same one.
    pub(crate) fn close(&self) -> SegmentIndex {
        SegmentIndex::new(self.all_in(Offset(0)..Offset::END).collect())
    }
}
