//! A folder of credentials, which a thread of its own keeps reading.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};
use std::{fmt, process, thread};

use arc_swap::ArcSwap;
use rustls::ClientConfig;
use serde::{Deserialize, Serialize};

use crate::tls::files::{CredentialsError, Folder, Purpose, unusable};
use crate::tls::loaded::Loaded;
use crate::tls::peers::PeerCertificates;
use crate::tls::{Role, lock};

/// How often a folder is read. Reading, unlike inotify, also sees a swapped link, a new mount and a
/// change to a network file system.
const PERIOD: Duration = Duration::from_secs(1);
/// How long changed files must stay the same. Half of a file of two authorities is a good file too.
const SETTLING: Duration = Duration::from_millis(200);

/// Every folder in use, so that a process reads each on one thread however often it is loaded.
static IN_USE: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// What one process shows and trusts. It follows its folder until the last clone is dropped, and
/// keeps what it has in place of any file that cannot be used. It is serialized as the folder's
/// path.
///
/// Only [`load`](Self::load) and [`reload`](Self::reload) read files.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "PathBuf", into = "PathBuf")]
pub struct Credentials(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    path: PathBuf,
    purpose: Purpose,
    /// The process whose thread follows the folder. The child of a fork needs its own.
    pid: u32,
    pub(crate) loaded: ArcSwap<Loaded>,
    pub(crate) peers: PeerCertificates,
    /// Held for the whole of a reload, and for nothing else.
    reloading: Mutex<()>,
}

impl Credentials {
    /// Reads a folder, and checks that its certificate is its authority's, valid now, and not
    /// revoked.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self, CredentialsError> {
        Self::follow(folder.as_ref(), Purpose::Cluster)
    }

    pub(crate) fn follow(path: &Path, purpose: Purpose) -> Result<Self, CredentialsError> {
        let path = std::path::absolute(path).map_err(|error| unusable(path, error))?;
        let loaded = Loaded::new(&path, Folder::read(&path, purpose))?;

        let mut in_use = lock(&IN_USE);
        in_use.retain(|shared| shared.strong_count() > 0);
        let pid = process::id();
        let is_same = |it: &Arc<Shared>| {
            (it.pid, &it.path, it.purpose) == (pid, &path, purpose)
                && it.loaded.load().acts_as(&loaded)
        };
        if let Some(shared) = in_use.iter().filter_map(Weak::upgrade).find(is_same) {
            return Ok(Self(shared));
        }
        loaded.problems.iter().for_each(|problem| tracing::warn!("{problem}"));
        let (loaded, peers, reloading) =
            (ArcSwap::from_pointee(loaded), PeerCertificates::default(), Mutex::new(()));
        let shared = Arc::new(Shared { path, purpose, pid, loaded, peers, reloading });
        let weak = Arc::downgrade(&shared);
        thread::Builder::new().name("credentials".into()).spawn(move || follow(&weak)).map_err(
            |error| unusable(&shared.path, format!("cannot start a thread to watch it: {error}")),
        )?;
        in_use.push(Arc::downgrade(&shared));
        Ok(Self(shared))
    }

    /// Reads the folder now, as its thread does every second. This blocks.
    pub fn reload(&self) {
        let Shared { path, purpose, loaded, peers, reloading, .. } = &*self.0;
        let _alone = lock(reloading);
        let (earlier, folder) = (loaded.load_full(), Folder::read(path, *purpose));
        let has_changed = folder != earlier.folder;
        if has_changed {
            thread::sleep(SETTLING);
            if Folder::read(path, *purpose) != folder {
                return;
            }
        } else if earlier.problems.is_empty() {
            return;
        }
        // The same files are tried again, since a certificate may have been from a faster clock.
        let later = Arc::new(earlier.update(path, folder));
        loaded.store(later.clone());
        if !Arc::ptr_eq(&later.cluster, &earlier.cluster) {
            peers.review(&later.cluster.trust);
        }
        if !later.acts_as(&earlier) {
            let expires = humantime::format_rfc3339_seconds(self.expiry());
            tracing::info!(%expires, revoked = self.revocations(), "reloaded {}", path.display());
        }
        for problem in later.problems.iter().filter(|_| has_changed) {
            tracing::warn!("going on with what was last good: {problem}");
        }
    }

    /// Where they are read from.
    pub fn folder(&self) -> &Path {
        &self.0.path
    }

    /// The certificate's role, which no reload changes.
    pub fn role(&self) -> Role {
        self.0.loaded.load().role
    }

    /// When the certificate in use stops being valid.
    pub fn expiry(&self) -> SystemTime {
        self.0.loaded.load().cluster.trust.material.expiry
    }

    /// When the certificate in use for etcd, or its authority, stops being valid, whichever is
    /// first. None if the folder has no files for etcd that can be used.
    pub fn etcd_expiry(&self) -> Option<SystemTime> {
        let loaded = self.0.loaded.load();
        let material = &loaded.etcd.as_ref().ok()?.trust.material;
        material.authority_expiry().into_iter().chain([material.expiry]).min()
    }

    /// How many of the cluster's certificates it knows to be revoked.
    pub fn revocations(&self) -> usize {
        self.0.loaded.load().cluster.trust.revoked.len()
    }

    /// Why some of the folder, as it was last read, is not in use.
    pub fn problems(&self) -> Vec<CredentialsError> {
        self.0.loaded.load().problems.clone()
    }

    /// The settings for calls to etcd, from the folder's second set of files. They are the same
    /// `Arc` until a reload changes them, and then connections made with the old ones must go.
    /// Once this has succeeded, it always does.
    pub fn for_etcd(&self) -> Result<Arc<ClientConfig>, CredentialsError> {
        self.0.loaded.load().etcd.as_ref().map(|etcd| etcd.config.clone()).map_err(Clone::clone)
    }
}

fn follow(shared: &Weak<Shared>) {
    loop {
        thread::sleep(PERIOD);
        let Some(shared) = shared.upgrade() else { return };
        Credentials(shared).reload();
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Credentials").field(&self.role()).field(&self.folder()).finish()
    }
}

impl TryFrom<PathBuf> for Credentials {
    type Error = CredentialsError;

    fn try_from(folder: PathBuf) -> Result<Self, CredentialsError> {
        Self::load(folder)
    }
}

impl From<Credentials> for PathBuf {
    fn from(credentials: Credentials) -> Self {
        credentials.folder().into()
    }
}
