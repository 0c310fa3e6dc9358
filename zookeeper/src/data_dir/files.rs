//! Finding ZooKeeper's files, and what they all start with.

use std::fs;
use std::path::{Path, PathBuf};

use super::compression::Compression;
use super::error::{Damage, Error};
use crate::protocol::{JuteReader, Malformed, Put};

/// The folder that ZooKeeper makes in each of its directories.
const FOLDER: &str = "version-2";
const VERSION: i32 = 2;
/// The bytes of a magic number, the version and the id of a database, which nothing reads.
pub(super) const HEADER: usize = 16;

/// Where a ZooKeeper server keeps its files. Each can also name the `version-2` in that directory.
#[derive(Clone, Debug)]
pub struct Directories {
    /// Its `dataDir`.
    pub data: PathBuf,
    /// Its `dataLogDir`, if it has one.
    pub logs: Option<PathBuf>,
}

/// The folder in which a server with this directory looks.
pub(super) fn folder(directory: &Path) -> PathBuf {
    if directory.ends_with(FOLDER) { directory.into() } else { directory.join(FOLDER) }
}

/// A snapshot, which is named for the last zxid before it, or a log, which is named for its first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Snapshot,
    Log,
}

/// A file of either kind.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) path: PathBuf,
    pub(super) zxid: i64,
    pub(super) compression: Compression,
}

impl Kind {
    fn prefix(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot.",
            Self::Log => "log.",
        }
    }

    fn magic(self) -> i32 {
        i32::from_be_bytes(match self {
            Self::Snapshot => *b"ZKSN",
            Self::Log => *b"ZKLG",
        })
    }

    pub(super) fn name(self, zxid: i64) -> String {
        format!("{}{zxid:x}", self.prefix())
    }

    /// Those in a directory, earliest first. Other endings mark an operator's copies, or a snapshot
    /// that was still being written.
    pub(super) fn list(self, directory: &Path) -> Result<Vec<Entry>, Error> {
        let entry = |path: PathBuf| {
            let name = path.file_name()?.to_str()?.strip_prefix(self.prefix())?;
            let (digits, ending) = name.split_once('.').unwrap_or((name, ""));
            let zxid = i64::try_from(u64::from_str_radix(digits, 16).ok()?).ok()?;
            Some(Entry { compression: Compression::of(ending)?, zxid, path })
        };
        let mut entries = Vec::from_iter(paths(directory)?.into_iter().filter_map(entry));
        entries.sort_by_key(|entry| entry.zxid);
        Ok(entries)
    }

    pub(super) fn put_header(self, out: &mut Vec<u8>) {
        out.int(self.magic()).int(VERSION).long(-1);
    }

    /// All that follows the header.
    pub(super) fn body(self, file: &[u8]) -> Result<JuteReader<'_>, Damage> {
        let mut input = JuteReader(file);
        let mut header = || Ok::<_, Malformed>((input.int()?, input.int()?, input.long()?));
        match header() {
            Ok((magic, VERSION, _)) if magic == self.magic() => Ok(input),
            _ => Err(Damage { at: 0, what: "it does not start as ZooKeeper's files do" }),
        }
    }
}

/// All that a directory holds, in order.
pub(super) fn paths(directory: &Path) -> Result<Vec<PathBuf>, Error> {
    let list = |entries: fs::ReadDir| entries.map(|entry| Ok(entry?.path())).collect();
    let mut paths: Vec<_> = fs::read_dir(directory).and_then(list).map_err(Error::io(directory))?;
    paths.sort();
    Ok(paths)
}
