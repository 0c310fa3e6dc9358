//! Why a cluster cannot be run or measured.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use milonga_control::{ClusterFileError, StatusError};
use milonga_protocol::transport::CallError;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a cluster cannot be run or measured.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The settings cannot work, or contradict what a directory holds.
    #[error("{0}")]
    Settings(String),
    /// Another cluster has the directory.
    #[error("{} is in use by a running cluster; stop it, or use another directory", .0.display())]
    DirectoryInUse(PathBuf),
    /// A port cannot be listened on.
    #[error("cannot use port {port}: {cause}; stop what listens there, or choose another port")]
    Port {
        /// The port.
        port: u16,
        /// What the kernel said.
        cause: io::Error,
    },
    /// A server or a command ended when it should not have.
    #[error("{name} failed: {why}")]
    Process {
        /// What it was.
        name: String,
        /// How it ended, and its last words.
        why: String,
    },
    /// Something that a sound cluster soon does was not done.
    #[error("{what} within {patience:?}: {why}")]
    TimedOut {
        /// What did not happen.
        what: &'static str,
        /// How long it was waited for.
        patience: Duration,
        /// What was last seen instead.
        why: String,
    },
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
    /// A call to the system failed.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was being done.
        action: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The cluster file cannot be read or written.
    #[error(transparent)]
    ClusterFile(#[from] ClusterFileError),
    /// Certificates cannot be made.
    #[error(transparent)]
    Authority(#[from] milonga_protocol::tls::AuthorityError),
    /// Certificates cannot be read.
    #[error(transparent)]
    Credentials(#[from] milonga_protocol::tls::CredentialsError),
    /// No server could say how the cluster is.
    #[error(transparent)]
    Status(#[from] StatusError),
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
    /// A call to one server failed.
    #[error(transparent)]
    Call(#[from] CallError),
}

/// Names the action that a system error belongs to.
pub(crate) trait Doing<T>: Sized {
    fn doing(self, action: &str) -> Result<T>;

    fn doing_to(self, verb: &str, path: &Path) -> Result<T> {
        self.doing(&format!("{verb} {}", path.display()))
    }
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: &str) -> Result<T> {
        self.map_err(|cause| Error::System { action: action.into(), cause: cause.into() })
    }
}
