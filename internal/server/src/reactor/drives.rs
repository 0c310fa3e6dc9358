//! The drives of a running server, which come and go.

use std::sync::{Arc, PoisonError, RwLock, Weak};

use crate::reactor::Drive;

/// Gives drives the numbers by which [`DriveIo`](crate::reactor::DriveIo) names them. Clones share them.
#[derive(Clone, Default)]
pub struct Drives(Arc<RwLock<Vec<Weak<Drive>>>>);

impl Drives {
    /// Numbers a drive, counting from zero. It is closed when the last of the handle's clones is
    /// dropped, and I/O on it fails from then on.
    pub fn add(&self, drive: Drive) -> (usize, Arc<Drive>) {
        let drive = Arc::new(drive);
        let mut drives = self.0.write().unwrap_or_else(PoisonError::into_inner);
        drives.push(Arc::downgrade(&drive));
        (drives.len() - 1, drive)
    }

    /// A drive, through one core's copy of the list, so that only a new number takes the lock.
    pub(crate) fn get(&self, copy: &mut Vec<Weak<Drive>>, number: usize) -> Option<Arc<Drive>> {
        if number >= copy.len() {
            copy.clone_from(&self.0.read().unwrap_or_else(PoisonError::into_inner));
        }
        copy.get(number)?.upgrade()
    }
}
