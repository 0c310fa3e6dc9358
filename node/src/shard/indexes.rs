//! Loading the indexes of closed segments on demand, and rebuilding damaged ones from their frames.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use milonga_server::reactor::BLOCK;

use super::cache::{HeldIndexes, IndexCache};
use super::purpose::ReadPurpose;
use super::reply_to::ReplyTo;
use super::request::ShardRequest;
use super::storage::ShardStorage;
use crate::store::catalog::CatalogChange;
use crate::store::index::SegmentIndex;
use crate::store::scan::rebuild_index;
use crate::store::segment::SegmentId;

/// Indexes that are read at once.
const MAX_LOADS: usize = 4;

pub(super) struct Indexes {
    pub(super) cache: IndexCache,
    /// It changes when an index that was loaded earlier may have entries that are now left out.
    pub(super) generation: u32,
    /// The indexes that are queued or being read, each with the requests that need it.
    wanted: BTreeMap<SegmentId, Vec<ShardRequest>>,
    queued: VecDeque<SegmentId>,
    salvages: BTreeMap<SegmentId, Salvage>,
}

/// The frames of a segment, as far as they have been read.
struct Salvage {
    /// A block that cannot be read stays zero, and fails its checksum as any other damage does.
    frames: Vec<u8>,
    /// Bytes that are still being read.
    missing: usize,
}

pub(super) struct LoadedIndex {
    pub(super) segment: SegmentId,
    pub(super) index: Arc<SegmentIndex>,
    /// Those that wanted it, and now hold it.
    pub(super) requests: Vec<ShardRequest>,
}

/// The indexes of work that no request waits on. It loads one at a time, which leaves the drive to
/// readers.
#[derive(Default)]
pub(super) struct BackgroundIndexes {
    awaited: Option<SegmentId>,
    pub(super) held: HeldIndexes,
}

impl BackgroundIndexes {
    pub(super) fn is_waiting(&self) -> bool {
        self.awaited.is_some()
    }

    pub(super) fn load(&mut self, indexes: &mut Indexes, segment: SegmentId) {
        self.awaited = Some(segment);
        indexes.load(segment, None);
    }

    /// A load has ended: with the index, or because its segment was freed.
    pub(super) fn loaded(&mut self, segment: SegmentId, index: Option<&Arc<SegmentIndex>>) {
        if self.awaited.take_if(|awaited| *awaited == segment).is_some() {
            self.held.extend(index.map(|index| (segment, index.clone())));
        }
    }
}

impl Indexes {
    pub(super) fn new(cache_bytes: usize) -> Self {
        let (wanted, queued, salvages) = Default::default();
        Self { cache: IndexCache::new(cache_bytes), generation: 0, wanted, queued, salvages }
    }

    /// Has every index loaded again, since some of its entries may now be left out.
    pub(super) fn invalidate(&mut self) {
        self.cache.clear();
        self.generation = self.generation.wrapping_add(1);
    }

    pub(super) fn load(&mut self, segment: SegmentId, request: Option<ShardRequest>) {
        let requests = self.wanted.entry(segment).or_insert_with(|| {
            self.queued.push_back(segment);
            Vec::new()
        });
        requests.extend(request);
    }

    pub(super) fn start_loads(&mut self, storage: &mut ShardStorage) {
        while self.wanted.len() - self.queued.len() < MAX_LOADS
            && let Some(id) = self.queued.pop_front()
        {
            if let Some(it) = storage.catalog.segments.get(&id) {
                let purpose = ReadPurpose::Index(id);
                storage.read(it.place.zone, it.index_at, it.index_len as usize, purpose);
            }
        }
    }

    /// Forgets a segment that has been freed. Returns the requests that wanted its index.
    pub(super) fn forget(&mut self, id: SegmentId) -> Vec<ShardRequest> {
        self.cache.remove(id);
        self.queued.retain(|queued| *queued != id);
        self.salvages.remove(&id);
        self.wanted.remove(&id).unwrap_or_default()
    }

    pub(super) fn index_read(
        &mut self,
        storage: &mut ShardStorage,
        id: SegmentId,
        bytes: Option<&[u8]>,
    ) -> Option<LoadedIndex> {
        let segment = storage.catalog.segments.get(&id)?;
        if let Some(index) = bytes.and_then(|bytes| segment.decode_index(bytes)) {
            return Some(self.loaded(storage, id, index));
        }
        let path = &storage.config.path;
        tracing::warn!("{path}: the index of segment {} is corrupt; scanning its frames", id.0);
        storage.corruptions += 1;
        let len = (segment.index_at - segment.place.start) as usize;
        self.salvages.insert(id, Salvage { frames: vec![0; len], missing: len });
        read_frames(storage, id, 0..len);
        None
    }

    pub(super) fn frames_read(
        &mut self,
        storage: &mut ShardStorage,
        id: SegmentId,
        part: Range<usize>,
        bytes: Option<&[u8]>,
    ) -> Option<LoadedIndex> {
        let salvage = self.salvages.get_mut(&id)?;
        if let Some(bytes) = bytes {
            salvage.frames[part.clone()].copy_from_slice(bytes);
        } else if part.len() > BLOCK {
            // One bad block fails a whole read, and must not cost the entries around it.
            let middle = part.start + (part.len() / 2).next_multiple_of(BLOCK);
            read_frames(storage, id, part.start..middle);
            read_frames(storage, id, middle..part.end);
            return None;
        }
        salvage.missing -= part.len();
        if salvage.missing > 0 {
            return None;
        }
        let index = rebuild(storage, id, &self.salvages.remove(&id)?.frames)?;
        Some(self.loaded(storage, id, index))
    }

    fn loaded(
        &mut self,
        storage: &mut ShardStorage,
        id: SegmentId,
        index: SegmentIndex,
    ) -> LoadedIndex {
        if storage.catalog.segments.get(&id).is_some_and(|it| it.partial != index.partial) {
            storage.commits.push(CatalogChange::Partial(id, index.partial), None);
        }
        let index = Arc::new(storage.catalog.without_forgotten(id, index));
        self.cache.insert(id, index.clone());
        let mut requests = self.wanted.remove(&id).unwrap_or_default();
        requests.iter_mut().for_each(|request| request.indexes.push((id, index.clone())));
        LoadedIndex { segment: id, index, requests }
    }

    pub(super) fn abandon(&mut self) -> impl Iterator<Item = ReplyTo> {
        self.queued.clear();
        self.salvages.clear();
        mem::take(&mut self.wanted).into_values().flatten().map(|request| request.reply_to)
    }
}

fn read_frames(storage: &mut ShardStorage, id: SegmentId, part: Range<usize>) {
    let place = storage.catalog.segments[&id].place;
    let position = place.start + part.start as u32;
    storage.read(place.zone, position, part.len(), ReadPurpose::Salvage(id, part));
}

/// A segment's index, from its frames. One that is whole is stored again.
fn rebuild(storage: &mut ShardStorage, id: SegmentId, frames: &[u8]) -> Option<SegmentIndex> {
    let segment = storage.catalog.segments.get(&id)?.clone();
    let index = rebuild_index(frames, storage.config.superblock.salt, &segment);
    if index.partial {
        let path = &storage.config.path;
        tracing::error!("{path}: segment {} has lost entries; reads of them use the mirror", id.0);
    } else {
        let position = storage.locate(segment.place.zone, segment.index_at);
        let buffer = storage.disk.write_buffer_of(&index.encode());
        storage.write_in_background(position, buffer);
    }
    Some(index.without(&segment.void))
}
