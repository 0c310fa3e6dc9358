//! Where a backup is written to.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::{NamedTempFile, TempPath};
use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::time::timeout;

use super::{BackupError, STANDARD, at, is_same_file};

/// How often a pipe is asked whether its reader has taken the last bytes. No event tells that.
const DRAIN_POLL: Duration = Duration::from_millis(10);

/// A file that does not exist yet, standard output, a pipe or a character device.
pub struct Destination {
    name: String,
    kind: DestinationKind,
    is_standard_output: bool,
}

enum DestinationKind {
    NewFile(PathBuf),
    Open(File),
}

fn duplicate(stream: impl AsFd) -> io::Result<(Metadata, File)> {
    let file = File::from(stream.as_fd().try_clone_to_owned()?);
    Ok((file.metadata()?, file))
}

impl Destination {
    /// `-` is standard output. For a named pipe, this blocks until there is a reader.
    pub fn open(path: &Path) -> Result<Self, BackupError> {
        let is_standard = path.as_os_str() == STANDARD;
        let name = if is_standard { "standard output".into() } else { path.display().to_string() };
        let (own, stdout) = duplicate(io::stdout()).map_err(at(&name))?;
        // A link such as `/dev/stdout` may lead to a file that the shell has just made.
        let leads_to_stdout = path.symlink_metadata().is_ok_and(|it| !it.is_file())
            && fs::metadata(path).is_ok_and(|it| is_same_file(&it, &own));
        let is_standard_output = is_standard || leads_to_stdout;
        let kind = if is_standard_output {
            DestinationKind::Open(stdout)
        } else {
            DestinationKind::at(path, &name)?
        };
        if let DestinationKind::Open(file) = &kind {
            check_fitness(file, &name)?;
        }
        Ok(Self { name, kind, is_standard_output })
    }

    /// What to call it in a message.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// If so, nothing else may be printed there.
    pub fn is_standard_output(&self) -> bool {
        self.is_standard_output
    }

    pub(super) fn begin(self) -> io::Result<BackupOutput> {
        match self.kind {
            DestinationKind::Open(file) => Ok(BackupOutput { file: file.into(), rename: None }),
            DestinationKind::NewFile(path) => {
                let draft = NamedTempFile::with_prefix_in(".unfinished-backup-", folder(&path))?;
                let (file, draft) = draft.into_parts();
                Ok(BackupOutput { file: file.into(), rename: Some((draft, path)) })
            }
        }
    }
}

impl DestinationKind {
    fn at(path: &Path, name: &str) -> Result<Self, BackupError> {
        let kept = match fs::metadata(path).map(|it| it.file_type()) {
            Ok(kind) if kind.is_fifo() || kind.is_char_device() => {
                File::options().write(true).open(path).map(Self::Open)
            }
            _ if path.symlink_metadata().is_ok() => {
                Err(io::Error::other("it exists, and no backup is written over"))
            }
            _ => Ok(Self::NewFile(path.into())),
        };
        kept.map_err(at(name))
    }
}

fn check_fitness(file: &File, name: &str) -> Result<(), BackupError> {
    let (own, (stderr, _)) =
        (file.metadata().map_err(at(name))?, duplicate(io::stderr()).map_err(at(name))?);
    let problem = if file.is_terminal() {
        "is a terminal; name a file, or pipe the backup to a command"
    } else if is_same_file(&own, &stderr) && !own.file_type().is_char_device() {
        "is standard error too, whose messages would damage the backup; send those elsewhere"
    } else {
        return Ok(());
    };
    Err(BackupError::Usage(format!("{name} {problem}")))
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A backup that is being written. Dropping this removes a new file.
pub(super) struct BackupOutput {
    /// It writes on a thread of its own, so a slow reader holds up nothing else.
    pub(super) file: tokio::fs::File,
    /// A new file's name for now, and for good.
    rename: Option<(TempPath, PathBuf)>,
}

impl BackupOutput {
    /// Returns once all that was written is durable, or has been read.
    pub(super) async fn finish(self) -> io::Result<()> {
        let kind = self.file.metadata().await?.file_type();
        if kind.is_fifo() {
            return drain(self.file.into_std().await).await;
        }
        if kind.is_file() || kind.is_block_device() {
            self.file.sync_all().await?;
        }
        if let Some((draft, path)) = self.rename {
            draft.persist_noclobber(&path)?;
            return File::open(folder(&path))?.sync_all();
        }
        // A shell has made the file, maybe in a folder that this process may not open.
        let path = fs::read_link(format!("/proc/self/fd/{}", self.file.as_raw_fd()));
        match path.and_then(|path| File::open(folder(&path))) {
            Ok(folder) if kind.is_file() => folder.sync_all(),
            _ => Ok(()),
        }
    }
}

/// A write succeeds once the bytes are in the pipe, which can hold all of a small backup.
async fn drain(pipe: File) -> io::Result<()> {
    // The checked constructor would make the pipe non-blocking for all who share it.
    let pipe = pipe::Sender::from_file_unchecked(pipe)?;
    let mut has_reader = true;
    while rustix::io::ioctl_fionread(&pipe)? > 0 {
        if !has_reader {
            return Err(ErrorKind::BrokenPipe.into());
        }
        has_reader = timeout(DRAIN_POLL, pipe.ready(Interest::ERROR)).await.is_err();
    }
    Ok(())
}

/// The failure of a write to the destination with this name.
pub(super) fn unwritten(name: &str) -> impl Fn(io::Error) -> BackupError {
    move |cause| match cause.kind() {
        ErrorKind::BrokenPipe => {
            at(name)(io::Error::other("its reader went away before the end of the backup"))
        }
        _ => at(name)(cause),
    }
}
