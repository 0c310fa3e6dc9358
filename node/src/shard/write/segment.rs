//! Group commit: from accepted writes to frames, and from frames to segments.
//!
//! No timer waits for company. A frame goes out as soon as the drive is idle, and what arrives
//! meanwhile makes the next one. Frames are acknowledged in the order in which they were issued.

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use milonga_protocol::wire::{Offset, UnitAck};

use super::pending::{AcceptedWrite, PendingWrites};
use crate::shard::context::ShardContext;
use crate::shard::disk::CompletedWrite;
use crate::shard::durable::{Durable, WriteQueue};
use crate::shard::purpose::WritePurpose;
use crate::shard::reply_to::ReplyTo;
use crate::shard::storage::ShardStorage;
use crate::store::Geometry;
use crate::store::catalog::{Catalog, CatalogChange, Zones};
use crate::store::frame::{self, DurableMark, FrameShape, Origin};
use crate::store::index::SegmentIndex;
use crate::store::open_index::OpenIndex;
use crate::store::packer::space_for;
use crate::store::segment::{EntryLocation, Segment, SegmentPlace};

/// Frames in flight.
const MAX_FRAMES: usize = 4;
/// A frame joins others in flight only if it has this many bytes, so that its header block and
/// its flush are spread over enough entries.
const MIN_EXTRA_FRAME: usize = 256 << 10;
/// A frame takes no more entries once it has this many bytes.
const MAX_FRAME: usize = 2 << 20;
/// How long writes wait for a zone to be freed before they take one of the reserve.
const MAX_STALL: Duration = Duration::from_secs(1);

/// Who waits to hear of some offsets in a frame, and what.
type FramedWrite = (ReplyTo, (Range<Offset>, UnitAck));

enum SegmentPhase {
    Filling,
    /// Its index is being written, with its last frames.
    Indexing {
        index: Arc<SegmentIndex>,
        segment: Option<Segment>,
        done: bool,
    },
    /// The journal is being told.
    Closing(Arc<SegmentIndex>),
}

struct OpenSegment {
    place: SegmentPlace,
    /// It includes the frames in flight, whose offsets are still pending.
    index: OpenIndex,
    phase: SegmentPhase,
    /// The last frame that has been acknowledged.
    last_durable: Option<Durable<Range<u32>>>,
    /// Whether the last frame has entries, which no later frame has yet called durable.
    needs_mark: bool,
    ends_early: bool,
}

impl OpenSegment {
    /// Everything below is durable.
    fn durable_end(&self) -> u32 {
        self.last_durable.as_ref().map_or(self.place.start, |frame| frame.end)
    }
}

/// A frame's bytes of the zone, and the length of the index that ends with it.
type FrameExtent = (Range<u32>, u32);

pub(crate) struct SegmentWriter {
    open: Option<OpenSegment>,
    /// Whether the journal is being told of a new segment.
    opening: bool,
    /// While writes wait for a zone to be freed, when they will stop.
    stalled_until: Option<Instant>,
    /// The zone in use, and its first unused byte.
    cursor: Option<(u32, u32)>,
    /// Whether compaction may empty that zone. The next segment then goes there only rather than
    /// into the reserve.
    is_leaving: bool,
    frames: WriteQueue<(FrameExtent, Vec<FramedWrite>)>,
    /// Changes that must find every entry in a closed segment.
    after_close: Vec<(CatalogChange, ReplyTo)>,
}

impl SegmentWriter {
    pub(super) fn new(catalog: &Catalog) -> Self {
        Self {
            open: None,
            opening: false,
            stalled_until: None,
            cursor: catalog.appended_frontier(),
            is_leaving: false,
            frames: WriteQueue::new(),
            after_close: Vec::new(),
        }
    }

