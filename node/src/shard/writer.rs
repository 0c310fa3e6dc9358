//! Group commit: from accepted writes to frames, and from frames to segments.
//!
//! No timer waits for company. A frame goes out as soon as the drive is idle, and what arrives
//! meanwhile makes the next one. Frames are acknowledged in the order in which they were issued.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use milonga_protocol::wire::{Entry, Offset, Refusal, Reply, Stamp};

use super::disk::Purpose;
use super::{Life, Shard};
use crate::router::{Asker, Cx};
use crate::store::catalog::{Catalog, Change};
use crate::store::frame::{self, Origin, Shape, Witness};
use crate::store::index::Index;
use crate::store::open_index::OpenIndex;
use crate::store::segment::{Place, Segment};

/// Frames in flight.
const MAX_FRAMES: usize = 4;
/// A frame joins others in flight only if it has this many bytes, so that its header block and
/// its flush are spread over enough entries.
const MIN_EXTRA_FRAME: usize = 256 << 10;
/// A frame takes no more entries once it has this many bytes.
const MAX_FRAME: usize = 2 << 20;

/// The bytes of a segment that holds only this entry.
pub(super) fn space_for(entry: &Entry) -> usize {
    let shape = Shape::default().with(entry);
    shape.len() + Index::max_len(shape.entries, shape.links)
}

type Acks = Vec<(Asker, Offset, Stamp)>;

struct FrameInFlight {
    position: u32,
    end: u32,
    done: bool,
    acks: Acks,
}

enum Phase {
    Filling,
    /// Its index is being written, with its last frames.
    Indexing {
        index: Arc<Index>,
        segment: Option<Segment>,
        done: bool,
    },
    /// The journal is being told.
    Closing(Arc<Index>),
}

struct Open {
    place: Place,
    /// It includes the frames in flight; the intake says which offsets those are.
    index: OpenIndex,
    phase: Phase,
    /// Everything below is durable.
    durable: u32,
    /// One past the highest offset there.
    durable_tail: Offset,
    /// Whether the last frame has entries, which no later frame has yet called durable.
    unwitnessed: bool,
    ends_early: bool,
}

pub(super) struct Writer {
    open: Option<Open>,
    /// Whether the journal is being told of a new segment.
    pub(super) opening: bool,
    /// The records of the last segment, which the next is likely to have too.
    last_records: usize,
    /// While writes wait for a zone to be freed, when they will stop.
    pub(super) stalled_until: Option<Instant>,
    /// The zone in use, and its first unused byte.
    pub(super) cursor: Option<(u32, u32)>,
    frames: VecDeque<FrameInFlight>,
    spare_acks: Vec<Acks>,
    /// Changes that must find every entry in a closed segment.
    after_close: Vec<(Change, Asker)>,
}

impl Writer {
    pub(super) fn new(catalog: &Catalog) -> Self {
        Self {
            last_records: 0,
            open: None,
            opening: false,
            stalled_until: None,
            cursor: catalog.appended_frontier(),
            frames: VecDeque::new(),
            spare_acks: Vec::new(),
            after_close: Vec::new(),
        }
    }

    /// The open segment.
    pub(super) fn index(&self) -> Option<(Place, &OpenIndex)> {
        self.open.as_ref().map(|open| (open.place, &open.index))
    }

    /// Where the open segment's durable frames end.
    pub(super) fn durable_end(&self) -> Option<(Place, u32)> {
        self.open.as_ref().map(|open| (open.place, open.durable))
    }

    /// One past the highest offset in those frames.
    pub(super) fn durable_tail(&self) -> Offset {
        self.open.as_ref().map_or(Offset(0), |open| open.durable_tail)
    }

    /// Closes the open segment, though it has room.
    pub(super) fn close_early(&mut self) {
        self.open.iter_mut().for_each(|open| open.ends_early = true);
    }

    /// The zone in use.
    pub(super) fn zone(&self) -> Option<u32> {
        self.cursor.map(|(zone, _)| zone)
    }

    /// Leaves the zone in use if all in it has been freed, since compaction may take it.
    pub(super) fn leave_free_zone(&mut self, catalog: &Catalog) {
        self.cursor.take_if(|(zone, _)| catalog.zones.free.contains(zone));
    }

