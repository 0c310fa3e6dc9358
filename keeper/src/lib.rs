//! The keeper, which looks after a log's space from beside its active sequencer.
//!
//! This crate is internal. A keeper is an ordinary client with three duties: it enforces retention,
//! checkpoints the objects that nobody hosts, and counts what fills the log.
//!
//! - It stores nothing of its own, and two at once only do the same work twice.
//! - It drops no entry before its retention allows, whatever any wall clock says.
//! - It appends nothing to a log that has no objects, retention or consumers.
//! - A duty that fails or panics begins again, and stops no other.
//!
//! It uses no clock but tokio's and no randomness, so a simulation of it replays exactly.

mod census;
mod cost;
mod directory;
mod duty;
mod keeper;
mod objects;
mod retention;

pub use self::census::{Census, ConsumerLag, Holder, HolderKind, LatestCensus};
pub use self::keeper::Keeper;
