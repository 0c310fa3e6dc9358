//! One move: copies the survivors of some segments into one new segment.
//!
//! Until the copy is durable, the shard serves the victims as if nothing were happening. Then one
//! [`CatalogChange::Moved`] adds the copy and frees them, so no crash finds both or neither.
//! Meanwhile:
//!
//! | What happens | Why the move is still right |
//! |---|---|
//! | a trim | Marks apply to the copy as they do to the victims, which are not freed under it. |
//! | a repair | The copy ranks only as high as its victims, so the repair wins. |
//! | a discard | The move is given up. |

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;

use milonga_protocol::wire::Offset;

use super::batch::SurvivorBatch;
use super::workspace::MoveWorkspace;
use crate::shard::indexes::Indexes;
use crate::shard::lookup::{Lookup, find};
use crate::shard::purpose::WritePurpose;
use crate::shard::storage::ShardStorage;
use crate::store::catalog::{CatalogChange, Moving};
use crate::store::index::SegmentIndex;
use crate::store::packer::{Packer, placeholder, shape_alone, space_for};
use crate::store::record::EntryRecord;
use crate::store::segment::{Segment, SegmentId, SegmentPlace};

/// A frame is written once it has this many bytes.
const FRAME: usize = 1 << 20;

#[derive(Default)]
enum MoveStage {
    #[default]
    Copying,
    /// Its last frame and its index are being written.
    Indexing,
    /// The journal is being told.
    Committing,
}

