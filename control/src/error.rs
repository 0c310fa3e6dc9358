//! Why a reconfiguration or an operator's command did not happen.

use std::fmt;
use std::ops::Range;

use milonga_protocol::transport::CallError;
use milonga_protocol::wire::{InvalidLayout, Offset, StoreFault};

use crate::{StatusError, StoreError};

/// Why a change to the cluster was not made.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ControlError {
    /// The layout store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The store failed while it was asked to take the next layout, and may have taken it.
    #[error("{0}; the change may have been made, so check with `milonga status`")]
    Undecided(StoreError),
    /// A server failed.
    #[error(transparent)]
    Call(#[from] CallError),
    /// The store has no layout, or an older one than the servers have.
    #[error(
        "the layout store does not have the cluster's layout; check that [layouts] names the right \
         one, and run `milonga cluster init` for a new cluster, or `milonga cluster recover` if \
         the store was lost"
    )]
    NoLayout,
    /// The store has the layouts of another cluster of this name.
    #[error("{}", StoreFault::OtherCluster)]
    OtherCluster,
    /// No unit of a chain answers.
    #[error(
        "no unit of a chain for offsets {0} answers with a current copy; bring one back, or see \
         `milonga cluster recover`"
    )]
    ChainLost(Offsets),
    /// No server gave a layout.
    #[error(transparent)]
    Status(#[from] StatusError),
    /// The next layout would break a rule.
    #[error(transparent)]
    Layout(#[from] InvalidLayout),
    /// Something did not happen in time.
    #[error("{0}")]
    Timeout(String),
    /// An argument is out of range, or names the wrong kind of server.
    #[error("{0}")]
    Usage(String),
    /// What was asked does not fit the cluster as it is now, or would harm it.
    #[error("{0}")]
    Refused(String),
}

/// A range of offsets, as an operator reads it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offsets(pub Range<Offset>);

impl fmt::Display for Offsets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Range { start, end: Offset::END } => write!(f, "from {start} on"),
            Range { start, end } => write!(f, "{start} to {}", end.0.saturating_sub(1)),
        }
    }
}
