//! How an import can fail.

use super::step::MAX_NODE;
use crate::namespace::Refusal;

/// Why an import failed. It has changed nothing, unless the outcome of its commit is unknown.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    /// The namespace has this node, which the import would replace.
    #[error("the namespace already has {0}")]
    Occupied(String),
    /// The namespace can have no such node.
    #[error("cannot import {0:?}: {1}")]
    Refused(String, Refusal),
    /// A node's path, ACL and data take more than 16 MiB.
    #[error("cannot import {0:?}: it has {1} bytes, and the limit is {MAX_NODE}")]
    TooLarge(String, usize),
    /// The importer's session has ended.
    #[error("another import has begun, or this one was silent for longer than its timeout")]
    Displaced,
    /// The runtime or the log failed before the commit.
    #[error(transparent)]
    Staging(milonga_runtime::Error),
    /// The runtime or the log failed at the commit.
    #[error(transparent)]
    Commit(milonga_runtime::Error),
}
