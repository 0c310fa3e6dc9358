//! What `/sys` and `/proc` say.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::sys::stat::{major, minor};

/// The folder that has `sys` and `proc`.
pub(crate) struct Kernel(PathBuf);

/// The one line of a file.
pub(crate) fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

/// A list such as `0-3,8`.
pub(crate) fn read_cpus(path: impl AsRef<Path>) -> Option<BTreeSet<usize>> {
    let mut cpus = BTreeSet::new();
    for range in read(path)?.split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

impl Kernel {
    pub(crate) fn running() -> Self {
        Self("/".into())
    }

    pub(crate) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path)
    }

    /// The folder of a disk or a partition. A file system such as btrfs or tmpfs has none.
    pub(crate) fn block_device(&self, id: u64) -> Option<PathBuf> {
        self.path(format!("sys/dev/block/{}:{}", major(id), minor(id))).canonicalize().ok()
    }

    /// The name and the folder of each interface that has one of these addresses.
    pub(crate) fn network_cards(&self, addresses: &[IpAddr]) -> BTreeSet<(String, PathBuf)> {
        let card = |InterfaceAddress { interface_name: name, address, .. }| {
            let address = address?;
            let v4 = address.as_sockaddr_in().map(|it| IpAddr::from(it.ip()));
            v4.or(address.as_sockaddr_in6().map(|it| it.ip().into()))
                .filter(|ip| addresses.contains(ip))?;
            Some((name.clone(), self.path("sys/class/net").join(name).canonicalize().ok()?))
        };
        getifaddrs().into_iter().flatten().filter_map(card).collect()
    }

    /// A made-up machine with these files.
    #[cfg(test)]
    pub(crate) fn with_files(files: &[(&str, &str)]) -> (tempfile::TempDir, Self) {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let kernel = Self(root.path().into());
        (root, kernel)
    }
}
