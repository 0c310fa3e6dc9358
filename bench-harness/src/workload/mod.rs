//! The benchmarks. Each is one type, whose fields are its flags and whose `run` gives a
//! [`BenchReport`](crate::Report), with its JSON and its text.

pub(crate) mod append;
mod appender;
mod audit;
mod entries;
pub(crate) mod failover;
mod guest;
mod history;
pub(crate) mod holes;
pub(crate) mod lines;
pub(crate) mod objects;
mod payload;
pub(crate) mod read;
pub(crate) mod restart;
pub(crate) mod sequencer;
pub(crate) mod soak;
pub(crate) mod streams;

pub(crate) use self::entries::EntrySpec;
