//! The client of Milonga, a durable shared log with streams.
//!
//! ```no_run
//! use milonga_client::{Client, StreamId};
//!
//! # async fn example() -> Result<(), milonga_client::Error> {
//! let client = Client::connect("127.0.0.1:7400").await?;
//! let orders = StreamId::named("orders");
//! let offset = client.multiappend(&[orders], "two coffees").await?;
//!
//! let mut reader = client.read_stream(orders, Some(offset));
//! while let Some(entry) = reader.next().await? {
//!     println!("{}: {:?}", entry.offset, entry.payload);
//! }
//! # Ok(())
//! # }
//! ```
//!
//! - An append that returned an offset is there, once, on every unit of its chain.
//! - An offset that has read as data or junk never reads as anything else but trimmed.
//! - A [`Reader`] sees every entry in log order, or [`Error::Trimmed`].
//! - A call that fails was not done, unless its error is [`Error::OutcomeUnknown`].
//!
//! Calls retry through reconfigurations until their timeout. Any future can be dropped: the
//! client and its readers stay usable, and a dropped append has an unknown outcome.
//!
//! For speed, clone one client and keep thousands of entries in flight. Those that are appended
//! together share a token request, messages and device writes. They may land in any order, unless
//! they are a [`Producer`]'s.

// The body of an `async fn` is compiled again in every crate that awaits it. So all but appends,
// reads and checks are plain functions that return a boxed future.

mod append;
mod client;
mod config;
mod context;
mod discover;
mod error;
pub mod net;
mod reader;
mod retry;
mod settle;
mod slot;
mod space;
mod tail;
mod tracker;
mod trim;
mod usage;

pub use append::{AppendId, AppendTimes, Producer, Receipt};
pub use bytes::Bytes;
pub use client::Client;
pub use config::Config;
pub use error::Error;
pub use milonga_protocol::wire::limits::{MAX_NAME, MAX_PAYLOAD, MAX_STREAMS};
pub use milonga_protocol::wire::{Class, EpochId, Fullness, Offset, Space, StreamId};
pub use reader::{Entry, Reader};
pub use slot::Slot;
pub use usage::StreamUsage;

/// Compiles only if every call can be spawned on a multi-threaded runtime.
const _: fn(&Client, &mut Reader) = |client, reader| {
    fn send(_: impl Send) {}
    let at = Offset(0);
    send((Client::connect(""), client.append(""), client.check(), client.read(at)));
    send((client.fill(at), client.trim(at), reader.follow()));
    send((client.append_many(&[], [""]), client.producer(&[]).send("")));
    send(client.trim_stream(StreamId::named(""), at));
    send((client.streams(..), client.name_stream(""), client.measure(StreamId::NONE, at..at)));
};
