//! What a scrub asks of a unit, and what the unit keeps for it.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::wire::Offset;

/// A piece of a drive that recovery needs, and that is small enough to check with one read.
///
/// The default is a drive's first. Each answer to an [audit](crate::wire::UnitOp::Audit) names the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    /// The shard that it belongs to.
    pub shard: u32,
    /// What it is.
    pub structure: Structure,
}

/// What a [`Piece`] is. Segments come newest first, so that appends cannot outrun an audit, and
/// where one has been freed, the next stands in for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Structure {
    /// The first or the second copy of the superblock.
    Superblock(bool),
    /// The first or the second copy of the shard's journal.
    Journal(bool),
    /// The index of a segment.
    Index(u64),
    /// The tables of a segment's frames, from a position in its zone.
    Frames(u64, u32),
}

impl Default for Structure {
    fn default() -> Self {
        Self::Superblock(false)
    }
}

impl fmt::Display for Piece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shard = self.shard;
        match self.structure {
            Structure::Superblock(_) => write!(f, "a copy of the superblock"),
            Structure::Journal(_) => write!(f, "a copy of the journal of shard {shard}"),
            Structure::Index(id) => write!(f, "the index of segment {id} of shard {shard}"),
            Structure::Frames(id, _) => write!(f, "a frame of segment {id} of shard {shard}"),
        }
    }
}

/// What an audit found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Audit {
    /// The piece that was checked.
    pub piece: Piece,
    /// How it is.
    pub condition: Condition,
    /// The bytes of segments that it went past.
    pub bytes: u32,
    /// None after the drive's last.
    pub next: Option<Piece>,
}

/// How a [`Piece`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    /// As it was written, or no longer needed.
    Intact,
    /// Damaged. The unit has begun to repair it, and a later audit says whether it could.
    Repairing,
    /// Damaged, and the unit lacks the room or the means to repair it.
    Unrepairable,
}

/// Where the background scrub goes on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// How many steps it has ever taken. The unit with the most has the latest bookmark.
    pub steps: u64,
    /// In the log.
    pub offset: Offset,
    /// The log's tail when this pass began. Going on to the tail of the moment would never end.
    pub end: Offset,
    /// On this drive.
    pub piece: Piece,
}

/// What a unit keeps for the scrub, so that it outlives any controller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScrubState {
    /// Where the background scrub goes on.
    pub bookmark: Bookmark,
    /// The highest offsets of the log that were left damaged, in rising order. Trims take the
    /// lowest first, so some of these last as long as any that did not fit.
    pub unrepaired: Vec<Offset>,
}

impl ScrubState {
    /// The most offsets that it names.
    pub const MAX_UNREPAIRED: usize = 64;

    /// Takes in a note.
    pub fn apply(&mut self, note: ScrubNote) {
        match note {
            ScrubNote::Bookmark(bookmark) => self.bookmark = bookmark,
            ScrubNote::Checked { range, unrepaired: found } => {
                let unrepaired = &mut self.unrepaired;
                unrepaired.retain(|offset| !range.contains(offset));
                unrepaired.extend(found);
                unrepaired.sort_unstable();
                unrepaired.dedup();
                unrepaired.drain(..unrepaired.len().saturating_sub(Self::MAX_UNREPAIRED));
            }
        }
    }
}

/// A change to a [`ScrubState`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ScrubNote {
    /// The background scrub has come this far.
    Bookmark(Bookmark),
    /// Every copy in a range has been checked.
    Checked {
        /// The range.
        range: Range<Offset>,
        /// What is left damaged there.
        unrepaired: Vec<Offset>,
    },
}