    /// Unless a segment is open, opens one for the first queued write. Returns the writes that fit
    /// nowhere.
    pub(super) fn open_next(
        &mut self,
        now: Instant,
        storage: &mut ShardStorage,
        pending: &mut PendingWrites,
        may_stall: bool,
    ) -> Vec<AcceptedWrite> {
        let mut refused = Vec::new();
        let is_closing = |open: &OpenSegment| matches!(open.phase, SegmentPhase::Closing(_));
        if self.opening || !self.open.as_ref().is_none_or(is_closing) {
            return refused;
        }
        for (change, reply_to) in self.after_close.drain(..) {
            storage.commits.push(change, Some(reply_to));
        }
        let deadline = self.stalled_until.take().unwrap_or(now + MAX_STALL);
        while storage.background_writes == 0
            && let Some(write) = pending.queue().front()
        {
            let (len, geometry) = (space_for(write.shape), storage.geometry());
            if may_stall && now < deadline && (self.is_leaving || !self.has_room(len, geometry)) {
                (self.stalled_until, self.is_leaving) = (Some(deadline), true);
                break;
            }
            let catalog = &mut storage.catalog;
            if let Some((zone, start)) = self.choose_place(len, geometry, catalog.zones_mut()) {
                assert!(catalog.is_vacant(zone, start), "a new segment overwrites none that lives");
                (self.cursor, self.is_leaving) = (Some((zone, start)), false);
                self.opening = true;
                // Until the catalog has the segment, this keeps compaction out of the zone.
                catalog.zones_mut().occupy(zone);
                let place = SegmentPlace { id: catalog.next_segment, zone, start };
                storage.commits.push(CatalogChange::Opened(place), None);
                break;
            }
            refused.extend(pending.dequeue());
        }
        refused
    }

    /// Where a segment of at least `len` bytes goes: in the rest of the zone in use, so that
    /// restarts waste no space, or else in the lowest free zone, which is the most likely to have
    /// been written before. Any other room comes before the reserve, which ends appends.
    fn choose_place(
        &self,
        len: usize,
        geometry: Geometry,
        zones: &mut Zones,
    ) -> Option<(u32, u32)> {
        let own = self.cursor.filter(|_| self.has_room(len, geometry));
        let free = zones.free.first().map(|zone| (*zone, 0));
        match zones.free.len() > Geometry::RESERVED_ZONES {
            true => own.filter(|_| !self.is_leaving).or(free),
            false => own.or_else(|| zones.yield_frontier(len, geometry.zone_bytes)).or(free),
        }
    }

    fn has_room(&self, len: usize, geometry: Geometry) -> bool {
        len <= self.room(geometry) as usize
    }

    /// The catalog has the new segment.
    pub(crate) fn opened(&mut self, storage: &mut ShardStorage, place: SegmentPlace) {
        assert!(self.open.is_none() && self.frames.is_empty(), "one segment is open at a time");
        storage.catalog.zones_mut().vacate(place.zone);
        self.open = Some(OpenSegment {
            place,
            index: OpenIndex::default(),
            phase: SegmentPhase::Filling,
            last_durable: None,
            needs_mark: false,
            ends_early: false,
        });
        self.opening = false;
    }

    /// Writes the frames that are due, and closes the segment when it takes no more.
    pub(super) fn write_frames(
        &mut self,
        cx: &mut impl ShardContext,
        storage: &mut ShardStorage,
        pending: &mut PendingWrites,
        is_stopping: bool,
    ) {
        while let Some(&OpenSegment { ends_early, .. }) = self.filling() {
            let (in_flight, is_empty) = (self.frames.len(), pending.queue().is_empty());
            if (is_stopping && is_empty) || ends_early || self.holds_changes() {
                self.write_index(storage);
            } else if is_empty
                || in_flight >= MAX_FRAMES
                || (in_flight > 0 && pending.queued_bytes() < MIN_EXTRA_FRAME)
            {
                break;
            } else {
                match self.plan_frame(storage.geometry(), pending) {
                    0 => self.write_index(storage),
                    count => {
                        let writes = Vec::from_iter((0..count).map_while(|_| pending.dequeue()));
                        let early = writes.iter().filter(|it| it.write.says_taken);
                        early.for_each(|it| cx.say_taken(&it.reply_to));
                        self.write_frame(storage, writes);
                    }
                }
            }
        }
        self.close(storage);
    }

    /// How many of the queued writes make a frame.
    fn plan_frame(&self, geometry: Geometry, pending: &PendingWrites) -> usize {
        let mut shape = FrameShape::default();
        let fits = |write: &&AcceptedWrite| {
            let is_first = shape.entries == 0;
            shape = shape + write.shape;
            self.fits(geometry, shape) && (is_first || shape.len() <= MAX_FRAME)
        };
        pending.queue().iter().take_while(fits).count()
    }

