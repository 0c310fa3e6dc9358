//! Whether a drive takes direct I/O, and what it takes to make a write durable there.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::reactor::{BLOCK, Backing, Buffer, Drive, DriveError, Medium};
use nix::fcntl::OFlag;
use nix::unistd::{AccessFlags, access};
use tempfile::NamedTempFile;

use crate::doctor::Finding;
use crate::doctor::kernel::{Kernel, read};

const FLUSHES: usize = 200;
const FLUSH_TIME: Duration = Duration::from_secs(1);
/// Drives with power-loss protection take tens of microseconds, and those without take thousands.
const SLOW_FLUSH: Duration = Duration::from_millis(1);
/// A device counts as blank if it starts with this many zeros. Every superblock is within them.
const BLANK_BYTES: usize = 1 << 20;
const SECTOR: u64 = 512;

/// Checks a device, or a file that may be yet to be made. Also gives its disk's folder in `/sys`.
pub(crate) fn examine(kernel: &Kernel, path: &Path) -> (Vec<Finding>, Option<PathBuf>) {
    let (mut findings, mut disk) = (Vec::new(), None);
    match locate(path) {
        Err(finding) => findings.push(finding),
        Ok((place, about)) => {
            let is_device = about.file_type().is_block_device();
            disk = kernel.block_device(if is_device { about.rdev() } else { about.dev() });
            findings.extend(disk.iter().flat_map(|disk| [alignment(disk), write_cache(disk)]));
            let timed = if is_device { time_device(path) } else { time_folder(&place) };
            findings.push(timed.unwrap_or_else(|error| {
                Finding::ok("flush", error).fail("give the node a raw block device, or a folder on ext4 or XFS that it may write in")
            }));
        }
    }
    (findings.into_iter().map(|finding| finding.of(path.display())).collect(), disk)
}

/// The device itself, or else the folder of the file.
fn locate(path: &Path) -> Result<(PathBuf, Metadata), Finding> {
    let unusable = |why: &dyn std::fmt::Display| Finding::ok("access", why);
    let missing = |error: io::Error| unusable(&error).fail("correct its path, or attach the drive");
    let path = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(missing)?;
    let durable = || match Backing::of(&path) {
        backing if backing.is_volatile() => {
            Err(unusable(&format_args!("it is on {backing}, so nothing is durable"))
                .fail("put it on a disk"))
        }
        _ => Ok(()),
    };
    if let Ok(about) = path.metadata() {
        access(&path, AccessFlags::R_OK | AccessFlags::W_OK).map_err(|error| {
            unusable(&error.desc()).fail("give it to the node's user, and run this as that user")
        })?;
        match about.file_type() {
            kind if kind.is_block_device() => return durable().map(|()| (path.clone(), about)),
            kind if kind.is_file() => {}
            _ => return Err(unusable(&DriveError::NotADrive).fail("correct its path")),
        }
    } else if path.starts_with("/dev") && !path.starts_with("/dev/shm") {
        return Err(missing(io::ErrorKind::NotFound.into()));
    }
    let folder = path.parent().unwrap_or(&path);
    durable()?;
    Ok((folder.into(), folder.metadata().map_err(missing)?))
}

/// A setting of a disk's queue, which its partitions share.
fn queue(disk: &Path, setting: &str) -> Option<String> {
    disk.ancestors().take(2).find_map(|folder| read(folder.join("queue").join(setting)))
}

fn alignment(disk: &Path) -> Finding {
    let number = |text: Option<String>| text.and_then(|text| text.parse::<u64>().ok());
    let block = number(queue(disk, "logical_block_size")).unwrap_or(SECTOR);
    let start = number(read(disk.join("start"))).unwrap_or(0) * SECTOR;
    let found =
        Finding::ok("alignment", format!("blocks of {block} bytes, from byte {start} of the disk"));
    if block > BLOCK as u64 {
        return found.fail(format!("direct I/O is in units of {BLOCK}; choose that size with `nvme format --lbaf`, which erases the drive"));
    }
    found.warn_if(
        !start.is_multiple_of(BLOCK as u64),
        "each write shares a physical block with the next, which is slow and unsafe; start the partition at a whole MiB",
    )
}

