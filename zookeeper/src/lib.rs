//! The gateway, which speaks ZooKeeper's client protocol over a namespace object.
//!
//! This crate is internal: it serves the `milonga` command and its tests.
//!
//! A gateway holds only a view, so any number can serve one namespace, and none is missed.
//!
//! - A connection's requests take effect, and are answered, in the order sent. Its writes go to
//!   the log without waiting for one another, and a read between two of them is answered when
//!   playback is between them.
//! - A watch event comes before any reply that shows its change.
//! - A session stands for its whole timeout after each request that is answered, and a connection
//!   does not outlast the time for which its session is known to stand.
//! - When the log fails, or an outcome is unknown, the connection is dropped. That is the one
//!   failure that every client knows how to handle.
//! - A gateway that has lost the log serves nobody, and says so, as a ZooKeeper without a quorum.
//! - A connection holds bounded memory whatever its client does, and harms no other.
//! - Each thread has its own connections and watches, and they share only the view. So reads on
//!   different threads do not wait for one another.

pub mod auth;
pub mod client;
mod connection;
pub mod data_dir;
mod disconnect;
mod ensemble;
mod four_letter;
#[cfg(fuzzing)]
pub mod fuzzing;
mod gateway;
mod handshake;
pub mod import;
mod limits;
mod log_health;
mod processor;
pub mod protocol;
pub mod registry;
mod server;
mod settings;
mod tasks;
mod threads;

pub use self::ensemble::Ensemble;
pub use self::four_letter::{NOT_SERVING, Whitelist};
pub use self::limits::REQUEST_LIMITS;
pub use self::server::{ClientPort, GatewayServer};
pub use self::settings::GatewaySettings;
pub use self::tasks::{Incoming, serve};
pub use self::threads::ServingThreads;
