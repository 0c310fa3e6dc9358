//! Every limit that the protocol enforces.

use std::time::Duration;

/// Bytes in an entry's payload.
pub const MAX_PAYLOAD: usize = 4 << 20;
/// Streams that one entry can be on.
pub const MAX_STREAMS: usize = 1024;
/// Backpointers that an entry holds for each of its streams: the papers' K.
pub const BACKPOINTERS: usize = 4;
/// Bytes in an entry's body: its payload, after the links of [`MAX_STREAMS`] streams.
pub const MAX_BODY: usize = MAX_PAYLOAD + (64 << 10);
/// Offsets that one request can take from the sequencer.
pub const MAX_TOKENS: u32 = 1 << 16;
/// Items in one page of a listing.
pub const PAGE: usize = 4096;
/// Bytes in an encoded layout.
pub const MAX_LAYOUT: usize = 256 << 10;
/// Bytes in a layout's account of why its epoch began.
pub const MAX_WHY: usize = 1024;
/// Units in a chain of full strength. One whose units are being replaced can have twice as many.
pub const MAX_COPIES: usize = 16;
/// Bytes in a message, less the body of the entry that it may carry.
pub const MAX_MESSAGE: usize = MAX_LAYOUT + 1024;
/// Bytes in a frame, after its length.
pub const MAX_FRAME: usize = MAX_BODY + 1024;
/// How long a request can wait at a server for what it asks.
pub const MAX_WAIT: Duration = Duration::from_secs(30);