#[derive(Default)]
pub(super) struct Move {
    stage: MoveStage,
    rank: SegmentId,
    /// The victims that it has not finished. The first is being copied.
    victims: VecDeque<SegmentId>,
    emptied: Vec<SegmentId>,
    /// The victim and the offset at which the copy ran out of room.
    cut: Option<(SegmentId, Offset)>,
    /// The first victim's index, and the offset from which its survivors are not yet in a batch.
    source: Option<(Arc<SegmentIndex>, Offset)>,
    pub(super) batch: SurvivorBatch,
    /// None until there is a survivor to write.
    packer: Option<Packer>,
    copy: Option<(Segment, Arc<SegmentIndex>)>,
    /// The reads and writes in flight, and when the first began.
    ios: usize,
    began: Option<Instant>,
    /// Whether it has passed over a victim that lacks entries.
    pub(super) skipped: bool,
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
        self.ios > 0 || matches!(self.stage, MoveStage::Committing)
    }

    /// Takes one step. Breaks if the move is given up, or has found nothing to do.
    pub(super) fn advance(
        &mut self,
        now: Instant,
        storage: &mut ShardStorage,
        indexes: &mut Indexes,
        workspace: &mut MoveWorkspace,
    ) -> ControlFlow<()> {
        if self.spoiled || storage.commits.has_discard() {
            return ControlFlow::Break(());
        }
        match (&self.stage, self.victims.front()) {
            (MoveStage::Copying, Some(&victim)) if self.cut.is_none() => {
                self.copy_some(storage, indexes, workspace, victim)
            }
            (MoveStage::Copying, _) => self.write_last(storage, workspace),
            _ if self.copy.is_none() && self.emptied.is_empty() => return ControlFlow::Break(()),
            _ => self.commit(storage),
        }
        self.began = Some(now);
        ControlFlow::Continue(())
    }

    /// A read or a write has ended. If it was the step's last, returns when that began.
    pub(super) fn io_ended(&mut self) -> Option<Instant> {
        self.ios -= 1;
        self.began.filter(|_| self.ios == 0)
    }

    fn copy_some(
        &mut self,
        storage: &mut ShardStorage,
        indexes: &mut Indexes,
        workspace: &mut MoveWorkspace,
        victim: SegmentId,
    ) {
        let Some((index, unread)) = &mut self.source else {
            if let Some(index) = workspace.await_index(indexes, victim) {
                self.open_victim(storage, victim, index);
            }
            return;
        };
        if !self.batch.0.is_empty() {
            return self.pack_batch(storage, indexes, workspace, victim);
        }
        let survivors = storage.catalog.survivors(index, *unread).flat_map(EntryRecord::each_of);
        self.batch = SurvivorBatch::take(survivors);
        if let Some(end) = self.batch.end() {
            *unread = end;
            let zone = storage.catalog.segments[&victim].place.zone;
            self.ios += self.batch.read(storage, zone);
        } else {
            self.source = None;
            self.emptied.extend(self.victims.pop_front());
            workspace.held.clear();
        }
    }

    fn open_victim(
        &mut self,
        storage: &mut ShardStorage,
        victim: SegmentId,
        index: Arc<SegmentIndex>,
    ) {
        if index.partial {
            storage.catalog.weigh(victim, &index);
            self.skipped = true;
            self.victims.pop_front();
        } else {
            self.source = Some((index, Offset(0)));
        }
    }

    /// Packs in order of offset, so that one offset can say how much of a victim was copied.
    fn pack_batch(
        &mut self,
        storage: &mut ShardStorage,
        indexes: &mut Indexes,
        workspace: &mut MoveWorkspace,
        victim: SegmentId,
    ) {
        self.batch.finish();
        while let Some((record, body)) = self.batch.0.front_mut() {
            let offset = record.offset;
            let body = match body.take() {
                None => match find(&storage.catalog, &mut indexes.cache, &workspace.held, offset) {
                    Lookup::NeedsIndex(it) => return drop(workspace.await_index(indexes, it)),
                    Lookup::At(repaired) if repaired.segment != victim => None,
                    _ => {
                        storage.count_corrupt_entry(offset);
                        Some(placeholder(record))
                    }
                },
                intact => intact,
            };
            if let Some(body) = body {
                if self.packer.is_none() {
                    let place = place_copy(storage, space_for(shape_alone(record, &body)));
                    self.packer = place.map(|place| Packer::new(storage.config.superblock, place));
                }
                if !self.packer.as_mut().is_some_and(|packer| packer.add(record, &body)) {
                    self.cut = Some((victim, offset));
                    return;
                }
            }
            self.batch.0.pop_front();
            if self.packer.as_ref().is_some_and(|packer| packer.frame_len() >= FRAME) {
                return self.write_frame(storage, workspace);
            }
        }
    }

    fn write_frame(&mut self, storage: &mut ShardStorage, workspace: &mut MoveWorkspace) {
        let Some(packer) = self.packer.as_mut().filter(|it| it.frame_len() > 0) else { return };
        let position = storage.locate(packer.place.zone, packer.end);
        let mut buffer = storage.disk.write_buffer(packer.frame_len());
        packer.encode_frame(&mut buffer);
        workspace.moved_bytes += buffer.len() as u64;
        storage.disk.write(position, buffer, WritePurpose::Copy);
        self.ios += 1;
    }

    fn write_last(&mut self, storage: &mut ShardStorage, workspace: &mut MoveWorkspace) {
        self.stage = MoveStage::Indexing;
        self.write_frame(storage, workspace);
        let Some(packer) = &self.packer else { return };
        let index = packer.index();
        let encoded = index.encode();
        let Some(segment) = Segment::new(packer.place, packer.end, &index, &encoded) else {
            return;
        };
        workspace.moved_bytes += u64::from(segment.end() - packer.end);
        let position = storage.locate(packer.place.zone, packer.end);
        storage.disk.write_bytes(position, &encoded, WritePurpose::Copy);
        self.ios += 1;
        self.copy = Some((Segment { rank: self.rank, ..segment }, Arc::new(index)));
    }

    fn commit(&mut self, storage: &mut ShardStorage) {
        self.stage = MoveStage::Committing;
        let copy = self.copy.as_ref();
        let copy = copy.map(|(segment, index)| storage.catalog.listing(segment.clone(), index));
        let change = Moving { copy, emptied: self.emptied.clone(), cut: self.cut };
        storage.commits.push(CatalogChange::Moved(Box::new(change)), None);
    }

    /// The catalog has the copy, and no longer the victims.
    pub(super) fn committed(&mut self, storage: &mut ShardStorage, indexes: &mut Indexes) {
        if let Some((segment, index)) = self.copy.take() {
            storage.catalog.weigh(segment.place.id, &index);
            indexes.cache.insert(segment.place.id, index);
            storage.catalog.zones_mut().set_frontier(segment.place.zone, segment.end());
        }
        self.cut.into_iter().for_each(|(victim, _)| indexes.cache.remove(victim));
    }

    /// Lets go of what it held, whether or not it was committed.
    pub(super) fn end(self, storage: &mut ShardStorage, workspace: &mut MoveWorkspace) {
        if let Some(packer) = self.packer {
            storage.catalog.zones_mut().end_copy(packer.place.zone);
        }
        workspace.held.clear();
    }
}

/// Occupies a place of at least `len` bytes.
fn place_copy(storage: &mut ShardStorage, len: usize) -> Option<SegmentPlace> {
    let (zone_bytes, catalog) = (storage.geometry().zone_bytes, &mut storage.catalog);
    let (zone, start) = catalog.zones_mut().begin_copy(len, zone_bytes)?;
    assert!(catalog.is_vacant(zone, start), "a copy overwrites no segment that lives");
    Some(SegmentPlace { id: catalog.next_moved, zone, start })
}
