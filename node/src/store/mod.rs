//! The stored format, and recovery.
//!
//! ```text
//! drive    | superblock | scrub state | superblock | journals | shards' zones | journals again |
//! zone     | segment | segment | unused |
//! segment  | frame | frame | … | index |
//! frame    | header | tables | packed bodies | block-aligned bodies |
//! ```
//!
//! A shard's *catalog* says what its zones hold, and its *journal* stores the catalog. Where two
//! segments hold one offset the later wins, which is how an entry is repaired.
//!
//! The drive is trusted to keep a completed durable write and to leave other blocks alone. Of a
//! write that was in flight at a power cut, any sectors may have landed. Any block may be damaged.

pub(crate) mod catalog;
mod format_1;
pub(crate) mod frame;
mod geometry;
pub(crate) mod index;
pub(crate) mod journal;
pub(crate) mod open_index;
pub(crate) mod ownership;
pub(crate) mod packer;
pub(crate) mod record;
pub(crate) mod recovery;
pub(crate) mod scan;
pub(crate) mod scrub_state;
pub(crate) mod segment;
mod stretches;
mod superblock;

use std::io;

pub use geometry::Geometry;
use milonga_server::reactor::{BLOCK, Buffer, Medium};
pub use superblock::Superblock;

/// Why a drive cannot be served.
#[derive(Debug, thiserror::Error)]
pub enum UnitError {
    /// It has no superblock.
    #[error("it is not a Milonga drive, or it was wiped; `milonga format` makes it a new unit")]
    NotFormatted,
    /// A later release wrote it.
    #[error("it has format version {0}, which this build cannot read; upgrade Milonga")]
    Version(u32),
    /// Its superblock names another cluster.
    #[error("it belongs to another cluster; check the path and the cluster's name")]
    Foreign,
    /// It is smaller than when it was formatted.
    #[error("it has {actual} bytes, and was formatted with {formatted}")]
    Shrunk {
        /// Its size now.
        actual: u64,
        /// The size that its superblock needs.
        formatted: u64,
    },
    /// Both copies of something that it cannot do without are damaged.
    #[error(
        "its {0} is corrupt in both copies; format it again and it will be rebuilt as a new unit"
    )]
    Corrupt(&'static str),
    /// A write or a flush failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Reads whole blocks. One that cannot be read comes back as zeros, so that it fails its
/// checksum as any other damage does. A [`Medium`] retries transient errors, so none gets here.
pub(crate) fn read_blocks(medium: &dyn Medium, position: u64, len: usize) -> Buffer {
    let mut buffer = Buffer::zeroed(len);
    if let Err(error) = medium.read(position, &mut buffer) {
        tracing::warn!("cannot read {len} bytes at {position}: {error}");
        let mut block = Buffer::zeroed(BLOCK);
        for (at, target) in (position..).step_by(BLOCK).zip(buffer.chunks_mut(BLOCK)) {
            match medium.read(at, &mut block) {
                Ok(()) => target.copy_from_slice(&block),
                Err(_) => target.fill(0),
            }
        }
    }
    buffer
}
