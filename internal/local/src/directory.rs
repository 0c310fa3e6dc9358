//! A local cluster's files.
//!
//! | Holds | Means | On opening |
//! |---|---|---|
//! | `creating` | a first start was cut short, and no append was ever taken | made again |
//! | else `local.toml` | a cluster | opened, and never formatted again |
//! | else any other name of ours | someone else's files | refused |
//! | else | nothing yet | made |

use std::fs::{self, File, TryLockError};
use std::future::ready;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use milonga_control::{ClusterFile, Layouts};
use milonga_protocol::tls::{Authority, Role};
use nix::sys::statvfs::statvfs;
use serde::{Deserialize, Serialize};

use crate::error::Doing;
use crate::options::{ClusterShape, DRIVES, DataDir, LAYOUTS};
use crate::retry::retry;
use crate::scratch::ScratchDir;
use crate::{Error, Result};

const CERTS: &str = "certs";
const LOGS: &str = "logs";
const CLUSTER_FILE: &str = "cluster.toml";
const MANIFEST: &str = "local.toml";
const CREATING: &str = "creating";
/// How long a cluster that was just killed has to let go.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// What a directory's cluster was made with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterManifest {
    format: i64,
    /// The sequencer's port. Layouts name servers by address, so it cannot change.
    pub first_port: u16,
    /// Its nodes and drives.
    pub shape: ClusterShape,
}

impl ClusterManifest {
    const FORMAT: i64 = 1;

    /// The manifest of a new cluster.
    pub fn new(first_port: u16, shape: ClusterShape) -> Self {
        Self { format: Self::FORMAT, first_port, shape }
    }

    /// The manifest of the cluster in `directory`, if a whole one is there.
    pub fn read(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(MANIFEST);
        if directory.join(CREATING).exists() || !path.exists() {
            return Ok(None);
        }
        let text = fs::read_to_string(&path).doing_to("read", &path)?;
        let manifest = Self::parse(&text).doing_to("read", &path)?;
        manifest.shape.validate().map(|()| Some(manifest))
    }

    fn parse(text: &str) -> io::Result<Self> {
        let table: toml::Table = toml::from_str(text).map_err(io::Error::other)?;
        match table.get("format").and_then(toml::Value::as_integer) {
            Some(format) if format != Self::FORMAT => Err(io::Error::other(format!(
                "it has format {format} and this build reads format {}; upgrade Milonga",
                Self::FORMAT
            ))),
            _ => table.try_into().map_err(io::Error::other),
        }
    }
}

/// A directory that no other cluster has.
pub(crate) struct ClusterDir {
    path: PathBuf,
    lock: File,
    _scratch: Option<ScratchDir>,
}

impl ClusterDir {
    pub(crate) async fn open(data_dir: &DataDir) -> Result<Self> {
        let temporary = |scratch: ScratchDir| (scratch.path().to_owned(), Some(scratch));
        let (path, scratch) = match data_dir {
            DataDir::Temporary => temporary(ScratchDir::on_disk().await?),
            DataDir::TemporaryIn(parent) => temporary(ScratchDir::under(parent).await?),
            DataDir::Kept(path) => (path.clone(), None),
        };
        fs::create_dir_all(&path).doing_to("create", &path)?;
        let path = path.canonicalize().doing_to("open", &path)?;
        let lock = File::open(&path).doing_to("open", &path)?;
        match retry(LOCK_TIMEOUT, || ready(lock.try_lock())).await {
            Ok(()) => Ok(Self { path, lock, _scratch: scratch }),
            Err(TryLockError::WouldBlock) => Err(Error::DirectoryInUse(path)),
            Err(TryLockError::Error(error)) => Err(error).doing_to("lock", &path),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn cluster_file(&self) -> PathBuf {
        self.path.join(CLUSTER_FILE)
    }

    /// Makes the folder for the servers' logs: its own, or a new numbered one under `kept`.
    pub(crate) fn logs(&self, kept: Option<&Path>) -> Result<PathBuf> {
        let parent = kept.map_or_else(|| self.path.join(LOGS), Path::to_owned);
        fs::create_dir_all(&parent).doing_to("create", &parent)?;
        if kept.is_none() {
            return Ok(parent);
        }
        let mut number = 1;
        loop {
            let folder = parent.join(number.to_string());
            match fs::create_dir(&folder) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
                made => return made.doing_to("create", &folder).map(|()| folder),
            }
        }
    }

    /// A file that keeps the directory locked for as long as it is open, in any process.
    pub(crate) fn share_lock(&self) -> Result<File> {
        self.lock.try_clone().doing_to("lock", &self.path)
    }

    /// Clears away an unfinished cluster, and marks the next as unfinished.
    pub(crate) fn begin(&self) -> Result<()> {
        let unfinished = self.path.join(CREATING).exists();
        let ours =
            [CLUSTER_FILE, MANIFEST, DRIVES, LAYOUTS, CERTS].map(|name| self.path.join(name));
        for path in ours.iter().filter(|path| path.exists()) {
            if !unfinished {
                return Err(Error::Settings(format!(
                    "{} exists but is not part of a local cluster; choose an empty directory",
                    path.display()
                )));
            }
            let remove = if path.is_dir() { fs::remove_dir_all } else { fs::remove_file };
            remove(path).doing_to("remove", path)?;
        }
        self.write(CREATING, "")?;
        let drives = self.path.join(DRIVES);
        fs::create_dir(&drives).doing_to("create", &drives)
    }

    /// Gives a cluster that has no certificates a folder of them for each role. Its file names the
    /// one that all its servers share.
    pub(crate) fn certify(&self, file: ClusterFile) -> Result<ClusterFile> {
        let (certs, servers) = (self.path.join(CERTS), file.servers());
        if !certs.exists() {
            let draft = tempfile::tempdir_in(&self.path).doing_to("write in", &self.path)?;
            let authority = Authority::create(&draft.path().join("authority"))?;
            let mut hosts = Vec::from_iter(servers.iter().map(|it| it.bare_host()));
            hosts.dedup();
            for role in Role::ALL {
                authority.issue(
                    role,
                    &hosts,
                    Authority::USUAL_LIFE,
                    &draft.path().join(role.name()),
                )?;
            }
            fs::rename(draft.keep(), &certs).doing_to("write", &certs)?;
        }
        Ok(ClusterFile { tls: file.tls.or(Some(certs.join(Role::Server.name()))), ..file })
    }

    /// Refuses drives that would fail only after they had filled the disk.
    pub(crate) fn check_room(&self, shape: &ClusterShape) -> Result<()> {
        let disk = statvfs(&self.path).doing_to("measure the room in", &self.path)?;
        let free = ByteSize(disk.blocks_available().saturating_mul(disk.fragment_size()));
        let drives = shape.nodes() * shape.drives;
        if shape.drive_size.saturating_mul(drives as u64) <= free.0 {
            return Ok(());
        }
        Err(Error::Settings(format!(
            "{drives} drives of {} do not fit in the {free} that are free in {}; ask for smaller \
             drives, or use another directory",
            ByteSize(shape.drive_size),
            self.path.display()
        )))
    }

    /// Marks the cluster as whole. No sequencer may start before this.
    pub(crate) fn finish(&self, manifest: &ClusterManifest) -> Result<()> {
        self.write(MANIFEST, &toml::to_string(manifest).expect("a manifest is plain numbers"))?;
        let marker = self.path.join(CREATING);
        fs::remove_file(&marker).and_then(|()| self.lock.sync_all()).doing_to("remove", &marker)
    }

    pub(crate) fn load(&self) -> Result<ClusterFile> {
        Ok(ClusterFile::load(self.cluster_file())?)
    }

    /// Replaces the cluster file, unless the new one would not load.
    pub(crate) fn save(&self, mut file: ClusterFile) -> Result<ClusterFile> {
        let layouts = match &mut file.layouts {
            Layouts::Directory(path) => Some(path),
            _ => None,
        };
        for path in file
            .nodes
            .iter_mut()
            .flat_map(|node| &mut node.drives)
            .chain(layouts)
            .chain(&mut file.tls)
        {
            *path = path.strip_prefix(&self.path).unwrap_or(path).to_owned();
        }
        let draft = self.draft(CLUSTER_FILE, &file.to_toml()?)?;
        let loaded = ClusterFile::load(&draft)?;
        self.publish(&draft, CLUSTER_FILE).map(|()| loaded)
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        self.publish(&self.draft(name, text)?, name)
    }

    fn draft(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.path.join(format!("{name}.new"));
        let mut file = File::create(&path).doing_to("create", &path)?;
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).doing_to("write", &path)?;
        Ok(path)
    }

