//! Every limit that a gateway enforces. Passing one closes that connection, unless it says otherwise.

use std::ops::RangeInclusive;
use std::time::Duration;

use milonga_objects::limits::MAX_RECORD;

/// Bytes in a request unless a gateway is told otherwise, as in ZooKeeper.
pub(crate) const USUAL_REQUEST: usize = (1 << 20) - 1;
/// What it can be told. Java's client sets its watches again in packets of over 128 KiB, and a
/// write must fit in one record of the log, with its caller's identities.
pub const REQUEST_LIMITS: RangeInclusive<usize> = 256 << 10..=(4 << 20) - (32 << 10);
const _: () = assert!(*REQUEST_LIMITS.end() + (24 << 10) <= MAX_RECORD);
/// Bytes in a request for a session.
pub(crate) const MAX_GREETING: usize = 1024;
/// How long a new connection has to ask for a session, or to take the answer to a four-letter word.
pub(crate) const GREETING_TIME: Duration = Duration::from_secs(10);
/// Bytes in the answer to a four-letter word, past which its lists are cut short.
pub(crate) const MAX_REPORT: usize = 32 << 20;
/// Connections to one gateway.
pub(crate) const MAX_CONNECTIONS: usize = 65_536;
/// Bytes of a connection's watches: about a million of them.
pub(crate) const MAX_WATCH_BYTES: usize = 256 << 20;

/// The limits that follow the size of a request.
#[derive(Clone, Copy)]
pub(crate) struct SizeLimits {
    /// Bytes in a request.
    pub(crate) request: usize,
    /// Bytes of a connection's requests in flight and replies unsent, past which it is no longer
    /// read. One request or reply may go beyond it.
    pub(crate) window: usize,
    /// Bytes of replies and watch events that wait for a connection.
    pub(crate) backlog: usize,
}

impl SizeLimits {
    /// They do not fall below the usual, since other gateways may have stored nodes of that size.
    pub(crate) fn new(request: usize) -> Self {
        let unit = request.max(USUAL_REQUEST + 1);
        Self { request, window: 2 * unit, backlog: 32 * unit }
    }
}
