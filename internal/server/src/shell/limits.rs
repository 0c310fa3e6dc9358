//! What one connection, and all of them, can cost a server.

use std::time::Duration;

/// Open connections, over all cores.
pub const MAX_CONNECTIONS: usize = 16_384;
/// How long a connection has to send its greeting.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Bytes of a connection's requests, allowances and unsent replies at which reading it stops.
pub const BUDGET: usize = 12 << 20;
/// Bytes of unsent replies alone at which it stops. Small requests can have large replies, and
/// making a whole budget of those at once would keep the core from everyone else.
pub const MAX_UNSENT: usize = 1 << 20;
/// Bytes of requests in progress, on one core, whose connections have closed. Above this, new
/// clients are turned away, so that reconnecting is no way around [`BUDGET`].
pub const MAX_ORPHANED: usize = 4 * BUDGET;
/// Bytes set aside for a reply whose size is not known when its request is admitted.
pub const ALLOWANCE: usize = 8 << 10;
/// The same for a tail: about the memory that it takes while it waits.
pub const TAIL_ALLOWANCE: usize = 512;
/// The allowances of a connection's long polls. They are outside its budget, so
/// that they cannot hold up the writes that they wait for. Any more are answered without waiting.
pub const WAITING_BUDGET: usize = 8 << 20;
/// Requests that wait in one place, over all connections, closed ones included.
pub const MAX_WAITERS: usize = 1 << 17;
/// Controllers whose reports are kept.
pub const MAX_REPORTS: usize = 16;
