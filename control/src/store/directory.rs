//! Slots as files, for sequencers that share one machine.
//!
//! Epoch 1234 is `1/1234.json`. With a thousand slots to a folder, finding the highest takes two
//! short listings however old the cluster is, and needs no pointer that a crash could leave stale.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use milonga_protocol::wire::{ClusterId, Epoch, Layout};
use tempfile::NamedTempFile;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::{LayoutStore, PATIENCE, StoreError, Tails, slot};

const SLOTS_PER_FOLDER: u64 = 1000;
const TAILS: &str = "tails";

/// A [`LayoutStore`] in a directory, which any number of processes can share.
pub struct DirectoryStore {
    root: PathBuf,
    cluster: ClusterId,
    /// Held by the thread that does the I/O, so that a hung disk costs one thread and no more.
    files: Arc<Mutex<SlotFiles>>,
}

impl DirectoryStore {
    /// The store at `root`, which the first proposal creates.
    pub fn new(root: impl Into<PathBuf>, cluster: ClusterId) -> Self {
        let root = root.into();
        let files = SlotFiles { root: root.clone(), durable: None };
        Self { root, cluster, files: Arc::new(Mutex::new(files)) }
    }

    async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut SlotFiles) -> io::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let call = async {
            let mut files = self.files.clone().lock_owned().await;
            spawn_blocking(move || work(&mut files)).await?
        };
        let silent = |_| Err(io::Error::other(format!("no answer from the disk in {PATIENCE:?}")));
        timeout(PATIENCE, call)
            .await
            .unwrap_or_else(silent)
            .map_err(|error| StoreError::Unavailable(format!("{}: {error}", self.root.display())))
    }

    fn decode(&self, epoch: Epoch, bytes: &[u8]) -> Result<Arc<Layout>, StoreError> {
        slot::decode(bytes, self.cluster, epoch, file_of(&self.root, epoch).display())
    }
}

impl LayoutStore for DirectoryStore {
    fn latest(&self) -> BoxFuture<'_, Result<Option<Arc<Layout>>, StoreError>> {
        Box::pin(async move {
            let found = self.with_files(SlotFiles::highest).await?;
            found.map(|(epoch, bytes)| self.decode(epoch, &bytes)).transpose()
        })
    }

    fn propose<'a>(&'a self, layout: &'a Layout) -> BoxFuture<'a, Result<Arc<Layout>, StoreError>> {
        Box::pin(async move {
            let (epoch, bytes) = (layout.epoch, slot::encode(layout, self.cluster)?);
            let winner = self.with_files(move |files| files.claim(epoch, &bytes)).await?;
            self.decode(epoch, &winner)
        })
    }

    fn probe(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(self.with_files(|files| {
            // The folder that the next slot goes to, or beside.
            let latest = numbered(&files.root, "")?.into_iter().max();
            let folder = latest.map_or(files.root.clone(), |it| files.root.join(it.to_string()));
            draft(&folder, b"probe").map(drop)
        }))
    }

    fn tails(&self) -> BoxFuture<'_, Result<Tails, StoreError>> {
        Box::pin(self.with_files(|files| match fs::read(files.root.join(TAILS)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Tails::default()),
            bytes => Ok(slot::decode_tails(&bytes?)),
        }))
    }

    fn save_tails<'a>(&'a self, tails: &'a Tails) -> BoxFuture<'a, Result<(), StoreError>> {
        let bytes = slot::encode_tails(tails);
        Box::pin(self.with_files(move |SlotFiles { root, .. }| {
            draft(root, &bytes)?.persist(root.join(TAILS))?;
            File::open(root)?.sync_all()
        }))
    }
}

/// The blocking half.
struct SlotFiles {
    root: PathBuf,
    /// The last slot that this process made sure would survive a power cut.
    durable: Option<Epoch>,
}

impl SlotFiles {
    fn highest(&mut self) -> io::Result<Option<(Epoch, Vec<u8>)>> {
        let mut folders = numbered(&self.root, "")?;
        folders.sort_unstable();
        // A proposer that died may have left the last folder empty.
        for folder in folders.into_iter().rev() {
            let slots = numbered(&self.root.join(folder.to_string()), ".json")?;
            if let Some(epoch) = slots.into_iter().max().map(Epoch) {
                return Ok(Some((epoch, self.read(epoch)?)));
            }
        }
        Ok(None)
    }

    /// The slot gets its name only once its bytes are durable, and only if the name is free.
    fn claim(&mut self, epoch: Epoch, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let folder = folder_of(&self.root, epoch);
        if !folder.is_dir() {
            // The store may have been lost, and with it all that was known to be durable.
            self.durable = None;
            fs::create_dir_all(&folder)?;
        }
        let draft = draft(&folder, bytes)?;
        match fs::hard_link(&draft, file_of(&self.root, epoch)) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => drop(draft),
        }
        self.durable.take_if(|durable| *durable == epoch);
        self.read(epoch)
    }

    /// A slot's writer may have died before its name was durable. So whoever is about to act on
    /// a slot syncs it, or a power cut could free the slot for a second winner.
    fn read(&mut self, epoch: Epoch) -> io::Result<Vec<u8>> {
        let bytes = fs::read(file_of(&self.root, epoch))?;
        if self.durable != Some(epoch) {
            let folder = folder_of(&self.root, epoch);
            if self.durable.is_some_and(|known| folder_of(&self.root, known) == folder) {
                File::open(&folder)?.sync_all()?;
            } else {
                sync_path(&folder)?;
            }
            self.durable = Some(epoch);
        }
        Ok(bytes)
    }
}

/// A durable file that is removed unless it is given a name.
fn draft(folder: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let readable = fs::Permissions::from_mode(0o666);
    // Errors leave out the draft's random name, so that a lasting one is logged only once.
    let draft = tempfile::Builder::new().permissions(readable).tempfile_in(folder);
    let draft = draft.map_err(|error| error.kind())?;
    draft.as_file().write_all(bytes)?;
    draft.as_file().sync_all()?;
    Ok(draft)
}

fn folder_of(root: &Path, epoch: Epoch) -> PathBuf {
    root.join((epoch.0 / SLOTS_PER_FOLDER).to_string())
}

fn file_of(root: &Path, epoch: Epoch) -> PathBuf {
    folder_of(root, epoch).join(format!("{epoch}.json"))
}

/// Syncs a folder and each above it that a proposer may have created.
fn sync_path(folder: &Path) -> io::Result<()> {
    let folder = folder.canonicalize()?;
    let ours = folder.metadata()?;
    for ancestor in folder.ancestors() {
        let metadata = ancestor.metadata()?;
        // Nothing was created in another file system, or in a folder that is closed to us.
        match File::open(ancestor) {
            Ok(_) if metadata.dev() != ours.dev() => break,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => break,
            opened => opened?.sync_all()?,
        }
    }
    Ok(())
}

/// The numbers that name a folder's entries. Drafts and other strangers are passed over.
fn numbered(folder: &Path, suffix: &str) -> io::Result<Vec<u64>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let number =
        |entry: fs::DirEntry| entry.file_name().to_str()?.strip_suffix(suffix)?.parse().ok();
    entries.filter_map(|entry| entry.map(number).transpose()).collect()
}
