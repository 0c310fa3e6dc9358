//! How an import can fail.

use milonga_objects::namespace::import::ImportError;

use crate::data_dir;

/// Why an import failed. It has changed nothing, unless the outcome of its commit is unknown.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The ensemble failed, for these reasons.
    #[error("cannot read from ZooKeeper ({0})")]
    Source(String),
    /// The top is not a node of the source.
    #[error("ZooKeeper has no node {0}")]
    Missing(String),
    /// A node's data or the hashes in its ACL are kept from these credentials.
    #[error("ZooKeeper does not let these credentials read all of {0}")]
    Forbidden(String),
    /// The server's files cannot be read.
    #[error(transparent)]
    DataDir(#[from] data_dir::Error),
    /// The namespace did not take the tree.
    #[error(transparent)]
    Namespace(#[from] ImportError),
}
