//! Every limit that the protocol enforces.

use std::time::Duration;

/// Bytes in an entry's payload.
pub const MAX_PAYLOAD: usize = 4 << 20;
/// Streams that one entry can be on.
pub const MAX_STREAMS: usize = 1024;
/// Bytes in an entry's body. One of format 1 has its streams there too.
pub const MAX_BODY: usize = MAX_PAYLOAD + (64 << 10);
/// Offsets that one request can take from the sequencer.
pub const MAX_TOKENS: u32 = 1 << 16;
/// Streams that it can name.
pub const MAX_RUN_STREAMS: usize = 4096;
/// Offsets from the first to the last of one write.
pub const MAX_PART: usize = 4096;
/// Bytes in a part of several entries, with its table.
pub const MAX_PART_BYTES: u32 = 1 << 20;
/// Bytes in that table. A page has room for twice either, so that it can give a whole part.
pub const MAX_PART_TABLE: usize = 128 << 10;
/// Bytes in the zones of the smallest drive. A part lies in one zone.
pub const MIN_ZONE: usize = 8 << 20;
/// Bytes in a page's batch.
pub const MAX_PAGE_BYTES: u32 = 2 * MAX_PART_BYTES;
/// Bytes in its table.
pub const MAX_PAGE_TABLE: usize = 2 * MAX_PART_TABLE;
/// Ranges in each of a page's lists.
pub const MAX_RANGES: usize = 1024;
/// Items in one page of a listing.
pub const PAGE: usize = 4096;
/// Bytes in the name of a stream that units remember.
pub const MAX_NAME: usize = 255;
/// Names in one message.
pub const MAX_NAMES: usize = 1024;
/// Bytes in an encoded layout.
pub const MAX_LAYOUT: usize = 256 << 10;
/// Bytes in a layout's account of why its epoch began.
pub const MAX_WHY: usize = 1024;
/// Units in a chain of full strength. One whose units are being replaced can have twice as many.
pub const MAX_COPIES: usize = 16;
/// Bytes in a message, less the bodies of the entries that it may carry.
pub const MAX_MESSAGE: usize = 384 << 10;
/// Bytes in a frame, after its length.
pub const MAX_FRAME: usize = MAX_BODY + MAX_MESSAGE;
/// How long a request can wait at a server for what it asks.
pub const MAX_WAIT: Duration = Duration::from_secs(30);
