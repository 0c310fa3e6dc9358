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

use milonga_protocol::wire::{Audit, Condition, Piece, Reply, Structure};
use milonga_server::reactor::BLOCK;

use super::disk::Purpose;
use super::{Job, Shard};
use crate::router::Cx;
use crate::store::Superblock;
use crate::store::frame::{Header, Origin};
use crate::store::journal::Contents;
use crate::store::segment::{Place, SegmentId};

/// Bytes that are read at once, so that small frames share a read.
const WINDOW: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Findings {
    /// An audit asks again until a repair is done, and that is not more damage.
    last: Option<Piece>,
    /// The segments that their last audit left damaged.
    pub(super) unrepairable: BTreeSet<SegmentId>,
}

/// What the bytes that are being read should be.
pub(super) enum Check {
    Superblock(bool),
    Journal(bool, Contents),
    Index(SegmentId),
    /// The frames in these bytes of a zone.
    Frames(SegmentId, Range<u32>, Reach),
}

/// How much to read from the start of a frame.
#[derive(Clone, Copy)]
pub(super) enum Reach {
    /// A [`WINDOW`], which takes in bodies too.
    Window,
    /// Only this many bytes, which are header and table.
    Table(usize),
}

/// How far frames follow each other from the start of some bytes.
enum Walk {
    /// To here, which may be beyond the bytes.
    Reached(u32),
    /// The first frame's table has this many bytes, or is to be tried with as many.
    Needs(usize),
    /// No frame starts in these bytes.
    Gap(Range<u32>),
}

impl Shard {
    pub(super) fn audit(&mut self, cx: Cx, job: Job, piece: Piece) {
        let (position, len, check) = match piece.structure {
            Structure::Superblock(copy) => {
                (Superblock::COPIES[usize::from(copy)], BLOCK, Check::Superblock(copy))
            }
            Structure::Journal(copy) => {
                let it = self.commits.durable;
                (it.positions[usize::from(copy)], it.len, Check::Journal(copy, it))
            }
            Structure::Index(id) => return self.audit_segment(cx, job, SegmentId(id)),
            Structure::Frames(id, at) => {
                return self.audit_frames(cx, job, SegmentId(id), at, Reach::Window);
            }
        };
        self.disk.read(position, len, Purpose::Audit(job, check));
    }

    /// Starts on the last segment up to `limit`.
    fn audit_segment(&mut self, cx: Cx, job: Job, limit: SegmentId) {
        let open = self.writer.durable_end().map(|(place, _)| place.id).filter(|id| *id <= limit);
        let closed = self.catalog.segments.range(..=limit).next_back();
        match closed.filter(|(id, _)| Some(**id) > open) {
            Some((&id, segment)) => {
                let position = self.locate(segment.place.zone, segment.index_at);
                let purpose = Purpose::Audit(job, Check::Index(id));
                self.disk.read(position, segment.index_len as usize, purpose);
            }
            None => self.audit_frames(cx, job, open.unwrap_or_default(), 0, Reach::Window),
        }
    }

    /// A segment's place, and where its durable frames end.
    fn frames_of(&self, id: SegmentId) -> Option<(Place, u32)> {
        let closed = self.catalog.segments.get(&id).map(|it| (it.place, it.index_at));
        closed.or(self.writer.durable_end().filter(|(place, _)| place.id == id))
    }

    fn audit_frames(&mut self, cx: Cx, job: Job, id: SegmentId, at: u32, reach: Reach) {
        let at = at - at % BLOCK as u32;
        let Some((place, end)) = self.frames_of(id).filter(|(it, end)| at.max(it.start) < *end)
        else {
            let checked = Structure::Frames(id.0, at);
            return self.answer_audit(cx, job, checked, Condition::Intact, 0, None);
        };
        let len = if let Reach::Table(len) = reach { len.next_multiple_of(BLOCK) } else { WINDOW };
        let start = at.max(place.start);
        let read = start..end.min(start + len as u32);
        let (position, len) = (self.locate(place.zone, start), read.len());
        self.disk.read(position, len, Purpose::Audit(job, Check::Frames(id, read, reach)));
    }

