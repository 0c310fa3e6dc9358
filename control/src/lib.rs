//! Layout stores and reconfiguration.

mod cluster_file;
mod status;
mod store;

pub use cluster_file::{ClusterFile, ClusterFileError, Layouts, NodeSpec, SequencerSpec};
pub use status::{ClusterStatus, DriveStatus, MemberRole, MemberStatus, State, StatusError};
pub use store::{DirectoryStore, EtcdEndpoint, EtcdStore, LayoutStore, StoreError};
