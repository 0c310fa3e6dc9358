//! Checking what recovery needs, a piece at a time, against the drive and never against a cache.
//!
//! | Damaged | Repair |
//! |---|---|
//! | a copy of the superblock | It is written again. |
//! | a copy of the journal | A new snapshot, in both copies. |
//! | a frame of the open segment | The segment is closed, from the index in memory. |
//! | a frame or the index of a closed one | Compaction moves the segment. |

use std::collections::BTreeSet;
use std::ops::Range;

use milonga_protocol::wire::{Audit, Condition, Piece, Structure, UnitAnswer};
use milonga_server::reactor::BLOCK;

use super::compact::Compactor;
use super::context::ShardContext;
use super::disk::ReadSharing;
use super::indexes::Indexes;
use super::purpose::{AuditCheck, FrameRead, ReadPurpose};
use super::request::ShardRequest;
use super::storage::ShardStorage;
use super::write::SegmentWriter;
use crate::store::Superblock;
use crate::store::frame::{FrameHeader, Origin};
use crate::store::journal::JournalContents;
use crate::store::segment::{SegmentId, SegmentPlace};

/// Bytes that are read at once, so that small frames share a read.
const WINDOW: usize = 128 << 10;

#[derive(Default)]
pub(super) struct AuditFindings {
    /// An audit asks again until a repair is done, and that is not more damage.
    last: Option<Piece>,
    /// The segments that their last audit left damaged.
    pub(super) unrepairable: BTreeSet<SegmentId>,
}

/// How far frames follow each other from the start of some bytes.
enum FrameWalk {
    /// To here, which may be beyond the bytes.
    Reached(u32),
    /// The first frame's table has this many bytes, or is to be tried with as many.
    Needs(usize),
    /// No frame starts in these bytes.
    Gap(Range<u32>),
}

/// The parts of a shard that an audit looks at, or has repair what it finds.
pub(super) struct Auditor<'a, C> {
    pub(super) cx: &'a mut C,
    pub(super) findings: &'a mut AuditFindings,
    pub(super) storage: &'a mut ShardStorage,
    pub(super) indexes: &'a mut Indexes,
    pub(super) writer: &'a mut SegmentWriter,
    pub(super) compactor: &'a mut Compactor,
}

