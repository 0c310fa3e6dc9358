//! Slots as files, for sequencers that share one machine.
//!
//! Epoch 1234 is `1/1234.json`. Finding the highest takes two short listings, and needs no pointer
//! that a crash could leave stale.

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

use super::{KEPT_EPOCHS, LayoutStore, PATIENCE, StoreError, Tails, slot};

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
            let (epoch, winner) = self.with_files(move |files| files.claim(epoch, &bytes)).await?;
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
    /// A listing is no snapshot, and slots can be added and pruned while this process is paused in
    /// one. So what it finds counts only if the next finds the same.
    fn highest(&mut self) -> io::Result<Option<(Epoch, Vec<u8>)>> {
        let mut found = list_highest(&self.root)?;
        loop {
            let slot = found.map(|epoch| Ok((epoch, self.read(epoch)?))).transpose();
            if std::mem::replace(&mut found, list_highest(&self.root)?) == found {
                return slot;
            }
        }
    }

    /// Gives the slot of `epoch`, or else the highest.
    ///
    /// A proposer that is paused before it names its slot can find the name free because it has been
    /// pruned. But a much later slot is then there for good, so that is looked for afterwards.
    fn claim(&mut self, epoch: Epoch, bytes: &[u8]) -> io::Result<(Epoch, Vec<u8>)> {
        if list_highest(&self.root)? < Some(epoch) {
            self.link(epoch, bytes)?;
        }
        self.durable.take_if(|durable| *durable == epoch);
        let own = match self.read(epoch) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            own => Some(own?),
        };
        let highest = self.highest()?.filter(|(highest, _)| *highest >= epoch);
        let (highest, latest) = highest.ok_or(ErrorKind::NotFound)?;
        if let Err(error) = prune(&self.root, highest) {
            tracing::warn!("cannot prune old layouts in {}: {error}", self.root.display());
        }
        let own = own.filter(|_| highest.0 - epoch.0 < KEPT_EPOCHS);
        Ok(own.map_or((highest, latest), |own| (epoch, own)))
    }

    /// The slot gets its name only once its bytes are durable, and only if the name is free.
    fn link(&mut self, epoch: Epoch, bytes: &[u8]) -> io::Result<()> {
        let folder = folder_of(&self.root, epoch);
        if !folder.is_dir() {
            // The store may have been lost, and with it all that was known to be durable.
            self.durable = None;
            fs::create_dir_all(&folder)?;
        }
        unless(
            ErrorKind::AlreadyExists,
            fs::hard_link(draft(&folder, bytes)?, file_of(&self.root, epoch)),
        )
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

fn list_highest(root: &Path) -> io::Result<Option<Epoch>> {
    let mut folders = numbered(root, "")?;
    folders.sort_unstable();
    // A proposer that died may have left the last folder empty.
    for folder in folders.into_iter().rev() {
        if let Some(epoch) = numbered(&root.join(folder.to_string()), ".json")?.into_iter().max() {
            return Ok(Some(Epoch(epoch)));
        }
    }
    Ok(None)
}

/// Removes old slots, given a durable one. A failover waits for this, so a store that has many loses
/// one folder of them at a time. Another process may be doing the same.
fn prune(root: &Path, highest: Epoch) -> io::Result<()> {
    let Some(last) = highest.0.checked_sub(KEPT_EPOCHS) else { return Ok(()) };
    let folders = numbered(root, "")?.into_iter();
    if let Some(oldest) = folders.filter(|folder| *folder < last / SLOTS_PER_FOLDER).min() {
        unless(ErrorKind::NotFound, fs::remove_dir_all(root.join(oldest.to_string())))?;
    }
    let slots = numbered(&folder_of(root, Epoch(last)), ".json")?.into_iter();
    let remove = |slot| unless(ErrorKind::NotFound, fs::remove_file(file_of(root, Epoch(slot))));
    slots.filter(|slot| *slot <= last).try_for_each(remove)
}

/// The result, with an error of one kind taken for success.
fn unless(harmless: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == harmless { Ok(()) } else { Err(error) })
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
