//! Copying a live log to a file or a pipe, and loading such backups into a new cluster.
//!
//! - A backup holds the log as it was at one moment: every entry below its end that was not
//!   trimmed, and trim marks that were all raised before that end was chosen.
//! - Nothing is written to a cluster before every file has been read and checked. A pipe can be
//!   read only once, so until it has ended well nothing is written that the next run cannot undo.
//! - A cluster serves nothing from the first entry that is loaded until the last.

mod base;
mod destination;
mod format;
mod load;
mod marks;
mod notes;
mod set;
mod source;
mod take;

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use milonga_protocol::transport::Routes;
use milonga_protocol::wire::UnitId;

pub use self::destination::Destination;
pub use self::format::{Archive, Manifest};
pub use self::load::{RestoreProgress, Restored};
pub use self::set::{BackupContents, BackupSet};
pub use self::take::backup;
use crate::ControlError;

/// The path that stands for standard input or output.
const STANDARD: &str = "-";

/// Why a backup was not taken, or not restored.
#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    /// A file or a pipe cannot be written, or read, or is not a whole backup.
    #[error("{name}: {cause}")]
    File {
        /// Its path, or which standard stream it is.
        name: String,
        /// What is wrong.
        cause: io::Error,
    },
    /// What was named is no place for a backup.
    #[error("{0}")]
    Usage(String),
    /// The backups do not belong together, or to the cluster.
    #[error("{0}")]
    Mismatch(String),
    /// The cluster failed or refused.
    #[error(transparent)]
    Cluster(#[from] ControlError),
}

fn at(name: &str) -> impl Fn(io::Error) -> BackupError {
    |cause| BackupError::File { name: name.into(), cause }
}

fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

/// The units that serve any chain.
fn serving(routes: &Routes) -> BTreeSet<UnitId> {
    routes.layout.shares().flat_map(|it| it.chain.units.clone()).collect()
}

/// In seconds since 1970.
fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
