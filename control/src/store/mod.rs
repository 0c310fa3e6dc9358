//! Where layouts are agreed: write-once slots, one for each epoch.

mod directory;
mod etcd;
mod slot;
mod tails;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use milonga_protocol::wire::Layout;

pub use directory::DirectoryStore;
pub use etcd::{EtcdEndpoint, EtcdStore};
pub use tails::Tails;

/// The longest that a call to a store takes.
const PATIENCE: Duration = Duration::from_secs(2);
/// A slot is pruned once there is one this many epochs later. Only people read any but the latest.
const KEPT_EPOCHS: u64 = 16;

/// The layouts of one cluster. This is the only consensus that Milonga needs.
///
/// A layout that a call returns is valid, is of this cluster, and is durably in its slot. Calls
/// end within about two seconds, never block the runtime's thread, and can be dropped.
pub trait LayoutStore: Send + Sync {
    /// The layout in the highest slot, which is at least that of any call that has returned.
    /// Epochs may have gaps. An empty or missing store has none.
    fn latest(&self) -> BoxFuture<'_, Result<Option<Arc<Layout>>, StoreError>>;

    /// Claims the slot of the layout's epoch, if neither that nor any later one is taken. Returns
    /// whichever layout holds the slot, or else a later one.
    ///
    /// Old slots are pruned, and the latest never is. So an epoch cannot be won a second time.
    ///
    /// A proposal that fails or is dropped may still win, even later. Proposing again is safe.
    fn propose<'a>(&'a self, layout: &'a Layout) -> BoxFuture<'a, Result<Arc<Layout>, StoreError>>;

    /// Fails unless a proposal would be stored now, and changes nothing. A store that is full or
    /// read-only still answers [`LayoutStore::latest`].
    fn probe(&self) -> BoxFuture<'_, Result<(), StoreError>>;

    /// Looks for what would let it down later, or only now and then. Returns whose certificate is
    /// the first to end among those that calls depend on, and when.
    fn examine(&self) -> BoxFuture<'_, Result<Option<(String, SystemTime)>, StoreError>> {
        Box::pin(async { Ok(None) })
    }

    /// The tails that were last saved. Any that cannot be decoded count as none.
    fn tails(&self) -> BoxFuture<'_, Result<Tails, StoreError>>;

    /// Durably replaces them.
    fn save_tails<'a>(&'a self, tails: &'a Tails) -> BoxFuture<'a, Result<(), StoreError>>;
}

/// Why a store gave no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// It failed or was silent, and may answer later.
    #[error("the layout store is unavailable: {0}")]
    Unavailable(String),
    /// A slot holds something that this cluster cannot use. Asking again will not help.
    #[error("cannot use the layout in {slot}: {problem}")]
    Damaged {
        /// Its file or key.
        slot: String,
        /// What is wrong with it, and what to do.
        problem: String,
    },
    /// The proposal was not stored, because nobody could have read it back.
    #[error("the proposed layout was refused: {0}")]
    Refused(String),
}