    /// It has no bytes if the read failed.
    pub(super) fn piece_read(&mut self, cx: Cx, job: Job, check: Check, bytes: Option<&[u8]>) {
        use Structure::{Frames, Index, Journal};
        let mut condition = Condition::Intact;
        let (checked, next) = match check {
            Check::Superblock(copy) => {
                let block = self.setup.superblock.encode();
                if bytes != Some(&block) {
                    let position = Superblock::COPIES[usize::from(copy)];
                    self.groomer.writes += 1;
                    self.disk.write(cx, position, block, Purpose::Upkeep);
                    condition = Condition::Repairing;
                }
                let next = if copy { Journal(false) } else { Structure::Superblock(true) };
                (Structure::Superblock(copy), Some(next))
            }
            Check::Journal(copy, Contents { generation, checksum, .. }) => {
                // A later generation may have been written over it, and has made it needless.
                if bytes.map(crc32fast::hash) != Some(checksum)
                    && self.commits.durable.generation == generation
                {
                    self.commits.renew();
                    condition = Condition::Repairing;
                }
                (Journal(copy), Some(if copy { Index(u64::MAX) } else { Journal(true) }))
            }
            Check::Index(id) => {
                self.findings.unrepairable.remove(&id);
                let segment = self.catalog.segments.get(&id);
                if segment.is_some_and(|it| !bytes.is_some_and(|bytes| it.has_index(bytes))) {
                    condition = self.repair_segment(id);
                }
                (Index(id.0), (condition == Condition::Intact).then_some(Frames(id.0, 0)))
            }
            Check::Frames(id, read, reach) => {
                return self.frames_audited(cx, job, id, read, reach, bytes);
            }
        };
        self.answer_audit(cx, job, checked, condition, 0, next);
    }

    fn frames_audited(
        &mut self,
        cx: Cx,
        job: Job,
        id: SegmentId,
        read: Range<u32>,
        reach: Reach,
        bytes: Option<&[u8]>,
    ) {
        let Some((_, end)) = self.frames_of(id) else { return self.run(cx, job) };
        let origin = Origin { salt: self.setup.superblock.salt, segment: id, position: read.start };
        let walked = match (bytes, reach) {
            (Some(bytes), _) => walk(bytes, origin, end),
            // The bad block may be in a body, which is not this check's to judge.
            (None, Reach::Window) => Walk::Needs(BLOCK),
            (None, Reach::Table(_)) => Walk::Gap(read.clone()),
        };
        let (reached, is_damaged) = match walked {
            Walk::Reached(position) => (position, false),
            Walk::Needs(len) => {
                return self.audit_frames(cx, job, id, read.start, Reach::Table(len));
            }
            Walk::Gap(gap) if !self.catalog.segments.contains_key(&id) => (gap.end, true),
            Walk::Gap(gap) => {
                let Some(index) = self.cache.get_or_held(&job.indexes, id) else {
                    return self.loads.want(id, Some(job));
                };
                // Recovery leaves the gap of a torn frame, but no entry in it. A body comes after
                // its frame's header, so the byte before it is of the same frame.
                (gap.end, index.records().any(|it| gap.contains(&it.position.wrapping_sub(1))))
            }
        };
        let condition = if is_damaged { self.repair_segment(id) } else { Condition::Intact };
        let next = (!is_damaged && reached < end).then_some(Structure::Frames(id.0, reached));
        let checked = Structure::Frames(id.0, read.start);
        self.answer_audit(cx, job, checked, condition, reached - read.start, next);
    }

    fn repair_segment(&mut self, id: SegmentId) -> Condition {
        if !self.catalog.segments.contains_key(&id) {
            self.writer.close_early();
        } else if !self.rewrite(id) {
            self.findings.unrepairable.insert(id);
            return Condition::Unrepairable;
        }
        Condition::Repairing
    }

    /// With no `next`, the segment that was checked is done with.
    fn answer_audit(
        &mut self,
        cx: Cx,
        job: Job,
        checked: Structure,
        condition: Condition,
        bytes: u32,
        next: Option<Structure>,
    ) {
        let (shard, shards) = (self.setup.number, self.geometry().shards);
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
            tracing::warn!("{}: {piece} is corrupt", self.setup.path);
            self.corruptions += 1;
        }
        job.answer(cx, Reply::Audit(Audit { piece, condition, bytes, next }));
    }
}

/// Follows the frames in `bytes`, which start at `origin`, of a segment whose frames end at `end`.
fn walk(bytes: &[u8], origin: Origin, end: u32) -> Walk {
    let position = |at: usize| origin.position + at as u32;
    let header = |at: usize| {
        let header = Header::decode(bytes.get(at..)?, Origin { position: position(at), ..origin })?;
        (header.len <= (end - position(at)) as usize).then_some(header)
    };
    let mut at = 0;
    while let Some(frame) = header(at).filter(|header| header.is_intact(&bytes[at..])) {
        at += frame.len;
    }
    match header(0) {
        _ if at > 0 => Walk::Reached(position(at)),
        Some(first) if first.table_end > bytes.len() => Walk::Needs(first.table_end),
        _ => {
            let next = (BLOCK..bytes.len()).step_by(BLOCK).find(|at| header(*at).is_some());
            Walk::Gap(origin.position..position(next.unwrap_or(bytes.len())))
        }
    }
}
