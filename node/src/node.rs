//! A node on real drives.

use std::path::PathBuf;

use milonga_server::reactor::{DriveError, Drives, ReactorError};
use milonga_server::shell::{ServerCore, ServerIdentity, ServerListener};

use crate::missing::MissingDrive;
use crate::open::{DriveOpener, LOCK_PATIENCE};
use crate::router::routers;
use crate::{DriveOptions, OpenError, RecoveredUnit, Router};

/// A node whose drives are locked and recovered.
pub struct StorageNode {
    drives: Drives,
    opened: usize,
    cores: Vec<ServerCore<Router>>,
}

impl StorageNode {
    /// Opens and recovers drives, all at once. A bad one is logged and left out, so that it does
    /// not take the others down, unless it is the last or another process has it. One that is not
    /// there yet is served once it is.
    pub fn open(
        identity: ServerIdentity,
        paths: &[PathBuf],
        threads: usize,
        index_cache_bytes: usize,
        options: DriveOptions,
    ) -> Result<Self, OpenError> {
        let opener = DriveOpener { identity, drives: Drives::default(), options };
        let openings: Vec<_> =
            paths.iter().map(|path| opener.open(path.clone(), LOCK_PATIENCE)).collect();
        let results: Vec<_> = openings.into_iter().flatten().collect();
        let (mut units, mut errors) = (Vec::<RecoveredUnit>::new(), Vec::new());
        for result in results {
            match result {
                Ok(unit) => match units.iter().find(|other| other.id() == unit.id()) {
                    Some(first) => return Err(OpenError::Duplicate(first.path.clone(), unit.path)),
                    None => units.push(unit),
                },
                Err(error @ OpenError::Drive { cause: DriveError::Busy, .. }) => return Err(error),
                Err(error) => errors.push(error),
            }
        }
        let fatal = units.is_empty().then(|| errors.pop().unwrap_or(OpenError::NoDrives));
        errors.iter().for_each(|error| tracing::error!("{error}"));
        if let Some(error) = fatal {
            return Err(error);
        }
        let missing =
            errors.iter().filter_map(|error| MissingDrive::after(error, &opener)).collect();
        let (drives, opened) = (opener.drives.clone(), units.len());
        Ok(Self {
            drives,
            opened,
            cores: routers(identity, units, threads, index_cache_bytes, Some(opener), missing),
        })
    }

    /// How many drives it could open.
    pub fn drives(&self) -> usize {
        self.opened
    }

    /// Serves until the reactor is stopped, and leaves the drives needing no recovery.
    pub fn serve(self, listener: ServerListener) -> Result<(), ReactorError> {
        listener.run(&self.drives, self.cores)
    }
}
