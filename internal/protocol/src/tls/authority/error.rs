//! An authority's errors.

use std::io;
use std::path::PathBuf;

use crate::tls::{CredentialsError, Serial};

/// Why an authority did not do as it was asked.
#[derive(Debug, thiserror::Error)]
pub enum AuthorityError {
    /// A file cannot be read or written.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file does not hold what it should.
    #[error(transparent)]
    Unusable(#[from] CredentialsError),
    /// Keys are never written over.
    #[error("{} already has files; keys are never replaced, so name a new folder", .0.display())]
    Occupied(PathBuf),
    /// A certificate cannot hold this name.
    #[error("{0:?} is neither a host's name nor an IP address")]
    Host(String),
    /// The new folder is whole and good, and the authority has no copy of its certificate.
    #[error("the authority has no record of {0}, so keep that serial to revoke it by: {1}")]
    Unrecorded(Serial, Box<Self>),
    /// The library refused.
    #[error("cannot make a certificate: {0}")]
    Make(#[from] rcgen::Error),
}
