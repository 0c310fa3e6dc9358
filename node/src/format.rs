//! Making a drive a new, empty unit.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use milonga_protocol::wire::{ClusterId, ProcessId, UnitId};
use milonga_server::reactor::{BLOCK, Buffer, Drive, DriveError, Medium};

use crate::signatures;
use crate::store::catalog::Catalog;
use crate::store::journal::CatalogJournal;
use crate::store::{Geometry, Superblock, UnitError};

/// How to format a drive.
#[derive(Clone, Debug)]
pub struct FormatOptions {
    /// The cluster that it will belong to.
    pub cluster: ClusterId,
    /// The size to give a file, or how much of a block device to use. By default, all it has.
    pub size: Option<u64>,
    /// How many cores can work on it at once.
    pub shards: u32,
    /// Whether to destroy what it holds.
    pub force: bool,
    /// Whether it may be in memory, for a cluster that is only for trying or measuring.
    pub allow_volatile: bool,
}

/// A new unit.
#[derive(Clone, Copy, Debug)]
pub struct Formatted {
    /// Its identity.
    pub id: UnitId,
    /// Its shards.
    pub shards: u32,
    /// The bytes that appends can fill.
    pub capacity_bytes: u64,
}

/// A drive was not formatted.
#[derive(Debug, thiserror::Error)]
#[error("cannot format {}: {cause}", path.display())]
pub struct FormatError {
    path: PathBuf,
    cause: Cause,
}

impl FormatError {
    /// Whether the size or the shards that were asked for are at fault.
    pub fn is_usage(&self) -> bool {
        use Cause::{DeviceTooSmall, Missing, Shards, TooSmall};
        matches!(self.cause, Missing | Shards | TooSmall(_) | DeviceTooSmall(_))
    }
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("it does not exist; give --size to create a file")]
    Missing,
    #[error("it holds data; give --force to destroy that")]
    HoldsData,
    #[error("a drive can have from 1 to {} shards", Geometry::MAX_SHARDS)]
    Shards,
    #[error("{0} bytes is too small; each shard needs {min} MiB", min = Geometry::MIN_SHARD_BYTES >> 20)]
    TooSmall(u64),
    #[error("the device has only {0} bytes")]
    DeviceTooSmall(u64),
    #[error(transparent)]
    Drive(#[from] DriveError),
    #[error(transparent)]
    Store(#[from] UnitError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Formats a file, which is created if need be, or a block device.
pub fn format(path: &Path, options: &FormatOptions) -> Result<Formatted, FormatError> {
    let format = || {
        let exists = path.try_exists()?;
        if !exists && options.size.is_none() {
            return Err(Cause::Missing);
        }
        if !options.allow_volatile {
            Drive::check_durable(path)?;
        }
        if exists { format_existing(path, options) } else { format_new(path, options) }
    };
    format().map_err(|cause| FormatError { path: path.into(), cause })
}

fn format_new(path: &Path, options: &FormatOptions) -> Result<Formatted, Cause> {
    File::options().write(true).create_new(true).mode(0o600).open(path)?;
    let formatted = format_existing(path, options).inspect_err(|_| drop(fs::remove_file(path)))?;
    // Until its folder is synced, a power cut can take the whole file.
    File::open(fs::canonicalize(path)?.with_file_name("."))?.sync_all()?;
    Ok(formatted)
}

fn format_existing(path: &Path, options: &FormatOptions) -> Result<Formatted, Cause> {
    let mut drive = Drive::open(path, Duration::ZERO)?;
    if !(1..=Geometry::MAX_SHARDS).contains(&options.shards) {
        return Err(Cause::Shards);
    }
    let size = options.size.unwrap_or(drive.size());
    let geometry = Geometry::for_drive(size, options.shards).ok_or(Cause::TooSmall(size))?;
    let old_size = drive.size();
    if !options.force && drive.buffered(|file| signatures::may_have_any(file, old_size))? {
        return Err(Cause::HoldsData);
    }
    if drive.is_file() {
        drive.allocate(size)?;
    } else if size > drive.size() {
        return Err(Cause::DeviceTooSmall(drive.size()));
    }
    // The whole device, since those who look for signatures know nothing of `size`.
    let whole = drive.size();
    erase_superblocks(&drive)?;
    drive.buffered(|file| signatures::erase(file, whole))?;
    let salt = u128::from_le_bytes(ProcessId::random().to_bytes()) as u64;
    let superblock =
        Superblock { cluster: options.cluster, unit: UnitId::random(), salt, geometry };
    format_medium(&drive, superblock)?;
    Ok(Formatted {
        id: superblock.unit,
        shards: geometry.shards,
        capacity_bytes: geometry.capacity(),
    })
}

/// From here on the drive is no unit, whatever else of it is lost.
fn erase_superblocks(medium: &dyn Medium) -> io::Result<()> {
    let blank = Buffer::zeroed(BLOCK);
    Superblock::COPIES.into_iter().try_for_each(|position| medium.write(position, &blank))?;
    medium.flush()
}

/// Writes an empty unit. If this is cut short, the drive is the old unit or none.
pub fn format_medium(medium: &dyn Medium, superblock: Superblock) -> Result<(), UnitError> {
    erase_superblocks(medium)?;
    for shard in 0..superblock.geometry.shards {
        let snapshot = CatalogJournal::new(superblock, shard).append(&mut Catalog::empty(), &[]);
        snapshot.ok_or(UnitError::Corrupt("journal"))?.durably(medium)?;
    }
    Superblock::COPIES.into_iter().try_for_each(|position| superblock.write(medium, position))?;
    Ok(medium.flush()?)
}
