//! Copying a live log to a file, and loading such files into a new cluster.
//!
//! - A backup holds the log as it was at one moment: every entry below its end that was not
//!   trimmed, and trim marks that were all raised before that end was chosen.
//! - Nothing is written to a cluster before every file has been read and checked.
//! - A cluster serves nothing from the first entry that is loaded until the last.

mod file;
mod load;
mod set;
mod take;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use milonga_wire::{Entry, Offset, StreamId};

pub use self::file::{Archive, Manifest};
pub use self::set::BackupSet;
pub use self::take::backup;
use crate::ControlError;

/// Why a backup was not taken, or not restored.
#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    /// A file cannot be written, or read, or is not a whole backup.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong.
        cause: io::Error,
    },
    /// The files do not belong together, or to the cluster.
    #[error("{0}")]
    Mismatch(String),
    /// The cluster failed or refused.
    #[error(transparent)]
    Cluster(#[from] ControlError),
}

fn at(path: &Path) -> impl Fn(io::Error) -> BackupError {
    |cause| BackupError::File { path: path.into(), cause }
}

/// Every trim mark of a log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct TrimMarks {
    log: Offset,
    streams: BTreeMap<StreamId, Offset>,
}

impl TrimMarks {
    fn of(&self, stream: StreamId) -> Offset {
        self.streams.get(&stream).map_or(self.log, |mark| self.log.max(*mark))
    }

    fn have_dropped(&self, offset: Offset, entry: &Entry) -> bool {
        offset < entry.streams().map(|stream| self.of(stream)).min().unwrap_or(self.log)
    }

    /// Whether a trim since `earlier` may have dropped something at or above `offset`.
    fn have_passed(&self, offset: Offset, earlier: &Self) -> bool {
        self.log > earlier.log.max(offset)
            || self.streams.iter().any(|(stream, mark)| *mark > earlier.of(*stream).max(offset))
    }
}
