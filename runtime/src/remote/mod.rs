//! Reading an object from a process that hosts it.
//!
//! Only reads travel this way. Verdicts go through the log, so no outcome depends on a host.

mod connection;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod protocol;
mod read;
mod server;

pub(crate) use self::connection::Connections;
pub(crate) use self::protocol::ReadStatus;
pub(crate) use self::read::{check, fetch, not_offered};
pub use self::server::Server;
