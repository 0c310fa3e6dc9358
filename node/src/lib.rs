//! The storage units, and the node that serves them.
//!
//! This crate is internal. A unit is one drive: a write-once address space, split into shards
//! that each belong to one core. The `store` module holds the stored format and recovery, and
//! `shard` the state machine that serves it, with no I/O and no clock of its own.
//!
//! What a unit promises is in [`milonga_protocol::wire::unit`]. It rests on these:
//!
//! - Nothing is acknowledged or readable before it is durable.
//! - A block that holds acknowledged data is not written again while that data lives.
//! - An offset that was ever written never reads as unwritten. Damage reads as corrupt, or as in
//!   doubt where it cannot be told from a torn write.
//! - After a failed write, the drive is out of service.

mod format;
mod inspect;
mod merge;
mod missing;
mod node;
mod open;
mod page;
mod placement;
mod router;
mod shard;
mod signatures;
mod store;

pub use format::{FormatError, FormatOptions, Formatted, format, format_medium};
pub use inspect::{Inspection, ShardInspection, inspect};
pub use node::StorageNode;
pub use open::{DriveOptions, OpenError, RecoveredUnit};
pub use router::{Router, cores};
pub use store::{Geometry, Superblock, UnitError};
