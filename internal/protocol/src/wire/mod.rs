//! The vocabulary that Milonga's clients and servers share, and its bytes.
//!
//! Messages are [postcard], so the order of fields and variants here *is* the protocol. Any
//! change raises [`handshake::VERSION`], a new variant too: an older peer would hang up on it.
//! Decoding never panics, and refuses anything past [`limits`].
//!
//! What a unit promises is in [`unit`](mod@unit), with its operations.

mod batch;
mod clients;
mod entry;
mod format_1;
pub mod frame;
pub mod handshake;
mod ids;
mod layout;
pub mod limits;
mod message;
pub mod object_streams;
mod pack;
mod page;
mod refusal;
mod rights;
mod scrub;
mod space;
mod status;
mod stretch;
mod table;
mod time;
pub mod unit;
mod usage;
mod wait;

pub use batch::{Batch, BatchBuilder};
pub use clients::{ClientCertificate, ClientConnection, Clients, Introduction, Traffic};
pub use entry::{Checksummer, Entry, Form, MalformedEntry, Stamp};
pub use ids::{Address, ClusterId, Epoch, EpochId, Offset, ProcessId, StreamId, Streams, UnitId};
pub use layout::{
    Chain, Extent, FORMAT, Halt, InvalidLayout, Layout, Member, MemberState, Merge, PartLimits,
    Sequencer, Share, WriteOff,
};
pub use message::{Reply, Request, Tokens};
pub use pack::pack;
pub use page::{Page, Scan};
pub use refusal::Refusal;
pub use rights::Rights;
pub use scrub::{Audit, Bookmark, Condition, Piece, ScrubNote, ScrubState, Structure};
pub use space::{Class, Fullness, Granted, Load, Need, Room, Space, SpaceOp};
pub use status::{Doubt, Report, SequencerStatus, Status, StoreFault, StoreHealth, UnitStatus};
pub use stretch::{PartHeader, Row, Stretch, row};
pub use table::{TableReader, TableWriter};
pub use time::Timestamp;
pub use unit::{Gaps, Listing, Marks, Sealed, UnitAck, UnitAnswer, UnitOp, Write, WriteMode};
pub use usage::{Measured, StreamRange, Usage, UsagePage};
pub use wait::Wait;