    fn publish(&self, draft: &Path, name: &str) -> Result<()> {
        let path = self.path.join(name);
        fs::rename(draft, &path).and_then(|()| self.lock.sync_all()).doing_to("write", &path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_of_format_1_reads_and_a_later_one_says_so() {
        let text = "format = 1\nfirst_port = 7400\n[shape]\nchains = 1\ncopies = 2\nspares = 3\n\
                    drives = 4\ndrive_size = 5\nshards = 6\n";
        let shape =
            ClusterShape { chains: 1, copies: 2, spares: 3, drives: 4, drive_size: 5, shards: 6 };
        assert_eq!(ClusterManifest::parse(text).unwrap(), ClusterManifest::new(7400, shape));
        assert!(
            ClusterManifest::parse("format = 2\nnew = 1")
                .unwrap_err()
                .to_string()
                .contains("upgrade")
        );
    }

    async fn started() -> (ClusterDir, ClusterManifest) {
        let directory = ClusterDir::open(&DataDir::Temporary).await.unwrap();
        let manifest = ClusterManifest::new(7400, ClusterShape::default());
        directory.begin().unwrap();
        directory.save(manifest.shape.cluster_file(manifest.first_port)).unwrap();
        (directory, manifest)
    }

    #[tokio::test]
    async fn only_an_unfinished_cluster_is_cleared_away() {
        let (directory, manifest) = started().await;
        assert_eq!(ClusterManifest::read(directory.path()).unwrap(), None);
        directory.begin().unwrap();
        assert!(!directory.cluster_file().exists());

        directory.finish(&manifest).unwrap();
        assert_eq!(ClusterManifest::read(directory.path()).unwrap(), Some(manifest));
        fs::remove_file(directory.path().join(MANIFEST)).unwrap();
        assert!(matches!(directory.begin(), Err(Error::Settings(_))));
        assert!(directory.path().join(DRIVES).exists());
    }

    #[tokio::test]
    async fn a_saved_file_stays_movable_and_a_bad_one_changes_nothing() {
        let (directory, _) = started().await;
        let file = directory.save(directory.load().unwrap()).unwrap();
        let text = fs::read_to_string(directory.cluster_file()).unwrap();
        assert!(!text.contains(directory.path().to_str().unwrap()));

        assert!(directory.save(ClusterFile { stripe: 0, ..file.clone() }).is_err());
        assert_eq!(directory.load().unwrap(), file);
    }

    #[tokio::test]
    async fn a_directory_has_one_holder() {
        let (directory, _) = started().await;
        let second = ClusterDir::open(&DataDir::Kept(directory.path().into())).await;
        assert!(matches!(second, Err(Error::DirectoryInUse(_))));
    }
}
