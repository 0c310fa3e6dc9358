//! Durable, replicated data structures on Milonga's shared log.
//!
//! ```no_run
//! use milonga_objects::{Counter, Error, Map, Runtime};
//!
//! # async fn example() -> Result<(), Error> {
//! let runtime = Runtime::connect("127.0.0.1:7400").await?;
//! let stock: Map<String, u32> = runtime.open("stock").await?;
//! let sold: Counter = runtime.open("sold").await?;
//! stock.put("coffee", &10).await?;
//!
//! runtime
//!     .transact(async |tx| {
//!         if let Some(left @ 1..) = stock.get_in(tx, "coffee").await? {
//!             stock.put_in(tx, "coffee", &(left - 1))?;
//!             sold.add_in(tx, 1)?;
//!         }
//!         Ok::<_, Error>(())
//!     })
//!     .await?;
//! runtime.close().await;
//! # Ok(())
//! # }
//! ```
//!
//! Every call is linearizable unless its name says `stale`, and one whose name ends in `_in` is part
//! of a [`Transaction`]. A call that returns what an update found needs a hosted object.
//!
//! Keys are stored as [`key`] describes, and values as [`encoding`] does. One that would not read
//! back equal is refused. Views keep both as bytes, so a process with an older type for them drops
//! nothing from a checkpoint.
//!
//! [`Streams`] has the retention, the consumers and the sizes of the log's streams.
//!
//! These objects use only the public interface of `milonga-runtime`, which this crate re-exports.

mod built_in;
mod columns;
mod counter;
pub mod environment;
pub mod key;
mod key_type;
pub mod lease;
mod ledger;
mod like;
mod locks;
mod log_map;
mod map;
pub mod namespace;
mod queue;
mod range;
mod register;
mod run;
mod scan;
mod set;
mod streams;
mod swap;
mod tree;
mod value;

pub use milonga_runtime::*;

pub use self::built_in::BuiltIn;
pub use self::columns::{Column, ColumnBatch, ColumnScope, Columns, ColumnsError};
pub use self::counter::Counter;
pub use self::ledger::{Ledger, LedgerError, LedgerReader, LedgerStatus, LedgerWriter};
pub use self::like::Like;
pub use self::locks::{LockClaim, LockError, LockGuard, LockMode, LockRequest, Locks};
pub use self::log_map::LogMap;
pub use self::map::{
    Index, IndexedMap, Map, MapChange, MapCommit, MapFeed, MapSubscription, MapWriter,
};
pub use self::namespace::Namespace;
pub use self::queue::{
    Delivery, Envelope, MessageInfo, Queue, QueueError, QueueSettings, QueueStatus, QueueWriter,
    Worker,
};
pub use self::register::Register;
pub use self::scan::{HasPrefix, Scan};
pub use self::set::Set;
pub use self::streams::{
    Consumer, ConsumerInfo, ConsumerReader, Retention, StreamError, StreamInfo, StreamRef, Streams,
};

/// Gives a wrapper of a [`Handle`] what they all have, with no bounds on its parameters.
macro_rules! wrapper {
    ($name:ident $(<$($parameter:ident),+>)?, $view:ty $(, keys: $key:ident)?) => {
        impl$(<$($parameter),+>)? milonga_runtime::Open for $name$(<$($parameter),+>)?
        $(where $key: serde::Serialize + serde::de::DeserializeOwned)?
        {
            type Object = $view;

            fn from_handle(handle: milonga_runtime::Handle<$view>) -> Self {
                Self { handle, types: std::marker::PhantomData }
            }

            $(fn key_type() -> Option<milonga_runtime::KeyType<$view>> {
                $crate::key_type::of::<$key, $view>()
            })?
        }

        impl$(<$($parameter),+>)? $name$(<$($parameter),+>)? {
            /// The handle beneath, for checkpoints, history and offering it to remote readers.
            /// Its view, update and output types are not part of the stable interface.
            pub fn handle(&self) -> &milonga_runtime::Handle<$view> {
                &self.handle
            }
        }

        impl$(<$($parameter),+>)? milonga_runtime::AsHandle for $name$(<$($parameter),+>)? {
            fn as_handle(&self) -> milonga_runtime::AnyHandle<'_> {
                self.handle.as_handle()
            }
        }

        impl$(<$($parameter),+>)? Clone for $name$(<$($parameter),+>)? {
            fn clone(&self) -> Self {
                Self { handle: self.handle.clone(), types: std::marker::PhantomData }
            }
        }

        impl$(<$($parameter),+>)? std::fmt::Debug for $name$(<$($parameter),+>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.handle.name()).finish()
            }
        }
    };
}
use wrapper;

/// Gives a wrapper that holds values the call that states their version.
macro_rules! versioned {
    ($name:ident <$($parameter:ident),+>) => {
        impl<$($parameter),+> $name<$($parameter),+> {
            /// States the version of this build's values, after which the writes of a build with a
            /// lower one are refused. See [`Handle::with_version`].
            pub async fn with_version(&self, version: u32) -> Result<Self, milonga_runtime::Error> {
                let handle = self.handle.with_version(version).await?;
                Ok(Self { handle, types: std::marker::PhantomData })
            }
        }
    };
}
use versioned;