fn write_cache(disk: &Path) -> Finding {
    let found = |what| Finding::ok("write cache", what);
    match (queue(disk, "write_cache").as_deref(), queue(disk, "fua").as_deref()) {
        (Some("write back"), Some("1")) => found("volatile, and each write is forced through it"),
        (Some("write back"), _) => found("volatile, and flushed after each write"),
        // A drive offers forced writes only when it has a cache to force them through.
        (_, Some("1")) => found("volatile, but the kernel was told to send no flush").warn(
            "unless the drive has power-loss protection, a power cut loses acknowledged writes; write \"write back\" to its queue/write_cache in /sys/block",
        ),
        _ => found("the drive says that it has no volatile one, so no flush is sent"),
    }
}

fn time_folder(folder: &Path) -> Result<Finding, DriveError> {
    let file = NamedTempFile::new_in(folder)?;
    let drive = Drive::open(file.path(), Duration::ZERO)?;
    let block = Buffer::copy_of(&[0x5a; BLOCK]);
    Ok(time("a durable 4 KiB write", || drive.write(0, &block).and_then(|()| drive.flush()))?)
}

/// Only a blank device that nobody has open is written to, and with the zeros that it has.
fn time_device(path: &Path) -> Result<Finding, DriveError> {
    let mut start = Buffer::zeroed(BLANK_BYTES);
    let device = File::options().read(true).custom_flags(OFlag::O_DIRECT.bits()).open(path)?;
    device.read_exact_at(&mut start, 0)?;
    let is_blank = |bytes: &Buffer| bytes.iter().all(|byte| *byte == 0);
    if is_blank(&start)
        && let Ok(drive) = Drive::open(path, Duration::ZERO)
        && drive.read(0, &mut start).is_ok_and(|()| is_blank(&start))
    {
        start.resize(BLOCK);
        return Ok(time("a durable 4 KiB write", || {
            drive.write(0, &start).and_then(|()| drive.flush())
        })?);
    }
    Ok(time("it holds data, so nothing was written; a flush alone", || device.sync_data())?)
}

fn time(what: &str, mut flush: impl FnMut() -> io::Result<()>) -> io::Result<Finding> {
    let (mut times, began) = (Vec::new(), Instant::now());
    while times.is_empty() || times.len() < FLUSHES && began.elapsed() < FLUSH_TIME {
        let start = Instant::now();
        flush()?;
        times.push(start.elapsed());
    }
    times.sort_unstable();
    let (median, worst) = (times[times.len() / 2], times[times.len() - 1]);
    let found = format!(
        "{what} takes {median:.0?} with O_DIRECT, and the worst of {} took {worst:.0?}",
        times.len()
    );
    Ok(Finding::ok("flush", found).warn_if(
        median > SLOW_FLUSH,
        "an append waits for one of these on each copy; use a drive with power-loss protection",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::Grade::{self, Failure, Ok, Warning};

    fn grades(block: &str, start: &str, cache: &str, fua: &str) -> [Grade; 2] {
        let (_root, kernel) = Kernel::with_files(&[
            ("disk/queue/logical_block_size", block),
            ("disk/queue/write_cache", cache),
            ("disk/queue/fua", fua),
            ("disk/part/start", start),
        ]);
        [alignment, write_cache].map(|check| check(&kernel.path("disk/part")).grade)
    }

    #[test]
    fn large_blocks_a_crooked_partition_and_suppressed_flushes_are_found() {
        assert_eq!(grades("4096", "2048", "write back", "1"), [Ok, Ok]);
        assert_eq!(grades("512", "63", "write through", "0"), [Warning, Ok]);
        assert_eq!(grades("16384", "2048", "write through", "1"), [Failure, Warning]);
    }

    #[test]
    fn what_cannot_be_a_drive_fails_with_a_remedy() {
        for path in ["/dev/no-such-drive", "/dev/null", "/no/such/folder/drive", "/dev/shm/drive"] {
            let (findings, _) = examine(&Kernel::running(), path.as_ref());
            assert!(
                matches!(&findings[..], [Finding { grade: Failure, remedy: Some(_), .. }]),
                "{findings:?}"
            );
        }
    }
}
