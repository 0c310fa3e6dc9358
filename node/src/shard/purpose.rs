//! What each I/O is for, and so which part of the shard goes on when it ends.

use std::ops::Range;

use super::disk::Disk;
use super::durable::Durable;
use super::request::ShardRequest;
use crate::store::journal::JournalContents;
use crate::store::segment::{EntryLocation, SegmentId};

pub(super) type ShardDisk = Disk<ReadPurpose, WritePurpose>;

pub(super) enum WritePurpose {
    Frame,
    ClosingIndex,
    Journal,
    /// A frame or the index of the segment that compaction is writing.
    Copy,
    ScrubState,
    /// Nobody waits for it.
    Background,
}

pub(super) enum ReadPurpose {
    Entry(ShardRequest, Durable<EntryLocation>),
    Page(PagePiece),
    Index(SegmentId),
    /// Bytes of the frames of a segment whose index is damaged, counted from its start.
    Salvage(SegmentId, Range<usize>),
    /// This entry of the batch that compaction is reading.
    Survivor(usize),
    Audit(ShardRequest, AuditCheck),
}

impl ReadPurpose {
    /// The request that waits for it, if one does.
    pub(super) fn into_request(self) -> Option<ShardRequest> {
        match self {
            Self::Entry(request, _) | Self::Audit(request, _) => Some(request),
            Self::Page(_) | Self::Index(_) | Self::Salvage(..) | Self::Survivor(_) => None,
        }
    }
}

/// Some bodies of a page that is being read.
pub(super) struct PagePiece {
    pub(super) page: usize,
    /// The bytes of the first block that come before them.
    pub(super) skip: usize,
    /// Where they go in the page.
    pub(super) body: Range<usize>,
}

/// What the bytes that an audit is reading should be.
pub(super) enum AuditCheck {
    Superblock(bool),
    Journal(bool, JournalContents),
    Index(SegmentId),
    /// The frames in these bytes of a zone.
    Frames(SegmentId, Range<u32>, FrameRead),
}

/// How much an audit reads from the start of a frame.
#[derive(Clone, Copy)]
pub(super) enum FrameRead {
    /// Enough for many small frames, bodies and all.
    Window,
    /// Only this many bytes, which are header and table.
    Table(usize),
}