    /// The unused bytes of the zone in use.
    pub(super) fn room(&self, zone_bytes: u32) -> u32 {
        self.cursor.map_or(0, |(_, next)| zone_bytes - next)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.frames.is_empty() && !self.opening
    }

    /// Whether a change is waiting for the open segment to close.
    pub(super) fn holds_changes(&self) -> bool {
        !self.after_close.is_empty()
    }

    pub(super) fn opened(&mut self, place: Place) {
        assert!(self.open.is_none() && self.frames.is_empty(), "one segment is open at a time");
        let index = OpenIndex::with_capacity(self.last_records);
        self.open = Some(Open {
            place,
            index,
            phase: Phase::Filling,
            durable: place.start,
            durable_tail: Offset(0),
            unwitnessed: false,
            ends_early: false,
        });
        self.opening = false;
    }

    /// The journal has closed the open segment. Returns its index.
    pub(super) fn closed(&mut self) -> Option<Arc<Index>> {
        let open = self.open.take()?;
        self.last_records = open.index.len();
        if let Phase::Closing(index) = open.phase { Some(index) } else { None }
    }

    pub(super) fn index_written(&mut self) {
        if let Some(Open { phase: Phase::Indexing { done, .. }, .. }) = &mut self.open {
            *done = true;
        }
    }

    pub(super) fn abandon(&mut self) -> impl Iterator<Item = Asker> {
        let acks = self.frames.drain(..).flat_map(|frame| frame.acks).map(|(asker, ..)| asker);
        acks.chain(self.after_close.drain(..).map(|(_, asker)| asker))
    }

    /// The open segment, if it takes frames.
    fn filling(&self) -> Option<&Open> {
        self.open.as_ref().filter(|open| matches!(open.phase, Phase::Filling))
    }
}

impl Shard {
    /// Commits `change` once the segment that is open now has been closed.
    pub(super) fn commit_after_close(&mut self, change: Change, asker: Asker) {
        self.writer.after_close.push((change, asker));
    }

    pub(super) fn write_frames(&mut self, cx: Cx) {
        if self.is_full() {
            self.refuse_queued_appends(cx);
        }
        while let Some(&Open { ends_early, .. }) = self.writer.filling() {
            let in_flight = self.writer.frames.len();
            let stopping = self.life == Life::Stopping && self.intake.queue.is_empty();
            if stopping || ends_early || !self.writer.after_close.is_empty() {
                self.write_index(cx);
            } else if self.intake.queue.is_empty()
                || in_flight >= MAX_FRAMES
                || (in_flight > 0 && self.intake.queued_bytes < MIN_EXTRA_FRAME)
            {
                break;
            } else {
                match self.plan_frame() {
                    shape if shape.entries > 0 => self.write_frame(cx, shape),
                    _ => self.write_index(cx),
                }
            }
        }
        self.close_segment();
        let is_closed =
            self.writer.open.as_ref().is_none_or(|open| matches!(open.phase, Phase::Closing(_)));
        if is_closed && !self.writer.opening {
            for (change, asker) in self.writer.after_close.drain(..) {
                self.commits.push(change, Some(asker));
            }
            self.open_segment(cx);
        }
    }

    fn refuse_queued_appends(&mut self, cx: Cx) {
        for _ in 0..self.intake.queue.len() {
            match self.intake.pop() {
                Some(write) if write.spares_reserve => {
                    self.conclude(cx, write.asker, write.offset, Refusal::Full.into())
                }
                Some(write) => self.intake.push(write),
                None => {}
            }
        }
    }

    /// Whether the open segment has room for a frame, and then for its index.
    fn fits(&self, shape: Shape) -> bool {
        let room = self.writer.room(self.geometry().zone_bytes) as usize;
        let most = self.geometry().max_segment_entries();
        let index_len =
            self.writer.filling().and_then(|open| open.index.stored_len_with(shape, most));
        index_len.is_some_and(|index_len| shape.len() + index_len <= room)
    }

