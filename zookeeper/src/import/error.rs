//! How a copy can fail.

use milonga_objects::namespace::Refusal;

/// Why a copy stopped. What was copied until then stays.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The ensemble failed, for these reasons.
    #[error("cannot read from ZooKeeper ({0})")]
    Source(String),
    /// The top is not a node of the ensemble.
    #[error("ZooKeeper has no node {0}")]
    Missing(String),
    /// A node's data or the hashes in its ACL are kept from these credentials.
    #[error("ZooKeeper does not let these credentials read all of {0}")]
    Forbidden(String),
    /// The namespace has this node already.
    #[error("the namespace already has {0}")]
    Occupied(String),
    /// The namespace refused a node.
    #[error("cannot copy {0}: {1}")]
    Refused(String, Refusal),
    /// The runtime or the log failed.
    #[error(transparent)]
    Runtime(#[from] milonga_objects::Error),
}
