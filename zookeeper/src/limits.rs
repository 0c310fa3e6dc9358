//! Every limit that a gateway enforces. Passing one closes that connection, unless it says otherwise.

use std::time::Duration;

/// Bytes in a request, as in ZooKeeper.
pub(crate) const MAX_PACKET: usize = (1 << 20) - 1;
/// Bytes in a request for a session.
pub(crate) const MAX_GREETING: usize = 1024;
/// How long a new connection has to ask for a session, or to take the answer to a four-letter word.
pub(crate) const GREETING_TIME: Duration = Duration::from_secs(10);
/// Connections to one gateway.
pub(crate) const MAX_CONNECTIONS: usize = 65_536;
/// Bytes of a connection's requests in flight and replies unsent, past which it is no longer read.
pub(crate) const WINDOW: usize = 2 << 20;
/// Bytes of replies and watch events that wait for a connection.
pub(crate) const MAX_BACKLOG: usize = 32 << 20;
/// Bytes of a connection's watches: about a million of them.
pub(crate) const MAX_WATCH_BYTES: usize = 256 << 20;
/// Bytes of a connection's identities.
pub(crate) const MAX_IDENTITY_BYTES: usize = 16 << 10;
