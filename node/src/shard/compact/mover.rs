//! One move: copies the survivors of some segments into one new segment.
//!
//! Until the copy is durable, the shard serves the victims as if nothing were happening. Then one
//! [`Change::Moved`] adds the copy and frees them, so no crash finds both or neither. Meanwhile:
//!
//! | What happens | Why the move is still right |
//! |---|---|
//! | a trim | Marks apply to the copy as they do to the victims, which are not freed under it. |
//! | a repair | The copy ranks only as high as its victims, so the repair wins. |
//! | a discard | The move is given up. |

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use milonga_protocol::wire::{Entry, Offset};

use super::Shard;
use super::batch::Batch;
use crate::router::Cx;
use crate::shard::disk::Purpose;
use crate::shard::lookup::{Lookup, find};
use crate::shard::writer::space_for;
use crate::store::catalog::{Change, Moving};
use crate::store::frame::Record;
use crate::store::index::Index;
use crate::store::packer::{Packer, stand_in};
use crate::store::segment::{Place, Segment, SegmentId};

/// A frame is written once it has this many bytes.
const FRAME: usize = 1 << 20;

#[derive(Default)]
enum Stage {
    #[default]
    Copying,
    /// Its last frame and its index are being written.
    Indexing,
    /// The journal is being told.
    Committing,
}

#[derive(Default)]
pub(super) struct Move {
    stage: Stage,
    rank: SegmentId,
    /// The victims that it has not finished. The first is being copied.
    victims: VecDeque<SegmentId>,
    emptied: Vec<SegmentId>,
    /// The victim and the offset at which the copy ran out of room.
    cut: Option<(SegmentId, Offset)>,
    /// The first victim's index, and its survivors that are not yet in a batch.
    source: Option<(Arc<Index>, VecDeque<Record>)>,
    batch: Batch,
    /// None until there is a survivor to write.
    packer: Option<Packer>,
    copy: Option<(Segment, Arc<Index>)>,
    /// The I/Os in flight, and when the first began.
    ios: usize,
    began: Option<Instant>,
    pub(super) spoiled: bool,
}

impl Move {
    pub(super) fn new(victims: Vec<SegmentId>, rank: SegmentId) -> Self {
        Self { victims: victims.into(), rank, ..Self::default() }
    }

    pub(super) fn has(&self, segment: SegmentId) -> bool {
        self.victims.contains(&segment) || self.emptied.contains(&segment)
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.ios > 0 || matches!(self.stage, Stage::Committing)
    }
}

impl Shard {
    pub(super) fn advance_move(&mut self, cx: Cx, mut moving: Move) {
        if moving.spoiled || self.commits.has_discard() {
            return self.end_move(moving);
        }
        match (&moving.stage, moving.victims.front()) {
            (Stage::Copying, Some(&victim)) if moving.cut.is_none() => {
                self.copy_some(cx, &mut moving, victim)
            }
            (Stage::Copying, _) => self.write_last(cx, &mut moving),
            _ if moving.copy.is_none() && moving.emptied.is_empty() => {
                return self.end_move(moving);
            }
            _ => self.commit_move(&mut moving),
        }
        moving.began = Some(cx.now());
        self.compactor.moving = Some(moving);
    }

    fn copy_some(&mut self, cx: Cx, moving: &mut Move, victim: SegmentId) {
        let Some((index, unread)) = &mut moving.source else {
            return self.open_victim(moving, victim);
        };
        if !moving.batch.0.is_empty() {
            let index = index.clone();
            self.pack_batch(cx, moving, victim, &index);
        } else if !unread.is_empty() {
            moving.batch = Batch::take(unread);
            moving.batch.parts().into_iter().for_each(|part| self.read_part(moving, part));
        } else {
            moving.source = None;
            moving.emptied.extend(moving.victims.pop_front());
            self.compactor.indexes.clear();
        }
    }

    fn open_victim(&mut self, moving: &mut Move, victim: SegmentId) {
        let Some(index) = self.await_index(victim) else { return };
        if index.partial {
            self.catalog.weigh(victim, &index);
            self.compactor.review();
            moving.victims.pop_front();
        } else {
            let unread = self.catalog.survivors(&index).map(|(record, _)| record).collect();
            moving.source = Some((index, unread));
        }
    }

    fn read_part(&mut self, moving: &mut Move, part: Range<usize>) {
        let zone = self.catalog.segments[&moving.victims[0]].place.zone;
        let extent = moving.batch.extent(part.clone());
        if extent.is_empty() {
            moving.batch.fill(part, &[]);
        } else {
            moving.ios += 1;
            self.disk.read(self.locate(zone, extent.start), extent.len(), Purpose::Survivors(part));
        }
    }

    pub(in crate::shard) fn survivors_read(
        &mut self,
        now: Instant,
        part: Range<usize>,
        bytes: Option<&[u8]>,
    ) {
        let Some(mut moving) = self.compactor.moving.take() else { return };
        match bytes {
            Some(bytes) => moving.batch.fill(part, bytes),
            // One bad block fails a whole read, and must not cost the entries around it.
            None if part.len() > 1 => part.for_each(|it| self.read_part(&mut moving, it..it + 1)),
            None => {}
        }
        self.compactor.moving = Some(moving);
        self.move_io_ended(now);
    }

