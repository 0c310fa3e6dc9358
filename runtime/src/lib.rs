//! Replicated objects and transactions on Milonga's shared log.
//!
//! An object is a view in memory and an `apply` that alone changes it. The log holds its updates,
//! so it is as durable and as available as the log, and any process can host a view of it.
//! `milonga-objects` has maps, sets, counters and registers that are built on this crate.
//!
//! ```no_run
//! use milonga_runtime::{Handle, Object, Place, Runtime};
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Clone, Default, Serialize, Deserialize)]
//! struct Best(u64);
//!
//! impl Object for Best {
//!     const KIND: &str = "best score";
//!     type Update = u64;
//!     type Output = bool;
//!
//!     fn apply(&mut self, score: u64, _: Place) -> bool {
//!         let is_record = score > self.0;
//!         self.0 = self.0.max(score);
//!         is_record
//!     }
//! }
//!
//! # async fn example() -> Result<(), milonga_runtime::Error> {
//! let runtime = Runtime::connect("127.0.0.1:7400").await?;
//! let best: Handle<Best> = runtime.open("pinball").await?;
//! let is_record = best.update(9000).await?;
//! println!("{is_record}, {}", best.read(|best| best.0).await?);
//! runtime.close().await;
//! # Ok(())
//! # }
//! ```
//!
//! - Objects are linearizable, and transactions strictly serializable.
//! - A commit's outcome is a function of the log alone. No process has to be alive to decide it.
//! - An update that this build cannot decode is an error, and is never skipped.
//! - A call that fails was not done, unless its error is [`Error::OutcomeUnknown`].

// Generic code, and the body of an `async fn`, are compiled again in every crate that uses them. So
// a public call is a thin shell over code that knows no object's type, and unless it is on the way
// of a read, an update or a commit, that code returns a boxed future.

mod checkpoint;
mod config;
mod core;
mod delete;
mod directory;
pub mod encoding;
mod error;
mod feed;
mod fetch;
#[cfg(fuzzing)]
pub mod fuzzing;
mod handle;
mod ids;
pub mod internal;
mod key_index;
mod key_type;
mod keys;
pub mod lease_registry;
pub mod limits;
mod lookup;
mod object;
mod open;
mod ordered;
mod packed;
mod pipeline;
mod placeholder;
mod playback;
mod raw_handle;
mod record;
mod remote;
mod replay;
mod replica;
mod runtime;
mod settle;
mod signal;
mod sizes;
mod space;
mod subscription;
mod tail;
mod transaction;
mod trim;
mod values_version;
mod view;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use milonga_client::{self as client, Class, Offset};

pub use self::checkpoint::Ages;
pub use self::config::Config;
pub use self::error::{Endangered, Error};
pub use self::feed::{Committed, Feed, FeedPosition};
pub use self::handle::{AnyHandle, AsHandle, Handle, Open};
pub use self::key_type::KeyType;
pub use self::keys::{Keys, Span};
pub use self::object::{Object, Page, Place};
pub use self::ordered::OrderedWriter;
pub use self::record::History;
pub use self::remote::Server;
pub use self::replay::Replay;
pub use self::runtime::{ObjectInfo, Runtime};
pub use self::settle::CommitId;
pub use self::sizes::{Coverage, ObjectSize};
pub use self::subscription::Subscription;
pub use self::transaction::{Conflict, Transaction};
pub use self::view::Change;

/// Locks a mutex that no user's code runs under, so that no panic can have left it half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
