//! Opening drives, at the start or while the node serves others.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use milonga_protocol::wire::{ClusterId, FORMAT, UnitId};
use milonga_server::reactor::{Drive, DriveError, Drives, Medium, Pace};
use milonga_server::shell::ServerIdentity;

use crate::store::recovery::{Recovered, recover};
use crate::{Superblock, UnitError};

/// How long a process that was just killed has to let go of a drive.
pub(crate) const LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// How the drives of a node that is only for trying or measuring differ.
#[derive(Clone, Copy, Debug, Default)]
pub struct DriveOptions {
    /// The modelled speed to slow them to.
    pub pace: Option<Pace>,
    /// Whether they may be in memory.
    pub allow_volatile: bool,
}

/// A drive that has been recovered, and is ready to serve.
pub struct RecoveredUnit {
    pub(crate) superblock: Superblock,
    pub(crate) path: String,
    pub(crate) thin: bool,
    pub(crate) shards: Vec<Recovered>,
    /// A real drive, and its number in the reactor.
    pub(crate) drive: Option<(usize, Arc<Drive>)>,
}

impl RecoveredUnit {
    /// Recovers a drive of `cluster`. `path` is only what its status calls it.
    pub fn recover(medium: &dyn Medium, path: &str, cluster: ClusterId) -> Result<Self, UnitError> {
        let (superblock, damaged) = Superblock::read(medium)?;
        if superblock.cluster != cluster {
            return Err(UnitError::Foreign);
        }
        if damaged.is_some() {
            tracing::warn!("{path}: a copy of the superblock is corrupt; writing it again");
        }
        superblock.renew(medium, damaged)?;
        let shards =
            (0..superblock.geometry.shards).map(|shard| recover(medium, superblock, shard));
        let shards = shards.collect::<Result<_, _>>()?;
        Ok(Self { superblock, path: path.into(), thin: medium.is_thin(), shards, drive: None })
    }

    /// Its identity.
    pub fn id(&self) -> UnitId {
        self.superblock.unit
    }
}

/// Why a node cannot serve a drive.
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
        cause: UnitError,
    },
    /// The operator has enabled a format that this build does not know.
    #[error(
        "{} has format {enabled} enabled, and this build knows only {known}; upgrade Milonga",
        path.display()
    )]
    Newer {
        /// The drive.
        path: PathBuf,
        /// The format of its layout.
        enabled: u16,
        /// This build's newest.
        known: u16,
    },
    /// Two drives have one identity.
    #[error("{0} and {1} are copies of one drive; format the one that is not the original")]
    Duplicate(String, String),
    /// It was given no drive.
    #[error("a node needs at least one drive")]
    NoDrives,
}

/// Where a drive that is being opened will arrive.
pub(crate) type OpeningDrive = mpsc::Receiver<Result<RecoveredUnit, OpenError>>;

/// Turns paths into recovered units.
#[derive(Clone)]
pub(crate) struct DriveOpener {
    pub(crate) identity: ServerIdentity,
    pub(crate) drives: Drives,
    pub(crate) options: DriveOptions,
}

impl DriveOpener {
    /// Locks and recovers a drive on a thread of its own, since that blocks.
    pub(crate) fn open(&self, path: PathBuf, patience: Duration) -> OpeningDrive {
        let (sender, opening) = mpsc::channel();
        let (opener, result, named) = (self.clone(), sender.clone(), path.clone());
        let work = move || drop(result.send(opener.open_now(&named, patience)));
        if let Err(error) = thread::Builder::new().name("recovery".into()).spawn(work) {
            drop(sender.send(Err(OpenError::Drive { path, cause: error.into() })));
        }
        opening
    }

    pub(crate) fn open_now(
        &self,
        path: &Path,
        patience: Duration,
    ) -> Result<RecoveredUnit, OpenError> {
        let open = || {
            // Until its own file system is mounted, a drive's path may well lead into a tmpfs.
            if !self.options.allow_volatile && path.exists() {
                Drive::check_durable(path)?;
            }
            Ok(Drive::open(path, patience)?.paced(self.options.pace))
        };
        let drive = open().map_err(|cause| OpenError::Drive { path: path.into(), cause })?;
        let unit = RecoveredUnit::recover(&drive, &path.to_string_lossy(), self.identity.cluster)
            .map_err(|cause| OpenError::Store { path: path.into(), cause })?;
        let layouts = unit.shards.iter().filter_map(|shard| shard.catalog.layout.as_ref());
        let (enabled, known) = (layouts.map(|it| it.format).max(), FORMAT);
        if let Some(enabled) = enabled.filter(|enabled| *enabled > known) {
            return Err(OpenError::Newer { path: path.into(), enabled, known });
        }
        Ok(RecoveredUnit { drive: Some(self.drives.add(drive)), ..unit })
    }
}
