//! ZooKeeper's own files: its snapshots and its transaction logs, from 3.5 to 3.9.
//!
//! A snapshot is *fuzzy*: it is named for the last zxid before it was begun, and may show any of the
//! changes that were made while it was written. Only with the logs from that zxid on is it a tree
//! that ever was. So nothing is taken from a directory unless those logs are whole.

mod compression;
mod digest;
mod error;
mod export;
mod files;
#[cfg(any(test, fuzzing))]
mod forgery;
mod load;
mod owner;
mod snapshot;
#[cfg(test)]
mod tests;
mod tree;
mod txn;
mod txn_log;

pub use self::error::{Damage, Error, Warning};
pub use self::export::{ExportReport, export};
pub use self::files::Directories;
#[cfg(fuzzing)]
pub use self::forgery::fuzz;
pub(crate) use self::load::Files;