    /// Whether the open segment has room for a frame, and then for its index.
    fn fits(&self, geometry: Geometry, shape: FrameShape) -> bool {
        let index_len = self.filling().and_then(|open| open.index.stored_len_with(shape, geometry));
        index_len.is_some_and(|index_len| self.has_room(shape.len() + index_len, geometry))
    }

    fn write_frame(&mut self, storage: &mut ShardStorage, writes: Vec<AcceptedWrite>) {
        let (open, (zone, position)) =
            self.open.as_mut().zip(self.cursor).expect("a frame has an open segment");
        let shape = writes.iter().fold(FrameShape::default(), |shape, write| shape + write.shape);
        let end = position + shape.len() as u32;
        assert!(
            zone == open.place.zone && position >= open.durable_end(),
            "a frame goes after all that its segment has acknowledged"
        );
        assert!(end <= storage.geometry().zone_bytes, "a frame stays in its zone");
        let origin =
            Origin { salt: storage.config.superblock.salt, segment: open.place.id, position };
        let mark = DurableMark { durable: open.durable_end(), tail: open.index.tail() };
        let (mut buffer, batches) =
            (storage.disk.write_buffer(shape.len()), writes.iter().map(|it| &it.write.batch));
        frame::encode(&mut buffer, origin, mark, batches, |number, stretches| {
            open.index.insert(stretches, &writes[number].write.backpointers);
        });
        open.needs_mark = !writes.is_empty();
        self.cursor = Some((zone, end));
        let framed = writes.into_iter().map(|it| (it.reply_to, (it.offsets, it.ack))).collect();
        let write = storage.disk.write(storage.locate(zone, position), buffer, WritePurpose::Frame);
        self.frames.push([write], ((position..end, open.index.len()), framed));
    }

    /// Writes an empty frame, whose mark lets recovery tell damage to the last one from a tear.
    pub(super) fn mark_last_frame(&mut self, storage: &mut ShardStorage) {
        let empty = FrameShape::default();
        if self.filling().is_some_and(|it| it.needs_mark) && self.fits(storage.geometry(), empty) {
            self.write_frame(storage, Vec::new());
        }
    }

    /// Gives `acknowledge` the writes of each frame that has now landed, after all before it.
    pub(super) fn frame_written(
        &mut self,
        written: CompletedWrite,
        mut acknowledge: impl FnMut(Durable<FramedWrite>),
    ) {
        self.frames.complete(written);
        while let Some((frame, mut writes)) = self.frames.pop().map(Durable::unzip) {
            let open = self.open.as_mut().expect("a segment is open until its frames land");
            let ((frame, indexed), expected) = (frame.unzip(), open.durable_end());
            assert_eq!(frame.start, expected, "frames are acknowledged in order, with no gap");
            open.last_durable = Some(frame);
            open.index.set_durable(*indexed);
            writes.drain().for_each(&mut acknowledge);
        }
    }

    fn write_index(&mut self, storage: &mut ShardStorage) {
        let (Some(open), Some((zone, position))) = (&mut self.open, self.cursor) else { return };
        let index = Arc::new(open.index.close());
        let encoded = index.encode();
        let segment = Segment::new(open.place, position, &index, &encoded);
        let end = segment.as_ref().map(Segment::end);
        open.phase = SegmentPhase::Indexing { index, segment, done: end.is_none() };
        if let Some(end) = end {
            assert!(end <= storage.geometry().zone_bytes, "an index stays in its zone");
            self.cursor = Some((zone, end));
            let position = storage.locate(zone, position);
            storage.disk.write_bytes(position, &encoded, WritePurpose::ClosingIndex);
        }
    }

    pub(crate) fn index_written(&mut self) {
        if let Some(OpenSegment { phase: SegmentPhase::Indexing { done, .. }, .. }) = &mut self.open
        {
            *done = true;
        }
    }

