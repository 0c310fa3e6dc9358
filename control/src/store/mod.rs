//! Where layouts are agreed: write-once slots, one for each epoch.

mod directory;
mod etcd;
mod slot;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use milonga_wire::Layout;

pub use directory::DirectoryStore;
pub use etcd::{EtcdEndpoint, EtcdStore};

/// The longest that a call to a store takes.
const PATIENCE: Duration = Duration::from_secs(2);

/// The layouts of one cluster. This is the only consensus that Milonga needs.
///
/// A layout that a call returns is valid, is of this cluster, and is durably in its slot. Calls
/// end within about two seconds, never block the runtime's thread, and can be dropped.
pub trait LayoutStore: Send + Sync {
    /// The layout in the highest slot, which is at least that of any call that has returned.
    /// Epochs may have gaps. An empty or missing store has none.
    fn latest(&self) -> BoxFuture<'_, Result<Option<Arc<Layout>>, StoreError>>;

    /// Claims the slot of the layout's epoch if it is free, and returns whichever layout holds it.
    ///
    /// A proposal that fails or is dropped may still win, even later. Proposing again is safe.
    fn propose<'a>(&'a self, layout: &'a Layout) -> BoxFuture<'a, Result<Arc<Layout>, StoreError>>;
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
