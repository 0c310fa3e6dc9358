//! The benchmarks. Each has a `Plan` of what to do, and a `run` that gives a
//! [`Report`](crate::Report).

pub mod append;
mod appender;
mod audit;
pub mod failover;
pub mod holes;
mod journal;
pub mod objects;
mod payload;
pub mod read;
pub mod restart;
pub mod sequencer;
pub mod soak;

pub use appender::Entries;
