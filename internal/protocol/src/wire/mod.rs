//! The vocabulary that Milonga's clients and servers share, and its bytes.
//!
//! Messages are [postcard], so the order of fields and variants here *is* the protocol. Any
//! change raises [`handshake::VERSION`], a new variant too: an older peer would hang up on it.
//! Decoding never panics, and refuses anything past [`limits`].
//!
//! What a unit promises is in [`unit`](mod@unit), with its operations.

mod backpointers;
mod entry;
pub mod frame;
pub mod handshake;
mod ids;
mod layout;
pub mod limits;
mod message;
pub mod object_streams;
mod pack;
mod refusal;
mod rights;
mod scrub;
mod status;
pub mod unit;
mod wait;

pub use backpointers::Backpointers;
pub use entry::{Entry, Links, MalformedEntry, Stamp};
pub use ids::{Address, ClusterId, Epoch, EpochId, Offset, ProcessId, StreamId, Streams, UnitId};
pub use layout::{
    Chain, Extent, FORMAT, Halt, InvalidLayout, Layout, Member, MemberState, Sequencer, Share,
    WriteOff,
};
pub use message::{Reply, Request};
pub use pack::pack;
pub use refusal::Refusal;
pub use rights::Rights;
pub use scrub::{Audit, Bookmark, Condition, Piece, ScrubNote, ScrubState, Structure};
pub use status::{Doubt, Report, SequencerStatus, Status, StoreFault, StoreHealth, UnitStatus};
pub use unit::{Gaps, Listing, Marks, UnitAck, UnitAnswer, UnitOp, WriteMode};
pub use wait::Wait;
