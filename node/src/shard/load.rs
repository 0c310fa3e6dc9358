//! Loading indexes on demand, and rebuilding damaged ones from their frames.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use milonga_server::reactor::BLOCK;

use super::disk::Purpose;
use super::{Job, Shard};
use crate::router::Cx;
use crate::store::catalog::Change;
use crate::store::index::Index;
use crate::store::scan::rebuild_index;
use crate::store::segment::SegmentId;

/// Indexes that are read at once.
const MAX_LOADS: usize = 4;

#[derive(Default)]
pub(super) struct Loads {
    /// The indexes that are queued or being read, each with the jobs that need it.
    wanted: BTreeMap<SegmentId, Vec<Job>>,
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

impl Loads {
    pub(super) fn want(&mut self, segment: SegmentId, job: Option<Job>) {
        let jobs = self.wanted.entry(segment).or_insert_with(|| {
            self.queued.push_back(segment);
            Vec::new()
        });
        jobs.extend(job);
    }

    pub(super) fn abandon(&mut self) -> impl Iterator<Item = Job> + use<> {
        std::mem::take(self).wanted.into_values().flatten()
    }
}

impl Shard {
    pub(super) fn start_loads(&mut self) {
        while self.loads.wanted.len() - self.loads.queued.len() < MAX_LOADS
            && let Some(id) = self.loads.queued.pop_front()
        {
            if let Some(segment) = self.catalog.segments.get(&id) {
                let position = self.locate(segment.place.zone, segment.index_at);
                self.disk.read(position, segment.index_len as usize, Purpose::Index(id));
            }
        }
    }

    /// Lets the jobs that wanted a segment's index go on, now that the segment is freed.
    pub(super) fn cancel_load(&mut self, cx: Cx, id: SegmentId) {
        self.loads.queued.retain(|queued| *queued != id);
        self.loads.salvages.remove(&id);
        self.compactor.loaded(id, None);
        self.loads.wanted.remove(&id).into_iter().flatten().for_each(|job| self.run(cx, job));
    }

    pub(super) fn index_read(&mut self, cx: Cx, id: SegmentId, bytes: Option<&[u8]>) {
        let Some(segment) = self.catalog.segments.get(&id) else { return };
        if let Some(index) = bytes.and_then(|bytes| segment.decode_index(bytes)) {
            return self.loaded(cx, id, index);
        }
        tracing::warn!(
            "{}: the index of segment {} is corrupt; scanning its frames",
            self.setup.path,
            id.0
        );
        self.corruptions += 1;
        let len = (segment.index_at - segment.place.start) as usize;
        self.loads.salvages.insert(id, Salvage { frames: vec![0; len], missing: len });
        self.read_frames(id, 0..len);
    }

    fn read_frames(&mut self, id: SegmentId, part: Range<usize>) {
        let place = self.catalog.segments[&id].place;
        let position = self.locate(place.zone, place.start + part.start as u32);
        self.disk.read(position, part.len(), Purpose::Salvage(id, part));
    }

    pub(super) fn frames_read(
        &mut self,
        cx: Cx,
        id: SegmentId,
        part: Range<usize>,
        bytes: Option<&[u8]>,
    ) {
        let Some(salvage) = self.loads.salvages.get_mut(&id) else { return };
        if let Some(bytes) = bytes {
            salvage.frames[part.clone()].copy_from_slice(bytes);
        } else if part.len() > BLOCK {
            // One bad block fails a whole read, and must not cost the entries around it.
            let middle = part.start + (part.len() / 2).next_multiple_of(BLOCK);
            self.read_frames(id, part.start..middle);
            return self.read_frames(id, middle..part.end);
        }
        salvage.missing -= part.len();
        if salvage.missing == 0
            && let Some(Salvage { frames, .. }) = self.loads.salvages.remove(&id)
        {
            self.rebuild_index(cx, id, &frames);
        }
    }

    fn rebuild_index(&mut self, cx: Cx, id: SegmentId, frames: &[u8]) {
        let Some(segment) = self.catalog.segments.get(&id) else { return };
        let index = rebuild_index(frames, self.setup.superblock.salt, segment);
        if index.partial {
            tracing::error!(
                "{}: segment {} has lost entries; reads of them use the mirror",
                self.setup.path,
                id.0
            );
        } else {
            let position = self.locate(segment.place.zone, segment.index_at);
            self.groomer.writes += 1;
            self.disk.write_bytes(cx, position, &index.encode(), Purpose::Upkeep);
        }
        let index = segment.without_void(index);
        self.loaded(cx, id, index);
    }

    fn loaded(&mut self, cx: Cx, id: SegmentId, index: Index) {
        if self.catalog.segments.get(&id).is_some_and(|it| it.partial != index.partial) {
            self.commits.push(Change::Partial(id, index.partial), None);
        }
        let index = Arc::new(index);
        self.cache.insert(id, index.clone());
        self.judge(id, &index);
        self.compactor.loaded(id, Some(&index));
        for mut job in self.loads.wanted.remove(&id).into_iter().flatten() {
            job.indexes.push((id, index.clone()));
            self.run(cx, job);
        }
    }
}
