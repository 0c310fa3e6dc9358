//! How a call on a table of locks can fail.

use milonga_runtime::Error;

/// Why a call on [`Locks`](super::Locks) failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LockError {
    /// The holder was expired, and another may have had the lock since.
    #[error("the lock has been lost")]
    Lost,
    /// The request is out of bounds. The field is the cause.
    #[error("{0}")]
    Invalid(String),
    /// The runtime failed. A claim that this leaves behind runs out by itself.
    #[error(transparent)]
    Runtime(#[from] Error),
}
