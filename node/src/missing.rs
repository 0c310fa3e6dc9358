//! Drives that were not there when the node started.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use milonga_server::reactor::DriveError;

use crate::open::{DriveOpener, LOCK_PATIENCE, OpeningDrive};
use crate::{OpenError, UnitError};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// A drive that a thread is waiting for, until this is dropped.
pub(crate) struct MissingDrive {
    pub(crate) opening: OpeningDrive,
    _waiting: mpsc::Sender<()>,
}

/// The size of a drive, once it exists, has a medium, and has been given to this user. It takes no
/// lock, which would get in the way of `format`.
fn size_of(path: &Path) -> Option<u64> {
    let mut drive = File::options().read(true).write(true).open(path).ok()?;
    drive.seek(SeekFrom::End(0)).ok().filter(|size| *size > 0)
}

impl MissingDrive {
    /// Waits for the drive that `error` is about, if it may just be late. It is opened once more
    /// and no oftener, so that one which is of no use is left to the operator.
    pub(crate) fn after(error: &OpenError, opener: &DriveOpener) -> Option<Self> {
        let path = match error {
            OpenError::Drive { path, cause: DriveError::Io(_) } => path.clone(),
            // A device can have its name before it has a medium.
            OpenError::Store { path, cause: UnitError::NotFormatted }
                if size_of(path).is_none() =>
            {
                path.clone()
            }
            _ => return None,
        };
        tracing::warn!("{} will be served once it is there", path.display());
        let ((sender, opening), (waiting, stop)) = (mpsc::channel(), mpsc::channel());
        let opener = opener.clone();
        let wait = move || {
            let mut last_size = None;
            while stop.recv_timeout(LOOK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let size = size_of(&path);
                // Seeing it twice gives whatever is setting it up the time to finish.
                if size.is_some() && size == last_size {
                    return drop(sender.send(opener.open_now(&path, LOCK_PATIENCE)));
                }
                last_size = size;
            }
        };
        let spawned = thread::Builder::new().name("missing-drive".into()).spawn(wait);
        spawned.inspect_err(|error| tracing::error!("cannot wait for a drive: {error}")).ok()?;
        Some(Self { opening, _waiting: waiting })
    }
}
