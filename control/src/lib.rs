//! Layout stores and reconfiguration.

mod cluster_file;
mod store;

pub use cluster_file::{ClusterFile, ClusterFileError, Layouts, NodeSpec, SequencerSpec};
pub use store::{DirectoryStore, LayoutStore, StoreError};