    /// As many of the queued writes as make a frame.
    fn plan_frame(&self) -> Shape {
        let mut shape = Shape::default();
        for write in &self.intake.queue {
            let larger = shape.with(&write.entry);
            if !self.fits(larger) || (shape.entries > 0 && larger.len() > MAX_FRAME) {
                break;
            }
            shape = larger;
        }
        shape
    }

    fn write_frame(&mut self, cx: Cx, shape: Shape) {
        let (Some(open), Some((zone, position))) = (&mut self.writer.open, self.writer.cursor)
        else {
            return;
        };
        let origin = Origin { salt: self.setup.superblock.salt, segment: open.place.id, position };
        let witness = Witness { durable: open.durable, tail: open.index.tail() };
        let entries =
            self.intake.queue.iter().take(shape.entries).map(|write| (write.offset, &write.entry));
        let mut buffer = self.disk.write_buffer(shape.len());
        frame::encode(&mut buffer, origin, witness, shape, entries, |record, entry| {
            open.index.insert(record, entry.streams());
        });
        open.unwitnessed = shape.entries > 0;

        let mut acks = self.writer.spare_acks.pop().unwrap_or_default();
        let writes = (0..shape.entries).map_while(|_| self.intake.pop());
        acks.extend(writes.map(|write| (write.asker, write.offset, write.entry.stamp)));
        let end = position + shape.len() as u32;
        assert!(
            zone == open.place.zone && position >= open.durable,
            "a frame goes after all that its segment has acknowledged"
        );
        assert!(end <= self.setup.superblock.geometry.zone_bytes, "a frame stays in its zone");
        self.writer.frames.push_back(FrameInFlight { position, end, done: false, acks });
        self.writer.cursor = Some((zone, end));
        self.disk.write(cx, self.locate(zone, position), buffer, Purpose::Frame(position));
    }

    /// Writes an empty frame, whose mark lets recovery tell damage to the last one from a tear.
    pub(super) fn witness_last_frame(&mut self, cx: Cx) {
        if self.writer.filling().is_some_and(|open| open.unwitnessed) && self.fits(Shape::default())
        {
            self.write_frame(cx, Shape::default());
        }
    }

    pub(super) fn frame_written(&mut self, cx: Cx, position: u32) {
        self.writer
            .frames
            .iter_mut()
            .filter(|frame| frame.position == position)
            .for_each(|frame| frame.done = true);
        while let Some(FrameInFlight { position, end, mut acks, .. }) =
            self.writer.frames.pop_front_if(|frame| frame.done)
        {
            let open = self.writer.open.as_mut().expect("a segment is open until its frames land");
            assert_eq!(position, open.durable, "frames are acknowledged in order, with no gap");
            open.durable = end;
            open.durable_tail = acks
                .iter()
                .map(|(_, offset, _)| offset.next())
                .fold(open.durable_tail, Offset::max);
            if !acks.is_empty() {
                self.groomer.note_write(cx.now());
            }
            for (asker, offset, stamp) in acks.drain(..) {
                self.conclude(cx, asker, offset, Reply::Held(stamp));
            }
            self.writer.spare_acks.push(acks);
        }
    }

    fn write_index(&mut self, cx: Cx) {
        let (Some(open), Some((zone, position))) = (&mut self.writer.open, self.writer.cursor)
        else {
            return;
        };
        let index = Arc::new(open.index.close());
        let encoded = index.encode();
        let segment = Segment::new(open.place, position, &index, &encoded);
        let end = segment.as_ref().map(Segment::end);
        open.phase = Phase::Indexing { index, segment, done: end.is_none() };
        if let Some(end) = end {
            assert!(end <= self.setup.superblock.geometry.zone_bytes, "an index stays in its zone");
            self.writer.cursor = Some((zone, end));
            self.disk.write_bytes(cx, self.locate(zone, position), &encoded, Purpose::ClosingIndex);
        }
    }

    fn close_segment(&mut self) {
        let owner = self.owner();
        if let Some(open) = &mut self.writer.open
            && let Phase::Indexing { index, segment, done: true } = &mut open.phase
            && self.writer.frames.is_empty()
        {
            self.commits.push(self.catalog.closing(owner, mem::take(segment), index), None);
            open.phase = Phase::Closing(index.clone());
        }
    }
}
