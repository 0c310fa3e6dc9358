//! Opening a node's drives.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{panic, thread};

use milonga_reactor::{Drive, DriveError, Medium, Reactor, ReactorError};
use milonga_server::{Identity, Server};
use milonga_wire::{ClusterId, UnitId};

use crate::store::recovery::{Recovered, recover};
use crate::{Router, StoreError, Superblock, cores};

/// How long a process that was just killed has to let go of a drive.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// A drive that has been recovered, and is ready to serve.
pub struct Unit {
    pub(crate) superblock: Superblock,
    pub(crate) path: String,
    pub(crate) thin: bool,
    pub(crate) shards: Vec<Recovered>,
}

impl Unit {
    /// Recovers a drive of `cluster`. `path` is only what its status calls it.
    pub fn recover(
        medium: &dyn Medium,
        path: &str,
        cluster: ClusterId,
    ) -> Result<Self, StoreError> {
        let (superblock, damaged) = Superblock::read(medium)?;
        if superblock.cluster != cluster {
            return Err(StoreError::Foreign);
        }
        if let Some(position) = damaged {
            tracing::warn!("{path}: a copy of the superblock is corrupt; writing it again");
            superblock.write(medium, position)?;
        }
        medium.flush()?;
        let shards =
            (0..superblock.geometry.shards).map(|shard| recover(medium, superblock, shard));
        Ok(Self {
            superblock,
            path: path.into(),
            thin: medium.is_thin(),
            shards: shards.collect::<Result<_, _>>()?,
        })
    }

    /// Its identity.
    pub fn id(&self) -> UnitId {
        self.superblock.unit
    }
}

/// Why a node cannot start.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// A drive cannot be opened.
    #[error("cannot open {}: {cause}", path.display())]
    Drive {
        /// The drive.
        path: PathBuf,
        /// Why.
        cause: DriveError,
    },
    /// A drive cannot be recovered.
    #[error("cannot serve {}: {cause}", path.display())]
    Store {
        /// The drive.
        path: PathBuf,
        /// Why.
        cause: StoreError,
    },
    /// Two drives have one identity.
    #[error("{0} and {1} are copies of one drive; format the one that is not the original")]
    Twins(String, String),
    /// It was given no drive.
    #[error("a node needs at least one drive")]
    NoDrives,
}

/// A node whose drives are locked and recovered.
pub struct Node {
    drives: Vec<Drive>,
    cores: Vec<Server<Router>>,
}

impl Node {
    /// Opens and recovers drives, all at once. A bad one is logged and left out, so that it does
    /// not take the others down, unless it is the last or another process has it.
    pub fn open(
        identity: Identity,
        paths: &[PathBuf],
        threads: usize,
        index_cache_bytes: usize,
    ) -> Result<Self, OpenError> {
        let opened: Vec<_> = thread::scope(|scope| {
            let open = |path| scope.spawn(move || open_drive(path, identity.cluster));
            let tasks: Vec<_> = paths.iter().map(PathBuf::as_path).map(open).collect();
            tasks
                .into_iter()
                .map(|task| task.join().unwrap_or_else(|p| panic::resume_unwind(p)))
                .collect()
        });
        let (mut drives, mut units, mut errors) = (Vec::new(), Vec::<Unit>::new(), Vec::new());
        for result in opened {
            match result {
                Ok((drive, unit)) => {
                    if let Some(twin) = units.iter().find(|other| other.id() == unit.id()) {
                        return Err(OpenError::Twins(twin.path.clone(), unit.path));
                    }
                    drives.push(drive);
                    units.push(unit);
                }
                Err(error @ OpenError::Drive { cause: DriveError::Busy, .. }) => return Err(error),
                Err(error) => errors.push(error),
            }
        }
        let fatal = units.is_empty().then(|| errors.pop().unwrap_or(OpenError::NoDrives));
        errors.iter().for_each(|error| tracing::error!("{error}"));
        fatal.map_or_else(
            || Ok(Self { drives, cores: cores(identity, units, threads, index_cache_bytes) }),
            Err,
        )
    }

    /// How many drives it serves.
    pub fn drives(&self) -> usize {
        self.drives.len()
    }

    /// Serves until the reactor is stopped, and leaves the drives needing no recovery.
    pub fn serve(self, reactor: Reactor) -> Result<(), ReactorError> {
        reactor.run(&self.drives, self.cores)
    }
}

fn open_drive(path: &Path, cluster: ClusterId) -> Result<(Drive, Unit), OpenError> {
    let drive = Drive::open(path, LOCK_PATIENCE)
        .map_err(|cause| OpenError::Drive { path: path.into(), cause })?;
    let unit = Unit::recover(&drive, &path.to_string_lossy(), cluster)
        .map_err(|cause| OpenError::Store { path: path.into(), cause })?;
    Ok((drive, unit))
}
