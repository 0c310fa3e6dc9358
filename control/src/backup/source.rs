//! Where a backup is read from.

use std::fs::{self, File, Metadata};
use std::io::{self, IsTerminal, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::{Archive, BackupError, Manifest, STANDARD, at, is_same_file};

/// A file, which can be read again, or else a pipe or a device, which can be read once.
pub(super) struct BackupSource {
    pub(super) name: String,
    /// None for standard input.
    path: Option<PathBuf>,
    metadata: Metadata,
    pub(super) is_file: bool,
}

fn standard_input() -> io::Result<File> {
    io::stdin().as_fd().try_clone_to_owned().map(File::from)
}

impl BackupSource {
    pub(super) fn find(path: &Path) -> Result<Self, BackupError> {
        let is_standard = path.as_os_str() == STANDARD;
        let name = if is_standard { "standard input".into() } else { path.display().to_string() };
        let examine = || {
            let mut stdin = standard_input()?;
            let own = stdin.metadata()?;
            if is_standard {
                return Ok((None, own.is_file() && stdin.stream_position()? == 0, own));
            }
            // `/dev/stdin` cannot be opened if it is a socket, or another user's pipe.
            let metadata = fs::metadata(path)?;
            let is_own_pipe = !own.is_file() && is_same_file(&own, &metadata);
            Ok(((!is_own_pipe).then(|| path.into()), metadata.is_file(), metadata))
        };
        let (path, is_file, metadata) = examine().map_err(at(&name))?;
        Ok(Self { name, path, metadata, is_file })
    }

    pub(super) fn shares_a_pipe_with(&self, other: &Self) -> bool {
        !self.is_file && !other.is_file && is_same_file(&self.metadata, &other.metadata)
    }

    /// Reads the header.
    pub(super) fn open(&self) -> Result<Archive<File>, BackupError> {
        let file = self.path.as_ref().map_or_else(standard_input, File::open);
        let mut file = file.map_err(at(&self.name))?;
        if file.is_terminal() {
            return Err(BackupError::Usage(format!(
                "{} is a terminal; name a backup's file, or pipe one in",
                self.name
            )));
        }
        if self.is_file {
            file.rewind().map_err(at(&self.name))?;
        }
        Archive::open(file).map_err(at(&self.name))
    }

    /// Goes to the end, which in a pipe takes reading all that is before it.
    pub(super) fn open_at_end(&self) -> Result<Archive<File>, BackupError> {
        let mut archive = self.open()?;
        if self.is_file {
            archive.skip_to_end().map_err(at(&self.name))?;
        }
        while archive.next_batch().map_err(at(&self.name))?.is_some() {}
        Ok(archive)
    }
}

impl Manifest {
    /// That of the backup at a path, or on standard input for `-`. A pipe is read to its end.
    pub fn read(path: &Path) -> Result<Self, BackupError> {
        Ok(BackupSource::find(path)?.open_at_end()?.manifest())
    }
}