    /// Tells the journal, once the index and all the frames have landed.
    fn close(&mut self, storage: &mut ShardStorage) {
        if let Some(open) = &mut self.open
            && let SegmentPhase::Indexing { index, segment, done: true } = &mut open.phase
            && self.frames.is_empty()
        {
            let closing = storage.catalog.closing(storage.owner(), mem::take(segment), index);
            closing.into_iter().for_each(|change| storage.commits.push(change, None));
            open.phase = SegmentPhase::Closing(index.clone());
        }
    }

    /// The journal has closed the open segment. Returns its index.
    pub(crate) fn closed(&mut self) -> Option<Arc<SegmentIndex>> {
        let open = self.open.take()?;
        if let SegmentPhase::Closing(index) = open.phase { Some(index) } else { None }
    }

    /// Closes the open segment, though it has room.
    pub(crate) fn close_early(&mut self) {
        self.open.iter_mut().for_each(|open| open.ends_early = true);
    }

    /// Closes it, and makes the zone in use one that compaction can empty.
    pub(crate) fn leave_zone(&mut self, zones: &mut Zones) {
        self.close_early();
        zones.thinned.extend(self.zone());
        self.is_leaving = true;
    }

    /// Closes it, and then commits `change`.
    pub(crate) fn commit_after_close(&mut self, change: CatalogChange, to: ReplyTo) {
        self.after_close.push((change, to));
    }

    /// Whether a change is waiting for the open segment to close.
    pub(super) fn holds_changes(&self) -> bool {
        !self.after_close.is_empty()
    }

    /// Leaves the zone in use if all in it has been freed, since compaction may take it.
    pub(crate) fn leave_free_zone(&mut self, catalog: &Catalog) {
        self.cursor.take_if(|(zone, _)| catalog.zones.free.contains(zone));
    }

    /// The open segment, if it takes frames.
    fn filling(&self) -> Option<&OpenSegment> {
        self.open.as_ref().filter(|open| matches!(open.phase, SegmentPhase::Filling))
    }

    /// Where the open segment has an offset that is not pending.
    pub(super) fn locate(&self, offset: Offset) -> Option<Durable<EntryLocation>> {
        let OpenSegment { place, index, last_durable, .. } = self.open.as_ref()?;
        let at = EntryLocation { segment: place.id, zone: place.zone, record: index.get(offset)? };
        let durable = last_durable.as_ref().and_then(|frame| frame.locate(at));
        Some(durable.expect("an offset is pending until its frame is durable"))
    }

    /// The open segment.
    pub(crate) fn index(&self) -> Option<(SegmentPlace, &OpenIndex)> {
        self.open.as_ref().map(|open| (open.place, &open.index))
    }

    /// Where its durable frames end.
    pub(crate) fn durable_end(&self) -> Option<(SegmentPlace, u32)> {
        self.open.as_ref().map(|open| (open.place, open.durable_end()))
    }

    /// One past the highest offset in those frames.
    pub(crate) fn durable_tail(&self) -> Offset {
        let last = self.open.as_ref().and_then(|open| open.index.held().last());
        last.map_or(Offset(0), |last| last.end)
    }

    /// The zone in use, unless it is being left.
    pub(crate) fn zone(&self) -> Option<u32> {
        self.cursor.filter(|_| !self.is_leaving).map(|(zone, _)| zone)
    }

    /// The same, and where its durable bytes end. None while a segment is being opened.
    pub(crate) fn durable_cursor(&self) -> Option<(u32, u32)> {
        let (zone, next) = self.cursor.filter(|_| !self.is_leaving && !self.opening)?;
        Some((zone, self.open.as_ref().map_or(next, OpenSegment::durable_end)))
    }

    /// Its unused bytes.
    pub(crate) fn room(&self, geometry: Geometry) -> u32 {
        self.cursor.map_or(0, |(_, next)| geometry.zone_bytes - next)
    }

    pub(crate) fn stalled_until(&self) -> Option<Instant> {
        self.stalled_until
    }

    pub(super) fn is_idle(&self) -> bool {
        self.frames.is_empty() && !self.opening
    }

    pub(super) fn abandon(&mut self) -> impl Iterator<Item = ReplyTo> {
        let framed = self.frames.abandon().flat_map(|(_, writes)| writes).map(|(to, _)| to);
        framed.chain(self.after_close.drain(..).map(|(_, to)| to))
    }
}