impl<C: ShardContext> Auditor<'_, C> {
    pub(super) fn start(&mut self, request: ShardRequest, piece: Piece) {
        let (position, len, check) = match piece.structure {
            Structure::Superblock(copy) => {
                (Superblock::COPIES[usize::from(copy)], BLOCK, AuditCheck::Superblock(copy))
            }
            Structure::Journal(copy) => {
                let it = self.storage.commits.contents();
                (it.positions[usize::from(copy)], it.len, AuditCheck::Journal(copy, it))
            }
            Structure::Index(id) => return self.audit_segment(request, SegmentId(id)),
            Structure::Frames(id, at) => {
                return self.audit_frames(request, SegmentId(id), at, FrameRead::Window);
            }
        };
        self.storage.disk.read(
            position,
            len,
            ReadSharing::USUAL,
            ReadPurpose::Audit(request, check),
        );
    }

    /// Starts on the last segment up to `limit`.
    fn audit_segment(&mut self, request: ShardRequest, limit: SegmentId) {
        let open = self.writer.durable_end().map(|(place, _)| place.id).filter(|id| *id <= limit);
        let closed = self.storage.catalog.segments.range(..=limit).next_back();
        match closed.filter(|(id, _)| Some(**id) > open) {
            Some((&id, segment)) => {
                let (zone, len) = (segment.place.zone, segment.index_len as usize);
                let purpose = ReadPurpose::Audit(request, AuditCheck::Index(id));
                self.storage.read(zone, segment.index_at, len, purpose);
            }
            None => self.audit_frames(request, open.unwrap_or_default(), 0, FrameRead::Window),
        }
    }

    /// A segment's place, and where its durable frames end.
    fn frames_of(&self, id: SegmentId) -> Option<(SegmentPlace, u32)> {
        let closed = self.storage.catalog.segments.get(&id).map(|it| (it.place, it.index_at));
        closed.or(self.writer.durable_end().filter(|(place, _)| place.id == id))
    }

    fn audit_frames(&mut self, request: ShardRequest, id: SegmentId, at: u32, amount: FrameRead) {
        let at = at - at % BLOCK as u32;
        let Some((place, end)) = self.frames_of(id).filter(|(it, end)| at.max(it.start) < *end)
        else {
            let checked = Structure::Frames(id.0, at);
            return self.answer_audit(request, checked, Condition::Intact, 0, None);
        };
        let len =
            if let FrameRead::Table(len) = amount { len.next_multiple_of(BLOCK) } else { WINDOW };
        let start = at.max(place.start);
        let read = start..end.min(start + len as u32);
        self.storage.read(
            place.zone,
            start,
            read.len(),
            ReadPurpose::Audit(request, AuditCheck::Frames(id, read, amount)),
        );
    }

    /// It has no bytes if the read failed. If its segment has gone meanwhile, this returns the
    /// request to be run again.
    #[must_use]
    pub(super) fn piece_read(
        &mut self,
        request: ShardRequest,
        check: AuditCheck,
        bytes: Option<&[u8]>,
    ) -> Option<ShardRequest> {
        use Structure::{Frames, Index, Journal};
        let mut condition = Condition::Intact;
        let (checked, next) = match check {
            AuditCheck::Superblock(copy) => {
                let block = self.storage.config.superblock.encode();
                if bytes != Some(&block) {
                    let position = Superblock::COPIES[usize::from(copy)];
                    self.storage.write_in_background(position, block);
                    condition = Condition::Repairing;
                }
                let next = if copy { Journal(false) } else { Structure::Superblock(true) };
                (Structure::Superblock(copy), Some(next))
            }
            AuditCheck::Journal(copy, JournalContents { generation, checksum, .. }) => {
                // A later generation may have been written over it, and has made it needless.
                if bytes.map(crc32fast::hash) != Some(checksum)
                    && self.storage.commits.contents().generation == generation
                {
                    self.storage.commits.renew();
                    condition = Condition::Repairing;
                }
                (Journal(copy), Some(if copy { Index(u64::MAX) } else { Journal(true) }))
            }
            AuditCheck::Index(id) => {
                self.findings.unrepairable.remove(&id);
                let segment = self.storage.catalog.segments.get(&id);
                if segment.is_some_and(|it| !bytes.is_some_and(|bytes| it.has_index(bytes))) {
                    condition = self.repair_segment(id);
                }
                (Index(id.0), (condition == Condition::Intact).then_some(Frames(id.0, 0)))
            }
            AuditCheck::Frames(id, read, amount) => {
                let Some((_, end)) = self.frames_of(id) else { return Some(request) };
                let salt = self.storage.config.superblock.salt;
                let origin = Origin { salt, segment: id, position: read.start };
                let walked = match (bytes, amount) {
                    (Some(bytes), _) => walk(bytes, origin, end),
                    // The bad block may be in a body, which is not this check's to judge.
                    (None, FrameRead::Window) => FrameWalk::Needs(BLOCK),
                    (None, FrameRead::Table(_)) => FrameWalk::Gap(read.clone()),
                };
                self.frames_walked(request, id, read.start..end, walked);
                return None;
            }
        };
        self.answer_audit(request, checked, condition, 0, next);
        None
    }

    /// `frames` is all of the segment's frames from where the walk began.
    fn frames_walked(
        &mut self,
        request: ShardRequest,
        id: SegmentId,
        frames: Range<u32>,
        walked: FrameWalk,
    ) {
        let Range { start, end } = frames;
        let (reached, is_damaged) = match walked {
            FrameWalk::Reached(position) => (position, false),
            FrameWalk::Needs(len) => {
                return self.audit_frames(request, id, start, FrameRead::Table(len));
            }
            FrameWalk::Gap(gap) if !self.storage.catalog.segments.contains_key(&id) => {
                (gap.end, true)
            }
            FrameWalk::Gap(gap) => {
                let Some(index) = self.indexes.cache.get_or_held(&request.indexes, id) else {
                    return self.indexes.load(id, Some(request));
                };
                // Recovery leaves the gap of a torn frame, but no entry in it. A body comes after
                // its frame's header, so the byte before it is of the same frame.
                (gap.end, index.iter().any(|it| gap.contains(&it.position.wrapping_sub(1))))
            }
        };
        let condition = if is_damaged { self.repair_segment(id) } else { Condition::Intact };
        let next = (!is_damaged && reached < end).then_some(Structure::Frames(id.0, reached));
        let checked = Structure::Frames(id.0, start);
        self.answer_audit(request, checked, condition, reached - start, next);
    }

    fn repair_segment(&mut self, id: SegmentId) -> Condition {
        if !self.storage.catalog.segments.contains_key(&id) {
            self.writer.close_early();
        } else if !self.compactor.rewrite(self.storage, id) {
            self.findings.unrepairable.insert(id);
            return Condition::Unrepairable;
        }
        Condition::Repairing
    }

    /// With no `next`, the segment that was checked is done with.
    fn answer_audit(
        &mut self,
        request: ShardRequest,
        checked: Structure,
        condition: Condition,
        bytes: u32,
        next: Option<Structure>,
    ) {
        let (shard, shards) = (self.storage.config.number, self.storage.geometry().shards);
        let next = match (next, checked) {
            (Some(structure), _) => Some(Piece { shard, structure }),
            (None, Structure::Index(id @ 1..) | Structure::Frames(id @ 1.., _)) => {
                Some(Piece { shard, structure: Structure::Index(id - 1) })
            }
            (None, _) => (shard + 1 < shards)
                .then_some(Piece { shard: shard + 1, structure: Structure::Journal(false) }),
        };
        let piece = Piece { shard, structure: checked };
        if condition != Condition::Intact && self.findings.last.replace(piece) != Some(piece) {
            tracing::warn!("{}: {piece} is corrupt", self.storage.config.path);
            self.storage.corruptions += 1;
        }
        self.cx
            .answer(request.reply_to, UnitAnswer::Audit(Audit { piece, condition, bytes, next }));
    }
}

/// Follows the frames in `bytes`, which start at `origin`, of a segment whose frames end at `end`.
fn walk(bytes: &[u8], origin: Origin, end: u32) -> FrameWalk {
    let position = |at: usize| origin.position + at as u32;
    let header = |at: usize| {
        let header =
            FrameHeader::decode(bytes.get(at..)?, Origin { position: position(at), ..origin })?;
        (header.len <= (end - position(at)) as usize).then_some(header)
    };
    let mut at = 0;
    while let Some(frame) = header(at).filter(|header| header.is_intact(&bytes[at..])) {
        at += frame.len;
    }
    match header(0) {
        _ if at > 0 => FrameWalk::Reached(position(at)),
        Some(first) if first.table_end > bytes.len() => FrameWalk::Needs(first.table_end),
        _ => {
            let next = (BLOCK..bytes.len()).step_by(BLOCK).find(|at| header(*at).is_some());
            FrameWalk::Gap(origin.position..position(next.unwrap_or(bytes.len())))
        }
    }
}
