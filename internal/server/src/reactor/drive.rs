//! A file or a block device, opened for direct I/O by one process at a time.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use nix::fcntl::{
    FallocateFlags, FcntlArg, OFlag, PosixFadviseAdvice, fallocate, fcntl, posix_fadvise,
};

use crate::reactor::pace::DrivePacer;
use crate::reactor::{Backing, Buffer, Pace, Transfer};

/// Blocking access to a drive, for formatting and recovery.
///
/// A read or a write is a whole [`Transfer`], so an error means that the drive has failed it.
pub trait Medium {
    /// Its size in bytes.
    fn size(&self) -> u64;
    /// Whether the first write to a block costs more than later ones, as in a preallocated file.
    fn is_thin(&self) -> bool;
    /// Fills `buffer` from `position`.
    fn read(&self, position: u64, buffer: &mut Buffer) -> io::Result<()>;
    /// Writes `buffer` at `position`. It is durable only after [`Medium::flush`].
    fn write(&self, position: u64, buffer: &Buffer) -> io::Result<()>;
    /// Makes every completed write durable, an earlier process's too.
    fn flush(&self) -> io::Result<()>;
}

/// Why a drive cannot be opened.
#[derive(Debug, thiserror::Error)]
pub enum DriveError {
    /// Another process has it.
    #[error("it is in use: stop the process that has it open, or unmount it")]
    Busy,
    /// Its file system refuses O_DIRECT.
    #[error("its file system refuses O_DIRECT: use ext4, XFS or a raw block device")]
    NoDirectIo,
    /// It would not outlast a power cut.
    #[error(
        "it is on {0}, where nothing is durable: use a disk, or `milonga dev` to try things out"
    )]
    Volatile(Backing),
    /// It is neither a file nor a block device.
    #[error("it is neither a file nor a block device")]
    NotADrive,
    /// Anything else.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A file or a block device, locked and opened with O_DIRECT.
#[derive(Debug)]
pub struct Drive {
    file: File,
    size: u64,
    is_file: bool,
    pacer: Option<DrivePacer>,
}

impl Drive {
    /// Opens a drive to read and write, and waits up to `patience` for another process to let go.
    ///
    /// The lock belongs to the open file, which each I/O in flight keeps alive. So once it is
    /// taken, no write of a killed process can still land.
    pub fn open(path: &Path, patience: Duration) -> Result<Self, DriveError> {
        let deadline = Instant::now() + patience;
        loop {
            match Self::try_open(path, true) {
                Err(DriveError::Busy) if Instant::now() < deadline => {
                    thread::sleep(Duration::from_millis(2));
                }
                result => return result,
            }
        }
    }

    /// Refuses a place, which need not exist yet, that would not outlast a power cut.
    pub fn check_durable(path: &Path) -> Result<(), DriveError> {
        let backing = Backing::of(path);
        if backing.is_volatile() { Err(DriveError::Volatile(backing)) } else { Ok(()) }
    }

    /// Opens a drive that no process is using, in such a way that nothing can change it.
    pub fn open_read_only(path: &Path) -> Result<Self, DriveError> {
        Self::try_open(path, false)
    }

    fn try_open(path: &Path, write: bool) -> Result<Self, DriveError> {
        let kind = path.metadata()?.file_type();
        if !kind.is_file() && !kind.is_block_device() {
            return Err(DriveError::NotADrive);
        }
        // On a block device, O_EXCL is refused while it is mounted or claimed.
        let flags = libc::O_DIRECT | if kind.is_file() { 0 } else { libc::O_EXCL };
        let opened = OpenOptions::new().read(true).write(write).custom_flags(flags).open(path);
        let mut file = opened.map_err(|error| match error.raw_os_error() {
            Some(libc::EINVAL) => DriveError::NoDirectIo,
            Some(libc::EBUSY) => DriveError::Busy,
            _ => error.into(),
        })?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => DriveError::Busy,
            TryLockError::Error(error) => error.into(),
        })?;
        Ok(Self { size: file.seek(SeekFrom::End(0))?, file, is_file: kind.is_file(), pacer: None })
    }

    /// Makes the I/O that a loop does on it end no sooner than a modelled drive's would.
    pub fn paced(self, pace: Option<Pace>) -> Self {
        Self { pacer: pace.map(|pace| DrivePacer::new(pace, Instant::now())), ..self }
    }

    pub(crate) fn pacer(&self) -> Option<&DrivePacer> {
        self.pacer.as_ref()
    }

    /// Makes a file exactly `size` bytes, with all its space reserved.
    pub fn allocate(&mut self, size: u64) -> io::Result<()> {
        let length = i64::try_from(size).map_err(io::Error::other)?;
        if let Err(error) = fallocate(&self.file, FallocateFlags::empty(), 0, length) {
            // A failed fallocate keeps what it got, which can be all of the file system.
            self.file.set_len(self.size)?;
            return Err(error.into());
        }
        self.file.set_len(size)?;
        self.size = size;
        self.file.sync_all()
    }

    /// Lends the file without O_DIRECT, to reach the end of a drive that is not whole blocks.
    pub fn buffered<T>(&mut self, work: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        let flags = OFlag::from_bits_retain(fcntl(&self.file, FcntlArg::F_GETFL)?);
        fcntl(&self.file, FcntlArg::F_SETFL(flags - OFlag::O_DIRECT))?;
        let result = work(&self.file);
        fcntl(&self.file, FcntlArg::F_SETFL(flags))?;
        // Pages that stayed in the cache would slow the direct writes over them.
        posix_fadvise(&self.file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
        result
    }

    /// Whether it is a file, not a block device.
    pub fn is_file(&self) -> bool {
        self.is_file
    }

    pub(crate) fn fd(&self) -> RawFd {
        self.file.as_raw_fd()
    }
}

impl Medium for Drive {
    fn size(&self) -> u64 {
        self.size
    }

    fn is_thin(&self) -> bool {
        // A modelled drive stands for a raw device, and has no time to spare for writing ahead.
        self.is_file && self.pacer.is_none()
    }

    fn read(&self, position: u64, buffer: &mut Buffer) -> io::Result<()> {
        Transfer::run(buffer.len(), thread::sleep, |done| {
            self.file.read_at(&mut buffer[done..], position + done as u64)
        })
    }

    fn write(&self, position: u64, buffer: &Buffer) -> io::Result<()> {
        Transfer::run(buffer.len(), thread::sleep, |done| {
            self.file.write_at(&buffer[done..], position + done as u64)
        })
    }

    fn flush(&self) -> io::Result<()> {
        // This repeats only an interrupted call. The kernel reports a lost write once, so after
        // any other error a second flush could succeed for nothing.
        self.file.sync_data()
    }
}
