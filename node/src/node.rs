//! A node on real drives.

use std::path::PathBuf;

use milonga_server::reactor::{DriveError, Drives, ReactorError};
use milonga_server::shell::{Identity, Listener, Server};

use crate::bay::{Bay, LOCK_PATIENCE};
use crate::late::LateDrive;
use crate::router::routers;
use crate::{DriveOptions, OpenError, Router, Unit};

/// A node whose drives are locked and recovered.
pub struct Node {
    drives: Drives,
    opened: usize,
    cores: Vec<Server<Router>>,
}

impl Node {
    /// Opens and recovers drives, all at once. A bad one is logged and left out, so that it does
    /// not take the others down, unless it is the last or another process has it. One that is not
    /// there yet is served once it is.
    pub fn open(
        identity: Identity,
        paths: &[PathBuf],
        threads: usize,
        index_cache_bytes: usize,
        options: DriveOptions,
    ) -> Result<Self, OpenError> {
        let bay = Bay { identity, drives: Drives::default(), options };
        let arrivals: Vec<_> =
            paths.iter().map(|path| bay.open(path.clone(), LOCK_PATIENCE)).collect();
        let results: Vec<_> = arrivals.into_iter().flatten().collect();
        let (mut units, mut errors) = (Vec::<Unit>::new(), Vec::new());
        for result in results {
            match result {
                Ok(unit) => match units.iter().find(|other| other.id() == unit.id()) {
                    Some(twin) => return Err(OpenError::Twins(twin.path.clone(), unit.path)),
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
        let late = errors.iter().filter_map(|error| LateDrive::after(error, &bay)).collect();
        let (drives, opened) = (bay.drives.clone(), units.len());
        Ok(Self {
            drives,
            opened,
            cores: routers(identity, units, threads, index_cache_bytes, Some(bay), late),
        })
    }

    /// How many drives it could open.
    pub fn drives(&self) -> usize {
        self.opened
    }

    /// Serves until the reactor is stopped, and leaves the drives needing no recovery.
    pub fn serve(self, listener: Listener) -> Result<(), ReactorError> {
        listener.run(&self.drives, self.cores)
    }
}