    pub(in crate::shard) fn move_io_ended(&mut self, now: Instant) {
        let Some(moving) = &mut self.compactor.moving else { return };
        moving.ios -= 1;
        if let (0, Some(began)) = (moving.ios, moving.began) {
            self.compactor.rest(began, now);
        }
    }

    /// Packs in order of offset, so that one offset can say how much of a victim was copied.
    fn pack_batch(&mut self, cx: Cx, moving: &mut Move, victim: SegmentId, index: &Index) {
        moving.batch.finish();
        while let Some((record, body)) = moving.batch.0.front().cloned() {
            let Record { offset, stamp, linked, checksum, .. } = record;
            let entry = match body {
                Some(body) => Some(Entry { stamp, linked, checksum, body }),
                None => match find(&self.catalog, &mut self.cache, &self.compactor.indexes, offset)
                {
                    Lookup::NeedsIndex(segment) => return drop(self.await_index(segment)),
                    Lookup::At(repaired) if repaired.segment != victim => None,
                    _ => {
                        self.note_corrupt(offset);
                        Some(stand_in(&record, &index.streams_of(offset)))
                    }
                },
            };
            if entry.is_some_and(|entry| !self.pack(moving, offset, entry)) {
                moving.cut = Some((victim, offset));
                return;
            }
            moving.batch.0.pop_front();
            if moving.packer.as_ref().is_some_and(|packer| packer.frame_len() >= FRAME) {
                return self.write_moved_frame(cx, moving);
            }
        }
    }

    fn pack(&mut self, moving: &mut Move, offset: Offset, entry: Entry) -> bool {
        if moving.packer.is_none() {
            let place = self.place_copy(space_for(&entry));
            moving.packer = place.map(|place| Packer::new(self.setup.superblock, place));
        }
        moving.packer.as_mut().is_some_and(|packer| packer.add(offset, entry))
    }

    /// Occupies a place of at least `len` bytes: after the last copy, or else in the spare.
    fn place_copy(&mut self, len: usize) -> Option<Place> {
        let zone_bytes = self.geometry().zone_bytes;
        let frontier = self.catalog.moved_frontier();
        let (zone, start) =
            frontier.filter(|(_, end)| len <= (zone_bytes - end) as usize).or_else(|| {
                self.compactor.take_spare(&mut self.catalog);
                Some((self.compactor.spare?, 0))
            })?;
        assert!(self.catalog.is_vacant(zone, start), "a copy overwrites no segment that lives");
        self.catalog.zones.occupy(zone);
        Some(Place { id: self.catalog.next_moved, zone, start })
    }

    fn write_moved_frame(&mut self, cx: Cx, moving: &mut Move) {
        let Some(packer) = moving.packer.as_mut().filter(|it| it.frame_len() > 0) else { return };
        let position = self.locate(packer.place.zone, packer.end);
        let mut buffer = self.disk.write_buffer(packer.frame_len());
        packer.encode_frame(&mut buffer);
        self.compactor.moved_bytes += buffer.len() as u64;
        self.disk.write(cx, position, buffer, Purpose::Copy);
        moving.ios += 1;
    }

    fn write_last(&mut self, cx: Cx, moving: &mut Move) {
        moving.stage = Stage::Indexing;
        self.write_moved_frame(cx, moving);
        let Some(packer) = &moving.packer else { return };
        let index = packer.index();
        let encoded = index.encode();
        let Some(segment) = Segment::new(packer.place, packer.end, &index, &encoded) else {
            return;
        };
        self.compactor.moved_bytes += u64::from(segment.end() - packer.end);
        let position = self.locate(packer.place.zone, packer.end);
        self.disk.write_bytes(cx, position, &encoded, Purpose::Copy);
        moving.ios += 1;
        moving.copy = Some((Segment { rank: moving.rank, ..segment }, Arc::new(index)));
    }

    fn commit_move(&mut self, moving: &mut Move) {
        moving.stage = Stage::Committing;
        let copy = moving.copy.as_ref();
        let copy = copy.map(|(segment, index)| self.catalog.listing(segment.clone(), index));
        let change = Moving { copy, emptied: moving.emptied.clone(), cut: moving.cut };
        self.commits.push(Change::Moved(Box::new(change)), None);
    }

    /// The catalog has the copy, and no longer the victims.
    pub(in crate::shard) fn moved(&mut self, cx: Cx) {
        let Some(mut moving) = self.compactor.moving.take() else { return };
        if let Some((Segment { place, .. }, index)) = moving.copy.take() {
            self.catalog.weigh(place.id, &index);
            self.cache.insert(place.id, index);
            if self.compactor.spare.take_if(|spare| *spare == place.zone).is_some() {
                self.catalog.zones.vacate(place.zone);
            }
        }
        moving.cut.into_iter().for_each(|(victim, _)| self.cache.remove(victim));
        moving.emptied.iter().for_each(|victim| self.freed(cx, *victim));
        self.end_move(moving);
        self.compactor.review();
    }

    fn end_move(&mut self, moving: Move) {
        moving.packer.into_iter().for_each(|packer| self.catalog.zones.vacate(packer.place.zone));
        self.compactor.indexes.clear();
        self.reclaimer.review();
    }
}
