//! What can be wrong with ZooKeeper's files.

use std::io;
use std::path::{Path, PathBuf};

use crate::protocol::Malformed;

/// Why a directory cannot be read or written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system refused.
    #[error("{}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    /// The directory has no whole snapshot.
    #[error("{} has no whole snapshot; name a ZooKeeper server's dataDir", .0.display())]
    NoSnapshot(PathBuf),
    /// A file is not as ZooKeeper wrote it. The place is in its bytes once they are decompressed.
    #[error("{} is damaged at byte {}: {}", .0.display(), .1.at, .1.what)]
    Damaged(PathBuf, Damage),
    /// A transaction does not follow from the one before it.
    #[error("{} has zxid {found:#x} at byte {at}, which does not follow {last:#x}", .path.display())]
    #[expect(missing_docs, reason = "the message says it")]
    Gap { path: PathBuf, at: usize, last: i64, found: i64 },
    /// A snapshot shows that there were transactions which the logs lack.
    #[error("{} needs the logs up to zxid {needed:#x}, and they end at {last:#x}", .path.display())]
    #[expect(missing_docs, reason = "the message says it")]
    Short { path: PathBuf, needed: i64, last: i64 },
    /// All after the snapshot may be missing.
    #[error("{} has no transaction log", .0.display())]
    NoLogs(PathBuf),
    /// A node's ACL is in neither its snapshot nor the logs.
    #[error("{} gives the node {:?} an ACL that it does not list", .0.display(), .1)]
    NoAcl(PathBuf, String),
    /// The tree is not the one that ZooKeeper had.
    #[error("the tree at zxid {0:#x} does not match the digest that ZooKeeper recorded of it")]
    Digest(i64),
    /// An export would mix with this file.
    #[error("{} is in the way; export to a directory that holds no data of ZooKeeper's", .0.display())]
    Occupied(PathBuf),
    /// The runtime or the log failed.
    #[error(transparent)]
    Runtime(#[from] milonga_objects::Error),
}

impl Error {
    pub(super) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        |error| Self::Io(path.into(), error)
    }

    pub(super) fn damaged(path: &Path) -> impl Fn(Damage) -> Self {
        |damage| Self::Damaged(path.into(), damage)
    }
}

/// What is wrong in a file, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage {
    pub(super) at: usize,
    pub(super) what: &'static str,
}

impl Damage {
    /// For a record that starts at this byte, and cannot be read.
    pub(super) fn instead(at: usize, what: &'static str) -> impl Fn(Malformed) -> Self {
        move |Malformed| Self { at, what }
    }
}

/// What an operator should know of a directory that could be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Warning {
    #[error("{} was never finished, so an earlier snapshot and the logs were read", .0.display())]
    Unfinished(PathBuf),
    #[error("{} ends in a torn record at byte {}, which is left out", .0.display(), .1)]
    Torn(PathBuf, usize),
    #[error("{0} ephemeral nodes have no session, and are deleted as ZooKeeper would delete them")]
    Orphans(usize),
}
