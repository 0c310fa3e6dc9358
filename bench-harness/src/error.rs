//! Why a benchmark, a probe or a plan has no result.

use milonga_protocol::transport::CallError;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a benchmark, a probe or a plan has no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The settings cannot work.
    #[error("{0}")]
    Settings(String),
    /// A cluster that was given cannot be reached.
    #[error("{0}")]
    Unreachable(String),
    /// The cluster broke a guarantee.
    #[error("the check failed: {0}")]
    Violation(String),
    /// The run has no figures worth reporting.
    #[error("the run was spoiled: {0}")]
    Spoiled(String),
    /// A generator failed, in its own words.
    #[error("{why} (in the generator on {host})")]
    Generator {
        /// Where it ran.
        host: String,
        /// Its error.
        why: String,
    },
    /// The caller asked the run to stop.
    #[error("interrupted")]
    Interrupted,
    /// A cluster, a process or a call to the system failed.
    #[error(transparent)]
    Local(#[from] milonga_local::Error),
    /// A call to the log failed.
    #[error(transparent)]
    Client(#[from] milonga_client::Error),
    /// A call to an object failed.
    #[error(transparent)]
    Object(#[from] milonga_runtime::Error),
    /// A call on a ledger failed.
    #[error(transparent)]
    Ledger(#[from] milonga_objects::LedgerError),
    /// A call on a queue failed.
    #[error(transparent)]
    Queue(#[from] milonga_objects::QueueError),
    /// A call on streams failed.
    #[error(transparent)]
    Stream(#[from] milonga_objects::StreamError),
    /// A call to one server failed.
    #[error(transparent)]
    Call(#[from] CallError),
}
