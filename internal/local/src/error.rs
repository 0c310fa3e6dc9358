//! Why a cluster cannot be run.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use milonga_control::{ClusterFileError, StatusError};

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a cluster cannot be run.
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
        /// How it ended, and the end of its log.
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
    /// Too few servers start to serve an epoch. It has the reason for each that did not.
    #[error("the cluster cannot start:{}", String::from_iter(.0.iter().map(|it| format!("\n{it}"))))]
    CannotStart(Vec<Error>),
    /// No server is left.
    #[error("every server has ended; run this again to start them")]
    AllEnded,
    /// A call to the system failed.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was being done.
        action: String,
        /// What the system said.
        cause: io::Error,
    },
    /// Signals cannot be caught.
    #[error(transparent)]
    Signals(#[from] milonga_job::CannotCatch),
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
}

/// Names the action that a system error belongs to.
pub trait Doing<T>: Sized {
    /// As in "cannot `action`".
    fn doing(self, action: &str) -> Result<T>;

    /// As in "cannot `verb` `path`".
    fn doing_to(self, verb: &str, path: &Path) -> Result<T> {
        self.doing(&format!("{verb} {}", path.display()))
    }
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: &str) -> Result<T> {
        self.map_err(|cause| Error::System { action: action.into(), cause: cause.into() })
    }
}
