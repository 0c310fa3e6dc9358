//! What a file or a device is kept on, and whether that can outlast a power cut.

use std::fmt;
use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::sys::stat::{major, minor};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use procfs::process::{MountInfo, Process};

/// More layers than anyone stacks. A path from another mount namespace can lead in a circle.
const MAX_DEPTH: usize = 8;
const FILE_SYSTEMS_IN_MEMORY: [&str; 5] = ["tmpfs", "ramfs", "devtmpfs", "rootfs", "hugetlbfs"];
/// The kernel's names for them, less their numbers.
const DISKS_IN_MEMORY: [&str; 3] = ["ram", "zram", "nullb"];

/// The layers under a path, as far down as this process can see: `ext4 on loop0 on tmpfs`.
#[derive(Clone, Debug, Default)]
pub struct Backing {
    layers: Vec<String>,
    is_volatile: bool,
}

impl Backing {
    /// That of a block device, a file or a folder. One that does not exist has its folder's.
    pub fn of(path: &Path) -> Self {
        let path = std::path::absolute(path).unwrap_or_default();
        let existing = path.ancestors().find(|path| path.exists());
        existing.and_then(|path| Self::of_path(path, MAX_DEPTH)).unwrap_or_default()
    }

    /// Whether a power cut loses what it has called durable. Memory takes O_DIRECT and flushes
    /// without complaint, so nothing but its name gives it away.
    pub fn is_volatile(&self) -> bool {
        self.is_volatile
    }

    fn layer(name: &str, is_volatile: bool, below: Option<Self>) -> Self {
        let mut backing = below.unwrap_or_default();
        backing.layers.insert(0, name.into());
        backing.is_volatile |= is_volatile;
        backing
    }

    fn of_path(path: &Path, depth: usize) -> Option<Self> {
        let (about, depth) = (path.metadata().ok()?, depth.checked_sub(1)?);
        if about.file_type().is_block_device() {
            return Self::of_disk(&disk(about.rdev()), depth);
        }
        // This much can be known without `/proc`.
        if statfs(path).is_ok_and(|it| it.filesystem_type() == TMPFS_MAGIC) {
            return Some(Self::layer("tmpfs", true, None));
        }
        let MountInfo { fs_type, mount_source, super_options: options, .. } = mount_of(path)?;
        let option = |name| options.get(name).and_then(Option::as_deref);
        // An overlay can be told to skip every flush.
        let skips_flushes = options.contains_key("volatile") || option("fsync") == Some("volatile");
        // An overlay and btrfs have device numbers that are no disk's.
        let below = Self::of_disk(&disk(about.dev()), depth).or_else(|| {
            let source = option("upperdir").or(mount_source.as_deref())?;
            Self::of_path(Some(unescape(source)).filter(|it| it.is_absolute())?.as_ref(), depth)
        });
        Some(match skips_flushes {
            true => Self::layer(&format!("volatile {fs_type}"), true, below),
            false => Self::layer(&fs_type, FILE_SYSTEMS_IN_MEMORY.contains(&&*fs_type), below),
        })
    }

    /// From the folder in `/sys` of a disk or a partition.
    fn of_disk(folder: &Path, depth: usize) -> Option<Self> {
        let (mut folder, depth) = (folder.canonicalize().ok()?, depth.checked_sub(1)?);
        if folder.join("partition").exists() {
            folder.pop();
        }
        let name = folder.file_name()?.to_string_lossy();
        let kind = name.trim_end_matches(|it: char| it.is_ascii_digit());
        let below = match fs::read_to_string(folder.join("loop/backing_file")) {
            Ok(file) => Self::of_path(file.trim_end_matches('\n').as_ref(), depth),
            // An array or a mapped device is as safe as its weakest member.
            Err(_) => (fs::read_dir(folder.join("slaves")).into_iter().flatten().flatten())
                .filter_map(|member| Self::of_disk(&member.path(), depth))
                .find(Self::is_volatile),
        };
        Some(Self::layer(&name, DISKS_IN_MEMORY.contains(&kind), below))
    }
}

impl fmt::Display for Backing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.layers.is_empty() {
            true => f.write_str("an unknown device"),
            false => f.write_str(&self.layers.join(" on ")),
        }
    }
}

fn disk(device: u64) -> PathBuf {
    format!("/sys/dev/block/{}:{}", major(device), minor(device)).into()
}

/// By its id, since a mount can hide another whose path matches as well or better.
fn mount_of(path: &Path) -> Option<MountInfo> {
    let file = fs::File::options().read(true).custom_flags(libc::O_PATH).open(path).ok()?;
    let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).ok()?;
    let id = about.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim().parse().ok();
    Process::myself().ok()?.mountinfo().ok()?.into_iter().find(|mount| Some(mount.mnt_id) == id)
}

/// The table of mounts writes a space in octal.
fn unescape(path: &str) -> PathBuf {
    path.replace("\\040", " ").into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_ram_disk_is_found_under_partitions_and_arrays() {
        let sys = tempfile::tempdir().unwrap();
        let path = |name| sys.path().join(name);
        for folder in ["ram0/ram0p1/partition", "zram12", "nvme0n1", "md0/slaves", "dm-0/slaves"] {
            fs::create_dir_all(path(folder)).unwrap();
        }
        symlink(path("nvme0n1"), path("md0/slaves/a")).unwrap();
        symlink(path("md0"), path("dm-0/slaves/a")).unwrap();
        let seen = |name| Backing::of_disk(&path(name), MAX_DEPTH).unwrap();
        assert!(!seen("dm-0").is_volatile() && seen("zram12").is_volatile());

        symlink(path("ram0/ram0p1"), path("md0/slaves/b")).unwrap();
        assert!(seen("dm-0").is_volatile());
        assert_eq!(seen("dm-0").to_string(), "dm-0 on md0 on ram0");
    }
}
