//! Checkpoints, and forgetting what they cover.
//!
//! A checkpoint is chunks on a stream of their own, and then an anchor that lists them. Without
//! its anchor it does not exist. Anchors are numbered, and the first with each number wins, so any
//! number of hosts can race. The winner of one number began after the last was complete, which
//! makes it safe to trim every chunk below its own.

mod anchor;
mod chunks;
mod forget;
mod renew;
mod restore;
mod schedule;
mod write;

pub(crate) use self::anchor::{Anchor, last_anchor};
pub(crate) use self::chunks::{ChunkReader, ChunkWriter};
pub use self::forget::History;
pub(crate) use self::restore::restore;
pub(crate) use self::schedule::{keep, now};
